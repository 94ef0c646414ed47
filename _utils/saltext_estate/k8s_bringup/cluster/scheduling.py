"""Where CoreDNS and ordinary pods may run."""

from __future__ import annotations

from typing import Any

from saltext_estate.core.net import kube, node_labels
from saltext_estate.core.plan.edits import Edits
from saltext_estate.k8s_bringup.config import extra_args, kubelet_labels
from saltext_estate.k8s_bringup.host.context import Host

from . import control_plane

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


def place_coredns(host: Host, edits: Edits) -> str | None:
    goal = _coredns(host.config.system_mode == "simplex")
    if edits.test and control_plane.will_be_created(host):
        edits.do(kube.display_name(goal), None, f"for {host.config.system_mode}")
        return None
    with host.connect_api() as api:
        if host.retry_transient(lambda: api.get(_COREDNS)) is None:
            return "This cluster has no CoreDNS of kubeadm's."
        if found := host.retry_transient(lambda: api.apply(goal, edits.test)):
            edits.changes[kube.display_name(goal)] = found
    return None


def label_controller(host: Host, edits: Edits) -> None:
    declared = extra_args.declared_node_labels(host.config.kubeadm_config, "InitConfiguration")
    name = control_plane.declared_identity(host)["node_name"]
    if edits.test and control_plane.will_be_created(host):
        restricted = node_labels.restricted_labels(declared)
        changes = kubelet_labels.differences(kubelet_labels.NEW_NODE, restricted)
    else:
        changes = label_node(host, name, declared, edits.test)
    if changes:
        edits.changes[f"labels of {name}"] = changes


def label_node(host: Host, name: str, declared: kubelet_labels.Labels, test: bool) -> dict[str, Any]:
    """Give a node its labels as the administrator, remove those that left pillar, and return the changes."""
    path = f"/api/v1/nodes/{name}"
    with host.connect_api() as api:
        current = kubelet_labels.read_from_node(host.retry_transient(lambda: api.request("GET", path)))
        patch = kubelet_labels.build_patch(current, declared)
        if patch and not test:
            host.retry_transient(lambda: api.patch(path, patch))
    return kubelet_labels.differences(current, declared)


def replace_taints(host: Host, old: list[dict[str, str]], new: list[dict[str, str]]) -> None:
    """Give the controller new registration taints, which kubeadm sets only as it builds. Others stay."""
    path = f"/api/v1/nodes/{control_plane.declared_identity(host)['node_name']}"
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

    with host.connect_api() as api:
        host.retry_transient(replace)


def manage_taint(host: Host, edits: Edits) -> None:
    name, is_open = control_plane.declared_identity(host)["node_name"], host.config.schedule_on_controller
    if edits.test and control_plane.will_be_created(host):
        if is_open:
            edits.do(f"taints of {name}", [_ROLE], [])
        return
    with host.connect_api() as api:
        host.retry_transient(lambda: _taint(api, edits, name, is_open))


def _taint(api: kube.KubeClient, edits: Edits, name: str, is_open: bool) -> None:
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
