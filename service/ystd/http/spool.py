"""Buffering of request bodies. They stay in memory, so none is written to disk or outlives the server."""

import asyncio
import ctypes
import os
import sys
from typing import IO

from ystd.errors import Busy
from ystd.http import metrics

MAX_SMALL_BODY_BYTES = 256 * 1024
_LIBC = ctypes.CDLL(None, use_errno=True)
_MFD_CLOEXEC = 1


def create_busy_error() -> Busy:
    return Busy("The server's queue is full. Send the request again after the time in Retry-After.")


class BodyQuota:
    """The total size in bytes of the large request bodies in memory, and its limit."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.used_bytes = 0

    def check_capacity(self, byte_count: int) -> None:
        """Raise `Busy` if `byte_count` more bytes would exceed `max_bytes`."""
        if self.used_bytes + byte_count > self.max_bytes:
            raise create_busy_error()

    def add_bytes(self, byte_count: int) -> None:
        """Add `byte_count`, which is negative for a release, to the usage and update its gauge."""
        self.used_bytes += byte_count
        metrics.QUEUE_BYTES.set(self.used_bytes)


def _create_memory_file() -> IO[bytes]:
    """Return an anonymous file in memory. Calls libc, because conda-forge's Python lacks `os.memfd_create`."""
    descriptor = _LIBC.memfd_create(b"ystd-body", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "memfd_create failed")
    return os.fdopen(descriptor, "wb")


class BodySpool:
    """A buffer for one request body.

    On Linux, a body over `MAX_SMALL_BODY_BYTES` is stored in a memory file that a job process maps. Any other body is
    passed as bytes.
    """

    def __init__(self, quota: BodyQuota) -> None:
        self.quota = quota
        self._byte_count = 0
        self._quota_bytes = 0
        self._buffer = bytearray()
        self._file: IO[bytes] | None = None

    def write(self, data: bytes | memoryview) -> None:
        """Append `data`. Raise `Busy` if the quota or the memory is exhausted."""
        self._byte_count += len(data)
        is_large = self._byte_count > MAX_SMALL_BODY_BYTES
        if is_large:
            # Bytes are counted on arrival, so that a stalled upload cannot reserve quota with its Content-Length.
            self.quota.check_capacity(self._byte_count - self._quota_bytes)
            self.quota.add_bytes(self._byte_count - self._quota_bytes)
            self._quota_bytes = self._byte_count
        if not is_large or sys.platform != "linux":
            self._buffer += data
            return
        try:
            if self._file is None:
                self._file = _create_memory_file()
                self._file.write(self._buffer)
                self._buffer.clear()
            self._file.write(data)
        except OSError:
            raise create_busy_error() from None

    def finish_body(self) -> bytes | str:
        """Return the body, or the path of its memory file."""
        if self._file is None:
            return self._buffer.take_bytes()
        self._file.flush()
        return f"/proc/{os.getpid()}/fd/{self._file.fileno()}"

    def close(self) -> None:
        """Release the body's quota and close its memory file, which invalidates the path from `finish_body`."""
        if self._quota_bytes:
            self.quota.add_bytes(-self._quota_bytes)
        if self._file is not None:
            # Freeing a large body is slow, so the file is closed off the event loop.
            asyncio.get_running_loop().run_in_executor(None, self._file.close)
