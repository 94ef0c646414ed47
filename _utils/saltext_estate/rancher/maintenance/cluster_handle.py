"""One cluster under maintenance: its nodes as they were last read, its record, and draining a node."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.errors import EstateError
from saltext_estate.core.net import node_drain
from saltext_estate.core.net.quorum import NodeHealth
from saltext_estate.core.providers.machines import possible_vm_names
from saltext_estate.core.waiting import Deadline
from saltext_estate.rancher.client import poll
from saltext_estate.rancher.lookup import find_cluster
from saltext_estate.rancher.manager import Manager
from saltext_estate.rancher.members import fetch_all_members
from saltext_estate.rancher.removal import tracking
from saltext_estate.rancher.removal.tracking import NODE
from saltext_estate.rancher.rollout import snapshots

from . import node_vms
from .kube_proxy import KubeProxy


class ClusterHandle:
    """A cluster for the length of one step. ``cluster`` is None, with no members, if Rancher lacks it."""

    def __init__(self, manager: Manager, name: str, dry_run: bool) -> None:
        self.manager = manager
        self.client = manager.client
        self.name = name
        self.cluster = find_cluster(self.client, name)
        self.members = fetch_all_members(self.client, self.cluster) if self.cluster else {}
        self.record = manager.open_ownership(name, dry_run)
        if self.cluster and tracking.is_of_another_cluster(self.record, self.cluster):
            tracking.drop_cluster(self.record)

    @cached_property
    def kube(self) -> KubeProxy:
        """Return the cluster's Kubernetes API."""
        if not self.cluster:
            raise EstateError(f"Rancher has no cluster {self.name}.")
        return KubeProxy(self.client, self.cluster)

    @cached_property
    def health(self) -> dict[str, NodeHealth]:
        """Return the nodes that Kubernetes has. A plan edits this, to follow its own steps."""
        return self.kube.read_health(self.members) if self.cluster else {}

    def is_ready(self, name: str) -> bool:
        """Return whether Kubernetes has the node, and it is ready."""
        return name in self.health and self.health[name].is_ready

    def needs_drain(self, name: str) -> bool:
        """Return False for a dead node, whose pods never end, and for one whose pods have nowhere to go."""
        return self.is_ready(name) and len(self.health) > 1

    @cached_property
    def _registered(self) -> list[node_vms.RegisteredHost]:
        return node_vms.fetch_registered(self.manager)

    def describe_other_use(self, name: str, vm_name: str) -> str:
        """Return what to do if the VM of the declared node ``name`` still runs as another node."""
        for host, node, cluster_name in self._registered:
            vm_names = {host.lower()} if name in self.members else possible_vm_names([host])
            if vm_name.lower() in vm_names and (cluster_name, node) != (self.name, name):
                return f"{vm_name} is still the node {node} of {cluster_name}. Remove that node first."
        return ""

    def describe_lost_snapshots(self, name: str) -> list[str]:
        """Return a warning if snapshots would be deleted with the node."""
        if not (self.cluster and name in self.members and "etcd" in self.members[name].roles):
            return []
        existing = snapshots.fetch_snapshots(self.client, self.cluster).values()
        count = sum(snapshot.node == name and snapshot.status == "successful" for snapshot in existing)
        warning = f"{name} holds {format_count(count, 'snapshot')} of etcd, which will be deleted with it."
        return [warning] if count else []

    def describe_drain_obstacles(self, name: str) -> list[str]:
        """Return a warning for each thing that would stop the node's drain if it began now."""
        if not (self.needs_drain(name) and name in self.members):
            return []
        budgets = node_drain.describe_blocking_budgets(self.kube, name)
        warnings = [f"The drain of {name} may time out. {budgets}"] if budgets else []
        return [*warnings, *filter(None, [node_drain.describe_unevictable(self.kube, name)])]

    def drain(self, name: str) -> None:
        """Cordon the node and evict its pods. If that fails, it is uncordoned."""
        problem = node_drain.describe_unevictable(self.kube, name)
        if problem:
            raise EstateError(problem)
        node = poll(lambda: self.kube.read_node(name), self.client.access.timeouts.api) or {}
        if not node.get("spec", {}).get("unschedulable"):
            self.update_entry(name, is_cordoned=True)
            node_drain.set_cordon(self.kube, name, True)
        try:
            node_drain.evict_pods(self.kube, name, Deadline(self.client.access.timeouts.drain))
        except EstateError:
            with suppress(EstateError):  # the record has the next run try again
                self.uncordon(name)
            raise

    def uncordon(self, name: str) -> None:
        """Let pods onto the node again, unless somebody else had cordoned it."""
        if self.read_entry(name).get("is_cordoned"):
            node_drain.set_cordon(self.kube, name, False)
            self.update_entry(name, is_cordoned=False)

    def read_entry(self, name: str) -> dict[str, object]:
        """Return the details that are on record about a node."""
        entry = self.record.entries.get((NODE, name))
        return entry.details if entry else {}

    def update_entry(self, name: str, **details: object) -> None:
        """Put details of a node on record."""
        self.record.track(
            NODE, name, "fields", None, (), **{"minion": name, **self.read_entry(name), **details}
        )
        self.record.save()
