"""Read one spreadsheet cell as it was typed, or refuse it if the spreadsheet may have altered it."""

from __future__ import annotations

import re
from typing import NamedTuple

from saltext_estate.nodegrid.inventory.model import check_secret_encoding, is_secret, split_names

ColumnKey = tuple[str, ...]  # the pillar path that a column sets

_LIST_COLUMNS = [("nodegrid", name) for name in ("licenses", "absent", "prune")]
_PORT_COLUMNS = [("proxy", "port"), ("proxy", "previous", "port")]
_ALL_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u200b\ufeff"
# An apostrophe followed by text that a spreadsheet would otherwise read as a formula, number, date or error.
_ESCAPED_BY_APOSTROPHE = re.compile(r"'([\s=+@'#-]|[\d.,:/eE+ %-]+$|(?i:true|false)$|\w+:\d{3}$)")
_ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?E\+\d\d")
# A CSV holds errors in the language of whoever saved it: #N/A, #NV, #WERT!, #¿NOMBRE?, Err:502.
_SPREADSHEET_ERROR = re.compile(
    r"#[¡¿]?(?:[^\W\da-z][. ]?)+(?:/0)?[!?]"
    r"|#(?:N/[ABDV]|I/[AT]|\u041d/\u0414|\u0394/\u03a5)"
    r"|#(?:NV|NB|YOK|HIÁNYZIK|NEDOSTUPNÝ|NENÍ_K_DISPOZICI|GETTING_DATA|N/D!)"
    r"|(?:Err|Error|Erro|Errore|Fehler|Fout) ?:5\d\d"
)
_ENGLISH_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!")


class Cell(NamedTuple):
    """One cell. A CSV file has only the text, and a workbook also has the other fields."""

    text: str
    kind: str = "text"  # or "number", "boolean", "date or time", "formula" or "error"
    is_exact: bool = True  # whether the text is certain to be what the spreadsheet shows
    is_quoted: bool = False  # typed after an apostrophe, which a workbook stores apart from the text


Row = tuple[int, list[Cell]]  # the row's number as a spreadsheet shows it, and its cells


def trim(text: str) -> str:
    """Remove the visible and invisible spaces that pasting leaves around a value."""
    return text.strip(_ALL_WHITESPACE)


def is_error(cell: Cell) -> bool:
    """Return whether the cell holds an error, or text that looks like one in any language."""
    return cell.kind == "error" or (not cell.is_quoted and bool(_SPREADSHEET_ERROR.fullmatch(cell.text)))


def is_certain_error(cell: Cell) -> bool:
    """Return whether the cell holds an error that cannot be a note such as ``#OK?``."""
    return cell.kind == "error" or cell.text in _ENGLISH_ERRORS


def parse_value(key: ColumnKey, cell: Cell, is_unicode: bool) -> object:
    """Return the cell's value for pillar. Raise ValueError, without quoting it, if the value is in doubt."""
    column = key[-1]
    is_secret_column = is_secret(column)
    typed_text = f"'{cell.text}" if cell.is_quoted else cell.text
    # A spreadsheet shows #### in a column that is too narrow.
    if is_error(cell) or (is_secret_column and re.fullmatch("#{3,}", typed_text)):
        raise ValueError(
            f"{column} holds a spreadsheet error. Correct it, or put an apostrophe before it if it is meant."
        )
    if cell.kind == "formula":
        raise ValueError(f"{column} is a formula without a result. Open the workbook and save it again.")
    port_match = re.fullmatch(r"'?([0-9]{1,5})([.,]0{1,2})?", cell.text)
    if key in _PORT_COLUMNS and port_match:
        return int(port_match[1])
    if not cell.is_exact or (is_secret_column and cell.kind != "text"):
        raise ValueError(
            f"the workbook holds {column} as a {cell.kind}. Format it as text and type it again."
        )
    if _ROUNDED_NUMBER.fullmatch(typed_text):
        raise ValueError(f"a spreadsheet has rounded {column}. Format it as text and type it again.")
    has_literal_apostrophe = not cell.is_quoted and typed_text.startswith("'")
    if is_secret_column and has_literal_apostrophe and not _ESCAPED_BY_APOSTROPHE.match(typed_text):
        raise ValueError(f"{column} starts with an apostrophe. Double it if it belongs, or remove it.")
    text = typed_text.removeprefix("'")
    check_secret_encoding(column, text, is_unicode)
    if not is_secret_column:
        text = text.replace("\xa0", " ")
    return split_names(text) if key in _LIST_COLUMNS else text
