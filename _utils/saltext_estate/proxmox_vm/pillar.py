"""Reads and checks pillar ``proxmox_vm``, with no look at the cluster."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import InputError
from saltext_estate.core.plan import diff
from saltext_estate.core.runtime.pillar_loader import Pillar, require_rendered

from .config import ProxmoxConfig, Vm
from .options import formats, property_strings

KEY = "proxmox_vm"

# Options that `settings` may not hold, with the reason.
_RESERVED = {
    "cores|sockets|memory|tags|onboot|agent|vmid|node|pool|storage": "write it beside settings.",
    r"net\d+": "write it under networks.",
    r"ciuser|cipassword|cicustom|sshkeys|nameserver|searchdomain|ipconfig\d+": "write it under cloud_init.",
    "name|description": "this is how the VM is recognised, so it cannot be set.",
    "template|lock|skiplock|delete|revert|force|digest|background_delay": "this is not a setting.",
}


def applies(pillar: Pillar) -> bool:
    return KEY in pillar


def check(pillar: Pillar, findings: Diagnostics, resolve: secrets.Resolver) -> None:
    if applies(pillar):
        read(pillar, findings, resolve)


def load(pillar: Pillar, resolve: secrets.Resolver) -> ProxmoxConfig:
    if not applies(require_rendered(pillar, KEY)):
        raise InputError(f"This minion's pillar has no {KEY}.")
    findings = Diagnostics()
    return findings.value_or_raise(read(pillar, findings, resolve))


def for_formula(pillar: Pillar) -> dict[str, Any]:
    """A pillar with errors gives no VMs. The formula's first state reports them."""
    loaded = read(pillar, Diagnostics(), None)
    return {"vms": {name: vm.ensure for name, vm in loaded.vms.items()} if loaded else {}}


def read(pillar: Pillar, findings: Diagnostics, resolve: secrets.Resolver) -> ProxmoxConfig | None:
    resolve = functools.cache(resolve) if resolve else None  # a secret in defaults is looked up once
    source = validation.to_plain_data(pillar.get(KEY))
    if isinstance(source, dict):
        source = _with_defaults(source, findings, resolve)
    if not (loaded := validation.load(ProxmoxConfig, source, KEY, findings, resolve)):
        return None
    with findings.catch_at(f"pillar {KEY}:token_secret"):
        if not secrets.read_token(loaded.token_secret, None):
            raise ValueError("the secret is empty.")
    if loaded.insecure and loaded.ca_file:
        findings.error(f"pillar {KEY}:insecure", "this would leave ca_file unused. Remove one of them.")
    owners: dict[int, str] = {}
    for name, vm in loaded.vms.items():
        where = f"pillar {KEY}:vms:{name}"
        _check_vm(vm, where, findings)
        if vm.vmid and vm.ensure == "present" and owners.setdefault(vm.vmid, name) != name:
            findings.error(f"{where}:vmid", f"{owners[vm.vmid]} has this id too.")
    return loaded


def _with_defaults(
    source: dict[str, Any], findings: Diagnostics, resolve: secrets.Resolver
) -> dict[str, Any]:
    """An error in the defaults is reported once, not for each VM."""
    defaults, vms = source.get("defaults", {}), source.get("vms")
    if not isinstance(defaults, dict) or not isinstance(vms, dict):
        return source
    if not validation.load(Vm, defaults, f"{KEY}:defaults", findings, resolve):
        defaults = {"template": "0"}
    merged = {
        name: _over(defaults, vm or {}) if isinstance(vm, dict | None) else vm for name, vm in vms.items()
    }
    return source | {"vms": merged}


def _over(defaults: Mapping[str, Any], vm: Mapping[str, Any]) -> dict[str, Any]:
    """An empty key that drops no default is kept, for the model to judge."""
    empty = {key: None for key, value in vm.items() if value is None and key not in defaults}
    return diff.deep_merge(defaults, vm) | empty


def _check_vm(vm: Vm, where: str, findings: Diagnostics) -> None:
    if vm.ensure == "present" and not vm.template:
        findings.error(f"{where}:template", "this key is required, here or in defaults.")
    if vm.storage and vm.full is False:
        findings.error(f"{where}:storage", "a linked clone stays on its template's storage. Set full: true.")
    for option in vm.settings:
        with findings.catch_at(f"{where}:settings:{option}"):
            _check_setting(vm, option)
    if vm.ensure == "absent":
        return
    for index, ipconfig in enumerate(vm.cloud_init.ipconfig or ()):
        with findings.catch_at(f"{where}:cloud_init:ipconfig:{index}"):
            formats.check_gateways(ipconfig)


def _check_setting(vm: Vm, option: str) -> None:
    for pattern, reason in _RESERVED.items():
        if re.fullmatch(pattern, option):
            raise ValueError(reason)
    value = formats.encode(option, vm.settings[option])
    if re.fullmatch(property_strings.DRIVE, option) and "size" in property_strings.parse(option, value):
        raise ValueError("write the size under disks.")
    if option == "balloon" and value and vm.memory and int(value) > vm.memory:
        raise ValueError(f"need at most the VM's memory, {vm.memory} MiB.")
