"""Start-up checks of the directories that the server writes to. No client data is stored in them."""

import multiprocessing
import os
import tempfile
from pathlib import Path

from ystd.http.settings import METRICS_DIRECTORY_VARIABLE

# A worker has three metrics files of 64 KiB. They are mapped, so a write to a full file system would be a SIGBUS.
METRICS_BYTES_PER_WORKER = 256 * 1024
_TEMPORARY_REMEDY = "Free space there, mount a writable tmpfs, or set TMPDIR to another directory."


def check_storage(worker_count: int) -> None:
    """Raise `OSError`, with the directory and the remedy, unless `worker_count` workers can create their files."""
    try:
        # Holds the forkserver's socket and, unless the operator names another directory, the metrics.
        temporary_directory = tempfile.gettempdir()
    except OSError as error:
        message = f"The temporary directory is full or read-only. {_TEMPORARY_REMEDY}"
        raise OSError(error.errno, message, os.environ.get("TMPDIR", "/tmp")) from None
    _check_free_space(Path(os.environ.get(METRICS_DIRECTORY_VARIABLE, temporary_directory)), worker_count)
    try:
        # This context unlinks its semaphore at once, so it needs no resource tracker process.
        multiprocessing.get_context("fork").Lock()
    except OSError as error:
        message = f"Job processes cannot create semaphores ({error.strerror}). Mount a writable tmpfs there."
        raise OSError(error.errno, message, "/dev/shm") from None


def _check_free_space(directory: Path, worker_count: int) -> None:
    byte_count = worker_count * METRICS_BYTES_PER_WORKER
    try:
        # A replacement worker may find that a cleaner of temporary files has removed the directory.
        directory.mkdir(mode=0o700, exist_ok=True)
        with tempfile.TemporaryFile(dir=directory) as file:
            file.write(bytes(byte_count))
    except OSError as error:
        message = f"The server cannot write {byte_count:,} bytes ({error.strerror}). {_TEMPORARY_REMEDY}"
        raise OSError(error.errno, message, str(directory)) from None
