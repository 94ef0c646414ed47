"""Compares a declared VM with a VM's config. Nothing here talks to the cluster."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote

from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.output.results import describe_change
from saltext_estate.core.redaction import Redactor
from saltext_estate.proxmox_vm.client import Machine
from saltext_estate.proxmox_vm.config import Vm
from saltext_estate.proxmox_vm.options import formats, property_strings

# What an option that is absent means.
_DEFAULTS = {
    **dict.fromkeys(("cores", "sockets", "ciupgrade", "acpi", "kvm", "tablet"), "1"),
    **dict.fromkeys(("onboot", "agent", "protection", "numa"), "0"),
    "memory": "512",
}


@dataclass
class Plan:
    options: dict[str, str] = field(default_factory=dict)  # to send
    changes: dict[str, Any] = field(default_factory=dict)  # what sending them does
    growth: dict[str, Any] = field(default_factory=dict)  # old and new size by disk
    obstacles: list[str] = field(default_factory=list)


def compare(name: str, vm: Vm, config: Mapping[str, str], password_known: bool) -> Plan:
    plan, init = Plan(), vm.cloud_init
    declared = _declared(name, vm)
    if init.ipconfig is not None:  # the list is replaced whole
        declared = {option: "" for option in config if option.startswith("ipconfig")} | declared
    for option, wanted in declared.items():
        current = config.get(option, _DEFAULTS.get(option, ""))
        if formats.is_property_string(option):
            _compare_properties(plan, option, current, wanted)
        elif current != wanted:
            plan.options[option], plan.changes[option] = (
                wanted,
                describe_change(_shown(current), _shown(wanted)),
            )
    tags = sorted(re.findall(r"[^;,\s]+", config.get("tags", "")))
    if vm.tags is not None and {tag.lower() for tag in tags} != {tag.lower() for tag in vm.tags}:
        plan.options["tags"], plan.changes["tags"] = ";".join(vm.tags), describe_change(tags, sorted(vm.tags))
    keys = [line.strip() for line in unquote(config.get("sshkeys", "")).splitlines() if line.strip()]
    if init.ssh_keys is not None and set(keys) != set(init.ssh_keys):
        plan.options["sshkeys"] = quote("\n".join(init.ssh_keys), safe="")  # the form encodes it again
        plan.changes["sshkeys"] = describe_change(keys, init.ssh_keys)
    if init.password and not (password_known and "cipassword" in config):
        plan.options["cipassword"] = init.password.get_secret_value()
        plan.changes["cipassword"] = describe_change(MASK if "cipassword" in config else None, MASK)
    drives = {
        key: value
        for key, value in {**config, **plan.options}.items()
        if re.fullmatch(property_strings.DRIVE, key)
    }
    if init.model_fields_set and not any("cloudinit" in drive for drive in drives.values()):
        plan.obstacles.append("cloud_init would have no effect, as there is no cloud-init drive.")
    _compare_sizes(plan, vm, drives)
    plan.changes = Redactor().mask_changes(plan.changes)  # args, for one, can hold a password
    return plan


def _declared(name: str, vm: Vm) -> dict[str, str]:
    init = vm.cloud_init
    options = {
        "name": name,
        "cores": vm.cores,
        "sockets": vm.sockets,
        "memory": vm.memory,
        "onboot": None if vm.onboot is None else int(vm.onboot),
        "agent": None if vm.agent is None else int(vm.agent),
        "ciuser": init.user,
        "nameserver": None if init.nameserver is None else " ".join(init.nameserver),
        "searchdomain": None if init.searchdomain is None else " ".join(init.searchdomain),
        "cicustom": init.custom,
        **{f"ipconfig{index}": value for index, value in enumerate(init.ipconfig or ())},
        **vm.networks,
        **{option: formats.encode(option, value) for option, value in vm.settings.items()},
    }
    return {option: str(value) for option, value in options.items() if value is not None}


def _shown(value: str) -> str | int | None:
    return int(value) if re.fullmatch(r"0|[1-9][0-9]*", value) else value or None


def _compare_properties(plan: Plan, option: str, current: str, wanted: str) -> None:
    """Properties that are not declared, the MAC address among them, are sent back as they were."""
    old, new = property_strings.parse(option, current), property_strings.parse(option, wanted)
    if option.startswith("ipconfig"):  # a gateway that stayed behind would not go with DHCP
        new = dict.fromkeys(old, "") | new
    elif option.startswith("net") and not old:
        new.setdefault("model", "virtio")
    elif re.fullmatch(property_strings.DRIVE, option) and old:
        _keep_volume(plan, option, old, new)
    if "macaddr" in new and new["macaddr"].upper() == old.get("macaddr", "").upper():
        del new["macaddr"]
    for key, value in new.items():
        if old.get(key, "") != value:
            label = option if key == property_strings.bare_key(option) else f"{option}.{key}"
            plan.changes[label] = describe_change(_shown(old.get(key, "")), _shown(value))
            plan.options[option] = property_strings.join(option, old | new)


def _keep_volume(plan: Plan, option: str, old: Mapping[str, str], new: dict[str, str]) -> None:
    """``STORAGE:SIZE`` makes a new volume each time that it is sent."""
    volume, wanted = old.get("file", ""), new.get("file", old.get("file", ""))
    request = re.fullmatch(r"([^:]+:)([\d.]+|cloudinit)", wanted)
    if request and volume.startswith(request[1]):
        del new["file"]
        new.pop("import-from", None)
    elif wanted != volume and old.get("media") != "cdrom":
        plan.obstacles.append(f"{option} holds {volume}, which {wanted} would replace.")


def _compare_sizes(plan: Plan, vm: Vm, drives: Mapping[str, str]) -> None:
    for disk, wanted in vm.disks.items():
        drive = property_strings.parse(disk, drives.get(disk, ""))
        request = re.fullmatch(r"[^:]+:([\d.]+)", drive.get("file", ""))
        current = f"{request[1]}G" if request else drive.get("size")
        if not current or drive.get("media") == "cdrom":
            plan.obstacles.append(f"There is no disk {disk}. To add one, set settings:{disk} to STORAGE:GiB.")
        elif property_strings.size(wanted) < property_strings.size(current):
            plan.obstacles.append(f"{disk} has {current}, and shrinking it to {wanted} needs a rebuild.")
        elif property_strings.size(wanted) > property_strings.size(current):
            plan.growth[disk] = describe_change(current, wanted)


def misplaced(vm: Vm, machine: Machine, pool: str | None) -> list[str]:
    """The declared keys that only a clone can set, and that this VM does not have."""
    mark, found = machine.mark, []
    if "template" in mark and vm.template not in (mark["template"], mark.get("template_id")):
        found.append(f"It is a clone of {mark['template']}, and one of {vm.template} needs a rebuild.")
    if vm.vmid not in (None, machine.vmid):
        found.append(f"The id {vm.vmid} needs a rebuild.")
    if vm.node not in (None, machine.node):
        found.append(f"Being on {vm.node} needs a rebuild, or a migration in Proxmox.")
    if vm.full is not None and mark.get("full") == str(int(not vm.full)):
        found.append(f"A {'full' if vm.full else 'linked'} clone needs a rebuild.")
    volumes = (value for key, value in machine.config.items() if re.fullmatch(property_strings.DRIVE, key))
    if vm.storage and not any(volume.startswith(f"{vm.storage}:") for volume in volumes):
        found.append(f"Having its disks on {vm.storage} needs a rebuild, or a move in Proxmox.")
    if vm.pool and vm.pool != (pool or mark.get("pool")):  # the list shows a pool only with Pool.Audit
        found.append(f"Being in the pool {vm.pool} needs a rebuild, or a move in Proxmox.")
    return found
