"""Find a table in a CSV file or a workbook, and read its rows. Subclasses say what the columns mean."""

from __future__ import annotations

import csv
import io
import itertools
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from saltext_estate.core.config.diagnostics import Diagnostics, format_names
from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io
from saltext_estate.nodegrid.inventory.config import MAX_COLUMNS
from saltext_estate.nodegrid.inventory.model import stop_if_too_many_errors

from . import cells
from .cells import Cell, ColumnKey, Row

log = logging.getLogger(__name__)

ID_KEY = ("id",)
HEADER_SEARCH_ROWS = 30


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


class TableReader(ABC):
    """Reads one table. The errors in its rows go to ``diagnostics``, and any other raises InputError."""

    expected_columns: str  # for the message that no header was found
    header_sign: str  # what makes a sheet look like this table, for the message that several do

    def __init__(self, diagnostics: Diagnostics) -> None:
        self._diagnostics = diagnostics
        self._is_unicode = True

    @abstractmethod
    def _may_be_header(self, row: list[Cell]) -> bool:
        """Return whether a table could start at this row."""

    @abstractmethod
    def _is_certain_header(self, row: list[Cell]) -> bool:
        """Return whether the row has the titles that tell this table from any other."""

    @abstractmethod
    def _is_later_header(self, row: list[Cell], keys: list[ColumnKey]) -> bool:
        """Return whether a row below a header with these ``keys`` is another header."""

    @abstractmethod
    def _parse_title(self, title: str, header: list[Cell]) -> ColumnKey:
        """Return what a column of ``header`` sets, or an empty tuple to skip it. May raise ValueError."""

    @abstractmethod
    def _parse_cell(self, key: ColumnKey, cell: Cell) -> object:
        """Return the value of a cell that is not empty. May raise ValueError."""

    @abstractmethod
    def _add_row(self, values: dict[ColumnKey, Any], row_number: int, location: str) -> None:
        """Take the values of a row that has some. May raise ValueError."""

    def read_csv(self, decoded: file_io.DecodedText, file_name: str) -> None:
        """Read a CSV file. The separator that finds a header first wins."""
        tables = []
        for delimiter in ",;\t|":
            with suppress(InputError):  # the wrong separator can make valid quotes look broken
                tables.append(self._find_table(_iter_csv_rows(decoded.text, delimiter, file_name)))
        table = min(filter(None, tables), key=lambda table: table.header_number, default=None)
        if not table:
            raise self._no_header_error(file_name)
        self._is_unicode = decoded.is_unicode
        self._read_table(table, file_name)

    def read_workbook(self, sheets: Mapping[str, list[Row]], file_name: str) -> str:
        """
        Read the one sheet that has a header, and return its title.

        Several such sheets are refused, because one of them might list retired equipment.
        """
        search_results = {title: self._find_table(iter(rows)) for title, rows in sheets.items()}
        tables = {title: table for title, table in search_results.items() if table}
        if not tables:
            raise self._no_header_error(file_name)
        # Another sheet may list sites or contacts, with ids of its own.
        certain_tables = {
            title: table for title, table in tables.items() if self._is_certain_header(table.header)
        }
        tables = certain_tables or tables
        if len(tables) > 1:
            raise InputError(
                f"{file_name}: the sheets {format_names(list(tables))} each have {self.header_sign}. "
                "Hide all but one, or start their names with #."
            )
        title, table = tables.popitem()
        self._read_table(table, f"{file_name}, sheet {title}")
        return title

    def _no_header_error(self, file_name: str) -> InputError:
        return InputError(
            f"{file_name}: need a header row with the columns {self.expected_columns}, "
            f"within the first {HEADER_SEARCH_ROWS} rows."
        )

    def _find_table(self, rows: Iterator[Row]) -> _Table | None:
        """Find the header. Title rows may be above it."""
        for row_number, row in itertools.islice(rows, HEADER_SEARCH_ROWS):
            if self._may_be_header(row):
                return _Table(row_number, row, rows)
        return None

    def _read_table(self, table: _Table, table_name: str) -> None:
        header = table.header
        log.debug("%s: the header is row %d, with %d columns", table_name, table.header_number, len(header))
        keys = self._parse_header(header, f"{table_name}, row {table.header_number}")
        for row_number, row in table.rows:
            location = f"{table_name}, row {row_number}"
            if self._is_comment(row, keys):
                log.debug("%s: skipped as a comment", location)
                continue
            if self._is_later_header(row, keys):
                log.debug("%s: read as another header", location)
                header = row
                keys = self._parse_later_header(header, location)
                continue
            with self._diagnostics.catch_at(location):
                values = self._parse_row(row, header, keys)
                if values:
                    self._add_row(values, row_number, location)
            stop_if_too_many_errors(self._diagnostics)

    def _parse_header(self, header: list[Cell], location: str) -> list[ColumnKey]:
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
                if title and not title.startswith("#"):
                    key = self._parse_title(title.removeprefix("'"), header[:MAX_COLUMNS])
                for column_number, earlier_key in enumerate(keys, 1):
                    if key and earlier_key and key[: len(earlier_key)] == earlier_key[: len(key)]:
                        raise ValueError(f"column {column_number} sets this too. Keep one.")
            keys.append(key)
        diagnostics.raise_errors()
        return keys

    def _parse_later_header(self, header: list[Cell], location: str) -> list[ColumnKey]:
        """Parse a header below the first. The error quotes no cell, since this may be a row of values."""
        with suppress(InputError):
            keys = self._parse_header(header, location)
            if ID_KEY in keys:
                return keys
        raise InputError(
            f"{location}: this looks like a header, but lacks id or has an unknown or repeated column."
        )

    def _is_comment(self, row: list[Cell], keys: list[ColumnKey]) -> bool:
        """Return whether the id starts with ``#``, in a row that is neither a header nor broken."""
        if keys[0] != ID_KEY or not row[0].text.startswith("#") or self._is_certain_header(row):
            return False
        has_values = any(cell.text for cell in row[1:])
        return not (cells.is_error(row[0]) if has_values else cells.is_certain_error(row[0]))

    def _parse_row(self, row: list[Cell], header: list[Cell], keys: list[ColumnKey]) -> dict[ColumnKey, Any]:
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
            key: self._parse_cell(key, cell)
            for key, cell in zip(keys, row, strict=False)
            if key and cell.text
        }
