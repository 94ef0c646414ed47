"""Hides the secrets that a Nodegrid prints or is sent."""

from __future__ import annotations

import re

from saltext_estate.core.redaction import MASK, mask_urls, url_passwords

from . import fields

# An SNMP community is part of its item's path: <community>_<source>.
_COMMUNITY = re.compile(rf"(?<={fields.SNMP}/)[^\s/]+(?=_[^\s_/]+)")
_SNMP_ARGUMENT = re.compile(r"\b(?:cd|delete) +(?:\S*v1_v2_v3/? +)?([^\s/;]+_(?:default|[\w-]*[.:][\w.:-]+))")
_SNMP_NAME = re.compile(r"^(\* |\[\S+ |(?![\w-]+(?: =|: )))[^\s/]+(?=_[^\s_/]+(?:\s|/$|\]#))", re.M)
_ASSIGNMENT = re.compile(r"""(?<![\w|&.-])([\w|&.-]{1,80})(?:=("[^"\n]*"|'[^'\n]*'|[^\s;]+)| = (.+))""")


def mask_path(text: str) -> str:
    return _COMMUNITY.sub(MASK, text)


def mask_value(name: str, held: str) -> str:
    may_be_switch = held in ("yes", "no") and not fields.is_free_text(name)
    if held and fields.is_secret(name) and not may_be_switch:
        return MASK
    return mask_urls(held)


def mask_page(values: dict[str, str]) -> dict[str, str]:
    return {name: mask_value(name, held) for name, held in values.items()}


def mask_row(place: str, cells: dict[str, str]) -> dict[str, str]:
    """A row of the table at ``place``. That of SNMP starts with the item's name, whatever its header."""
    shown = {name: mask_value(name.replace(" ", "_"), held) for name, held in cells.items()}
    if place == fields.SNMP:
        shown[next(iter(shown))] = MASK
    return shown


def mask_snmp_names(output: str) -> str:
    """For output that may list the SNMP items, or have one as the place in its prompt."""
    return _SNMP_NAME.sub(rf"\1{MASK}", output)


def find_snmp_items(script: str) -> list[str]:
    """The SNMP items that these lines name outside a path, as ``cd ITEM`` and ``delete LIST ITEM`` do."""
    return [found[1] for found in _SNMP_ARGUMENT.finditer(script)]


def mask_text(output: str) -> str:
    """Mask communities in paths, passwords in URLs, and ``field=value`` where the field is a secret."""

    def mask(found: re.Match[str]) -> str:
        held = found[2] or found[3]
        return found[0].removesuffix(held) + mask_value(found[1], held)

    return _ASSIGNMENT.sub(mask, mask_urls(mask_path(output)))


def find_secrets(command: str) -> list[str]:
    """The secret values that a command assigns, which the device may repeat in an error."""
    pairs = [(found[1], (found[2] or found[3]).strip("\"'")) for found in _ASSIGNMENT.finditer(command)]
    return [held for name, held in pairs if mask_value(name, held) != held] + url_passwords(command)


class PathLabels:
    """Gives each path a masked name of its own, even where two differ only in their community."""

    def __init__(self) -> None:
        self._given: dict[str, str] = {}
        self._uses: dict[str, int] = {}

    def __call__(self, real: str) -> str:
        if real not in self._given:
            masked = mask_path(real)
            uses = self._uses[masked] = self._uses.get(masked, 0) + 1
            self._given[real] = masked if uses == 1 else f"{masked} ({uses})"
        return self._given[real]
