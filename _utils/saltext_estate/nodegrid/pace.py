"""Cuts long work into slices, so that each transaction is confirmed well before the device undoes it."""

from __future__ import annotations

from collections import deque

from .steps import Step

SHARE = 0.4  # of the rollback timer, for writing. The rest is for the probe and for a wrong estimate.
_FIRST_PATHS = 2  # the vendor allows a path 15 s, so two fit in the default timer
_GROWTH = 4


class Pace:
    """Learns from each slice how fast this device is."""

    def __init__(self, rollback_timeout: float) -> None:
        self._budget = rollback_timeout * SHARE
        self._most = _FIRST_PATHS
        self._per_path = self._per_line = 0.0

    def next_slice(self, queue: deque[Step], elapsed: float, *, at_least_one: bool) -> list[Step]:
        """Take the steps that should fit in a transaction that has been open for ``elapsed``."""
        taken: list[Step] = []
        paths = lines = 0
        while queue and paths < self._most:
            paths, lines = paths + queue[0].paths, lines + queue[0].lines
            estimate = max(paths * self._per_path, lines * self._per_line)
            if elapsed + estimate > self._budget and (taken or not at_least_one):
                break
            taken.append(queue.popleft())
        return taken

    def learn(self, steps: list[Step], seconds: float) -> None:
        paths = sum(step.paths for step in steps)
        self._per_path, self._per_line = seconds / paths, seconds / sum(step.lines for step in steps)
        self._most = paths * _GROWTH
