"""Whether a declared value is what the device holds, which has only strings."""

from __future__ import annotations

import re

import legacycrypt

from saltext_estate.core.config.secrets import MASK

from .desired import DeclaredValue
from .text import fields

_HASH = re.compile(r"\$\w+\$\S+\$\S+")


def spell_value(name: str, value: DeclaredValue, sample: str) -> str:
    """Return the text to send. ``sample`` is a value that the device has in this field, if any."""
    if sample in ("yes", "no", "on", "off") and not fields.is_free_text(name):
        word = fields.switch_word(value.value, on_off=sample in ("on", "off"))
        if word:
            return word
    if isinstance(value.value, bool):
        raise ValueError(
            "YAML made this a boolean, but the device does not show a switch there. "
            "Write the word that it takes, in quotes."
        )
    return value.value


def _hashes_to(password: str, hashed: str) -> bool | None:
    try:
        result = legacycrypt.crypt(password, hashed)
    except OSError:
        result = None
    return result == hashed if result and result.startswith("$") else None


def is_same_value(name: str, wanted: str, held: str) -> bool | None:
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


def is_unreadable(name: str, wanted: str, held: str) -> bool:
    """Whether the device's export leaves it open if the field holds ``wanted``."""
    return held == MASK or (not held and fields.is_secret(name)) or is_same_value(name, wanted, held) is None
