"""
The handlers behind ``rancher.duty``: the work that minions do for ``rancher.provision`` or a stage.

The handler names, and the keys of their arguments and responses, are sent between master and minions.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial

from salt.exceptions import CommandExecutionError

from saltext_estate.core.config.diagnostics import did_you_mean
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.net import node_labels
from saltext_estate.core.plan import context
from saltext_estate.core.plan.recorder import Recorder, run_unit
from saltext_estate.core.plan.result import TYPED_KEY, Result
from saltext_estate.core.providers.formula import FormulaRun
from saltext_estate.core.runtime import pillar_loader, rpc
from saltext_estate.core.runtime.rpc import Arguments, Response
from saltext_estate.core.runtime.sealing import SealedReceiver, seal
from saltext_estate.rancher.join import agent, tokens

from . import clusters, kubeconfig, nodes, pillar
from .lookup import find_cluster, require_cluster
from .manager import Manager
from .removal import deletion, tracking

log = logging.getLogger(__name__)


def dispatch(manager: Manager, name: str, arguments: Arguments) -> Response:
    """Run the handler ``name``. If it fails, the response says so."""
    if name not in _HANDLERS:
        raise InputError(f"name: need one of {', '.join(_HANDLERS)}.")
    log.debug("Running the Rancher handler %s", name)
    return rpc.run_handler(partial(_HANDLERS[name], manager, arguments))


def _record(arguments: Arguments, dry_run: bool, step: Callable[[Recorder], str | None]) -> Response:
    """Run ``step`` on the cluster in ``arguments``, and respond with its result."""
    return Recorder(pillar.KEY, arguments["cluster"], dry_run).run(step).to_wire()


def _record_unit(arguments: Arguments, step: Callable[[Recorder], str | None]) -> Response:
    """Like ``_record``, for a step that is all of a cluster's work. A saved plan must allow all of it."""

    def run(dry_run: bool) -> Result:
        return Recorder(pillar.KEY, arguments["cluster"], dry_run).run(step)

    return run_unit(run, arguments["test"]).to_wire()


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
        dry_run = _ensure_cluster_present(manager, {"cluster": name, "test": True})
        cluster = present[name]
        descriptions[name] = {
            "dry_run": dry_run,
            "nodes": {node.minion or node_name: node_name for node_name, node in cluster.nodes.items()},
            "kind": cluster.kind,
            "kubeconfig": bool(cluster.kubeconfig),
            "install_docker": cluster.install_docker,
            "restricted_labels": any(
                node_labels.restricted_labels(node.labels) for node in cluster.nodes.values()
            ),
        }
    has_vms = "proxmox_vm" in pillar_loader.require_rendered(manager.pillar)
    return {
        "clusters": descriptions,
        "has_vms": has_vms,
        "timeouts": config.timeouts.model_dump(),
        "warnings": [] if arguments["clusters"] else deletion.note_dropped(manager, config, dry_run=True),
    }


def _converge_vms(manager: Manager, arguments: Arguments) -> Response:
    """Call ``proxmox_vm.converge``, and respond with each VM's typed result, by name."""
    try:
        with context.activate(context.current_or_default()):
            report = manager.functions["proxmox_vm.converge"](arguments["names"], arguments["test"])
    except CommandExecutionError as error:
        raise EstateError(error.error) from error
    return {"vms": {name: vm[TYPED_KEY] for name, vm in report["vms"].items()}}


def _ensure_cluster_present(manager: Manager, arguments: Arguments) -> Response:
    step = partial(clusters.ensure_present, manager, arguments["cluster"], list_fields=True)
    return _record(arguments, arguments["test"], step)


def _ensure_cluster_absent(manager: Manager, arguments: Arguments) -> Response:
    return _record_unit(arguments, partial(deletion.ensure_absent, manager, arguments["cluster"]))


def _remove_dropped_cluster(manager: Manager, arguments: Arguments) -> Response:
    name = arguments["cluster"]
    if name in pillar.load(manager.pillar, None).clusters:
        raise InputError(f"This minion's pillar still declares {name}, unlike the master's.")
    return _record_unit(arguments, partial(deletion.remove_dropped, manager, name))


def _wait_until_active(manager: Manager, arguments: Arguments) -> Response:
    step = partial(
        clusters.wait_until_active, manager, arguments["cluster"], recently_changed=arguments["is_moving"]
    )
    return _record(arguments, arguments["test"], step)


def _ensure_kubeconfig(manager: Manager, arguments: Arguments) -> Response:
    step = partial(kubeconfig.ensure_kubeconfig, manager, arguments["cluster"], None)
    return _record(arguments, arguments["test"], step)


def _plan_nodes(manager: Manager, arguments: Arguments) -> Response:
    """Say for each node whether it must join, and what would change. ``facts`` is keyed by node name."""
    client = manager.client
    cluster = find_cluster(client, arguments["cluster"])
    members = nodes.fetch_members(client, cluster) if cluster else {}
    declared_cluster = manager.declared_cluster(arguments["cluster"])

    def plan_node(name: str, facts: Arguments | None) -> Response:
        declared = declared_cluster.nodes[name]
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
    return {"nodes": responses}


def _seal_invitations(manager: Manager, arguments: Arguments) -> Response:
    """
    Return a sealed invitation for each node, by minion id. ``keys`` holds public keys by node name.

    A node cannot join without one, so this is where a saved plan limits the registrations.
    """
    declared_nodes = manager.declared_cluster(arguments["cluster"]).nodes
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
    declared_nodes = manager.declared_cluster(arguments["cluster"]).nodes
    missing = nodes.wait_for_registration(client, cluster, arguments["nodes"])
    members = nodes.fetch_members(client, cluster)

    def confirm_node(name: str) -> Response:
        if name in missing or name not in members:
            raise EstateError(nodes.describe_join_timeout(client))
        step = partial(nodes.sync_labels_and_taints, manager, name, declared_nodes[name], members[name])
        return _record(arguments, False, step)

    return {"nodes": {name: rpc.run_handler(partial(confirm_node, name)) for name in arguments["nodes"]}}


def _set_restricted_labels(manager: Manager, arguments: Arguments) -> Response:
    """Set each node's restricted labels, and respond by node name."""
    client = manager.client
    cluster_name = arguments["cluster"]
    test = arguments["test"]
    cluster = find_cluster(client, cluster_name) if test else require_cluster(client, cluster_name)
    responses = {}
    for name, declared in manager.declared_cluster(cluster_name).nodes.items():
        step = partial(nodes.set_restricted_labels, manager, cluster, name, declared)
        responses[name] = rpc.run_handler(partial(_record, arguments, test, step))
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


_HANDLERS: dict[str, Callable[[Manager, Arguments], Response]] = {
    # These run on the manager.
    "describe": _describe_clusters,
    "vms": _converge_vms,
    "cluster": _ensure_cluster_present,
    "absent": _ensure_cluster_absent,
    "dropped": _remove_dropped_cluster,
    "standing": _plan_nodes,
    "invite": _seal_invitations,
    "confirm": _confirm_registration,
    "active": _wait_until_active,
    "labels": _set_restricted_labels,
    "kubeconfig": _ensure_kubeconfig,
    # These run on a node, and need no pillar.
    "facts": _read_host_facts,
    "docker": _install_docker,
    "key": _create_sealing_key,
    "join": _join_cluster,
}
