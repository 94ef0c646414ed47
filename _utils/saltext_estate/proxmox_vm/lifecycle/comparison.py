"""Compares a declared VM with its configuration in Proxmox. Nothing here contacts the cluster."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote

from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.plan.changes import Diff, describe_change
from saltext_estate.core.redaction import Redactor
from saltext_estate.proxmox_vm.client import Machine
from saltext_estate.proxmox_vm.config import CloudInit, Vm
from saltext_estate.proxmox_vm.options import formats, property_strings

# The values that Proxmox assumes for options that are not in a VM's configuration.
PROXMOX_DEFAULTS = {
    **dict.fromkeys(("cores", "sockets", "ciupgrade", "acpi", "kvm", "tablet"), "1"),
    **dict.fromkeys(("onboot", "agent", "protection", "numa"), "0"),
    "memory": "512",
}


@dataclass
class ConfigDiff:
    """What it takes to bring a VM's configuration to the declared one."""

    options_to_send: dict[str, str] = field(default_factory=dict)  # an empty value deletes the option
    changes: dict[str, Any] = field(default_factory=dict)  # the effect of sending them, with secrets masked
    new_values: dict[str, Any] = field(default_factory=dict)  # those of ``changes``, unmasked
    disk_resizes: dict[str, Any] = field(default_factory=dict)  # the old and new size, by disk
    blockers: list[str] = field(default_factory=list)  # why the declaration cannot be applied


def compare(name: str, vm: Vm, config: Mapping[str, str], password_is_set: bool) -> ConfigDiff:
    """
    Return how ``config`` differs from the declared ``vm``.

    Proxmox does not return the cloud-init password, so ``password_is_set`` says whether the VM has it.
    """
    diff = ConfigDiff()
    options = declared_options(name, vm)
    if vm.cloud_init.ipconfig is not None:  # the list is replaced as a whole
        cleared_ipconfigs = {option: "" for option in config if option.startswith("ipconfig")}
        options = cleared_ipconfigs | options
    for option, declared in options.items():
        current = config.get(option, PROXMOX_DEFAULTS.get(option, ""))
        if formats.is_property_string(option):
            _compare_properties(diff, option, current, declared)
        elif current != declared:
            diff.options_to_send[option] = declared
            diff.changes[option] = describe_change(_display_value(current), _display_value(declared))
    _compare_tags(diff, vm, config)
    _compare_login(diff, vm.cloud_init, config, password_is_set)
    new_config = {**config, **diff.options_to_send}
    drives = {option: value for option, value in new_config.items() if property_strings.is_drive(option)}
    if vm.cloud_init.model_fields_set and not any("cloudinit" in drive for drive in drives.values()):
        diff.blockers.append("cloud_init would have no effect, as there is no cloud-init drive.")
    _compare_disk_sizes(diff, vm, drives)
    diff.new_values = {label: change["new"] for label, change in diff.changes.items()}
    if "cipassword" in diff.options_to_send:
        diff.new_values["cipassword"] = diff.options_to_send["cipassword"]
    diff.changes = Redactor().mask_changes(diff.changes)  # an option such as args can hold a password
    return diff


def declared_options(name: str, vm: Vm) -> dict[str, str]:
    """Return the declared values that can be compared as text, under Proxmox's option names."""
    cloud_init = vm.cloud_init
    options = {
        "name": name,
        "cores": vm.cores,
        "sockets": vm.sockets,
        "memory": vm.memory,
        "onboot": None if vm.onboot is None else int(vm.onboot),
        "agent": None if vm.agent is None else int(vm.agent),
        "ciuser": cloud_init.user,
        "nameserver": None if cloud_init.nameserver is None else " ".join(cloud_init.nameserver),
        "searchdomain": None if cloud_init.searchdomain is None else " ".join(cloud_init.searchdomain),
        "cicustom": cloud_init.custom,
        **{f"ipconfig{index}": value for index, value in enumerate(cloud_init.ipconfig or ())},
        **vm.networks,
        **{option: formats.encode_option(option, value) for option, value in vm.settings.items()},
    }
    return {option: str(value) for option, value in options.items() if value is not None}


def _display_value(value: str) -> str | int | None:
    """Return a value as ``changes`` shows it: digits as a number, and empty text as None."""
    return int(value) if re.fullmatch(r"0|[1-9][0-9]*", value) else value or None


def _compare_tags(diff: ConfigDiff, vm: Vm, config: Mapping[str, str]) -> None:
    """Compare the tags, ignoring their order and case."""
    current_tags = sorted(re.findall(r"[^;,\s]+", config.get("tags", "")))
    if vm.tags is not None and {tag.lower() for tag in current_tags} != {tag.lower() for tag in vm.tags}:
        diff.options_to_send["tags"] = ";".join(vm.tags)
        diff.changes["tags"] = describe_change(current_tags, sorted(vm.tags))


