"""Create a folder with a given mode and owner."""

from __future__ import annotations

import grp
import pwd
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.changes import Action, describe_change
from saltext_estate.core.plan.recorder import Recorder

KIND = "folder"


def _describe_permissions(path: Path) -> str:
    status = path.stat()
    user = str(status.st_uid)
    group = str(status.st_gid)
    with suppress(KeyError):
        user = pwd.getpwuid(status.st_uid).pw_name
    with suppress(KeyError):
        group = grp.getgrgid(status.st_gid).gr_name
    return f"{stat.S_IMODE(status.st_mode):04o} {user}:{group}"


def ensure(recorder: Recorder, path: Path, mode: int | None, user: str = "root") -> None:
    """
    Ensure that a folder exists, owned by ``user`` and the group root.

    Without ``mode``, an existing folder keeps its own. In a dry run, ``user`` need not exist yet.
    """
    if path.is_symlink() and path.lstat().st_uid:
        raise EstateError(f"{path} is a link that root did not make. Replace it with a folder.")
    old = _describe_permissions(path) if path.is_dir() else None
    new_mode = mode or (stat.S_IMODE(path.stat().st_mode) if old else 0o755)

    def create() -> None:
        for parent in reversed([parent for parent in path.parents if not parent.exists()]):
            parent.mkdir()
            parent.chmod(0o755)
        path.mkdir(new_mode, exist_ok=True)
        shutil.chown(path, user, "root")
        path.chmod(new_mode)

    new = f"{new_mode:04o} {user}:root"
    if old != new:
        action = Action.UPDATE if old else Action.CREATE
        attributes = {"": describe_change(old, new)}
        desired = {"permissions": [mode, user]}
        recorder.apply(recorder.describe(action, KIND, str(path), attributes, desired=desired), create)
