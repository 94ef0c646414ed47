"""Tells the labels that a kubelet may give its own node from those that it may not."""

from __future__ import annotations

from collections.abc import Mapping

_KUBERNETES_DOMAINS = (".kubernetes.io", ".k8s.io")
_KUBELET_DOMAINS = (".kubelet.kubernetes.io", ".node.kubernetes.io")
_KUBELET_LABELS = {
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
}


def is_restricted(key: str) -> bool:
    """Return whether a kubelet refuses to start with this label."""
    domain = "." + key.rpartition("/")[0]
    is_allowed = key in _KUBELET_LABELS or domain.endswith(_KUBELET_DOMAINS)
    return domain.endswith(_KUBERNETES_DOMAINS) and not is_allowed


def restricted(labels: Mapping[str, str]) -> dict[str, str]:
    """Return the labels that can be set only after the join."""
    return {key: value for key, value in labels.items() if is_restricted(key)}
