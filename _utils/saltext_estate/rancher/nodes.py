"""
Decides which hosts must join a cluster, and manages the nodes' labels and taints.

Only Rancher can say whether a host is a node, because the agent's files on a host outlive the cluster.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from saltext_estate.core.config.diagnostics import did_you_mean
from saltext_estate.core.errors import DeadlineError, EstateError, InputError, TransientError
from saltext_estate.core.net import node_labels
from saltext_estate.core.plan.changes import Action, Change, describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.rancher.join import agent, tokens

from .client import JsonObject, RancherClient, poll
from .config import ROLES, Node
from .lookup import LiveCluster, find_cluster, require_cluster
from .manager import Manager
from .members import Member, fetch_members
from .removal.tracking import NODE, track_node
from .settings import labels

log = logging.getLogger(__name__)


def list_nodes(manager: Manager, cluster_name: str) -> dict[str, JsonObject]:
    """Return a summary of each node of a cluster, by name."""
    client = manager.client
    members = fetch_members(client, require_cluster(client, cluster_name))
    return {
        name: {
            "roles": member.roles,
            "state": member.resource.get("state", "registering"),
            "message": client.mask_message(cluster_name, member.resource.get("transitioningMessage")),
            "address": member.resource.get("ipAddress"),
        }
        for name, member in sorted(members.items())
    }


def needs_join(
    name: str,
    declared: Node,
    cluster: LiveCluster | None,
    members: Mapping[str, Member],
    facts: Mapping[str, Any] | None,
) -> bool:
    """
    Return whether the agent must be started on a host. ``facts`` come from ``NodeHost.read_facts``.

    Raise InputError if registering the host would damage this cluster or another one. A host that does not
    answer yet has no facts, and must join unless Rancher has it.
    """
    member = members.get(name)
    if member:
        _check_roles(name, declared, member)
    if facts is None:
        return not member
    machine_id = facts["machine_id"]
    started_joining_here = bool(cluster and facts["cluster"] == cluster.id)
    log.debug(
        "Node %s: registered: %s, last joined cluster: %s, that join is unfinished: %s, has an agent id: %s",
        name,
        bool(member),
        facts["cluster"],
        facts["is_unfinished"],
        bool(machine_id),
    )
    if member:
        if member.machine_id and member.machine_id != machine_id:
            raise InputError(
                f"Rancher has another machine named {name}. If that host is gone, first remove its node."
            )
        return started_joining_here and facts["is_unfinished"] and bool(member.machine_id)
    for other_name, other_member in members.items():
        if machine_id and other_member.machine_id == machine_id:
            raise InputError(
                f"This host has the agent id of the node {other_name}. Was its template made after joining?"
            )
    if (machine_id or facts["cluster"]) and not started_joining_here:
        raise InputError(
            "This host has been a node of another cluster. Rebuild it, or clean it as Rancher's manual says "
            "and delete estate/rancher in its minion's cache."
        )
    if started_joining_here and not facts["is_unfinished"] and machine_id:
        raise InputError(f"{name} has been deleted in Rancher. Rebuild the host, or take it out of pillar.")
    return True


def _check_roles(name: str, declared: Node, member: Member) -> None:
    if set(member.roles) != set(declared.roles):
        raise InputError(
            f"{name} has the roles {', '.join(member.roles)}, and pillar says {', '.join(declared.roles)}. "
            "That needs a new host. For a VM, add it to proxmox_vm:allow_replace, and apply a saved plan. "
            "Otherwise take the node out of pillar, and declare a new one."
        )


def wait_for_registration(client: RancherClient, cluster: LiveCluster, names: list[str]) -> list[str]:
    """Wait until these nodes have registered. Return the names of those that did not in time."""
    missing = list(names)

    def check_registered() -> None:
        nonlocal missing
        try:
            members = fetch_members(client, cluster)
        except DeadlineError as error:  # Rancher itself is down, which must not pass for a late node
            raise EstateError(str(error)) from error
        missing = sorted(set(names) - set(members))
        if missing:
            raise TransientError(f"these nodes have not registered: {', '.join(missing)}.")

    with suppress(DeadlineError):
        poll(check_registered, client.access.timeouts.join)
    return missing


def describe_join_timeout(client: RancherClient) -> str:
    """Return the message for a node that did not register in time."""
    seconds = client.access.timeouts.join
    return f"Its agent was started, but has not registered after {seconds:g} s. See its log."


def sync_labels_and_taints(
    manager: Manager, name: str, declared: Node, member: Member, recorder: Recorder
) -> None:
    """Set a node's declared labels and taints. Until Kubernetes has it, those it registered with apply."""
    track_node(manager.open_ownership(recorder.scope, recorder.dry_run), name, declared, member.resource)
    if not member.is_in_kubernetes:
        log.debug("Node %s is not in Kubernetes yet, so its labels and taints are not compared", name)
        return
    values = labels.declared_values(declared)
    differences = labels.compare(values, member.resource)
    log.debug("Node %s differs from pillar in %s", name, list(differences))
    if differences:
        write = partial(labels.write_values, manager.client, name, member.resource["id"], values)
        recorder.update(NODE, name, differences, write)


