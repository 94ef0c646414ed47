"""The controller that builds a cluster and keeps it as its spec says. It also sets the cluster's state."""

from __future__ import annotations

from collections.abc import Iterator

from estate_lab.rancher import rke2
from estate_lab.rancher.downstream.kube import Host, KubeCluster
from estate_lab.rancher.downstream.workloads import is_deleting, is_ready
from estate_lab.rancher.rke import RKE_CONFIG
from estate_lab.rancher.store import ROLE_LABELS, Store
from estate_lab.rancher.wire import JsonObject

from . import joining, rke_backups, snapshots
from .upgrades import Upgrade

_REACTION_STEPS = 2
_DISCONNECTED = "Cluster agent is not connected"


def reconcile(store: Store, cluster_id: str) -> None:
    """Start to build the cluster, or to update it, once it has a node for every role."""
    cluster = store.clusters.get(cluster_id)
    if not cluster or cluster.get("removed"):
        return
    message = _missing_roles_message(store, cluster) or store.faults.stuck_message or "configuring nodes"
    store.set_state(cluster, _busy_state(cluster), message)
    is_running = cluster_id in store.planner_delays
    store.planner_delays[cluster_id] = _REACTION_STEPS
    if not is_running:
        store.spawn(_run(store, cluster))


def _busy_state(cluster: JsonObject) -> str:
    return "updating" if cluster.get("state") in ("active", "updating", "unavailable") else "provisioning"


def _missing_roles_message(store: Store, cluster: JsonObject) -> str | None:
    machines = [machine for machine in store.machines_of(cluster["id"]) if not is_deleting(machine)]
    nodes = store.nodes_of(cluster["id"]) if RKE_CONFIG in cluster else []
    if all(
        any(node.get(role) for node in nodes)
        or any(label in machine["metadata"]["labels"] for machine in machines)
        for role, label in ROLE_LABELS.items()
    ):
        return None
    if RKE_CONFIG in cluster:
        return "waiting for etcd, controlplane and worker nodes to be registered"
    return "waiting for at least one control plane, etcd, and worker node to be registered"


def _run(store: Store, cluster: JsonObject) -> Iterator[None]:
    """Work on a cluster at each step, until it is active, is gone, or lacks a role."""
    cluster_id = cluster["id"]
    kube = store.kube_clusters.get(cluster_id) or _new_kube_cluster(store, cluster)
    upgrade = Upgrade(store, cluster, kube)
    while not cluster.get("removed"):
        if store.planner_delays[cluster_id]:
            store.planner_delays[cluster_id] -= 1
            yield
            continue
        missing_roles = _missing_roles_message(store, cluster)
        message = missing_roles or store.faults.stuck_message or _advance(store, cluster, kube, upgrade)
        _publish(store, cluster, kube, message)
        if not message or (missing_roles and not kube.hosts):
            break
        yield
    del store.planner_delays[cluster_id]


def _new_kube_cluster(store: Store, cluster: JsonObject) -> KubeCluster:
    def follow(host: Host) -> None:
        joining.sync_node(store, kube, host)
        if cluster["id"] not in store.planner_delays and _health_message(cluster, kube):
            reconcile(store, cluster["id"])

    kube = KubeCluster(
        store,
        lambda what, name: store.events.append((cluster["name"], what, name)),
        lambda host: store.schedule(lambda: follow(host)),
    )
    return kube


def _advance(store: Store, cluster: JsonObject, kube: KubeCluster, upgrade: Upgrade) -> str | None:
    """Do one step, in the order of Rancher's planner. Return what the cluster waits for, or None."""
    version = store.desired_version(cluster)
    is_rke1 = RKE_CONFIG in cluster
    # The API itself accepts any version.
    if not is_rke1 and not any(version in versions for versions in store.releases.values()):
        return "configuring nodes"
    is_built = cluster["id"] in store.kube_clusters
    if is_built:
        message = None if is_rke1 else snapshots.advance_creation(store, cluster, kube)
        if message:
            return message
        advance_restore = rke_backups.advance_restore if is_rke1 else snapshots.advance_restore
        message = advance_restore(store, cluster, kube)
        if message:
            upgrade.abandon()
            return message
        if not kube.has_quorum:
            return _DISCONNECTED
    node_count = len(kube.hosts)
    waiting = joining.start_new_nodes(store, cluster["id"], kube, version)
    if len(kube.hosts) > node_count:
        store.kube_clusters[cluster["id"]] = kube
        if not is_rke1:
            rke2.fill_drain_options(store.spec_of(cluster["id"])["rkeConfig"])
        return "configuring nodes"
    message = upgrade.advance()
    if waiting and not message:
        return f"configuring node(s) {waiting}: waiting for probes: kubelet"
    return message or _health_message(cluster, kube)


def _health_message(cluster: JsonObject, kube: KubeCluster) -> str | None:
    """Return why a cluster without work to do is not active. RKE1 does not mind a node that is down."""
    if not kube.is_available:
        return _DISCONNECTED
    unready = [host for host in kube.hosts.values() if not is_ready(kube.nodes[host.name])]
    if not unready or RKE_CONFIG in cluster:
        return None
    names = ",".join(host.display_name for host in unready[:3])
    return f"non-ready machine(s) {names}: Kubelet stopped posting node status."


def _publish(store: Store, cluster: JsonObject, kube: KubeCluster, message: str | None) -> None:
    """Show a step's outcome. An unchanged state is not written, so that it causes no conflicts."""
    servers = kube.hosts_with("controlPlane")
    if servers:
        version = kube.version_of(servers[0])
        cluster |= {"nodeCount": len(kube.hosts), "version": {"gitVersion": version}}
        if RKE_CONFIG in cluster:
            cluster |= {"driver": "rancherKubernetesEngine", "provider": "rke"}
        else:
            cluster["provider"] = "k3s" if "k3s" in version else "rke2"
    state = _busy_state(cluster) if message else "active"
    if message == _DISCONNECTED and state == "updating":
        state = "unavailable"
    if (cluster.get("state"), cluster.get("transitioningMessage")) != (state, message or ""):
        store.set_state(cluster, state, message or "")
