"""The command's entry point. Its imports are minimal, so that the SIGINT handler is installed as early as possible."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from ystd.allocator import raise_gc_threshold
lazy from ystd.cli.command import run_command

EXIT_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status, which is 130 after SIGINT.

    If `argv` is None, read `sys.argv` and tune the garbage collector for a process that runs only this command.
    """
    interrupted = False

    def handle_interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    if installs_handler := signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, handle_interrupt)
    try:
        _reserve_standard_descriptors()
        if argv is None:
            raise_gc_threshold()

        return run_command(sys.argv[1:] if argv is None else argv)
    except BaseException:
        # A library that is interrupted during its import may raise ImportError or any other exception.
        if interrupted:
            return EXIT_INTERRUPTED
        raise
    finally:
        if installs_handler:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if argv is None:
            # The process is about to exit, and collecting the libraries' objects would take 10% of a short run.
            gc.freeze()


def _reserve_standard_descriptors() -> None:
    """Open the null device on any of file descriptors 0 to 2 that is closed.

    Otherwise the next file or socket to be opened would become a standard stream. `sys.stdin` and `sys.stdout` stay
    None.
    """
    with suppress(OSError):
        while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
            os.set_inheritable(descriptor, True)
        os.close(descriptor)
    sys.stderr = sys.stderr or os.fdopen(2, "w", closefd=False)
