"""How often AWS is asked, and which of its refusals pass."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from ....core.errors import EstateError
from ....core.waiting import Deadline, retry
from ..common import Refused

T = TypeVar("T")

SETTLING = 120  # seconds until every service knows of a new resource
# The codes are also those of any other bad request, so only the text tells.
_NEW_ROLE = re.compile(r"not authorized to perform|cannot (be )?assume", re.IGNORECASE)
_BAD_REQUEST = ("InvalidInputException", "InvalidStructureException")


class _Unsettled(EstateError):
    pass


def pause(elapsed: float) -> float:
    return 0.5 + elapsed / 60 if elapsed < 60 else min(10.0, elapsed / 30)


def polls(seconds: float) -> Iterator[None]:
    """Yields at once, after each pause, and a last time at the deadline."""
    deadline = Deadline(seconds)
    yield
    while deadline.left:
        time.sleep(min(pause(deadline.elapsed), deadline.left))
        yield


def is_about_role(text: str) -> bool:
    return bool(_NEW_ROLE.search(text))


def settled(action: Callable[[], T], *codes: str) -> T:
    """Retry while a role is too new to be assumed, and on ``codes``."""

    def attempt() -> T:
        try:
            return action()
        except Refused as err:
            if err.code in codes or (err.code in _BAD_REQUEST and is_about_role(str(err))):
                raise _Unsettled(str(err)) from None
            raise

    return retry(attempt, _Unsettled, Deadline(SETTLING))
