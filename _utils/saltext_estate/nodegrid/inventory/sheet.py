"""Reads a CSV inventory as spreadsheets save it. Every cell but a port stays text."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress

from ...core.errors import InputError
from ...core.findings import Findings, suggestion
from .. import fields, syntax
from .model import KEYS, SHORT, Device, Inventory, check_key, group_names, merged, nested, stop_if_hopeless

Key = tuple[str, ...]
Rows = Iterator[tuple[int, list[str]]]

_NAMED: dict[str, Key] = {"id": ("id",), "groups": ("groups",), **SHORT}
_LISTS = [("nodegrid", name) for name in ("licenses", "absent", "prune")]
_PORTS = [("proxy", "port"), ("proxy", "previous", "port")]
_HEADER_WITHIN = 30  # rows
_MOST_COLUMNS = 500
_EDGE = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u200b\ufeff"
# What a spreadsheet would take for a formula, a number or a date, if no apostrophe stood before it.
_GUARDED = re.compile(r"'([\s=+@'-]|[\d.,:/eE+ %-]+$|(?i:true|false)$)")


def _rows(text: str, delimiter: str, name: str) -> Rows:
    """Numbered as a spreadsheet shows them, without those that are blank."""
    number = 0
    try:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
        for number, row in enumerate(reader, 1):
            if any(cells := [cell.strip(_EDGE) for cell in row]):
                yield number, cells
    except csv.Error:
        raise InputError(
            f"{name}, row {number + 1}: a quote is not closed, text follows it, or a cell is over 128 KiB."
        ) from None


def _word(header: str) -> str:
    return header.removeprefix("'").lower()


def _find_header(text: str, name: str) -> tuple[int, list[str], Rows]:
    """The separator is the one that yields a row with ``id`` and more. Title rows may stand above."""
    found = []
    for delimiter in ",;\t|":
        rows = _rows(text, delimiter, name)
        with suppress(InputError):
            for number, cells in itertools.islice(rows, _HEADER_WITHIN):
                words = set(map(_word, cells)) - {""}
                if "id" in words and len(words) > 1:
                    found.append((number, cells, rows))
                    break
    if not found:
        raise InputError(f"{name}: need a header row with the columns id and host, within the first 30 rows.")
    return min(found, key=lambda one: one[0])


def _path(given: str) -> str:
    """Only the names of items, which follow the section, have capitals."""
    section, rest = re.split(r"(?i)^(/?(?:settings/)?[^/]*)", given, maxsplit=1)[1:]
    if section != section.lower() and re.search("[A-Z]", rest):
        raise ValueError("the case of this path is in doubt. Write it as the device does.")
    syntax.settings_path(path := section.lower() + rest)
    return path


def _key(header: str) -> Key:
    """Empty for a column that is not read."""
    if not header or header.startswith("#"):
        return ()
    if _word(header) in _NAMED:
        return _NAMED[_word(header)]
    parts = [part.strip(_EDGE) for part in header.removeprefix("'").split(":")]
    if len(parts) < 2 or not all(parts) or len(parts) > 20:
        own = [*_NAMED, *(f"proxy:{key}" for key in KEYS["proxy"])]
        hint = suggestion(header, _NAMED) or suggestion(header, own)
        raise ValueError(f"unknown column.{hint} To keep a column of notes, start its header with #.")
    lower = [part.lower() for part in parts]
    check_key(lower[0], lower[1:2])
    if lower[:2] == ["nodegrid", "settings"]:
        if len(parts) < 4:
            raise ValueError("need nodegrid:settings:PATH:FIELD.")
        return (*lower[:2], _path(":".join(parts[2:-1])), syntax.field(lower[-1]))
    return tuple(lower if lower[0] in KEYS else parts)


def _keys(headers: list[str], where: str) -> list[Key]:
    if any(headers[_MOST_COLUMNS:]):
        raise InputError(f"{where}: an inventory has at most {_MOST_COLUMNS} columns.")
    findings, keys = Findings(), list[Key]()
    for header in headers[:_MOST_COLUMNS]:
        key: Key = ()
        with findings.at(f"{where}, column {header[:100]}"):
            key = _key(header)
            for number, other in enumerate(keys, 1):
                if key and other and key[: len(other)] == other[: len(key)]:
                    raise ValueError(f"column {number} sets this too. Keep one.")
        keys.append(key)
    findings.raise_errors()
    return keys


def _value(key: Key, cell: str) -> object:
    if fields.is_secret(key[-1]):
        # A wrong guess here could give a device a password that nobody holds.
        if cell.startswith("'") and not _GUARDED.match(cell):
            raise ValueError(f"{key[-1]} starts with an apostrophe. Double it if it belongs, or remove it.")
        if re.fullmatch(r"\d[.,]\d+E\+\d\d", cell):
            raise ValueError(f"a spreadsheet has rounded {key[-1]}. Format it as text and type it again.")
        return cell.removeprefix("'")
    cell = cell.removeprefix("'").replace("\xa0", " ")
    if key in _PORTS and (whole := re.fullmatch(r"([0-9]{1,5})([.,]0{1,2})?", cell)):
        return int(whole[1])
    return group_names(cell) if key in _LISTS else cell


def read(text: str, name: str, inventory: Inventory, findings: Findings) -> None:
    start, headers, rows = _find_header(text, name)
    keys = _keys(headers, f"{name}, row {start}")
    for number, cells in rows:
        if cells == headers or (cells[0].startswith("#") and keys[0] == ("id",)):
            continue
        where = f"{name}, row {number}"
        with findings.at(where):
            if any(cell and not header for header, cell in itertools.zip_longest(headers, cells)):
                raise ValueError("a cell has no header. Put quotes around a value that holds the separator.")
            given = {key: _value(key, cell) for key, cell in zip(keys, cells, strict=False) if key and cell}
            if not given:
                continue
            device, groups = str(given.pop(("id",), "")), group_names(given.pop(("groups",), ""))
            own = merged(itertools.starmap(nested, given.items()))
            inventory.add(device, Device(where, groups, own))
        stop_if_hopeless(findings)
