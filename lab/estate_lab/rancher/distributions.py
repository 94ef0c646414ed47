"""What an RKE2 or K3s node needs to start: a version that exists, and labels that a kubelet accepts."""

from __future__ import annotations

import re
from collections.abc import Iterable

_KUBERNETES_VERSIONS = ("1.30.14", "1.31.9", "1.32.5", "1.32.7", "1.33.3", "1.34.1")
_RESERVED_LABEL = r"(.+\.)?(kubernetes|k8s)\.io/.+"
_ALLOWED_RESERVED_LABEL = (
    r"(.+\.)?(kubelet|node)\.kubernetes\.io/.+|kubernetes\.io/(hostname|os|arch)"
    r"|beta\.kubernetes\.io/(os|arch|instance-type)|(topology|failure-domain\.beta)\.kubernetes\.io/(zone|region)"
)


def list_releases() -> dict[str, list[str]]:
    """Return the versions that the server can install, by distribution."""
    return {
        "rke2": [f"v{version}+rke2r1" for version in _KUBERNETES_VERSIONS],
        "k3s": [f"v{version}+k3s1" for version in _KUBERNETES_VERSIONS],
    }


def kubelet_accepts_labels(keys: Iterable[str]) -> bool:
    """Return whether a kubelet starts with these keys in ``--node-labels``."""
    return all(
        re.fullmatch(_ALLOWED_RESERVED_LABEL, key) for key in keys if re.fullmatch(_RESERVED_LABEL, key)
    )
