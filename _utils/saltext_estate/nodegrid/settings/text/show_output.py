"""Parses the output of the CLI's ``show``, which is a page of fields or a table."""

from __future__ import annotations

import re

from .fields import MULTI_LINE

Row = dict[str, str]
Columns = list[tuple[str, int, int]]  # each column's header, start and end

_HEADER_UNDERLINE = re.compile(r" *(\* )?=[= ]*")
_FIELD_LINE = re.compile(r"(\S.*?)(:| =)(?: (.*))?")
_SETTING_LINE = re.compile(r"[\w|&.-]+ =( .*)?")
_CELL = re.compile(r"\S+(?: \S+)*")


def parse(output: str) -> Row | list[Row]:
    """Return a page as a mapping, and a table or a listing of sub-pages as a list of rows."""
    lines = output.split("\n")
    non_blank = [line for line in lines if line.strip()]
    if not non_blank:
        return []  # an empty list may print no header
    if len(non_blank) > 1 and non_blank[0].startswith("  ") and _HEADER_UNDERLINE.fullmatch(non_blank[1]):
        return _parse_table(lines[lines.index(non_blank[0]) :])
    if all(line.endswith("/") and " " not in line.strip() for line in non_blank):
        return [{"name": line.strip().removesuffix("/")} for line in non_blank]
    return parse_page(output)


def is_table(output: str) -> bool:
    """Return whether ``output`` is that of a list, which may print nothing while it is empty."""
    return not output.strip() or any(map(_HEADER_UNDERLINE.fullmatch, output.split("\n")))


def parse_page(output: str) -> Row:
    """Return the fields of a page. A certificate or a banner may run over several lines."""
    values: Row = {}
    name = ""
    for line in output.rstrip("\n").split("\n"):
        match = _FIELD_LINE.fullmatch(line)
        in_pem = values.get(name, "").count("-----BEGIN") > values.get(name, "").count("-----END")
        in_free_text = name in MULTI_LINE and not _SETTING_LINE.fullmatch(line)
        if match and not in_pem and not in_free_text:
            name, separator, value = match.groups("")
            values[name] = value.strip() if separator == ":" else value
        elif name and (line.strip() or in_free_text):
            values[name] = f"{values[name]}\n{line}".lstrip("\n")
    return {name: _unquote(value) for name, value in values.items()}


def _unquote(value: str) -> str:
    is_quoted = " " in value and value[0] == value[-1] == '"' and value.count('"') == 2
    return value[1:-1] if is_quoted else value


def _parse_table(lines: list[str]) -> list[Row]:
    """Return a table's rows. A wrapped table has several groups of columns, and a row has a line for each."""
    is_wrapped = lines[0].startswith("  * ")
    column_groups: list[Columns] = []
    while len(lines) > 1 and _HEADER_UNDERLINE.fullmatch(lines[1]) and (is_wrapped or not column_groups):
        spans = [match.span() for match in re.finditer("=+", lines[1])]
        column_groups.append([(lines[0][start:end].strip(), start, end) for start, end in spans])
        lines = lines[2:]
    rows: list[Row] = []
    group_index = len(column_groups)
    for line in lines:
        if group_index == len(column_groups) and line.strip():
            rows.append({header: "" for columns in column_groups for header, _, _ in columns})
            group_index = 0
            if is_wrapped:  # a star marks the first line of a row
                line = line.replace("*", " ", 1)
        if group_index < len(column_groups):
            rows[-1].update(_parse_cells(line, column_groups[group_index]))
            group_index += 1
    return rows


def _parse_cells(line: str, columns: Columns) -> Row:
    """Give each run of text to the column that it overlaps most, since a row may be slightly misaligned."""
    spans: dict[str, tuple[int, int]] = {}
    for cell in _CELL.finditer(line):
        start, end = cell.span()
        header = max(columns, key=lambda column: min(end, column[2]) - max(start, column[1]))[0]
        spans[header] = (spans.get(header, (start,))[0], end)
    return {header: line[start:end] for header, (start, end) in spans.items()}


def parse_version(about: Row) -> str | None:
    """Return the firmware version on the page ``/system/about``, such as 5.8.2, or None if it has none."""
    match = re.match(r"v?(\d+\.\d+\.\d+)", about.get("software", ""))
    return match[1] if match else None
