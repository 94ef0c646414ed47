"""
Clones a VM exactly once, even if a run is interrupted.

A VM has no name while it is being cloned, so its id is recorded on the minion before the request is sent.
"""

from __future__ import annotations

import itertools
import logging
import re
from typing import Any

from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.net.rest_api import ApiError, UnknownOutcomeError
from saltext_estate.proxmox_vm import ownership
from saltext_estate.proxmox_vm.client import Machine, TaskFailedError
from saltext_estate.proxmox_vm.cluster import Cluster, VmMatches

from . import address_conflicts, comparison, tracking

log = logging.getLogger(__name__)


def check_cloneable(cluster: Cluster, name: str, matches: VmMatches, dry_run: bool) -> Machine:
    """Check that the missing VM ``name`` can safely be cloned as declared, and return its template."""
    vm = cluster.config.vms[name]
    inventory = cluster.inventory
    if matches.unmanaged:
        existing = matches.unmanaged[0]
        raise EstateError(
            f"{existing} is named {name}, but was not made by this pack. Nothing was changed. Rename one of "
            "them or, to take it over, set adopt: true with no vmid or with its own."
        )
    if not vm.template:
        raise EstateError(f"There is no VM {name} to adopt, and no template to clone it from.")
    address_conflicts.require_free(cluster, name, comparison.declared_options(name, vm), None, dry_run)
    would_be_freed = dry_run and vm.vmid in cluster.vmids_to_delete
    if vm.vmid and not would_be_freed and not cluster.client.is_vmid_free(vm.vmid):
        raise EstateError(f"{name}: another guest has the id {vm.vmid}. Nothing was changed.")
    template = inventory.find_template(str(vm.template))
    if inventory.unreadable and not vm.vmid:
        vmid, reason = next(iter(inventory.unreadable.items()))
        raise EstateError(
            f"{name} may already exist as VM {vmid}, which cannot be read: {reason} Nothing was changed. "
            "To clone it anyway, declare its vmid."
        )
    blockers = comparison.compare(name, vm, template.config, password_is_set=False).blockers
    if blockers:
        raise EstateError(f"{name} cannot be cloned from {vm.template}. {' '.join(blockers)}")
    return template


def start_clone(cluster: Cluster, name: str, template: Machine) -> None:
    """Request the clone without waiting for it. Call ``wait_for_clone`` for the outcome."""
    vm = cluster.config.vms[name]
    record = cluster.record(name)
    vmid = vm.vmid or _allocate_vmid(cluster, record.read())
    origin = {
        "template": template.config.get("name", template.vmid),
        "template_id": template.vmid,
        "full": int(vm.full_clone),
        **({"pool": vm.pool} if vm.pool else {}),
    }
    mark = ownership.format_mark(name, vmid, **origin)
    parameters = {
        "newid": vmid,
        "name": name,
        "description": f"Managed by Salt. Keep the next line.\n\n{mark}",
        "full": origin["full"],
        "storage": vm.storage,
        "pool": vm.pool,
        "target": None if vm.node == template.node else vm.node,
    }
    log.debug("Cloning %s from %s as VM %s", name, template, vmid)
    tracking.track_clone(cluster.open_ownership(name, dry_run=False), name)
    record.write(vmid=vmid, cloning=True)
    try:
        task_id = cluster.client.request("POST", f"{template.path}/clone", parameters)
    except UnknownOutcomeError as error:
        log_failure(error)
        return
    except ApiError as error:
        # A status above 500 comes from forwarding between nodes, so the request may have arrived.
        if _is_worth_repeating(error, vmid) or error.status > 500:
            log_failure(error)
            return
        record.delete()
        raise
    cluster.started_clone_tasks.add(task_id)
    record.write(vmid=vmid, cloning=True, task=task_id)


def wait_for_clone(cluster: Cluster, name: str) -> str:
    """Wait for the recorded clone, whichever run started it. Return its warning or an empty string."""
    record = cluster.record(name)
    recorded = record.read()
    vmid = recorded["vmid"]
    task_id = recorded.get("task")
    log.debug("Waiting for the recorded clone of %s as VM %s, with task %s", name, vmid, task_id)
    warning = ""
    succeeded = False
    try:
        if task_id:
            warning = cluster.client.wait_for_task(task_id)
            succeeded = True
    except TaskFailedError as error:
        if task_id in cluster.started_clone_tasks and not _is_worth_repeating(error, vmid):
            record.delete()
            raise
        log_failure(error)
    except ApiError as error:
        if error.status not in (400, 403):  # the task's log is gone, or another token started it
            raise
        log_failure(error)
    cluster.inventory.refresh()
    if succeeded and vmid not in cluster.inventory.entries and not cluster.client.is_vmid_free(vmid):
        raise EstateError(f"{name} was cloned as VM {vmid}, which the token cannot see. Grant it VM.Audit.")
    if not succeeded and cluster.inventory.entries.get(vmid, {}).get("lock") == "clone":
        cluster.wait_until_unlocked(vmid, cluster.config.timeouts.task)
    return warning


def _allocate_vmid(cluster: Cluster, recorded: dict[str, Any]) -> int:
    """
    Choose the id of a new VM.

    A clone request that got no answer is repeated with the same id, so that only one of the two can succeed.
    """
    client = cluster.client
    if recorded.get("cloning") and not recorded.get("task") and client.is_vmid_free(recorded["vmid"]):
        log.debug("Reusing the id %s of a clone request that got no answer", recorded["vmid"])
        return int(recorded["vmid"])
    lowest_free = int(client.request("GET", "/cluster/nextid"))  # Proxmox does not reserve it

    def is_available(candidate: int) -> bool:
        if candidate in cluster.reserved_vmids:
            return False
        if candidate == lowest_free:
            return True
        return candidate not in cluster.inventory.entries and client.is_vmid_free(candidate)

    vmid = next(filter(is_available, itertools.count(lowest_free)))
    cluster.reserved_vmids.add(vmid)
    return vmid


def _is_worth_repeating(error: EstateError, vmid: int) -> bool:
    """
    Return whether a clone failed only because another took its id, or held a template's or storage's lock.

    Proxmox reports these only as text, and the text depends on how far the other clone has come.
    """
    vmid_conflict = rf"config file already exists|lock-{vmid}\.conf|File exists"
    lock_timeout = "can't lock file .* got timeout|got lock request timeout"
    return bool(re.search(f"{vmid_conflict}|{lock_timeout}", str(error)))
