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
    from saltext_estate.core.plan.result import Result
    from saltext_estate.core.providers.machines import VirtualMachines
    from saltext_estate.core.providers.minion import Minion
    from saltext_estate.core.providers.stage import Snapshot, Stage
    from saltext_estate.core.providers.stage_run import StageResults, StageRun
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
        from .nodes import declarations

        return declarations.declared_vms(pillar, "absent")

    def validate(self, pillar: Pillar, diagnostics: Diagnostics, resolve_sdb: Resolver) -> None:
        """Add every error and warning of the pillar to ``diagnostics``."""
        from .nodes import declarations
        from .pillar import check

        check(pillar, diagnostics, resolve_sdb)
        declarations.check(pillar, diagnostics)

    def validate_across_hosts(self, host: str, snapshot: Snapshot, diagnostics: Diagnostics) -> None:
        """Refuse to delete a VM that another minion's pillar declares as a node, or to reuse an address."""
        from . import pillar
        from .nodes import declarations

        declarations.check_across_minions(snapshot.pillars, host, diagnostics)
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
        scopes = {host: names for host, names in run.stage.scopes.items() if names}
        run.report(self._converge(run, scopes, run.dry_run, is_for_cluster=False))

    def converge_for_cluster(
        self, run: StageRun, host: str, scopes: list[str], dry_run: bool
    ) -> dict[str, Result]:
        """Converge these VMs of one minion."""
        return self._converge(run, {host: scopes}, dry_run, is_for_cluster=True)[host]

    def _converge(
        self, run: StageRun, scopes: Mapping[str, list[str]], dry_run: bool, is_for_cluster: bool
    ) -> StageResults:
        """Send the job, with what only the master knows: which VMs other minions declare as nodes."""
        from saltext_estate.core.waiting import Deadline

        from .nodes import declarations, other_managers

        pillars = run.snapshot.pillars
        dropped = {}
        foreign_nodes = {}
        foreign_clusters = {}
        for host, names in scopes.items():
            dropped_names = sorted(set(names) - set(self.scopes(host, pillars[host])))
            dropped[host] = declarations.find_declarations(pillars, dropped_names)
            foreign_nodes[host] = declarations.find_foreign_nodes(pillars, host, names)
            deleted_names = [*dropped_names, *set(self.absent_scopes(pillars[host])).intersection(names)]
            foreign_clusters[host] = other_managers.fetch_clusters(run, host, deleted_names)
        arguments = {
            "dry_run": dry_run,
            "dropped": dropped,
            "foreign_nodes": foreign_nodes,
            "foreign_clusters": foreign_clusters,
            "is_for_cluster": is_for_cluster,
        }
        return run.call_for_scopes(scopes, CONVERGE, Deadline(_STAGE_TIMEOUT), arguments, self.name)

    def handle(self, minion: Minion, operation: str, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """Converge a minion's VMs together, so that their clones overlap."""
        from . import stage
        from .nodes.lookup import NodeLookup

        if operation != CONVERGE:
            return super().handle(minion, operation, arguments)
        nodes = NodeLookup(
            minion,
            arguments["foreign_nodes"][minion.id],
            arguments["foreign_clusters"][minion.id],
            arguments["is_for_cluster"],
        )
        names = arguments["scopes"][minion.id]
        results = stage.converge(nodes, names, arguments["dropped"][minion.id], arguments["dry_run"])
        return {"scopes": {name: result.to_wire() for name, result in results.items()}}

    def open_machines(self, minion: Minion) -> VirtualMachines:
        """Return this minion's VMs. The connection is opened on first use."""
        from . import pillar
        from .cluster import Cluster
        from .nodes.machines import ProxmoxMachines

        config = pillar.load(minion.pillar, minion.functions["sdb.get"])
        return ProxmoxMachines(Cluster(config, minion.opts, None))

    def check_health(self, minion: Minion, health: Health) -> None:
        """Report the declared VMs that are missing, stopped or in need of a restart."""
        from . import stage

        stage.check_health(minion, health)


PROVIDERS = [ProxmoxProvider()]
