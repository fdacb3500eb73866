"""Start `ystd serve` as a subprocess on the loopback interface."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

ROOT = Path(__file__).parent.parent
TRIAL_CSV = ROOT / "examples" / "trial.csv"
# The forkserver's only other threads belong to native libraries that handle a fork: Arrow's and its allocator's.
WARNING_FILTERS = (
    "error::DeprecationWarning,error::PendingDeprecationWarning,error::FutureWarning,"
    "ignore:This process:DeprecationWarning:multiprocessing.forkserver"
)


@dataclass
class Server:
    url: str
    port: int
    process: subprocess.Popen
    log: Path
    client: httpx.Client


def find_free_port():
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        return probe_socket.getsockname()[1]


@contextmanager
def serve(*arguments, command=(sys.executable, "-m", "ystd"), popen_options=(), **environment_variables):
    """Run `ystd serve` with `arguments`, yield a `Server` once it is ready, and terminate it on exit.

    `command` is the argv prefix that runs ystd. `popen_options` holds keyword arguments for `subprocess.Popen`.
    """
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    environment = (
        os.environ
        | {"PYTHONWARNINGS": WARNING_FILTERS}
        | {name: str(value) for name, value in environment_variables.items()}
    )
    with tempfile.NamedTemporaryFile() as log_file, httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
        argv = [*command, "serve", "--host", "127.0.0.1", "--port", str(port), *arguments]
        process = subprocess.Popen(argv, env=environment, **{"stderr": log_file} | dict(popen_options))
        try:
            _wait_until_ready(client, process, Path(log_file.name))
            yield Server(url, port, process, Path(log_file.name), client)
        finally:
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()


def _wait_until_ready(client, process, log_path):
    deadline = time.monotonic() + 90
    while process.poll() is None and time.monotonic() < deadline:
        try:
            client.get("/readyz").raise_for_status()
            return
        except httpx.TransportError:
            time.sleep(0.05)
    raise RuntimeError(f"The server did not start:\n{log_path.read_text()}")
