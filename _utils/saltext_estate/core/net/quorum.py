"""Decides whether a cluster can spare a node, for good or for a restart. Nothing here does I/O."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError


class NodeHealth(NamedTuple):
    """A node that Kubernetes has."""

    roles: Collection[str]
    is_ready: bool


def _others_with_role(nodes: Mapping[str, NodeHealth], name: str, role: str) -> dict[str, bool]:
    """Return whether each of the other nodes with this role is ready."""
    return {other: node.is_ready for other, node in nodes.items() if other != name and role in node.roles}


def _describe_down(readiness: Mapping[str, bool]) -> str:
    return (
        f"{format_names(sorted(name for name, is_ready in readiness.items() if not is_ready))} is not ready"
    )


def find_removal_problem(nodes: Mapping[str, NodeHealth], name: str) -> str:
    """Return why the cluster cannot lose this node, or an empty string."""
    if name not in nodes:
        return ""
    node = nodes[name]
    for role in node.roles:
        others = _others_with_role(nodes, name, role)
        if not others:
            return f"it is the last node with the role {role}"
        if node.is_ready and not any(others.values()):
            return f"it is the last ready node with the role {role}: {_describe_down(others)}"
    if "etcd" in node.roles:
        others = _others_with_role(nodes, name, "etcd")
        ready_count = sum(others.values())
        if 2 * (ready_count + node.is_ready) <= len(others) + 1:
            return "etcd has no quorum, and must be restored first"
        if 2 * ready_count <= len(others):
            return f"etcd would lose its quorum: {_describe_down(others)}"
    return ""


def require_removable(nodes: Mapping[str, NodeHealth], name: str) -> None:
    """Raise EstateError if the cluster cannot lose this node."""
    problem = find_removal_problem(nodes, name)
    if problem:
        raise EstateError(f"{name} is not removed, because {problem}.")


def find_restart_problem(nodes: Mapping[str, NodeHealth], name: str) -> str:
    """Return why this node must stay up, or an empty string. An unavoidable outage is no reason."""
    if name not in nodes or not nodes[name].is_ready:
        return ""
    for role in nodes[name].roles:
        others = _others_with_role(nodes, name, role)
        if all(others.values()):
            continue
        if role == "etcd" and 2 * sum(others.values()) <= len(others) + 1:
            return f"etcd would lose its quorum: {_describe_down(others)}"
        if not any(others.values()):
            return f"it is the last ready node with the role {role}: {_describe_down(others)}"
    return ""


def restart_stops_api(nodes: Mapping[str, NodeHealth], name: str) -> bool:
    """Return whether the cluster has too few nodes to answer while this one restarts."""
    roles = nodes[name].roles if name in nodes else ()
    needed_others = {"etcd": 2, "controlplane": 1}
    return any(len(_others_with_role(nodes, name, role)) < needed_others.get(role, 0) for role in roles)
