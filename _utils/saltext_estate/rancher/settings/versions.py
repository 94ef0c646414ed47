"""Checks a Kubernetes version against Rancher's list, and against the versions that a cluster runs."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping

from saltext_estate.core.errors import InputError
from saltext_estate.rancher.client import RancherClient
from saltext_estate.rancher.members import fetch_kubernetes_nodes

log = logging.getLogger(__name__)


def fetch_offered(client: RancherClient, kind: str) -> list[str]:
    """Return the versions that this Rancher can install."""
    if kind == "rke1":
        return re.findall(r"[^,\s]+", client.read_setting("k8s-versions-current"))
    return [release["version"] for release in client.iter_collection(f"/v1-{kind}-release/releases")]


def fetch_running(client: RancherClient, cluster_id: str | None) -> dict[str, str]:
    """Return the versions of the API server and of each kubelet. A cluster that is not built has none."""
    if not cluster_id:
        return {}
    cluster = client.get(f"/v3/clusters/{cluster_id}") or {}
    versions = {"the API server": (cluster.get("version") or {}).get("gitVersion")}
    for name, member in fetch_kubernetes_nodes(client, cluster_id).items():
        versions[f"the node {name}"] = member.version
    return {component: version for component, version in versions.items() if version}


def check_installable(
    cluster_name: str, version: str, offered_versions: list[str], running_versions: Mapping[str, str]
) -> None:
    """
    Raise ``InputError`` unless the cluster can be given ``version``.

    The version in the cluster's spec is not considered, so a requested version that never ran can be undone.
    """
    log.debug(
        "Cluster %s: checking %s against %s", cluster_name, version, sorted(set(running_versions.values()))
    )
    problem = _describe_upgrade_problem(version, running_versions)
    is_running = any(is_same_release(version, running) for running in running_versions.values())
    if not problem and not is_running:
        problem = _describe_availability_problem(version, offered_versions)
    if problem:
        raise InputError(
            f"pillar rancher:clusters:{cluster_name}:kubernetes_version: {problem} Nothing was changed."
        )


def _parse_version(version: str) -> list[int]:
    """Return major, minor and patch. A series such as ``1.31.x`` has no patch."""
    return [int(part) for part in re.findall(r"\d+", re.split(r"[-+]", version)[0])]


def is_older(version: str, other: str) -> bool:
    """Return whether ``version`` is a lower release than ``other``, whatever their suffixes."""
    return _parse_version(version) < _parse_version(other)


def is_same_release(version: str, running: str) -> bool:
    """Return whether a component that reports ``running`` runs ``version``. In RKE1 it reports no suffix."""
    return version.removeprefix("v").partition("-rancher")[0] == running.removeprefix("v")


def _describe_upgrade_problem(version: str, running_versions: Mapping[str, str]) -> str:
    """Return a message if ``version`` is a downgrade or skips a minor version, or else an empty string."""
    target = _parse_version(version)
    for component, running in running_versions.items():
        current = _parse_version(running)
        if target < current[: len(target)]:
            return f"{component} runs {running}, so {version} needs a new cluster, or rancher.restore."
        next_minor = [current[0], current[1] + 1]
        if target[:2] > next_minor:
            return (
                f"{component} runs {running}, and {version} would skip a minor version. "
                f"Upgrade to {next_minor[0]}.{next_minor[1]} first, and let that finish."
            )
    return ""


def _describe_availability_problem(version: str, offered_versions: list[str]) -> str:
    """Return a message if Rancher does not offer ``version``, or else an empty string."""
    ordered = sorted(offered_versions, key=_parse_version)
    newest_by_minor = {tuple(_parse_version(release)[:2]): release for release in ordered}
    is_offered_series = version.endswith(".x") and tuple(_parse_version(version)) in newest_by_minor
    if version in offered_versions or is_offered_series:
        return ""
    newest = ", ".join(newest_by_minor.values()) or "none"
    return f"Rancher does not offer {version}. Its newest of each minor version: {newest}."
