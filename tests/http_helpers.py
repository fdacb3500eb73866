"""Helpers that send requests to a running server and parse its responses."""

import http.client
import json
import socket
import time
from contextlib import suppress
from pathlib import Path
from random import Random

from ystd.http.examples import EXAMPLE_REQUESTS

FIT_REQUEST = EXAMPLE_REQUESTS["fit"]


def post_upload(client, content, options, path="/v1/fit/upload"):
    return client.post(path, files={"file": ("data", content)}, data={"options": json.dumps(options)})


def parse_problem(response):
    """Assert that `response` is a problem document, and return its HTTP status and error code."""
    assert response.headers["content-type"] == "application/problem+json"
    body = response.json()
    assert (body["status"], body["type"]) == (response.status_code, f"urn:ystd:problem:{body['code']}")
    return response.status_code, body["code"]


LONG_SIMULATION = {"n": 1000, "replications": 90_000}


def wait_until(predicate, timeout=30):
    """Poll `predicate` for up to `timeout` seconds, and return its first truthy result."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        assert time.monotonic() < deadline, "The condition was not met before the timeout."
        time.sleep(0.02)
    return result


def read_gauge(server, name):
    lines = server.client.get("/metrics").text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith(name))


def wait_for_gauge(server, name, expected_value):
    wait_until(lambda: read_gauge(server, name) == expected_value)


def open_connection(port):
    """Connect to `port` with a small receive buffer, so that an unread response stays in the server's buffer."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16_384)
    connection.settimeout(60)
    connection.connect(("127.0.0.1", port))
    return connection


def send_request(port, path, body, content_type="application/json", content_length=None):
    """Send a POST request, and return its socket without reading the response."""
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    connection = open_connection(port)
    request_head = (
        f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Type: {content_type}\r\n"
        f"Content-Length: {content_length or len(body)}"
    )
    connection.sendall(f"{request_head}\r\n\r\n".encode() + body)
    return connection


def read_response(connection):
    """Read the next response from `connection`, and store its parsed JSON in its `body` attribute."""
    response = http.client.HTTPResponse(connection)
    response.begin()
    response.body = json.loads(response.read())
    return response


def build_large_response_request(point_count=1000, factor_count=4):
    """Build a small fit request with a large response (12 MB by default).

    The response repeats 1,000-character levels at every prediction point and contrast.
    """
    row_count = 40 + 4 * factor_count
    random = Random(0)
    data = {f"g{i}": [random.choice(["a" * 1000, "b"]) for _ in range(row_count)] for i in range(factor_count)}
    data |= {"x": list(range(row_count)), "y": [random.randint(1, 9) for _ in range(row_count)], "n": [10] * row_count}
    prediction_grid = {f"g{i}": ["a" * 1000] for i in range(factor_count)} | {"x": list(range(point_count))}
    return {
        "formula": f"y ~ {' + '.join(prediction_grid)}",
        "trials": "n",
        "predict": {"at": prediction_grid},
        "columns": data,
    }


def list_descendant_pids(pid):
    """Return the IDs of all descendants of process `pid`. Requires Linux."""
    child_pids = []
    for children_file in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            child_pids += map(int, children_file.read_text().split())
    return child_pids + [
        descendant_pid for child_pid in child_pids for descendant_pid in list_descendant_pids(child_pid)
    ]
