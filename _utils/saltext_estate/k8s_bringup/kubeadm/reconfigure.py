"""Apply new kubeadm settings to a running cluster, restarting only the components that they affect."""

from __future__ import annotations

import logging
from datetime import datetime, timezone
from typing import Any

from saltext_estate.core.config.safe_yaml import get_nested, parse_documents, parse_mapping
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io
from saltext_estate.core.plan import diff
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.edits import Edits, text_of
from saltext_estate.k8s_bringup.cluster import control_plane, scheduling
from saltext_estate.k8s_bringup.host.context import Host

from . import apiserver_certificate, kubeadm_cli, kubeadm_yaml, kubelet, rollback, static_pods
from .kubeadm_yaml import Documents
from .reset import STATIC_PODS

log = logging.getLogger(__name__)

_PATCHES = "InitConfiguration.patches"
_IMAGE_REPOSITORY = "ClusterConfiguration.imageRepository"
# The settings that affect each component. The pods of _KUBE_PODS are compared in full instead.
_SETTINGS_BY_COMPONENT = {
    "kubelet": ("KubeletConfiguration", "InitConfiguration.nodeRegistration.kubeletExtraArgs", _PATCHES),
    "etcd": ("ClusterConfiguration.etcd", _IMAGE_REPOSITORY, _PATCHES),
    "kube-proxy": ("KubeProxyConfiguration", "ClusterConfiguration.proxy", _IMAGE_REPOSITORY),
    "coredns": ("ClusterConfiguration.dns", _IMAGE_REPOSITORY),
}
_KUBE_PODS = STATIC_PODS[1:]  # all but etcd
_ADDONS = ("kube-proxy", "coredns")
_TAINTS_PATH = ("InitConfiguration", "nodeRegistration", "taints")
_KUBE_PROXY_PATH = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy"


def converge(host: Host, edits: Edits) -> None:
    """Compare pillar's kubeadm documents with the recorded ones, and apply the difference."""
    documents = kubeadm_yaml.for_controller(host)
    version = kubeadm_cli.cluster_version(host)
    changes = kubeadm_yaml.differences(host.record.get("kubeadm", {}), documents)
    paths_needing_restart = [path for path in changes if not path.endswith(".certSANs")]
    components = _affected_components(host, documents, paths_needing_restart)
    log.debug("kubeadm settings that differ: %s; components to update: %s", list(changes), components)
    if components:
        kubeadm_version = kubeadm_cli.kubeadm_version()
        if kubeadm_cli.major_minor(kubeadm_version) != kubeadm_cli.major_minor(version):
            raise EstateError(
                f"kubeadm is {kubeadm_version} and the cluster {version}. Finish the upgrade first."
            )
    text = kubeadm_yaml.dump(documents, version)
    if changes or components:
        with kubeadm_cli.temporary_config(host, text) as config_option:
            _update_components(host, edits, config_option, documents, components)
    apiserver_certificate.converge(host, edits, documents)
    old_taints = get_nested(host.record.get("kubeadm"), *_TAINTS_PATH) or []
    new_taints = get_nested(documents, *_TAINTS_PATH) or []
    if old_taints != new_taints and not edits.test:
        scheduling.replace_taints(host, old_taints, new_taints)
    if text_of(kubeadm_cli.CONFIG_FILE) != text and not changes:
        edits.file(kubeadm_cli.CONFIG_FILE, text, 0o600, show=False)
    if changes and not edits.test:
        file_io.write_atomic(kubeadm_cli.CONFIG_FILE, text.encode())
        host.record.put(kubeadm=documents)
    edits.changes.update(changes)


