"""The handlers that survey a cluster on the manager, and that do each step of its maintenance."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from functools import partial

from saltext_estate.core.errors import TransientError
from saltext_estate.core.plan import context
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.runtime.rpc import Arguments, Response
from saltext_estate.rancher import nodes
from saltext_estate.rancher.client import poll
from saltext_estate.rancher.config import ROLES
from saltext_estate.rancher.lookup import require_cluster
from saltext_estate.rancher.manager import Manager
from saltext_estate.rancher.members import fetch_members
from saltext_estate.rancher.pillar import KEY

from . import node_removal, replacement, restart
from .cluster_handle import ClusterHandle
from .node_removal import LeavingNode
from .survey import Survey


def _open(manager: Manager, arguments: Arguments) -> tuple[ClusterHandle, Recorder]:
    name = arguments["cluster"]
    return ClusterHandle(manager, name, dry_run=False), Recorder(KEY, name, dry_run=False)


def _survey(manager: Manager, arguments: Arguments) -> Response:
    with context.activate(context.current_or_default()._replace(is_applying=arguments["is_applying"])):
        return Survey(
            ClusterHandle(manager, arguments["cluster"], dry_run=True), arguments["excluded_vms"]
        ).run()


def _remove_node(manager: Manager, arguments: Arguments) -> Response:
    handle, recorder = _open(manager, arguments)
    return recorder.run(partial(node_removal.remove, handle, LeavingNode(*arguments["node"]))).to_wire()


def _is_vm_gone(manager: Manager, arguments: Arguments) -> Response:
    return {"is_gone": manager.require_machines().is_gone(arguments["vm"])}


def _forget_node(manager: Manager, arguments: Arguments) -> Response:
    handle, _ = _open(manager, arguments)
    node_removal.forget(handle, LeavingNode(*arguments["node"]))
    return {}


def _restart_node(manager: Manager, arguments: Arguments) -> Response:
    handle, recorder = _open(manager, arguments)
    return recorder.run(partial(restart.restart, handle, arguments["node"])).to_wire()


def _begin_replacement(manager: Manager, arguments: Arguments) -> Response:
    handle, recorder = _open(manager, arguments)
    begun = replacement.begin(handle, arguments["node"], recorder)
    return {**recorder.result().to_wire(), "replacement": asdict(begun)}


def _do_replacement_step(
    step: Callable[[ClusterHandle, str], None], manager: Manager, arguments: Arguments
) -> Response:
    """Check the whole replacement against the saved plan, which does not have its steps one by one."""
    handle, _ = _open(manager, arguments)
    replacement.require_as_planned(handle, arguments["node"])
    with context.activate(context.PlanContext()):
        step(handle, arguments["node"])
    return {}


def _wait_until_ready(manager: Manager, arguments: Arguments) -> Response:
    """Wait until a new node is ready, and then give it all its labels. None is while a role is missing."""
    client = manager.client
    cluster = require_cluster(client, arguments["cluster"])
    if set(ROLES).difference(*(member.roles for member in fetch_members(client, cluster).values())):
        return {}
    name = arguments["node"]

    def check_ready() -> None:
        member = fetch_members(client, cluster).get(name)
        if not member or not member.is_ready:
            raise TransientError(f"the new node {name} is not ready.")

    poll(check_ready, client.access.timeouts.active)
    declared = replacement.with_temporary_nodes(manager, cluster.name)[name]
    nodes.set_restricted_labels(manager, cluster, name, declared, Recorder(KEY, cluster.name, dry_run=False))
    return {}


HANDLERS: dict[str, Callable[[Manager, Arguments], Response]] = {
    "survey": _survey,
    "remove_node": _remove_node,
    "is_vm_gone": _is_vm_gone,
    "forget_node": _forget_node,
    "restart_node": _restart_node,
    "begin_replacement": _begin_replacement,
    "check_replacement": partial(_do_replacement_step, lambda handle, name: None),
    "create_temporary_vm": partial(_do_replacement_step, partial(replacement.create_vm, is_temporary=True)),
    "remove_old_node": partial(_do_replacement_step, replacement.remove_old),
    "create_new_vm": partial(_do_replacement_step, partial(replacement.create_vm, is_temporary=False)),
    "remove_temporary_node": partial(_do_replacement_step, replacement.remove_temporary),
    "end_replacement": partial(_do_replacement_step, replacement.end),
    "node_ready": _wait_until_ready,
}
