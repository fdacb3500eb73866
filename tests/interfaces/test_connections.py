"""Connection handling: upgrade requests, oversized headers, pipelining, stalled clients and unread responses."""

import json
import select
import shutil
import subprocess
import time
from email.utils import parsedate_to_datetime

import pytest

from http_helpers import (
    FIT_REQUEST,
    build_large_response_request,
    open_connection,
    read_response,
    send_request,
    wait_until,
)
from server_fixture import TRIAL_CSV, serve

pytestmark = pytest.mark.slow

BODY = json.dumps(FIT_REQUEST).encode()
UPGRADE_HEAD = (
    b"POST /v1/fit HTTP/1.1\r\nHost: x\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n"
    b"HTTP2-Settings: AAEAAEAAAAIAAAAB\r\n"
)
CONTENT_LENGTH_REQUEST = UPGRADE_HEAD + b"Content-Length: %d\r\n\r\n%s" % (len(BODY), BODY)
CHUNKED_REQUEST = UPGRADE_HEAD + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n" % (len(BODY), BODY)
HEALTH_CHECK_HEAD = b"GET /healthz HTTP/1.1\r\nHost: x\r\n"


@pytest.fixture(scope="module")
def short_timeout_server():
    with serve(YSTD_UPLOAD_TIMEOUT=2) as running_server:
        yield running_server


@pytest.mark.parametrize("chunk_size", [10**6, 40])
def test_repeated_upgrade_requests_are_served_on_one_connection(server, chunk_size):
    with open_connection(server.port) as connection:
        for request in (CONTENT_LENGTH_REQUEST, CHUNKED_REQUEST + b"\r\n", CONTENT_LENGTH_REQUEST):
            for start in range(0, len(request), chunk_size):
                connection.sendall(request[start : start + chunk_size])
                time.sleep(0.002)
            assert read_response(connection).body == server.client.post("/v1/fit", json=FIT_REQUEST).json()


@pytest.mark.parametrize("trailing", [b"", b"\r\n", HEALTH_CHECK_HEAD + b"\r\n"])
def test_upgrade_offer_then_pipelined_close_gets_both_responses(server, trailing):
    with open_connection(server.port) as connection:
        connection.sendall(CONTENT_LENGTH_REQUEST + HEALTH_CHECK_HEAD + b"Connection: close\r\n\r\n" + trailing)
        received = b"".join(iter(lambda: connection.recv(65536), b""))
    assert received.count(b"HTTP/1.1 200 OK") == 2


def test_all_accept_lines_are_read_and_responses_vary(server):
    headers = [("Accept", "application/xml"), ("Accept", "text/csv")]
    response = server.client.post("/v1/fit", json=FIT_REQUEST, headers=headers)
    assert response.headers["content-type"].startswith("text/csv")
    assert response.headers["vary"] == "Accept"


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_curl_with_http2_uploads_a_large_file(server, tmp_path):
    header, _, rows = TRIAL_CSV.read_bytes().partition(b"\n")
    (large_csv_path := tmp_path / "large.csv").write_bytes(header + b"\n" + rows * 50)
    form = "-F", f"file=@{large_csv_path}", "-F", 'options={"formula": "passed ~ treat"}'
    argv = ["curl", "--noproxy", "*", "--http2", *form, f"{server.url}/v1/fit/upload"]
    assert json.loads(subprocess.run(argv, capture_output=True, check=True).stdout)["model"]["n"] == 60_000


@pytest.mark.parametrize(
    ("build_request", "status", "code"),
    [
        (lambda: HEALTH_CHECK_HEAD + b"X: " + b"a" * 40_000_000, 431, "headers_too_large"),
        (lambda: HEALTH_CHECK_HEAD + b"X: a\r\n" * 12_000 + b"\r\n", 431, "headers_too_large"),
        (lambda: b"GET /" + b"a" * 70_000, 431, "headers_too_large"),
        (lambda: CHUNKED_REQUEST + b"Trailer: " + b"a" * 1_000_000, 431, "headers_too_large"),
        (lambda: b"\x16\x03\x01 not HTTP", 400, "malformed_request"),
        (lambda: b"CONNECT 127.0.0.1:1 HTTP/1.1\r\n\r\n", 400, "malformed_request"),
    ],
    ids=["one header", "many headers", "path", "trailer", "not HTTP", "CONNECT"],
)
def test_invalid_request_head_returns_problem_and_closes(server, build_request, status, code):
    with open_connection(server.port) as connection:
        connection.sendall(build_request())
        response = read_response(connection)
        assert (response.status, response.body["code"], connection.recv(1)) == (status, code, b"")
    assert parsedate_to_datetime(response.headers["date"]).timestamp() == pytest.approx(time.time(), abs=60)
    wait_until(lambda: response.headers["x-request-id"] in server.log.read_text())


def test_headers_under_size_limit_are_accepted(server):
    assert server.client.get("/healthz", headers={"Cookie": "a" * 60_000}).status_code == 200


def test_incomplete_head_times_out_but_idle_connection_stays_open(short_timeout_server):
    with (
        open_connection(short_timeout_server.port) as idle_connection,
        open_connection(short_timeout_server.port) as silent_connection,
        open_connection(short_timeout_server.port) as slow_connection,
    ):
        for connection in (idle_connection, slow_connection):
            connection.sendall(HEALTH_CHECK_HEAD + b"\r\n")
            assert read_response(connection).status == 200
        slow_connection.sendall(HEALTH_CHECK_HEAD + b"X: ")
        wait_until(lambda: slow_connection.sendall(b"a") or select.select([slow_connection], [], [], 0.2)[0])
        assert (read_response(slow_connection).body["code"], silent_connection.recv(1)) == ("upload_timeout", b"")
        idle_connection.sendall(HEALTH_CHECK_HEAD + b"\r\n")
        assert read_response(idle_connection).status == 200


def count_dropped_responses(server):
    return server.log.read_text().count("did not read")


def test_unread_response_is_dropped(short_timeout_server):
    initial_count = count_dropped_responses(short_timeout_server)
    with send_request(short_timeout_server.port, "/v1/fit", build_large_response_request()) as connection:
        wait_until(lambda: count_dropped_responses(short_timeout_server) > initial_count)
        with pytest.raises(ConnectionError):
            read_response(connection)


def test_slow_reader_receives_complete_response(short_timeout_server):
    with short_timeout_server.client.stream("POST", "/v1/fit", json=build_large_response_request()) as response:
        chunks = [time.sleep(0.3) or chunk for chunk in response.iter_bytes(1_000_000)]
    assert len(json.loads(b"".join(chunks))["predictions"]) == 1000


def test_unread_bytes_limit_drops_oldest_response():
    with serve(YSTD_UPLOAD_TIMEOUT=100, YSTD_MAX_UNREAD_BYTES=1_000_000) as server:
        with send_request(server.port, "/v1/fit", build_large_response_request()) as oldest_connection:
            oldest_connection.recv(1)
            assert len(server.client.post("/v1/fit", json=build_large_response_request()).json()["predictions"]) == 1000
            wait_until(lambda: count_dropped_responses(server) == 1)
        assert count_dropped_responses(server) == 1


def test_excessive_pipelining_closes_connection(server):
    with open_connection(server.port) as connection:
        connection.sendall((HEALTH_CHECK_HEAD + b"\r\n") * 5)
        received = bytearray()
        wait_until(lambda: received.extend(connection.recv(65536)) or received.count(b"200 OK") == 5)
        with pytest.raises(ConnectionError):
            connection.sendall((HEALTH_CHECK_HEAD + b"\r\n") * 5000)
            while connection.recv(65536):
                pass
