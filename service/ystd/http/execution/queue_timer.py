"""The total time that one request has spent in queues."""

import time


class QueueTimer:
    """A timer that runs while a job waits for a thread or a process."""

    def __init__(self) -> None:
        self._completed_seconds = 0.0
        self._start_time: float | None = None

    def start(self) -> None:
        self._start_time = time.monotonic()

    def stop(self) -> None:
        self._completed_seconds = self.seconds
        self._start_time = None

    @property
    def seconds(self) -> float:
        """The total queue time, including any wait in progress."""
        return self._completed_seconds + (0 if self._start_time is None else time.monotonic() - self._start_time)
