"""Runs the stand-in's controllers in steps of time, without a thread."""

from __future__ import annotations

import heapq
import itertools
import time
from collections.abc import Callable, Iterator

CONTROLLER_STEP_SECONDS = 0.05
_MAX_CATCH_UP_SECONDS = 5  # so that a controller which waits for ever stays cheap after a long silence


def wait(steps: int) -> Iterator[None]:
    """Pause a controller that ``Clock.spawn`` runs. Use it with ``yield from``."""
    return itertools.repeat(None, steps)


class Clock:
    """A queue of actions. Work goes on between requests, however seldom a client polls."""

    def __init__(self) -> None:
        self._serial_numbers = itertools.count(1000)
        self._scheduled: list[tuple[float, int, Callable[[], object]]] = []  # a heap, by due time
        self._action_time: float | None = None  # when the running action was due

    def next_serial_number(self) -> int:
        """Return a number that is higher than all before it."""
        return next(self._serial_numbers)

    def schedule(self, action: Callable[[], object], steps: int = 1) -> None:
        """Have a controller run ``action`` after this many steps."""
        due_at = (self._action_time or time.monotonic()) + steps * CONTROLLER_STEP_SECONDS
        heapq.heappush(self._scheduled, (due_at, self.next_serial_number(), action))

    def spawn(self, controller: Iterator[None]) -> None:
        """Run a generator up to its first ``yield`` now, and up to the next one at each step."""
        try:
            next(controller)
        except StopIteration:
            return
        self.schedule(lambda: self.spawn(controller))

    def run_due_controllers(self) -> None:
        """Run the scheduled actions that are due. This is called on each access."""
        now = time.monotonic()
        try:
            while self._scheduled and self._scheduled[0][0] <= now:
                due_at, _, action = heapq.heappop(self._scheduled)
                self._action_time = max(due_at, now - _MAX_CATCH_UP_SECONDS)
                action()
        finally:
            self._action_time = None
