"""Writes CSV whose cells a spreadsheet leaves as they are."""

from __future__ import annotations

import csv as _csv
import io
import re
from collections.abc import Iterable

# A formula, or what would be turned into a number or a date.
_AT_RISK = re.compile(r"[\s=+@'-]|[\d.,:/eE+ %-]+$|(?i:true|false)$")


def _cell(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _AT_RISK.match(value) else value


def csv(rows: Iterable[Iterable[object]]) -> bytes:
    """Text that is at risk gets an apostrophe in front. The byte order mark tells Excel that it is UTF-8."""
    text = io.StringIO()
    _csv.writer(text, quoting=_csv.QUOTE_NONNUMERIC).writerows([map(_cell, row) for row in rows])
    return text.getvalue().encode("utf-8-sig")
