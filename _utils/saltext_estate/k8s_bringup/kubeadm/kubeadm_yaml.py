"""Build, print and compare kubeadm's configuration documents, in API version ``v1beta4``."""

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

_API_VERSIONS = {
    "KubeletConfiguration": "kubelet.config.k8s.io/v1beta1",
    "KubeProxyConfiguration": "kubeproxy.config.k8s.io/v1alpha1",
}


def _oidc_flags(host: Host) -> dict[str, str]:
    oidc = host.config.apiserver_oidc
    settings = oidc.model_dump() if oidc else {}
    return {f"oidc-{key.replace('_', '-')}": value for key, value in settings.items()}


def _node_registration(host: Host, name: str, address: str | None) -> dict[str, Any]:
    return {"name": name, "criSocket": runtime.cri_socket(host), "kubeletExtraArgs": {"node-ip": address}}


def for_controller(host: Host) -> Documents:
    """Return the documents for ``kubeadm init``. They omit the version, which ``kubeadm upgrade`` changes."""
    config = host.config
    identity = control_plane.declared_identity(host)
    address = identity["advertise_address"]
    localhost = "::1" if ":" in address else "127.0.0.1"
    floating = [host.addresses["cluster_host"]["floating"]] if config.manages_loopback else []
    toleration_flags = {f"default-{state}-toleration-seconds": 30 for state in ("not-ready", "unreachable")}
    monitor_flags = {"node-monitor-period": "2s", "node-monitor-grace-period": "20s"}
    generated: Documents = {
        "InitConfiguration": {
            # kubeadm always makes a token. It is not used, since each worker gets its own.
            "bootstrapTokens": [{"ttl": "1m0s"}],
            "localAPIEndpoint": {"advertiseAddress": address, "bindPort": int(identity["port"])},
            "nodeRegistration": _node_registration(host, identity["node_name"], address),
        },
        "ClusterConfiguration": {
            "controlPlaneEndpoint": identity["control_plane_endpoint"],
            "imageRepository": config.registries["registry.k8s.io"],
            "apiServer": {
                "certSANs": sorted({*floating, localhost, *config.apiserver_cert_sans}),
                "extraArgs": toleration_flags | _oidc_flags(host),
            },
            "controllerManager": {"extraArgs": monitor_flags},
            "etcd": control_plane.etcd_config(host),
            "networking": {
                "dnsDomain": identity["dns_domain"],
                "podSubnet": config.cluster_pod_subnet,
                "serviceSubnet": config.cluster_service_subnet,
            },
        },
        "KubeletConfiguration": {"nodeStatusUpdateFrequency": "4s", "failSwapOn": False},
        "KubeProxyConfiguration": {},
    }
    if config.is_starlingx:
        generated["KubeletConfiguration"] |= {"cgroupDriver": "cgroupfs", "cgroupRoot": "/k8s-infra"}
    return _with_overrides(host, generated)


def for_worker(host: Host, name: str, address: str | None, discovery: Mapping[str, Any]) -> Documents:
    """Return the document for ``kubeadm join``."""
    generated = {"nodeRegistration": _node_registration(host, name, address), "discovery": dict(discovery)}
    return _with_overrides(host, {"JoinConfiguration": generated})


def for_joining_controller(host: Host, discovery: Mapping[str, Any], certificate_key: str) -> Documents:
    """Return the document for ``kubeadm join``, which gives the node what ``kubeadm init`` would have."""
    init_config = for_controller(host)["InitConfiguration"]
    shared: dict[str, Any] = {
        key: init_config[key] for key in ("nodeRegistration", "patches", "timeouts") if key in init_config
    }
    own_settings = {"localAPIEndpoint": init_config["localAPIEndpoint"], "certificateKey": certificate_key}
    return {"JoinConfiguration": {**shared, "controlPlane": own_settings, "discovery": dict(discovery)}}


def _with_overrides(host: Host, generated: Documents) -> Documents:
    """Merge pillar's ``kubeadm_config`` over the generated documents."""
    overrides: Mapping[Any, Any] = host.config.kubeadm_config
    return {
        kind: _with_argument_lists(
            diff.deep_merge(content, extra_args.with_argument_mappings(overrides.get(kind, {}), kind))
        )
        for kind, content in generated.items()
    }


def _with_argument_lists(value: Any, key: str = "") -> Any:
    """Turn mappings of arguments into kubeadm's lists. Restricted labels are left for after registration."""
    if not isinstance(value, Mapping):
        return value
    if key not in extra_args.KEYS:
        return {name: _with_argument_lists(item, name) for name, item in value.items()}
    arguments = []
    for name, values in sorted(extra_args.parse(value, key).items()):
        if name == kubelet_labels.ARGUMENT:
            values = list(filter(None, map(kubelet_labels.without_restricted, values or ())))
        arguments += [{"name": name, "value": text} for text in values or ()]
    return arguments


def dump(documents: Documents, version: str | None = None) -> str:
    """Return the documents as one YAML file, with ``version`` as the cluster's Kubernetes version."""
    pinned = {"ClusterConfiguration": {"kubernetesVersion": version}}
    return yaml.safe_dump_all(
        {**content, **pinned.get(kind, {})}
        | {"apiVersion": _API_VERSIONS.get(kind, "kubeadm.k8s.io/v1beta4"), "kind": kind}
        for kind, content in documents.items()
    )


def _comparable(value: Any, key: str = "") -> Any:
    """Return a copy in which arguments are keyed by name, and the certificate's names are one text."""
    if isinstance(value, Mapping):
        return {name: _comparable(item, name) for name, item in value.items()}
    if key in extra_args.KEYS:
        return {name: ",".join(values or ()) for name, values in extra_args.parse(value, key).items()}
    return " ".join(value) if key == "certSANs" else value


def differences(old: Documents, new: Documents) -> dict[str, Any]:
    """
    Return the changes by paths such as ``ClusterConfiguration.apiServer.extraArgs.v``.

    Environment variables are masked, since they may hold secrets.
    """
    changes = redaction.Redactor().mask_changes(diff.compare(_comparable(old), _comparable(new)))
    for path in changes:
        if ".extraEnvs" in path:
            changes[path] = {side: value and redaction.MASK for side, value in changes[path].items()}
    return changes


def skips_phase(documents: Documents, phase: str) -> bool:
    """Return whether ``skipPhases`` names a phase such as ``addon/coredns``, or its parent."""
    skipped = documents["InitConfiguration"].get("skipPhases") or ()
    return phase in skipped or phase.partition("/")[0] in skipped
