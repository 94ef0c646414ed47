"""Compares one declared value with the device's, which is always a string."""

from __future__ import annotations

import re

import legacycrypt

from saltext_estate.core.config.secrets import MASK

from .desired import DeclaredValue
from .text import fields, syntax

_CRYPT_HASH = re.compile(r"\$\w+\$\S+\$\S+")


def spell_value(name: str, declared: DeclaredValue, sample: str) -> str:
    """Return the text to send for a field. ``sample`` is a value that the device has in it, if any."""
    if sample in ("yes", "no", "on", "off") and not fields.is_free_text(name):
        word = fields.switch_word(declared.value, on_off=sample in ("on", "off"))
        if word:
            return word
    if isinstance(declared.value, bool):
        raise ValueError(
            "YAML made this a boolean, but the device does not show a switch there. "
            "Write the word that it takes, in quotes."
        )
    return declared.value


def _matches_hash(password: str, password_hash: str) -> bool | None:
    try:
        result = legacycrypt.crypt(password, password_hash)
    except OSError:
        result = None
    return result == password_hash if result and result.startswith("$") else None


def is_same_value(name: str, desired: str, current: str) -> bool | None:
    """Return whether both values mean the same, or None for a hash that this system cannot check."""
    if desired == current:
        return True
    if name == "password" and _CRYPT_HASH.fullmatch(current) and not fields.is_hash(desired):
        return _matches_hash(desired, current)
    if name == "user_group":
        return set(re.split(r"[,\s]+", desired)) == set(re.split(r"[,\s]+", current))
    if name in fields.LIST_SEPARATORS:
        return desired.split() == current.split()
    if name == fields.PROBE_STRING:
        return syntax.escape_probe(desired) == syntax.escape_probe(current)
    if name in fields.MULTI_LINE:
        current = current.rstrip("\n")
    # An export quotes a value only if it has a space, and may escape what is inside.
    return desired in (current, re.sub(r'\\(["\\])', r"\1", current)) or f'"{desired}"' == current


def is_unreadable(name: str, desired: str, current: str) -> bool:
    """Return whether the exported value ``current`` cannot tell if the field holds ``desired``."""
    is_hidden = current == MASK or (not current and fields.is_secret(name))
    return is_hidden or is_same_value(name, desired, current) is None
