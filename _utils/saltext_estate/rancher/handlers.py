"""
The handlers behind ``rancher.duty``: the work that minions do for ``salt-run rancher.provision``.

The handler names, and the keys of their arguments and responses, are sent between master and minions.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial

from saltext_estate.core.config.diagnostics import did_you_mean
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.net import node_labels
from saltext_estate.core.plan import edits
from saltext_estate.core.runtime import pillar_loader, rpc
from saltext_estate.core.runtime.rpc import Arguments, Response
from saltext_estate.core.runtime.sealing import SealedReceiver, seal
from saltext_estate.rancher.join import agent, tokens

from . import clusters, kubeconfig, nodes, pillar
from .lookup import find_cluster, require_cluster
from .manager import Manager

log = logging.getLogger(__name__)


def dispatch(manager: Manager, name: str, arguments: Arguments) -> Response:
    """Run the handler ``name``. If it fails, the response says so."""
    if name not in _HANDLERS:
        raise InputError(f"name: need one of {', '.join(_HANDLERS)}.")
    log.debug("Running the Rancher handler %s", name)
    return rpc.run_handler(partial(_HANDLERS[name], manager, arguments))


def _describe_clusters(manager: Manager, arguments: Arguments) -> Response:
    """
    Describe the requested clusters, or all that are declared present.

    Each gets a dry run, so that anything Rancher would refuse is known before a VM is made.
    """
    config = pillar.load(manager.pillar, manager.resolve_sdb)
    present = {name: cluster for name, cluster in config.clusters.items() if cluster.ensure == "present"}
    for name in arguments["clusters"]:
        if name not in present:
            hint = did_you_mean(name, present)
            raise InputError(f"clusters: pillar does not declare {name} as present.{hint}")
    descriptions = {}
    for name in arguments["clusters"] or present:
        dry_run = edits.converge(partial(clusters.ensure_present, manager, name), test=True)
        cluster = present[name]
        descriptions[name] = {
            "changes": dry_run["changes"],
            "nodes": {node.minion or node_name: node_name for node_name, node in cluster.nodes.items()},
            "kind": cluster.kind,
            "kubeconfig": bool(cluster.kubeconfig),
            "install_docker": cluster.install_docker,
            "restricted_labels": any(
                node_labels.restricted_labels(node.labels) for node in cluster.nodes.values()
            ),
        }
    has_vms = "proxmox_vm" in pillar_loader.require_rendered(manager.pillar)
    return {"clusters": descriptions, "has_vms": has_vms, "timeouts": config.timeouts.model_dump()}


def _ensure_cluster_present(manager: Manager, arguments: Arguments) -> Response:
    step = partial(clusters.ensure_present, manager, arguments["cluster"])
    return dict(edits.converge(step, arguments["test"]))


def _ensure_cluster_absent(manager: Manager, arguments: Arguments) -> Response:
    step = partial(clusters.ensure_absent, manager, arguments["cluster"])
    return dict(edits.converge(step, arguments["test"]))


def _wait_until_active(manager: Manager, arguments: Arguments) -> Response:
    step = partial(
        clusters.wait_until_active, manager, arguments["cluster"], recently_changed=arguments["is_moving"]
    )
    return dict(edits.converge(step, arguments["test"]))


def _ensure_kubeconfig(manager: Manager, arguments: Arguments) -> Response:
    step = partial(kubeconfig.ensure_kubeconfig, manager, arguments["cluster"], None)
    return dict(edits.converge(step, arguments["test"]))


def _plan_nodes(manager: Manager, arguments: Arguments) -> Response:
    """Say for each node whether it must join, and what would change. ``facts`` is keyed by node name."""
    client = manager.client
    cluster = find_cluster(client, arguments["cluster"])
    members = nodes.fetch_members(client, cluster) if cluster else {}
    declared_cluster = manager.declared_cluster(arguments["cluster"])

    def plan_node(name: str, facts: Arguments) -> Response:
        declared = declared_cluster.nodes[name]
        if nodes.needs_join(name, declared, cluster, members, facts):
            if not declared_cluster.install_docker:
                agent.require_docker(facts)
            return {"join": True, "changes": {"node": {"old": None, "new": ", ".join(declared.roles)}}}
        dry_run = edits.Edits(test=True)
        nodes.sync_labels_and_taints(client, name, declared, members[name], dry_run)
        return {"join": False, "changes": dry_run.changes}

    facts_by_node = arguments["facts"]
    return {
        "nodes": {
            name: rpc.run_handler(partial(plan_node, name, facts)) for name, facts in facts_by_node.items()
        }
    }


def _seal_invitations(manager: Manager, arguments: Arguments) -> Response:
    """Return a sealed invitation for each node, by minion id. ``keys`` holds public keys by node name."""
    client = manager.client
    declared_nodes = manager.declared_cluster(arguments["cluster"]).nodes
    invitation = tokens.build_invitation(manager, require_cluster(client, arguments["cluster"]))
    return {
        "invitations": {
            declared_nodes[name].minion or name: {
                "name": name,
                "node": nodes.registration_settings(declared_nodes[name]),
                "sealed": seal(public_key, invitation, agent.SEALING_PURPOSE),
            }
            for name, public_key in arguments["keys"].items()
        }
    }


def _confirm_registration(manager: Manager, arguments: Arguments) -> Response:
    """Wait until the nodes have registered, and then set their labels and taints."""
    client = manager.client
    cluster = require_cluster(client, arguments["cluster"])
    declared_nodes = manager.declared_cluster(arguments["cluster"]).nodes
    missing = nodes.wait_for_registration(client, cluster, arguments["nodes"])
    members = nodes.fetch_members(client, cluster)

    def confirm_node(name: str) -> Response:
        if name in missing or name not in members:
            raise EstateError(nodes.describe_join_timeout(client))
        nodes.sync_labels_and_taints(
            client, name, declared_nodes[name], members[name], edits.Edits(test=False)
        )
        return {}

    return {"nodes": {name: rpc.run_handler(partial(confirm_node, name)) for name in arguments["nodes"]}}


def _set_restricted_labels(manager: Manager, arguments: Arguments) -> Response:
    """Set each node's restricted labels, and respond by node name."""
    client = manager.client
    cluster_name = arguments["cluster"]
    test = arguments["test"]
    cluster = find_cluster(client, cluster_name) if test else require_cluster(client, cluster_name)
    responses = {}
    for name, declared in manager.declared_cluster(cluster_name).nodes.items():
        step = partial(nodes.set_restricted_labels, client, cluster, name, declared)
        responses[name] = rpc.run_handler(partial(edits.converge, step, test))
    return {"nodes": responses}


