"""Finds the nodes that are to leave a cluster, and removes them from it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan import removals
from saltext_estate.core.plan.changes import Action, Change, describe_change
from saltext_estate.core.plan.ownership import OwnershipRecord
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.rancher.manager import Manager
from saltext_estate.rancher.pillar import KEY
from saltext_estate.rancher.removal.tracking import NODE, find_vm_addresses

from . import member_deletion, replacement, replacement_record
from .cluster_handle import ClusterHandle
from .replacement_record import to_temporary


class LeavingNode(NamedTuple):
    """A node that pillar does not declare. It may have left Rancher already, and still have a VM or a key."""

    name: str
    minion: str
    vm: str | None  # the VM that goes with it, if pillar lets that be deleted
    temporary_for: str | None = None  # the node whose replacement made it, and has been abandoned


def find_leaving(
    manager: Manager,
    record: OwnershipRecord,
    members: Collection[str],
    declared: Collection[str] = (),
    being_replaced: Collection[str] = (),
) -> list[LeavingNode]:
    """
    Return the nodes on record that are not ``declared``, and any other member whose VM is to be deleted.

    A temporary node leaves unless its node is still ``being_replaced``.
    """
    leaving = []
    staying = set(declared)
    for name, unfinished in replacement_record.read_all(record).items():
        staying.add(to_temporary(name))
        if name not in being_replaced and unfinished.has_temporary:
            minion = to_temporary(unfinished.minion)
            leaving.append(LeavingNode(to_temporary(name), minion, to_temporary(unfinished.vm), name))
    recorded = {name: entry.details for (kind, name), entry in record.entries.items() if kind == NODE}
    for name in sorted({*recorded, *members} - staying):
        details = recorded.get(name, {"minion": name})
        vm = _find_deletable_vm(manager, name, details)
        if vm or name in recorded:
            leaving.append(LeavingNode(name, details["minion"], vm))
    return leaving


def _find_deletable_vm(manager: Manager, name: str, details: Mapping[str, Any]) -> str | None:
    """Return the VM that goes with a node. A name without the domain counts unless the record denies it."""
    minion = details["minion"]
    if not manager.machines or minion == manager.opts["id"]:
        return None
    vm = manager.machines.find_deletable([name, minion], details.get("vm"))
    return vm if vm in (details.get("vm", vm), name, minion) else None


def find_admitted(manager: Manager, cluster_name: str) -> list[str]:
    """Return the members that the current plan, or its apply, removes."""
    handle = ClusterHandle(manager, cluster_name, dry_run=True)
    declared = manager.declared_cluster(cluster_name).nodes
    leaving = find_leaving(manager, handle.record, handle.members, declared, being_replaced=declared)
    return [node.name for node in leaving if admit(handle, node, Recorder(KEY, cluster_name, dry_run=True))]


def admit_temporary(node: LeavingNode, recorder: Recorder) -> Change | None:
    """Return the deletion of an abandoned temporary node, if this run is to make it. It needs no consent."""
    attributes = {"": describe_change(f"the temporary node for {node.temporary_for}, and its VM", None)}
    return removals.admit(
        recorder, recorder.describe(Action.DELETE, NODE, node.name, attributes, path=[NODE])
    )


def admit(handle: ClusterHandle, node: LeavingNode, recorder: Recorder) -> Change | None:
    """Return the node's deletion if this run is to make it. A plan lists one that lacks consent."""
    member = handle.members.get(node.name)
    if node.temporary_for:
        return admit_temporary(node, recorder)
    if not member:
        return None
    consent_name = f"{handle.name}:{node.name}"
    needs_consent = ""
    if not node.vm and consent_name not in handle.client.access.allow_delete:
        needs_consent = (
            f"To remove {node.name} with its VM, that must be in proxmox_vm:allow_delete, and absent or out "
            f'of pillar. To keep its host, add "{consent_name}" to rancher:allow_delete.'
        )
    deletion = recorder.describe(
        Action.DELETE,
        NODE,
        node.name,
        {"": describe_change(", ".join(member.roles), None)},
        identity=member.uid,
        depends_on=find_vm_addresses([node.name, node.minion]),
        disruptive=True,
        path=[NODE],
    )
    return removals.admit(recorder, deletion, needs_consent)


def remove(handle: ClusterHandle, node: LeavingNode, recorder: Recorder) -> None:
    """Drain the node and remove it from Rancher, if it is still there. A temporary one loses its VM too."""
    deletion = admit(handle, node, recorder)
    if not deletion:
        if node.name in handle.members or node.temporary_for:
            raise EstateError(f"{node.name} is not removed, as only a saved plan with consent does that.")
        return
    if node.temporary_for:
        write = partial(replacement.remove_temporary, handle, node.temporary_for, is_abandoned=True)
    else:
        handle.update_entry(node.name, minion=node.minion, vm=node.vm)  # so that a rerun finds them
        write = partial(member_deletion.delete_member, handle, node.name)
    recorder.apply(deletion, write)


def note_leaving(manager: Manager, cluster_name: str, recorder: Recorder) -> None:
    """Warn of each node that has left pillar, as a state does in place of removing it."""
    declared = manager.declared_cluster(cluster_name).nodes
    record = manager.open_ownership(cluster_name, dry_run=True)
    replacements = replacement_record.read_all(record)
    staying = {*declared, *map(to_temporary, replacements)}
    names = [name for kind, name in record.entries if kind == NODE and name not in staying]
    if names:
        handle = ClusterHandle(manager, cluster_name, dry_run=True)
        for name in names:
            admit(handle, LeavingNode(name, name, None), recorder)
    for name in replacements:
        recorder.warnings.append(f"The replacement of {name} is unfinished. Save a plan, and apply it.")


def forget(handle: ClusterHandle, node: LeavingNode) -> None:
    """Take a node off the record, once nothing of it is left to delete."""
    if node.temporary_for:
        replacement.end(handle, node.temporary_for)
    handle.record.drop(NODE, node.name)
    handle.record.save()
