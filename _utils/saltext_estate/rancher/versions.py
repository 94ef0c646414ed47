"""Checks a Kubernetes version against Rancher's list and against what a cluster runs."""

from __future__ import annotations

import re
from collections.abc import Mapping

from saltext_estate.core.errors import InputError

from .client import RancherClient


def offered(server: RancherClient, kind: str) -> list[str]:
    """Return the versions that this Rancher can install."""
    if kind == "rke1":
        return re.findall(r"[^,\s]+", server.setting("k8s-versions-current"))
    return [release["version"] for release in server.rows(f"/v1-{kind}-release/releases")]


def running(server: RancherClient, cluster_id: str | None) -> dict[str, str]:
    """Return the versions of the API server and of each kubelet. A cluster that is not built has none."""
    if not cluster_id:
        return {}
    cluster = server.get(f"/v3/clusters/{cluster_id}") or {}
    versions = {"the API server": (cluster.get("version") or {}).get("gitVersion")}
    for node in server.rows("/v3/nodes", clusterId=cluster_id):
        if node.get("clusterId") == cluster_id and not node.get("removed"):
            kubernetes = (node.get("info") or {}).get("kubernetes") or {}
            versions[f"the node {node.get('nodeName')}"] = kubernetes.get("kubeletVersion")
    return {component: version for component, version in versions.items() if version}


def check(name: str, version: str, offered_versions: list[str], running_versions: Mapping[str, str]) -> None:
    """
    Raise ``InputError`` unless the cluster ``name`` can be given ``version``.

    The version in the cluster's spec does not count, so that one which never ran can be taken back.
    """
    problem = _step_problem(version, running_versions)
    is_running = any(_is_release(version, current) for current in running_versions.values())
    if not problem and not is_running:
        problem = _listing_problem(version, offered_versions)
    if problem:
        raise InputError(f"pillar rancher:clusters:{name}:kubernetes_version: {problem} Nothing was changed.")


def _numbers(version: str) -> list[int]:
    """Return major, minor and patch. A series such as ``1.31.x`` has no patch."""
    return [int(part) for part in re.findall(r"\d+", re.split(r"[-+]", version)[0])]


def _is_release(version: str, current: str) -> bool:
    """Return whether a component that reports ``current`` runs ``version``. RKE1's report no suffix."""
    return version.removeprefix("v").partition("-rancher")[0] == current.removeprefix("v")


def _step_problem(version: str, running_versions: Mapping[str, str]) -> str:
    target = _numbers(version)
    for component, current in running_versions.items():
        numbers = _numbers(current)
        if target < numbers[: len(target)]:
            return f"{component} runs {current}, and going back to {version} needs a new cluster."
        next_minor = [numbers[0], numbers[1] + 1]
        if target[:2] > next_minor:
            return (
                f"{component} runs {current}, and {version} would skip a minor version. "
                f"Upgrade to {next_minor[0]}.{next_minor[1]} first, and let that finish."
            )
    return ""


def _listing_problem(version: str, offered_versions: list[str]) -> str:
    ordered = sorted(offered_versions, key=_numbers)
    newest_by_minor = {tuple(_numbers(release)[:2]): release for release in ordered}
    is_offered_series = version.endswith(".x") and tuple(_numbers(version)) in newest_by_minor
    if version in offered_versions or is_offered_series:
        return ""
    newest = ", ".join(newest_by_minor.values()) or "none"
    return f"Rancher does not offer {version}. Its newest of each minor version: {newest}."
