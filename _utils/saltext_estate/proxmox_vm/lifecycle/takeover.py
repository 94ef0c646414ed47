"""Gives a declared name to a VM that exists: by ``adopt``, or by ``renamed_from``."""

from __future__ import annotations

import dataclasses
from functools import partial

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.ownership import OwnershipRecord
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.proxmox_vm import ownership
from saltext_estate.proxmox_vm.client import Machine
from saltext_estate.proxmox_vm.cluster import Cluster

from . import config_writes, tracking, vm_changes
from .vm_changes import VM


def find_candidate(cluster: Cluster, name: str) -> Machine | None:
    """Return the VM to adopt or rename, or None if there is none or ``name`` already has its VM."""
    vm = cluster.config.vms[name]
    if not vm.adopt and not vm.renamed_from:
        return None
    managed, namesakes = cluster.find_vm(name)
    if managed:
        return None
    former, former_namesakes = cluster.find_vm(vm.renamed_from) if vm.renamed_from else (None, [])
    # It may have been renamed in Proxmox already, and have only its old mark.
    former = former or next(
        (other for other in namesakes if vm.renamed_from and other.mark.get("name") == vm.renamed_from), None
    )
    namesakes = [other for other in namesakes if not former or other.vmid != former.vmid]
    if vm.renamed_from and not former:
        _refuse_unfinished_clone(cluster, vm.renamed_from)
    if former and namesakes:
        raise EstateError(f"{vm.renamed_from} cannot be renamed, because {namesakes[0]} is named {name}.")
    if former:
        return former
    if not vm.adopt and former_namesakes:
        raise EstateError(
            f"{former_namesakes[0]} is named {vm.renamed_from}, but was not made by this pack. "
            "Nothing was changed. To take it over, set adopt: true."
        )
    if not vm.adopt:
        return None
    candidates = [*namesakes, *former_namesakes]
    return _check_adoptable(name, [machine for machine in candidates if vm.vmid in (None, machine.vmid)])


def _refuse_unfinished_clone(cluster: Cluster, name: str) -> None:
    """Raise while an interrupted run's clone of ``name`` goes on, since it has no name or mark yet."""
    recorded = cluster.record(name).read()
    machine = cluster.inventory.read_vm(recorded["vmid"]) if recorded.get("cloning") else None
    if machine and machine.config.get("lock") == "clone":
        raise EstateError(f"{name} ({machine}) is still being cloned. Run again when that has ended.")


def _check_adoptable(name: str, candidates: list[Machine]) -> Machine | None:
    if len(candidates) > 1:
        raise EstateError(f"{name} could be {format_names(list(map(str, candidates)))}. Declare its vmid.")
    for machine in candidates:
        if machine.is_template:
            raise EstateError(f"{name} ({machine}) is a template, so it is not adopted.")
        if machine.mark:
            other_name = machine.mark["name"]
            raise EstateError(
                f"{machine} is managed as {other_name}. To keep it, set renamed_from: {other_name}."
            )
    return next(iter(candidates), None)


def take_over(cluster: Cluster, name: str, machine: Machine, recorder: Recorder) -> Machine:
    """Give the VM its mark and its name in one write, and return it as it is then, or would be."""
    if "lock" in machine.config and not recorder.dry_run:
        unlocked = cluster.wait_until_unlocked(machine.vmid, cluster.config.timeouts.lock)
        if not unlocked or (unlocked.identity, unlocked.mark) != (machine.identity, machine.mark):
            raise EstateError(f"{machine} was replaced during this run. Run again.")
        machine = unlocked
    notes = ownership.with_mark(machine.config.get("description", ""), name, machine.vmid)
    options = {"description": notes, "name": name}
    recorder.apply(
        vm_changes.describe_takeover(recorder, machine), partial(_write, cluster, name, machine, options)
    )
    cluster.taken_over[machine.vmid] = dataclasses.replace(machine, config=machine.config | options)
    if recorder.dry_run:
        return cluster.taken_over[machine.vmid]
    return config_writes.reread_when_unlocked(cluster, name, machine, cluster.config.timeouts.lock)


def _write(cluster: Cluster, name: str, machine: Machine, options: dict[str, str]) -> None:
    """Copy what is on record under the old name before the write, so that no interruption loses it."""
    old_name = machine.mark.get("name")
    password = cluster.record(old_name).read().get("password") if old_name else None
    cluster.record(name).write(vmid=machine.vmid, **({"password": password} if password else {}))
    open_ownership(cluster, name, machine, dry_run=False).save()
    config_writes.send_options(cluster, name, machine, options)
    if old_name:
        cluster.open_ownership(old_name, dry_run=False).clear()
        cluster.record(old_name).delete()


def open_ownership(cluster: Cluster, name: str, machine: Machine, dry_run: bool) -> OwnershipRecord:
    """Return the VM's record. Until a renamed VM has one of its own, it has the entries of its old name."""
    record = cluster.open_ownership(name, dry_run)
    if tracking.is_of_another_vm(record, name, machine):
        record.clear()
    old_name = cluster.config.vms[name].renamed_from
    if old_name and not record.entries:
        old_record = cluster.open_ownership(old_name, dry_run)
        if not tracking.is_of_another_vm(old_record, old_name, machine):
            for (kind, entry_name), entry in old_record.entries.items():
                record.entries[kind, name if kind == VM else entry_name] = entry
    return record
