"""The server's behaviour when its temporary directory or /dev/shm is emptied, full or read-only."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from http_helpers import (
    FIT_REQUEST,
    LONG_SIMULATION,
    parse_problem,
    post_upload,
    send_request,
    wait_for_gauge,
    wait_until,
)
from server_fixture import TRIAL_CSV, find_free_port, serve

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="uses /proc and mount namespaces")]

HEAVY_REQUEST = {"replications": 300}
FULL_MOUNT_SCRIPT = "mount -t tmpfs -o size=64k tmpfs {path} && (head -c 1M /dev/zero >{path}/filler 2>/dev/null; true)"
READ_ONLY_MOUNT_SCRIPT = "mount -t tmpfs -o ro tmpfs {path}"


def build_mount_command(script):
    """Return a command that runs ystd after `script`, in a mount namespace of its own."""
    prefix = ["unshare", "--mount", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("mount namespaces are not available")
    return [*prefix, "sh", "-c", f'{script} && exec "$@"', "sh", sys.executable, "-m", "ystd"]


def cancel_heavy_job(server):
    """Disconnect during a job, so that the server must replace its process."""
    with send_request(server.port, "/v1/simulate", LONG_SIMULATION):
        wait_for_gauge(server, "ystd_jobs_running", 1)
    wait_for_gauge(server, "ystd_jobs_running", 0)


def empty_directory(directory):
    for child in directory.iterdir():
        shutil.rmtree(child)


def test_server_recovers_from_emptied_temporary_directory(tmp_path):
    with serve(TMPDIR=tmp_path, YSTD_MAX_JOBS=1) as server:
        assert "job_process_start_failed" not in server.log.read_text()
        empty_directory(tmp_path)
        for _ in range(2):
            cancel_heavy_job(server)
            assert server.client.post("/v1/simulate", json=HEAVY_REQUEST).status_code == 200
        assert server.client.get("/readyz").status_code == 200
        server.process.terminate()
        assert server.process.wait(30) == 0
        assert "job_process_start_failed" in server.log.read_text()
        assert all(line.startswith('{"time"') for line in server.log.read_text().splitlines())


def test_workers_keep_serving_without_their_metrics_files(tmp_path):
    with serve("--workers", "2", TMPDIR=tmp_path, YSTD_MAX_JOBS=1) as server:
        wait_until(lambda: server.log.read_text().count("startup complete") == 2)
        empty_directory(tmp_path)
        assert server.client.post("/v1/fit", json=FIT_REQUEST).status_code == 200
        assert parse_problem(server.client.get("/metrics")) == (503, "unavailable")
        assert '"fault"' not in server.log.read_text()


def test_probes_fail_until_job_processes_can_start():
    with serve(command=build_mount_command("true"), YSTD_MAX_JOBS=1) as server:
        nsenter_prefix = ["nsenter", "--target", str(server.process.pid), "--user", "--mount", "--preserve-credentials"]
        subprocess.run([*nsenter_prefix, *READ_ONLY_MOUNT_SCRIPT.format(path="/dev/shm").split()], check=True)
        cancel_heavy_job(server)
        response = server.client.post("/v1/simulate", json=HEAVY_REQUEST)
        assert parse_problem(response) == (503, "unavailable")
        assert "retry-after" in response.headers
        for path in ("/healthz", "/readyz"):
            assert parse_problem(server.client.get(path)) == (503, "unavailable")
        wait_until(lambda: "Read-only file system" in server.log.read_text())

        subprocess.run([*nsenter_prefix, "umount", "/dev/shm"], check=True)
        wait_until(lambda: server.client.get("/readyz").status_code == 200)
        assert server.client.post("/v1/simulate", json=HEAVY_REQUEST).status_code == 200


@pytest.mark.parametrize("worker_count", ["1", "2"])
@pytest.mark.parametrize("mount", [FULL_MOUNT_SCRIPT, READ_ONLY_MOUNT_SCRIPT], ids=["full", "read-only"])
@pytest.mark.parametrize("path", ["/tmp", "/dev/shm"])
def test_unusable_directory_exits_with_cause(path, mount, worker_count):
    for mount_point in (path, "/var/tmp"):
        if any(Path(required_path).is_relative_to(mount_point) for required_path in (sys.executable, __file__)):
            pytest.skip(f"the checkout is under {mount_point}")
    # Python would fall back on /var/tmp and on the working directory, which are read-only in a container.
    script = f"{mount.format(path=path)} && {READ_ONLY_MOUNT_SCRIPT.format(path='/var/tmp')} && cd /var/tmp"
    command = [*build_mount_command(script), "serve", "--port", str(find_free_port()), "--workers", worker_count]
    environment = os.environ | {"TMPDIR": "/tmp"}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    (message,) = process.stderr.splitlines()
    assert process.returncode == 1
    assert message.startswith(f"ystd: {path}: ")
    assert "writable tmpfs" in message


def test_nearly_full_temporary_directory_exits_with_cause(tmp_path):
    command = build_mount_command(f"mount -t tmpfs -o size=16k tmpfs {tmp_path}")
    command += ["serve", "--port", str(find_free_port()), "--workers", "2"]
    process = subprocess.run(command, env=os.environ | {"TMPDIR": tmp_path}, capture_output=True, text=True, timeout=60)
    assert process.returncode == 1
    assert "No space left on device" in process.stderr


def test_large_body_is_buffered_in_anonymous_memory_file(tmp_path):
    header, _, rows = TRIAL_CSV.read_bytes().partition(b"\n")
    content = header + b"\n" + rows * 100
    with serve(TMPDIR=tmp_path) as server:
        assert post_upload(server.client, content, {"formula": "passed ~ treat"}).json()["model"]["n"] == 120_000
        with send_request(server.port, "/v1/fit", b" " * 2_000_000, content_length=3_000_000):
            wait_for_gauge(server, "ystd_queue_bytes", 2_000_000)
            descriptors = Path(f"/proc/{server.process.pid}/fd").iterdir()
            assert "/memfd:ystd-body (deleted)" in [os.path.realpath(path) for path in descriptors]
            server.process.kill()
            server.process.wait()
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
