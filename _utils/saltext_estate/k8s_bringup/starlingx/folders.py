"""A folder with a given mode and owner."""

from __future__ import annotations

import grp
import pwd
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.edits import Edits


def _described(path: Path) -> str:
    found = path.stat()
    user, group = str(found.st_uid), str(found.st_gid)
    with suppress(KeyError):
        user = pwd.getpwuid(found.st_uid).pw_name
    with suppress(KeyError):
        group = grp.getgrgid(found.st_gid).gr_name
    return f"{stat.S_IMODE(found.st_mode):04o} {user}:{group}"


def ensure(edits: Edits, path: Path, mode: int | None, user: str = "root") -> None:
    """Its group is root. Without ``mode`` it keeps its own. In a dry run ``user`` need not exist yet."""
    if path.is_symlink() and path.lstat().st_uid:
        raise EstateError(f"{path} is a link that root did not make. Replace it with a folder.")
    old = _described(path) if path.is_dir() else None
    bits = mode or (stat.S_IMODE(path.stat().st_mode) if old else 0o755)

    def make() -> None:
        for folder in reversed([one for one in path.parents if not one.exists()]):
            folder.mkdir()
            folder.chmod(0o755)
        path.mkdir(bits, exist_ok=True)
        shutil.chown(path, user, "root")
        path.chmod(bits)

    if old != (new := f"{bits:04o} {user}:root"):
        edits.do(str(path), old, new, make)
