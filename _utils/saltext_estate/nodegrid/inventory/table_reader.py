"""Read the devices in a CSV file, or in the rows of a workbook."""

from __future__ import annotations

import csv
import io
import itertools
import logging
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

log = logging.getLogger(__name__)

_ID_KEY = ("id",)
_GROUPS_KEY = ("groups",)
_NAMED_COLUMNS: dict[str, ColumnKey] = {"id": _ID_KEY, "groups": _GROUPS_KEY, **SHORT_KEYS}
_MAX_KEY_DEPTH = 20
_HEADER_SEARCH_ROWS = 30
_NO_HEADER = f"need a header row with the columns id and host, within the first {_HEADER_SEARCH_ROWS} rows."


class _Table(NamedTuple):
    header_number: int
    header: list[Cell]
    rows: Iterator[Row]  # those below the header


def _iter_csv_rows(text: str, delimiter: str, file_name: str) -> Iterator[Row]:
    """Yield the rows that are not blank."""
    row_number = 0
    try:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
        for row_number, row in enumerate(reader, 1):
            cell_texts = [cells.trim(cell) for cell in row]
            if any(cell_texts):
                yield row_number, [Cell(cell_text) for cell_text in cell_texts]
    except csv.Error as error:
        raise InputError(
            f"{file_name}, row {row_number + 1}: "
            "a quote is not closed, text follows it, or a cell is over 128 KiB."
        ) from error


def _normalize_title(title: str) -> str:
    return title.removeprefix("'").lower()


def _find_table(rows: Iterator[Row]) -> _Table | None:
    """Find the header, which is the first row with ``id`` and another cell. Title rows may be above it."""
    for row_number, row in itertools.islice(rows, _HEADER_SEARCH_ROWS):
        titles = {_normalize_title(cell.text) for cell in row} - {""}
        if "id" in titles and len(titles) > 1:
            return _Table(row_number, row, rows)
    return None


def _parse_settings_path(text: str) -> str:
    """Return the path with its section in lower case. Only item names, below the section, have capitals."""
    section, remainder = re.split(r"(?i)^(/?(?:settings/)?[^/]*)", text, maxsplit=1)[1:]
    if section != section.lower() and re.search("[A-Z]", remainder):
        raise ValueError("the case of this path is in doubt. Write it as the device does.")
    path = section.lower() + remainder
    syntax.parse_settings_path(path)
    return path


def _parse_column_key(title: str) -> ColumnKey:
    """Return the pillar path that a column sets, or an empty tuple for a column that is skipped."""
    if not title or title.startswith("#"):
        return ()
    if _normalize_title(title) in _NAMED_COLUMNS:
        return _NAMED_COLUMNS[_normalize_title(title)]
    parts = [cells.trim(part) for part in title.removeprefix("'").split(":")]
    if len(parts) < 2 or not all(parts) or len(parts) > _MAX_KEY_DEPTH:
        valid_titles = [*_NAMED_COLUMNS, *(f"proxy:{key}" for key in PILLAR_KEYS["proxy"])]
        hint = did_you_mean(title, _NAMED_COLUMNS) or did_you_mean(title, valid_titles)
        raise ValueError(f"unknown column.{hint} To keep a column of notes, start its header with #.")
    lower_parts = [part.lower() for part in parts]
    check_key(lower_parts[0], lower_parts[1:2])
    if lower_parts[:2] == ["nodegrid", "settings"]:
        if len(parts) < 4:
            raise ValueError("need nodegrid:settings:PATH:FIELD.")
        path = _parse_settings_path(":".join(parts[2:-1]))
        return ("nodegrid", "settings", path, syntax.parse_field_name(lower_parts[-1]))
    return tuple(lower_parts if lower_parts[0] in PILLAR_KEYS else parts)


def _parse_header(header: list[Cell], location: str) -> list[ColumnKey]:
    """Return the key of each column. Raise InputError for unknown columns, and for two that overlap."""
    titles = [cell.text for cell in header]
    if any(titles[MAX_COLUMNS:]):
        raise InputError(f"{location}: an inventory has at most {MAX_COLUMNS} columns.")
    if any(map(cells.is_certain_error, header)):
        raise InputError(f"{location}: a header is a spreadsheet error. Correct it.")
    diagnostics = Diagnostics()
    keys: list[ColumnKey] = []
    for title in titles[:MAX_COLUMNS]:
        key: ColumnKey = ()
        with diagnostics.catch_at(f"{location}, column {title[:100]}"):
            key = _parse_column_key(title)
            for column_number, earlier_key in enumerate(keys, 1):
                if key and earlier_key and key[: len(earlier_key)] == earlier_key[: len(key)]:
                    raise ValueError(f"column {column_number} sets this too. Keep one.")
        keys.append(key)
    diagnostics.raise_errors()
    return keys


def _parse_later_header(header: list[Cell], location: str) -> list[ColumnKey]:
    """Parse a header below the first. The error quotes no cell, since this may be a device's row."""
    with suppress(InputError):
        keys = _parse_header(header, location)
        if _ID_KEY in keys:
            return keys
    raise InputError(
        f"{location}: this looks like a header, but lacks id or has an unknown or repeated column."
    )


