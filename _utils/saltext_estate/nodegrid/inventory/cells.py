"""Reads the value of one spreadsheet cell as it was typed, or refuses it."""

from __future__ import annotations

import re
from typing import NamedTuple

from .model import check_certain, group_names, is_secret

Key = tuple[str, ...]  # a column's path in pillar

_LISTS = [("nodegrid", name) for name in ("licenses", "absent", "prune")]
_PORTS = [("proxy", "port"), ("proxy", "previous", "port")]
_EDGE = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u200b\ufeff"
# What a spreadsheet would take for a formula, a number, a date or an error, if no apostrophe stood before it.
_GUARDED = re.compile(r"'([\s=+@'#-]|[\d.,:/eE+ %-]+$|(?i:true|false)$|\w+:\d{3}$)")
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d\d")
# A CSV holds errors in the language of whoever saved it: #N/A, #NV, #WERT!, #¿NOMBRE?, Err:502.
_ERROR = re.compile(
    r"#[¡¿]?(?:[^\W\da-z][. ]?)+(?:/0)?[!?]"
    r"|#[^\W\da-z]{1,2}/[^\W\da-z]"
    r"|#(?:NV|NB|YOK|HIÁNYZIK|NEDOSTUPNÝ|NENÍ_K_DISPOZICI|GETTING_DATA|N/D!)"
    r"|(?:Err|Error|Erro|Errore|Fehler|Fout) ?:5\d\d"
)


class Cell(NamedTuple):
    text: str
    kind: str = "text"  # what a workbook holds: also "number", "boolean", "date", and so on
    is_exact: bool = True  # whether the text is sure to be what the spreadsheet shows


def trimmed(text: str) -> str:
    """Remove the visible and invisible spaces that pasting leaves around a value."""
    return text.strip(_EDGE)


def is_error(cell: Cell) -> bool:
    return cell.kind == "error" or bool(_ERROR.fullmatch(cell.text))


def value(key: Key, cell: Cell, is_unicode: bool) -> object:
    """Return the cell's value in pillar. The ``ValueError`` for a doubtful one never quotes it."""
    column = key[-1]
    secret = is_secret(column)
    if is_error(cell) or (secret and re.fullmatch("#{3,}", cell.text)):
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
    if _ROUNDED.fullmatch(cell.text):
        raise ValueError(f"a spreadsheet has rounded {column}. Format it as text and type it again.")
    if secret and cell.text.startswith("'") and not _GUARDED.match(cell.text):
        raise ValueError(f"{column} starts with an apostrophe. Double it if it belongs, or remove it.")
    text = cell.text.removeprefix("'")
    check_certain(column, text, is_unicode)
    if not secret:
        text = text.replace("\xa0", " ")
    return group_names(text) if key in _LISTS else text
