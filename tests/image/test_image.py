"""The server in the image built from the Dockerfile. Run with `make test-image`."""

import json
import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
from containers import DOCKERFILE, IMAGE, BuilderUnavailableError, build_project_image, is_successful, run_command

import ystd
from server_fixture import TRIAL_CSV, find_free_port

FORMULA = "passed ~ treat + pretest"
TMPFS_BYTES = 64 * 2**20
HEALTH_CHECK = json.loads(re.search(r"HEALTHCHECK.*\n\s*CMD (.+)", DOCKERFILE)[1])


def wait_until(predicate, timeout=90):
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if predicate():
                return
        time.sleep(0.01)
    pytest.fail(f"The condition was still false after {timeout} s.")


def post_fit(client, content, **query):
    options = {"options": json.dumps({"formula": FORMULA})}
    return client.post("/v1/fit/upload", params=query, data=options, files={"file": ("trial.csv", content)})


@pytest.fixture(scope="module")
def builder():
    try:
        return build_project_image()
    except BuilderUnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture
def port():
    return find_free_port()


@pytest.fixture
def container(builder, port):
    with builder.create_container(IMAGE, port) as created_container:
        yield created_container


@pytest.fixture
def process(container):
    server_process = subprocess.Popen([*container.run_prefix, "serve"], stdin=subprocess.DEVNULL)
    yield server_process
    server_process.terminate()
    try:
        server_process.wait(30)
    finally:
        server_process.kill()


@pytest.fixture
def client(process, port):
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as http_client:
        wait_until(lambda: process.poll() is not None or http_client.get("/readyz").is_success)
        assert process.returncode is None, f"The server exited at start-up with status {process.returncode}."
        yield http_client


@pytest.fixture(scope="module")
def large_csv():
    """Return trial.csv with its rows repeated until it exceeds the container's /tmp."""
    header, rows = TRIAL_CSV.read_bytes().split(b"\n", 1)
    return header + b"\n" + rows * (int(1.1 * TMPFS_BYTES) // len(rows))


def test_health_check_passes_as_the_unprivileged_user(container, client):
    assert run_command(*container.exec_prefix, "id", "-u") == "10001"
    run_command(*container.exec_prefix, *HEALTH_CHECK)
    assert not is_successful(*container.exec_prefix, "env", f"YSTD_PORT={find_free_port()}", *HEALTH_CHECK)


def test_upload_larger_than_tmp_is_fitted_on_a_read_only_root(container, client, large_csv):
    script = "import os; tmp = os.statvfs('/tmp'); print(tmp.f_blocks * tmp.f_frsize, os.statvfs('/').f_flag)"
    tmp_bytes, root_flags = map(int, run_command(*container.exec_prefix, "python", "-c", script).split())
    assert tmp_bytes == TMPFS_BYTES < len(large_csv)
    assert root_flags & os.ST_RDONLY

    result = post_fit(client, large_csv).raise_for_status().json()
    assert result["model"]["n"] == large_csv.count(b"\n") - 1
    # Repeating every row does not change the maximum likelihood estimates.
    expected = [row.estimate for row in ystd.fit(TRIAL_CSV, FORMULA).coefficients]
    assert [row["estimate"] for row in result["coefficients"]] == pytest.approx(expected)


def test_html_report_has_the_effect_and_a_chart(client):
    report = post_fit(client, TRIAL_CSV.read_bytes(), format="html").raise_for_status().text
    assert f"{ystd.fit(TRIAL_CSV, FORMULA).coefficients[1].y_std:.3f}" in report
    assert "<svg" in report


def test_sigterm_finishes_the_running_request_and_exits_with_status_0(process, client, large_csv):
    with ThreadPoolExecutor(1) as executor:
        response_future = executor.submit(post_fit, client, large_csv)
        wait_until(lambda: response_future.done() or "\nystd_jobs_running 1.0" in client.get("/metrics").text)
        assert not response_future.done()
        process.terminate()
        assert response_future.result().status_code == 200
    assert process.wait(30) == 0
