"""Says which Kubernetes labels a kubelet may not set on its own node."""

from __future__ import annotations

import re
from collections.abc import Mapping

_RESERVED = re.compile(r"([^/]+\.)?(kubernetes|k8s)\.io/")
# Of the labels that Kubernetes reserves, those that a kubelet may set on its own node.
_SELF_ASSIGNABLE = re.compile(
    r"([^/]+\.)?(kubelet|node)\.kubernetes\.io/.+"
    r"|kubernetes\.io/(hostname|os|arch)"
    r"|beta\.kubernetes\.io/(os|arch|instance-type)"
    r"|(topology|failure-domain\.beta)\.kubernetes\.io/(zone|region)"
)


def is_restricted(key: str) -> bool:
    """Return whether a kubelet refuses to start with this label, which only an administrator may set."""
    return bool(_RESERVED.match(key)) and not _SELF_ASSIGNABLE.fullmatch(key)


def restricted_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """Return the labels that can be set only after the node has joined."""
    return {key: value for key, value in labels.items() if is_restricted(key)}
