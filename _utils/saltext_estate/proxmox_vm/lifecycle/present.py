"""Brings one VM to its declared state: clones it, configures it, grows its disks, and only then starts it."""

from __future__ import annotations

import logging
from contextlib import nullcontext

from saltext_estate.core.config.diagnostics import did_you_mean, format_names
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.net.rest_api import ApiError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.proxmox_vm.client import Machine, TaskFailedError
from saltext_estate.proxmox_vm.cluster import Cluster

from . import cloning, comparison

log = logging.getLogger(__name__)

_MAX_ATTEMPTS = 5  # when other clients take the same id, or write the same configuration


def ensure_present(cluster: Cluster, name: str, edits: Edits) -> str:
    """Create or update the VM ``name``, and return the state's comment."""
    vms = cluster.config.vms
    if name not in vms:
        raise InputError(f"pillar proxmox_vm:vms has no {name}.{did_you_mean(name, vms)}")
    if vms[name].ensure == "absent":
        raise InputError(f"pillar proxmox_vm:vms:{name} is declared absent.")
    with nullcontext() if edits.test else cluster.record(name).lock(cluster.config.timeouts.task):
        if edits.test:
            machine = _find_or_plan_clone(cluster, name, edits)
        else:
            machine = _find_or_clone(cluster, name, edits)
        if machine is None:
            return f"Would clone {name} from {vms[name].template}."
        machine = _update(cluster, name, machine, edits)
    if "vm" in edits.changes:
        summary = "cloned"
    elif edits.changes:
        summary = f"{'would change' if edits.test else 'changed'} {format_names(list(edits.changes))}"
    else:
        summary = "already as declared"
    comment = f"{name} ({machine}): {summary}."
    if machine.pending_options:
        comment += f" Pending until its next start: {', '.join(machine.pending_options)}."
    return comment


def start_clone_if_missing(cluster: Cluster, name: str) -> None:
    """Start the clone of a VM that does not exist. ``ensure_present`` later waits for it and continues."""
    if cluster.inventory.vmids_named(name):
        return
    record = cluster.record(name)
    with record.lock(cluster.config.timeouts.task):
        if record.read():
            return
        cluster.inventory.refresh()
        matches = cluster.find_vm(name)
        if not matches.managed:
            cloning.start_clone(cluster, name, cloning.check_cloneable(cluster, name, matches))


def _report_clone(cluster: Cluster, name: str, edits: Edits) -> None:
    edits.do("vm", None, f"clone of {cluster.config.vms[name].template}")


def _find_or_plan_clone(cluster: Cluster, name: str, edits: Edits) -> Machine | None:
    """In a dry run, return the VM. If it is missing, report the changes against its template instead."""
    vm = cluster.config.vms[name]
    matches = cluster.find_vm(name)
    recorded = cluster.record(name).read()
    if matches.managed and matches.managed.config.get("lock") != "clone":
        return matches.managed
    is_being_cloned = matches.managed or (recorded.get("cloning") and not matches.unmanaged)
    if is_being_cloned:
        template = cluster.inventory.find_template(str(vm.template))
    else:
        template = cloning.check_cloneable(cluster, name, matches)
    _report_clone(cluster, name, edits)
    diff = comparison.compare(name, vm, template.config | {"name": name}, password_is_set=False)
    edits.changes |= diff.changes | {f"{disk}.size": sizes for disk, sizes in diff.disk_resizes.items()}
    if vm.started:
        edits.do("status", "stopped", "running")
    return None


def _find_or_clone(cluster: Cluster, name: str, edits: Edits) -> Machine:
    """Return the VM, after finishing a recorded clone or making a new one if necessary."""
    record = cluster.record(name)
    for attempt in range(_MAX_ATTEMPTS + 1):  # the extra round waits for the last clone
        was_cloning = record.read().get("cloning")
        if was_cloning:
            warning = cloning.wait_for_clone(cluster, name)
            if warning:
                edits.warnings.append(warning)
        matches = cluster.find_vm(name)
        if not (matches.managed or was_cloning):
            cluster.inventory.refresh()  # another job may have made it since the list was read
            matches = cluster.find_vm(name)
        machine = matches.managed
        if machine:
            if was_cloning:
                _report_clone(cluster, name, edits)
            if was_cloning or record.read().get("vmid") != machine.vmid:
                record.write(vmid=machine.vmid)
            if machine.config.get("lock") == "clone":
                return _reread_when_unlocked(cluster, name, machine, cluster.config.timeouts.task)
            return machine
        if attempt < _MAX_ATTEMPTS:
            cloning.start_clone(cluster, name, cloning.check_cloneable(cluster, name, matches))
    raise EstateError(
        f"{name}: {_MAX_ATTEMPTS} clone requests in a row lost their id to another client, "
        "or got no answer. Run again."
    )


