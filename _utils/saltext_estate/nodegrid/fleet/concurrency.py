"""How many devices the runner works on at once."""

from __future__ import annotations

import resource
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Python's threads share one core. With the rest of it free, no device's answer waits long to be read.
_TARGET_CORE_SHARE = 0.7
_FILES_PER_DEVICE = 4  # its terminal and its lock, and two more for a moment
_OTHER_FILES = 100


def _devices_within_file_limit() -> int:
    max_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return (max_files - _OTHER_FILES) // _FILES_PER_DEVICE


class ConcurrencyLimit:
    """
    A semaphore whose size follows the CPU time that a device takes, from ``minimum`` up to ``maximum``.

    A thread mostly waits for its device. If it computes for 1% of the time, 70 threads use 70% of a core.
    """

    def __init__(self, minimum: int, maximum: int) -> None:
        self._minimum = minimum
        self.maximum = max(minimum, min(maximum, _devices_within_file_limit()))
        self.size = minimum
        self._slots_in_use = 0
        self._total_seconds = 0.0
        self._total_cpu_seconds = 0.0
        self._condition = threading.Condition()

    @contextmanager
    def slot(self) -> Iterator[None]:
        """Wait for a free slot, and hold it during the block. Each holder has a time limit of its own."""
        with self._condition:
            self._condition.wait_for(lambda: self._slots_in_use < self.size)
            self._slots_in_use += 1
        try:
            yield
        finally:
            with self._condition:
                self._slots_in_use -= 1
                self._condition.notify(max(0, self.size - self._slots_in_use))

    def record_success(self, seconds: float, cpu_seconds: float) -> None:
        """
        Resize by what a device took. Call this while holding its slot.

        A failure must not count: a device that is down costs no CPU time, and a wrong password should not
        be tried any faster.
        """
        with self._condition:
            self._total_seconds += seconds
            self._total_cpu_seconds += cpu_seconds
            if self._total_cpu_seconds:
                ideal_size = int(_TARGET_CORE_SHARE * self._total_seconds / self._total_cpu_seconds)
                self.size = max(self._minimum, min(self.maximum, ideal_size))

    def stay_at_minimum(self) -> None:
        """Go back to the minimum for good."""
        with self._condition:
            self.size = self._minimum
            self.maximum = self._minimum
