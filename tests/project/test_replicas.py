"""Tests of server replicas behind nginx, configured with examples/nginx.conf."""

import json
import re
import shutil
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

import ystd
from http_helpers import wait_until
from server_fixture import ROOT, TRIAL_CSV, find_free_port, serve
from ystd.errors import Busy, HeadersTooLarge, MalformedRequest, NotFound, TooLarge
from ystd.http.responses import build_problem_response
from ystd.http.settings import Settings

NGINX_PATH = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not NGINX_PATH, reason="nginx is not installed")]

FORMULA = "passed ~ treat + pretest + site"
SMALL_CSV = TRIAL_CSV.read_bytes()
# Large enough for the proxy to buffer it in a file and for the replica to dispatch it to a job process.
LARGE_CSV = SMALL_CSV + SMALL_CSV.partition(b"\n")[2] * 40
CLIENT_COUNT = 8
RESPONSES_BEFORE_KILL = 100
SECONDS_AFTER_KILL = 1.0


@dataclass
class NginxProxy:
    port: int
    client: httpx.Client
    directory: Path

    def post_fit(self, csv_bytes, **request_options):
        options = {"options": json.dumps({"formula": FORMULA})}
        return self.client.post("/v1/fit/upload", files={"file": csv_bytes}, data=options, **request_options)

    def read_access_log(self):
        # nginx logs a request after responding but before handling the next, so an extra request flushes the log.
        self.client.get("/healthz", headers={"X-Request-ID": "flush"})
        entries = map(json.loads, (self.directory / "access.log").read_text().splitlines())
        return [entry for entry in entries if entry["request_id"] != "flush"]


@contextmanager
def run_proxy(*replica_ports):
    port = find_free_port()
    config = (ROOT / "examples" / "nginx.conf").read_text()
    with tempfile.TemporaryDirectory() as directory_name:
        # When root starts nginx, its workers run as another user, who needs access to the directory.
        (directory := Path(directory_name)).chmod(0o755)
        upstream_line = next(line for line in config.splitlines(keepends=True) if "server replica:8000" in line)
        for original, replacement in {
            "/tmp/": f"{directory}/",
            "/dev/stdout": f"{directory}/access.log",
            "listen 8080": f"listen 127.0.0.1:{port}",
            upstream_line: "".join(
                upstream_line.replace("replica:8000", f"127.0.0.1:{replica_port}") for replica_port in replica_ports
            ),
        }.items():
            assert original in config
            config = config.replace(original, replacement)
        (directory / "nginx.conf").write_text(config)
        with (directory / "error.log").open("w") as error_log:
            nginx = subprocess.Popen(
                [NGINX_PATH, "-c", directory / "nginx.conf", "-g", "daemon off;"], stderr=error_log
            )
        try:
            # nginx writes its PID file once it is listening.
            while not (directory / "nginx.pid").exists():
                assert nginx.poll() is None, (directory / "error.log").read_text()
                time.sleep(0.02)
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client:
                yield NginxProxy(port, client, directory)
        finally:
            nginx.terminate()
            nginx.wait()


def get_y_std_values(result):
    return [row["y_std"] for row in result["coefficients"][1:]]


def compute_expected_y_std(csv_bytes):
    return pytest.approx(get_y_std_values(ystd.fit(csv_bytes, FORMULA).model_dump()), rel=1e-9)


def assert_problem(response, error_class):
    assert (response.status_code, response.headers["content-type"]) == (error_class.status, "application/problem+json")
    assert response.json() == json.loads(build_problem_response(error_class(response.json()["detail"])).content)
    assert response.headers["x-request-id"]


