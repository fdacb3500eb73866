"""Resource limits and scheduling: no request crashes the server or starves other requests."""

import io
import select
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pyarrow as pa
import pytest
from pyarrow import parquet
from pydantic import ValidationError

from hostile import HOSTILE_REQUESTS
from http_helpers import (
    FIT_REQUEST,
    LONG_SIMULATION,
    build_large_response_request,
    parse_problem,
    post_upload,
    read_gauge,
    read_response,
    send_request,
    wait_for_gauge,
)
from server_fixture import serve
from ystd.schemas.standardize import StandardizeRequest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", HOSTILE_REQUESTS)
def test_hostile_request_is_rejected_and_next_request_succeeds(server, name):
    path, content, content_type, expected_code = HOSTILE_REQUESTS[name]()
    assert (
        parse_problem(server.client.post(path, content=content, headers={"content-type": content_type}))[1]
        == expected_code
    )
    assert server.client.post("/v1/fit", json=FIT_REQUEST).status_code == 200


@pytest.fixture(scope="module")
def low_limit_server():
    limits = {"YSTD_MAX_BODY_BYTES": 3_000_000, "YSTD_MAX_QUEUE_BYTES": 3_000_000, "YSTD_MAX_ROWS": 5000}
    with serve(
        YSTD_MAX_JOBS=1, YSTD_MAX_QUEUE=1, YSTD_UPLOAD_TIMEOUT=2, YSTD_MAX_ANSWER_BYTES="1e6", **limits
    ) as running_server:
        yield running_server


def test_limit_errors_name_their_setting(low_limit_server):
    for content in (b" " * 20_000_000, iter([b" " * 2_000_000] * 2)):
        assert "YSTD_MAX_BODY_BYTES" in low_limit_server.client.post("/v1/fit", content=content).json()["detail"]
    response = low_limit_server.client.post("/v1/fit", json={"formula": "y ~ 1", "columns": {"y": [0, 1] * 3000}})
    assert (parse_problem(response), "5,000 (YSTD_MAX_ROWS)" in response.text) == ((413, "too_large"), True)


def test_full_queue_returns_busy_serves_small_requests_and_cancels_on_disconnect(low_limit_server):
    with send_request(low_limit_server.port, "/v1/simulate", LONG_SIMULATION):
        wait_for_gauge(low_limit_server, "ystd_jobs_running", 1)
        with send_request(low_limit_server.port, "/v1/simulate", LONG_SIMULATION):
            wait_for_gauge(low_limit_server, "ystd_jobs_waiting", 1)
            response = low_limit_server.client.post("/v1/simulate", json=LONG_SIMULATION)
            assert (parse_problem(response), response.headers["retry-after"]) == ((503, "busy"), "2")
            assert low_limit_server.client.post("/v1/fit", json=FIT_REQUEST).status_code == 200
        wait_for_gauge(low_limit_server, "ystd_jobs_waiting", 0)
    wait_for_gauge(low_limit_server, "ystd_jobs_running", 0)
    assert low_limit_server.client.post("/v1/simulate", json={"replications": 300}).status_code == 200


def test_stalled_upload_holds_queue_bytes_until_timeout(low_limit_server):
    stalled_connection = send_request(low_limit_server.port, "/v1/fit", b" " * 2_000_000, content_length=2_500_000)
    wait_for_gauge(low_limit_server, "ystd_queue_bytes", 2_000_000)
    assert parse_problem(low_limit_server.client.post("/v1/fit", content=b" " * 2_000_000)) == (503, "busy")
    assert read_response(stalled_connection).body["code"] == "upload_timeout"
    wait_for_gauge(low_limit_server, "ystd_queue_bytes", 0)


def test_text_length_limit_applies_only_to_used_columns(server):
    columns = {"y": [0, 1] * 4, "x": [1, 2, 4, 3] * 2, "g": ["a" * 120_000, "b", "b", "b"] * 2}
    request = {"formula": "y ~ x + g", "predict": {"at": {"x": list(range(500)), "g": None}}, "columns": columns}
    long_name_request = {"formula": "y ~ .", "columns": {"y": columns["y"], "x" * 1001: columns["x"]}}
    for body in (request, long_name_request):
        response = server.client.post("/v1/fit?format=markdown", json=body)
        assert (parse_problem(response), "YSTD_MAX_TEXT_LENGTH" in response.text) == ((413, "too_large"), True)
    assert server.client.post("/v1/fit", json={"formula": "y ~ x", "columns": columns}).status_code == 200


