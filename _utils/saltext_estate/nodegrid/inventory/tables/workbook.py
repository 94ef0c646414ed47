"""Read the cells of an Excel workbook. This module needs openpyxl, so it is imported only when it is used."""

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
from saltext_estate.nodegrid.inventory.config import MAX_COLUMNS

from .cells import Cell, Row, trim

_MAX_UNPACKED_BYTES = 64 * 2**20
_EXACT_DIGITS = 15  # a spreadsheet turns any further digits into zeros


def read_sheets(content: bytes, file_name: str) -> dict[str, list[Row]]:
    """Return the rows that are not blank, by sheet. Hidden sheets, and those named ``#...``, are skipped."""
    book = _load_workbook(content, file_name, formula_results=False)
    has_formulas = any(
        cell.data_type == "f" for sheet in book.worksheets for cell in _stored_cells(sheet).values()
    )
    results_book = _load_workbook(content, file_name, formula_results=True) if has_formulas else book
    return {
        sheet.title: _read_rows(sheet, results_book[sheet.title], file_name)
        for sheet in book.worksheets
        if sheet.sheet_state == "visible" and not sheet.title.startswith("#")
    }


def _load_workbook(content: bytes, file_name: str, *, formula_results: bool) -> Any:
    """Load the workbook with either its formulas or their stored results: openpyxl cannot give both."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            unpacked_size = sum(member.file_size for member in archive.infolist())
        file_io.check_size(unpacked_size, f"{file_name}, unpacked,", _MAX_UNPACKED_BYTES)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # some warnings quote a cell
            return openpyxl.load_workbook(io.BytesIO(content), data_only=formula_results, keep_links=False)
    except InputError:
        raise
    except Exception:  # noqa: BLE001 - openpyxl raises any type of error for a damaged file
        # The cause may quote a cell, which may hold a password.
        raise InputError(
            f"{file_name} is not a readable workbook. Save it as .xlsx again, without a password."
        ) from None


def _stored_cells(sheet: Any) -> dict[tuple[int, int], Any]:
    """Return the cells by row and column. ``iter_rows`` would create all up to the last formatted one."""
    return dict(sheet._cells)


def _read_rows(sheet: Any, results_sheet: Any, file_name: str) -> list[Row]:
    """Return a sheet's rows. ``results_sheet`` is the same sheet with results in place of formulas."""
    cells = {
        position: _convert_cell(results_sheet.cell(*position))
        for position, cell in _stored_cells(sheet).items()
        if cell.value is not None
    }
    # A cell that is merged over several rows is stored only in the first.
    for area in sheet.merged_cells.ranges:
        top_cell = cells.get((area.min_row, area.min_col), Cell(""))
        cells |= {
            (row_number, area.min_col): top_cell for row_number in range(area.min_row, area.max_row + 1)
        }
    rows: dict[int, list[Cell]] = {}
    for (row_number, column_number), cell in sorted(cells.items()):
        if not cell.text:
            continue
        if column_number > MAX_COLUMNS:
            raise InputError(
                f"{file_name}, row {row_number}: an inventory has at most {MAX_COLUMNS} columns."
            )
        row = rows.setdefault(row_number, [])
        row += [Cell("")] * (column_number - 1 - len(row))
        row.append(cell)
    return list(rows.items())


def _convert_cell(openpyxl_cell: Any) -> Cell:
    value = openpyxl_cell.value
    if value is None:  # a formula that gave empty text, or that was never calculated
        return Cell("") if openpyxl_cell.data_type in ("s", "str") else Cell("=", "formula")
    if openpyxl_cell.data_type == "e":
        return Cell(value, "error")
    if isinstance(value, str):
        text = trim(value.replace("_x000D_", ""))  # this is how Excel stores a pasted carriage return
        return Cell(text, is_quoted=openpyxl_cell.quotePrefix)
    if isinstance(value, bool):
        return Cell(str(value).upper(), "boolean")
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return Cell(str(value), "date or time", is_exact=False)
    return _convert_number(value, openpyxl_cell.number_format)


def _convert_number(value: float, number_format: str) -> Cell:
    """Return a number's cell. Only an integer is exact: 1.10 is stored as 1.1, and 0.5 may show as 50%."""
    if value % 1 or abs(value) >= 10**_EXACT_DIGITS:
        return Cell(str(value), "number", is_exact=False)
    digits = str(int(value))
    if re.fullmatch("0+", number_format):
        return Cell(digits.zfill(len(number_format)), "number")
    return Cell(digits, "number", is_exact=number_format.lower() in ("general", "@"))
