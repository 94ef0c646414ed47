"""``salt-run k8s_bringup.remove_node``: drain, leave etcd, reset the host, and delete the node."""

from __future__ import annotations

from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.errors import EstateError
from saltext_estate.core.output.results import Report
from saltext_estate.core.plan.changes import Action, Change, describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime.rpc import Response
from saltext_estate.k8s_bringup.pillar import KEY

from .operation import Operation


def remove(operation: Operation, node_argument: Any, minion_argument: Any) -> Report:
    """Remove a node. Its minion is the one that is named, or else the one on record, or its namesake."""
    name = validation.parse_argument("node", validation.parse_text, node_argument)
    return operation.report(lambda: _remove(operation, name, str(minion_argument or "")))


def _remove(operation: Operation, name: str, minion: str) -> str:
    operation.inspect(needs_all=False)
    node_minions = [host for host, response in operation.controllers.items() if response.get("node") == name]
    others = [host for host in operation.members if host not in node_minions]
    if not others:
        raise EstateError(f"{name} is not removed, because no other controller is running.")
    leader = operation.choose_leader(others)
    status = operation.call(leader, "check_removal", node=name)
    minion = minion or next(iter(node_minions), None) or status["minion"] or name
    reset_error = _find_reset_error(
        operation, minion, name, operation.controllers[leader]["ca"], status["machine_id"]
    )
    if reset_error and status["needs_drain"]:
        raise EstateError(
            f"{name} is running, but cannot be reset. {reset_error} "
            "Name its minion with minion=, or switch it off."
        )
    if not operation.dry_run:
        with operation.claim({minion} - operation.controllers.keys()):
            _remove_node(operation, leader, name, None if reset_error else minion)
    warnings = list(status["warnings"])
    if reset_error:
        warnings.append(f"Its host is not reset. {reset_error}")
    if operation.controllers.get(minion, {}).get("snapshots"):
        warnings.append("Its snapshots stay, and hold every secret of the cluster. Move or delete them.")
    if minion in operation.controllers or operation.settings.includes_host(minion):
        warnings.append(f"{minion} is still in k8s_bringup:run, so the next run joins it again.")
    operation.add(name, Result("", [_describe(operation, name, status, not reset_error)], warnings))
    return f"{name} {'can be' if operation.dry_run else 'was'} removed"


def _find_reset_error(operation: Operation, minion: str, name: str, ca: str, machine_id: str | None) -> str:
    """Return why the minion is not known to be this very node, or an empty string."""
    response = operation.controllers.get(minion)
    if not response or response["result"]:  # a silent controller is not waited for twice
        response = operation.call_all([minion], "describe_local_node", cluster=None)[minion]
    if not response["result"]:
        return f"{minion}: {response['comment']}"
    # Clusters can share a CA, and then their nodes' names too.
    is_same_machine = not machine_id or machine_id == response["machine_id"]
    is_that_node = is_same_machine and (response["node"], response["ca"]) == (name, ca)
    return "" if is_that_node else f"The minion {minion} is not that node."


def _remove_node(operation: Operation, leader: str, name: str, minion: str | None) -> None:
    operation.show(name, "draining it, and taking it out of etcd if it is a member")
    operation.call(leader, "drain_and_leave_etcd", node=name)
    if minion:
        operation.show(name, "resetting its host")
        operation.call(minion, "reset_host", cluster=None)
    operation.call(leader, "delete_node", node=name)


def _describe(operation: Operation, name: str, status: Response, is_reset: bool) -> Change:
    steps = {
        "pods": (status["needs_drain"], describe_change("running", "evicted")),
        "etcd member": (status["is_etcd_member"], describe_change("present", None)),
        "host": (is_reset, describe_change("joined", "reset")),
        "node": (status["exists"], describe_change("present", None)),
    }
    attributes = {key: diff for key, (applies, diff) in steps.items() if applies}
    return Recorder(KEY, name, operation.dry_run).describe(
        Action.DELETE, "node", name, attributes, disruptive=True
    )
