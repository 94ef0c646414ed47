"""The text of ``show``, parsed: a page of fields, or a table."""

from __future__ import annotations

import re

from .fields import MULTI_LINE

Row = dict[str, str]
Columns = list[tuple[str, int, int]]

_RULE = re.compile(r" *(\* )?=[= ]*")
_FIELD = re.compile(r"(\S.*?)(:| =)(?: (.*))?")
_SETTING = re.compile(r"[\w|&.-]+ =( .*)?")
_CELL = re.compile(r"\S+(?: \S+)*")


def parse(output: str) -> Row | list[Row]:
    lines = output.split("\n")
    filled = [line for line in lines if line.strip()]
    if not filled:
        return []  # an empty list may print no header
    if len(filled) > 1 and filled[0].startswith("  ") and _RULE.fullmatch(filled[1]):
        return _table(lines[lines.index(filled[0]) :])
    if all(line.endswith("/") and " " not in line.strip() for line in filled):
        return [{"name": line.strip().removesuffix("/")} for line in filled]
    return parse_page(output)


def parse_page(output: str) -> Row:
    values: Row = {}
    name = ""
    for line in output.rstrip("\n").split("\n"):
        found = _FIELD.fullmatch(line)
        in_pem = values.get(name, "").count("-----BEGIN") > values.get(name, "").count("-----END")
        in_text = name in MULTI_LINE and not _SETTING.fullmatch(line)
        if found and not in_pem and not in_text:
            name, separator, value = found.groups("")
            values[name] = value.strip() if separator == ":" else value
        elif name and (line.strip() or in_text):
            values[name] = f"{values[name]}\n{line}".lstrip("\n")
    return {name: _unquoted(value) for name, value in values.items()}


def _unquoted(value: str) -> str:
    quoted = " " in value and value[0] == value[-1] == '"' and value.count('"') == 2
    return value[1:-1] if quoted else value


def _table(lines: list[str]) -> list[Row]:
    """A wrapped table has several bands of columns, and a row has one line in each."""
    wrapped = lines[0].startswith("  * ")
    bands: list[Columns] = []
    while len(lines) > 1 and _RULE.fullmatch(lines[1]) and (wrapped or not bands):
        spans = [found.span() for found in re.finditer("=+", lines[1])]
        bands.append([(lines[0][start:end].strip(), start, end) for start, end in spans])
        lines = lines[2:]
    rows: list[Row] = []
    band = len(bands)
    for line in lines:
        if band == len(bands) and line.strip():
            rows.append({name: "" for columns in bands for name, _, _ in columns})
            band, line = 0, line.replace("*", " ", wrapped)
        if band < len(bands):
            rows[-1].update(_cells(line, bands[band]))
            band += 1
    return rows


def _cells(line: str, columns: Columns) -> Row:
    """Give each run of text to the column that it overlaps most, so a row may sit a little off the rule."""
    spans: dict[str, tuple[int, int]] = {}
    for cell in _CELL.finditer(line):
        start, end = cell.span()
        name = max(columns, key=lambda column: min(end, column[2]) - max(start, column[1]))[0]
        spans[name] = (spans.get(name, (start,))[0], end)
    return {name: line[start:end] for name, (start, end) in spans.items()}


def parse_version(about: Row) -> str | None:
    found = re.match(r"v?(\d+\.\d+\.\d+)", about.get("software", ""))
    return found[1] if found else None
