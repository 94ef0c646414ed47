"""Brings a running cluster to new kubeadm settings, touching only the parts that they concern."""

from __future__ import annotations

from datetime import datetime, timezone
from typing import Any

from saltext_estate.core.config.safe_yaml import get_nested, parse_documents, parse_mapping
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io
from saltext_estate.core.output.results import describe_change
from saltext_estate.core.plan import diff
from saltext_estate.core.plan.edits import Edits, text_of
from saltext_estate.k8s_bringup.cluster import control_plane, scheduling
from saltext_estate.k8s_bringup.host.context import Host

from . import apiserver_certificate, kubeadm_cli, kubeadm_yaml, kubelet, rollback, static_pods
from .kubeadm_yaml import Documents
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
    goal, version = kubeadm_yaml.for_controller(host), kubeadm_cli.cluster_version(host)
    found = kubeadm_yaml.differences(host.record.get("kubeadm", {}), goal)
    beyond_names = [path for path in found if not path.endswith(".certSANs")]
    parts = _parts(host, goal, beyond_names)
    if parts and kubeadm_cli.major_minor(own := kubeadm_cli.kubeadm_version()) != kubeadm_cli.major_minor(
        version
    ):
        raise EstateError(f"kubeadm is {own} and the cluster {version}. Finish the upgrade first.")
    text = kubeadm_yaml.dump(goal, version)
    if found or parts:
        with kubeadm_cli.temporary_config(host, text) as config:
            _apply(host, edits, config, goal, parts)
    apiserver_certificate.converge(host, edits, goal)
    old_taints = get_nested(host.record.get("kubeadm"), *_TAINTS) or []
    new_taints = get_nested(goal, *_TAINTS) or []
    if old_taints != new_taints and not edits.test:
        scheduling.replace_taints(host, old_taints, new_taints)
    if text_of(kubeadm_cli.CONFIG_FILE) != text and not found:
        edits.file(kubeadm_cli.CONFIG_FILE, text, 0o600, show=False)
    if found and not edits.test:
        file_io.write_atomic(kubeadm_cli.CONFIG_FILE, text.encode())
        host.record.put(kubeadm=goal)
    edits.changes.update(found)


def _parts(host: Host, goal: Documents, paths: list[str]) -> list[str]:
    """With those of a run that failed or was killed, which undoing the edit must also undo."""
    due = {part for part, starts in _CONCERNS.items() if any(path.startswith(starts) for path in paths)}
    due |= set(host.record.get("reconfiguring", ()))
    due |= set(COMPONENTS[1:]) if paths or _oidc_drifted(goal) else set()
    due |= {one for one in COMPONENTS if rollback.is_unfinished(host, static_pods.manifest_path(one))}
    unused = {"etcd"} if "external" in goal["ClusterConfiguration"]["etcd"] else set()
    unused |= {one for one in ("kube-proxy", "coredns") if kubeadm_yaml.skips_phase(goal, f"addon/{one}")}
    unused |= {
        one
        for one in COMPONENTS[1:]
        if kubeadm_yaml.skips_phase(goal, f"control-plane/{one[len('kube-') :]}")
    }
    return [part for part in ("kubelet", *COMPONENTS, "kube-proxy", "coredns") if part in due - unused]


def _oidc_drifted(goal: Documents) -> bool:
    wanted = {one["name"]: one["value"] for one in goal["ClusterConfiguration"]["apiServer"]["extraArgs"]}
    running = control_plane.pod_flags(control_plane.read_static_pod(control_plane.API_SERVER))
    return any(wanted.get(name) != running.get(name) for name in wanted | running if name.startswith("oidc-"))


def _apply(host: Host, edits: Edits, config: str, goal: Documents, parts: list[str]) -> None:
    if not edits.test:
        host.record.put(reconfiguring=parts or None)
    components = [part for part in parts if part in COMPONENTS]
    # The kubelet is judged by the control plane, so a pod that a killed run left broken is mended before it.
    unfinished = [
        component
        for component in components
        if rollback.is_unfinished(host, static_pods.manifest_path(component))
    ]
    static_pods.converge(host, edits, config, goal, unfinished)
    if "kubelet" in parts:
        changes = kubelet.differences(host, config)
        if not edits.test:
            kubelet.reconfigure(host, config)
        edits.changes["kubelet"] = changes or describe_change("running", "restarted")
        edits.changes["kube-scheduler pod"] = describe_change("running", "restarted, to test the kubelet")
    static_pods.converge(host, edits, config, goal, [part for part in components if part not in unfinished])
    if not edits.test:  # what nodes that join and kubeadm upgrade will read
        kubeadm_cli.run(host, "init", "phase", "upload-config", "all", config)
    for name in parts:
        if name in ("kube-proxy", "coredns"):
            changes = _kube_proxy_differences(host, config) if name == "kube-proxy" else {}
            if not edits.test:
                _add_on(host, name, config)
            edits.changes[name] = changes or describe_change("running", "rolled out")
    if not edits.test:
        host.record.put(reconfiguring=None)


def _kube_proxy_differences(host: Host, config: str) -> dict[str, Any]:
    """Return what changes in kube-proxy's configuration, which kubeadm replaces whole."""

    def settings(config_map: Any) -> dict[str, Any]:
        return parse_mapping(
            get_nested(config_map, "data", "config.conf") or "", "kube-proxy's configuration"
        )

    printed = kubeadm_cli.run_for_output(
        host, "init", "phase", "addon", "kube-proxy", config, "--print-manifest"
    )
    new = next(item for item in parse_documents(printed, "kubeadm's output") if item["kind"] == "ConfigMap")
    with host.connect_api() as api:
        old = host.retry_transient(lambda: api.find(new, None))
    return diff.compare(settings(old), settings(new))


def _add_on(host: Host, name: str, config: str) -> None:
    kubeadm_cli.run(host, "init", "phase", "addon", name, config)
    if name == "kube-proxy":  # it reads its settings only as it starts
        stamp = {"kubectl.kubernetes.io/restartedAt": datetime.now(timezone.utc).isoformat()}
        with host.connect_api() as api:
            body = {"spec": {"template": {"metadata": {"annotations": stamp}}}}
            host.retry_transient(lambda: api.patch(_KUBE_PROXY, body))