@pytest.mark.parametrize("format", ["json", "markdown"])
def test_oversized_response_is_rejected(low_limit_server, format):
    response = low_limit_server.client.post(f"/v1/fit?format={format}", json=build_large_response_request())
    assert (parse_problem(response), "YSTD_MAX_ANSWER_BYTES" in response.text) == ((413, "too_large"), True)


def test_fast_requests_are_scheduled_before_slow_requests_with_small_bodies(server):
    parquet.write_table(pa.table(FIT_REQUEST["columns"]), parquet_file := io.BytesIO())
    slow_request = {"n": 100, "replications": 900, "het": 1, "cutpoint": 3}
    with ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(send_request(server.port, "/v1/simulate", LONG_SIMULATION))
        wait_for_gauge(server, "ystd_jobs_running", 2)
        paths = ["/v1/simulate"] * 25 + ["/v1/simulate?format=html"] * 25
        pending_connections = [stack.enter_context(send_request(server.port, path, slow_request)) for path in paths]
        assert server.client.post("/v1/fit", json=FIT_REQUEST).status_code == 200
        assert server.client.post("/v1/fit?format=html", json=FIT_REQUEST).status_code == 200
        assert post_upload(server.client, parquet_file.getvalue(), {"formula": "treat ~ prior"}).status_code == 200
        # Check order instead of elapsed time: most of the earlier slow requests have not been attempted yet.
        assert read_gauge(server, "ystd_jobs_waiting") + len(select.select(pending_connections, [], [], 0)[0]) < 30
    wait_for_gauge(server, "ystd_jobs_running", 0)


@pytest.mark.parametrize(
    "invalid_fields",
    [
        {"covariance": [["a"] * 300] * 300},
        {"coefficients": [{"term": "x", "estimate": 1} | dict.fromkeys(map(str, range(90_000)), 1)]},
    ],
    ids=["matrix", "unknown fields"],
)
def test_validation_error_count_is_bounded(server, invalid_fields):
    request = {"coefficients": [{"term": "x", "estimate": 1}]} | invalid_fields
    assert parse_problem(server.client.post("/v1/standardize", json=request)) == (422, "invalid_request")
    with pytest.raises(ValidationError) as exception_info:
        StandardizeRequest.model_validate(request)
    assert exception_info.value.error_count() <= 20


def test_job_is_stopped_at_time_limit():
    with serve(YSTD_TIME_LIMIT=1) as server:
        assert parse_problem(server.client.post("/v1/simulate", json=LONG_SIMULATION)) == (503, "time_limit")
        assert read_gauge(server, "ystd_jobs_running") == 0


def test_job_that_times_out_in_queue_is_busy():
    with (
        serve(YSTD_TIME_LIMIT=3, YSTD_MAX_JOBS=1) as server,
        send_request(server.port, "/v1/simulate", LONG_SIMULATION) as running_connection,
    ):
        wait_for_gauge(server, "ystd_jobs_running", 1)
        # The queued job starts when the running job times out, and holds the process past the short job's deadline.
        with send_request(server.port, "/v1/simulate", LONG_SIMULATION) as queued_connection:
            wait_for_gauge(server, "ystd_jobs_waiting", 1)
            response = server.client.post("/v1/simulate", json={"replications": 4000})
            assert parse_problem(response) == (503, "busy")
            assert response.headers["retry-after"] == "2"
            assert read_response(queued_connection).body["code"] == "busy"
        assert read_response(running_connection).body["code"] == "time_limit"


def test_sigterm_finishes_running_requests_then_exits():
    with serve(YSTD_UPLOAD_TIMEOUT=2) as server, ThreadPoolExecutor() as pool:
        response_future = pool.submit(
            httpx.post, f"{server.url}/v1/simulate", json={"replications": 3000}, timeout=60, trust_env=False
        )
        wait_for_gauge(server, "ystd_jobs_running", 1)
        with send_request(server.port, "/v1/fit", b"{", content_length=100):
            server.process.terminate()
            assert response_future.result().json()["replications"] == 3000
            assert server.process.wait(30) == 0
