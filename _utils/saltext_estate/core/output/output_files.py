"""The files that runners write on the master: where they may go, what they may replace, and safe CSV."""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from saltext_estate.core.config import validation
from saltext_estate.core.errors import log_failure
from saltext_estate.core.runtime import caller

# Text that a spreadsheet would run as a formula, or turn into a number, a date or a boolean.
_ALTERED_BY_SPREADSHEETS = re.compile(r"[\s=+@'-]|[\d.,:/eE+ %-]+$|(?i:true|false)$")


class FileKind(NamedTuple):
    """A kind of file that a runner writes."""

    name: str  # for a message, as in "a saved plan"
    matches: Callable[[Path], bool]  # whether an existing file is one that the pack wrote


def parse_path(value: object) -> Path:
    """Parse an argument that names a file to read. A remote caller must stay in its folder."""
    return parse_allowed_path(value, "read")


def parse_allowed_path(value: object, verb: str = "write") -> Path:
    """Parse an argument that names a file or folder to ``verb``. A remote caller must stay in its folder."""
    name = validation.parse_text(value)
    if not name.strip():
        raise ValueError("need the name of a file.")
    folder = caller.allowed_output_folder()
    if folder is None:
        return Path(name).expanduser().absolute()
    target = (folder / name).resolve()
    if not target.is_relative_to(folder):
        raise ValueError(
            f"a call that does not come from salt-run on the master may {verb} only below {folder}. "
            f"Give a name without a folder, or set {caller.FOLDER_OPTION} in the master's configuration."
        )
    return target


def parse_output_file(name: str, value: object, kind: FileKind) -> Path | None:
    """
    Return the file that the argument ``name`` asks for, or None if it was not passed.

    Raises InputError if that file may not or cannot be written, so call it before the work that fills it.
    """
    if value is None:
        return None
    return validation.parse_argument(
        name, lambda text: _require_writable(parse_allowed_path(text), kind), value
    )


def _require_writable(file: Path, kind: FileKind) -> Path:
    if file.is_dir():
        raise ValueError(f"{file} is a folder. Name a file.")
    if os.path.lexists(file) and not _may_replace(file, kind):
        raise ValueError(f"{file} exists, and is not {kind.name}. Name another file, or delete that one.")
    folder = next(parent for parent in file.parents if os.path.lexists(parent))
    if not os.access(folder, os.W_OK):
        raise ValueError(f"{file} cannot be written, as Salt's user may not write to {folder}.")
    return file


def _may_replace(file: Path, kind: FileKind) -> bool:
    """Return whether a file is of this kind or empty, as from ``mktemp``, so that nothing can be lost."""
    try:
        return file.is_file() and (not file.stat().st_size or kind.matches(file))
    except OSError as error:
        log_failure(error)
        return False


def read_head(file: Path) -> bytes:
    """Return the start of a file, which is enough to recognise its kind."""
    with file.open("rb") as stream:
        return stream.read(1024)


def format_csv(rows: Iterable[Iterable[object]]) -> bytes:
    """
    Return CSV whose cells a spreadsheet does not alter.

    Text that it would alter gets an apostrophe in front. The byte order mark tells Excel that it is UTF-8.
    """
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([map(_escape_cell, row) for row in rows])
    return text.getvalue().encode("utf-8-sig")


def _escape_cell(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _ALTERED_BY_SPREADSHEETS.match(value) else value
