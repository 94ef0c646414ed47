"""Tells whether a VM is a cluster's node, from pillar and from the clusters that this minion manages."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan import context
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.providers.base import Provider
from saltext_estate.core.providers.discovery import all_providers
from saltext_estate.core.providers.machines import possible_vm_names
from saltext_estate.core.providers.minion import Minion

from . import declarations


@dataclass
class NodeLookup:
    """The nodes among one minion's VMs, for the length of a job."""

    minion: Minion
    # By VM, where another minion's pillar declares it as a node. Only a stage's master can tell.
    foreign_nodes: Mapping[str, str] = field(default_factory=dict)
    # By host name, the clusters that other minions manage. The master asks them before a VM is deleted.
    foreign_clusters: Mapping[str, str] = field(default_factory=dict)
    is_for_cluster: bool = False  # whether a cluster's stage asks, which removes a node before its VM

    @cached_property
    def _providers(self) -> list[Provider]:
        return [provider for provider in all_providers().values() if provider.applies(self.minion.pillar)]

    @cached_property
    def _own_nodes(self) -> set[str]:
        return declarations.find_own_nodes(self.minion.pillar)

    @cached_property
    def _being_replaced(self) -> Collection[str]:
        return {name for provider in self._providers for name in provider.nodes_being_replaced(self.minion)}

    def is_own_node(self, name: str) -> bool:
        """Return whether this minion's pillar declares the VM as a node, whose cluster's stage drains it."""
        return name.lower() in self._own_nodes

    def is_being_replaced(self, name: str) -> bool:
        """Return whether an unfinished replacement of a node is working on the VM."""
        return name in self._being_replaced

    def find_cluster(self, name: str) -> str | None:
        """Ask the clusters, and return the one that has the VM as a node."""
        own_clusters = (provider.registered_nodes(self.minion) for provider in self._providers)
        for clusters_by_host in chain([self.foreign_clusters], own_clusters):
            for host, cluster_name in clusters_by_host.items():
                if name.lower() in possible_vm_names([host]):
                    return cluster_name
        return None

    def describe_undrainable(self, name: str) -> str:
        """Return why a VM that is none of this minion's declared nodes must stay up, or an empty string."""
        if name.lower() in possible_vm_names([self.minion.id]):
            return f"{name} runs the minion that would have to do this."
        if name in self.foreign_nodes:
            return f"{name} is a node in {self.foreign_nodes[name]}, which this minion cannot drain."
        cluster_name = self.find_cluster(name)
        if cluster_name:
            return f"{name} is a node of {cluster_name}, and is not drained until pillar declares it as one."
        return ""

    def holds_back_deletion(self, name: str, recorder: Recorder) -> bool:
        """Return True, with a warning, if the VM must stay as it is a node. A saved plan's apply fails."""
        is_planned = context.is_for_saved_plan(recorder.dry_run)
        if recorder.dry_run and (is_planned or self.is_for_cluster):
            return False
        cluster_name = self.find_cluster(name)
        if not cluster_name:
            return False
        message = (
            f"{name} is not deleted while it is a node of {cluster_name}. "
            "Save and apply a plan that includes that cluster."
        )
        if is_planned:
            raise EstateError(message)
        recorder.warnings.append(message)
        return True
