"""Control where pods may run: CoreDNS placement, node labels and the controller's taints."""

from __future__ import annotations

from typing import Any

from saltext_estate.core.net import kube, node_labels
from saltext_estate.core.plan.edits import Edits
from saltext_estate.k8s_bringup.config import extra_args, kubelet_labels
from saltext_estate.k8s_bringup.host.context import Host

from . import control_plane

_CONTROL_PLANE_ROLE = "node-role.kubernetes.io/control-plane"
_ROLE_TAINT_KEYS = (_CONTROL_PLANE_ROLE, "node-role.kubernetes.io/master")
_COREDNS_PATH = "/apis/apps/v1/namespaces/kube-system/deployments/coredns"


def _coredns_placement(is_simplex: bool) -> dict[str, Any]:
    """Return the fields of the CoreDNS Deployment that place its pods."""
    # Server-side apply replaces a node selector as a whole, so kubeadm's own label is repeated.
    pod_spec: dict[str, Any] = {"nodeSelector": {"kubernetes.io/os": "linux"}}
    if not is_simplex:
        dns_pods = {"matchExpressions": [{"key": "k8s-app", "operator": "In", "values": ["kube-dns"]}]}
        rules = [{"labelSelector": dns_pods, "topologyKey": "kubernetes.io/hostname"}]
        pod_spec["nodeSelector"][_CONTROL_PLANE_ROLE] = ""
        pod_spec["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": rules}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "coredns", "namespace": "kube-system"},
        "spec": {"replicas": 1 if is_simplex else 2, "template": {"spec": pod_spec}},
    }


def place_coredns(host: Host, edits: Edits) -> str | None:
    """Run one CoreDNS pod in simplex, or else two on different controllers."""
    deployment = _coredns_placement(host.config.system_mode == "simplex")
    if edits.test and control_plane.will_be_created(host):
        edits.do(kube.display_name(deployment), None, f"for {host.config.system_mode}")
        return None
    with host.connect_api() as api:
        if host.retry_transient(lambda: api.get(_COREDNS_PATH)) is None:
            return "This cluster has no CoreDNS from kubeadm."
        changes = host.retry_transient(lambda: api.apply(deployment, edits.test))
        if changes:
            edits.changes[kube.display_name(deployment)] = changes
    return None


def label_controller(host: Host, edits: Edits) -> None:
    """Give the controller's node the labels that ``InitConfiguration`` declares."""
    declared = extra_args.declared_node_labels(host.config.kubeadm_config, "InitConfiguration")
    name = control_plane.declared_identity(host)["node_name"]
    if edits.test and control_plane.will_be_created(host):
        restricted = node_labels.restricted_labels(declared)  # the kubelet will register with the others
        changes = kubelet_labels.differences(kubelet_labels.NEW_NODE, restricted)
    else:
        changes = label_node(host, name, declared, edits.test)
    if changes:
        edits.changes[f"labels of {name}"] = changes


def label_node(host: Host, name: str, declared: kubelet_labels.Labels, test: bool) -> dict[str, Any]:
    """Set a node's labels as the administrator, remove those that left pillar, and return the changes."""
    path = f"/api/v1/nodes/{name}"
    with host.connect_api() as api:
        current = kubelet_labels.read_from_node(host.retry_transient(lambda: api.request("GET", path)))
        patch = kubelet_labels.build_patch(current, declared)
        if patch and not test:
            host.retry_transient(lambda: api.patch(path, patch))
    return kubelet_labels.differences(current, declared)


def replace_taints(host: Host, old: list[dict[str, str]], new: list[dict[str, str]]) -> None:
    """Replace the controller's registration taints, which kubeadm sets only once. Other taints stay."""
    path = f"/api/v1/nodes/{control_plane.declared_identity(host)['node_name']}"
    replaced = {
        (taint.get("key"), taint.get("effect"))
        for taint in (*old, *new)
        if taint.get("key") not in _ROLE_TAINT_KEYS
    }

    def replace() -> None:
        node = api.request("GET", path)
        taints = [
            taint
            for taint in node["spec"].get("taints", ())
            if (taint.get("key"), taint.get("effect")) not in replaced
        ]
        taints += [taint for taint in new if taint.get("key") not in _ROLE_TAINT_KEYS]
        api.patch(path, _taints_patch(node, taints))

    with host.connect_api() as api:
        host.retry_transient(replace)


def manage_taint(host: Host, edits: Edits) -> None:
    """Remove the control plane's taint from the controller, or add it if pods may not run there."""
    name = control_plane.declared_identity(host)["node_name"]
    is_schedulable = host.config.schedule_on_controller
    if edits.test and control_plane.will_be_created(host):
        if is_schedulable:
            edits.do(f"taints of {name}", [_CONTROL_PLANE_ROLE], [])
        return
    with host.connect_api() as api:
        host.retry_transient(lambda: _set_role_taint(api, edits, name, is_schedulable))


def _set_role_taint(api: kube.KubeClient, edits: Edits, name: str, is_schedulable: bool) -> None:
    path = f"/api/v1/nodes/{name}"
    node = api.request("GET", path)
    old_taints = node["spec"].get("taints", [])
    old_keys = [taint["key"] for taint in old_taints if taint["key"] in _ROLE_TAINT_KEYS]
    is_tainted = bool(old_keys)
    if is_tainted != is_schedulable:  # already as declared
        return
    new_keys = [] if is_schedulable else [_CONTROL_PLANE_ROLE]
    new_taints = [taint for taint in old_taints if taint["key"] not in _ROLE_TAINT_KEYS]
    new_taints += [{"key": key, "effect": "NoSchedule"} for key in new_keys]
    patch = _taints_patch(node, new_taints)
    edits.do(f"taints of {name}", old_keys, new_keys, lambda: api.patch(path, patch))


def _taints_patch(node: kube.KubeObject, taints: list[dict[str, str]]) -> dict[str, Any]:
    """Return a patch that sets a node's taints. The server refuses it if the node changed after reading."""
    return {"metadata": {"resourceVersion": node["metadata"]["resourceVersion"]}, "spec": {"taints": taints}}
