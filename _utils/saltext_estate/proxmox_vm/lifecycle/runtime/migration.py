"""Moves a VM to its declared node, live if it is running."""

from __future__ import annotations

from saltext_estate.core.config.diagnostics import did_you_mean, format_names
from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.proxmox_vm.client import Machine
from saltext_estate.proxmox_vm.cluster import Cluster
from saltext_estate.proxmox_vm.lifecycle import config_writes, vm_changes

from . import power


def migrate_if_needed(cluster: Cluster, name: str, machine: Machine, recorder: Recorder) -> Machine:
    """Return the VM as it is after any migration. Highstate only notes that one is due."""
    target = cluster.config.vms[name].node
    if target is None or target == machine.node:
        return machine
    if not cluster.may_migrate:
        recorder.warnings.append(
            f"{name} is on {machine.node}, and pillar says {target}. A state never migrates it: "
            "use estate.apply or proxmox_vm.converge."
        )
        return machine
    if "lock" in machine.config and not recorder.dry_run:  # an interrupted run's migration may hold it
        timeouts = cluster.config.timeouts
        seconds = timeouts.task if machine.config["lock"] == "migrate" else timeouts.lock
        machine = config_writes.reread_when_unlocked(cluster, name, machine, seconds)
        if machine.node == target:
            return machine
    status = cluster.client.read_status(machine)
    # Proxmox does not answer for a locked VM, which only a dry run has not waited for.
    has_local_disks = "lock" not in machine.config and _check_possible(cluster, name, machine, target)

    def migrate() -> None:
        parameters = {
            "target": target,
            "online": int(status.is_running),
            "with-local-disks": int(has_local_disks),
        }
        cluster.client.run_task("POST", f"{machine.path}/migrate", parameters)
        if status.is_under_ha:
            power.wait_for_ha(cluster, machine, "migrated", lambda current: current.node == target)

    recorder.apply(vm_changes.describe_migration(recorder, machine, target), migrate)
    if recorder.dry_run:
        return machine
    return config_writes.reread_when_unlocked(cluster, name, machine, cluster.config.timeouts.task)


def _check_possible(cluster: Cluster, name: str, machine: Machine, target: str) -> bool:
    """Raise EstateError if Proxmox would refuse the migration. Return whether disks must be copied."""
    preconditions = cluster.client.request("GET", f"{machine.path}/migrate", {"target": target})
    allowed_nodes = preconditions.get("allowed_nodes", [target])
    missing_storages = preconditions.get("not_allowed_nodes", {}).get(target, {}).get("unavailable_storages")
    local_disks = preconditions.get("local_disks", [])
    images = [disk["volid"] for disk in local_disks if disk.get("cdrom") and "cloudinit" not in disk["volid"]]
    reason = ""
    if missing_storages:
        reason = f"That node lacks the storage {format_names(missing_storages)}."
    elif target not in allowed_nodes:
        reason = f"Proxmox does not offer that node.{did_you_mean(target, allowed_nodes)}"
    elif preconditions.get("local_resources"):
        reason = f"It uses devices of its node: {format_names(preconditions['local_resources'])}."
    elif images:
        reason = f"Its CD-ROM drive has the local image {format_names(images)}. Eject that."
    if reason:
        raise EstateError(f"{name} ({machine}) cannot move to {target}. {reason}")
    return bool(local_disks)
