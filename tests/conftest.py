"""Fixtures shared by all tests."""

import pytest

from server_fixture import serve


@pytest.fixture(scope="session")
def server():
    """Yield a server subprocess with default settings."""
    with serve() as running_server:
        yield running_server
