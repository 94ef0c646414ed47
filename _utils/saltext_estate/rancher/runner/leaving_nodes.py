"""Removes a node from its cluster, then deletes its VM, and then its minion's key."""

from __future__ import annotations

from functools import partial

from saltext_estate.core.plan import removals
from saltext_estate.core.plan.changes import Action, describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.rancher.maintenance.node_removal import LeavingNode
from saltext_estate.rancher.pillar import KEY

from .minions import minion_keys
from .steps import Steps


def remove(steps: Steps, node: LeavingNode) -> None:
    """Take the node through all three steps. The survey has listed the first for a dry run."""
    if not steps.dry_run:
        steps.report_progress(f"removing {node.name}")
        steps.run(node.minion, "remove_node", steps.maintenance_seconds, node=node)
    is_done = not node.vm or (_delete_vm(steps, node, node.vm) and _delete_key(steps, node.minion))
    if is_done and not steps.dry_run:
        steps.run(node.minion, "forget_node", node=node)


def _delete_vm(steps: Steps, node: LeavingNode, vm: str) -> bool:
    """Return whether the VM is gone, or would be. A temporary one has gone with its node."""
    if node.temporary_for:
        return True
    if not steps.client.is_vm_targeted(vm):
        return False
    result = steps.client.delete_vm(vm, steps.dry_run)
    steps.add(node.minion, result)
    steps.stop_if_failed()
    deletions = [change for change in result.changes if change.action is Action.DELETE]
    if any(change.address.kind == "vm" and not change.needs_consent for change in deletions):
        steps.report_progress(f"deleted the VM {vm}")
        return True
    return bool(steps.run(node.minion, "is_vm_gone", vm=vm)["is_gone"])


def _delete_key(steps: Steps, minion: str) -> bool:
    """Return whether the minion's key is gone, or would be. A plan binds that very key."""
    keys = minion_keys.read(steps.opts, minion)
    if not keys:
        return True
    recorder = Recorder(KEY, steps.cluster_name, steps.dry_run)
    attributes = {"": describe_change("accepted" if "minions" in keys else "not accepted", None)}
    with steps.client.on_master():
        identity = keys.get("minions")
        deletion = recorder.describe(
            Action.DELETE, "key", minion, attributes, identity=identity, path=["minion key"]
        )
        admitted = removals.admit(recorder, deletion)
        if admitted:
            recorder.apply(admitted, partial(minion_keys.delete, steps.opts, minion))
    steps.add(minion, recorder.result())
    return bool(admitted)
