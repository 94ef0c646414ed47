"""Takes a node out of its cluster. Like Rancher, it does not protect the last node of a role."""

from __future__ import annotations

from collections.abc import Iterator

from estate_lab.rancher.clock import wait
from estate_lab.rancher.downstream.kube import Host, KubeCluster
from estate_lab.rancher.downstream.workloads import is_deleting
from estate_lab.rancher.rke import RKE_CONFIG
from estate_lab.rancher.store import ROLE_LABELS, Store
from estate_lab.rancher.wire import JsonObject, namespaced_name, timestamp

from . import planner

EXCLUDE_DRAINING_ANNOTATION = "machine.cluster.x-k8s.io/exclude-node-draining"


def delete_machine(store: Store, machine: JsonObject) -> None:
    """Start Cluster API's deletion of a machine: it drains the node, leaves etcd, and then removes both."""
    if is_deleting(machine):
        return
    machine["metadata"]["deletionTimestamp"] = timestamp()
    machine["status"]["phase"] = "Deleting"
    _set_message(store, machine, "")
    store.spawn(_delete_machine(store, machine))


def _set_message(store: Store, machine: JsonObject, message: str) -> None:
    state = {"name": "deleting", "transitioning": True, "message": message}
    if machine["metadata"].get("state") != state:
        machine["metadata"]["state"] = state
        store.bump_resource_version(machine)


def _delete_machine(store: Store, machine: JsonObject) -> Iterator[None]:
    machine_id = namespaced_name(machine)
    v1_cluster = store.v1_clusters.get(f"{machine['metadata']['namespace']}/{machine['spec']['clusterName']}")
    cluster_id = (v1_cluster or {}).get("status", {}).get("clusterName", "")
    kube = store.kube_clusters.get(cluster_id)
    hosts = kube.hosts.values() if kube else ()
    host = next((host for host in hosts if host.machine_id == machine_id), None)
    yield
    if kube and host:
        while machine_id in store.machines:
            obstacle = _release_node(store, cluster_id, kube, host)
            _set_message(store, machine, obstacle or "")
            yield
            if not obstacle:
                break
        if machine_id not in store.machines:
            return  # it went with its cluster
        kube.remove_node(host)
        store.schedule(lambda: store.nodes.pop(host.node_id, None), 2)
        yield
    store.machines.pop(machine_id, None)
    for snapshot_id, snapshot in list(store.snapshots.items()):  # a machine owns its local snapshots
        if snapshot["metadata"]["ownerReferences"][0]["name"] == machine["metadata"]["name"]:
            del store.snapshots[snapshot_id]
    planner.reconcile(store, cluster_id)


def _release_node(store: Store, cluster_id: str, kube: KubeCluster, host: Host) -> str | None:
    """Do one round of what precedes a node's removal. Return what is in the way, or None."""
    has_other_etcd = any(
        ROLE_LABELS["etcd"] in other["metadata"]["labels"] and not is_deleting(other)
        for other in store.machines_of(cluster_id)
    )
    if "etcd" in host.roles and not has_other_etcd:
        return None  # Rancher forces the last etcd machines out
    annotations = store.machines[host.machine_id or ""]["metadata"].get("annotations", {})
    if EXCLUDE_DRAINING_ANNOTATION not in annotations:
        obstacle = kube.try_drain(host, force=True)
        if obstacle:
            return f"Drain not completed yet: {obstacle}"
    if "etcd" in host.roles and not kube.is_available:
        return "Waiting for pre-terminate hooks to succeed"
    return None


def delete_node(store: Store, node: JsonObject) -> None:
    """Start to remove a node of ``/v3``. RKE1 then takes it out of the cluster, without a drain."""
    if node.get("removed"):
        return
    node |= {"state": "removing", "transitioning": "yes", "removed": timestamp()}
    store.spawn(_delete_node(store, node))


def _delete_node(store: Store, node: JsonObject) -> Iterator[None]:
    cluster_id = node["clusterId"]
    kube = store.kube_clusters.get(cluster_id)
    host = kube.hosts.get(node["requestedHostname"]) if kube else None
    yield
    if not kube or RKE_CONFIG not in store.clusters.get(cluster_id, {}):
        store.nodes.pop(node["id"], None)
        return
    if host and host.node_id == node["id"]:
        yield from wait(2)
        while "etcd" in host.roles and not kube.has_quorum and node["id"] in store.nodes:
            yield
        if node["id"] in store.nodes:
            kube.remove_node(host)
    store.nodes.pop(node["id"], None)
    planner.reconcile(store, cluster_id)
