"""The values that a field can take: those that a device lists, and those that any serial line has."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Sequence

from saltext_estate.core.config.diagnostics import format_names

from . import fields
from .export import Export

# No unit has other values than these, though it may have fewer.
LINE_SETTINGS = {
    "baud_rate": (
        *("50", "75", "110", "134", "150", "200", "300", "600", "1200", "1800", "2400", "4800", "9600"),
        *("14400", "19200", "28800", "38400", "57600", "76800", "115200", "230400", "460800", "921600"),
        "Auto",
    ),
    "parity": ("None", "Odd", "Even", "Mark", "Space"),
    "flow_control": ("None", "Software", "Hardware"),
    "data_bits": ("5", "6", "7", "8"),
    "stop_bits": ("1", "1.5", "2"),
}

# A unit may have further rights than these, and its first grant has no other to be compared with.
_GRANT_RIGHTS = {
    "session": ("read-write", "read-only", "no_access"),
    "power": ("power_control", "power_status", "no_access"),
}

_CHOICES_LINE = re.compile(r"#\s*([^\s=]+) options: (.+)")
_CHOICE = re.compile(r"[\w(][^,\[\]<>]*(?<!\.)")  # an ellipsis or a placeholder is none
_SHOWN_CHOICES = 12


def suggest(word: str, candidates: Iterable[str], cutoff: float = 0.6) -> str:
    """Return `` Did you mean X?`` for the nearest candidate in any case, or nothing if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in candidates}
    nearest = difflib.get_close_matches(word.lower(), list(by_lower_case), n=1, cutoff=cutoff)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def describe(value: str, choices: Sequence[str]) -> str:
    """Return the sentences that follow the refusal of ``value``. They do not quote it."""
    return f"It takes {format_names(choices, _SHOWN_CHOICES)}.{suggest(value, choices)}"


def is_among(value: str, choices: Sequence[str]) -> bool:
    """Return whether ``value`` is one of the choices, or a list of them."""
    return value in choices or all(part in choices for part in re.findall(r"[^,\s]+", value))


def is_access_page(path: str) -> bool:
    """Return whether ``path`` is the page of a managed device that has the settings of its serial line."""
    return path.count("/") == 4 and fields.matches(path, f"{fields.DEVICES}/*/access")


def check_line_setting(name: str, value: str | bool) -> None:
    """Raise ValueError for a value that no serial line has. Its case is left to the device to judge."""
    choices = LINE_SETTINGS.get(name)
    if choices and str(value).lower() not in map(str.lower, choices):
        advice = "Use a standard rate, or Auto." if name == "baud_rate" else describe("", choices)
        raise ValueError(f"no serial line has this value. {advice}{suggest(str(value), choices)}")


def check_grant_right(name: str, value: str | bool) -> None:
    """Raise ValueError for a near miss of a known right."""
    rights = _GRANT_RIGHTS.get(name, ())
    hint = suggest(str(value), rights, cutoff=0.8)
    if hint and value not in rights:
        raise ValueError(f"unknown right.{hint}")


def parse_listed(text: str, path: str) -> dict[str, Sequence[str]]:
    """
    Return the choices of the page's fields, from its export with ``--with-options``.

    That format is not documented. So a list counts only if it is next to its field's line, is made of plain
    words, and holds the value that the field has.
    """
    export = Export(text)
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    choices_by_field: dict[str, Sequence[str]] = {}
    for index, line in enumerate(lines):
        match = _CHOICES_LINE.fullmatch(line)
        if not match:
            continue
        name = match[1]
        choices = [choice.strip() for choice in match[2].split(",")]
        neighbours = lines[max(index - 1, 0) : index + 2]
        is_by_its_field = any(other.removeprefix("#").startswith(f"{path} {name}=") for other in neighbours)
        # A list that is too long for one line may go on in the next.
        next_line = lines[index + 1] if lines[index + 1 :] else "/"
        is_whole = next_line.removeprefix("#").startswith("/") or _CHOICES_LINE.fullmatch(next_line)
        is_plain = len(choices) > 1 and all(map(_CHOICE.fullmatch, choices))
        if is_by_its_field and is_whole and is_plain and export.stored_value(path, name) in choices:
            choices_by_field[name] = choices
    return choices_by_field
