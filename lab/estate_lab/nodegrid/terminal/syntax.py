"""How the CLI cuts a line into commands and words."""

from __future__ import annotations

from estate_lab.nodegrid.quirks import Quirks
from estate_lab.nodegrid.settings.tree import RefusedError


def split_commands(line: str, quirks: Quirks) -> list[str]:
    if quirks.semicolon_splits_quotes:
        return line.split(";")
    found, quote = [""], ""
    for char in line:
        if char == ";" and not quote:
            found.append("")
            continue
        if char in "\"'" and quote in ("", char):
            quote = "" if quote else char
        found[-1] += char
    return found


def split_words(command: str, quirks: Quirks) -> list[str]:
    found: list[str] = []
    quote, between = "", True
    chars = iter(command)
    for char in chars:
        if char.isspace() and not quote:
            between = True
            continue
        if between:
            found.append("")
            between = False
        if char == "\\" and quote == '"' and quirks.backslash_escapes:
            following = next(chars, "")
            found[-1] += f"\\{following}" if following in ("r", "n") else following
        elif char in "\"'" and quote in ("", char):
            quote = "" if quote else char
        else:
            found[-1] += char
    if quote:
        raise RefusedError("Invalid argument: unbalanced quote")
    return found


def parse_assignments(arguments: list[str]) -> list[tuple[str, str]]:
    """Read ``field=value`` words. A line break is stored as a browser would send it."""
    found = []
    for argument in arguments:
        name, equals, value = argument.partition("=")
        if not equals:
            raise RefusedError(f"Invalid argument: {argument}")
        found.append((name, value.replace("\\r", "").replace("\\n", "\r\n")))
    return found
