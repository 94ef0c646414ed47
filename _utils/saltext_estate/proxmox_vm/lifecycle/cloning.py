"""Clones a VM once. A clone has no name while it runs, so the intent is recorded before it is sent."""

from __future__ import annotations

import itertools
import re
from typing import Any

from saltext_estate.core.errors import EstateError
from saltext_estate.core.net import rest_api
from saltext_estate.proxmox_vm import ownership
from saltext_estate.proxmox_vm.client import Machine, TaskFailed
from saltext_estate.proxmox_vm.cluster import Cluster, Found

from . import comparison


def source(cluster: Cluster, name: str, found: Found) -> Machine:
    """Return the template, if nothing speaks against a clone of it."""
    vm, inventory = cluster.config.vms[name], cluster.inventory
    if found.namesakes:
        other = found.namesakes[0]
        raise EstateError(
            f"{other} is named {name}, but was not made by this pack. Nothing was changed. Rename one of "
            f"them, or to adopt it, add this line to its notes: {ownership.line(name, other.vmid)}"
        )
    if vm.vmid and not cluster.client.is_free(vm.vmid):
        raise EstateError(f"{name}: another guest has the id {vm.vmid}. Nothing was changed.")
    template = inventory.template(str(vm.template))
    if inventory.unreadable and not vm.vmid:
        vmid, why = next(iter(inventory.unreadable.items()))
        raise EstateError(
            f"{name} may already exist as VM {vmid}, which cannot be read: {why} Nothing was changed. "
            "To clone it anyway, declare its vmid."
        )
    if obstacles := comparison.compare(name, vm, template.config, False).obstacles:
        raise EstateError(f"{name} cannot be cloned from {vm.template}. {' '.join(obstacles)}")
    return template


def begin(cluster: Cluster, name: str, template: Machine) -> None:
    """Ask for the clone. ``settle`` tells how it went."""
    vm, record = cluster.config.vms[name], cluster.record(name)
    vmid = vm.vmid or _draw(cluster, record.read())
    origin = {
        "template": template.config.get("name", template.vmid),
        "template_id": template.vmid,
        "full": int(vm.full_clone),
        **({"pool": vm.pool} if vm.pool else {}),
    }
    given = {
        "newid": vmid,
        "name": name,
        "description": f"Managed by Salt. Keep the next line.\n\n{ownership.line(name, vmid, **origin)}",
        "full": origin["full"],
        "storage": vm.storage,
        "pool": vm.pool,
        "target": None if vm.node == template.node else vm.node,
    }
    record.write(vmid=vmid, cloning=True)
    try:
        task = cluster.client.call("POST", f"{template.path}/clone", given)
    except rest_api.UnknownOutcomeError:
        return
    except rest_api.ApiError as err:
        if _lost_the_id(err, vmid) or err.status > 500:  # between nodes, it may have arrived
            return
        record.forget()
        raise
    cluster.tasks.add(task)
    record.write(vmid=vmid, cloning=True, task=task)


def settle(cluster: Cluster, name: str) -> str:
    """Wait for the recorded clone, whichever run began it, and return its warning."""
    record, warning = cluster.record(name), ""
    intent = record.read()
    vmid, task, made = intent["vmid"], intent.get("task"), False
    try:
        if task:
            warning, made = cluster.client.wait(task), True
    except TaskFailed as err:
        if task in cluster.tasks and not _lost_the_id(err, vmid):
            record.forget()
            raise
    except rest_api.ApiError as err:
        if err.status not in (400, 403):  # its log is gone, or it was another token's
            raise
    cluster.inventory.refresh()
    if made and vmid not in cluster.inventory.entries and not cluster.client.is_free(vmid):
        raise EstateError(f"{name} was cloned as VM {vmid}, which the token cannot see. Grant it VM.Audit.")
    if not made and cluster.inventory.entries.get(vmid, {}).get("lock") == "clone":
        cluster.unlocked(vmid, cluster.config.timeouts.task)
    return warning


def _draw(cluster: Cluster, intent: dict[str, Any]) -> int:
    """An unanswered clone is repeated with its id, so that only one of the two can succeed."""
    client = cluster.client
    if intent.get("cloning") and not intent.get("task") and client.is_free(intent["vmid"]):
        return int(intent["vmid"])
    lowest = int(client.call("GET", "/cluster/nextid"))  # it is not reserved
    vmid = next(
        one
        for one in itertools.count(lowest)
        if one not in cluster.spoken_for
        and (one == lowest or (one not in cluster.inventory.entries and client.is_free(one)))
    )
    cluster.spoken_for.add(vmid)
    return vmid


def _lost_the_id(err: EstateError, vmid: int) -> bool:
    """Proxmox says so only in words, which depend on how far the other clone has come."""
    return bool(re.search(rf"config file already exists|lock-{vmid}\.conf|File exists", str(err)))
