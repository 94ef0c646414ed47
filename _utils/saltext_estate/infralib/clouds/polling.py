"""How often a stage is looked at."""

from __future__ import annotations

from collections.abc import Iterator

from saltext_estate.core.errors import EstateError
from saltext_estate.core.waiting import Deadline


def pause(elapsed: float) -> float:
    return min(1.5, 0.5 + elapsed / 10) if elapsed < 60 else min(10.0, elapsed / 30)


def polls(seconds: float) -> Iterator[None]:
    """The first comes at once, and the last at the deadline."""
    deadline = Deadline(seconds)
    yield
    while deadline.remaining:
        Deadline(min(pause(deadline.elapsed), deadline.remaining)).sleep()
        yield


def overdue(what: str, seconds: float) -> EstateError:
    return EstateError(
        f"{what} has not ended after {seconds:g} s, and was left running. "
        "Run again to wait for it, or raise timeouts:command."
    )
