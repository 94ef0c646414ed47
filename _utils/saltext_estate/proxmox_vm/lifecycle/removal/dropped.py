"""Deals with a VM that is on record, and that pillar no longer declares."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial

from saltext_estate.core.plan import removals
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.ownership import OwnershipRecord
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.proxmox_vm.client import Machine
from saltext_estate.proxmox_vm.cluster import Cluster
from saltext_estate.proxmox_vm.lifecycle import tracking
from saltext_estate.proxmox_vm.lifecycle.vm_changes import VM

from . import absent
from .leftovers import Leftovers


def remove_dropped(cluster: Cluster, name: str, node_declaration: str, recorder: Recorder) -> str:
    """
    Delete the VM if the pack cloned it. One that was adopted only gets its earlier options back.

    ``node_declaration`` is the pillar path that still declares it as a cluster's node, if there is one.
    """
    if cluster.is_being_replaced(name):
        return f"{name} is left to the replacement of its node."
    new_name = cluster.new_name_of(name)
    if new_name and not cluster.find_vm(new_name).managed:
        return f"{name} is to be renamed to {new_name}."
    with nullcontext() if recorder.dry_run else cluster.record(name).lock(cluster.config.timeouts.task):
        record = cluster.open_ownership(name, recorder.dry_run)
        is_on_record = (VM, name) in record.entries
        machine = cluster.find_vm(name).managed if is_on_record else None
        if is_on_record and not machine and cluster.inventory.may_be_incomplete:
            recorder.warnings.append(f"Some VMs cannot be read, so {name} may still exist.")
        elif not machine or tracking.is_of_another_vm(record, name, machine):
            record.clear()
        elif record.entries[VM, name].origin == "created" and "template" in machine.mark:
            _delete(cluster, machine, record, node_declaration, recorder)
        else:
            record.entries[VM, name].origin = "found"
            leftovers = Leftovers(cluster, machine, record, {}, recorder)
            if leftovers.undo_devices():
                leftovers.undo_options()
    return f"{name} has left pillar."


def _delete(
    cluster: Cluster, machine: Machine, record: OwnershipRecord, node_declaration: str, recorder: Recorder
) -> None:
    name = recorder.scope
    conditions = []
    if node_declaration:
        conditions.append(f"It is still a node in {node_declaration}. Remove that node first.")
    if name not in cluster.deletable_names:
        conditions.append(f"To delete {name} and its disks, add it to pillar proxmox_vm:allow_delete.")
    if machine.config.get("protection") == "1":
        conditions.append("It is protected. To delete it, turn that off in Proxmox.")
    (leftover,) = record.leftovers({}, [VM])
    removal = removals.plan_removal(
        recorder,
        record,
        leftover,
        {},
        needs_consent=" ".join(conditions),
        deleted={"": describe_change(str(machine), None)},
        identity=machine.identity,
        path=[VM],
    )
    if removal and not cluster.holds_back_deletion(name, recorder):
        cluster.vmids_to_delete.add(machine.vmid)
        removal.apply(partial(absent.stop_and_destroy, cluster, name, machine))
