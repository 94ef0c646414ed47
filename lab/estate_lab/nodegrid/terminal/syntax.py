"""Split a line of the CLI into commands, words and assignments, as the device does."""

from __future__ import annotations

import re

from estate_lab.nodegrid.quirks import Quirks
from estate_lab.nodegrid.settings.tree import RefusedError

# What a backslash and the next character stand for. A line break is stored as CRLF, as a browser sends it.
_ESCAPES = {"r": "", "n": "\r\n", "\\": "\\"}


def split_commands(line: str, quirks: Quirks) -> list[str]:
    """Split a line at its semicolons. Whether quotes protect a semicolon is a quirk."""
    if quirks.semicolon_splits_quotes:
        return line.split(";")
    commands = [""]
    open_quote = ""
    for char in line:
        if char == ";" and not open_quote:
            commands.append("")
            continue
        if char in "\"'" and open_quote in ("", char):
            open_quote = "" if open_quote else char
        commands[-1] += char
    return commands


def split_words(command: str, quirks: Quirks) -> list[str]:
    """Split a command at its unquoted spaces, and remove the quotes."""
    words: list[str] = []
    open_quote = ""
    is_between_words = True
    chars = iter(command)
    for char in chars:
        if char.isspace() and not open_quote:
            is_between_words = True
            continue
        if is_between_words:
            words.append("")
            is_between_words = False
        if char == "\\" and open_quote == '"' and quirks.backslash_escapes:
            escaped_char = next(chars, "")
            words[-1] += f"\\{escaped_char}" if escaped_char in ("r", "n") else escaped_char
        elif char in "\"'" and open_quote in ("", char):
            open_quote = "" if open_quote else char
        else:
            words[-1] += char
    if open_quote:
        raise RefusedError("Invalid argument: unbalanced quote")
    return words


def parse_assignments(arguments: list[str]) -> list[tuple[str, str]]:
    """Parse ``field=value`` words, and resolve the escapes in the values."""
    assignments = []
    for argument in arguments:
        name, equals_sign, value = argument.partition("=")
        if not equals_sign:
            raise RefusedError(f"Invalid argument: {argument}")
        assignments.append((name, re.sub(r"\\([rn\\])", lambda match: _ESCAPES[match[1]], value)))
    return assignments
