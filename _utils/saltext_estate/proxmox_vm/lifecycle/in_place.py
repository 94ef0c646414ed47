"""Changes a VM that exists: configures it, grows its disks, and only then starts it."""

from __future__ import annotations

import dataclasses
import logging
import re
from functools import partial

from saltext_estate.core.errors import EstateError
from saltext_estate.core.net.rest_api import ApiError
from saltext_estate.core.plan.changes import Change
from saltext_estate.core.plan.ownership import OwnershipRecord
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.proxmox_vm.client import Machine, Status, TaskFailedError
from saltext_estate.proxmox_vm.cluster import Cluster

from . import (
    address_conflicts,
    comparison,
    config_writes,
    takeover,
    tracking,
    vm_changes,
)
from .removal.leftovers import Leftovers
from .runtime import migration, power

log = logging.getLogger(__name__)

_MAX_ATTEMPTS = 5  # when other clients write the same configuration
_DIGEST_ERROR = re.compile("checksum miss?match")  # misspelt before qemu-server 8.2.5


def compare_or_raise(cluster: Cluster, name: str, machine: Machine) -> comparison.ConfigDiff:
    """Return how the VM differs from pillar. Raise EstateError if any part cannot be applied in place."""
    vm = cluster.config.vms[name]
    password = vm.cloud_init.password
    password_is_set = password is not None and any(
        cluster.record(known_name).has_password(machine.vmid, password.get_secret_value())
        for known_name in filter(None, (name, vm.renamed_from))
    )
    diff = comparison.compare(name, vm, machine.config, password_is_set)
    listed_pool = cluster.inventory.entries.get(machine.vmid, {}).get("pool")
    blockers = comparison.find_misplacements(vm, machine, listed_pool) + diff.blockers
    blockers += [f"Another {key} needs a new VM." for key in comparison.find_rebuild_changes(vm, machine)]
    if blockers:
        raise EstateError(f"{name} ({machine}) was not changed. {' '.join(blockers)}")
    return diff


def converge(cluster: Cluster, name: str, machine: Machine, recorder: Recorder) -> Machine:
    """Undo what has left pillar, record what it drives, and update the VM. Return it as it was last read."""
    vm = cluster.config.vms[name]
    diff = compare_or_raise(cluster, name, machine)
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
        diff = compare_or_raise(cluster, name, machine)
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
        diff = compare_or_raise(cluster, name, machine)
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