def test_killing_replica_under_load_loses_no_request(server):
    expected = {csv_bytes: compute_expected_y_std(csv_bytes) for csv_bytes in (SMALL_CSV, LARGE_CSV)}
    with (
        serve() as killed_replica,
        run_proxy(killed_replica.port, server.port) as proxy,
        ThreadPoolExecutor(CLIENT_COUNT) as pool,
    ):
        deadline = time.monotonic() + 60

        def send_requests(csv_bytes):
            responses = []
            while time.monotonic() < deadline:
                responses.append((csv_bytes, proxy.post_fit(csv_bytes)))
            return responses

        client_results = pool.map(send_requests, [SMALL_CSV, LARGE_CSV] * (CLIENT_COUNT // 2))
        while (
            killed_replica.log.read_text().count("/v1/fit/upload") < RESPONSES_BEFORE_KILL
            and time.monotonic() < deadline
        ):
            time.sleep(0.1)
        killed_replica.process.kill()
        deadline = time.monotonic() + SECONDS_AFTER_KILL
        responses = [exchange for client_responses in client_results for exchange in client_responses]
        access_log = proxy.read_access_log()

    for csv_bytes, response in responses:
        assert response.status_code == 200, response.text
        assert get_y_std_values(response.json()) == expected[csv_bytes]
    served = [entry for entry in access_log if entry["replicas"] == f"127.0.0.1:{killed_replica.port}"]
    retried = [entry for entry in access_log if entry["replica_statuses"].startswith("502")]
    print(f"{len(responses)} answered, {len(served)} by the replica before it was killed, {len(retried)} sent again")
    assert len(access_log) == len(responses)
    assert served and retried


def test_busy_replica_fails_over_and_still_serves_small_requests(server):
    queue_bytes = 2 * len(LARGE_CSV)
    with (
        serve(
            YSTD_MAX_BODY_BYTES=queue_bytes, YSTD_MAX_QUEUE_BYTES=queue_bytes, YSTD_UPLOAD_TIMEOUT=120
        ) as busy_replica,
        socket.create_connection(("127.0.0.1", busy_replica.port)) as partial_upload,
    ):
        partial_upload.sendall(
            b"POST /v1/fit HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % queue_bytes + b" " * (queue_bytes - 1)
        )
        deadline = time.monotonic() + 30
        while (
            float(re.search(r"^ystd_queue_bytes (.+)", busy_replica.client.get("/metrics").text, re.MULTILINE)[1])
            < queue_bytes - 1
        ):
            assert time.monotonic() < deadline
        with run_proxy(busy_replica.port, busy_replica.port) as proxy:
            assert_problem(busy_response := proxy.post_fit(LARGE_CSV), Busy)
            assert "queue is full" in busy_response.json()["detail"]
            assert get_y_std_values(proxy.post_fit(SMALL_CSV).json()) == compute_expected_y_std(SMALL_CSV)
        with run_proxy(busy_replica.port, server.port) as proxy:
            assert [get_y_std_values(proxy.post_fit(LARGE_CSV).json()) for _ in range(2)] == [
                compute_expected_y_std(LARGE_CSV)
            ] * 2
            assert "503, 200" in [entry["replica_statuses"] for entry in proxy.read_access_log()]


def test_request_id_is_propagated_and_logs_contain_no_user_data(server):
    with run_proxy(find_free_port(), server.port) as proxy:
        valid_id_response = proxy.post_fit(
            LARGE_CSV, headers={"X-Request-ID": "order-17"}, params={"patient": "Okonkwo"}
        )
        invalid_id_response = proxy.client.get("/Okonkwo", headers={"X-Request-ID": "Ada Okonkwo"})
        logged_ids = [entry["request_id"] for entry in proxy.read_access_log()]
        log_text = "".join(log_path.read_text() for log_path in proxy.directory.glob("*.log"))
    assert logged_ids == ["order-17", invalid_id_response.headers["x-request-id"]]
    assert valid_id_response.headers["x-request-id"] == "order-17"
    wait_until(lambda: "order-17" in server.log.read_text())
    assert "Okonkwo" not in log_text
    assert "pretest" not in log_text


def test_proxy_errors_are_problem_json():
    with run_proxy(find_free_port(), find_free_port()) as proxy:
        assert_problem(unavailable_response := proxy.post_fit(SMALL_CSV), Busy)
        assert int(unavailable_response.headers["retry-after"]) > 0
        assert_problem(proxy.client.get("/healthz", headers={"X-Long": "x" * 20_000}), HeadersTooLarge)
        assert_problem(proxy.client.get("/" + "x" * 20_000), HeadersTooLarge)
        assert_problem(proxy.client.request("TRACE", "/"), MalformedRequest)
        assert_problem(proxy.client.get("/proxy/busy"), NotFound)
        body_chunks = (bytes(2**20) for _ in range(Settings().max_body_bytes // 2**20 + 1))
        length_header = {"Content-Length": str(Settings().max_body_bytes + 2**20)}
        assert_problem(proxy.client.post("/v1/fit", content=body_chunks, headers=length_header), TooLarge)
