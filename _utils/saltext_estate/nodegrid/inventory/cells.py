"""Reads the value of one spreadsheet cell as it was typed, or refuses it."""

from __future__ import annotations

import re
from typing import NamedTuple

from .model import check_secret_encoding, is_secret, split_names

ColumnKey = tuple[str, ...]  # a column's path in pillar

_LISTS = [("nodegrid", name) for name in ("licenses", "absent", "prune")]
_PORTS = [("proxy", "port"), ("proxy", "previous", "port")]
_EDGE = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u200b\ufeff"
# What a spreadsheet would take for a formula, a number, a date or an error, if no apostrophe stood before it.
_GUARDED = re.compile(r"'([\s=+@'#-]|[\d.,:/eE+ %-]+$|(?i:true|false)$|\w+:\d{3}$)")
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d\d")
# A CSV holds errors in the language of whoever saved it: #N/A, #NV, #WERT!, #¿NOMBRE?, Err:502.
_ERROR = re.compile(
    r"#[¡¿]?(?:[^\W\da-z][. ]?)+(?:/0)?[!?]"
    r"|#(?:N/[ABDV]|I/[AT]|\u041d/\u0414|\u0394/\u03a5)"
    r"|#(?:NV|NB|YOK|HIÁNYZIK|NEDOSTUPNÝ|NENÍ_K_DISPOZICI|GETTING_DATA|N/D!)"
    r"|(?:Err|Error|Erro|Errore|Fehler|Fout) ?:5\d\d"
)
_ENGLISH_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!")


class Cell(NamedTuple):
    text: str
    kind: str = "text"  # what a workbook holds: also "number", "boolean", "date", and so on
    is_exact: bool = True  # whether the text is sure to be what the spreadsheet shows
    is_quoted: bool = False  # typed after an apostrophe, which a workbook does not count as text


Row = tuple[int, list[Cell]]  # with its number, as a spreadsheet shows it


def trim(text: str) -> str:
    """Remove the visible and invisible spaces that pasting leaves around a value."""
    return text.strip(_EDGE)


def is_error(cell: Cell) -> bool:
    """Return whether the cell holds an error, or text that has the shape of one in any language."""
    return cell.kind == "error" or (not cell.is_quoted and bool(_ERROR.fullmatch(cell.text)))


def is_certain_error(cell: Cell) -> bool:
    """Return whether the cell holds an error that cannot be a note such as ``#OK?``."""
    return cell.kind == "error" or cell.text in _ENGLISH_ERRORS


def parse_value(key: ColumnKey, cell: Cell, is_unicode: bool) -> object:
    """Return the cell's value in pillar. The ``ValueError`` for a doubtful one never quotes it."""
    column = key[-1]
    secret = is_secret(column)
    typed = f"'{cell.text}" if cell.is_quoted else cell.text
    if is_error(cell) or (secret and re.fullmatch("#{3,}", typed)):
        raise ValueError(
            f"{column} holds a spreadsheet error. Correct it, or put an apostrophe before it if it is meant."
        )
    if cell.kind == "formula":
        raise ValueError(f"{column} is a formula without a result. Open the workbook and save it again.")
    port = re.fullmatch(r"'?([0-9]{1,5})([.,]0{1,2})?", cell.text)
    if key in _PORTS and port:
        return int(port[1])
    if not cell.is_exact or (secret and cell.kind != "text"):
        raise ValueError(
            f"the workbook holds {column} as a {cell.kind}. Format it as text and type it again."
        )
    if _ROUNDED.fullmatch(typed):
        raise ValueError(f"a spreadsheet has rounded {column}. Format it as text and type it again.")
    if secret and not cell.is_quoted and typed.startswith("'") and not _GUARDED.match(typed):
        raise ValueError(f"{column} starts with an apostrophe. Double it if it belongs, or remove it.")
    text = typed.removeprefix("'")
    check_secret_encoding(column, text, is_unicode)
    if not secret:
        text = text.replace("\xa0", " ")
    return split_names(text) if key in _LISTS else text