def _compare_login(
    diff: ConfigDiff, cloud_init: CloudInit, config: Mapping[str, str], password_is_set: bool
) -> None:
    """Compare the cloud-init user's SSH keys and password."""
    current_keys = [line.strip() for line in unquote(config.get("sshkeys", "")).splitlines() if line.strip()]
    if cloud_init.ssh_keys is not None and set(current_keys) != set(cloud_init.ssh_keys):
        # Proxmox expects this value URL-encoded, on top of the encoding of the request's form.
        diff.options_to_send["sshkeys"] = quote("\n".join(cloud_init.ssh_keys), safe="")
        diff.changes["sshkeys"] = describe_change(current_keys, cloud_init.ssh_keys)
    if cloud_init.password and not (password_is_set and "cipassword" in config):
        diff.options_to_send["cipassword"] = cloud_init.password.get_secret_value()
        diff.changes["cipassword"] = describe_change(MASK if "cipassword" in config else None, MASK)


def _compare_properties(diff: ConfigDiff, option: str, current: str, declared: str) -> None:
    """Compare two property strings. Undeclared properties, such as the MAC address, are sent back as is."""
    old = property_strings.parse(option, current)
    new = property_strings.parse(option, declared)
    if option.startswith("ipconfig"):  # replaced as a whole, because a leftover gateway conflicts with DHCP
        new = dict.fromkeys(old, "") | new
    elif option.startswith("net") and not old:
        new.setdefault("model", "virtio")
    elif property_strings.is_drive(option) and old:
        _keep_existing_volume(diff, option, old, new)
    if "macaddr" in new and new["macaddr"].upper() == old.get("macaddr", "").upper():
        del new["macaddr"]
    for key, value in new.items():
        old_value = old.get(key, "")
        if old_value != value:
            label = option if key == property_strings.default_key(option) else f"{option}.{key}"
            diff.changes[label] = describe_change(_display_value(old_value), _display_value(value))
            diff.options_to_send[option] = property_strings.join(option, old | new)


def _keep_existing_volume(diff: ConfigDiff, option: str, old: Mapping[str, str], new: dict[str, str]) -> None:
    """
    Remove from ``new`` a request for a volume that exists, and block one that would replace a volume.

    Proxmox allocates a new volume every time that it receives ``STORAGE:SIZE``.
    """
    current_volume = old.get("file", "")
    declared_volume = new.get("file", current_volume)
    allocation = re.fullmatch(r"([^:]+:)([\d.]+|cloudinit)", declared_volume)
    if allocation and current_volume.startswith(allocation[1]):
        del new["file"]
        new.pop("import-from", None)
    elif declared_volume != current_volume and old.get("media") != "cdrom":
        diff.blockers.append(f"{option} holds {current_volume}, which {declared_volume} would replace.")


def _compare_disk_sizes(diff: ConfigDiff, vm: Vm, drives: Mapping[str, str]) -> None:
    """Compare ``disks`` with ``drives``, which includes the drives that are about to be allocated."""
    for disk, declared_size in vm.disks.items():
        drive = property_strings.parse(disk, drives.get(disk, ""))
        allocation = re.fullmatch(r"[^:]+:([\d.]+)", drive.get("file", ""))
        current_size = f"{allocation[1]}G" if allocation else drive.get("size")
        if not current_size or drive.get("media") == "cdrom":
            diff.blockers.append(f"There is no disk {disk}. To add one, set settings:{disk} to STORAGE:GiB.")
            continue
        growth = property_strings.size_in_bytes(declared_size) - property_strings.size_in_bytes(current_size)
        if growth < 0:
            diff.blockers.append(
                f"{disk} has {current_size}, and shrinking it to {declared_size} needs a rebuild."
            )
        elif growth > 0:
            diff.disk_resizes[disk] = describe_change(current_size, declared_size)


def find_rebuild_changes(vm: Vm, machine: Machine) -> dict[str, Diff]:
    """Return the declared keys that only cloning can set, and that this VM does not match."""
    mark = machine.mark
    changes = {}
    if "template" in mark and vm.template not in (None, mark["template"], mark.get("template_id")):
        changes["template"] = describe_change(mark["template"], vm.template)
    if vm.vmid not in (None, machine.vmid):
        changes["vmid"] = describe_change(machine.vmid, vm.vmid)
    if vm.full is not None and mark.get("full") == str(int(not vm.full)):
        changes["full"] = describe_change(not vm.full, vm.full)
    return changes


def find_misplacements(vm: Vm, machine: Machine, listed_pool: str | None) -> list[str]:
    """Return a message for a declared storage or pool that the VM is not in."""
    mark = machine.mark
    reasons = []
    volumes = (value for option, value in machine.config.items() if property_strings.is_drive(option))
    if vm.storage and not any(volume.startswith(f"{vm.storage}:") for volume in volumes):
        reasons.append(f"Putting its disks on {vm.storage} needs a move in Proxmox.")
    # The resource list shows a VM's pool only to a token that has Pool.Audit.
    if vm.pool and vm.pool != (listed_pool or mark.get("pool")):
        reasons.append(f"Putting it in the pool {vm.pool} needs a move in Proxmox.")
    return reasons
