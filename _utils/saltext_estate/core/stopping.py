"""
Stops work that runs in a thread, which Ctrl-C does not reach.

A wait in such a thread raises ``Interrupted`` once the work is to stop, unless it is part of something
that must be finished. In any other thread, nothing here has an effect.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

LOOK_EVERY = 0.25  # seconds


class Interrupted(BaseException):
    """Like ``KeyboardInterrupt``, it passes whatever handles a failure by trying something else."""


class Stop:
    """Shared by the threads of one piece of work."""

    asked = False
    forced = False  # even what should be finished


class _Thread(threading.local):
    stop = Stop()
    ends = math.inf
    finishing = False


_this = _Thread()


@contextmanager
def stoppable(stop: Stop, seconds: float) -> Iterator[None]:
    """The block is also interrupted after ``seconds``."""
    _this.stop, _this.ends = stop, time.monotonic() + seconds
    try:
        yield
    finally:
        del _this.stop, _this.ends


@contextmanager
def uninterrupted() -> Iterator[None]:
    """For work that is worse half done than late, and whose waits have deadlines of their own."""
    checkpoint()
    outer, _this.finishing = _this.finishing, True
    try:
        yield
    finally:
        _this.finishing = outer


def checkpoint() -> None:
    due = _this.stop.asked or time.monotonic() > _this.ends
    if _this.stop.forced or (due and not _this.finishing):
        raise Interrupted


def sleep(seconds: float) -> None:
    until = time.monotonic() + seconds
    while (left := until - time.monotonic()) > 0:
        checkpoint()
        time.sleep(min(left, LOOK_EVERY))
