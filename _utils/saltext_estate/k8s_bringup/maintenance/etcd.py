"""Read and change the members of the controllers' etcd, through its JSON gateway."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPException
from typing import Any, NamedTuple

from saltext_estate.core.errors import EstateError, TransientError, log_failure
from saltext_estate.core.net import quorum
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.k8s_bringup.cluster import backup, control_plane
from saltext_estate.k8s_bringup.host.context import Host
from saltext_estate.k8s_bringup.kubeadm.kubeadm_cli import major_minor, parse_version


class Member(NamedTuple):
    """A member of etcd. Its name is its node's, and is empty until it has started."""

    id: str
    name: str
    peer_url: str
    client_url: str
    is_learner: bool


def _request(path: str, body: Mapping[str, Any] | None = None, member_url: str = "") -> dict[str, Any]:
    flags = control_plane.pod_flags(control_plane.read_static_pod(control_plane.API_SERVER))
    try:
        with closing(backup.connect_to_etcd(flags, member_url, timeout=10)) as connection:
            connection.request(
                "GET" if body is None else "POST", path, None if body is None else json.dumps(body)
            )
            response = connection.getresponse()
            content = json.loads(response.read())
    except (OSError, HTTPException, ValueError) as error:
        raise TransientError(f"etcd cannot be reached: {error}") from error
    if response.status != 200:
        raise TransientError(f"etcd answered {response.status}: {content.get('message') or content}")
    return dict(content)


def list_members() -> list[Member]:
    """Return the members, as this controller's own one knows them."""
    return [
        Member(
            entry["ID"],
            entry.get("name", ""),
            entry["peerURLs"][0],
            next(iter(entry.get("clientURLs", ())), ""),
            entry.get("isLearner", False),
        )
        for entry in _request("/v3/cluster/member/list", {})["members"]
    ]


def read_versions(host: Host) -> dict[str, str]:
    """Return the version that each member runs, by name."""
    return {
        member.name: str(_request("/version", member_url=member.client_url)["etcdserver"])
        for member in read_members(host)
    }


def find_upgrade_problem(target: str, versions: Mapping[str, str]) -> str:
    """Return why members with these versions, by name, cannot go to ``target``, or an empty string."""
    for name, running in sorted(versions.items()):
        if major_minor(target)[1] - major_minor(running)[1] not in (0, 1):
            return f"etcd on {name} is {running}, and can only go to the next minor version."
        if major_minor(target) == (3, 6) and parse_version(running) < (3, 5, 32):
            return (
                f"etcd 3.6 needs 3.5.32 or later on every member, and {name} runs {running}. Put such a "
                "version in kubeadm_config:ClusterConfiguration:etcd:local:imageTag, and apply that first."
            )
    return ""


def is_healthy(member: Member) -> bool:
    """Return whether a member answers, and has a leader."""
    try:
        return (
            bool(member.client_url) and _request("/health", member_url=member.client_url)["health"] == "true"
        )
    except TransientError as error:
        log_failure(error)
        return False


def has_leader() -> bool:
    """Return whether the member that this controller's API server uses answers, and has a leader."""
    try:
        return bool(_request("/health")["health"] == "true")
    except TransientError as error:
        log_failure(error)
        return False


def read_members(host: Host) -> list[Member]:
    """Return the members that run on the controllers. An external etcd has none there."""
    return host.retry_transient(list_members) if control_plane.has_local_etcd(host) else []


def read_health(host: Host) -> dict[str, quorum.NodeHealth]:
    """Return the voting members by name."""
    return {
        member.name or member.peer_url: quorum.NodeHealth(["etcd"], is_healthy(member))
        for member in read_members(host)
        if not member.is_learner
    }


def require_restartable(host: Host) -> None:
    """Raise EstateError if other controllers are down, and etcd needs this one for its quorum."""
    if not host.has_peers:
        return
    name = control_plane.declared_identity(host)["node_name"]
    problem = quorum.find_restart_problem(read_health(host), name)
    if problem:
        raise EstateError(f"{name} is not restarted, because {problem}.")


def remove_member(host: Host, name_or_url: str) -> None:
    """Remove the member with this name or peer URL, if there is one."""

    def attempt() -> None:
        for member in list_members():
            if name_or_url in (member.name, member.peer_url):
                _request("/v3/cluster/member/remove", {"ID": member.id})

    host.retry_transient(attempt)


def add_learner(host: Host, peer_url: str) -> dict[str, str]:
    """Add a member that does not vote yet. Return the peer URL of each other member, by name."""

    def attempt() -> dict[str, str]:
        members = list_members()
        if peer_url not in [member.peer_url for member in members]:
            _request("/v3/cluster/member/add", {"peerURLs": [peer_url], "isLearner": True})
        return {member.name: member.peer_url for member in members if member.peer_url != peer_url}

    return retry_until(Deadline(host.config.timeouts.control_plane), attempt, longest_pause=1)


def promote(host: Host, peer_url: str) -> None:
    """Wait until a learner has caught up, and let it vote."""

    def attempt() -> None:
        for member in list_members():
            if member.peer_url == peer_url and member.is_learner:
                _request("/v3/cluster/member/promote", {"ID": member.id})

    retry_until(Deadline(host.config.timeouts.control_plane), attempt, longest_pause=1)
