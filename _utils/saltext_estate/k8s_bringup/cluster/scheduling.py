"""Control where pods may run: CoreDNS placement, and the controller's labels and taints."""

from __future__ import annotations

from typing import Any

from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.net import kube, node_labels
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup.addons import manifests, object_record
from saltext_estate.k8s_bringup.config import extra_args, kubelet_labels
from saltext_estate.k8s_bringup.host.context import Host

from . import control_plane, nodes

COREDNS = "Deployment kube-system/coredns"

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


def place_coredns(host: Host, recorder: Recorder) -> str | None:
    """Run one CoreDNS pod in simplex, or else two on different controllers."""
    deployment = _coredns_placement(host.config.system_mode == "simplex")
    if recorder.dry_run and control_plane.will_be_created(host):
        attributes = {"": describe_change(None, f"for {host.config.system_mode}")}
        recorder.update(object_record.KIND, COREDNS, attributes)
        recorder.defer("kubeadm has not created CoreDNS yet.", object_record.KIND, COREDNS)
        return None
    with host.connect_api() as api:
        if host.retry_transient(lambda: api.get(_COREDNS_PATH)) is None:
            return "This cluster has no CoreDNS from kubeadm."
        manifests.apply_object(host, recorder, api, manifests.DeclaredObject(deployment, None))
    return None


def label_controller(host: Host, recorder: Recorder) -> None:
    """Give the controller's node the labels that ``InitConfiguration`` declares."""
    declared = extra_args.declared_node_labels(host.config.kubeadm_config, "InitConfiguration")
    name = control_plane.declared_identity(host)["node_name"]
    if recorder.dry_run and control_plane.will_be_created(host):
        restricted = node_labels.restricted_labels(declared)  # the kubelet will register with the others
        recorder.apply_all(nodes.describe_labels(recorder, name, kubelet_labels.NEW_NODE, restricted))
        return
    with host.connect_api() as api:
        record = host.open_ownership(recorder.dry_run)
        nodes.converge(host, recorder, api, record, nodes.DeclaredNode(name, declared))


def replace_taints(host: Host, old: list[dict[str, str]], new: list[dict[str, str]]) -> None:
    """Replace the controller's registration taints, which kubeadm sets only once. Other taints stay."""
    path = nodes.path_of(control_plane.declared_identity(host)["node_name"])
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
        api.patch(path, nodes.build_taints_patch(node, taints))

    with host.connect_api() as api:
        host.retry_transient(replace)


def manage_taint(host: Host, recorder: Recorder) -> None:
    """Remove the control plane's taint from the controller, or add it if pods may not run there."""
    name = control_plane.declared_identity(host)["node_name"]
    is_schedulable = host.config.schedule_on_controller
    if recorder.dry_run and control_plane.will_be_created(host):
        old_keys = _role_taints_of_new_controller(host)
        if bool(old_keys) == is_schedulable:
            new_keys = [] if is_schedulable else [_CONTROL_PLANE_ROLE]
            recorder.update(nodes.KIND, name, {f"taints of {name}": describe_change(old_keys, new_keys)})
        return
    with host.connect_api() as api:
        host.retry_transient(lambda: _set_role_taint(api, recorder, name, is_schedulable))


def _role_taints_of_new_controller(host: Host) -> list[str]:
    """Return the keys of the control plane's taints that ``kubeadm init`` will set."""
    init_config = host.config.kubeadm_config.get("InitConfiguration", {})
    if "mark-control-plane" in (init_config.get("skipPhases") or ()):
        return []
    taints = get_nested(init_config, "nodeRegistration", "taints")
    if taints is None:
        return [_CONTROL_PLANE_ROLE]
    return [taint["key"] for taint in taints if taint.get("key") in _ROLE_TAINT_KEYS]


def _set_role_taint(api: kube.KubeClient, recorder: Recorder, name: str, is_schedulable: bool) -> None:
    path = nodes.path_of(name)
    node = api.request("GET", path)
    old_taints = node["spec"].get("taints", [])
    old_keys = [taint["key"] for taint in old_taints if taint["key"] in _ROLE_TAINT_KEYS]
    is_tainted = bool(old_keys)
    if is_tainted != is_schedulable:  # already as declared
        return
    new_keys = [] if is_schedulable else [_CONTROL_PLANE_ROLE]
    new_taints = [taint for taint in old_taints if taint["key"] not in _ROLE_TAINT_KEYS]
    new_taints += [{"key": key, "effect": "NoSchedule"} for key in new_keys]
    patch = nodes.build_taints_patch(node, new_taints)
    attributes = {f"taints of {name}": describe_change(old_keys, new_keys)}
    recorder.update(nodes.KIND, name, attributes, lambda: api.patch(path, patch))