def _read_host_facts(manager: Manager, arguments: Arguments) -> Response:
    return {"facts": agent.NodeHost(manager.opts).read_facts(arguments["kind"])}


def _create_sealing_key(manager: Manager, arguments: Arguments) -> Response:
    return {"key": SealedReceiver(manager.opts["cachedir"]).new_public_key()}


def _join_cluster(manager: Manager, arguments: Arguments) -> Response:
    """Unseal this minion's invitation, and start Rancher's agent with it."""
    entry = arguments["invitations"][manager.opts["id"]]
    invitation = SealedReceiver(manager.opts["cachedir"]).unseal(entry["sealed"], agent.SEALING_PURPOSE)
    agent.NodeHost(manager.opts).join(invitation, entry["name"], entry["node"])
    return {}


_HANDLERS: dict[str, Callable[[Manager, Arguments], Response]] = {
    # These run on the manager.
    "describe": _describe_clusters,
    "cluster": _ensure_cluster_present,
    "absent": _ensure_cluster_absent,
    "standing": _plan_nodes,
    "invite": _seal_invitations,
    "confirm": _confirm_registration,
    "active": _wait_until_active,
    "labels": _set_restricted_labels,
    "kubeconfig": _ensure_kubeconfig,
    # These run on a node, and need no pillar.
    "facts": _read_host_facts,
    "key": _create_sealing_key,
    "join": _join_cluster,
}
