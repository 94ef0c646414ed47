"""Reads and validates pillar ``proxmox_vm``, without contacting the cluster."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import InputError
from saltext_estate.core.plan import diff
from saltext_estate.core.runtime.pillar_loader import Pillar, require_rendered
from saltext_estate.proxmox_vm.options import formats, property_strings

from .config import ProxmoxConfig, Vm

KEY = "proxmox_vm"

# Patterns of the options that `settings` may not hold, each with its error message.
_RESERVED_OPTIONS = {
    "cores|sockets|memory|tags|onboot|agent|vmid|node|pool|storage": "write it beside settings.",
    r"net\d+": "write it under networks.",
    r"ciuser|cipassword|cicustom|sshkeys|nameserver|searchdomain|ipconfig\d+": "write it under cloud_init.",
    "name|description": "this is how the VM is recognised, so it cannot be set.",
    "template|lock|skiplock|delete|revert|force|digest|background_delay": "this is not a setting.",
}


def check(pillar: Pillar, diagnostics: Diagnostics, resolve: secrets.Resolver) -> None:
    """Add every error in pillar ``proxmox_vm`` to ``diagnostics``, for ``estate.validate``."""
    if KEY in pillar:
        _parse(pillar, diagnostics, resolve)


def check_across_minions(pillars: Mapping[str, Pillar], minion: str, diagnostics: Diagnostics) -> None:
    """Report each address in the pillar of ``minion`` that another minion gives to a VM at the same URL."""
    other_minions = [host for host, pillar in pillars.items() if KEY in pillar and host != minion]
    config = _parse(pillars[minion], Diagnostics(), None) if other_minions else None
    if not config:
        return
    for other_minion in other_minions:
        other_config = _parse(pillars[other_minion], Diagnostics(), None)
        if other_config and other_config.url.lower() == config.url.lower():
            _check_addresses(config, other_config, diagnostics, f" of {other_minion}")


def load(pillar: Pillar, resolve: secrets.Resolver) -> ProxmoxConfig:
    """Return the validated configuration, or raise InputError with every error."""
    if KEY not in require_rendered(pillar, KEY):
        raise InputError(f"This minion's pillar has no {KEY}.")
    diagnostics = Diagnostics()
    return diagnostics.value_or_raise(_parse(pillar, diagnostics, resolve))


def formula_settings(pillar: Pillar) -> dict[str, Any]:
    """Return each VM's ``ensure`` for the SLS. If pillar is invalid, the formula's first state says why."""
    config = _parse(pillar, Diagnostics(), None)
    return {"vms": {name: vm.ensure for name, vm in config.vms.items()} if config else {}}


def _parse(pillar: Pillar, diagnostics: Diagnostics, resolve: secrets.Resolver) -> ProxmoxConfig | None:
    """Return the configuration if it fits the schema, and add every error to ``diagnostics``."""
    resolve = functools.cache(resolve) if resolve else None  # a secret in defaults is looked up once
    raw_config = validation.to_plain_data(pillar.get(KEY))
    if isinstance(raw_config, dict):
        raw_config = _apply_defaults(raw_config, diagnostics, resolve)
    config = validation.load(ProxmoxConfig, raw_config, KEY, diagnostics, resolve)
    if not config:
        return None
    with diagnostics.catch_at(f"pillar {KEY}:token_secret"):
        if not secrets.read_token(config.token_secret, None):
            raise ValueError("the secret is empty.")
    if config.insecure and config.ca_file:
        diagnostics.error(f"pillar {KEY}:insecure", "this would leave ca_file unused. Remove one of them.")
    names_by_vmid: dict[int, str] = {}
    for name, vm in config.vms.items():
        location = f"pillar {KEY}:vms:{name}"
        _check_vm(vm, location, diagnostics)
        if vm.vmid and vm.ensure == "present" and names_by_vmid.setdefault(vm.vmid, name) != name:
            diagnostics.error(f"{location}:vmid", f"{names_by_vmid[vm.vmid]} has this id too.")
    _check_addresses(config, config, diagnostics)
    _check_renames(config, diagnostics)
    return config


def _check_renames(config: ProxmoxConfig, diagnostics: Diagnostics) -> None:
    """Report each ``renamed_from`` whose VM pillar also wants for something else."""
    new_names: dict[str, str] = {}
    for name, vm in config.vms.items():
        old_name = vm.renamed_from
        location = f"pillar {KEY}:vms:{name}:renamed_from"
        if old_name is None:
            continue
        if vm.ensure == "absent":
            diagnostics.error(
                location, "an absent VM is not renamed. Remove this, and use the name that it has now."
            )
        elif old_name in config.vms:
            diagnostics.error(location, f"{old_name} is still declared. Remove it from vms.")
        elif old_name in config.allow_delete:
            diagnostics.error(location, f"{old_name} is in allow_delete. Remove it there, to keep the VM.")
        elif new_names.setdefault(old_name, name) != name:
            diagnostics.error(location, f"{new_names[old_name]} is renamed from {old_name} too.")


def _check_addresses(
    config: ProxmoxConfig, other_config: ProxmoxConfig, diagnostics: Diagnostics, name_suffix: str = ""
) -> None:
    """Report each VM of ``config`` with an address that ``other_config`` first gives to another VM."""
    names_by_address: dict[str, str] = {}
    for name, address, _ in _iter_addresses(other_config):
        names_by_address.setdefault(address, name)
    for name, address, key in _iter_addresses(config):
        other_name = names_by_address.get(address, name)
        if other_name != name:
            diagnostics.error(
                f"pillar {KEY}:vms:{name}:{key}", f"{other_name}{name_suffix} has the address {address} too."
            )


def _iter_addresses(config: ProxmoxConfig) -> Iterator[tuple[str, str, str]]:
    """Yield each static address of a present VM: the VM's name, the address, and its pillar key."""
    for name, vm in config.vms.items():
        if vm.ensure == "present":
            for address, key in vm.static_addresses.items():
                yield name, address, key


