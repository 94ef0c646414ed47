"""Refuses to give a VM an IP or MAC address that another VM of this pack still has, as after a rename."""

from __future__ import annotations

from collections.abc import Mapping

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError
from saltext_estate.proxmox_vm.client import Machine
from saltext_estate.proxmox_vm.cluster import Cluster
from saltext_estate.proxmox_vm.options.addresses import find_addresses

from . import comparison


def require_free(
    cluster: Cluster, name: str, options: Mapping[str, str], machine: Machine | None, dry_run: bool
) -> None:
    """
    Raise EstateError if ``options`` give the VM ``name`` another's address. ``machine`` is None for a new VM.

    Other VMs are read only if this one gains an address. A dry run ignores those that it would have deleted.
    """
    new_addresses = set(find_addresses(options)) - set(find_addresses(machine.config if machine else {}))
    if not new_addresses:
        return
    marked_vms = {listed.vmid: listed for listed in cluster.marked_vms} | cluster.taken_over
    for listed in marked_vms.values():
        other_name = listed.mark["name"]
        if other_name == name or (dry_run and listed.vmid in cluster.vmids_to_delete):
            continue
        if not new_addresses & _find_lasting_addresses(cluster, listed):
            continue
        # A real run may have changed or deleted it since.
        other = listed if dry_run else cluster.inventory.read_vm(listed.vmid)
        if not other or other.mark.get("name") != other_name:
            continue
        taken_addresses = sorted(new_addresses & _find_lasting_addresses(cluster, other))
        if taken_addresses:
            addresses = format_names(taken_addresses)
            advice = _advise(cluster, name, other_name, is_new=machine is None)
            raise EstateError(
                f"{name} cannot have {addresses}, which {other_name} ({other}) still has. {advice}"
            )


def _find_lasting_addresses(cluster: Cluster, machine: Machine) -> set[str]:
    """Return a VM's addresses, without those that its own pillar replaces."""
    name = machine.mark["name"]
    vm = cluster.config.vms.get(name)
    if not vm or vm.ensure == "absent":
        return set(find_addresses(machine.config))
    diff = comparison.compare(name, vm, machine.config, password_is_set=True)
    return set(find_addresses(machine.config | diff.options_to_send))


def _advise(cluster: Cluster, name: str, other_name: str, is_new: bool) -> str:
    other_vm = cluster.config.vms.get(other_name)
    if other_vm and other_vm.ensure == "present":
        return f"Give {other_name} another address first."
    deletion = "delete it first: add it to proxmox_vm:allow_delete, and apply a saved plan."
    if not is_new:
        return f"Change that VM, or {deletion}"
    return f"To keep that VM as {name}, set renamed_from: {other_name}. Otherwise {deletion}"
