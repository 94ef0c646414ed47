"""Whether a declared value is what the device holds, which has only strings."""

from __future__ import annotations

import re

import legacycrypt

from ..core.secrets import MASK
from . import fields
from .desired import Value

_HASH = re.compile(r"\$\w+\$\S+\$\S+")
_TWO_DIGITS = ("month", "day", "hour", "minute", "second")


def spell(name: str, value: Value, held: str) -> str:
    """The text to send. ``held`` tells whether a YAML boolean was ``no`` or ``off``."""
    given = value.given
    if isinstance(given, bool):
        if held in ("on", "off") or name in fields.ON_OFF:
            return "on" if given else "off"
        if held in ("yes", "no", ""):
            return "yes" if given else "no"
        raise ValueError(
            "YAML made this a boolean, but the device has a word there. Write that word, in quotes."
        )
    if isinstance(given, int):
        if held.isdecimal() and int(held) == given:
            return held
        return f"{given:02}" if name in _TWO_DIGITS else str(given)
    return given


def _hashes_to(password: str, hashed: str) -> bool | None:
    try:
        result = legacycrypt.crypt(password, hashed)
    except OSError:
        result = None
    return result == hashed if result and result.startswith("$") else None


def same(name: str, wanted: str, held: str) -> bool | None:
    """``None`` means a hash that this system cannot check."""
    if wanted == held:
        return True
    if name == "password" and _HASH.fullmatch(held) and not fields.is_hash(wanted):
        return _hashes_to(wanted, held)
    if name == "user_group":
        return set(re.split(r"[,\s]+", wanted)) == set(re.split(r"[,\s]+", held))
    if name in fields.LIST_SEPARATORS:
        return wanted.split() == held.split()
    if name in fields.MULTI_LINE:
        held = held.rstrip("\n")
    # An export quotes a value only if it has a space, and may escape what is inside.
    return wanted in (held, re.sub(r'\\(["\\])', r"\1", held)) or f'"{wanted}"' == held


def unreadable(name: str, wanted: str, held: str) -> bool:
    """Whether the device's export leaves it open if the field holds ``wanted``."""
    return held == MASK or (not held and fields.is_secret(name)) or same(name, wanted, held) is None
