"""Masks the secrets in what a Nodegrid prints or is sent, judging by field names and paths."""

from __future__ import annotations

import re
from collections.abc import Callable

from saltext_estate.core.redaction import MASK, mask_urls, url_passwords

from . import fields

# An SNMP community is part of its item's path: <community>_<source>.
_COMMUNITY = re.compile(
    rf"(?<={fields.SNMP}/)(?:"
    r"[^\n/]*? [^\n/]*?(?=_[^\s_=]+\"? \w+=)"  # with spaces, on the line of a setting
    r"|[^\s/]+(?=_[^\s_/]+)(?![^\n=/,:]* [^\n=/,:]*_default\b)"
    r"|[^\n=/,:]+(?=_(?:default\b|[\w-]*[.:]\w|[^\s_]+$))"  # with spaces, anywhere else
    r")"
)
# An SNMP item as the argument of cd or delete.
_SNMP_ARGUMENT = re.compile(r"\b(?:cd|delete) +(?:\S*v1_v2_v3/? +)?([^\s/;]+_(?:default|[\w-]*[.:][\w.:-]+))")
# An SNMP item at the start of a line of ls or show, or in a prompt.
_SNMP_NAME = re.compile(
    r"^(\* |\[\S+ |(?![\w-]+(?: =|: )))[^\s/]+(?: [^\s/]+)*(?=_[^\s_/]+(?:/\d+)?(?:\s|/$|\]#))", re.M
)
# Likewise with any text in its community, where the rest of the line shows that it is an item.
_SNMP_ROW = re.compile(r"^( *(?:\* )?)[^\s/].*(?=_[^\s_/]+(?:/\d+)?(?:/$| +version_v1))", re.M)
# field=value as it is typed or exported, or field = value as it is shown.
_ASSIGNMENT = re.compile(r"""(?<![\w|&.-])([\w|&.-]{1,80})(?:=("[^"\n]*"|'[^'\n]*'|[^\s;]+)| = (.+))""")
# The lists whose items are named by a secret: an SNMP community, or a licence key.
_LISTS_NAMED_BY_SECRETS = ("v1_v2_v3", "license")
# The rest of a line after =, after such a list, or after the command that runs a shell line.
_FROM_FIRST_VALUE = re.compile(rf"(=|\b(?:{'|'.join(_LISTS_NAMED_BY_SECRETS)}|shell)\b.).+")


def mask_path(text: str) -> str:
    """Mask the community in each path of an SNMP item in ``text``."""
    return _COMMUNITY.sub(MASK, text)


def replace_community(path: str, replace: Callable[[str], str]) -> str:
    """Return ``path`` with what ``replace`` makes of the SNMP community in it, if it has one."""
    return _COMMUNITY.sub(lambda match: replace(match[0]), path)


def mask_value(name: str, value: str) -> str:
    """Return the mask if the field ``name`` is a secret, and otherwise ``value`` without URL passwords."""
    may_be_switch = value in ("yes", "no") and not fields.is_free_text(name)
    if value and fields.is_secret(name) and not may_be_switch:
        return MASK
    return mask_urls(value)


def is_masked(value: str) -> bool:
    """Return whether ``value`` is the mask, or a URL whose password is masked."""
    return value == MASK or f"{MASK}@" in value


def mask_page(page: dict[str, str]) -> dict[str, str]:
    """Return a copy of ``page`` with its secret values masked."""
    return {name: mask_value(name, value) for name, value in page.items()}


def mask_row(path: str, cells: dict[str, str]) -> dict[str, str]:
    """Mask a row of the table at ``path``. An SNMP row starts with the community, whatever its header."""
    masked = {header: mask_value(header.replace(" ", "_"), value) for header, value in cells.items()}
    if path == fields.SNMP:
        masked[next(iter(masked))] = MASK
    return masked


def mask_snmp_names(output: str) -> str:
    """Mask the communities in output that may list the SNMP items, or name one in its prompt."""
    return _SNMP_NAME.sub(rf"\1{MASK}", _SNMP_ROW.sub(rf"\1{MASK}", output))


def find_snmp_items(script: str) -> list[str]:
    """Return the SNMP items that lines name outside a path, as ``cd ITEM`` and ``delete LIST ITEM`` do."""
    return [match[1] for match in _SNMP_ARGUMENT.finditer(script)]


def mask_text(output: str) -> str:
    """Mask communities in paths, passwords in URLs, and ``field=value`` where the field is a secret."""

    def mask_assignment(match: re.Match[str]) -> str:
        value = match[2] or match[3]
        return match[0].removesuffix(value) + mask_value(match[1], value)

    return _ASSIGNMENT.sub(mask_assignment, mask_urls(mask_path(output)))


def mask_for_log(line: str) -> str:
    """
    Mask a CLI line or path that the pack has built, from its first value on, whatever the field is called.

    This is stricter than ``mask_text``, because any field may hold a value from ``sdb://``.
    It is not enough for an operator's own line, in which any word may be a secret.
    """
    return _FROM_FIRST_VALUE.sub(rf"\1{MASK}", mask_urls(line))


def find_secrets(command: str) -> list[str]:
    """Return the secret values that a command assigns, which the device may repeat in an error."""
    pairs = [(match[1], (match[2] or match[3]).strip("\"'")) for match in _ASSIGNMENT.finditer(command)]
    return [value for name, value in pairs if mask_value(name, value) != value] + url_passwords(command)


class PathLabels:
    """Masks paths, and numbers those that differ only in their community so that each label is unique."""

    def __init__(self) -> None:
        self._labels: dict[str, str] = {}
        self._use_counts: dict[str, int] = {}

    def __call__(self, path: str) -> str:
        if path not in self._labels:
            masked = mask_path(path)
            use_count = self._use_counts.get(masked, 0) + 1
            self._use_counts[masked] = use_count
            self._labels[path] = masked if use_count == 1 else f"{masked} ({use_count})"
        return self._labels[path]
