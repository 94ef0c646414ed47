"""Brings a running cluster to new kubeadm settings, touching only the parts that they concern."""

from __future__ import annotations

from datetime import datetime, timezone
from typing import Any

from ...core import diff, files
from ...core.documents import at, parse, parse_all
from ...core.edits import Edits, text_of
from ...core.errors import EstateError
from ...core.results import change
from .. import cluster, scheduling
from ..host import Host
from . import certificate, documents, kubelet, program, static_pods, undo
from .documents import Documents
from .reset import COMPONENTS

_CLUSTER = "ClusterConfiguration."
_PATCHES, _IMAGES = "InitConfiguration.patches", f"{_CLUSTER}imageRepository"
# What each part is made from. The control plane's pods are compared whole.
_CONCERNS = {
    "kubelet": ("KubeletConfiguration", "InitConfiguration.nodeRegistration.kubeletExtraArgs", _PATCHES),
    "etcd": (f"{_CLUSTER}etcd", _IMAGES, _PATCHES),
    "kube-proxy": ("KubeProxyConfiguration", f"{_CLUSTER}proxy", _IMAGES),
    "coredns": (f"{_CLUSTER}dns", _IMAGES),
}
_TAINTS = ("InitConfiguration", "nodeRegistration", "taints")
_KUBE_PROXY = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy"


def converge(host: Host, edits: Edits) -> None:
    goal, version = documents.controller(host), program.version(host)
    found = documents.differences(host.record.get("kubeadm", {}), goal)
    beyond_names = [path for path in found if not path.endswith(".certSANs")]
    parts = _parts(host, goal, beyond_names)
    if parts and program.minor(own := program.own_version()) != program.minor(version):
        raise EstateError(f"kubeadm is {own} and the cluster {version}. Finish the upgrade first.")
    text = documents.text(goal, version)
    if found or parts:
        with program.draft(host, text) as config:
            _apply(host, edits, config, goal, parts)
    certificate.converge(host, edits, goal)
    old_taints = at(host.record.get("kubeadm"), *_TAINTS) or []
    new_taints = at(goal, *_TAINTS) or []
    if old_taints != new_taints and not edits.test:
        scheduling.replace_taints(host, old_taints, new_taints)
    if text_of(program.CONFIG) != text and not found:
        edits.file(program.CONFIG, text, 0o600, show=False)
    if found and not edits.test:
        files.write_atomic(program.CONFIG, text.encode())
        host.record.put(kubeadm=goal)
    edits.changes.update(found)


def _parts(host: Host, goal: Documents, paths: list[str]) -> list[str]:
    """With those of a run that failed or was killed, which undoing the edit must also undo."""
    due = {part for part, starts in _CONCERNS.items() if any(path.startswith(starts) for path in paths)}
    due |= set(host.record.get("reconfiguring", ()))
    due |= set(COMPONENTS[1:]) if paths or _oidc_drifted(goal) else set()
    due |= {one for one in COMPONENTS if undo.is_open(host, static_pods.path_of(one))}
    unused = {"etcd"} if "external" in goal["ClusterConfiguration"]["etcd"] else set()
    unused |= {one for one in ("kube-proxy", "coredns") if documents.skips(goal, f"addon/{one}")}
    unused |= {one for one in COMPONENTS[1:] if documents.skips(goal, f"control-plane/{one[len('kube-') :]}")}
    return [part for part in ("kubelet", *COMPONENTS, "kube-proxy", "coredns") if part in due - unused]


def _oidc_drifted(goal: Documents) -> bool:
    wanted = {one["name"]: one["value"] for one in goal["ClusterConfiguration"]["apiServer"]["extraArgs"]}
    running = cluster.flags(cluster.manifest(cluster.API_SERVER))
    return any(wanted.get(name) != running.get(name) for name in wanted | running if name.startswith("oidc-"))


def _apply(host: Host, edits: Edits, config: str, goal: Documents, parts: list[str]) -> None:
    if not edits.test:
        host.record.put(reconfiguring=parts or None)
    components = [part for part in parts if part in COMPONENTS]
    # The kubelet is judged by the control plane, so a pod that a killed run left broken is mended before it.
    unfinished = [component for component in components if undo.is_open(host, static_pods.path_of(component))]
    static_pods.converge(host, edits, config, goal, unfinished)
    if "kubelet" in parts:
        changes = kubelet.differences(host, config)
        if not edits.test:
            kubelet.reconfigure(host, config)
        edits.changes["kubelet"] = changes or change("running", "restarted")
        edits.changes["kube-scheduler pod"] = change("running", "restarted, to test the kubelet")
    static_pods.converge(host, edits, config, goal, [part for part in components if part not in unfinished])
    if not edits.test:  # what nodes that join and kubeadm upgrade will read
        program.run(host, "init", "phase", "upload-config", "all", config)
    for name in parts:
        if name in ("kube-proxy", "coredns"):
            changes = _kube_proxy_differences(host, config) if name == "kube-proxy" else {}
            if not edits.test:
                _add_on(host, name, config)
            edits.changes[name] = changes or change("running", "rolled out")
    if not edits.test:
        host.record.put(reconfiguring=None)


def _kube_proxy_differences(host: Host, config: str) -> dict[str, Any]:
    """Return what changes in kube-proxy's configuration, which kubeadm replaces whole."""

    def settings(config_map: Any) -> dict[str, Any]:
        return parse(at(config_map, "data", "config.conf") or "", "kube-proxy's configuration")

    printed = program.output(host, "init", "phase", "addon", "kube-proxy", config, "--print-manifest")
    new = next(item for item in parse_all(printed, "kubeadm's output") if item["kind"] == "ConfigMap")
    with host.api() as api:
        old = host.patiently(lambda: api.find(new, None))
    return diff.differences(settings(old), settings(new))


def _add_on(host: Host, name: str, config: str) -> None:
    program.run(host, "init", "phase", "addon", name, config)
    if name == "kube-proxy":  # it reads its settings only as it starts
        stamp = {"kubectl.kubernetes.io/restartedAt": datetime.now(timezone.utc).isoformat()}
        with host.api() as api:
            body = {"spec": {"template": {"metadata": {"annotations": stamp}}}}
            host.patiently(lambda: api.patch(_KUBE_PROXY, body))
