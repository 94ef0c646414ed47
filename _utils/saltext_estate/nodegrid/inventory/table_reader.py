"""Reads an inventory from a CSV file or a workbook, as spreadsheets save them."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from saltext_estate.core.config.diagnostics import Diagnostics, did_you_mean, format_names
from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io
from saltext_estate.nodegrid.settings.text import syntax

from . import cells
from .cells import Cell, ColumnKey, Row
from .config import MAX_COLUMNS
from .model import (
    PILLAR_KEYS,
    SHORT_KEYS,
    Inventory,
    InventoryDevice,
    check_key,
    merge_fragments,
    nest_value,
    split_names,
    stop_if_too_many_errors,
)

_ID = ("id",)
_NAMED: dict[str, ColumnKey] = {"id": _ID, "groups": ("groups",), **SHORT_KEYS}
_HEADER_WITHIN = 30  # rows
_NO_HEADER = f"need a header row with the columns id and host, within the first {_HEADER_WITHIN} rows."


class _Table(NamedTuple):
    header: Row
    rows: Iterator[Row]  # those below the header


def _csv_rows(text: str, delimiter: str, name: str) -> Iterator[Row]:
    """Yield the rows that are not blank."""
    number = 0
    try:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
        for number, row in enumerate(reader, 1):
            texts = [cells.trim(cell) for cell in row]
            if any(texts):
                yield number, [Cell(text) for text in texts]
    except csv.Error:
        raise InputError(
            f"{name}, row {number + 1}: a quote is not closed, text follows it, or a cell is over 128 KiB."
        ) from None


def _word(header: str) -> str:
    return header.removeprefix("'").lower()


def _find_table(rows: Iterator[Row]) -> _Table | None:
    """Find the first row with ``id`` and more. Title rows may stand above it."""
    for number, row in itertools.islice(rows, _HEADER_WITHIN):
        words = {_word(cell.text) for cell in row} - {""}
        if "id" in words and len(words) > 1:
            return _Table((number, row), rows)
    return None


def _path(given: str) -> str:
    """Only the names of items, which follow the section, have capitals."""
    section, rest = re.split(r"(?i)^(/?(?:settings/)?[^/]*)", given, maxsplit=1)[1:]
    if section != section.lower() and re.search("[A-Z]", rest):
        raise ValueError("the case of this path is in doubt. Write it as the device does.")
    syntax.parse_settings_path(path := section.lower() + rest)
    return path


def _key(header: str) -> ColumnKey:
    """Empty for a column that is not read."""
    if not header or header.startswith("#"):
        return ()
    if _word(header) in _NAMED:
        return _NAMED[_word(header)]
    parts = [cells.trim(part) for part in header.removeprefix("'").split(":")]
    if len(parts) < 2 or not all(parts) or len(parts) > 20:
        own = [*_NAMED, *(f"proxy:{key}" for key in PILLAR_KEYS["proxy"])]
        hint = did_you_mean(header, _NAMED) or did_you_mean(header, own)
        raise ValueError(f"unknown column.{hint} To keep a column of notes, start its header with #.")
    lower = [part.lower() for part in parts]
    check_key(lower[0], lower[1:2])
    if lower[:2] == ["nodegrid", "settings"]:
        if len(parts) < 4:
            raise ValueError("need nodegrid:settings:PATH:FIELD.")
        return (*lower[:2], _path(":".join(parts[2:-1])), syntax.parse_field_name(lower[-1]))
    return tuple(lower if lower[0] in PILLAR_KEYS else parts)


def _keys(header_row: list[Cell], where: str) -> list[ColumnKey]:
    headers = [cell.text for cell in header_row]
    if any(headers[MAX_COLUMNS:]):
        raise InputError(f"{where}: an inventory has at most {MAX_COLUMNS} columns.")
    if any(map(cells.is_certain_error, header_row)):
        raise InputError(f"{where}: a header is a spreadsheet error. Correct it.")
    findings, keys = Diagnostics(), list[ColumnKey]()
    for header in headers[:MAX_COLUMNS]:
        key: ColumnKey = ()
        with findings.catch_at(f"{where}, column {header[:100]}"):
            key = _key(header)
            for number, other in enumerate(keys, 1):
                if key and other and key[: len(other)] == other[: len(key)]:
                    raise ValueError(f"column {number} sets this too. Keep one.")
        keys.append(key)
    findings.raise_errors()
    return keys


def _is_comment(row: list[Cell], keys: list[ColumnKey]) -> bool:
    """Return whether the id starts with ``#``, in a row that is neither a header nor a broken device."""
    if keys[0] != _ID or not row[0].text.startswith("#") or _names_id_and_host(row):
        return False
    has_values = any(cell.text for cell in row[1:])
    return not (cells.is_error(row[0]) if has_values else cells.is_certain_error(row[0]))


