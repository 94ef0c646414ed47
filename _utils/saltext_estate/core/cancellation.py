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

POLL_INTERVAL = 0.25  # seconds


class Cancelled(BaseException):
    """Like ``KeyboardInterrupt``, it passes whatever handles a failure by trying something else."""


class CancelToken:
    """Shared by the threads of one piece of work."""

    requested = False
    forced = False  # even what should be finished


class _ThreadState(threading.local):
    token = CancelToken()
    ends = math.inf
    finishing = False


_thread_state = _ThreadState()


@contextmanager
def cancellable(stop: CancelToken, seconds: float) -> Iterator[None]:
    """The block is also interrupted after ``seconds``."""
    _thread_state.token, _thread_state.ends = stop, time.monotonic() + seconds
    try:
        yield
    finally:
        del _thread_state.token, _thread_state.ends


@contextmanager
def shielded() -> Iterator[None]:
    """For work that is worse half done than late, and whose waits have deadlines of their own."""
    raise_if_cancelled()
    outer, _thread_state.finishing = _thread_state.finishing, True
    try:
        yield
    finally:
        _thread_state.finishing = outer


def raise_if_cancelled() -> None:
    due = _thread_state.token.requested or time.monotonic() > _thread_state.ends
    if _thread_state.token.forced or (due and not _thread_state.finishing):
        raise Cancelled


def sleep(seconds: float) -> None:
    until = time.monotonic() + seconds
    while (left := until - time.monotonic()) > 0:
        raise_if_cancelled()
        time.sleep(min(left, POLL_INTERVAL))
