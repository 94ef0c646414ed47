"""kubeadm's configuration, in ``v1beta4``."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import yaml

from saltext_estate.core import redaction
from saltext_estate.core.plan import diff
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.config import extra_args, kubelet_labels
from saltext_estate.k8s_bringup.host import runtime
from saltext_estate.k8s_bringup.host.context import Host

Documents = dict[str, dict[str, Any]]  # by kind

_VERSIONS = {
    "KubeletConfiguration": "kubelet.config.k8s.io/v1beta1",
    "KubeProxyConfiguration": "kubeproxy.config.k8s.io/v1alpha1",
}


def oidc_flags(host: Host) -> dict[str, str]:
    oidc = host.config.apiserver_oidc
    given = oidc.model_dump() if oidc else {}
    return {f"oidc-{key.replace('_', '-')}": value for key, value in given.items()}


def _registration(host: Host, name: str, address: str | None) -> dict[str, Any]:
    return {"name": name, "criSocket": runtime.cri_socket(host), "kubeletExtraArgs": {"node-ip": address}}


def for_controller(host: Host) -> Documents:
    """Without the version, which ``kubeadm upgrade`` may move."""
    wanted, identity = host.config, control_plane.declared_identity(host)
    address, six = identity["advertise_address"], ":" in identity["advertise_address"]
    floating = [host.addresses["cluster_host"]["floating"]] if wanted.loopback else []
    tolerations = {f"default-{state}-toleration-seconds": 30 for state in ("not-ready", "unreachable")}
    monitor = {"node-monitor-period": "2s", "node-monitor-grace-period": "20s"}
    ours: Documents = {
        "InitConfiguration": {
            # kubeadm insists on making a token. Nodes get their own.
            "bootstrapTokens": [{"ttl": "1m0s"}],
            "localAPIEndpoint": {"advertiseAddress": address, "bindPort": int(identity["port"])},
            "nodeRegistration": _registration(host, identity["node_name"], address),
        },
        "ClusterConfiguration": {
            "controlPlaneEndpoint": identity["control_plane_endpoint"],
            "imageRepository": wanted.registries["registry.k8s.io"],
            "apiServer": {
                "certSANs": sorted({*floating, "::1" if six else "127.0.0.1", *wanted.apiserver_cert_sans}),
                "extraArgs": tolerations | oidc_flags(host),
            },
            "controllerManager": {"extraArgs": monitor},
            "etcd": control_plane.etcd_config(host),
            "networking": {
                "dnsDomain": identity["dns_domain"],
                "podSubnet": wanted.cluster_pod_subnet,
                "serviceSubnet": wanted.cluster_service_subnet,
            },
        },
        "KubeletConfiguration": {"nodeStatusUpdateFrequency": "4s", "failSwapOn": False},
        "KubeProxyConfiguration": {},
    }
    if wanted.starlingx:
        ours["KubeletConfiguration"] |= {"cgroupDriver": "cgroupfs", "cgroupRoot": "/k8s-infra"}
    return _with_users(host, ours)


def for_worker(host: Host, name: str, address: str | None, discovery: Mapping[str, Any]) -> Documents:
    ours = {"nodeRegistration": _registration(host, name, address), "discovery": dict(discovery)}
    return _with_users(host, {"JoinConfiguration": ours})


def _with_users(host: Host, ours: Documents) -> Documents:
    given: Mapping[Any, Any] = host.config.kubeadm_config
    return {
        kind: _listed(diff.deep_merge(content, extra_args.with_argument_mappings(given.get(kind, {}), kind)))
        for kind, content in ours.items()
    }


def _listed(value: Any, key: str = "") -> Any:
    """Turn mappings of arguments into kubeadm's lists. Restricted labels are set after registration."""
    if not isinstance(value, Mapping):
        return value
    if key not in extra_args.KEYS:
        return {name: _listed(item, name) for name, item in value.items()}
    listed = []
    for name, texts in sorted(extra_args.parse(value, key).items()):
        if name == kubelet_labels.ARGUMENT:
            texts = list(filter(None, map(kubelet_labels.without_restricted, texts or ())))
        listed += [{"name": name, "value": text} for text in texts or ()]
    return listed


def dump(documents: Documents, version: str | None = None) -> str:
    pinned = {"ClusterConfiguration": {"kubernetesVersion": version}}
    return yaml.safe_dump_all(
        {**content, **pinned.get(kind, {})}
        | {"apiVersion": _VERSIONS.get(kind, "kubeadm.k8s.io/v1beta4"), "kind": kind}
        for kind, content in documents.items()
    )


def differences(old: Documents, new: Documents) -> dict[str, Any]:
    """By paths such as ``ClusterConfiguration.apiServer.extraArgs.v``. Variables may hold secrets."""

    def named(value: Any, key: str = "") -> Any:
        if isinstance(value, Mapping):
            return {name: named(item, name) for name, item in value.items()}
        if key in extra_args.KEYS:
            return {name: ",".join(values or ()) for name, values in extra_args.parse(value, key).items()}
        return " ".join(value) if key == "certSANs" else value

    found = redaction.Redactor().mask_changes(diff.compare(named(old), named(new)))
    for path in found:
        if ".extraEnvs" in path:
            found[path] = {side: value and redaction.MASK for side, value in found[path].items()}
    return found


def skips_phase(documents: Documents, phase: str) -> bool:
    skipped = documents["InitConfiguration"].get("skipPhases") or ()
    return phase in skipped or phase.partition("/")[0] in skipped
