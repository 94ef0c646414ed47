"""Checks the names of physical ports, the names that they are given, and those of their groups."""

from __future__ import annotations

import re

from saltext_estate.core.config.validation import parse_text
from saltext_estate.nodegrid.settings.text import syntax
from saltext_estate.nodegrid.settings.text.choices import suggest
from saltext_estate.nodegrid.settings.text.fields import OTHER_DEVICES
from saltext_estate.nodegrid.settings.text.lists import PHYSICAL_PORT_PATTERN, is_physical_port
from saltext_estate.nodegrid.settings.text.port_table import PortTable

# Without white space, quotes or wildcards, a name is one word in a CLI path, a plan's address and a glob.
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}"

_LOOSE_SPELLING = re.compile(
    r"(?:/dev/)?(tty|usb) ?s? ?([0-9]{1,3})(?:-([0-9]{1,3}))?|(?:port ?)?([0-9]{1,3})(?:[.,]0{1,2})?", re.I
)


def guess_physical_port(text: str) -> str | None:
    """Return the one port that text such as ``7``, ``Port 07`` or ``TTYS7`` can mean, or None."""
    match = _LOOSE_SPELLING.fullmatch(text)
    if not match:
        return None
    kind, *numbers = match.groups()
    return f"{(kind or 'tty').lower()}S{'-'.join(str(int(number)) for number in numbers if number)}"


def is_spelt_like_port(name: str) -> bool:
    """Return whether a reader would take ``name`` for a physical port, as one would ``ttys07``."""
    return name.lower().startswith(("tty", "usb")) and guess_physical_port(name) is not None


def suggest_device(name: str, ports: PortTable) -> str:
    """Return a sentence on which of the unit's devices ``name`` may have meant, or else on its ports."""
    port = guess_physical_port(name)
    if port in ports.names:
        return f" Did you mean {port}?"
    if not is_spelt_like_port(name):
        return suggest(name, [*ports.names.values(), *ports.other_devices])
    first_port, *later_ports = [key for key in ports.names if key[:3] == name[:3].lower()] or [""]
    if later_ports:
        return f" It has {first_port} to {later_ports[-1]}."
    return f" It has only {first_port}." if first_port else ""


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
    if name.upper() == OTHER_DEVICES:
        raise ValueError(f"in a group's grants, {OTHER_DEVICES} means every device. Choose another name.")
    return name


def parse_group_name(value: object) -> str:
    """Return the name of one authorization group."""
    name = parse_text(value)
    if "," in name:
        raise ValueError("need one group. Write several as a list: [netops, noc].")
    if not syntax.is_path_part(name):
        raise ValueError("need the name of a group, as it stands in a path below /settings/authorization.")
    return name
