"""Apply new kubeadm settings to a running cluster, restarting only the components that they affect."""

from __future__ import annotations

import logging
from datetime import datetime, timezone
from typing import Any

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.config.safe_yaml import get_nested, parse_documents, parse_mapping
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io
from saltext_estate.core.plan import diff
from saltext_estate.core.plan.changes import Action, describe_change
from saltext_estate.core.plan.file_changes import ensure_file, read_or_empty
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup import snapshot_names
from saltext_estate.k8s_bringup.addons import manifests, object_record
from saltext_estate.k8s_bringup.cluster import control_plane, scheduling
from saltext_estate.k8s_bringup.host import services
from saltext_estate.k8s_bringup.host.context import Host
from saltext_estate.k8s_bringup.maintenance import etcd, snapshots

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
_OBJECT_NAMES_BY_ADDON = {"kube-proxy": ("kube-proxy",), "coredns": ("coredns", "system:coredns", "kube-dns")}
_ADDONS = tuple(_OBJECT_NAMES_BY_ADDON)
_TAINTS_PATH = ("InitConfiguration", "nodeRegistration", "taints")
_KUBE_PROXY_PATH = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy"


def converge(host: Host, recorder: Recorder) -> None:
    """Compare pillar's kubeadm documents with the recorded ones, and apply the difference."""
    documents = kubeadm_yaml.for_controller(host)
    version = kubeadm_cli.cluster_version(host)
    changes = kubeadm_yaml.differences(host.record.get("kubeadm", {}), documents)
    paths_needing_restart = [path for path in changes if not path.endswith(".certSANs")]
    components = _affected_components(host, documents, paths_needing_restart)
    log.debug("kubeadm settings that differ: %s; components to update: %s", list(changes), components)
    if components and host.has_peers and not host.is_rolling:
        recorder.warnings.append(
            f"New settings would restart {format_names(components)}. So that only one controller does that "
            "at a time, apply them with salt-run k8s_bringup.run, or with a saved plan."
        )
        return
    if components:
        kubeadm_version = kubeadm_cli.kubeadm_version()
        if kubeadm_cli.major_minor(kubeadm_version) != kubeadm_cli.major_minor(version):
            raise EstateError(
                f"kubeadm is {kubeadm_version} and the cluster {version}. Finish the upgrade first."
            )
    text = kubeadm_yaml.dump(documents, version)
    if changes or components:
        with kubeadm_cli.temporary_config(host, documents, version) as config_option:
            etcd_tag = static_pods.find_new_etcd_minor(host, config_option) if "etcd" in components else None
            if etcd_tag and not host.is_rolling:
                recorder.warnings.append(
                    f"New settings would upgrade etcd to {etcd_tag}, which cannot be undone. Apply them with "
                    "salt-run k8s_bringup.run, or with a saved plan."
                )
                return
            if etcd_tag:
                _prepare_etcd_upgrade(host, recorder, etcd_tag)
            _update_components(host, recorder, config_option, documents, components)
    apiserver_certificate.converge(host, recorder, documents)
    if changes:
        recorder.update(
            control_plane.KIND,
            control_plane.NAME,
            changes,
            lambda: _save_settings(host, documents, text),
            desired={"settings": documents},
            importing=not host.record.get("kubeadm"),
        )
    elif read_or_empty(kubeadm_cli.CONFIG_FILE) != text:
        ensure_file(recorder, kubeadm_cli.CONFIG_FILE, text, 0o600, show=False)


def _prepare_etcd_upgrade(host: Host, recorder: Recorder, tag: str) -> None:
    """Check every member's version, and take a snapshot. A run that was killed meanwhile has done both."""
    if rollback.is_unfinished(host, static_pods.manifest_path("etcd")):
        return
    problem = etcd.find_upgrade_problem(tag, etcd.read_versions(host))
    if problem:
        raise EstateError(problem)
    reason = "etcd-upgrade"
    attributes = {snapshots.KIND: describe_change(None, "taken")}
    recorder.create(
        snapshots.KIND,
        reason,
        attributes,
        lambda: snapshots.save(host, snapshot_names.make_name(reason), reason),
    )


