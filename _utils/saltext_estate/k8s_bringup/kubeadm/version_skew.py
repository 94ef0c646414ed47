"""Check that a host's kubeadm and kubelet fit the version of the cluster that it will build or join."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from saltext_estate.core.errors import InputError

from . import kubeadm_cli

MAX_KUBELET_LAG = 3  # the minor versions that a kubelet may be behind the API server


def check_controller(version: str) -> None:
    """Check the versions for a new cluster. kubeadm builds its own minor version and the one before."""
    major, minor = kubeadm_cli.major_minor(version)
    _check(version, [(major, minor), (major, minor + 1)])


def check_worker(cluster: Mapping[str, Any]) -> None:
    """Check the versions for a join, which needs the kubeadm that built or last upgraded the cluster."""
    major, minor = kubeadm_cli.major_minor(cluster["version"])
    allowed_kubeadm = [(major, minor)]
    if kubeadm_cli.major_minor(cluster["kubeadm"]) == (major, minor + 1):
        allowed_kubeadm.append((major, minor + 1))
    _check(cluster["version"], allowed_kubeadm)


def _check(version: str, allowed_kubeadm: list[tuple[int, int]]) -> None:
    major, minor = kubeadm_cli.major_minor(version)
    kubeadm_version = kubeadm_cli.kubeadm_version()
    kubelet_version = kubeadm_cli.kubelet_version()
    errors = []
    if kubeadm_cli.major_minor(kubeadm_version) not in allowed_kubeadm:
        errors.append(
            f"This host's kubeadm is {kubeadm_version}, and the cluster {version}. "
            f"Install kubeadm {major}.{minor}."
        )
    if not (major, minor - MAX_KUBELET_LAG) <= kubeadm_cli.major_minor(kubelet_version) <= (major, minor):
        errors.append(
            f"This host's kubelet is {kubelet_version}, and the cluster {version}. "
            f"Install a kubelet from {major}.{minor - MAX_KUBELET_LAG} to {major}.{minor}."
        )
    if errors:
        raise InputError("\n".join(errors))
