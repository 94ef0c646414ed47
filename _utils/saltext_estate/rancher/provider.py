"""Rancher clusters, as ``estate`` sees them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from saltext_estate.core.providers.base import Provider, get_mapping

if TYPE_CHECKING:
    from saltext_estate.core.config.diagnostics import Diagnostics
    from saltext_estate.core.config.secrets import Resolver
    from saltext_estate.core.runtime.pillar_loader import Pillar


class RancherProvider(Provider):
    """The custom clusters of each minion that manages a Rancher server. A scope is a cluster."""

    name = "rancher"
    models = {"rancher": "saltext_estate.rancher.config:RancherConfig"}
    formula = "rancher"
    position = 70
    after = ("proxmox_vm",)
    accepts_keys = True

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


PROVIDERS = [RancherProvider()]
