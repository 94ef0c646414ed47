"""Deletes one VM, if it is ours and pillar allows that."""

from __future__ import annotations

from contextlib import nullcontext

from saltext_estate.core.config.validation import parse_argument
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.proxmox_vm.client import Machine
from saltext_estate.proxmox_vm.cluster import Cluster
from saltext_estate.proxmox_vm.config import vm_name

from . import cloning


def ensure(cluster: Cluster, name: str, edits: Edits) -> str:
    name = parse_argument("name", vm_name, name)
    if name in cluster.config.vms and cluster.config.vms[name].ensure == "present":
        raise InputError(f"pillar proxmox_vm:vms:{name} is declared present. Set its ensure to absent.")
    record = cluster.record(name)
    with nullcontext() if edits.test else record.locked(cluster.config.timeouts.task):
        if record.read().get("cloning") and not edits.test:
            cloning.settle(cluster, name)
        machine, namesakes = cluster.find(name)
        if machine:
            _delete(cluster, name, machine, edits)
        if not edits.test:
            record.forget()
    if machine:
        return f"{'Would delete' if edits.test else 'Deleted'} {name} ({machine})."
    if not cluster.inventory.entries or cluster.inventory.unreadable:
        edits.warnings.append(f"Not every VM can be read, so {name} may be among those that cannot.")
    if namesakes:
        return f"{namesakes[0]} is named {name}, but was not made by this pack, so it is left alone."
    return f"{name} is already absent."


def _delete(cluster: Cluster, name: str, machine: Machine, edits: Edits) -> None:
    client = cluster.client
    if name not in cluster.deletable:
        raise EstateError(f"To delete {name} ({machine}) and its disks, add it to proxmox_vm:allow_delete.")
    if machine.config.get("protection") == "1":
        raise EstateError(f"{name} ({machine}) is protected. To delete it, turn that off in Proxmox.")
    if "lock" in machine.config and not edits.test:
        cluster.unlocked(machine.vmid, cluster.config.timeouts.lock)
    if client.is_running(machine):
        edits.do("status", "running", "stopped", lambda: client.run("POST", f"{machine.path}/status/stop"))
    edits.do("vm", str(machine), None, lambda: client.run("DELETE", machine.path, {"purge": 1}))
