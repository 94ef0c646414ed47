"""Masks every secret of a device's pillar in free text, such as a router's output or a log."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from saltext_estate.core.config import secrets
from saltext_estate.core.redaction import MASK, Redactor, url_passwords
from saltext_estate.nodegrid.api import Nodegrid
from saltext_estate.nodegrid.settings.text import fields, masking

_LINE_BREAK = r"(?: *\n *)?"
_SHORTEST_PART_OF_WORD = 4  # a shorter secret is masked only as a whole word


class KnownSecrets:
    """The secrets in pillar ``proxy`` and ``nodegrid``, found without validating either."""

    def __init__(self, device: Nodegrid) -> None:
        self._resolve = device.resolve
        self._values_by_address: dict[str, str] = {}
        self._secrets: set[str] = set()
        self._pattern: re.Pattern[str] | None = None
        self._redactor = Redactor(is_secret=fields.is_secret)
        for value in set(_iter_secrets([device.proxy, device.pillar.get("nodegrid")], "")):
            with suppress(ValueError):  # a store that is down must not stop an emergency
                self.read(value)

    def read(self, value: object) -> str:
        """Return a secret, looked up if it is an address, and mask it from now on. Raises ValueError."""
        secret = self._values_by_address.get(str(value)) or secrets.read_secret(value, self._resolve)
        self._values_by_address[str(value)] = secret
        if secret.strip() and secret not in self._secrets:
            self._secrets.add(secret)
            self._redactor.add(secret)
            self._pattern = None
        return secret

    def mask(self, text: str) -> str:
        """Mask the secrets in ``text``, also where a terminal or a viewer broke a line within one."""
        if self._secrets:
            longest_first = sorted(self._secrets, key=len, reverse=True)
            self._pattern = self._pattern or re.compile("|".join(map(_format_pattern, longest_first)))
            text = self._pattern.sub(MASK, text)
        return self._redactor.mask_text(masking.mask_path(text))


def _format_pattern(secret: str) -> str:
    """Return a regular expression for a secret, with a line break allowed between any two characters."""
    pattern = r"\s+".join(_LINE_BREAK.join(map(re.escape, word)) for word in secret.split())
    return pattern if len(secret) >= _SHORTEST_PART_OF_WORD else rf"(?<!\w){pattern}(?!\w)"


def _iter_secrets(value: Any, name: str) -> Iterator[str]:
    """Yield each ``sdb://`` address, value of a secret key, URL password and SNMP community in a path."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _find_communities(str(key))
            if name.rstrip("/").endswith("v1_v2_v3") and "/" not in str(key):  # an item, by its name
                yield from _find_communities(f"{fields.SNMP}/{key}")
            yield from _iter_secrets(item, str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iter_secrets(item, name)
    elif isinstance(value, str | int) and not isinstance(value, bool):
        text = str(value)
        if secrets.is_sdb_address(text) or name == "licenses" or masking.mask_value(name, text) == MASK:
            yield text
        yield from url_passwords(text)
        yield from _find_communities(text)


def _find_communities(path: str) -> list[str]:
    communities: list[str] = []

    def collect(community: str) -> str:
        communities.append(community)
        return community

    masking.replace_community(re.sub(r"^/?(settings/)?snmp/", "/settings/snmp/", path), collect)
    return communities
