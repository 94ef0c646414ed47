"""Masks what pillar declares as secret, such as any value from ``sdb://``, in what a device prints."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from saltext_estate.core.config import secrets
from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.redaction import MASK, Redactor
from saltext_estate.nodegrid import pillar
from saltext_estate.nodegrid.settings.text.export import Page

from .text import fields


class PillarSecrets:
    """Knows them by path and field and, given ``resolve``, by value."""

    def __init__(self, source: Mapping[str, Any], resolve: secrets.Resolver = None) -> None:
        declared = pillar.read_nodegrid(source.get("nodegrid"), Diagnostics(), None).desired.pages
        self._places: set[tuple[str, str]] = set()
        self._redactor = Redactor(is_secret=lambda name: False)
        for path, page in declared.items():
            for name, value in page.items():
                if not value.is_secret:
                    continue
                self._places.add((path, name))
                if not fields.is_secret(name) and not fields.is_switch(name):
                    with suppress(ValueError):  # a store that is down must not stop a look at the device
                        self._redactor.add(secrets.read_secret(value.value, resolve))

    def mask_page(self, path: str, page: Page) -> Page:
        """Mask the fields of the page at ``path``, or the cells of a row of the table there."""
        return {name: MASK if self._is_secret(path, name, value) else value for name, value in page.items()}

    def _is_secret(self, path: str, name: str, value: str) -> bool:
        return bool(value) and ((path, name) in self._places or self._redactor.contains_secret(value))

    def mask_text(self, output: str) -> str:
        """Mask CLI output, which may hold lines of an export."""
        lines = []
        for line in output.split("\n"):
            setting, _, value = line.partition("=")
            place = tuple(setting.removeprefix("#").split())
            lines.append(f"{setting}={MASK}" if value and place in self._places else line)
        return self._redactor.mask_text("\n".join(lines))
