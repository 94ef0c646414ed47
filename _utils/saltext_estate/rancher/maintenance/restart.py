"""Restarts a node's VM for its pending options: drains it, restarts it, waits for it, and uncordons it."""

from __future__ import annotations

from functools import partial

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError, TransientError
from saltext_estate.core.net import node_drain, quorum
from saltext_estate.core.plan.changes import RESTART, Action, Change, describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.waiting import Deadline
from saltext_estate.rancher.client import poll
from saltext_estate.rancher.members import fetch_kubernetes_nodes

from .cluster_handle import ClusterHandle

# Kubernetes marks a silent node within this time. One that stays ready for longer was not restarted.
_NODE_MONITOR_SECONDS = 60


def is_unfinished(handle: ClusterHandle, name: str) -> bool:
    """Return whether an interrupted run has left the node cordoned, or has not seen it come back."""
    entry = handle.read_entry(name)
    return bool(entry.get("is_cordoned") or entry.get("boot_id")) and name in handle.health


def describe(handle: ClusterHandle, name: str, options: list[str], recorder: Recorder) -> Change:
    """Return a node's restart. Without ``options``, it is the rest of one, which the same plan allows."""
    attributes = dict.fromkeys(options, describe_change("pending", "in effect"))
    if not options:
        attributes["node"] = describe_change("left cordoned by an interrupted run", "in service")
    elif handle.needs_drain(name):
        attributes["node"] = describe_change("in service", "drained, and then in service again")
    desired = dict.fromkeys([*options, "node"], True)
    return recorder.describe(
        Action.UPDATE, RESTART, name, attributes, desired=desired, disruptive=bool(options), path=[RESTART]
    )


def find_obstacle(handle: ClusterHandle, name: str, minion: str, vm_name: str, options: list[str]) -> str:
    """Return what the operator must do before the node may be restarted, or an empty string."""
    obstacle = handle.manager.require_machines().missing_consent_to_restart(vm_name)
    obstacle = obstacle or handle.describe_other_use(name, vm_name)
    if minion == handle.manager.opts["id"]:
        obstacle = "It runs the minion that would have to do this. Drain it, and restart it in Proxmox."
    problem = "" if obstacle else quorum.find_restart_problem(handle.health, name)
    if problem:
        obstacle = f"It stays up, because {problem}."
    return obstacle and f"{name} needs a restart for {format_names(options)}. {obstacle}"


def restart(handle: ClusterHandle, name: str, recorder: Recorder) -> None:
    """Restart the node if its VM needs that now, or else finish an interrupted restart."""
    minion = handle.manager.declared_cluster(handle.name).nodes[name].minion or name
    vm_name = handle.manager.find_vm(name, minion)
    vm = handle.manager.require_machines().read(vm_name) if vm_name else None
    if vm_name and vm and vm.pending_options:
        obstacle = find_obstacle(handle, name, minion, vm_name, vm.pending_options)
        if obstacle:
            raise EstateError(obstacle)
        change = describe(handle, name, vm.pending_options, recorder)
        recorder.apply(change, partial(_drain_and_restart, handle, name, vm_name))
    elif is_unfinished(handle, name):
        grace = Deadline(min(_NODE_MONITOR_SECONDS, handle.client.access.timeouts.active / 2))
        recorder.apply(describe(handle, name, [], recorder), partial(_return_to_service, handle, name, grace))


def _drain_and_restart(handle: ClusterHandle, name: str, vm_name: str) -> None:
    machines = handle.manager.require_machines()
    if name not in handle.health:
        machines.restart(vm_name)
        return
    if handle.needs_drain(name):
        handle.drain(name)
        problem = quorum.find_restart_problem(handle.kube.read_health(handle.members), name)
        if problem:  # a drain takes minutes
            handle.uncordon(name)
            raise EstateError(f"{name} was not restarted, because {problem}.")
    node = poll(lambda: handle.kube.read_node(name), handle.client.access.timeouts.api) or {}
    handle.update_entry(name, boot_id=_read_boot_id(node))
    try:
        machines.restart(vm_name)
        _return_to_service(handle, name, None)
    except EstateError as error:
        raise EstateError(f"{error} The next apply goes on with {name}, which may be cordoned.") from error


def _read_boot_id(node: node_drain.KubeObject) -> str:
    return str(node.get("status", {}).get("nodeInfo", {}).get("bootID"))


def _return_to_service(handle: ClusterHandle, name: str, grace: Deadline | None) -> None:
    """
    Wait until the node is ready after a new boot, and uncordon it.

    It still looks ready for a while after it has gone down. Only after ``grace`` does the old boot count.
    """
    old_boot_id = handle.read_entry(name).get("boot_id")

    def check_back() -> None:
        node = handle.kube.read_node(name) or {}
        has_booted = _read_boot_id(node) != old_boot_id or (grace and not grace.remaining)
        member = fetch_kubernetes_nodes(handle.client, handle.cluster and handle.cluster.id).get(name)
        if not (has_booted and node_drain.is_ready(node) and member and member.is_ready):
            raise TransientError(f"{name} has not come back from its restart.")

    poll(check_back, handle.client.access.timeouts.active)
    handle.uncordon(name)
    handle.update_entry(name, boot_id=None)
