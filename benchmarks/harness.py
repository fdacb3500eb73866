"""Helpers for loopback servers, HTTP requests, memory measurement and interleaved timing."""

import http.client
import json
import socket
import statistics
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).parent
YSTD_EXECUTABLE = str(Path(sys.executable).with_name("ystd"))
SERVE_COMMAND = [YSTD_EXECUTABLE, "serve", "--port"]
SERVE_PEER_COMMAND = [
    sys.executable,
    "-m",
    "uvicorn",
    "peer_service:app",
    "--app-dir",
    str(BENCHMARK_DIRECTORY),
    "--timeout-keep-alive",
    "3600",
    "--port",
]


class LoopbackClient:
    def __init__(self, port):
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)
        self.last_used = 0.0

    def send(self, path, body=None, content_type="application/json"):
        """POST `body` to `path`, or GET if `body` is None, and return the response status and body."""
        if time.monotonic() - self.last_used > 30:
            self.connection.close()
        self.connection.request("GET" if body is None else "POST", path, body, {"Content-Type": content_type})
        response = self.connection.getresponse()
        status_and_body = response.status, response.read()
        self.last_used = time.monotonic()
        return status_and_body


def encode_multipart(filename, content, options):
    """Return the multipart body of a file upload and its content type."""
    boundary = "5f1c9e0b7a2d4c83b6e0"
    part_prefix = f"--{boundary}\r\nContent-Disposition: form-data; name="
    preamble = (
        f'{part_prefix}"options"\r\n\r\n{json.dumps(options)}\r\n{part_prefix}"file"; filename="{filename}"\r\n\r\n'
    )
    return preamble.encode() + content + f"\r\n--{boundary}--\r\n".encode(), f"multipart/form-data; boundary={boundary}"


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def run_server(command, port=None, **popen_options):
    """Run `command` with the port appended, and yield the port and the process id."""
    port = port or find_free_port()
    process = subprocess.Popen(
        [*command, str(port)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **popen_options
    )
    try:
        for _ in range(600):
            with suppress(OSError):
                LoopbackClient(port).send("/readyz")
                break
            time.sleep(0.1)
        yield port, process.pid
    finally:
        process.terminate()
        process.wait()


@contextmanager
def serve_image():
    """Build the Dockerfile, run the server in the image, and yield its port."""
    sys.path.append(str(BENCHMARK_DIRECTORY.parent / "tests" / "image"))
    from containers import IMAGE, build_project_image

    builder = build_project_image()
    port = find_free_port()
    with (
        builder.create_container(IMAGE, port) as container,
        run_server([*container.run_prefix, "serve", "--port"], port),
    ):
        yield port


def measure_memory(pid, field_names=("Pss_Anon", "Pss_File")):
    """Return the MB used by process `pid` and its descendants, including in-memory body files. Linux only.

    `field_names` selects the fields of `smaps_rollup` to sum.
    """
    total_mb = 0
    process_directory = Path(f"/proc/{pid}")
    with suppress(OSError):
        fields = dict(line.split(":") for line in (process_directory / "smaps_rollup").read_text().splitlines()[1:])
        total_mb += sum(int(fields[name].split()[0]) for name in field_names) * 1024 / 1e6
        for children_file in process_directory.glob("task/*/children"):
            total_mb += sum(measure_memory(int(child), field_names) for child in children_file.read_text().split())
        for descriptor in (process_directory / "fd").iterdir():
            if "ystd-body" in str(descriptor.readlink()) and int(
                (process_directory / "fdinfo" / descriptor.name).read_text().split()[1]
            ):
                total_mb += descriptor.stat().st_size / 1e6
    return total_mb


@contextmanager
def track_peak_memory(pid):
    """Poll the memory of process `pid`, and yield a one-element list that holds the running peak in MB."""
    peak_mb = [0.0]
    stop_event = threading.Event()

    def poll_memory():
        while not stop_event.wait(0.005):
            peak_mb[0] = max(peak_mb[0], measure_memory(pid))

    thread = threading.Thread(target=poll_memory)
    thread.start()
    try:
        yield peak_mb
    finally:
        stop_event.set()
        thread.join()


def time_interleaved(*functions, min_seconds=2.0):
    """Call `functions` in alternation, and return a list of their results and a list of their median seconds.

    Each function's first call is a discarded warm-up, unless it takes over 8 seconds: then it is the only measurement.
    """
    results = []
    durations = []
    for function in functions:
        start_time = time.perf_counter()
        results.append(function())
        durations.append([time.perf_counter() - start_time])
    slow_flags = [function_durations[0] > 8 for function_durations in durations]
    for function_durations, is_slow in zip(durations, slow_flags, strict=True):
        function_durations[:] = function_durations * is_slow
    start_time = time.perf_counter()
    round_count = 0
    while round_count < 5 - 2 * any(slow_flags) or time.perf_counter() - start_time < min_seconds:
        for function, function_durations, skip in zip(functions, durations, slow_flags, strict=True):
            if not skip:
                call_start = time.perf_counter()
                function()
                function_durations.append(time.perf_counter() - call_start)
                # BLAS threads busy-wait after a large computation and would slow the next function.
                time.sleep(0.15 * (function_durations[-1] > 0.02))
        round_count += 1
    return results, [statistics.median(function_durations) for function_durations in durations]


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_table_header(*headings):
    print()
    print_row(*headings)
    print_row("---", *["---:"] * (len(headings) - 1))
