"""
The text format of a backup, ``<id>.nodegrid``.

Each line is one setting with its full path, so that any line of a diff can be read on its own.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote

from saltext_estate.core.errors import InputError
from saltext_estate.core.host.file_io import DamagedFileError

from .snapshot import Pages

FORMAT_VERSION = 1

_TITLE_PREFIX = "# Nodegrid backup, format "
_FACT_LINE = re.compile(r"# (\w+): (.*)")
_SETTING_LINE = re.compile(r"(/settings/\S+) ([^\s=]+)=(.*)")
# A path with a space is quoted and follows "# ", so that earlier releases skip the line as a comment.
_QUOTED_SETTING_LINE = re.compile(r'# ("/settings/(?:[^"\\]|\\.)*") ([^\s=]+)=(.*)')


class Backup(NamedTuple):
    """The contents of a backup file."""

    facts: dict[str, str]  # model, version and serial_number
    pages: Pages


def file_name(device_id: str) -> str:
    """Return the name of a device's backup file. Characters such as ``/`` are percent-encoded."""
    return f"{quote(device_id, safe='@+')}.nodegrid"


def _quote_if_needed(value: str) -> str:
    if value.isprintable() and not re.search(r'[ "\\]', value):
        return value
    return json.dumps(value, ensure_ascii=not value.replace("\n", "").isprintable())


def _unquote(text: str) -> str:
    return str(json.loads(text)) if text.startswith('"') else text


def format_backup(facts: Mapping[str, str], pages: Pages) -> str:
    """Return the text of a backup file: the format version, the facts, and then the pages in order."""
    lines = [f"{_TITLE_PREFIX}{FORMAT_VERSION}"]
    lines += [f"# {name}: {_quote_if_needed(facts[name])}" for name in sorted(facts)]
    for path, page in pages.items():
        prefix = f"# {_quote_if_needed(path)}" if re.search(r"\s", path) else path
        lines += ["", *(f"{prefix} {name}={_quote_if_needed(value)}" for name, value in page.items())]
    return "\n".join(lines) + "\n"


def parse_backup(text: str, display_name: str) -> Backup:
    """
    Parse the text of a backup file. Errors call the file ``display_name``.

    Raise DamagedFileError if it is not a valid backup, and InputError if a later release wrote it.
    """
    title, *lines = (line.rstrip() for line in text.removeprefix("\ufeff").split("\n"))
    title_match = re.fullmatch(rf"{_TITLE_PREFIX}(\d{{1,9}})", title)
    if not title_match:
        raise DamagedFileError(f"{display_name} is not a Nodegrid backup. Choose another revision.")
    if int(title_match[1]) > FORMAT_VERSION:
        raise InputError(f"{display_name} was written by a later saltext-estate. Upgrade this one.")
    backup = Backup({}, {})
    for line_number, line in enumerate(lines, 2):
        try:
            _add_line(backup, line)
        except ValueError as error:
            raise DamagedFileError(
                f"{display_name}, line {line_number}: this is not a setting. Choose another revision."
            ) from error
    if not backup.pages:
        raise DamagedFileError(f"{display_name} holds no settings. Choose another revision.")
    return backup


def _add_line(backup: Backup, line: str) -> None:
    """Add a setting or a fact to ``backup``. Skip a blank line or a comment, and otherwise raise."""
    setting_match = _SETTING_LINE.fullmatch(line) or _QUOTED_SETTING_LINE.fullmatch(line)
    if setting_match:
        path, name, value = setting_match.groups()
        backup.pages.setdefault(_unquote(path), {})[name] = _unquote(value)
        return
    fact_match = _FACT_LINE.fullmatch(line)
    if fact_match:
        name, value = fact_match.groups()
        backup.facts[name] = _unquote(value)
    elif line and not line.startswith("#"):
        raise ValueError("the line is not a setting, a fact or a comment")
