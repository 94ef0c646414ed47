"""Paths, field names and values as they go into a CLI line. Whatever could become more is refused."""

from __future__ import annotations

import re

from saltext_estate.core.config.validation import parse_text

from .fields import MULTI_LINE

LONGEST_LINE = 4000  # a terminal in line mode cuts input at 4096 bytes

_PATH_PART = re.compile(r"[^\s;'\"\\#$`/]+")
_FIELD = re.compile(r"\w[^\s;'\"\\#$`=]*")
_BARE = re.compile(r"[A-Za-z0-9_.=,|+/:^@-]+")
_QUOTED_OR_SEMICOLON = re.compile(r"\"[^\"]*\"|'[^']*'|;")


def is_path_part(name: str) -> bool:
    return (
        bool(_PATH_PART.fullmatch(name)) and name.isprintable() and name not in (".", "..") and name[0] != "-"
    )


def parse_path(value: object) -> str:
    """An absolute path with no trailing slash. One without a leading slash is below ``/settings``."""
    given = parse_text(value).strip()
    parts = [part for part in given.split("/") if part]
    if not given.startswith("/") and parts[:1] != ["settings"]:
        parts.insert(0, "settings")
    if not all(map(is_path_part, parts)):
        raise ValueError("a path cannot hold spaces, quotes or ; \\ # $ `, nor a part like .. or -.")
    if not given:
        raise ValueError("the path is empty.")
    return "/" + "/".join(parts)


def parse_settings_path(value: object) -> str:
    checked = parse_path(value)
    if not checked.startswith("/settings/"):
        raise ValueError("need a path below /settings, such as /settings/date_and_time.")
    return checked


def parse_text_argument(value: object) -> str:
    """Return a function's argument that must be text. Nothing tells how a number was typed."""
    if type(value) is int:
        raise ValueError("""got a number, need text. Salt reads 007 as 7, so quote it twice: '"007"'.""")
    return parse_text(value)


def section(of: str) -> str:
    return "/".join(of.split("/")[:3])


def parent(of: str) -> str:
    return of.rpartition("/")[0]


def leaf(of: str) -> str:
    return of.rpartition("/")[2]


def parse_field_name(value: object) -> str:
    name = parse_text(value)
    if not (_FIELD.fullmatch(name) and name.isprintable()):
        raise ValueError("a field name cannot hold spaces, quotes or ; \\ # $ ` =.")
    return name


def format_assignment(name: str, value: str) -> str:
    """``name=value`` for an import. No error shows the value."""
    if re.search(r"\\([\\\"'rn]|$)", value):
        raise ValueError(
            "the device may read a backslash at the end, or before n, r, \\ or a quote, as an escape."
        )
    if name in MULTI_LINE:
        value = value.replace("\r\n", "\n").replace("\n", "\\r\\n")
    if any(char < " " or "\x7f" <= char <= "\x9f" for char in value):
        raise ValueError("this field cannot hold a line break, a tab or another control character.")
    if '"' in value and "'" in value:
        raise ValueError("the CLI has no known way to take both ' and \" in one value. Use one kind.")
    if len(value.encode()) > LONGEST_LINE - 200:
        raise ValueError(f"the value is too long for one CLI line of {LONGEST_LINE} bytes.")
    if _BARE.fullmatch(value):
        return f"{name}={value}"
    return f"{name}='{value}'" if '"' in value or not value else f'{name}="{value}"'


def format_set_line(values: dict[str, str]) -> str:
    """Nobody knows whether quotes stop ``;`` from ending a command, so a ``set`` line never holds one."""
    for name, value in values.items():
        if ";" in value:
            raise ValueError(
                f"{name} cannot hold a semicolon, which the CLI may take for the end of a command."
            )
    return " ".join(["set", *(format_assignment(name, value) for name, value in values.items())])


def is_unusual(value: str) -> bool:
    """Whether no source says how the device reads this value, so that it must be read back."""
    return any(char in value for char in "\"'\\;#$`\n")


def split_commands(line: str) -> list[str]:
    """Cut a line at each ``;`` outside quotes."""
    cuts = [found.start() for found in _QUOTED_OR_SEMICOLON.finditer(line) if found.group() == ";"]
    pieces = [line[start + 1 : end] for start, end in zip([-1, *cuts], [*cuts, len(line)], strict=True)]
    return [piece.strip() for piece in pieces if piece.strip()] or [""]


def split_lines(script: str) -> list[str]:
    """Unlike ``splitlines``, this cuts only where a terminal would."""
    found = re.split(r"\r\n|\r|\n", script)
    return found[:-1] if not found[-1] else found
