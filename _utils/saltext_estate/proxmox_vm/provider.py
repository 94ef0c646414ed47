"""Proxmox VMs, as ``estate`` sees them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from saltext_estate.core.providers.base import (
    CONVERGE,
    Health,
    PillarPath,
    Provider,
    get_mapping,
    keep_scopes,
)

if TYPE_CHECKING:
    from saltext_estate.core.config.diagnostics import Diagnostics
    from saltext_estate.core.config.secrets import Resolver
    from saltext_estate.core.providers.minion import Minion
    from saltext_estate.core.providers.stage import Snapshot, Stage
    from saltext_estate.core.providers.stage_run import StageRun
    from saltext_estate.core.runtime.pillar_loader import Pillar

_STAGE_TIMEOUT = 4 * 3600  # seconds. Each clone has a deadline of its own.


class ProxmoxProvider(Provider):
    """The VMs of each minion that manages a Proxmox cluster. A scope is a VM."""

    name = "proxmox_vm"
    models = {"proxmox_vm": "saltext_estate.proxmox_vm.config:ProxmoxConfig"}
    formula = "proxmox_vm"
    position = 60
    has_named_scopes = True

    def scopes(self, host: str, pillar: Pillar) -> list[str]:
        """Return the names of the declared VMs."""
        return list(map(str, get_mapping(get_mapping(pillar, self.name), "vms")))

    def absent_scopes(self, pillar: Pillar) -> list[str]:
        """Return the VMs that are declared absent."""
        from . import node_vms

        return node_vms.declared_vms(pillar, "absent")

    def validate(self, pillar: Pillar, diagnostics: Diagnostics, resolve_sdb: Resolver) -> None:
        """Add every error and warning of the pillar to ``diagnostics``."""
        from . import node_vms
        from .pillar import check

        check(pillar, diagnostics, resolve_sdb)
        node_vms.check(pillar, diagnostics)

    def validate_across_hosts(self, host: str, snapshot: Snapshot, diagnostics: Diagnostics) -> None:
        """Refuse to delete a VM that another minion's pillar declares as a node, or to reuse an address."""
        from . import node_vms, pillar

        node_vms.check_across_minions(snapshot.pillars, host, diagnostics)
        pillar.check_across_minions(snapshot.pillars, host, diagnostics)

    def annotation_at(self, path: PillarPath) -> Any:
        """Describe ``defaults`` as a VM."""
        if path[1:2] == ("defaults",):
            return super().annotation_at((self.name, "vms", "", *path[2:]))
        return super().annotation_at(path)

    def pillar_of(self, pillar: Pillar, scopes: Collection[str]) -> dict[str, Any]:
        """Leave out the other VMs, and whether they may be deleted."""
        return {self.name: keep_scopes(get_mapping(pillar, self.name), "vms", scopes)}

    def claimed_hosts(self, stage: Stage, snapshot: Snapshot) -> Collection[str]:
        """Claim no host, since each VM has a lock on its minion."""
        return ()

    def run(self, run: StageRun) -> None:
        """Converge the selected VMs of all minions in one job."""
        from saltext_estate.core.waiting import Deadline

        from . import node_vms

        pillars = run.snapshot.pillars
        scopes = {host: names for host, names in run.stage.scopes.items() if names}
        dropped = {}
        for host, names in scopes.items():
            dropped_names = sorted(set(names) - set(self.scopes(host, pillars[host])))
            dropped[host] = node_vms.find_declarations(pillars, dropped_names)
        arguments = {"dry_run": run.dry_run, "dropped": dropped}
        run.report(run.call_for_scopes(scopes, CONVERGE, Deadline(_STAGE_TIMEOUT), arguments))

    def handle(self, minion: Minion, operation: str, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """Converge a minion's VMs together, so that their clones overlap."""
        from . import stage

        if operation != CONVERGE:
            return super().handle(minion, operation, arguments)
        dropped = arguments.get("dropped", {}).get(minion.id, {})
        results = stage.converge(minion, arguments["scopes"][minion.id], dropped, arguments["dry_run"])
        return {"scopes": {name: result.to_wire() for name, result in results.items()}}

    def check_health(self, minion: Minion, health: Health) -> None:
        """Report the declared VMs that are missing, stopped or in need of a restart."""
        from . import stage

        stage.check_health(minion, health)


PROVIDERS = [ProxmoxProvider()]
