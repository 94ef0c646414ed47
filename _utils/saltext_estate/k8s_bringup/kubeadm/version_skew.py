"""Checks that a host's kubeadm and kubelet fit the version of the cluster that it is to build or join."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from saltext_estate.core.errors import InputError
from saltext_estate.core.host import commands

from . import kubeadm_cli

_KUBELET_LAG = 3  # the minor versions that a kubelet may be behind the API server


def check_controller(version: str) -> None:
    """Check before a new cluster is built. kubeadm builds its own minor version and the one before."""
    major, minor = kubeadm_cli.major_minor(version)
    _check(version, [(major, minor), (major, minor + 1)])


def check_worker(cluster: Mapping[str, Any]) -> None:
    """Check before a join, which needs the kubeadm that built or last upgraded the cluster."""
    major, minor = kubeadm_cli.major_minor(cluster["version"])
    fitting = [(major, minor)]
    if kubeadm_cli.major_minor(cluster["kubeadm"]) == (major, minor + 1):
        fitting.append((major, minor + 1))
    _check(cluster["version"], fitting)


def _check(version: str, fitting_kubeadm: list[tuple[int, int]]) -> None:
    major, minor = kubeadm_cli.major_minor(version)
    kubeadm = kubeadm_cli.kubeadm_version()
    kubelet = commands.run(["kubelet", "--version"]).stdout.split()[-1]
    errors = []
    if kubeadm_cli.major_minor(kubeadm) not in fitting_kubeadm:
        errors.append(
            f"This host's kubeadm is {kubeadm}, and the cluster {version}. Install kubeadm {major}.{minor}."
        )
    if not (major, minor - _KUBELET_LAG) <= kubeadm_cli.major_minor(kubelet) <= (major, minor):
        errors.append(
            f"This host's kubelet is {kubelet}, and the cluster {version}. "
            f"Install a kubelet from {major}.{minor - _KUBELET_LAG} to {major}.{minor}."
        )
    if errors:
        raise InputError("\n".join(errors))
