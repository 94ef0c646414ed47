"""Reads the arguments of runners that name files on the master, and keeps other files from harm."""

from __future__ import annotations

import csv as _csv
import io
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from saltext_estate.core.config import validation
from saltext_estate.core.runtime import caller


class FileKind(NamedTuple):
    """A kind of file that a runner writes."""

    name: str
    matches: Callable[[Path], bool]  # whether an existing file is one that the pack wrote


def parse_path(value: object) -> Path:
    """Read an argument that names a file on the master. A remote caller's is relative to its folder."""
    name = validation.parse_text(value)
    if not name.strip():
        raise ValueError("need the name of a file.")
    folder = caller.allowed_output_folder()
    return folder / name if folder else Path(name).expanduser().absolute()


def parse_allowed_path(value: object) -> Path:
    """Read an argument that names a file or a folder to write to."""
    target = parse_path(value)
    folder = caller.allowed_output_folder()
    if folder is None:
        return target
    target = target.resolve()
    if not target.is_relative_to(folder):
        raise ValueError(
            f"a call that does not come from salt-run on the master may write only below {folder}. "
            f"Give a name without a folder, or set {caller.FOLDER_OPTION} in the master's configuration."
        )
    return target


def parse_output_file(name: str, value: object, kind: FileKind) -> Path | None:
    """Read the argument ``name``, which names a file to write. Call it before the work that fills it."""
    if value is None:
        return None
    return validation.parse_argument(name, lambda text: _checked(parse_allowed_path(text), kind), value)


def _checked(file: Path, kind: FileKind) -> Path:
    if file.is_dir():
        raise ValueError(f"{file} is a folder. Name a file.")
    if os.path.lexists(file) and not _may_replace(file, kind):
        raise ValueError(f"{file} exists, and is not {kind.name}. Name another file, or delete that one.")
    folder = next(parent for parent in file.parents if os.path.lexists(parent))
    if not os.access(folder, os.W_OK):
        raise ValueError(f"{file} cannot be written, as Salt's user may not write to {folder}.")
    return file


def _may_replace(file: Path, kind: FileKind) -> bool:
    """An empty file, such as ``mktemp`` makes, holds nothing that could be lost."""
    try:
        return file.is_file() and (not file.stat().st_size or kind.matches(file))
    except OSError:
        return False


def read_head(file: Path) -> bytes:
    """Return enough of a file to recognise it by."""
    with file.open("rb") as stream:
        return stream.read(1024)


# Writes CSV whose cells a spreadsheet leaves as they are.

# A formula, or what would be turned into a number or a date.
_AT_RISK = re.compile(r"[\s=+@'-]|[\d.,:/eE+ %-]+$|(?i:true|false)$")


def _cell(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _AT_RISK.match(value) else value


def format_csv(rows: Iterable[Iterable[object]]) -> bytes:
    """Text that is at risk gets an apostrophe in front. The byte order mark tells Excel that it is UTF-8."""
    text = io.StringIO()
    _csv.writer(text, quoting=_csv.QUOTE_NONNUMERIC).writerows([map(_cell, row) for row in rows])
    return text.getvalue().encode("utf-8-sig")
