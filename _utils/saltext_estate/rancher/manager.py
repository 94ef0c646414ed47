"""The manager's view of one job: its pillar, its connection to Rancher, and the masking of its secrets."""

from __future__ import annotations

from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from saltext_estate.core import hashing
from saltext_estate.core.config import secrets
from saltext_estate.core.errors import InputError
from saltext_estate.core.plan import ownership
from saltext_estate.core.providers.discovery import find_provider
from saltext_estate.core.providers.machines import VirtualMachines, possible_vm_names
from saltext_estate.core.providers.minion import Minion
from saltext_estate.core.redaction import Redactor
from saltext_estate.core.runtime.pillar_loader import Pillar

from . import pillar
from .client import RancherClient
from .config import Cluster
from .settings import masking

VM_SYSTEM = "proxmox_vm"

# Under this key, the context holds the client together with the pillar keys that it was made from.
_CONTEXT_KEY = "saltext_estate.rancher"


@dataclass
class Manager:
    """The minion that holds the API key, for the length of one execution function or state."""

    pillar: Pillar
    opts: Mapping[str, Any]
    functions: Mapping[str, Callable[..., Any]]  # Salt's execution functions
    context: MutableMapping[str, Any]  # outlives a state, so that a highstate uses one connection
    _redactors_by_cluster: dict[str, Redactor] = field(default_factory=dict, init=False, repr=False)

    def resolve_sdb(self, address: str) -> Any:
        """Return the value at an ``sdb://`` address."""
        return self.functions["sdb.get"](address)

    @cached_property
    def client(self) -> RancherClient:
        """Return the API client. An earlier state's client is reused if its pillar keys are the same."""
        raw_access = pillar.get_raw_access(self.pillar)
        client: RancherClient
        cached_access, client = self.context.get(_CONTEXT_KEY, (None, None))
        if cached_access != raw_access:
            cache_folder = Path(self.opts["cachedir"], "estate", "rancher")
            client = RancherClient(pillar.load_access(raw_access, self.resolve_sdb), cache_folder)
            self.context[_CONTEXT_KEY] = (raw_access, client)
        client.mask_message = self._mask_message
        return client

    @cached_property
    def machines(self) -> VirtualMachines | None:
        """Return the VMs that this minion manages, if its pillar has any."""
        if VM_SYSTEM not in self.pillar:
            return None
        return find_provider(VM_SYSTEM).open_machines(
            Minion.with_pillar(self.opts, self.functions, self.pillar)
        )

    def require_machines(self) -> VirtualMachines:
        """Return ``machines``, or raise InputError if there are none."""
        if not self.machines:
            raise InputError(f"This minion's pillar has no {VM_SYSTEM}.")
        return self.machines

    def find_vm(self, node: str, minion: str) -> str | None:
        """Return a declared node's VM. A name without the domain counts only if no other node may mean it."""
        name = self.machines.find_present([node, minion]) if self.machines else None
        if not name or name.lower() in (node, minion.lower()):
            return name
        other_hosts = pillar.get_raw_hosts(self.pillar) - {node, minion}
        return None if name.lower() in possible_vm_names(other_hosts) else name

    def declared_cluster(self, name: str) -> Cluster:
        """Return the validated pillar of the cluster ``name``."""
        return pillar.load_cluster(self.pillar, name)

    def open_ownership(self, name: str, dry_run: bool) -> ownership.OwnershipRecord:
        """Return the record of what pillar has driven in the cluster ``name``."""
        return ownership.open_file(self.opts, pillar.KEY, name, dry_run)

    def resolve_settings(self, name: str, settings: Any) -> Any:
        """Return the ``settings`` of the cluster ``name`` with their ``sdb://`` addresses looked up."""
        try:
            return secrets.resolve_nested(settings, self.resolve_sdb)
        except ValueError as error:
            raise InputError(f"pillar rancher:clusters:{name}:settings: {error}") from error

    def sdb_record(self, name: str) -> masking.SdbRecord:
        """Return the record of the ``sdb://`` values that the cluster ``name`` has been given."""
        key = hashing.sha256_hex(f"{self.client.access.url} {name}")[:16]
        return masking.SdbRecord(self.client.cache_folder / f"sdb-{key}.json")

    def message_redactor(self, name: str, live: Any) -> Redactor:
        """Return a redactor for text that may quote the cluster ``name``, as declared or as in ``live``."""
        declared = pillar.get_raw_settings(self.pillar).get(name)
        resolved = self.resolve_settings(name, declared)
        sdb_values = masking.find_sdb_values(declared, resolved) + self.sdb_record(name).find_in(live)
        return masking.build_message_redactor(sdb_values, [resolved, live])

    def _mask_message(self, cluster_name: str, message: str | None) -> str:
        if not message:
            return ""
        if cluster_name not in self._redactors_by_cluster:
            self._redactors_by_cluster[cluster_name] = self.message_redactor(cluster_name, None)
        return self._redactors_by_cluster[cluster_name].mask_text(message)
