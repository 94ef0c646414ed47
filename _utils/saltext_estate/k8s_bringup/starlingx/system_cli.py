"""Run StarlingX's ``system`` command, and parse the tables that it prints."""

from __future__ import annotations

import itertools
from pathlib import Path

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands
from saltext_estate.k8s_bringup.host.context import EMPTY_PROXY_ENV

OPENRC = Path("/etc/platform/openrc")

Row = dict[str, str | None]


def _unwrap_cells(lines: list[list[str]]) -> list[str]:
    """
    Join the lines of one wrapped row into its cells.

    Wrapping does not show whether it split a word or removed a space. The cells that we read have no spaces.
    """
    return ["".join(pieces) for pieces in zip(*lines, strict=True)]


def parse_table(text: str) -> list[Row]:
    """Return the rows of a table, ignoring lines around it. Raises ValueError unless it is complete."""
    lines = [line.rstrip() for line in text.splitlines() if line.startswith(("+-", "|"))]
    borders = [number for number, line in enumerate(lines) if line.startswith("+")]
    if len(borders) != 3 or (borders[0], borders[2]) != (0, len(lines) - 1) or lines[0] != lines[-1]:
        raise ValueError("no complete table")
    corners = [column for column, character in enumerate(lines[0]) if character == "+"]
    cells = [[line[start + 1 : end].strip() for start, end in itertools.pairwise(corners)] for line in lines]
    headers = [" ".join(filter(None, words)) for words in zip(*cells[1 : borders[1]], strict=True)]
    wrapped_rows: list[list[list[str]]] = []
    for line_cells in cells[borders[1] + 1 : -1]:
        if line_cells[0] or not wrapped_rows:  # an empty first cell continues the row above
            wrapped_rows.append([])
        wrapped_rows[-1].append(line_cells)
    return [
        {
            header: None if value == "None" else value
            for header, value in zip(headers, _unwrap_cells(row), strict=True)
        }
        for row in wrapped_rows
    ]


def _run(arguments: tuple[str, ...], timeout: float) -> str:
    """Run ``system`` with the platform's credentials, and return its output, which is never empty."""
    script = f'source {OPENRC} >&2; exec system "$@"'
    command = f"system {' '.join(arguments)}"
    try:
        argv = ["bash", "-c", script, "bash", *arguments]
        result = commands.run(argv, timeout, check=False, env=EMPTY_PROXY_ENV)
    except commands.CommandTimeoutError as error:
        raise EstateError(f"{command} had not finished after {timeout:.0f} s, and was killed.") from error
    if result.status:
        raise EstateError(f"{command} exited {result.status}:\n{result.output_tail()}")
    if not result.stdout:
        raise EstateError(
            f"{command} exited 0 with no output, as it does when it is interrupted or loses its connection. "
            f"Check sysinv-api, then run again.\n{result.output_tail()}".strip()
        )
    return result.stdout


def _require_table(arguments: tuple[str, ...], output: str, columns: tuple[str, ...]) -> list[Row]:
    """Return the rows in a command's output, or raise if it is not a table with these columns."""
    try:
        rows = parse_table(output)
    except ValueError:
        rows = None
    if rows is None or not all(set(columns) <= set(row) for row in rows):
        raise EstateError(
            f"system {' '.join(arguments)} printed no table of {', '.join(columns)}:\n{output.strip()[-500:]}"
        )
    return rows


def list_rows(*arguments: str, columns: tuple[str, ...], timeout: float = 60) -> list[Row]:
    """Run a list command and return its rows. An empty list prints one blank line; a failure never does."""
    output = _run((*arguments, "--nowrap"), timeout)
    return [] if output == "\n" else _require_table(arguments, output, columns)


def run_change(*arguments: str) -> None:
    """Run a command that changes the inventory, and check that it printed the changed object."""
    _require_table(arguments, _run(arguments, 120), ("Property", "Value"))
