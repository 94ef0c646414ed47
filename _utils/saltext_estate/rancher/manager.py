"""The minion that holds the API key, as one job meets it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from saltext_estate.core import hashing
from saltext_estate.core.config import secrets
from saltext_estate.core.errors import InputError
from saltext_estate.core.redaction import Redactor
from saltext_estate.core.runtime.pillar_loader import Pillar

from . import masking, pillar
from .client import RancherClient
from .config import Cluster

_KEPT = "saltext_estate.rancher"


@dataclass
class Manager:
    pillar: Pillar
    opts: Mapping[str, Any]
    functions: Mapping[str, Callable[..., Any]]  # Salt's execution functions
    context: MutableMapping[str, Any]  # outlasts a state, so that a highstate has one connection
    _redactors: dict[str, Redactor] = field(default_factory=dict, init=False, repr=False)

    def resolve(self, address: str) -> Any:
        return self.functions["sdb.get"](address)

    @cached_property
    def client(self) -> RancherClient:
        given = pillar.access(self.pillar)
        if self.context.get(_KEPT, (None,))[0] != given:
            cache = Path(self.opts["cachedir"], "estate", "rancher")
            self.context[_KEPT] = (given, RancherClient(pillar.read_access(given, self.resolve), cache))
        server: RancherClient = self.context[_KEPT][1]
        server.mask = self._mask
        return server

    def declared(self, name: str) -> Cluster:
        return pillar.cluster(self.pillar, name)

    def resolved(self, name: str, settings: Any) -> Any:
        """Return the ``settings`` of the cluster ``name`` with their ``sdb://`` addresses looked up."""
        try:
            return secrets.resolve_nested(settings, self.resolve)
        except ValueError as err:
            raise InputError(f"pillar rancher:clusters:{name}:settings: {err}") from None

    def sdb_record(self, name: str) -> masking.SdbRecord:
        """Return the record of the ``sdb://`` values that the cluster ``name`` has been given."""
        key = hashing.sha256_hex(f"{self.client.access.url} {name}")[:16]
        return masking.SdbRecord(self.client.cache / f"sdb-{key}.json")

    def redactor(self, name: str, live: Any) -> Redactor:
        """Return a redactor for text that may quote the cluster ``name``, as declared or as in ``live``."""
        declared = pillar.settings(self.pillar).get(name)
        resolved = self.resolved(name, declared)
        sdb_values = masking.from_sdb(declared, resolved) + self.sdb_record(name).find_in(live)
        return masking.for_messages(sdb_values, [resolved, live])

    def _mask(self, name: str, message: str | None) -> str:
        if not message:
            return ""
        if name not in self._redactors:
            self._redactors[name] = self.redactor(name, None)
        return self._redactors[name].mask_text(message)
