"""The lifecycle of the server's processes: startup, termination and the absence of orphans."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest

from http_helpers import (
    FIT_REQUEST,
    LONG_SIMULATION,
    list_descendant_pids,
    read_response,
    send_request,
    wait_for_gauge,
    wait_until,
)
from server_fixture import TRIAL_CSV, serve

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="finds the job processes through /proc"),
]
SHORT_SIMULATION = {"replications": 300}


def list_job_pids(server):
    """Return the IDs of the job processes, which are the server's grandchildren."""
    return {pid for child_pid in list_descendant_pids(server.process.pid) for pid in list_descendant_pids(child_pid)}


def is_alive(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def wait_for_busy_process(server):
    """Wait until the heavy job process is running a job, and return its process ID."""

    def read_cpu_ticks(pid):
        return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11])

    wait_for_gauge(server, "ystd_jobs_running", 1)
    server.client.post("/v1/fit?format=html", json=FIT_REQUEST)
    heavy_pid = wait_until(lambda: [pid for pid in list_job_pids(server) if is_heavy_process(pid)])[0]
    initial_ticks = read_cpu_ticks(heavy_pid)
    wait_until(lambda: read_cpu_ticks(heavy_pid) > initial_ticks + 10)
    return heavy_pid


def is_heavy_process(pid):
    """Return whether `pid` has a higher nice value than this process, as heavy job processes do."""
    with suppress(OSError):
        return os.getpriority(os.PRIO_PROCESS, pid) > os.getpriority(os.PRIO_PROCESS, 0)


def wait_for_job_processes(server):
    """Wait until a simulation succeeds and exactly 2 job processes exist, and return their IDs."""
    wait_until(lambda: server.client.post("/v1/simulate", json=SHORT_SIMULATION).status_code == 200)
    return wait_until(lambda: len(job_pids := list_job_pids(server)) == 2 and job_pids)


@pytest.fixture(scope="module")
def single_job_server(tmp_path_factory):
    """Yield a server with one heavy job process, started by the installed command.

    Its working directory contains modules that must not be imported.
    """
    working_directory = tmp_path_factory.mktemp("folder")
    for name in ("select", "numpy", "signal", "multiprocessing"):
        (working_directory / f"{name}.py").write_text("raise SystemExit('The working directory was imported from.')")
    command = [Path(sys.executable).with_name("ystd")]
    with serve(
        command=command, popen_options={"cwd": working_directory, "start_new_session": True}, YSTD_MAX_JOBS=1
    ) as running_server:
        yield running_server


def test_client_disconnects_leak_no_process_and_preserve_warm_worker(single_job_server):
    (warm_worker_pid,) = (pid for pid in wait_for_job_processes(single_job_server) if not is_heavy_process(pid))
    random = Random(1)
    for path, request in [("/v1/simulate", LONG_SIMULATION), ("/v1/fit?format=html", FIT_REQUEST)] * 15:
        with send_request(single_job_server.port, path, request):
            time.sleep(random.uniform(0, 0.15))
    assert warm_worker_pid in wait_for_job_processes(single_job_server)


@pytest.mark.parametrize(
    ("number", "status", "code"), [(signal.SIGKILL, 503, "interrupted"), (signal.SIGSEGV, 413, "too_large")]
)
def test_killed_and_crashed_jobs_return_different_errors(single_job_server, number, status, code):
    wait_for_job_processes(single_job_server)
    with send_request(single_job_server.port, "/v1/simulate", LONG_SIMULATION) as connection:
        os.kill(wait_for_busy_process(single_job_server), number)
        response = read_response(connection)
    assert (response.status, response.body["code"], "retry-after" in response.headers) == (status, code, status == 503)
    assert single_job_server.client.post("/v1/simulate", json=SHORT_SIMULATION).status_code == 200


def test_killed_idle_processes_are_replaced(single_job_server):
    for pid in wait_for_job_processes(single_job_server):
        os.kill(pid, signal.SIGKILL)
    time.sleep(0.5)
    assert single_job_server.client.post("/v1/simulate", json=SHORT_SIMULATION).status_code == 200
    assert single_job_server.client.post("/v1/fit?format=html", json=FIT_REQUEST).status_code == 200


def test_sigterm_to_process_group_lets_job_finish(single_job_server):
    descendant_pids = wait_for_job_processes(single_job_server) | set(
        list_descendant_pids(single_job_server.process.pid)
    )
    with send_request(single_job_server.port, "/v1/simulate", {"replications": 4000}) as connection:
        wait_for_gauge(single_job_server, "ystd_jobs_running", 1)
        os.killpg(single_job_server.process.pid, signal.SIGTERM)
        assert read_response(connection).body["replications"] == 4000
    assert single_job_server.process.wait(30) == 0
    wait_until(lambda: not any(map(is_alive, descendant_pids)))
    assert all(line.startswith('{"time"') for line in single_job_server.log.read_text().splitlines())


def test_unread_stderr_does_not_block_and_jobs_exit_with_killed_server():
    with serve(popen_options={"stderr": subprocess.PIPE}, YSTD_MAX_JOBS=1) as server:
        assert {server.client.get("/absent").status_code for _ in range(1000)} == {404}
        form = {"files": {"file": TRIAL_CSV.read_bytes()}, "data": {"options": '{"formula": "passed ~ treat"}'}}
        assert server.client.post("/v1/fit/upload", **form).status_code == 200
        with send_request(server.port, "/v1/simulate", LONG_SIMULATION):
            wait_for_busy_process(server)
            descendant_pids = list_descendant_pids(server.process.pid)
            server.process.kill()
            server.process.stderr.close()
            wait_until(lambda: not any(map(is_alive, descendant_pids)), 10)
