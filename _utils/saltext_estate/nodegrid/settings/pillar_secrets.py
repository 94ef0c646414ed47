"""Masks what pillar declares as secret, such as any value from ``sdb://``, in what a device prints."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from saltext_estate.core.config import secrets
from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.redaction import MASK, Redactor
from saltext_estate.nodegrid import pillar

from .text import fields
from .text.export import Page
from .text.port_table import PortTable


class PillarSecrets:
    """The secrets in pillar's settings and ports, by path and field and, given ``resolve``, by value."""

    def __init__(self, pillar_data: Mapping[str, Any], resolve: secrets.Resolver = None) -> None:
        desired = pillar.read_nodegrid(pillar_data.get("nodegrid"), Diagnostics(), None).desired
        pages = list(desired.pages.items())
        for key, port in desired.ports.items():
            pages += [(f"{fields.DEVICES}/{key}/{page}", port.values) for page in fields.PORT_PAGES]
        ports = PortTable({key: port.name for key, port in desired.ports.items() if port.name})
        self._secret_fields: set[tuple[str, str]] = set()
        self._redactor = Redactor(is_secret=lambda name: False)
        for path, page in pages:
            for name, declared in page.items():
                if not declared.is_secret:
                    continue
                aliases = (path, ports.to_device_path(path), ports.to_port_path(path))
                self._secret_fields.update((alias, name) for alias in aliases)
                if not fields.is_secret(name) and not fields.is_switch(name):
                    with suppress(ValueError):  # a secret store that is down must not stop a read
                        self._redactor.add(secrets.read_secret(declared.value, resolve))

    def mask_page(self, path: str, page: Page) -> Page:
        """Mask the fields of the page at ``path``, or the cells of a row of the table there."""
        return {name: MASK if self._is_secret(path, name, value) else value for name, value in page.items()}

    def _is_secret(self, path: str, name: str, value: str) -> bool:
        return bool(value) and ((path, name) in self._secret_fields or self._redactor.contains_secret(value))

    def mask_text(self, output: str) -> str:
        """Mask CLI output, which may hold lines of an export."""
        lines = []
        for line in output.split("\n"):
            setting, _, value = line.partition("=")
            path_and_field = tuple(setting.removeprefix("#").strip().rsplit(" ", 1))
            lines.append(f"{setting}={MASK}" if value and path_and_field in self._secret_fields else line)
        return self._redactor.mask_text("\n".join(lines))
