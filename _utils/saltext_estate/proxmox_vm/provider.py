"""Proxmox VMs, as ``estate`` sees them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from saltext_estate.core.providers.base import PillarPath, Provider, get_mapping

if TYPE_CHECKING:
    from saltext_estate.core.config.diagnostics import Diagnostics
    from saltext_estate.core.config.secrets import Resolver
    from saltext_estate.core.providers.stage import Snapshot
    from saltext_estate.core.runtime.pillar_loader import Pillar


class ProxmoxProvider(Provider):
    """The VMs of each minion that manages a Proxmox cluster. A scope is a VM."""

    name = "proxmox_vm"
    models = {"proxmox_vm": "saltext_estate.proxmox_vm.config:ProxmoxConfig"}
    formula = "proxmox_vm"
    position = 60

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
        """Refuse to delete a VM that another minion's pillar declares as a node."""
        from . import node_vms

        node_vms.check_across_minions(snapshot.pillars, host, diagnostics)

    def annotation_at(self, path: PillarPath) -> Any:
        """Describe ``defaults`` as a VM."""
        if path[1:2] == ("defaults",):
            return super().annotation_at((self.name, "vms", "", *path[2:]))
        return super().annotation_at(path)


PROVIDERS = [ProxmoxProvider()]
