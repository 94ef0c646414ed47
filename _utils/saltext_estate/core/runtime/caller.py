"""Limits where a runner may write, unless it was called by someone with a shell on the master."""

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

_allowed_folder: ContextVar[Path | None] = ContextVar("allowed_folder", default=None)


def allowed_output_folder() -> Path | None:
    """Return the only folder that the current call may write to, or None if it has no such limit."""
    return _allowed_folder.get()


@contextmanager
def restrict_output(opts: Mapping[str, Any], user: str, tag: str) -> Iterator[None]:
    """Keep a remote caller's files in one folder. ``user`` and ``tag`` are those of the runner's job."""
    folder = None
    if _is_remote(opts, user, tag):
        folder = Path(opts.get(FOLDER_OPTION) or Path(opts["cachedir"], "estate", "output")).resolve()
        log.debug("The caller is remote, and may write only below %s", folder)
    token = _allowed_folder.set(folder)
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
