"""Reads the cells of an Excel workbook."""

from __future__ import annotations

import datetime
import io
import re
import warnings
import zipfile
from typing import Any

import openpyxl

from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io

from .cells import Cell, Row, trim
from .config import MAX_COLUMNS

_MOST_UNPACKED = 64 * 2**20  # bytes
_EXACT_DIGITS = 15  # a spreadsheet turns any further digits into zeros


def read_sheets(data: bytes, name: str) -> dict[str, list[Row]]:
    """Return the rows that are not blank, by sheet. Hidden sheets, and those named ``#...``, are skipped."""
    book = _load(data, name, results=False)
    has_formulas = any(cell.data_type == "f" for sheet in book.worksheets for cell in _stored(sheet).values())
    results = _load(data, name, results=True) if has_formulas else book
    return {
        sheet.title: _rows(sheet, results[sheet.title], name)
        for sheet in book.worksheets
        if sheet.sheet_state == "visible" and not sheet.title.startswith("#")
    }


def _load(data: bytes, name: str, *, results: bool) -> Any:
    """Load the workbook with either its formulas or their stored results: openpyxl cannot give both."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            size = sum(member.file_size for member in archive.infolist())
        file_io.check_size(size, f"{name}, unpacked,", _MOST_UNPACKED)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # some quote a cell
            return openpyxl.load_workbook(io.BytesIO(data), data_only=results, keep_links=False)
    except InputError:
        raise
    except Exception:  # noqa: BLE001 - openpyxl raises anything for a damaged file, and may quote a cell
        raise InputError(
            f"{name} is not a readable workbook. Save it as .xlsx again, without a password."
        ) from None


def _stored(sheet: Any) -> dict[tuple[int, int], Any]:
    """Return the cells by row and column. ``iter_rows`` would make all up to the farthest formatted one."""
    return dict(sheet._cells)


def _rows(sheet: Any, results: Any, name: str) -> list[Row]:
    cells = {
        position: _cell(results.cell(*position))
        for position, cell in _stored(sheet).items()
        if cell.value is not None
    }
    # A cell that is merged over several rows is stored only in the first.
    for area in sheet.merged_cells.ranges:
        first = cells.get((area.min_row, area.min_col), Cell(""))
        cells |= {(number, area.min_col): first for number in range(area.min_row, area.max_row + 1)}
    rows: dict[int, list[Cell]] = {}
    for (number, column), cell in sorted(cells.items()):
        if not cell.text:
            continue
        if column > MAX_COLUMNS:
            raise InputError(f"{name}, row {number}: an inventory has at most {MAX_COLUMNS} columns.")
        row = rows.setdefault(number, [])
        row += [Cell("")] * (column - 1 - len(row))
        row.append(cell)
    return list(rows.items())


def _cell(cell: Any) -> Cell:
    value = cell.value
    if value is None:  # a formula, which gave empty text or was never calculated
        return Cell("") if cell.data_type in ("s", "str") else Cell("=", "formula")
    if cell.data_type == "e":
        return Cell(value, "error")
    if isinstance(value, str):
        text = trim(value.replace("_x000D_", ""))  # how Excel stores a pasted carriage return
        return Cell(text, is_quoted=cell.quotePrefix)
    if isinstance(value, bool):
        return Cell(str(value).upper(), "boolean")
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return Cell(str(value), "date or time", is_exact=False)
    return _number(value, cell.number_format)


def _number(value: float, number_format: str) -> Cell:
    """Only a whole number is exact: 1.10 is stored as 1.1, and a format can show 0.5 as 50%."""
    if value % 1 or abs(value) >= 10**_EXACT_DIGITS:
        return Cell(str(value), "number", is_exact=False)
    digits = str(int(value))
    if re.fullmatch("0+", number_format):
        return Cell(digits.zfill(len(number_format)), "number")
    return Cell(digits, "number", is_exact=number_format.lower() in ("general", "@"))
