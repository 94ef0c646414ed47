"""The RKE2 and K3s versions that the server can install."""

from __future__ import annotations

PATCHES = ("1.30.14", "1.31.9", "1.32.5", "1.32.7", "1.33.3", "1.34.1")


def listed() -> dict[str, list[str]]:
    """Return the versions by distribution."""
    return {
        "rke2": [f"v{patch}+rke2r1" for patch in PATCHES],
        "k3s": [f"v{patch}+k3s1" for patch in PATCHES],
    }