def _is_comment(row: list[Cell], keys: list[ColumnKey]) -> bool:
    """Return whether the id starts with ``#``, in a row that is neither a header nor a broken device."""
    if keys[0] != _ID_KEY or not row[0].text.startswith("#") or _has_id_and_host_titles(row):
        return False
    has_values = any(cell.text for cell in row[1:])
    return not (cells.is_error(row[0]) if has_values else cells.is_certain_error(row[0]))


def _has_id_and_host_titles(row: list[Cell]) -> bool:
    titles = [_normalize_title(cell.text) for cell in row]
    return "id" in titles and ("host" in titles or "proxy:host" in titles)


def _is_header(row: list[Cell], keys: list[ColumnKey]) -> bool:
    """Return whether the row has column titles where its id or host should be, or both titles anywhere."""
    text_by_key = dict(zip(keys, [_normalize_title(cell.text) for cell in row], strict=False))
    if text_by_key.get(_ID_KEY) == "id":
        return True
    if text_by_key.get(SHORT_KEYS["host"]) in ("id", "host", "hostname", "proxy:host"):
        return True
    return _has_id_and_host_titles(row)


def _parse_row(
    row: list[Cell], header: list[Cell], keys: list[ColumnKey], is_unicode: bool
) -> dict[ColumnKey, object]:
    """Return the values of a row's non-empty cells, by column key."""
    # One cell too many, even an empty one, means that a stray separator has shifted the values after it.
    if len(row) > len(header):
        raise ValueError(
            f"the row has {len(row)} cells and its header has {len(header)}. "
            "Put quotes around a value that holds the separator, or remove the extra cells."
        )
    if any(cell.text and not title.text for title, cell in zip(header, row, strict=False)):
        raise ValueError("a cell has no header. Put quotes around a value that holds the separator.")
    return {
        key: cells.parse_value(key, cell, is_unicode)
        for key, cell in zip(keys, row, strict=False)
        if key and cell.text
    }


def _read_table(
    table: _Table, table_name: str, inventory: Inventory, diagnostics: Diagnostics, is_unicode: bool
) -> None:
    """Add the table's devices to ``inventory``, and the errors in its rows to ``diagnostics``."""
    log.debug("%s: the header is row %d, with %d columns", table_name, table.header_number, len(table.header))
    header = table.header
    keys = _parse_header(header, f"{table_name}, row {table.header_number}")
    for row_number, row in table.rows:
        location = f"{table_name}, row {row_number}"
        if _is_comment(row, keys):
            log.debug("%s: skipped as a comment", location)
            continue
        if _is_header(row, keys):
            log.debug("%s: read as another header", location)
            header = row
            keys = _parse_later_header(header, location)
            continue
        with diagnostics.catch_at(location):
            values = _parse_row(row, header, keys, is_unicode)
            if not values:
                continue
            device_id = str(values.pop(_ID_KEY, ""))
            groups = split_names(values.pop(_GROUPS_KEY, ""))
            fragment = merge_fragments(nest_value(key, value) for key, value in values.items())
            inventory.add(device_id, InventoryDevice(location, groups, fragment))
        stop_if_too_many_errors(diagnostics)


def read_csv(
    decoded: file_io.DecodedText, file_name: str, inventory: Inventory, diagnostics: Diagnostics
) -> None:
    """Add the devices of a CSV file to ``inventory``. The separator that finds a header first wins."""
    tables = []
    for delimiter in ",;\t|":
        with suppress(InputError):  # the wrong separator can make valid quotes look broken
            tables.append(_find_table(_iter_csv_rows(decoded.text, delimiter, file_name)))
    table = min(filter(None, tables), key=lambda table: table.header_number, default=None)
    if not table:
        raise InputError(f"{file_name}: {_NO_HEADER}")
    _read_table(table, file_name, inventory, diagnostics, decoded.is_unicode)


def read_workbook(
    sheets: Mapping[str, list[Row]], file_name: str, inventory: Inventory, diagnostics: Diagnostics
) -> None:
    """
    Add the devices of the one sheet that has a header to ``inventory``.

    Several such sheets are refused, because one of them might list retired devices.
    """
    search_results = {title: _find_table(iter(rows)) for title, rows in sheets.items()}
    tables = {title: table for title, table in search_results.items() if table}
    if not tables:
        raise InputError(f"{file_name}: {_NO_HEADER}")
    # Another sheet may list sites or contacts, with ids of its own, so prefer those with a host column.
    tables_with_hosts = {
        title: table for title, table in tables.items() if _has_id_and_host_titles(table.header)
    }
    tables = tables_with_hosts or tables
    if len(tables) > 1:
        raise InputError(
            f"{file_name}: the sheets {format_names(list(tables))} each have a column id. "
            "Hide all but one, or start their names with #."
        )
    title, table = tables.popitem()
    _read_table(table, f"{file_name}, sheet {title}", inventory, diagnostics, is_unicode=True)
