"""Brings one VM to its declared state: clones it, configures it, grows its disks, and only then starts it."""

from __future__ import annotations

import dataclasses
import logging
import re
from contextlib import nullcontext
from functools import partial

from saltext_estate.core.config.diagnostics import did_you_mean, format_names
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.net.rest_api import ApiError
from saltext_estate.core.plan import context, enforcement
from saltext_estate.core.plan.changes import Action, Change, to_salt_changes
from saltext_estate.core.plan.ownership import OwnershipRecord
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.proxmox_vm.client import Machine, Status, TaskFailedError
from saltext_estate.proxmox_vm.cluster import Cluster, VmMatches
from saltext_estate.proxmox_vm.pillar import KEY

from . import (
    address_conflicts,
    cloning,
    comparison,
    config_writes,
    takeover,
    tracking,
    vm_changes,
)
from .leftovers import Leftovers
from .runtime import migration, power

log = logging.getLogger(__name__)

_MAX_ATTEMPTS = 5  # when other clients take the same id, or write the same configuration
_DIGEST_ERROR = re.compile("checksum miss?match")  # misspelt before qemu-server 8.2.5


def ensure_present(cluster: Cluster, name: str, recorder: Recorder) -> str:
    """Create or update the VM ``name``, and return the state's comment."""
    vms = cluster.config.vms
    if name not in vms:
        raise InputError(f"pillar proxmox_vm:vms has no {name}.{did_you_mean(name, vms)}")
    if vms[name].ensure == "absent":
        raise InputError(f"pillar proxmox_vm:vms:{name} is declared absent.")
    with nullcontext() if recorder.dry_run else cluster.record(name).lock(cluster.config.timeouts.task):
        machine = takeover.find_candidate(cluster, name)
        if machine:
            _compare_or_raise(cluster, name, machine)
            power.require_consent_to_shut_down(cluster, name, machine, cluster.client.read_status(machine))
            machine = takeover.take_over(cluster, name, machine, recorder)
        elif recorder.dry_run:
            machine = _find_or_plan_clone(cluster, name, recorder)
        else:
            machine = _find_or_clone(cluster, name, recorder)
        if machine is None:
            return f"Would clone {name} from {vms[name].template}."
        machine = _converge(cluster, name, machine, recorder)
    if any(change.action is Action.CREATE for change in recorder.changes):
        summary = "would finish its clone" if recorder.dry_run else "cloned"
    elif recorder.changes:
        labels = list(to_salt_changes(recorder.changes))
        summary = f"{'would change' if recorder.dry_run else 'changed'} {format_names(labels)}"
    else:
        summary = "already as declared"
    comment = f"{name} ({machine}): {summary}."
    if machine.pending_options:
        comment += f" Pending until its next start: {', '.join(machine.pending_options)}."
    return comment


def start_clone_if_missing(cluster: Cluster, name: str) -> None:
    """
    Start the clone of a VM that does not exist. ``ensure_present`` later waits for it and continues.

    Raises PlanExceededError unless any saved plan allows all of that VM's changes.
    """
    vm = cluster.config.vms[name]
    if cluster.inventory.vmids_named(name) or vm.renamed_from:
        return
    record = cluster.record(name)
    with record.lock(cluster.config.timeouts.task):
        if record.read():
            return
        cluster.inventory.refresh()
        matches = cluster.find_vm(name)
        if matches.managed:
            return
        if context.current_allowed() is not None:
            preview = Recorder(KEY, name, dry_run=True).run(partial(ensure_present, cluster, name))
            enforcement.require_planned(preview.changes)
        _request_clone(cluster, name, matches)


def _request_clone(cluster: Cluster, name: str, matches: VmMatches) -> None:
    """Send a clone request. It has a recorder of its own, as a clone is reported only once it has ended."""
    template = cloning.check_cloneable(cluster, name, matches, dry_run=False)
    recorder = Recorder(KEY, name, dry_run=False)
    clone = vm_changes.describe_clone(recorder, cluster.config.vms[name])
    recorder.apply(clone, partial(cloning.start_clone, cluster, name, template))


def _report_clone(cluster: Cluster, name: str, recorder: Recorder) -> None:
    recorder.apply(vm_changes.describe_clone(recorder, cluster.config.vms[name]))


