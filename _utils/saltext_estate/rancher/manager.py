"""The minion that holds the API key, as one job meets it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..core.pillars import Pillar
from . import pillar
from .config import Cluster
from .server import Server

_KEPT = "saltext_estate.rancher"


@dataclass
class Manager:
    pillar: Pillar
    opts: Mapping[str, Any]
    functions: Mapping[str, Callable[..., Any]]  # Salt's execution functions
    context: MutableMapping[str, Any]  # outlasts a state, so that a highstate has one connection

    def resolve(self, address: str) -> Any:
        return self.functions["sdb.get"](address)

    @cached_property
    def server(self) -> Server:
        given = pillar.access(self.pillar)
        if self.context.get(_KEPT, (None,))[0] != given:
            cache = Path(self.opts["cachedir"], "estate", "rancher")
            self.context[_KEPT] = (given, Server(pillar.read_access(given, self.resolve), cache))
        server: Server = self.context[_KEPT][1]
        return server

    def declared(self, name: str) -> Cluster:
        return pillar.cluster(self.pillar, name)
