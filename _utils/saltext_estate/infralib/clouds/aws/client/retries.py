"""Which of AWS's refusals pass by themselves."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

from saltext_estate.core.errors import EstateError
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.infralib.clouds.common import Refused

T = TypeVar("T")

SETTLING = 120  # seconds until every service knows of a new resource
# The codes are also those of any other bad request, so only the text tells.
_NEW_ROLE = re.compile(r"not authorized to perform|cannot (be )?assume", re.IGNORECASE)
_BAD_REQUEST = ("InvalidInputException", "InvalidStructureException")


class _Unsettled(EstateError):
    pass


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
