"""The ``salt-proxy`` services of a minion."""

from __future__ import annotations

from typing import Any

from saltext_estate.estate.rows import ChangePath

from .base import Driver


class Proxies(Driver):
    def destroys(self, path: ChangePath, old: Any, new: Any) -> bool:
        return old == "installed" and new is None

    def converge(self, approved: list[str]) -> None:
        self.take_formula("nodegrid.proxies", self.hosts)


DRIVER = Proxies