def _names_id_and_host(row: list[Cell]) -> bool:
    words = [_word(cell.text) for cell in row]
    return "id" in words and ("host" in words or "proxy:host" in words)


def _is_header(row: list[Cell], keys: list[ColumnKey]) -> bool:
    """Return whether a column's name stands where a device's id or host should, or beside ``id``."""
    words = [_word(cell.text) for cell in row]
    by_key = dict(zip(keys, words, strict=False))
    if by_key.get(_ID) == "id" or by_key.get(SHORT_KEYS["host"]) in ("id", "host", "hostname", "proxy:host"):
        return True
    return _names_id_and_host(row)


def _values(
    row: list[Cell], header: list[Cell], keys: list[ColumnKey], is_unicode: bool
) -> dict[ColumnKey, object]:
    # One cell too many, even an empty one, means that a separator has moved the values to its right.
    if len(row) > len(header):
        raise ValueError(
            f"the row has {len(row)} cells and its header has {len(header)}. "
            "Put quotes around a value that holds the separator, or remove the extra cells."
        )
    if any(cell.text and not title.text for title, cell in zip(header, row, strict=False)):
        raise ValueError("a cell has no header. Put quotes around a value that holds the separator.")
    pairs = zip(keys, row, strict=False)
    return {key: cells.parse_value(key, cell, is_unicode) for key, cell in pairs if key and cell.text}


def _read(table: _Table, name: str, inventory: Inventory, findings: Diagnostics, is_unicode: bool) -> None:
    number, header = table.header
    keys = _keys(header, f"{name}, row {number}")
    for number, row in table.rows:
        where = f"{name}, row {number}"
        if _is_comment(row, keys):
            continue
        if _is_header(row, keys):
            header = row
            keys = _later_keys(header, where)
            continue
        with findings.catch_at(where):
            values = _values(row, header, keys, is_unicode)
            if not values:
                continue
            device = str(values.pop(_ID, ""))
            groups = split_names(values.pop(("groups",), ""))
            inventory.add(
                device,
                InventoryDevice(
                    where, groups, merge_fragments(itertools.starmap(nest_value, values.items()))
                ),
            )
        stop_if_too_many_errors(findings)


def _later_keys(header: list[Cell], where: str) -> list[ColumnKey]:
    """Read a header below the first. Its cells are not quoted, as it may be a device's row after all."""
    with suppress(InputError):
        keys = _keys(header, where)
        if _ID in keys:
            return keys
    raise InputError(f"{where}: this looks like a header, but lacks id or has an unknown or repeated column.")


def read_csv(decoded: file_io.DecodedText, name: str, inventory: Inventory, findings: Diagnostics) -> None:
    """Read a CSV file. Its separator is the one that yields a header first."""
    tables = []
    for delimiter in ",;\t|":
        with suppress(InputError):
            tables.append(_find_table(_csv_rows(decoded.text, delimiter, name)))
    table = min(filter(None, tables), key=lambda table: table.header[0], default=None)
    if not table:
        raise InputError(f"{name}: {_NO_HEADER}")
    _read(table, name, inventory, findings, decoded.is_unicode)


def read_workbook(
    sheets: Mapping[str, list[Row]], name: str, inventory: Inventory, findings: Diagnostics
) -> None:
    """Read the one sheet that has a header. Of several, one might list retired devices."""
    candidates = {title: _find_table(iter(rows)) for title, rows in sheets.items()}
    tables = {title: table for title, table in candidates.items() if table}
    if not tables:
        raise InputError(f"{name}: {_NO_HEADER}")
    # Another sheet may list sites or contacts, with ids of its own.
    with_hosts = {title: table for title, table in tables.items() if _names_id_and_host(table.header[1])}
    tables = with_hosts or tables
    if len(tables) > 1:
        raise InputError(
            f"{name}: the sheets {format_names(list(tables))} each have a column id. "
            "Hide all but one, or start their names with #."
        )
    title, table = tables.popitem()
    _read(table, f"{name}, sheet {title}", inventory, findings, is_unicode=True)
