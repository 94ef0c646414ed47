"""Deadlines, and retries that end at one."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from typing import TypeVar

import tenacity

from . import cancellation
from .errors import DeadlineError, TransientError

log = logging.getLogger(__name__)

T = TypeVar("T")


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._start = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def remaining(self) -> float:
        return max(0.0, self.seconds - self.elapsed)

    def sleep(self) -> None:
        """For the one case where the time itself is the condition, such as another machine's timer."""
        cancellation.sleep(self.remaining)


def retry(
    attempt: Callable[[], T],
    on: type[Exception] | tuple[type[Exception], ...],
    deadline: Deadline,
    longest_pause: float = 5.0,
) -> T:
    """Call ``attempt`` until it stops raising ``on``. Past the deadline, its last error is raised."""
    backoff = tenacity.wait_exponential(0.05, max=longest_pause) + tenacity.wait_random(0, 0.05)
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(on),
        stop=lambda state: not deadline.remaining,
        wait=lambda state: min(backoff(state), deadline.remaining),
        sleep=cancellation.sleep,
        reraise=True,
    )(attempt)


def retry_until(
    deadline: Deadline,
    attempt: Callable[[], T],
    *,
    also_on: tuple[type[Exception], ...] = (),
    longest_pause: float = 5.0,
) -> T:
    """
    Call ``attempt`` until it stops raising TransientError or one of ``also_on``, and return its result.

    At the deadline, a TransientError becomes a DeadlineError, so that an enclosing retry does not
    start this one again. An error of ``also_on`` is raised as it is.
    """
    backoff = tenacity.wait_exponential(0.05, max=longest_pause) + tenacity.wait_random(0, 0.05)
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type((TransientError, *also_on)),
        stop=lambda state: not deadline.remaining,
        wait=lambda state: min(backoff(state), deadline.remaining),
        sleep=cancellation.sleep,
        reraise=True,
    )
    try:
        return retrying(attempt)
    except TransientError as error:
        raise DeadlineError(str(error), changes=error.changes) from error


def passes_within(check: Callable[[], bool], tries: int, pause: float) -> bool:
    """Whether ``check`` passes within ``tries``."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_result(lambda passed: not passed),
        stop=tenacity.stop_after_attempt(tries),
        wait=tenacity.wait_fixed(pause),
        sleep=cancellation.sleep,
        retry_error_callback=lambda state: False,
    )(check)
