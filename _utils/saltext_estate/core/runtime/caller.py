"""Limits where a runner may read and write, unless it was called by someone with a shell on the master."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import salt.utils.user

from saltext_estate.core.runtime.salt_internals import master_process

log = logging.getLogger(__name__)

FOLDER_OPTION = "estate_output_dir"

_allowed_folder: ContextVar[Path | None] = ContextVar("allowed_folder")


def allowed_output_folder() -> Path | None:
    """Return the only folder that the current call may use, or None if it has no such limit."""
    return _allowed_folder.get(None)


@contextmanager
def restrict_output(opts: Mapping[str, Any], user: str, tag: str) -> Iterator[None]:
    """
    Keep a remote caller's files in one folder. ``user`` and ``tag`` are those of the runner's job.

    A runner that another one calls, such as a stage of an apply, has the limit of that one.
    """
    folder = None
    if _is_remote(opts, user, tag):
        folder = Path(opts.get(FOLDER_OPTION) or Path(opts["cachedir"], "estate", "output")).resolve()
    token = _allowed_folder.set(_allowed_folder.get(folder))
    log.debug("The caller's files are limited to: %s", allowed_output_folder())
    try:
        yield
    finally:
        _allowed_folder.reset(token)


def _is_remote(opts: Mapping[str, Any], user: str, tag: str) -> bool:
    """
    Return True for salt-api, eauth, a reactor or a minion, and False for ``salt-run`` and the schedule.

    The user's name is not enough: an eauth user may be called root, and a step of an orchestration has none.
    """
    if master_process.is_scheduled_job(tag):
        return False
    if master_process.runs_in_daemon(opts):
        return True
    return user not in ("", "UNKNOWN", salt.utils.user.get_specific_user())
