"""Deadlines, and retries that end at one."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from typing import TypeVar

import tenacity

from . import cancellation
from .errors import DeadlineError, TransientError, describe_for_log

log = logging.getLogger(__name__)

T = TypeVar("T")


class Deadline:
    """A time limit that starts when it is created. Setting the system's clock does not affect it."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._start = time.monotonic()

    @property
    def elapsed(self) -> float:
        """The seconds since the deadline was created."""
        return time.monotonic() - self._start

    @property
    def remaining(self) -> float:
        """The seconds until the deadline, or 0 once it has passed."""
        return max(0.0, self.seconds - self.elapsed)

    def sleep(self) -> None:
        """Sleep until the deadline. Use it only where time is the condition, as with a device's timer."""
        cancellation.sleep(self.remaining)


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
        before_sleep=log_retry,
        reraise=True,
    )
    try:
        return retrying(attempt)
    except TransientError as error:
        log.debug("Giving up at the deadline of %g s", deadline.seconds)
        raise DeadlineError(str(error), changes=error.changes) from error


def passes_within(check: Callable[[], bool], tries: int, pause: float) -> bool:
    """Return whether ``check`` returns true in at most ``tries`` calls, ``pause`` seconds apart."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_result(lambda passed: not passed),
        stop=tenacity.stop_after_attempt(tries),
        wait=tenacity.wait_fixed(pause),
        sleep=cancellation.sleep,
        before_sleep=log_retry,
        retry_error_callback=lambda state: False,
    )(check)


def log_retry(state: tenacity.RetryCallState) -> None:
    """Log why an attempt is repeated. The error's message is omitted, as no caller has masked it yet."""
    if not log.isEnabledFor(logging.DEBUG):
        return
    error = state.outcome.exception() if state.outcome else None
    reason = describe_for_log(error) if error else "the check did not pass"
    log.debug("Attempt %d failed, retrying in %.2f s: %s", state.attempt_number, state.upcoming_sleep, reason)
