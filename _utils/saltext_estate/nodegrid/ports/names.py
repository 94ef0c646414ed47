"""Checks the names of physical ports, the names that they are given, and those of their groups."""

from __future__ import annotations

import re

from saltext_estate.core.config.validation import parse_text
from saltext_estate.nodegrid.settings.text import syntax

_NUMBER = r"(0|[1-9][0-9]{0,2})"
PHYSICAL_PORT_PATTERN = rf"(tty|usb)S{_NUMBER}(-{_NUMBER})?"
# Without white space, quotes or wildcards, a name is one word in a CLI path, a plan's address and a glob.
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}"

_LOOSE_SPELLING = re.compile(
    r"(?:/dev/)?(tty|usb) ?s? ?([0-9]{1,3})(?:-([0-9]{1,3}))?|(?:port ?)?([0-9]{1,3})(?:[.,]0{1,2})?", re.I
)
# In a group's list of devices, this name stands for all that the list does not name.
_OTHER_DEVICES = "OTHER_DEVICES"


def guess_physical_port(text: str) -> str | None:
    """Return the one port that text such as ``7``, ``Port 07`` or ``TTYS7`` can mean, or None."""
    match = _LOOSE_SPELLING.fullmatch(text)
    if not match:
        return None
    kind, *numbers = match.groups()
    return f"{(kind or 'tty').lower()}S{'-'.join(str(int(number)) for number in numbers if number)}"


def is_physical_port(text: str) -> bool:
    """Return whether ``text`` is a physical port as the device spells it."""
    return bool(re.fullmatch(PHYSICAL_PORT_PATTERN, text))


def parse_physical_port(value: object) -> str:
    """Return a key of ``nodegrid:ports``, which must be spelt as the device spells it."""
    text = str(value)
    if is_physical_port(text):
        return text
    guess = guess_physical_port(text.strip())
    advice = f"Did you mean {guess}?" if guess else "The name that it should have goes under name."
    raise ValueError(f"need a physical port, such as ttyS7, ttyS1-7 or usbS1. {advice}")


def parse_port_name(value: object, physical_port: str) -> str:
    """Return the name that a port should have. No message quotes it: it may be a shifted password."""
    name = parse_text(value)
    if not re.fullmatch(NAME_PATTERN, name):
        raise ValueError("need up to 200 letters, digits and . _ -, starting with a letter or a digit.")
    if name != physical_port and re.fullmatch(PHYSICAL_PORT_PATTERN, name, re.IGNORECASE):
        raise ValueError(f"this is spelt like a physical port. Only {physical_port} itself is allowed here.")
    if name.upper() == _OTHER_DEVICES:
        raise ValueError(f"in a group's grants, {_OTHER_DEVICES} means every device. Choose another name.")
    return name


def parse_group_name(value: object) -> str:
    """Return the name of one authorization group."""
    name = parse_text(value)
    if "," in name:
        raise ValueError("need one group. Write several as a list: [netops, noc].")
    if not syntax.is_path_part(name):
        raise ValueError("need the name of a group, as it stands in a path below /settings/authorization.")
    return name
