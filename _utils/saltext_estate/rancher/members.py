"""Reads the nodes that have registered with a cluster. RKE2 and K3s have each one in both APIs."""

from __future__ import annotations

from typing import NamedTuple

from .client import JsonObject, RancherClient
from .lookup import LiveCluster, get_uid
from .settings.specs import NAMESPACE

MACHINES_PATH = f"/v1/cluster.x-k8s.io.machines/{NAMESPACE}"

# How each role is spelt: as a field of an RKE1 node, and as a label of an RKE2 or K3s machine.
_ROLE_FIELDS = {"etcd": "etcd", "controlplane": "controlPlane", "worker": "worker"}
_ROLE_LABELS = {"etcd": "etcd-role", "controlplane": "control-plane-role", "worker": "worker-role"}
_STATES_IN_KUBERNETES = ("active", "cordoned", "draining", "drained", "unavailable")


class Member(NamedTuple):
    """A node that has registered with a cluster."""

    roles: list[str]
    resource: JsonObject  # from /v3/nodes. For RKE2 and K3s it can be empty until Kubernetes runs there.
    machine: JsonObject | None = None  # from /v1, for RKE2 and K3s only

    @property
    def machine_id(self) -> str | None:
        """Return the id of its agent, for RKE2 and K3s only."""
        return self.machine["metadata"]["labels"].get("rke.cattle.io/machine-id") if self.machine else None

    @property
    def uid(self) -> str:
        """Return what tells it from a later node of the same name."""
        return get_uid(self.machine or self.resource)

    @property
    def is_in_kubernetes(self) -> bool:
        """Return whether Kubernetes has the node, which it must before labels and taints can change."""
        return self.resource.get("state") in _STATES_IN_KUBERNETES

    @property
    def is_ready(self) -> bool:
        """Return whether Kubernetes last told Rancher that the node is ready."""
        conditions = {condition["type"]: condition for condition in self.resource.get("conditions") or ()}
        is_up = self.is_in_kubernetes and self.resource["state"] != "unavailable"
        return is_up and conditions.get("Ready", {}).get("status", "True") == "True"

    @property
    def is_dead(self) -> bool:
        """Return whether it has joined, and is not ready."""
        return self.is_in_kubernetes and not self.is_ready

    @property
    def is_being_removed(self) -> bool:
        """Return whether its deletion has begun."""
        deleted_at = self.machine["metadata"].get("deletionTimestamp") if self.machine else None
        return bool(deleted_at or self.resource.get("removed"))

    @property
    def version(self) -> str | None:
        """Return its kubelet's version, once it has one."""
        version: str | None = ((self.resource.get("info") or {}).get("kubernetes") or {}).get(
            "kubeletVersion"
        )
        return version


def fetch_kubernetes_nodes(client: RancherClient, cluster_id: str | None) -> dict[str, Member]:
    """Return, in one request, the nodes that ``/v3`` has, without those that are being removed."""
    members = _fetch_v3_nodes(client, cluster_id)
    return {name: member for name, member in members.items() if not member.is_being_removed}


def fetch_members(client: RancherClient, cluster: LiveCluster) -> dict[str, Member]:
    """Return the cluster's registered nodes by name, without those that are being removed."""
    members = fetch_all_members(client, cluster)
    return {name: member for name, member in members.items() if not member.is_being_removed}


def fetch_all_members(client: RancherClient, cluster: LiveCluster) -> dict[str, Member]:
    """Return the cluster's registered nodes by name. Of two namesakes, one that is being removed loses."""
    v3_nodes = _fetch_v3_nodes(client, cluster.id)
    if cluster.kind == "rke1":
        return v3_nodes
    selector = f"cluster.x-k8s.io/cluster-name={cluster.name}"
    machines = list(client.iter_collection(MACHINES_PATH, labelSelector=selector))
    members = {}
    for machine in sorted(machines, key=lambda machine: not machine["metadata"].get("deletionTimestamp")):
        if machine["spec"]["clusterName"] != cluster.name:
            continue
        labels = machine["metadata"].setdefault("labels", {})
        node_reference = (machine.get("status") or {}).get("nodeRef") or {}
        name = labels.get("rke.cattle.io/node-name") or node_reference.get("name")
        roles = [role for role, key in _ROLE_LABELS.items() if labels.get(f"rke.cattle.io/{key}") == "true"]
        resource = v3_nodes[name].resource if name in v3_nodes else {}
        members[name or machine["metadata"]["name"]] = Member(roles, resource, machine)
    return members


def _fetch_v3_nodes(client: RancherClient, cluster_id: str | None) -> dict[str, Member]:
    resources = list(client.iter_collection("/v3/nodes", clusterId=cluster_id)) if cluster_id else []
    members = {}
    for resource in sorted(resources, key=lambda resource: not resource.get("removed")):
        if resource.get("clusterId") == cluster_id:
            name = resource.get("requestedHostname") or resource.get("nodeName") or resource.get("hostname")
            roles = [role for role, field in _ROLE_FIELDS.items() if resource.get(field)]
            members[str(name)] = Member(roles, resource)
    return members
