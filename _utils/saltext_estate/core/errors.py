"""The errors that the library raises on purpose, how they are logged, and how they reach Salt."""

from __future__ import annotations

import logging
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from salt.exceptions import CommandExecutionError

from .plan.changes import Change
from .plan.result import TYPED_KEY, Result
from .redaction import Redactor, mask_url_queries

log = logging.getLogger(__name__)

_LOGGED_FRAMES = 5  # of each error, counted from where it was raised


class EstateError(Exception):
    """A failure whose message is meant for the operator. ``changes`` holds what was changed before it."""

    def __init__(self, message: str, *, changes: Iterable[Change] = ()) -> None:
        super().__init__(message)
        self.changes = list(changes)

    def to_result(self) -> Result:
        """Return the result of the work that this error has ended."""
        return Result(str(self), self.changes, status="failed", invalid=isinstance(self, InputError))


class InputError(EstateError):
    """Pillar, an argument or a file is wrong. Nothing was changed."""


class PlanExceededError(EstateError):
    """The work needs changes that were not reviewed. ``is_pending`` if the plan had deferred that work."""

    def __init__(
        self,
        message: str,
        unplanned: Iterable[Change] = (),
        is_pending: bool = False,
        *,
        changes: Iterable[Change] = (),
    ) -> None:
        super().__init__(message, changes=changes)
        self.unplanned = list(unplanned)
        self.is_pending = is_pending

    def to_result(self) -> Result:
        """Return the result of the work that was refused."""
        return Result(
            str(self),
            self.changes,
            status="pending" if self.is_pending else "failed",
            unplanned=self.unplanned,
        )


class TransientError(EstateError):
    """Not yet: another attempt may succeed. The message says what is still missing."""


class DeadlineError(EstateError):
    """A retry reached its deadline. It has the message and the changes of the last TransientError."""


def describe_os_error(error: OSError) -> str:
    """Return a message for an OSError that the caller has no better message for."""
    return f"{error.filename or 'The system'}: {error.strerror}."


def log_failure(error: BaseException) -> None:
    """
    Log an error and all of its causes at debug level, one line each, without text that could hold a secret.

    The only message that is logged is the first line of ``error`` itself, if it is an EstateError. Later
    lines quote a program's output. A library's message quotes its input, and an EstateError further down
    the chain may have been replaced for the very purpose of masking it. So pass the error as the operator
    would see it, after any masking.
    """
    if not log.isEnabledFor(logging.DEBUG):
        return
    message = str(error).partition("\n")[0] if isinstance(error, EstateError) else ""
    log.debug("Failed with %s", describe_for_log(error, message))
    for cause in _iter_causes(error):
        log.debug("Caused by %s", describe_for_log(cause))


def describe_for_log(error: BaseException, message: str = "") -> str:
    """Return an error's type, its status or system reason, and where it was raised, but not its own text."""
    detail = mask_url_queries(Redactor().mask_text(message or _safe_detail(error)))
    frames = list(traceback.walk_tb(error.__traceback__))[-_LOGGED_FRAMES:]
    locations = [
        f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}:{line}" for frame, line in reversed(frames)
    ]
    headline = f"{type(error).__name__}: {detail}" if detail else type(error).__name__
    return f"{headline} [at {' < '.join(locations)}]" if locations else headline


def _safe_detail(error: BaseException) -> str:
    """Return what the system or a server reported about an error, as opposed to what was sent to it."""
    if isinstance(error, OSError) and isinstance(error.errno, int):
        return f"{error.strerror}: {error.filename}" if error.filename else str(error.strerror)
    status = getattr(error, "status", None)
    return f"status {status}" if isinstance(status, int) else ""


def _iter_causes(error: BaseException) -> Iterator[BaseException]:
    """Yield the causes of an error, nearest first, including those that ``from None`` hides from Salt."""
    visited = {id(error)}
    cause = error.__cause__ or error.__context__
    while cause is not None and id(cause) not in visited:
        yield cause
        visited.add(id(cause))
        cause = cause.__cause__ or cause.__context__


@contextmanager
def as_salt_error() -> Iterator[None]:
    """Turn an EstateError into the error that fails a Salt job without a traceback. Also a decorator."""
    try:
        yield
    except EstateError as error:
        log_failure(error)
        returned = error.to_result().to_salt()
        info = {key: returned[key] for key in ("changes", TYPED_KEY) if returned.get(key)} or None
        # Salt would print the text of each cause, which can hold a secret.
        raise CommandExecutionError(str(error), info) from None
