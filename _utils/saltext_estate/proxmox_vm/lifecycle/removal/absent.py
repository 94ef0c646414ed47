"""Deletes one VM, if this pack made it and pillar allows the deletion."""

from __future__ import annotations

import logging
from contextlib import nullcontext

from saltext_estate.core.config.validation import parse_argument
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.plan import enforcement
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.proxmox_vm.client import Machine
from saltext_estate.proxmox_vm.cluster import Cluster
from saltext_estate.proxmox_vm.config import parse_vm_name
from saltext_estate.proxmox_vm.lifecycle import cloning, vm_changes
from saltext_estate.proxmox_vm.lifecycle.runtime import power

log = logging.getLogger(__name__)


def ensure_absent(cluster: Cluster, name: str, recorder: Recorder) -> str:
    """Delete the VM ``name`` if it exists, and return the state's comment."""
    name = parse_argument("name", parse_vm_name, name)
    if name in cluster.config.vms and cluster.config.vms[name].ensure == "present":
        raise InputError(f"pillar proxmox_vm:vms:{name} is declared present. Set its ensure to absent.")
    record = cluster.record(name)
    with nullcontext() if recorder.dry_run else record.lock(cluster.config.timeouts.task):
        if record.read().get("cloning") and not recorder.dry_run:
            cloning.wait_for_clone(cluster, name)
        machine, unmanaged = cluster.find_vm(name)
        if machine:
            _require_deletable(cluster, name, machine)
            if cluster.holds_back_deletion(name, recorder):
                return f"{name} ({machine}) is kept until its node is removed."
            _delete(cluster, name, machine, recorder)
        if not recorder.dry_run:
            record.delete()
            cluster.open_ownership(name, dry_run=False).clear()
    if machine:
        return f"{'Would delete' if recorder.dry_run else 'Deleted'} {name} ({machine})."
    if cluster.inventory.may_be_incomplete:
        recorder.warnings.append(f"Some VMs cannot be read, so {name} may still exist.")
    if unmanaged:
        return f"{unmanaged[0]} is named {name}, but was not made by this pack, so it is left alone."
    return f"{name} is already absent."


def _require_deletable(cluster: Cluster, name: str, machine: Machine) -> None:
    if name not in cluster.deletable_names:
        raise EstateError(f"To delete {name} ({machine}) and its disks, add it to proxmox_vm:allow_delete.")
    if machine.config.get("protection") == "1":
        raise EstateError(f"{name} ({machine}) is protected. To delete it, turn that off in Proxmox.")
    log.debug("%s (%s) is in allow_delete and is not protected", name, machine)


def _delete(cluster: Cluster, name: str, machine: Machine, recorder: Recorder) -> None:
    """Power the VM off, and delete it with its disks, as two changes."""
    client = cluster.client
    if "lock" in machine.config and not recorder.dry_run:
        cluster.wait_until_unlocked(machine.vmid, cluster.config.timeouts.lock)
    deletion = vm_changes.describe_deletion(recorder, machine)
    status = client.read_status(machine)
    if status.is_running:
        if not recorder.dry_run:
            enforcement.require_planned([deletion])  # a namesake must not even be stopped
        recorder.apply(vm_changes.describe_stop(recorder), lambda: power.power_off(cluster, machine, status))
    cluster.vmids_to_delete.add(machine.vmid)
    recorder.apply(deletion, lambda: client.destroy(machine))


def stop_and_destroy(cluster: Cluster, name: str, machine: Machine) -> None:
    """Power the VM off, and delete it with its disks and its records. The caller records the change."""
    if "lock" in machine.config:
        cluster.wait_until_unlocked(machine.vmid, cluster.config.timeouts.lock)
    status = cluster.client.read_status(machine)
    if status.is_running:
        power.power_off(cluster, machine, status)
    cluster.client.destroy(machine)
    cluster.record(name).delete()
    cluster.open_ownership(name, dry_run=False).clear()
    cluster.inventory.refresh()
