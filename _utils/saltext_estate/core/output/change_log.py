"""
Logs the address and the action of each change that a run makes, for ``estate.history``. It holds no values.

The log is a file of JSON lines that is only appended to, so a killed run keeps what it had logged. Work is
announced under a key before it starts. Its changes are *unconfirmed* until a result is logged under that key.
Outside a recorded run, such as in a dry run, nothing is logged.
"""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from saltext_estate.core.errors import log_failure
from saltext_estate.core.plan.changes import Change, merge_by_address
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime import salt_jobs

log = logging.getLogger(__name__)

MADE = "made"
ROLLED_BACK = "rolled back"
UNCONFIRMED = "unconfirmed"
ANY_ACTION = "change"  # for a runner that does not say whether it creates, updates or deletes

_current_path: ContextVar[Path | None] = ContextVar("change_log", default=None)


class LoggedChange(NamedTuple):
    """One change. Its address is only ``SYSTEM:SCOPE`` if the runner knows no more."""

    address: str
    action: str = ANY_ACTION


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """Log the changes of the block to this file, which is created with the first of them."""
    token = _current_path.set(path)
    try:
        yield
    finally:
        _current_path.reset(token)


def from_changes(changes: Iterable[Change]) -> list[LoggedChange]:
    """Return what is logged of typed changes. One that lacks consent is never made, and so is left out."""
    return [
        LoggedChange(str(change.address), change.action.value)
        for change in merge_by_address(changes)
        if not change.needs_consent
    ]


def is_lost(comment: str) -> bool:
    """Return whether a failure says that a job gave no return, so that it may have made its changes."""
    return salt_jobs.NO_ANSWER in comment or salt_jobs.MAY_STILL_RUN in comment


def format_line(outcome: str, changes_by_key: Mapping[str, Sequence[LoggedChange]], time: datetime) -> str:
    """Return one line of a log, with its line end. ``time`` is in UTC."""
    entry = {"outcome": outcome, "time": f"{time:%Y-%m-%dT%H:%M:%SZ}", "changes": dict(changes_by_key)}
    return f"{json.dumps(entry)}\n"


def append(outcome: str, changes_by_key: Mapping[str, Sequence[LoggedChange]]) -> None:
    """Log changes in one write. A failure to write is only a warning."""
    path = _current_path.get()
    if not path or not changes_by_key:
        return
    line = format_line(outcome, changes_by_key, datetime.now(timezone.utc))
    try:
        with open(
            path, "a", encoding="ascii", opener=lambda name, flags: os.open(name, flags, 0o600)
        ) as file:
            file.write(line)
    except OSError as error:
        log_failure(error)
        log.warning("estate.history will lack some changes: %s cannot be written: %s", path, error.strerror)


def append_results(results_by_key: Mapping[str, Result]) -> None:
    """Log the changes of real work as made. Those announced for a job that was lost stay unconfirmed."""
    changes_by_key = {
        key: from_changes(result.changes)
        for key, result in results_by_key.items()
        if result.changes or not is_lost(result.comment)
    }
    append(MADE, changes_by_key)


def read(path: Path) -> list[dict[str, str]]:
    """
    Return the ``address``, ``action``, ``outcome`` and ``time`` of each change in a log, once.

    Raises ValueError, LookupError, TypeError or AttributeError if the file is damaged.
    """
    try:
        *lines, _incomplete_line = path.read_bytes().split(b"\n")
    except FileNotFoundError:
        return []
    confirmed: dict[LoggedChange, dict[str, str]] = {}
    unconfirmed_by_key: dict[str, dict[LoggedChange, dict[str, str]]] = {}
    for entry in map(json.loads, lines):
        details = {"outcome": str(entry["outcome"]), "time": str(entry["time"])}
        for key, pairs in entry["changes"].items():
            changes = {LoggedChange(*map(str, pair)): details for pair in pairs}
            if entry["outcome"] == UNCONFIRMED:
                unconfirmed_by_key[key] = changes
                continue
            unconfirmed_by_key.pop(key, None)
            for change in changes:
                if change not in confirmed or entry["outcome"] == ROLLED_BACK:
                    confirmed[change] = details
    unconfirmed = {
        change: details
        for changes in unconfirmed_by_key.values()
        for change, details in changes.items()
        if change not in confirmed
    }
    return [change._asdict() | details for change, details in (confirmed | unconfirmed).items()]
