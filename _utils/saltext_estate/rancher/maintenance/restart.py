"""Restarts a node's VM for its pending options: drains it, restarts it, waits for it, and uncordons it."""

from __future__ import annotations

from functools import partial

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError, TransientError
from saltext_estate.core.net import node_drain
from saltext_estate.core.plan.changes import RESTART, Action, Change, describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.waiting import Deadline
from saltext_estate.rancher.client import poll
from saltext_estate.rancher.members import fetch_kubernetes_nodes

from . import quorum
from .target import Target

# Kubernetes marks a silent node within this time. One that stays ready for longer was not restarted.
_NODE_MONITOR_SECONDS = 60


def is_unfinished(target: Target, name: str) -> bool:
    """Return whether an interrupted run has left the node cordoned, or has not seen it come back."""
    entry = target.read_entry(name)
    return bool(entry.get("is_cordoned") or entry.get("boot_id")) and name in target.health


def describe(target: Target, name: str, options: list[str], recorder: Recorder) -> Change:
    """Return a node's restart. Without ``options``, it is the rest of one, which the same plan allows."""
    attributes = dict.fromkeys(options, describe_change("pending", "in effect"))
    if not options:
        attributes["node"] = describe_change("left cordoned by an interrupted run", "in service")
    elif target.needs_drain(name):
        attributes["node"] = describe_change("in service", "drained, and then in service again")
    desired = dict.fromkeys([*options, "node"], True)
    return recorder.describe(
        Action.UPDATE, RESTART, name, attributes, desired=desired, disruptive=bool(options), path=[RESTART]
    )


def find_obstacle(target: Target, name: str, minion: str, vm_name: str, options: list[str]) -> str:
    """Return what the operator must do before the node may be restarted, or an empty string."""
    obstacle = target.manager.require_machines().missing_consent_to_restart(vm_name)
    if minion == target.manager.opts["id"]:
        obstacle = "It runs the minion that would have to do this. Drain it, and restart it in Proxmox."
    problem = "" if obstacle else quorum.find_restart_problem(target.health, name)
    if problem:
        obstacle = f"It stays up, because {problem}."
    return obstacle and f"{name} needs a restart for {format_names(options)}. {obstacle}"


def restart(target: Target, name: str, recorder: Recorder) -> None:
    """Restart the node if its VM needs that now, or else finish an interrupted restart."""
    minion = target.manager.declared_cluster(target.name).nodes[name].minion or name
    machines = target.manager.machines
    vm_name = machines.find_present([name, minion]) if machines else None
    vm = machines.read(vm_name) if machines and vm_name else None
    if vm_name and vm and vm.pending_options:
        obstacle = find_obstacle(target, name, minion, vm_name, vm.pending_options)
        if obstacle:
            raise EstateError(obstacle)
        change = describe(target, name, vm.pending_options, recorder)
        recorder.apply(change, partial(_drain_and_restart, target, name, vm_name))
    elif is_unfinished(target, name):
        grace = Deadline(min(_NODE_MONITOR_SECONDS, target.client.access.timeouts.active / 2))
        recorder.apply(describe(target, name, [], recorder), partial(_return_to_service, target, name, grace))


def _drain_and_restart(target: Target, name: str, vm_name: str) -> None:
    machines = target.manager.require_machines()
    if name not in target.health:
        machines.restart(vm_name)
        return
    if target.needs_drain(name):
        target.drain(name)
        problem = quorum.find_restart_problem(target.kube.read_health(target.members), name)
        if problem:  # a drain takes minutes
            target.uncordon(name)
            raise EstateError(f"{name} was not restarted, because {problem}.")
    node = poll(lambda: target.kube.read_node(name), target.client.access.timeouts.api) or {}
    target.update_entry(name, boot_id=_read_boot_id(node))
    try:
        machines.restart(vm_name)
        _return_to_service(target, name, None)
    except EstateError as error:
        raise EstateError(f"{error} The next apply goes on with {name}, which may be cordoned.") from error


def _read_boot_id(node: node_drain.KubeObject) -> str:
    return str(node.get("status", {}).get("nodeInfo", {}).get("bootID"))


def _return_to_service(target: Target, name: str, grace: Deadline | None) -> None:
    """
    Wait until the node is ready after a new boot, and uncordon it.

    It still looks ready for a while after it has gone down. Only after ``grace`` does the old boot count.
    """
    old_boot_id = target.read_entry(name).get("boot_id")

    def check_back() -> None:
        node = target.kube.read_node(name) or {}
        has_booted = _read_boot_id(node) != old_boot_id or (grace and not grace.remaining)
        member = fetch_kubernetes_nodes(target.client, target.cluster and target.cluster.id).get(name)
        if not (has_booted and node_drain.is_ready(node) and member and member.is_ready):
            raise TransientError(f"{name} has not come back from its restart.")

    poll(check_back, target.client.access.timeouts.active)
    target.uncordon(name)
    target.update_entry(name, boot_id=None)