def _find_or_plan_clone(cluster: Cluster, name: str, recorder: Recorder) -> Machine | None:
    """In a dry run, return the VM. If it is missing, report the changes against its template instead."""
    vm = cluster.config.vms[name]
    matches = cluster.find_vm(name)
    recorded = cluster.record(name).read()
    if matches.managed and matches.managed.config.get("lock") != "clone":
        if recorded.get("cloning"):  # the real run is the first to see its end
            _report_clone(cluster, name, recorder)
        return matches.managed
    is_being_cloned = matches.managed or (recorded.get("cloning") and not matches.unmanaged)
    if is_being_cloned:
        template = cluster.inventory.find_template(str(vm.template))
    else:
        template = cloning.check_cloneable(cluster, name, matches, dry_run=True)
    _report_clone(cluster, name, recorder)
    diff = comparison.compare(name, vm, template.config | {"name": name}, password_is_set=False)
    if diff.changes:
        recorder.apply(vm_changes.describe_options(recorder, diff))
    for disk, sizes in diff.disk_resizes.items():
        recorder.apply(vm_changes.describe_resize(recorder, disk, sizes))
    if vm.started:
        recorder.apply(vm_changes.describe_start(recorder))
    return None


def _find_or_clone(cluster: Cluster, name: str, recorder: Recorder) -> Machine:
    """Return the VM, after finishing a recorded clone or making a new one if necessary."""
    record = cluster.record(name)
    for attempt in range(_MAX_ATTEMPTS + 1):  # the extra round waits for the last clone
        was_cloning = record.read().get("cloning")
        if was_cloning:
            warning = cloning.wait_for_clone(cluster, name)
            if warning:
                recorder.warnings.append(warning)
        matches = cluster.find_vm(name)
        if not (matches.managed or was_cloning):
            cluster.inventory.refresh()  # another job may have made it since the list was read
            matches = cluster.find_vm(name)
        machine = matches.managed
        if machine:
            if was_cloning:
                _report_clone(cluster, name, recorder)
            if was_cloning or record.read().get("vmid") != machine.vmid:
                record.write(vmid=machine.vmid)
            if machine.config.get("lock") == "clone":
                return config_writes.reread_when_unlocked(
                    cluster, name, machine, cluster.config.timeouts.task
                )
            return machine
        if attempt < _MAX_ATTEMPTS:
            _request_clone(cluster, name, matches)
    raise EstateError(
        f"{name}: {_MAX_ATTEMPTS} clone requests in a row lost their id to another client, timed out on a "
        "lock, or got no answer. Run again, perhaps with a lower proxmox_vm:parallel_clones."
    )


def _compare_or_raise(cluster: Cluster, name: str, machine: Machine) -> comparison.ConfigDiff:
    """Return how the VM differs from pillar. Raise EstateError if any part cannot be applied in place."""
    vm = cluster.config.vms[name]
    password = vm.cloud_init.password
    password_is_set = password is not None and any(
        cluster.record(known_name).has_password(machine.vmid, password.get_secret_value())
        for known_name in filter(None, (name, vm.renamed_from))
    )
    diff = comparison.compare(name, vm, machine.config, password_is_set)
    listed_pool = cluster.inventory.entries.get(machine.vmid, {}).get("pool")
    blockers = comparison.find_rebuild_reasons(vm, machine, listed_pool) + diff.blockers
    if blockers:
        raise EstateError(f"{name} ({machine}) was not changed. {' '.join(blockers)}")
    return diff


def _converge(cluster: Cluster, name: str, machine: Machine, recorder: Recorder) -> Machine:
    """Undo what has left pillar, record what it drives, and update the VM. Return it as it was last read."""
    vm = cluster.config.vms[name]
    diff = _compare_or_raise(cluster, name, machine)
    address_conflicts.require_free(cluster, name, diff.options_to_send, machine, recorder.dry_run)
    status = cluster.client.read_status(machine)
    power.require_consent_to_shut_down(cluster, name, machine, status)
    machine = migration.migrate_if_needed(cluster, name, machine, recorder)
    record = takeover.open_ownership(cluster, name, machine, recorder.dry_run)
    leftovers = Leftovers(cluster, machine, record, tracking.find_declared(name, vm), recorder)
    leftovers.undo_options()
    leftovers.undo_devices()
    machine = leftovers.machine
    if not recorder.dry_run:
        tracking.track_new_devices(record, machine, diff.options_to_send)
    tracking.track_fields(record, name, vm, machine)
    return _update(cluster, name, machine, status, diff, record, recorder)


