"""Waits until a cluster is active, with every node on its Kubernetes version."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping
from contextlib import suppress

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import DeadlineError, TransientError
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.waiting import Deadline
from saltext_estate.rancher.client import FORBIDDEN_OR_NOT_FOUND, RancherClient, poll
from saltext_estate.rancher.lookup import LiveCluster, find_cluster, require_cluster
from saltext_estate.rancher.manager import Manager
from saltext_estate.rancher.members import Member, fetch_kubernetes_nodes, fetch_members
from saltext_estate.rancher.settings import specs, versions

log = logging.getLogger(__name__)

# A cluster's state flickers after a change, so it must be active in this many checks, a second apart.
_ACTIVE_CHECKS = 3
_PROGRESS_SECONDS = 20


def find_outdated(cluster: LiveCluster, members: Mapping[str, Member]) -> list[str]:
    """Return the nodes that run another version than the cluster's spec has."""
    version = specs.get_kubernetes_version(cluster.resource) or ""
    return sorted(
        name
        for name, member in members.items()
        if member.version and not versions.is_same_release(version, member.version)
    )


def _unready_reason(client: RancherClient, cluster: LiveCluster, dead_nodes: Collection[str]) -> str:
    """
    Return why a cluster is not ready for more work, or an empty string if it is.

    Rancher keeps a cluster with a dead node updating. While one of ``dead_nodes`` is, only the others count.
    """
    members = fetch_members(client, cluster) if dead_nodes else fetch_kubernetes_nodes(client, cluster.id)
    not_ready = {name for name, member in members.items() if not member.is_ready}
    outdated = find_outdated(cluster, members)
    if not_ready.intersection(dead_nodes) and not outdated:
        others = sorted(not_ready.difference(dead_nodes))
        return f"{format_names(others)} is not ready" if others else ""
    reasons = [_inactive_reason(client, cluster)]
    dead = sorted(name for name, member in members.items() if member.is_dead)
    if dead and reasons[0]:
        reasons.insert(0, f"{format_names(dead)} is not ready")
    if outdated:
        reasons.append(f"{format_names(outdated)} does not run its Kubernetes version yet")
    return "; ".join(filter(None, reasons))


def _inactive_reason(client: RancherClient, cluster: LiveCluster) -> str:
    """
    Return why a cluster is not active, or an empty string if it is.

    ``status.ready`` cannot be used: it says only that the cluster has been ready at some time.
    """
    resource = cluster.resource
    if cluster.kind != "rke1":
        status = resource.get("status") or {}
        conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
        for condition_type in ("Updated", "Ready"):
            condition = conditions.get(condition_type, {})
            if condition.get("status") != "True":
                message = client.mask_message(cluster.name, condition.get("message"))
                return message or f"not {condition_type.lower()}"
        if status.get("observedGeneration", 0) < resource["metadata"].get("generation", 0):
            return "Rancher has not processed the last change yet"
        resource = client.get(f"/v3/clusters/{cluster.id}", FORBIDDEN_OR_NOT_FOUND) or {}
    is_disconnected = any(
        condition["type"] == "Connected" and condition["status"] != "True"
        for condition in resource.get("conditions") or ()
    )
    if resource.get("state") == "active":
        return "not connected" if is_disconnected else ""
    message = client.mask_message(cluster.name, resource.get("transitioningMessage"))
    return ": ".join(filter(None, (resource.get("state", "unknown"), message)))


def wait_until_active(
    manager: Manager,
    name: str,
    recorder: Recorder,
    recently_changed: bool = False,
    dead_nodes: Collection[str] = (),
) -> str:
    """
    Wait until the cluster is active, and return the state's comment. A dry run does not wait.

    One good check is enough, unless the cluster was ``recently_changed`` or is seen to be inactive.
    """
    client = manager.client
    if recorder.dry_run:
        cluster = find_cluster(client, name)
        reason = _unready_reason(client, cluster, dead_nodes) if cluster else "it does not exist yet"
        return f"Would wait for {name}: {reason}." if reason else f"{name} is active."
    checks_needed = _ACTIVE_CHECKS if recently_changed else 1

    def check_stays_active() -> None:
        nonlocal checks_needed
        for check_number in range(checks_needed):
            if check_number:
                Deadline(1).sleep()
            reason = _unready_reason(client, require_cluster(client, name), dead_nodes)
            if reason:
                checks_needed = _ACTIVE_CHECKS
                raise TransientError(f"{name} is not active: {reason}")
        log.debug("Cluster %s was active in %d checks in a row", name, checks_needed)

    poll(check_stays_active, client.access.timeouts.active)
    members = fetch_members(client, require_cluster(client, name)) if dead_nodes else {}
    dead = sorted(node for node, member in members.items() if member.is_dead)
    return f"{name} is ready, except {format_names(dead)}." if dead else f"{name} is active."


def watch_upgrade(
    client: RancherClient, name: str, known: Mapping[str, list[str]]
) -> tuple[dict[str, list[str]], str]:
    """
    Return each node's version and state, and why the upgrade is not finished, if it is not.

    This waits a little for the nodes to differ from ``known``, so that the master can show progress.
    """
    states = dict(known)
    problem = "Rancher did not answer."

    def check_changed() -> None:
        nonlocal states, problem
        cluster = require_cluster(client, name)
        members = fetch_kubernetes_nodes(client, cluster.id)
        states = {node: [str(member.version), member.resource["state"]] for node, member in members.items()}
        problem = _unready_reason(client, cluster, ()) if find_outdated(cluster, members) else ""
        if problem and states == known:
            raise TransientError(f"no node of {name} has changed.")

    with suppress(DeadlineError):
        poll(check_changed, min(_PROGRESS_SECONDS, client.access.timeouts.active))
    return states, problem
