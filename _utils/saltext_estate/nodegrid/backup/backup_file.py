"""A snapshot as text: one setting a line, with its whole path, so that any line of a diff stands alone."""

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

_TITLE = "# Nodegrid backup, format "
_FACT = re.compile(r"# (\w+): (.*)")
_SETTING = re.compile(r"(/settings/\S+) ([^\s=]+)=(.*)")
# A path with a space is in quotes, in what an earlier reader of this format takes for a comment.
_QUOTED_SETTING = re.compile(r'# ("/settings/(?:[^"\\]|\\.)*") ([^\s=]+)=(.*)')


class Backup(NamedTuple):
    facts: dict[str, str]  # model, version, serial_number
    pages: Pages


def file_name(device: str) -> str:
    return f"{quote(device, safe='@+')}.nodegrid"


def _quoted(value: str) -> str:
    plain = value.isprintable() and not re.search(r'[ "\\]', value)
    return value if plain else json.dumps(value, ensure_ascii=not value.replace("\n", "").isprintable())


def _unquoted(text: str) -> str:
    return str(json.loads(text)) if text.startswith('"') else text


def format_backup(facts: Mapping[str, str], pages: Pages) -> str:
    lines = [f"{_TITLE}{FORMAT_VERSION}", *(f"# {name}: {_quoted(facts[name])}" for name in sorted(facts))]
    for path, page in pages.items():
        place = f"# {_quoted(path)}" if re.search(r"\s", path) else path
        lines += ["", *(f"{place} {name}={_quoted(value)}" for name, value in page.items())]
    return "\n".join(lines) + "\n"


def parse_backup(text: str, name: str) -> Backup:
    """Errors call the file ``name``."""
    title, *lines = (line.rstrip() for line in text.removeprefix("\ufeff").split("\n"))
    if not (version := re.fullmatch(rf"{_TITLE}(\d{{1,9}})", title)):
        raise DamagedFileError(f"{name} is not a Nodegrid backup. Choose another revision.")
    if int(version[1]) > FORMAT_VERSION:
        raise InputError(f"{name} was written by a later saltext-estate. Upgrade this one.")
    backup = Backup({}, {})
    for number, line in enumerate(lines, 2):
        try:
            if setting := _SETTING.fullmatch(line) or _QUOTED_SETTING.fullmatch(line):
                backup.pages.setdefault(_unquoted(setting[1]), {})[setting[2]] = _unquoted(setting[3])
            elif fact := _FACT.fullmatch(line):
                backup.facts[fact[1]] = _unquoted(fact[2])
            elif line and not line.startswith("#"):
                raise ValueError(line)
        except ValueError:
            raise DamagedFileError(
                f"{name}, line {number}: this is no setting. Choose another revision."
            ) from None
    if not backup.pages:
        raise DamagedFileError(f"{name} holds no settings. Choose another revision.")
    return backup
