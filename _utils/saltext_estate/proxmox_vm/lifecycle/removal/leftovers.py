"""Undoes the options and devices that have left a VM's pillar."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan import removals
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.ownership import Entry, Key, Leftover, OwnershipRecord
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.proxmox_vm.client import Machine
from saltext_estate.proxmox_vm.cluster import Cluster
from saltext_estate.proxmox_vm.lifecycle import address_conflicts, comparison, config_writes, tracking
from saltext_estate.proxmox_vm.lifecycle.vm_changes import DEVICE, VM
from saltext_estate.proxmox_vm.options import fields


@dataclass
class Leftovers:
    """What has left the pillar of the VM that is the recorder's scope. Each write updates ``machine``."""

    cluster: Cluster
    machine: Machine
    record: OwnershipRecord
    declared: Mapping[Key, Collection[str]]
    recorder: Recorder

    def undo_options(self) -> None:
        """Give the VM's own fields their earlier values."""
        for leftover in self.record.leftovers(self.declared, [VM]):
            self._restore(leftover)

    def undo_devices(self) -> bool:
        """Remove the devices that pillar added, or some of their fields. Return whether all had consent."""
        has_consent = True
        for leftover in self.record.leftovers(self.declared, [DEVICE]):
            if leftover.is_whole:
                has_consent &= self._remove_device(leftover)
            else:
                self._restore(leftover)
        return has_consent

    def _restore(self, leftover: Leftover) -> None:
        config = self.machine.config
        live_values = fields.split(config)
        current = {}
        for field, earlier_value in leftover.entry.earlier.items():
            option = fields.option_of(field)
            is_device_gone = fields.is_device(option) and option not in config
            current[field] = earlier_value if is_device_gone else tracking.mask(field, live_values.get(field))
        permanent = {field: "a disk cannot shrink" for field in current if field.endswith(".size")}
        removal = removals.plan_removal(self.recorder, self.record, leftover, current, permanent=permanent)
        if removal:
            options = fields.join(config, removal.values)
            address_conflicts.require_free(
                self.cluster, self.recorder.scope, options, self.machine, self.recorder.dry_run
            )
            removal.apply(partial(self._write_values, removal.values))

    def _write_values(self, values: Mapping[str, str | None]) -> None:
        self._wait_until_unlocked()
        self._send(fields.join(self.machine.config, values))
        live_values = fields.split(self.machine.config)
        ignored = []
        for field, value in values.items():
            default = comparison.PROXMOX_DEFAULTS.get(field)
            is_generated = value is None and field.endswith(".macaddr")
            if live_values.get(field, default) != (value or default) and not is_generated:
                ignored.append(field)
        if ignored:
            raise EstateError(
                f"{self.recorder.scope} ({self.machine}): Proxmox did not restore {format_names(ignored)}."
            )

    def _remove_device(self, leftover: Leftover) -> bool:
        """Delete a device, and return False if that lacks consent."""
        option = leftover.name
        config = self.machine.config
        volume = tracking.read_volume(option, config)
        if volume != leftover.entry.details.get("volume") and option in config:  # it is another disk now
            self._restore(leftover._replace(entry=Entry("found")))
            return True
        is_destroyed = bool(
            volume and leftover.entry.details["is_allocated"] and not self._is_declared(volume)
        )
        consent_name = f"{self.recorder.scope}:{option}"
        needs_consent = ""
        if volume and consent_name not in self.cluster.deletable_names:
            action = "delete the disk and its data" if is_destroyed else "detach the disk"
            needs_consent = f'To {action}, add "{consent_name}" to pillar proxmox_vm:allow_delete.'
        removal = removals.plan_removal(
            self.recorder,
            self.record,
            leftover,
            {} if option in config else None,
            needs_consent=needs_consent,
            deleted={"": describe_change(config.get(option), None)},
            identity=[self.machine.identity, volume],
            path=[option],
        )
        if removal:
            removal.apply(partial(self._delete_option, option, is_destroyed))
        return not needs_consent

    def _is_declared(self, volume: str) -> bool:
        """Return whether pillar attaches this volume to any VM, such as under another option."""
        for name, vm in self.cluster.config.vms.items():
            options = comparison.declared_options(name, vm)
            if any(tracking.read_volume(option, options) == volume for option in options):
                return True
        return False

    def _delete_option(self, option: str, destroy_disks: bool) -> None:
        checked_value = self.machine.config[option]
        self._wait_until_unlocked()
        if self.machine.config.get(option) != checked_value:
            raise EstateError(f"{option} of {self.machine} changed during this run, so it was not removed.")
        self._send({option: ""}, destroy_disks)

    def _wait_until_unlocked(self) -> None:
        seconds = self.cluster.config.timeouts.lock
        self.machine = config_writes.reread_when_unlocked(
            self.cluster, self.recorder.scope, self.machine, seconds
        )

    def _send(self, options: Mapping[str, str], destroy_disks: bool = False) -> None:
        config_writes.send_options(self.cluster, self.recorder.scope, self.machine, options, destroy_disks)
        self.machine = self.cluster.client.read_vm(self.machine.node, self.machine.vmid)
