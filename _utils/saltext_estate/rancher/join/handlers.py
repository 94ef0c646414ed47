"""The handlers that register a cluster's nodes: some for the manager, and some for the nodes themselves."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan import context
from saltext_estate.core.plan.recorder import Recorder, result_of, run_unit
from saltext_estate.core.providers.formula import FormulaRun
from saltext_estate.core.runtime import rpc
from saltext_estate.core.runtime.rpc import Arguments, Response
from saltext_estate.core.runtime.sealing import SealedReceiver, seal
from saltext_estate.rancher import nodes, pillar
from saltext_estate.rancher.lookup import find_cluster, require_cluster
from saltext_estate.rancher.maintenance import replacement
from saltext_estate.rancher.manager import Manager
from saltext_estate.rancher.members import fetch_members
from saltext_estate.rancher.removal import tracking

from . import agent, tokens


def _plan_nodes(manager: Manager, arguments: Arguments) -> Response:
    """Say for each node whether it must join, and what would change. ``facts`` is keyed by node name."""
    client = manager.client
    cluster = find_cluster(client, arguments["cluster"])
    members = fetch_members(client, cluster) if cluster else {}
    declared_cluster = manager.declared_cluster(arguments["cluster"])
    declared_nodes = replacement.with_temporary_nodes(manager, arguments["cluster"])

    def plan_node(name: str, facts: Arguments | None) -> Response:
        declared = declared_nodes[name]
        recorder = Recorder(pillar.KEY, arguments["cluster"], dry_run=True)
        must_join = nodes.needs_join(name, declared, cluster, members, facts)
        if must_join:
            if facts and not declared_cluster.install_docker:
                agent.require_docker(facts)
            recorder.apply(nodes.describe_join(recorder, name, declared))
            nodes.list_registered_labels(recorder, name, declared)
        else:
            nodes.sync_labels_and_taints(manager, name, declared, members[name], recorder)
        return {**recorder.result().to_wire(), "join": must_join}

    # A node without changes gets no other step, so the survey of a real run must record it.
    with context.activate(context.current_or_default()._replace(is_applying=arguments["is_applying"])):
        responses = {
            name: rpc.run_handler(partial(plan_node, name, facts))
            for name, facts in arguments["facts"].items()
        }
        record = manager.open_ownership(arguments["cluster"], dry_run=True)
        for name in declared_cluster.nodes.keys() & responses.keys():
            minion = declared_nodes[name].minion or name
            record.track(tracking.NODE, name, "fields", minion=minion, vm=manager.find_vm(name, minion))
        record.save()
    return {"nodes": responses}


def _seal_invitations(manager: Manager, arguments: Arguments) -> Response:
    """
    Return a sealed invitation for each node, by minion id. ``keys`` holds public keys by node name.

    A node cannot join without one, so this is where a saved plan limits the registrations.
    """
    declared_nodes = replacement.with_temporary_nodes(manager, arguments["cluster"])
    invitations = {}

    def invite() -> None:
        invitation = tokens.build_invitation(manager, require_cluster(manager.client, arguments["cluster"]))
        record = manager.open_ownership(arguments["cluster"], dry_run=False)
        for name, public_key in arguments["keys"].items():
            tracking.track_node(record, name, declared_nodes[name], {})
            invitations[declared_nodes[name].minion or name] = {
                "name": name,
                "node": nodes.registration_settings(declared_nodes[name]),
                "sealed": seal(public_key, invitation, agent.SEALING_PURPOSE),
            }

    recorder = Recorder(pillar.KEY, arguments["cluster"], dry_run=False)
    joins = [nodes.describe_join(recorder, name, declared_nodes[name]) for name in arguments["keys"]]
    recorder.apply_all(joins, invite)
    return {"invitations": invitations}


def _confirm_registration(manager: Manager, arguments: Arguments) -> Response:
    """Wait until the nodes have registered, and then set their labels and taints."""
    client = manager.client
    cluster = require_cluster(client, arguments["cluster"])
    declared_nodes = replacement.with_temporary_nodes(manager, arguments["cluster"])
    missing = nodes.wait_for_registration(client, cluster, arguments["nodes"])
    members = fetch_members(client, cluster)

    def confirm_node(name: str) -> Response:
        if name in missing or name not in members:
            raise EstateError(nodes.describe_join_timeout(client))
        step = partial(nodes.sync_labels_and_taints, manager, name, declared_nodes[name], members[name])
        return Recorder(pillar.KEY, arguments["cluster"], dry_run=False).run(step).to_wire()

    return {"nodes": {name: rpc.run_handler(partial(confirm_node, name)) for name in arguments["nodes"]}}


def _set_restricted_labels(manager: Manager, arguments: Arguments) -> Response:
    """Set each node's restricted labels, and respond by node name."""
    client = manager.client
    cluster_name = arguments["cluster"]
    test = arguments["test"]
    cluster = find_cluster(client, cluster_name) if test else require_cluster(client, cluster_name)
    responses = {}
    declared_nodes = manager.declared_cluster(cluster_name).nodes
    for name in arguments["nodes"]:
        step = partial(nodes.set_restricted_labels, manager, cluster, name, declared_nodes[name])
        responses[name] = result_of(partial(Recorder(pillar.KEY, cluster_name, test).run, step)).to_wire()
    return {"nodes": responses}


def _read_host_facts(manager: Manager, arguments: Arguments) -> Response:
    return {"facts": agent.NodeHost(manager.opts).read_facts(arguments["kind"])}


def _install_docker(manager: Manager, arguments: Arguments) -> Response:
    formula = FormulaRun(manager.functions, pillar.KEY, arguments["cluster"], "rancher.docker")
    return run_unit(formula.run, arguments["test"]).to_wire()


def _create_sealing_key(manager: Manager, arguments: Arguments) -> Response:
    return {"key": SealedReceiver(manager.opts["cachedir"]).new_public_key()}


def _join_cluster(manager: Manager, arguments: Arguments) -> Response:
    """Unseal this minion's invitation, and start Rancher's agent with it."""
    entry = arguments["invitations"][manager.opts["id"]]
    invitation = SealedReceiver(manager.opts["cachedir"]).unseal(entry["sealed"], agent.SEALING_PURPOSE)
    agent.NodeHost(manager.opts).join(invitation, entry["name"], entry["node"])
    return {}


HANDLERS: dict[str, Callable[[Manager, Arguments], Response]] = {
    # These run on the manager.
    "standing": _plan_nodes,
    "invite": _seal_invitations,
    "confirm": _confirm_registration,
    "labels": _set_restricted_labels,
    # These run on a node, and need no pillar.
    "facts": _read_host_facts,
    "docker": _install_docker,
    "key": _create_sealing_key,
    "join": _join_cluster,
}
