"""
Cancels work that runs in a thread, which Ctrl-C does not reach.

Inside ``cancellable``, a wait raises ``Cancelled`` once cancellation is requested, unless it is also
inside ``shielded``. Outside ``cancellable``, nothing here has an effect.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

POLL_INTERVAL = 0.25  # seconds between two checks for cancellation


class Cancelled(BaseException):
    """The work was cancelled. Like KeyboardInterrupt, it is not caught by code that handles failures."""


class CancelToken:
    """The flags by which one thread cancels all the threads that share a piece of work."""

    requested = False
    forced = False  # cancels shielded work too


class _ThreadState(threading.local):
    token = CancelToken()
    expires_at = math.inf  # by time.monotonic()
    is_shielded = False


_thread_state = _ThreadState()


@contextmanager
def cancellable(token: CancelToken, seconds: float) -> Iterator[None]:
    """Let ``token`` cancel the block in this thread. The block is also cancelled after ``seconds``."""
    _thread_state.token = token
    _thread_state.expires_at = time.monotonic() + seconds
    try:
        yield
    finally:
        del _thread_state.token
        del _thread_state.expires_at


@contextmanager
def shielded() -> Iterator[None]:
    """
    Let the block finish even if cancellation is requested meanwhile, unless it is forced.

    Use it for work that is worse half done than late, and whose waits have deadlines of their own.
    """
    raise_if_cancelled()
    was_shielded = _thread_state.is_shielded
    _thread_state.is_shielded = True
    try:
        yield
    finally:
        _thread_state.is_shielded = was_shielded


def raise_if_cancelled() -> None:
    """Raise Cancelled if this thread's work should stop now."""
    should_stop = _thread_state.token.requested or time.monotonic() > _thread_state.expires_at
    if _thread_state.token.forced or (should_stop and not _thread_state.is_shielded):
        raise Cancelled


def sleep(seconds: float) -> None:
    """Sleep like ``time.sleep``, but raise Cancelled as soon as this thread's work should stop."""
    wake_at = time.monotonic() + seconds
    while (remaining := wake_at - time.monotonic()) > 0:
        raise_if_cancelled()
        time.sleep(min(remaining, POLL_INTERVAL))
