"""The errors that the library raises on purpose, and how they reach Salt."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from salt.exceptions import CommandExecutionError

log = logging.getLogger(__name__)


class EstateError(Exception):
    """A failure whose message is meant for the operator and holds no secret."""

    def __init__(self, message: str, *, changes: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.changes = changes or {}  # what was changed before the failure


class InputError(EstateError):
    """Pillar, an argument or a file is wrong. Nothing was changed."""


class TransientError(EstateError):
    """Not yet: another attempt may succeed. The message says what is still missing."""


class DeadlineError(EstateError):
    """A retry reached its deadline. It has the message and the changes of the last TransientError."""


def describe_os_error(err: OSError) -> str:
    """For a failure of the system that no caller has a better message for."""
    return f"{err.filename or 'The system'}: {err.strerror}."


def log_failure(error: BaseException) -> None:
    """Log at debug level an error that is not raised any further."""
    log.debug("Handled %s", type(error).__name__)


@contextmanager
def as_salt_error() -> Iterator[None]:
    """Turn our errors into the one that fails a Salt job without a traceback. Also a decorator."""
    try:
        yield
    except EstateError as err:
        raise CommandExecutionError(str(err), {"changes": err.changes} if err.changes else None) from None
