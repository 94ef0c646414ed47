"""Turns registered hosts into nodes, and keeps ``/v3/nodes`` in step with the Kubernetes nodes."""

from __future__ import annotations

from estate_lab.rancher import distributions
from estate_lab.rancher.downstream.kube import Host, KubeCluster
from estate_lab.rancher.downstream.workloads import is_deleting, is_ready
from estate_lab.rancher.store import ROLE_LABELS, Store
from estate_lab.rancher.wire import JsonObject, namespaced_name, random_name


def start_new_nodes(store: Store, cluster_id: str, kube: KubeCluster, version: str) -> str | None:
    """Start each registered host that can start. Return the name of one that cannot, or None."""
    waiting = None
    for machine in store.machines_of(cluster_id):
        if "host" not in machine or is_deleting(machine):
            continue
        if _can_start(store, kube, machine["host"]):
            _start_node(kube, _add_machine_node(store, machine, cluster_id), version, machine)
        else:
            waiting = machine["metadata"]["name"]
    for node in store.nodes_of(cluster_id):
        name = node["requestedHostname"]
        if node["state"] == "registering" and name in store.powered_off_hosts:
            waiting = name
        elif node["state"] == "registering":
            _start_node(kube, node, version, None)
        elif name in kube.hosts and kube.hosts[name].node_id == node["id"]:
            kube.hosts[name].roles = _roles_of(node)  # an RKE1 agent may register again with other roles
    return waiting


def _can_start(store: Store, kube: KubeCluster, host: JsonObject) -> bool:
    """Return whether a machine comes up. Under a name that is taken, its node password is rejected."""
    return (
        distributions.kubelet_accepts_labels(host["labels"])
        and host["name"] not in kube.hosts
        and host["name"] not in store.powered_off_hosts
    )


def _roles_of(node: JsonObject) -> set[str]:
    return {role for role in ROLE_LABELS if node.get(role)}


def _add_machine_node(store: Store, machine: JsonObject, cluster_id: str) -> JsonObject:
    """Give a machine its node in ``/v3``, and return that."""
    host = machine.pop("host")
    node = store.add_node(f"{cluster_id}:machine-{random_name(5)}", host)
    node["annotations"]["cluster.x-k8s.io/machine"] = machine["metadata"]["name"]
    node |= {role: label in machine["metadata"]["labels"] for role, label in ROLE_LABELS.items()}
    machine["status"] = {"phase": "Running", "nodeRef": {"kind": "Node", "name": host["name"]}}
    machine["metadata"]["state"] = {"name": "running", "transitioning": False, "message": ""}
    store.bump_resource_version(machine)
    return node


def _parse_taint(text: str) -> JsonObject:
    key_and_value, _, effect = text.rpartition(":")
    key, _, value = key_and_value.partition("=")
    return {"key": key, "effect": effect} | ({"value": value} if value else {})


def _start_node(kube: KubeCluster, node: JsonObject, version: str, machine: JsonObject | None) -> None:
    """Make a node active. Its labels and taints belong to the Kubernetes node, so they appear only now."""
    name = node["requestedHostname"]
    config = node["customConfig"]
    roles = _roles_of(node)
    role_labels = {f"node-role.kubernetes.io/{role.lower()}": "true" for role in sorted(roles)}
    # Rancher drops a taint that does not have exactly one equals sign.
    taints = [_parse_taint(taint) for taint in config["taints"] if taint.count("=") == 1]
    if "etcd" in roles and "worker" not in roles:
        taints.append(_parse_taint("node-role.kubernetes.io/etcd=true:NoExecute"))
    if "controlPlane" in roles and "worker" not in roles:
        taints.append(_parse_taint("node-role.kubernetes.io/controlplane=true:NoSchedule"))
    labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", **role_labels, **config["label"]}
    node |= {"nodeName": name, "hostname": name, "ipAddress": config["internalAddress"] or config["address"]}
    if taints:
        node["taints"] = taints
    host = Host(name, roles, node["id"], namespaced_name(machine) if machine else None)
    kube.add_node(host, version, labels, taints)
    _copy_node(kube.nodes[name], node)


def sync_node(store: Store, kube: KubeCluster, host: Host) -> None:
    """Copy the state of a Kubernetes node to its node in ``/v3``, and to its machine."""
    if kube.hosts.get(host.name) is not host:
        return
    kube_node = kube.nodes[host.name]
    if host.node_id in store.nodes:
        _copy_node(kube_node, store.nodes[host.node_id])
    machine = store.machines.get(host.machine_id or "")
    if not machine:
        return
    status = {
        "nodeInfo": dict(kube_node["status"]["nodeInfo"]),
        "conditions": [{"type": "NodeHealthy", "status": kube_node["status"]["conditions"][-1]["status"]}],
    }
    if machine["status"] | status != machine["status"]:
        machine["status"] |= status
        store.bump_resource_version(machine)


def _copy_node(kube_node: JsonObject, node: JsonObject) -> None:
    is_unschedulable = kube_node["spec"].get("unschedulable", False)
    conditions = [dict(condition) for condition in kube_node["status"]["conditions"]]
    node |= {
        "unschedulable": is_unschedulable,
        "labels": kube_node["metadata"]["labels"],
        "conditions": [{"type": "Registered", "status": "True"}, *conditions],
        "info": {"kubernetes": {"kubeletVersion": kube_node["status"]["nodeInfo"]["kubeletVersion"]}},
    }
    if node.get("removed"):
        return
    if is_ready(kube_node):
        state = "cordoned" if is_unschedulable else "active"
        node |= {"state": state, "transitioning": "no", "transitioningMessage": ""}
    else:
        message = conditions[-1]["message"]
        node |= {"state": "unavailable", "transitioning": "yes", "transitioningMessage": message}