def describe_join(recorder: Recorder, name: str, declared: Node) -> Change:
    """Return a node's registration. It also binds the labels and taints, which may be set only afterwards."""
    desired = {"": declared, **labels.declared_values(declared)}
    attributes = {"": describe_change(None, ", ".join(declared.roles))}
    return recorder.describe(Action.CREATE, NODE, name, attributes, desired=desired, path=[NODE])


def list_registered_labels(recorder: Recorder, name: str, declared: Node) -> None:
    """Record the labels and taints that a node gets by registering."""
    registering = declared.model_copy(update={"labels": registration_settings(declared)["labels"]})
    differences = labels.compare(labels.declared_values(registering), {})
    if differences:
        recorder.create(NODE, name, differences)


def registration_settings(declared: Node) -> JsonObject:
    """Return a node's pillar as its agent gets it, without the labels that would stop its kubelet."""
    allowed = {key: value for key, value in declared.labels.items() if not node_labels.is_restricted(key)}
    return declared.model_dump() | {"labels": allowed}


def set_restricted_labels(
    manager: Manager, cluster: LiveCluster | None, name: str, declared: Node, recorder: Recorder
) -> None:
    """Set the labels that ``registration_settings`` leaves out, waiting until Kubernetes has the node."""
    client = manager.client
    restricted = node_labels.restricted_labels(declared.labels)
    if not restricted:
        return
    if cluster and not recorder.dry_run:
        sync_labels_and_taints(
            manager, name, declared, _wait_until_in_kubernetes(client, cluster, name), recorder
        )
        return
    member = fetch_members(client, cluster).get(name) if cluster else None
    current = (member.resource.get("labels") if member else None) or {}
    for key, value in restricted.items():
        if current.get(key) != value:
            recorder.update(NODE, name, {f"label {key}": describe_change(current.get(key), value)})


def _wait_until_in_kubernetes(client: RancherClient, cluster: LiveCluster, name: str) -> Member:
    """Return the node once Kubernetes has it. Rancher builds nothing while a role is missing."""

    def read_member() -> Member:
        members = fetch_members(client, cluster)
        if name in members and members[name].is_in_kubernetes:
            return members[name]
        missing_roles = set(ROLES).difference(*(member.roles for member in members.values()))
        if missing_roles:
            roles = " and ".join(sorted(missing_roles))
            raise EstateError(
                f"{name} cannot get its labels until a node with the role {roles} has registered. "
                "Use salt-run rancher.provision."
            )
        raise TransientError(f"{name} cannot get its labels, as Kubernetes does not have it yet.")

    return poll(read_member, client.access.timeouts.active)


def _declared_node(manager: Manager, cluster_name: str, name: str) -> Node:
    declared_nodes = manager.declared_cluster(cluster_name).nodes
    if name not in declared_nodes:
        hint = did_you_mean(name, declared_nodes)
        raise InputError(f"pillar rancher:clusters:{cluster_name}:nodes: there is no {name}.{hint}")
    return declared_nodes[name]


def ensure_registered(manager: Manager, cluster_name: str, name: str, recorder: Recorder) -> None:
    """
    Ensure that a node is registered and has its labels and taints.

    A state runs on one minion, so it can register a node only if the manager itself is that node.
    """
    client = manager.client
    declared = _declared_node(manager, cluster_name, name)
    cluster = (
        find_cluster(client, cluster_name) if recorder.dry_run else require_cluster(client, cluster_name)
    )
    members = fetch_members(client, cluster) if cluster else {}
    if (declared.minion or name) == manager.opts["id"]:
        host = agent.NodeHost(manager.opts)
        facts = host.read_facts(manager.declared_cluster(cluster_name).kind)
        if needs_join(name, declared, cluster, members, facts):
            agent.require_docker(facts)
            join = partial(_join_this_host, manager, host, cluster_name, name, declared)
            recorder.apply(describe_join(recorder, name, declared), join)
            set_restricted_labels(manager, cluster, name, declared, recorder)
            return
    if name not in members:
        advice = "Use salt-run rancher.provision, or apply a saved plan."
        raise EstateError(f"{name} has not registered with {cluster_name}. {advice}")
    _check_roles(name, declared, members[name])
    sync_labels_and_taints(manager, name, declared, members[name], recorder)
    if not members[name].is_in_kubernetes:
        set_restricted_labels(manager, cluster, name, declared, recorder)


def _join_this_host(
    manager: Manager, host: agent.NodeHost, cluster_name: str, name: str, declared: Node
) -> None:
    client = manager.client
    cluster = require_cluster(client, cluster_name)
    track_node(manager.open_ownership(cluster_name, dry_run=False), name, declared, {})
    host.join(tokens.build_invitation(manager, cluster), name, registration_settings(declared))
    missing = wait_for_registration(client, cluster, [name])
    if missing:
        raise EstateError(describe_join_timeout(client))
