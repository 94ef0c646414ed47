"""
Checks and formats the paths, field names and values that go into a CLI line.

Text that the CLI could read as a second value or command raises ValueError.
"""

from __future__ import annotations

import re

from saltext_estate.core.config.validation import parse_text

from . import lists
from .fields import MULTI_LINE, PROBE_STRING, SNMP

LONGEST_LINE = 4000  # a terminal in line mode cuts input at 4096 bytes

_PATH_PART = re.compile(r"[^\s;'\"\\#$`/]+")
_FIELD_NAME = re.compile(r"\w[^\s;'\"\\#$`=]*")
_UNQUOTED_VALUE = re.compile(r"[A-Za-z0-9_.=,|+/:^@-]+")
_QUOTED_OR_SEMICOLON = re.compile(r"\"[^\"]*\"|'[^']*'|;")


def is_path_part(name: str) -> bool:
    """Return whether ``name`` can safely stand between two slashes of a path."""
    return (
        bool(_PATH_PART.fullmatch(name)) and name.isprintable() and name not in (".", "..") and name[0] != "-"
    )


def can_be_typed(path: str) -> bool:
    """Return whether a command can name ``path``, in quotes if it has a space."""
    parts = path.strip("/").split("/")
    return all(part == part.strip(" ") and is_path_part(part.replace(" ", "_")) for part in parts)


def format_path(path: str) -> str:
    """Return a path, or an item's name, as one word of a command."""
    if not can_be_typed(path):
        raise ValueError("its name on the device cannot be typed safely. Rename it there.")
    return f'"{path}"' if " " in path else path


def _make_absolute(value: object) -> str:
    text = parse_text(value).strip()
    if not text:
        raise ValueError("the path is empty.")
    parts = [part for part in text.split("/") if part]
    if not text.startswith("/") and parts[:1] != ["settings"]:
        parts.insert(0, "settings")
    return "/" + "/".join(parts)


def parse_path(value: object) -> str:
    """Return ``value`` as an absolute path with no trailing slash. A relative one is below ``/settings``."""
    path = _make_absolute(value)
    if not all(map(is_path_part, filter(None, path.split("/")))):
        raise ValueError("a path cannot hold spaces, quotes or ; \\ # $ `, nor a part like .. or -.")
    return path


def parse_settings_path(value: object) -> str:
    """Return ``value`` as an absolute path below ``/settings``. The name of an item in it may have spaces."""
    path = _make_absolute(value)
    if path.startswith(f"{SNMP}/") and can_be_typed(path):
        return f"{SNMP}/{lists.encode_snmp_name(path.removeprefix(f'{SNMP}/'))}"
    has_spaces_only_in_names = can_be_typed(path) and " " not in lists.without_item_names(path)
    if not has_spaces_only_in_names:
        parse_path(path)  # raises, unless the path is the root
    if not path.startswith("/settings/"):
        raise ValueError("need a path below /settings, such as /settings/date_and_time.")
    return path


def parse_text_argument(value: object) -> str:
    """Return a function's argument as text. A number is refused, since its leading zeros may be gone."""
    if type(value) is int:
        raise ValueError("""got a number, need text. Salt reads 007 as 7, so quote it twice: '"007"'.""")
    return parse_text(value)


def section(path: str) -> str:
    """Return the top-level section that ``path`` is in, such as ``/settings/snmp``."""
    return "/".join(path.split("/")[:3])


def parent(path: str) -> str:
    """Return ``path`` without its last part."""
    return path.rpartition("/")[0]


def leaf(path: str) -> str:
    """Return the last part of ``path``."""
    return path.rpartition("/")[2]


def parse_field_name(value: object) -> str:
    """Return ``value`` as a field name that is safe to type."""
    name = parse_text(value)
    if not (_FIELD_NAME.fullmatch(name) and name.isprintable()):
        raise ValueError("a field name cannot hold spaces, quotes or ; \\ # $ ` =.")
    return name


def escape_probe(value: str) -> str:
    """Return a probe or match string as the vendor types it: with each single backslash doubled."""
    return re.sub(r"\\\\?", r"\\\\", value).replace("\r", r"\\r").replace("\n", r"\\n")


def format_assignment(name: str, value: str) -> str:
    """Return ``name=value``, quoted as an import needs it. No error message shows the value."""
    is_probe = name == PROBE_STRING
    if is_probe:
        value = escape_probe(value)
    elif re.search(r"\\([\\\"'rn]|$)", value):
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
    if _UNQUOTED_VALUE.fullmatch(value.replace("\\", "/") if is_probe else value):
        return f"{name}={value}"
    if is_probe and "'" not in value:  # as the vendor quotes it
        return f"{name}='{value}'"
    return f"{name}='{value}'" if '"' in value or not value else f'{name}="{value}"'


def format_set_line(values: dict[str, str]) -> str:
    """
    Return the ``set`` command that assigns ``values``.

    A value with ``;`` is refused, because it is not known whether quotes stop it from ending the command.
    """
    for name, value in values.items():
        if ";" in value:
            raise ValueError(
                f"{name} cannot hold a semicolon, which the CLI may take for the end of a command."
            )
    return " ".join(["set", *(format_assignment(name, value) for name, value in values.items())])


def is_unusual(value: str) -> bool:
    """Return whether ``value`` has a character whose handling is undocumented, so it must be read back."""
    return any(char in value for char in "\"'\\;#$`\n")


def split_commands(line: str) -> list[str]:
    """Split a line at each ``;`` outside quotes. An empty line gives one empty command."""
    cuts = [match.start() for match in _QUOTED_OR_SEMICOLON.finditer(line) if match.group() == ";"]
    pieces = [line[start + 1 : end] for start, end in zip([-1, *cuts], [*cuts, len(line)], strict=True)]
    return [piece.strip() for piece in pieces if piece.strip()] or [""]


def split_lines(script: str) -> list[str]:
    """Split text into lines. Unlike ``splitlines``, this splits only where a terminal would."""
    lines = re.split(r"\r\n|\r|\n", script)
    return lines[:-1] if not lines[-1] else lines
