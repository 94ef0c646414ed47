"""StarlingX's ``system`` command, and its tables."""

from __future__ import annotations

import itertools
from pathlib import Path

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands
from saltext_estate.k8s_bringup.host.context import EMPTY_PROXY_ENV

OPENRC = Path("/etc/platform/openrc")

Row = dict[str, str | None]


def _joined(lines: list[list[str]]) -> list[str]:
    """Wrapping does not show whether it split a word or took out a space. What we read has no spaces."""
    return ["".join(pieces) for pieces in zip(*lines, strict=True)]


def parse_table(text: str) -> list[Row]:
    """Raises ``ValueError`` for anything but a whole table. Lines around it are ignored."""
    lines = [line.rstrip() for line in text.splitlines() if line.startswith(("+-", "|"))]
    borders = [number for number, line in enumerate(lines) if line.startswith("+")]
    if len(borders) != 3 or (borders[0], borders[2]) != (0, len(lines) - 1) or lines[0] != lines[-1]:
        raise ValueError("no whole table")
    corners = [column for column, sign in enumerate(lines[0]) if sign == "+"]
    cells = [
        [line[left + 1 : right].strip() for left, right in itertools.pairwise(corners)] for line in lines
    ]
    names = [" ".join(filter(None, words)) for words in zip(*cells[1 : borders[1]], strict=True)]
    rows: list[list[list[str]]] = []
    for line in cells[borders[1] + 1 : -1]:
        if line[0] or not rows:
            rows.append([])
        rows[-1].append(line)
    return [
        {name: None if value == "None" else value for name, value in zip(names, _joined(row), strict=True)}
        for row in rows
    ]


def _run(arguments: tuple[str, ...], timeout: float) -> str:
    script = f'source {OPENRC} >&2; exec system "$@"'
    name = f"system {' '.join(arguments)}"
    try:
        done = commands.run(
            ["bash", "-c", script, "bash", *arguments], timeout, check=False, env=EMPTY_PROXY_ENV
        )
    except commands.CommandTimeoutError:
        raise EstateError(f"{name} had not finished after {timeout:.0f} s, and was killed.") from None
    if done.status:
        raise EstateError(f"{name} exited {done.status}:\n{done.output_tail()}")
    if not done.stdout:
        raise EstateError(
            f"{name} exited 0 with no output, as it does when it is interrupted or loses its connection. "
            f"Check sysinv-api, then run again.\n{done.output_tail()}".strip()
        )
    return done.stdout


def _table(arguments: tuple[str, ...], text: str, columns: tuple[str, ...]) -> list[Row]:
    try:
        rows = parse_table(text)
    except ValueError:
        rows = None
    if rows is None or not all(set(columns) <= set(row) for row in rows):
        raise EstateError(
            f"system {' '.join(arguments)} printed no table of {', '.join(columns)}:\n{text.strip()[-500:]}"
        )
    return rows


def list_rows(*arguments: str, columns: tuple[str, ...], timeout: float = 60) -> list[Row]:
    """A list with no rows is printed as one blank line, which a failure never is."""
    text = _run((*arguments, "--nowrap"), timeout)
    return [] if text == "\n" else _table(arguments, text, columns)


def run_change(*arguments: str) -> None:
    _table(arguments, _run(arguments, 120), ("Property", "Value"))
