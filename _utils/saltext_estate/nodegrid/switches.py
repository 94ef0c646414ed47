"""Spells a switch's value as the device takes it."""

from __future__ import annotations

from . import fields

_STATES = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}


def word(value: str | bool, *, on_off: bool = False) -> str | None:
    """Return the device's word for a boolean or for text such as ``TRUE``, or None for other text."""
    state = value if isinstance(value, bool) else _STATES.get(value.lower())
    if state is None:
        return None
    if on_off:
        return "on" if state else "off"
    return "yes" if state else "no"


def read(name: str, value: str | bool) -> str | bool:
    """Spell the value of a field that is known to be a switch. Any other is returned as it is."""
    if name in fields.ON_OFF:  # these have further choices
        return word(value, on_off=True) or value
    if not fields.is_switch(name):
        return value
    spelt = word(value)
    if spelt is None:
        raise ValueError("this is a switch. Write yes or no.")
    return spelt
