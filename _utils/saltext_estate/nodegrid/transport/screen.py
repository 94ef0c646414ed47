"""Turns what a program writes to a terminal into the lines that a person would see."""

from __future__ import annotations

import re

_UNFINISHED_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]{0,20}|[()])?\Z")
_CONTROL = re.compile(
    r"\x1b\[(?P<arguments>[0-?]*)[ -/]*(?P<action>[@-~])"
    r"|\x1b(?:\][^\x07\x1b]{0,200}\x07|[()].|[@-Z=>78c])|[\x00-\x08\x0b-\x1f\x7f]"
)
_WIDEST_LINE = 1000  # as far as a sequence may move the cursor to the right


def split_unfinished(text: str) -> tuple[str, str]:
    """Split off the start of an escape sequence at the end of ``text``, whose rest has yet to arrive."""
    match = _UNFINISHED_SEQUENCE.search(text, max(0, len(text) - 24))
    return (text[: match.start()], match[0]) if match else (text, "")


def render(text: str) -> str:
    """
    Return ``text`` without control characters, and without what was erased or overwritten within a line.

    Movement between lines is ignored, so nothing that was once a whole line is lost.
    """
    lines = split_unfinished(text)[0].replace("\x1bE", "\n").split("\n")
    return "\n".join(_render_line(line.rstrip("\r")) for line in lines)


def _render_line(line: str) -> str:
    if line.isprintable():
        return line
    cells: list[str] = []
    column = 0
    position = 0
    for control in [*_CONTROL.finditer(line), None]:
        text = line[position : control.start() if control else None]
        if text:
            cells += " " * (column - len(cells))
            cells[column : column + len(text)] = text
            column += len(text)
        if control:
            position = control.end()
            column = _apply_control(control, cells, column)
    return "".join(cells)


def _apply_control(control: re.Match[str], cells: list[str], column: int) -> int:
    """Apply a control character or sequence to a line, and return the cursor's new column."""
    action = control["action"] or control[0]
    numbers = [int(number) for number in re.findall(r"\d{1,5}", control["arguments"] or "")]
    count = min(numbers[0] if numbers else 0, _WIDEST_LINE)
    if action in ("K", "J") and count != 1:
        del cells[0 if count else column :]
    moves = {
        "\r": 0,
        "\b": column - 1,
        "D": column - (count or 1),
        "C": min(column + (count or 1), _WIDEST_LINE),
        "G": count - 1,
        "H": min(numbers[1], _WIDEST_LINE) - 1 if len(numbers) > 1 else 0,
    }
    return max(0, moves.get(action, column))