def _affected_components(host: Host, documents: Documents, changed_paths: list[str]) -> list[str]:
    """
    Return the components to update, in order.

    Those of a failed or killed run are included, so that reverting pillar also reverts them.
    """
    affected = {
        component
        for component, prefixes in _SETTINGS_BY_COMPONENT.items()
        if any(path.startswith(prefixes) for path in changed_paths)
    }
    affected |= set(host.record.get("reconfiguring", ()))
    if changed_paths or _oidc_drifted(documents):
        affected |= set(_KUBE_PODS)
    affected |= {
        name for name in STATIC_PODS if rollback.is_unfinished(host, static_pods.manifest_path(name))
    }
    unused = {"etcd"} if "external" in documents["ClusterConfiguration"]["etcd"] else set()
    unused |= {name for name in _ADDONS if kubeadm_yaml.skips_phase(documents, f"addon/{name}")}
    unused |= {
        name
        for name in _KUBE_PODS
        if kubeadm_yaml.skips_phase(documents, f"control-plane/{name.removeprefix('kube-')}")
    }
    return [name for name in ("kubelet", *STATIC_PODS, *_ADDONS) if name in affected - unused]


def _oidc_drifted(documents: Documents) -> bool:
    """Return whether the running API server's OIDC flags differ from the documents."""
    arguments = documents["ClusterConfiguration"]["apiServer"]["extraArgs"]
    declared = {argument["name"]: argument["value"] for argument in arguments}
    running = control_plane.pod_flags(control_plane.read_static_pod(control_plane.API_SERVER))
    return any(
        declared.get(name) != running.get(name) for name in declared | running if name.startswith("oidc-")
    )


def _update_components(
    host: Host, edits: Edits, config_option: str, documents: Documents, components: list[str]
) -> None:
    if not edits.test:
        host.record.put(reconfiguring=components or None)
    pod_names = [name for name in components if name in STATIC_PODS]
    # The kubelet's test needs a working control plane, so pods that a killed run left broken come first.
    unfinished = [name for name in pod_names if rollback.is_unfinished(host, static_pods.manifest_path(name))]
    static_pods.converge(host, edits, config_option, documents, unfinished)
    if "kubelet" in components:
        changes = kubelet.differences(host, config_option)
        if not edits.test:
            kubelet.reconfigure(host, config_option)
        edits.changes["kubelet"] = changes or describe_change("running", "restarted")
        edits.changes["kube-scheduler pod"] = describe_change("running", "restarted, to test the kubelet")
    remaining = [name for name in pod_names if name not in unfinished]
    static_pods.converge(host, edits, config_option, documents, remaining)
    if not edits.test:  # joining nodes and kubeadm upgrade read the settings from the cluster
        kubeadm_cli.run(host, "init", "phase", "upload-config", "all", config_option)
    for name in components:
        if name in _ADDONS:
            changes = _kube_proxy_differences(host, config_option) if name == "kube-proxy" else {}
            if not edits.test:
                _update_addon(host, name, config_option)
            edits.changes[name] = changes or describe_change("running", "rolled out")
    if not edits.test:
        host.record.put(reconfiguring=None)


def _kube_proxy_differences(host: Host, config_option: str) -> dict[str, Any]:
    """Return what changes in kube-proxy's configuration, which kubeadm replaces entirely."""

    def parse_settings(config_map: Any) -> dict[str, Any]:
        text = get_nested(config_map, "data", "config.conf") or ""
        return parse_mapping(text, "kube-proxy's configuration")

    manifest = kubeadm_cli.run_for_output(
        host, "init", "phase", "addon", "kube-proxy", config_option, "--print-manifest"
    )
    new = next(item for item in parse_documents(manifest, "kubeadm's output") if item["kind"] == "ConfigMap")
    with host.connect_api() as api:
        old = host.retry_transient(lambda: api.find(new, None))
    return diff.compare(parse_settings(old), parse_settings(new))


def _update_addon(host: Host, name: str, config_option: str) -> None:
    kubeadm_cli.run(host, "init", "phase", "addon", name, config_option)
    if name == "kube-proxy":  # it reads its settings only when it starts
        annotations = {"kubectl.kubernetes.io/restartedAt": datetime.now(timezone.utc).isoformat()}
        patch = {"spec": {"template": {"metadata": {"annotations": annotations}}}}
        with host.connect_api() as api:
            host.retry_transient(lambda: api.patch(_KUBE_PROXY_PATH, patch))
