"""Checks that a host's kubeadm and kubelet fit the version of the cluster that it is to build or join."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...core import commands
from ...core.errors import InputError
from . import program

_KUBELET_LAG = 3  # the minor versions that a kubelet may be behind the API server


def check_controller(version: str) -> None:
    """Check before a new cluster is built. kubeadm builds its own minor version and the one before."""
    major, minor = program.minor(version)
    _check(version, [(major, minor), (major, minor + 1)])


def check_worker(cluster: Mapping[str, Any]) -> None:
    """Check before a join, which needs the kubeadm that built or last upgraded the cluster."""
    major, minor = program.minor(cluster["version"])
    fitting = [(major, minor)]
    if program.minor(cluster["kubeadm"]) == (major, minor + 1):
        fitting.append((major, minor + 1))
    _check(cluster["version"], fitting)


def _check(version: str, fitting_kubeadm: list[tuple[int, int]]) -> None:
    major, minor = program.minor(version)
    kubeadm = program.own_version()
    kubelet = commands.run(["kubelet", "--version"]).out.split()[-1]
    errors = []
    if program.minor(kubeadm) not in fitting_kubeadm:
        errors.append(
            f"This host's kubeadm is {kubeadm}, and the cluster {version}. Install kubeadm {major}.{minor}."
        )
    if not (major, minor - _KUBELET_LAG) <= program.minor(kubelet) <= (major, minor):
        errors.append(
            f"This host's kubelet is {kubelet}, and the cluster {version}. "
            f"Install a kubelet from {major}.{minor - _KUBELET_LAG} to {major}.{minor}."
        )
    if errors:
        raise InputError("\n".join(errors))