def _update(
    cluster: Cluster,
    name: str,
    machine: Machine,
    status: Status,
    diff: comparison.ConfigDiff,
    record: OwnershipRecord,
    recorder: Recorder,
) -> Machine:
    """Apply the options, disk sizes and power state, and return the VM as it was last read."""
    client = cluster.client
    timeouts = cluster.config.timeouts
    vm = cluster.config.vms[name]
    should_run = vm.started
    log.debug(
        "%s (%s): options that differ: %s, disks to grow: %s, running: %s, should run: %s",
        name,
        machine,
        list(diff.options_to_send),
        list(diff.disk_resizes),
        status.is_running,
        should_run,
    )
    if not (diff.options_to_send or diff.disk_resizes) and status.is_running == should_run:
        return machine
    if "lock" in machine.config and not recorder.dry_run:
        machine = config_writes.reread_when_unlocked(cluster, name, machine, timeouts.lock)
        diff = _compare_or_raise(cluster, name, machine)
        status = client.read_status(machine)
    if status.is_running and not should_run:
        power.require_consent_to_shut_down(cluster, name, machine, status)
        recorder.apply(vm_changes.describe_stop(recorder), partial(power.shut_down, cluster, machine, status))
    _write_options(cluster, name, machine, recorder)
    # A new disk's volume is known now, and the rest may fail.
    if diff.options_to_send and not recorder.dry_run:
        tracking.track_fields(record, name, vm, client.read_vm(machine.node, machine.vmid))
    for disk, sizes in diff.disk_resizes.items():
        resize = partial(
            client.run_task, "PUT", f"{machine.path}/resize", {"disk": disk, "size": sizes["new"]}
        )
        recorder.apply(vm_changes.describe_resize(recorder, disk, sizes), resize)
    if not recorder.dry_run:
        machine = _read_back(cluster, name, machine, recorder)
    if should_run and not status.is_running:
        recorder.apply(vm_changes.describe_start(recorder), partial(power.start, cluster, machine, status))
        if machine.pending_options and not recorder.dry_run:  # the start has applied them
            return cluster.inventory.read_vm(machine.vmid) or machine
    return machine


def _write_options(cluster: Cluster, name: str, machine: Machine, recorder: Recorder) -> None:
    """Send the options that differ. If another client wrote first, read the VM and compare again."""
    for attempt in range(1, _MAX_ATTEMPTS + 1):
        diff = _compare_or_raise(cluster, name, machine)
        if not diff.options_to_send:
            return
        try:
            change = vm_changes.describe_options(recorder, diff)
            write = partial(config_writes.send_options, cluster, name, machine, diff.options_to_send)
            recorder.apply(change, write)
            return
        except (ApiError, TaskFailedError) as error:
            if not _DIGEST_ERROR.search(str(error)) or attempt == _MAX_ATTEMPTS:
                raise
            log.debug("Another client changed %s (%s) during attempt %d", name, machine, attempt)
            machine = config_writes.reread_when_unlocked(cluster, name, machine, cluster.config.timeouts.lock)


def _read_back(cluster: Cluster, name: str, machine: Machine, recorder: Recorder) -> Machine:
    """
    Read the VM again, and fail if Proxmox did not keep a change.

    A storage may round a size up, so only a disk that is still too small counts as a failure.
    """
    machine = cluster.client.read_vm(machine.node, machine.vmid)
    remaining = comparison.compare(name, cluster.config.vms[name], machine.config, password_is_set=True)
    ignored = [*remaining.changes, *(f"{disk}.size" for disk in remaining.disk_resizes)]
    if ignored:
        trimmed_changes = [_without_attributes(change, ignored) for change in recorder.changes]
        recorder.changes = [change for change in trimmed_changes if change.attributes]
        raise EstateError(f"{name} ({machine}): Proxmox did not keep {', '.join(ignored)} as declared.")
    return machine


def _without_attributes(change: Change, labels: list[str]) -> Change:
    attributes = {label: values for label, values in change.attributes.items() if label not in labels}
    return dataclasses.replace(change, attributes=attributes)