def _apply_defaults(
    raw_config: dict[str, Any], diagnostics: Diagnostics, resolve: secrets.Resolver
) -> dict[str, Any]:
    """Merge each VM over ``defaults``. An error in the defaults is reported once, not for each VM."""
    defaults = raw_config.get("defaults", {})
    vms = raw_config.get("vms")
    if not isinstance(defaults, dict) or not isinstance(vms, dict):
        return raw_config
    if not validation.load(Vm, defaults, f"{KEY}:defaults", diagnostics, resolve):
        defaults = {"template": "0"}  # a placeholder, so that no VM is also blamed for lacking a template
    merged_vms = {
        name: _merge_vm(defaults, vm or {}) if isinstance(vm, dict | None) else vm for name, vm in vms.items()
    }
    return raw_config | {"vms": merged_vms}


def _merge_vm(defaults: Mapping[str, Any], vm: Mapping[str, Any]) -> dict[str, Any]:
    """Merge one VM over the defaults. A null that removes no default is kept, for the schema to check."""
    null_keys = {key: None for key, value in vm.items() if value is None and key not in defaults}
    return diff.deep_merge(defaults, vm) | null_keys


def _check_vm(vm: Vm, location: str, diagnostics: Diagnostics) -> None:
    """Check the rules that involve more than one key of a VM."""
    if vm.ensure == "present" and not vm.template and not vm.adopt:
        diagnostics.error(f"{location}:template", "this key is required, here or in defaults.")
    if vm.storage and vm.full is False:
        diagnostics.error(
            f"{location}:storage", "a linked clone stays on its template's storage. Set full: true."
        )
    for option in vm.settings:
        with diagnostics.catch_at(f"{location}:settings:{option}"):
            _check_setting(vm, option)
    if vm.ensure == "absent":
        return
    for index, ipconfig in enumerate(vm.cloud_init.ipconfig or ()):
        with diagnostics.catch_at(f"{location}:cloud_init:ipconfig:{index}"):
            formats.check_gateways(ipconfig)


def _check_setting(vm: Vm, option: str) -> None:
    """Raise ValueError if this entry of ``settings`` is invalid, or belongs under another key."""
    for pattern, message in _RESERVED_OPTIONS.items():
        if re.fullmatch(pattern, option):
            raise ValueError(message)
    value = formats.encode_option(option, vm.settings[option])
    if property_strings.is_drive(option) and "size" in property_strings.parse(option, value):
        raise ValueError("write the size under disks.")
    if option == "balloon" and value and vm.memory and int(value) > vm.memory:
        raise ValueError(f"need at most the VM's memory, {vm.memory} MiB.")