def _reread_when_unlocked(cluster: Cluster, name: str, machine: Machine, seconds: float) -> Machine:
    current = cluster.wait_until_unlocked(machine.vmid, seconds)
    if not current or current.mark.get("name") != name:
        raise EstateError(f"{name} ({machine}) was removed during this run.")
    return current


def _compare_or_raise(cluster: Cluster, name: str, machine: Machine) -> comparison.ConfigDiff:
    """Return how the VM differs from pillar. Raise EstateError if any part cannot be applied in place."""
    vm = cluster.config.vms[name]
    password = vm.cloud_init.password
    password_is_set = bool(
        password and cluster.record(name).has_password(machine.vmid, password.get_secret_value())
    )
    diff = comparison.compare(name, vm, machine.config, password_is_set)
    listed_pool = cluster.inventory.entries.get(machine.vmid, {}).get("pool")
    blockers = comparison.find_rebuild_reasons(vm, machine, listed_pool) + diff.blockers
    if blockers:
        raise EstateError(f"{name} ({machine}) was not changed. {' '.join(blockers)}")
    return diff


def _update(cluster: Cluster, name: str, machine: Machine, edits: Edits) -> Machine:
    """Apply the options, disk sizes and power state, and return the VM as it was last read."""
    client = cluster.client
    timeouts = cluster.config.timeouts
    should_run = cluster.config.vms[name].started
    diff = _compare_or_raise(cluster, name, machine)
    is_running = client.is_running(machine)
    log.debug(
        "%s (%s): options that differ: %s, disks to grow: %s, running: %s, should run: %s",
        name,
        machine,
        list(diff.options_to_send),
        list(diff.disk_resizes),
        is_running,
        should_run,
    )
    if not (diff.options_to_send or diff.disk_resizes) and is_running == should_run:
        return machine
    if "lock" in machine.config and not edits.test:
        machine = _reread_when_unlocked(cluster, name, machine, timeouts.lock)
        diff = _compare_or_raise(cluster, name, machine)
        is_running = client.is_running(machine)

    def change(label: str, old: str, new: str, method: str, endpoint: str, **parameters: object) -> None:
        edits.do(label, old, new, lambda: client.run_task(method, f"{machine.path}/{endpoint}", parameters))

    if is_running and not should_run:
        change("status", "running", "stopped", "POST", "status/shutdown", timeout=int(timeouts.shutdown))
    if edits.test:
        edits.changes |= diff.changes
    else:
        _write_options(cluster, name, machine, edits)
    for disk, sizes in diff.disk_resizes.items():
        change(f"{disk}.size", sizes["old"], sizes["new"], "PUT", "resize", disk=disk, size=sizes["new"])
    if not edits.test:
        machine = _read_back(cluster, name, machine, edits)
    if should_run and not is_running:
        change("status", "stopped", "running", "POST", "status/start")
        if machine.pending_options and not edits.test:  # the start has applied them
            return client.read_vm(machine.node, machine.vmid)
    return machine


def _write_options(cluster: Cluster, name: str, machine: Machine, edits: Edits) -> None:
    """Send the options that differ. If another client wrote first, read the VM and compare again."""
    for attempt in range(1, _MAX_ATTEMPTS + 1):
        diff = _compare_or_raise(cluster, name, machine)
        if not diff.options_to_send:
            return
        parameters = {option: value for option, value in diff.options_to_send.items() if value}
        options_to_delete = [option for option in diff.options_to_send if option not in parameters]
        if options_to_delete:
            parameters["delete"] = ",".join(options_to_delete)
        parameters["digest"] = machine.config["digest"]
        try:
            cluster.client.run_task("POST", f"{machine.path}/config", parameters)
        except (ApiError, TaskFailedError) as error:
            if "checksum mismatch" not in str(error) or attempt == _MAX_ATTEMPTS:
                raise
            log.debug("Another client changed %s (%s) during attempt %d", name, machine, attempt)
            machine = _reread_when_unlocked(cluster, name, machine, cluster.config.timeouts.lock)
            continue
        edits.changes |= diff.changes
        if "cipassword" in parameters:
            cluster.record(name).store_password_digest(machine.vmid, parameters["cipassword"])
        return


def _read_back(cluster: Cluster, name: str, machine: Machine, edits: Edits) -> Machine:
    """
    Read the VM again, and fail if Proxmox did not keep a change.

    A storage may round a size up, so only a disk that is still too small counts as a failure.
    """
    machine = cluster.client.read_vm(machine.node, machine.vmid)
    remaining = comparison.compare(name, cluster.config.vms[name], machine.config, password_is_set=True)
    ignored = [*remaining.changes, *(f"{disk}.size" for disk in remaining.disk_resizes)]
    if ignored:
        edits.changes = {key: change for key, change in edits.changes.items() if key not in ignored}
        raise EstateError(f"{name} ({machine}): Proxmox did not keep {', '.join(ignored)} as declared.")
    return machine
