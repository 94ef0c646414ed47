"""
Records what pillar drives in one VM: the VM, its fields' earlier values, and the devices that pillar added.

The fields of an added device are in that device's entry, and all others in the VM's.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from saltext_estate.core.plan.ownership import Key, OwnershipRecord
from saltext_estate.core.redaction import Redactor
from saltext_estate.proxmox_vm.client import Machine
from saltext_estate.proxmox_vm.config import Vm
from saltext_estate.proxmox_vm.options import fields, property_strings

from . import comparison
from .vm_changes import DEVICE, VM

_IPCONFIG_COUNT = 32


def find_declared(name: str, vm: Vm) -> dict[Key, set[str]]:
    """Return the names of the fields that pillar declares, for the VM and for each of its devices."""
    options = comparison.declared_options(name, vm)
    declared_fields = {*fields.split(options), *(f"{disk}.size" for disk in vm.disks)}
    cloud_init = vm.cloud_init
    other_options = {"tags": vm.tags, "sshkeys": cloud_init.ssh_keys, "cipassword": cloud_init.password}
    declared_fields |= {option for option, value in other_options.items() if value is not None}
    if cloud_init.ipconfig is not None:  # the list is replaced as a whole
        declared_fields |= {f"ipconfig{index}" for index in range(_IPCONFIG_COUNT)}
    devices = filter(fields.is_device, [*options, *vm.disks])
    return {(VM, name): declared_fields} | {(DEVICE, option): declared_fields for option in devices}


def is_of_another_vm(record: OwnershipRecord, name: str, machine: Machine) -> bool:
    """Return whether the record is that of an earlier VM with this name."""
    entry = record.entries.get((VM, name))
    return entry is not None and entry.details.get("identity") not in (None, machine.identity)


def read_volume(option: str, config: Mapping[str, str]) -> str | None:
    """Return the volume of a disk, or None for any other option."""
    value = config.get(option, "")
    return property_strings.parse(option, value).get("file") if fields.is_disk(option, value) else None


def track_clone(record: OwnershipRecord, name: str) -> None:
    """Start the record of a VM that is about to be cloned."""
    record.clear()
    record.track(VM, name, "created")
    record.save()


def track_new_devices(record: OwnershipRecord, machine: Machine, options: Mapping[str, str]) -> None:
    """Record the devices that sending ``options`` adds. Call ``track_fields`` next."""
    for option in options:
        if fields.is_device(option) and option not in machine.config:
            is_allocated = bool(re.fullmatch(r"[^:]+:[\d.]+", read_volume(option, options) or ""))
            default_model = {option: "virtio"} if option.startswith("net") else {}
            record.drop(DEVICE, option)
            record.track(DEVICE, option, "created", default_model, is_allocated=is_allocated)


def track_fields(record: OwnershipRecord, name: str, vm: Vm, machine: Machine) -> None:
    """Record the VM, with the values that its declared fields have in ``machine``."""
    config = machine.config
    record.track(VM, name, "created" if "template" in machine.mark else "found", identity=machine.identity)
    current = fields.split(config)
    declared_options = comparison.declared_options(name, vm)
    for field in sorted(find_declared(name, vm)[VM, name]):
        option = fields.option_of(field)
        is_unused_ipconfig = option.startswith("ipconfig") and option not in config | declared_options
        is_added_device = (DEVICE, option) in record.entries
        is_missing_device = fields.is_device(option) and option not in config and not is_added_device
        if is_unused_ipconfig or is_missing_device or not _can_be_restored(field, config):
            continue
        key = (DEVICE, option) if is_added_device else (VM, name)
        entry = record.entries[key]
        value = current.get(field)
        if field in entry.earlier or field in entry.secrets:
            continue
        if mask(field, value) == value:
            record.track(*key, entry.origin, {field: value})
        else:
            record.track(*key, entry.origin, secrets=[field])
    for (kind, option), entry in record.entries.items():
        if kind == DEVICE and option in declared_options and not entry.details.get("volume"):
            entry.details["volume"] = read_volume(option, config)
    record.save()


def mask(field: str, value: str | None) -> object:
    """Return a field's value without its secrets. An option such as ``args`` can hold a password."""
    return Redactor().mask_data(value, "password" if field == "cipassword" else field.rpartition(".")[2])


def _can_be_restored(field: str, config: Mapping[str, str]) -> bool:
    """Return False for what says which VM, device or volume this is. Deleting ``unused0`` destroys data."""
    option, _, key = field.partition(".")
    if option == "name" or option.startswith("unused"):
        return False
    if key or not fields.is_device(option):
        return key not in ("format", "import-from", "media", "volume")
    return option in config and not fields.is_disk(option, config[option])
