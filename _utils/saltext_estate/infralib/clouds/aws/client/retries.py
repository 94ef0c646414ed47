"""Retries the AWS errors that go away once a new resource has propagated to every service."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

from saltext_estate.core.errors import TransientError
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.infralib.clouds.common import ApiError

T = TypeVar("T")

PROPAGATION_SECONDS = 120  # until every service knows of a new resource
# Any other bad request has the same codes, so only the text shows that the role is the problem.
_BAD_REQUEST_CODES = ("InvalidInputException", "InvalidStructureException")
_ROLE_ERROR = re.compile(r"not authorized to perform|cannot (be )?assume", re.IGNORECASE)


def is_role_error(message: str) -> bool:
    """Return whether AWS's message is one that a role causes while it is too new to be used."""
    return bool(_ROLE_ERROR.search(message))


def retry_while_propagating(action: Callable[[], T], *error_codes: str) -> T:
    """Call ``action``, and retry while a role is too new to be assumed or it fails with ``error_codes``."""

    def attempt() -> T:
        try:
            return action()
        except ApiError as error:
            if error.code in error_codes or (error.code in _BAD_REQUEST_CODES and is_role_error(str(error))):
                raise TransientError(str(error)) from error
            raise

    return retry_until(Deadline(PROPAGATION_SECONDS), attempt)
