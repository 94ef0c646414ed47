"""``proxmox_vm.adopt``: describes the VMs that the pack does not manage, and writes them as pillar."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import Diagnostics, did_you_mean, format_count
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.output import output_files, pillar_files
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime import salt_jobs
from saltext_estate.core.waiting import Deadline

from .client import Machine
from .cluster import Cluster
from .config import Vm, parse_vm_name
from .lifecycle import comparison
from .options import fields, property_strings
from .options.addresses import find_addresses
from .pillar import KEY

_TIMEOUT = 600  # seconds, to read every VM


def describe_unmanaged(cluster: Cluster) -> dict[str, Any]:
    """Return pillar that adopts each unmanaged VM as ``vms``, and why each other one is ``left`` out."""
    inventory = cluster.inventory
    inventory.fetch_missing_names()
    left = {f"VM {vmid}": reason for vmid, reason in inventory.unreadable.items()}
    vmids = [vmid for vmid in sorted(inventory.entries) if vmid not in inventory.unreadable]
    machines = [machine for machine in map(inventory.read_vm, vmids) if machine and not machine.is_template]
    name_counts = Counter(machine.config.get("name") for machine in machines)
    address_counts = Counter(address for machine in machines for address in find_addresses(machine.config))
    vms = {}
    for machine in machines:
        name = machine.config.get("name", "")
        if machine.mark or name in cluster.config.vms:
            continue
        if not name or name_counts[name] > 1:
            left[f"VM {machine.vmid}"] = "It has no name of its own. Rename it in Proxmox."
        else:
            shares_address = any(address_counts[address] > 1 for address in find_addresses(machine.config))
            vms[name] = _describe_vm(cluster, name, machine, with_networks=not shares_address)
    return {"vms": vms, "left": left}


def _describe_vm(cluster: Cluster, name: str, machine: Machine, with_networks: bool) -> dict[str, Any]:
    """Return the keys that declare a VM as it is. ``null`` keeps each default from changing it."""
    config = comparison.PROXMOX_DEFAULTS | machine.config
    status = cluster.client.read_status(machine)
    disks = {
        option: value
        for option, value in config.items()
        if re.fullmatch(r"(ide|sata|scsi|virtio)\d+", option) and fields.is_disk(option, value)
    }
    candidates = {
        "node": None if status.is_under_ha else machine.node,
        **{key: int(config[key]) for key in ("cores", "sockets", "memory") if config[key].isdecimal()},
        "disks": {disk: property_strings.parse(disk, value).get("size") for disk, value in disks.items()},
        "networks": {
            option: value
            for option, value in config.items()
            if with_networks and re.fullmatch(r"net\d+", option)
        },
        "tags": re.findall(r"[^;,\s]+", config.get("tags", "")),
        "onboot": config["onboot"] == "1",
    }
    defaults = cluster.config.defaults
    keys: dict[str, Any] = {"adopt": True, "vmid": machine.vmid, "started": status.is_running}
    for key, value in candidates.items():
        is_merged_with_default = isinstance(value, dict) and key in defaults
        if (
            value not in (None, {}, [])
            and not is_merged_with_default
            and _changes_nothing(name, {key: value}, machine)
        ):
            keys[key] = value
    return keys | {key: None for key in defaults if key not in keys}


def _changes_nothing(name: str, keys: Mapping[str, Any], machine: Machine) -> bool:
    vm = validation.load(Vm, keys, "", Diagnostics(), None)
    return vm is not None and comparison.compare(name, vm, machine.config, True) == comparison.ConfigDiff()


def adopt(opts: Mapping[str, Any], minion: Any, file: Any, names: Any, test: Any) -> Report:
    """Write the pillar file that adopts the unmanaged VMs which ``minion`` sees, or those in ``names``."""
    dry_run = validation.parse_argument("test", validation.parse_flag, test)
    minion_id = validation.parse_argument("minion", validation.parse_text, minion)
    selected_names = validation.parse_argument("names", validation.parse_names, names)
    path = validation.parse_argument(
        "file",
        output_files.parse_allowed_path,
        validation.parse_argument("file", validation.parse_text, file),
    )
    if path.suffix != ".sls":
        raise InputError("file: need the path of a new .sls file in your pillar tree.")
    replies = salt_jobs.JobClient(opts).run([minion_id], f"{KEY}.unmanaged", Deadline(_TIMEOUT))
    data, error = replies[minion_id]
    if error:
        raise EstateError(f"{minion_id}: {error}")
    for name in selected_names:
        if name not in data["vms"]:
            raise InputError(f"names: there is no unmanaged VM {name}.{did_you_mean(name, data['vms'])}")
    vms = {
        validation.parse_argument("VM", parse_vm_name, name): data["vms"][name]
        for name in selected_names or data["vms"]
    }
    results = {name: {"status": "to adopt", "vmid": keys["vmid"]} for name, keys in vms.items()}
    if not selected_names:
        results |= {label: {"status": "left", "comment": reason} for label, reason in data["left"].items()}
    if not vms:
        return Report("ok", f"{minion_id} sees no VM to adopt", results, [])
    text = pillar_files.format_sls(f"{KEY}.adopt", {KEY: {"vms": vms}})
    if (
        path.exists() and path.read_bytes() != text.encode()
    ):  # it may declare the VMs that were adopted earlier
        raise InputError(
            f"file: {path} exists and differs. Choose another name, and keep both files in pillar."
        )
    is_new = pillar_files.write_sls(path, text, dry_run)["status"] == "new"
    verb = ("would write" if dry_run else "wrote") if is_new else "already has"
    summary = f"{verb} {format_count(len(vms), 'VM')} in {path}. Add that file to the pillar of {minion_id}"
    return Report("changes" if dry_run and is_new else "ok", summary, results, [])
