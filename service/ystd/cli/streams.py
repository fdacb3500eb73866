"""The command's input, output and progress bar."""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TextIO

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

from ystd.limits import JobContext
from ystd.rendering.text import escape_unprintable


def _get_binary_stream(stream: TextIO | None, name: str) -> BinaryIO:
    """Return the binary buffer of a standard stream. Raise `OSError` if `stream` is None, which means closed."""
    if stream is None:
        raise OSError(errno.EBADF, "It is closed. Name a file instead.", name)
    return stream.buffer


def _write_and_flush(stream: BinaryIO, content: bytes) -> None:
    try:
        stream.write(content)
        stream.flush()
    except OSError:
        # Redirect to the null device, or Python would retry the flush at exit and print another error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise


def print_diagnostic(message: str) -> None:
    """Write `message` as one line to standard error, ignoring write errors.

    Unprintable characters are escaped, because `message` may quote user text that contains terminal control codes.
    """
    with suppress(OSError):
        _write_and_flush(
            sys.stderr.buffer, f"ystd: {escape_unprintable(message)}\n".encode(sys.stderr.encoding, "backslashreplace")
        )


def read_input(path: str) -> bytes:
    """Return the contents of the file at `path`, or of standard input if `path` is "-"."""
    return _get_binary_stream(sys.stdin, "standard input").read() if path == "-" else Path(path).read_bytes()


def write_output(path: str | None, content: bytes) -> None:
    """Write `content` to `path`, or to standard output if `path` is None or "-".

    A regular file is replaced atomically and keeps its permissions.
    """
    if path is None or path == "-":
        _write_and_flush(_get_binary_stream(sys.stdout, "standard output"), content)
        return
    # A device or a pipe must be written to, not replaced.
    if Path(path).exists() and not Path(path).is_file():
        Path(path).write_bytes(content)
        return
    target = Path(os.path.realpath(path))
    temporary_path = target.with_name(f".{target.name}.{os.urandom(4).hex()}.partial")
    try:
        with temporary_path.open("xb") as file:
            if target.exists():
                temporary_path.chmod(stat.S_IMODE(target.stat().st_mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def show_progress(label: str) -> Iterator[JobContext]:
    """Yield a job context that displays a progress bar on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield JobContext()
        return

    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress_bar:
        task = progress_bar.add_task(label, total=None)
        yield JobContext(
            on_progress=lambda completed, total: progress_bar.update(task, completed=completed, total=total),
            on_stage=lambda name: progress_bar.update(task, description=f"{label}: {name}", refresh=True),
        )
