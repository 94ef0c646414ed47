"""Turns names, messages and an attribute's old and new value into text without control characters."""

from __future__ import annotations

import difflib
import json
from typing import Any, NamedTuple

from saltext_estate.core.plan.changes import KNOWN_AFTER_APPLY, Action

SYMBOLS = {
    Action.DELETE: "-",
    Action.REPLACE: "-/+",
    Action.CREATE: "+",
    Action.UPDATE: "~",
    Action.FORGET: ".",
}

_MAX_INLINE_LENGTH = 80  # of a list or a mapping, which otherwise gets a line for each item
_CONTEXT_LINES = 2


class Line(NamedTuple):
    """One line of a long value. ``action`` says whether it is added or removed, if two are compared."""

    text: str
    action: Action | None = None

    @property
    def gutter(self) -> str:
        """What comes before the text, so that it cannot pass for a line of the plan."""
        return SYMBOLS[self.action] if self.action else "|"


class Value(NamedTuple):
    """What happens to an attribute. It has ``text`` if that fits one line, and otherwise ``lines``."""

    action: Action
    text: str = ""
    lines: tuple[Line, ...] = ()


def escape(text: str) -> str:
    """Return one line, with each control or invisible character written as in a Python string."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_message(text: str) -> str:
    """Return a comment, a note or a reason, in which only the line breaks are not escaped."""
    return "\n".join(map(escape, text.expandtabs().rstrip().splitlines()))


def format_name(name: str) -> str:
    """Return a name, in quotes if it starts or ends with a space."""
    return escape(name) if name == name.strip() else _format_inline(name)


def _format_inline(value: Any) -> str:
    if value == KNOWN_AFTER_APPLY:
        return KNOWN_AFTER_APPLY
    return escape(json.dumps(value, default=str, ensure_ascii=False))


def _is_long(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return len(_format_inline(value)) > _MAX_INLINE_LENGTH
    return isinstance(value, str) and "\n" in value.rstrip("\n")


def _split_lines(value: Any) -> list[str]:
    """Return a value's lines. One that ends with a space is in quotes."""
    text = value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False, indent=2)
    return [escape(line) if line == line.rstrip() else _format_inline(line) for line in text.split("\n")]


def _compare_lines(old_lines: list[str], new_lines: list[str]) -> list[Line]:
    """Return the lines that differ, with a few around them. Equal texts, as when masked, are shown whole."""
    if old_lines[-1] == new_lines[-1] == "":
        old_lines = old_lines[:-1]
        new_lines = new_lines[:-1]
    lines = []
    for hunk in difflib.SequenceMatcher(None, old_lines, new_lines).get_grouped_opcodes(_CONTEXT_LINES):
        if hunk[0][1]:
            lines.append(Line("..."))
        for tag, old_start, old_end, new_start, new_end in hunk:
            if tag == "equal":
                lines += map(Line, old_lines[old_start:old_end])
            else:
                lines += (Line(text, Action.DELETE) for text in old_lines[old_start:old_end])
                lines += (Line(text, Action.CREATE) for text in new_lines[new_start:new_end])
    if not lines:
        return list(map(Line, new_lines))
    return [*lines, Line("...")] if old_end < len(old_lines) else lines


def format_value(old: Any, new: Any) -> Value:
    """Return the change from ``old`` to ``new``. None stands for no value, and text is in quotes."""
    if old is None and new is None:
        return Value(Action.UPDATE)
    if old is None or new is None:
        action = Action.CREATE if old is None else Action.DELETE
        value = new if old is None else old
        if not _is_long(value):
            return Value(action, _format_inline(value))
        lines = _split_lines(value)
        return Value(action, lines=tuple(map(Line, lines if lines[-1] else lines[:-1])))
    if _is_long(old) or _is_long(new):
        return Value(Action.UPDATE, lines=tuple(_compare_lines(_split_lines(old), _split_lines(new))))
    return Value(Action.UPDATE, f"{_format_inline(old)} -> {_format_inline(new)}")