def _save_settings(host: Host, documents: Documents, text: str) -> None:
    """Apply the registration taints, which belong to no component, and record the documents as in force."""
    old_taints = get_nested(host.record.get("kubeadm"), *_TAINTS_PATH) or []
    new_taints = get_nested(documents, *_TAINTS_PATH) or []
    if old_taints != new_taints:
        scheduling.replace_taints(host, old_taints, new_taints)
    file_io.write_atomic(kubeadm_cli.CONFIG_FILE, text.encode())
    host.record.put(kubeadm=documents)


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
    if not host.is_first_controller:
        unused |= set(_ADDONS)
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
    host: Host, recorder: Recorder, config_option: str, documents: Documents, components: list[str]
) -> None:
    if components and not recorder.dry_run and not host.record.get("reconfiguring"):
        etcd.require_restartable(host)
    if not recorder.dry_run:
        host.record.put(reconfiguring=components or None)
    pod_names = [name for name in components if name in STATIC_PODS]
    # The kubelet's test needs a working control plane, so pods that a killed run left broken come first.
    unfinished = [name for name in pod_names if rollback.is_unfinished(host, static_pods.manifest_path(name))]
    static_pods.converge(host, recorder, config_option, documents, unfinished)
    if "kubelet" in components:
        _update_kubelet(host, recorder, config_option, documents)
    remaining = [name for name in pod_names if name not in unfinished]
    static_pods.converge(host, recorder, config_option, documents, remaining)
    recorder.update(  # joining nodes and kubeadm upgrade read the settings from the cluster
        control_plane.KIND,
        control_plane.NAME,
        {"kubeadm-config": describe_change("as last uploaded", "uploaded")},
        lambda: kubeadm_cli.run(host, "init", "phase", "upload-config", "all", config_option),
        desired={"settings": documents},
    )
    for name in components:
        if name in _ADDONS:
            _update_addon(host, recorder, name, config_option, documents)
    if not recorder.dry_run:
        host.record.put(reconfiguring=None)


def _update_kubelet(host: Host, recorder: Recorder, config_option: str, documents: Documents) -> None:
    restart = recorder.describe(
        Action.UPDATE,
        services.KIND,
        "kubelet",
        kubelet.differences(host, config_option) or {"": describe_change("running", "restarted")},
        desired={**services.RESTARTED, "settings": documents},
        path=["kubelet"],
        disruptive=True,
    )
    canary = recorder.describe(
        Action.UPDATE,
        static_pods.KIND,
        "kube-scheduler",
        {"kube-scheduler pod": describe_change("running", "restarted, to test the kubelet")},
        disruptive=True,
    )
    recorder.apply_all([restart, canary], lambda: kubelet.reconfigure(host, config_option))


def _update_addon(
    host: Host, recorder: Recorder, name: str, config_option: str, documents: Documents
) -> None:
    """Roll an add-on out. kubeadm rewrites its objects, so later steps may have to change them again."""
    attributes = _kube_proxy_differences(host, config_option) if name == "kube-proxy" else {}
    recorder.update(
        "addon",
        name,
        attributes or {"": describe_change("running", "rolled out")},
        lambda: _roll_out_addon(host, name, config_option),
        desired={"settings": documents},
        path=[name],
        disruptive=True,
    )
    rewritten = [scheduling.COREDNS] if name == "coredns" else []
    rewritten += [
        item.display_name
        for item in manifests.load_objects(host)
        if item.content["metadata"]["name"] in _OBJECT_NAMES_BY_ADDON[name]
    ]
    for object_name in rewritten:
        recorder.defer(f"kubeadm first rewrites the objects of {name}.", object_record.KIND, object_name)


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


def _roll_out_addon(host: Host, name: str, config_option: str) -> None:
    kubeadm_cli.run(host, "init", "phase", "addon", name, config_option)
    if name == "kube-proxy":  # it reads its settings only when it starts
        annotations = {"kubectl.kubernetes.io/restartedAt": datetime.now(timezone.utc).isoformat()}
        patch = {"spec": {"template": {"metadata": {"annotations": annotations}}}}
        with host.connect_api() as api:
            host.retry_transient(lambda: api.patch(_KUBE_PROXY_PATH, patch))
