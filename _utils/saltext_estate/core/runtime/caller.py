"""Knows whether a runner was called from the master's own shell, or by someone with fewer rights."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import salt.utils.event
import salt.utils.user

FOLDER_OPTION = "estate_output_dir"

_DAEMONS = ("salt-master", "salt-api", "salt-minion")
_allowed_folder: ContextVar[Path | None] = ContextVar("allowed_folder", default=None)


def allowed_output_folder() -> Path | None:
    """Return the only folder that the current call may write to, or ``None`` if it has no such limit."""
    return _allowed_folder.get()


@contextmanager
def restrict_output(opts: Mapping[str, Any], user: str, tag: str) -> Iterator[None]:
    """Keep the files of a runner's call to one folder, unless its caller has a shell on the master."""
    folder = None
    if _is_remote(opts, user, tag):
        folder = Path(opts.get(FOLDER_OPTION) or Path(opts["cachedir"], "estate", "output")).resolve()
    token = _allowed_folder.set(folder)
    try:
        yield
    finally:
        _allowed_folder.reset(token)


def _is_remote(opts: Mapping[str, Any], user: str, tag: str) -> bool:
    """
    Tell salt-api, eauth, a reactor or a minion from ``salt-run`` and the master's own schedule.

    The user's name is not enough: an eauth user may be called root, and a step of an orchestration has none.
    """
    if tag.startswith(salt.utils.event.tagify(prefix="salt/scheduler/")):
        return False
    if opts.get("__cli") in _DAEMONS:
        return True
    return user not in ("", "UNKNOWN", salt.utils.user.get_specific_user())
