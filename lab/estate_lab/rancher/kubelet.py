"""What a kubelet checks before it starts."""

from __future__ import annotations

import re
from collections.abc import Iterable

_RESERVED = r"(.+\.)?(kubernetes|k8s)\.io/.+"
_ALLOWED = (
    r"(.+\.)?(kubelet|node)\.kubernetes\.io/.+|kubernetes\.io/(hostname|os|arch)"
    r"|beta\.kubernetes\.io/(os|arch|instance-type)|(topology|failure-domain\.beta)\.kubernetes\.io/(zone|region)"
)


def starts_with_labels(keys: Iterable[str]) -> bool:
    """Return whether ``--node-labels`` may hold these keys."""
    return all(re.fullmatch(_ALLOWED, key) for key in keys if re.fullmatch(_RESERVED, key))
