"""Declares the temporary VM that carries a node's work while that node's own VM is replaced."""

from __future__ import annotations

import re

from saltext_estate.core.errors import EstateError
from saltext_estate.proxmox_vm.config import ProxmoxConfig, Vm
from saltext_estate.proxmox_vm.options import addresses, property_strings


def declare_like(config: ProxmoxConfig, name: str) -> Vm:
    """Return the declaration of the VM ``name``, without the id and the addresses that only it may have."""
    vm = config.vms[name]
    _refuse_unique_resources(name, vm)
    networks = {
        option: property_strings.join(option, property_strings.parse(option, value) | {"macaddr": ""})
        for option, value in vm.networks.items()
    }
    ipconfigs = list(vm.cloud_init.ipconfig or ())
    for index, ipconfig in enumerate(ipconfigs):
        if addresses.find_addresses({"ipconfig0": ipconfig}):
            replacements = config.temporary_ipconfig[index : index + 1]
            ipconfigs[index] = replacements[0] if replacements else "ip=dhcp"
    cloud_init = vm.cloud_init.model_copy(update={"ipconfig": ipconfigs}) if ipconfigs else vm.cloud_init
    unique_keys = {"vmid": None, "adopt": False, "renamed_from": None}
    return vm.model_copy(update={**unique_keys, "networks": networks, "cloud_init": cloud_init})


def _refuse_unique_resources(name: str, vm: Vm) -> None:
    reason = ""
    devices = [option for option in vm.settings if re.fullmatch(r"(hostpci|usb)\d+|smbios1", option)]
    if devices:
        reason = f"two VMs cannot share its {devices[0]}"
    elif re.search(r"\b(user|network|meta)=", vm.cloud_init.custom or ""):
        reason = "its cloud-init snippets may set its name or its address"
    if reason:
        raise EstateError(
            f"{name} cannot be replaced under its own name, since {reason}. "
            "Declare a node and a VM with a new name, and take this one out of pillar."
        )
