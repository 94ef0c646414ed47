"""Rancher clusters, as ``estate`` sees them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from saltext_estate.core.providers.base import FORGET, LIST_NODES, Health, Provider, get_mapping, keep_scopes

if TYPE_CHECKING:
    from saltext_estate.core.config.diagnostics import Diagnostics
    from saltext_estate.core.config.secrets import Resolver
    from saltext_estate.core.providers.minion import Minion
    from saltext_estate.core.providers.stage import Snapshot, Stage
    from saltext_estate.core.providers.stage_run import StageRun
    from saltext_estate.core.runtime.pillar_loader import Pillar


class RancherProvider(Provider):
    """The custom clusters of each minion that manages a Rancher server. A scope is a cluster."""

    name = "rancher"
    models = {"rancher": "saltext_estate.rancher.config:RancherConfig"}
    formula = "rancher"
    position = 70
    after = ("proxmox_vm",)
    accepts_keys = True
    has_named_scopes = True

    def _clusters(self, pillar: Pillar) -> dict[str, Mapping[str, Any]]:
        clusters = get_mapping(get_mapping(pillar, self.name), "clusters")
        return {str(name): get_mapping(clusters, name) for name in clusters}

    def scopes(self, host: str, pillar: Pillar) -> list[str]:
        """Return the names of the declared clusters."""
        return list(self._clusters(pillar))

    def absent_scopes(self, pillar: Pillar) -> list[str]:
        """Return the clusters that are declared absent."""
        return [name for name, cluster in self._clusters(pillar).items() if cluster.get("ensure") == "absent"]

    def validate(self, pillar: Pillar, diagnostics: Diagnostics, resolve_sdb: Resolver) -> None:
        """Add every error and warning of the pillar to ``diagnostics``."""
        from .pillar import check

        check(pillar, diagnostics, resolve_sdb)

    def other_minions(self, pillar: Pillar) -> Iterable[str]:
        """Return the minion of each node."""
        for cluster in self._clusters(pillar).values():
            nodes = get_mapping(cluster, "nodes")
            yield from (str(get_mapping(nodes, name).get("minion") or name) for name in nodes)

    def pillar_of(self, pillar: Pillar, scopes: Collection[str]) -> dict[str, Any]:
        """Leave out the other clusters, and whether they may be deleted."""
        return {self.name: keep_scopes(get_mapping(pillar, self.name), "clusters", scopes)}

    def claimed_hosts(self, stage: Stage, snapshot: Snapshot) -> Collection[str]:
        """Return the minions of the selected clusters' nodes."""
        return [
            minion
            for host, scopes in stage.scopes.items()
            for minion in self.other_minions(self.pillar_of(snapshot.pillars.get(host, {}), scopes))
        ]

    def run(self, run: StageRun) -> None:
        """Provision or delete each selected cluster."""
        from .runner.stage import run_stage

        run_stage(run)

    def handle(self, minion: Minion, operation: str, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """Run one of the handlers, on the manager or on a node."""
        from . import handlers
        from .manager import Manager

        if operation in (FORGET, LIST_NODES):
            return super().handle(minion, operation, arguments)
        manager = Manager(minion.pillar, minion.opts, minion.functions, {})
        return handlers.dispatch(manager, operation, arguments)

    def registered_nodes(self, minion: Minion) -> dict[str, str]:
        """Ask Rancher for the nodes of this minion's clusters."""
        from .maintenance import node_vms
        from .manager import Manager

        registered = node_vms.fetch_registered(Manager(minion.pillar, minion.opts, minion.functions, {}))
        return {entry.host: entry.cluster for entry in registered}

    def nodes_being_replaced(self, minion: Minion) -> Collection[str]:
        """Read this minion's records."""
        from .maintenance import node_vms
        from .manager import Manager

        return node_vms.find_being_replaced(Manager(minion.pillar, minion.opts, minion.functions, {}))

    def check_health(self, minion: Minion, health: Health) -> None:
        """Report the declared clusters that are not active."""
        from .health import check_health

        check_health(minion, health)


PROVIDERS = [RancherProvider()]
