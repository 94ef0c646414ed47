"""Changes files on this host through a ``Recorder``."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.host import file_io

from . import removals
from .changes import Action, describe_change
from .ownership import OwnershipRecord
from .recorder import Recorder

KIND = "file"


def ensure_file(
    recorder: Recorder,
    path: Path,
    content: str | bytes | None,
    mode: int | None = None,
    *,
    owner: tuple[int, int] | None = None,
    show: bool = True,
    desired: Any = None,
) -> bool:
    """
    Give a file this content, or remove it if that is None, and return whether it changes.

    It keeps its mode and owner unless they are given, and a link stays a link. Only the lines that differ are
    reported, and none without ``show``. A plan binds the content, or ``desired`` if that is given: pass the
    pack's own lines for a file that others write too.
    """
    name = str(path)
    new = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    old = path.read_bytes() if path.exists() else None
    if new is None:
        if old is not None:
            removed = {name: describe_change(_lines_only_in(old, b"", show), None)}
            recorder.delete(KIND, name, removed, path.unlink, identity=old)
        return old is not None
    old_mode = 0o644
    old_owner = None
    if old is not None:
        file_stat = path.stat()
        old_mode = stat.S_IMODE(file_stat.st_mode)
        old_owner = (file_stat.st_uid, file_stat.st_gid)
    new_mode = old_mode if mode is None else mode
    new_owner = owner or old_owner
    if (old, old_mode, old_owner) == (new, new_mode, new_owner):
        return False
    if old == new:
        diff = describe_change(_format_access(old_mode, old_owner), _format_access(new_mode, new_owner))
    else:
        old_lines = None if old is None else _lines_only_in(old, new, show)
        diff = describe_change(old_lines, _lines_only_in(new, old or b"", show))
    action = Action.CREATE if old is None else Action.UPDATE
    bound_values = {name: [new if desired is None else desired, mode, owner]}
    change = recorder.describe(action, KIND, name, {name: diff}, desired=bound_values)
    recorder.apply(change, lambda: file_io.rewrite_system_file(path, new, new_mode, new_owner))
    return True


def track_file(record: OwnershipRecord, path: Path, is_wanted: bool = True, is_marked: bool = False) -> None:
    """
    Record that pillar declares a file, before it is written. One that pillar wants deleted is dropped.

    With ``is_marked``, a file that exists but is not on record has proof that the pack created it.
    """
    if is_wanted:
        if record.dry_run and not path.exists():  # a survey is saved, and no real run may follow it
            return
        is_created = not path.exists() or (is_marked and (KIND, str(path)) not in record.entries)
        record.track(KIND, str(path), "created" if is_created else "found")
    else:
        record.drop(KIND, str(path))
    record.save()


def remove_former_files(recorder: Recorder, record: OwnershipRecord, paths: Iterable[str | Path]) -> None:
    """Delete each file that the pack created and that none of ``paths`` leads to. Its text may be secret."""
    declared_targets = set(map(os.path.realpath, paths))
    for leftover in record.leftovers({}, [KIND]):
        path = Path(leftover.name)
        if os.path.realpath(path) in declared_targets:
            continue
        content = path.read_bytes() if path.is_file() else None
        current: dict[str, Any] | None = None if content is None else {}
        removal = removals.plan_removal(
            recorder, record, leftover, current, identity=content, path=(leftover.name,)
        )
        if removal:
            removal.apply(path.unlink)


def _format_access(mode: int, owner: tuple[int, int] | None) -> str:
    return f"{mode:04o} {owner[0]}:{owner[1]}" if owner else f"{mode:04o}"


def _lines_only_in(content: bytes, other_content: bytes, show: bool) -> str:
    other_lines = set(other_content.splitlines())
    lines = b"\n".join(line for line in content.splitlines() if line not in other_lines)
    return lines.decode(errors="replace") if show else MASK


def read_or_empty(path: Path) -> str:
    """Return a file's text, or "" if it is missing. Bytes that are not UTF-8 survive ``ensure_file``."""
    return path.read_bytes().decode(errors="surrogateescape") if path.exists() else ""


def append_lines(text: str, lines: str) -> str:
    """Return ``text`` followed by ``lines``, on a new line even if ``text`` lacks its last newline."""
    return f"{text}\n{lines}" if text and not text.endswith("\n") else text + lines
