"""Where CoreDNS and ordinary pods may run."""

from __future__ import annotations

from typing import Any

from ..core import kube, node_labels
from ..core.edits import Edits
from . import cluster, labels
from .host import Host
from .kubeadm import arguments

_ROLE = "node-role.kubernetes.io/control-plane"
_TAINTS = (_ROLE, "node-role.kubernetes.io/master")
_COREDNS = "/apis/apps/v1/namespaces/kube-system/deployments/coredns"


def _coredns(simplex: bool) -> dict[str, Any]:
    """Server-side apply takes a node selector as a whole, so kubeadm's own label is repeated."""
    pod: dict[str, Any] = {"nodeSelector": {"kubernetes.io/os": "linux"}}
    if not simplex:
        others = {"matchExpressions": [{"key": "k8s-app", "operator": "In", "values": ["kube-dns"]}]}
        apart = [{"labelSelector": others, "topologyKey": "kubernetes.io/hostname"}]
        pod["nodeSelector"][_ROLE] = ""
        pod["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "coredns", "namespace": "kube-system"},
        "spec": {"replicas": 1 if simplex else 2, "template": {"spec": pod}},
    }


def coredns(host: Host, edits: Edits) -> str | None:
    goal = _coredns(host.wanted.system_mode == "simplex")
    if edits.test and cluster.is_to_come(host):
        edits.do(kube.label(goal), None, f"for {host.wanted.system_mode}")
        return None
    with host.api() as api:
        if host.patiently(lambda: api.get(_COREDNS)) is None:
            return "This cluster has no CoreDNS of kubeadm's."
        if found := host.patiently(lambda: api.apply(goal, edits.test)):
            edits.changes[kube.label(goal)] = found
    return None


def controller_labels(host: Host, edits: Edits) -> None:
    declared = arguments.node_labels(host.wanted.kubeadm_config, "InitConfiguration")
    name = cluster.declared(host)["node_name"]
    if edits.test and cluster.is_to_come(host):
        restricted = node_labels.restricted(declared)
        changes = labels.differences(labels.NEW_NODE, restricted)
    else:
        changes = label_node(host, name, declared, edits.test)
    if changes:
        edits.changes[f"labels of {name}"] = changes


def label_node(host: Host, name: str, declared: labels.Labels, test: bool) -> dict[str, Any]:
    """Give a node its labels as the administrator, remove those that left pillar, and return the changes."""
    path = f"/api/v1/nodes/{name}"
    with host.api() as api:
        current = labels.of_node(host.patiently(lambda: api.request("GET", path)))
        patch = labels.patch(current, declared)
        if patch and not test:
            host.patiently(lambda: api.patch(path, patch))
    return labels.differences(current, declared)


def replace_taints(host: Host, old: list[dict[str, str]], new: list[dict[str, str]]) -> None:
    """Give the controller new registration taints, which kubeadm sets only as it builds. Others stay."""
    path = f"/api/v1/nodes/{cluster.declared(host)['node_name']}"
    replaced = {
        (taint.get("key"), taint.get("effect")) for taint in (*old, *new) if taint.get("key") not in _TAINTS
    }

    def replace() -> None:
        node = api.request("GET", path)
        taints = [
            taint
            for taint in node["spec"].get("taints", ())
            if (taint.get("key"), taint.get("effect")) not in replaced
        ]
        taints += [taint for taint in new if taint.get("key") not in _TAINTS]
        version = node["metadata"]["resourceVersion"]
        api.patch(path, {"metadata": {"resourceVersion": version}, "spec": {"taints": taints}})

    with host.api() as api:
        host.patiently(replace)


def taint(host: Host, edits: Edits) -> None:
    name, is_open = cluster.declared(host)["node_name"], host.wanted.schedule_on_controller
    if edits.test and cluster.is_to_come(host):
        if is_open:
            edits.do(f"taints of {name}", [_ROLE], [])
        return
    with host.api() as api:
        host.patiently(lambda: _taint(api, edits, name, is_open))


def _taint(api: kube.Kube, edits: Edits, name: str, is_open: bool) -> None:
    path = f"/api/v1/nodes/{name}"
    node = api.request("GET", path)
    taints = node["spec"].get("taints", [])
    old = [one["key"] for one in taints if one["key"] in _TAINTS]
    if bool(old) != is_open:
        return
    new = [] if is_open else [_ROLE]
    goal = [one for one in taints if one["key"] not in _TAINTS]
    goal += [{"key": key, "effect": "NoSchedule"} for key in new]
    # With the version, the server refuses this if the list has changed since it was read.
    body = {"metadata": {"resourceVersion": node["metadata"]["resourceVersion"]}, "spec": {"taints": goal}}
    edits.do(f"taints of {name}", old, new, lambda: api.patch(path, body))
