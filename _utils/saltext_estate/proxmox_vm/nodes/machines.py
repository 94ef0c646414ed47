"""This minion's VMs, as the stage of a cluster sees and changes them."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.providers.machines import VmState, possible_vm_names
from saltext_estate.proxmox_vm.client import Machine
from saltext_estate.proxmox_vm.cluster import Cluster
from saltext_estate.proxmox_vm.lifecycle import cloning, comparison, in_place, present, takeover
from saltext_estate.proxmox_vm.lifecycle.removal import absent, replacement
from saltext_estate.proxmox_vm.lifecycle.runtime import restart
from saltext_estate.proxmox_vm.pillar import KEY

from . import temporary


class ProxmoxMachines:
    """Implements ``VirtualMachines``, whose docstrings apply."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._vms = cluster.config.vms
        self._present = {name.lower(): name for name, vm in self._vms.items() if vm.ensure == "present"}

    def find_present(self, hosts: Iterable[str]) -> str | None:
        """Prefer a VM with a host's full name."""
        names = sorted(possible_vm_names(hosts) & self._present.keys(), key=lambda name: (-len(name), name))
        return self._present[names[0]] if names else None

    def find_deletable(self, hosts: Iterable[str], recorded_name: str | None) -> str | None:
        """Look only at pillar and the records, since the VM's Proxmox node may be down."""
        names = possible_vm_names(hosts)
        if names & self._present.keys():
            return None
        for name in sorted(self._cluster.deletable_names):
            if name.lower() not in names or self._cluster.new_name_of(name):
                continue
            if name == recorded_name or name in self._vms or name in self._cluster.dropped_names():
                return name
        return None

    def missing_consent_to_restart(self, name: str) -> str:
        """Look at ``allow_restart``."""
        return restart.missing_consent(self._cluster, name)

    def missing_consent_to_replace(self, name: str) -> str:
        """Look at ``allow_replace``."""
        return replacement.missing_consent(self._cluster, name)

    def read(self, name: str) -> VmState | None:
        """Make a dry run of the VM, which alone knows all the options that would change."""
        machine = takeover.find_candidate(self._cluster, name) or self._cluster.find_vm(name).managed
        if not machine or machine.config.get("lock") == "clone":
            return None
        vm = self._vms[name]
        rebuild_changes = comparison.find_rebuild_changes(vm, machine)
        pending_options: list[str] = []
        if not rebuild_changes and self._cluster.inventory.entries[machine.vmid].get("status") != "stopped":
            recorder = Recorder(KEY, name, dry_run=True)
            in_place.converge(self._cluster, name, machine, recorder)
            pending_options = restart.find_pending(vm, machine, recorder)
        return VmState(machine.identity, str(machine), pending_options, rebuild_changes)

    def declaration(self, name: str) -> Any:
        """Return the VM's validated pillar."""
        return self._vms[name]

    def is_gone(self, name: str) -> bool:
        """Count a VM without the mark too."""
        self._cluster.inventory.refresh()
        managed, unmanaged = self._cluster.find_vm(name)
        return not managed and not unmanaged and not self._cluster.inventory.may_be_incomplete

    def check_replaceable(self, name: str, temporary_name: str | None) -> None:
        """Also refuse a temporary name that is taken, since that VM would be deleted at the end."""
        replacement.check_replaceable(self._cluster, name, self._require(name))
        if not temporary_name:
            return
        matches = self._cluster.find_vm(temporary_name)
        if temporary_name in self._vms or matches.managed or matches.unmanaged:
            raise EstateError(f"Replacing {name} needs a temporary VM {temporary_name}. That name is taken.")
        self._vms[temporary_name] = temporary.declare_like(self._cluster.config, name)
        try:
            cloning.check_cloneable(self._cluster, temporary_name, matches, dry_run=False)
        finally:
            del self._vms[temporary_name]

    def restart(self, name: str) -> None:
        """Hold the VM's lock meanwhile."""
        with self._cluster.record(name).lock(self._cluster.config.timeouts.task):
            machine = self._require(name)
            if machine.pending_options:
                restart.reboot(self._cluster, name, machine)

    def create(self, name: str, temporary_for: str | None = None) -> None:
        """Keep a temporary VM off the record, where it would count as one that has left pillar."""
        if temporary_for:
            self._vms[name] = temporary.declare_like(self._cluster.config, temporary_for)
        Recorder(KEY, name, dry_run=False).run(partial(present.ensure_present, self._cluster, name))
        if temporary_for:
            self._cluster.open_ownership(name, dry_run=False).clear()

    def destroy(self, name: str, identity: Any = None) -> None:
        """Wait for any clone of an interrupted run first."""
        record = self._cluster.record(name)
        with record.lock(self._cluster.config.timeouts.task):
            if record.read().get("cloning"):
                cloning.wait_for_clone(self._cluster, name)
            machine = self._cluster.find_vm(name).managed
            if not machine and not self.is_gone(name):
                raise EstateError(f"{name} cannot be read, or has lost its mark, so it is not deleted.")
            if machine and identity not in (None, machine.identity):
                raise EstateError(f"{name} ({machine}) is not the VM that was to be replaced, so it stays.")
            if machine:
                absent.stop_and_destroy(self._cluster, name, machine)

    def _require(self, name: str) -> Machine:
        machine = self._cluster.find_vm(name).managed
        if not machine:
            raise EstateError(f"There is no VM {name} that this pack manages.")
        return machine
