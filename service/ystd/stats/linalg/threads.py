"""Parallel processing of row blocks.

NumPy releases the GIL, so threads over blocks use every core for a whole pass, not only for its matrix products. The
blocks do not depend on the number of cores, so neither do the results.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any

lazy from threadpoolctl import ThreadpoolController

# With more threads than this, a pass is limited by memory bandwidth.
MAX_THREADS = 8
_IS_NESTED = ContextVar("nested", default=False)


@cache
def get_thread_count() -> int:
    """Return the number of available cores, capped by `OMP_NUM_THREADS` if set and otherwise by `MAX_THREADS`."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    requested = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(core_count, int(requested) if requested.isdecimal() else MAX_THREADS))


@cache
def _get_thread_pool(pid: int) -> ThreadPoolExecutor:
    """Return the thread pool of process `pid`. A forked child needs a new pool, since it inherits no threads."""
    return ThreadPoolExecutor(get_thread_count(), "ystd-blocks")


def map_parallel[T, R](function: Callable[[T], R], items: Sequence[T], use_threads: bool = True) -> list[R]:
    """Apply `function` to each item and return the results in order, on several threads if `use_threads` is true.

    Nested calls run serially. If several items raise, the exception of the lowest index is raised.
    """
    if not use_threads or (worker_count := min(get_thread_count(), len(items))) < 2 or _IS_NESTED.get():
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    pending_indices = iter(range(len(items)))
    errors = dict[int, Exception]()

    def run_worker() -> None:
        _IS_NESTED.set(True)
        for index in pending_indices:
            try:
                results[index] = function(items[index])
            except Exception as error:
                errors[index] = error
            if errors:
                break

    # The copied context holds the job's limits and NumPy's error state.
    futures = [_get_thread_pool(os.getpid()).submit(copy_context().run, run_worker) for _ in range(worker_count - 1)]
    try:
        copy_context().run(run_worker)
    finally:
        for _ in pending_indices:
            pass
        started_futures = [future for future in futures if not future.cancel()]
        wait(started_futures)
    for future in started_futures:
        future.result()
    if errors:
        raise errors.pop(min(errors))
    return results


@cache
def _get_blas_controllers() -> tuple[Any, Any]:
    """Return controllers for the BLAS libraries with a per-thread thread limit, and those with a process-wide one."""
    blas = ThreadpoolController().select(user_api="blas")
    per_thread = [library["filepath"] for library in blas.info() if _is_per_thread(library)]
    shared = [library["filepath"] for library in blas.info() if not _is_per_thread(library)]
    return blas.select(filepath=per_thread), blas.select(filepath=shared)


def _is_per_thread(library: dict[str, Any]) -> bool:
    internal_api = library["internal_api"]
    return internal_api == "mkl" or (internal_api == "openblas" and library["threading_layer"] == "openmp")


class _SharedBlasLimit:
    """A reference-counted, process-wide limit of one BLAS thread.

    The first fit to start sets the limit and the last to finish removes it, possibly from another thread.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._active_fit_count = 0
        self._original_thread_counts: list[tuple[Any, int]] = []

    @contextmanager
    def hold_limit(self, libraries: Any) -> Iterator[None]:
        with self._lock:
            if not self._active_fit_count:
                self._original_thread_counts = [
                    (library, num_threads)
                    for library in libraries.lib_controllers
                    if (num_threads := library.num_threads) > 1
                ]
                _set_thread_counts(libraries, [(library, 1) for library, _ in self._original_thread_counts])
            self._active_fit_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._active_fit_count -= 1
                if not self._active_fit_count:
                    # Preserve a thread count that the host application has set in the meantime.
                    _set_thread_counts(
                        libraries,
                        [
                            (library, num_threads)
                            for library, num_threads in self._original_thread_counts
                            if library.num_threads == 1
                        ],
                    )


def _set_thread_counts(libraries: Any, thread_counts: list[tuple[Any, int]]) -> None:
    for library, num_threads in thread_counts:
        library.set_num_threads(num_threads)
    # threadpoolctl now ignores calls from every other thread until this thread exits a `with` block, so enter and exit
    # one that changes no limit.
    if thread_counts:
        with libraries.limit():
            pass


# Keyed by process ID: a forked child runs none of its parent's fits, and could inherit the lock in a locked state.
_shared_limits: dict[int, _SharedBlasLimit] = {}


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread within the context.

    BLAS threads give no speedup on row blocks, and busy-wait on a loaded machine, where they can be 40 times slower.
    """
    per_thread, shared = _get_blas_controllers()
    limit = _shared_limits.get(pid := os.getpid()) or _shared_limits.setdefault(pid, _SharedBlasLimit())
    with per_thread.limit(limits=1) if per_thread else nullcontext(), limit.hold_limit(shared):
        yield
