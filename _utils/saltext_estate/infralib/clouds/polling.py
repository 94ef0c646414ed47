"""How often to check on something that a cloud is still working on."""

from __future__ import annotations

from collections.abc import Iterator

from saltext_estate.core.errors import EstateError
from saltext_estate.core.waiting import Deadline


def poll_interval(elapsed: float) -> float:
    """Return the seconds until the next poll: 0.5 to 1.5 in the first minute, and then up to 10."""
    return min(1.5, 0.5 + elapsed / 10) if elapsed < 60 else min(10.0, elapsed / 30)


def poll_for(seconds: float) -> Iterator[None]:
    """Yield once for each poll and sleep in between. The first comes at once, the last at the deadline."""
    deadline = Deadline(seconds)
    yield
    while deadline.remaining:
        Deadline(min(poll_interval(deadline.elapsed), deadline.remaining)).sleep()
        yield


def still_running_error(subject: str, seconds: float) -> EstateError:
    """Return the error for a job or an operation that has outlasted ``timeouts:command``."""
    return EstateError(
        f"{subject} has not ended after {seconds:g} s, and was left running. "
        "Run again to wait for it, or raise timeouts:command."
    )
