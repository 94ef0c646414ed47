"""Restarts a VM whose options await that."""

from __future__ import annotations

from functools import partial

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError, TransientError
from saltext_estate.core.net.rest_api import ApiError
from saltext_estate.core.plan.changes import Action
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.proxmox_vm.client import Machine
from saltext_estate.proxmox_vm.cluster import Cluster
from saltext_estate.proxmox_vm.config import Vm
from saltext_estate.proxmox_vm.lifecycle import config_writes, vm_changes
from saltext_estate.proxmox_vm.options import fields, hotplug

_NOT_OPTIONS = ("managed", "node", "status")  # among the attributes of a VM's changes


def missing_consent(cluster: Cluster, name: str) -> str:
    """Return what the operator must do before the VM may be restarted, or an empty string."""
    if name in cluster.config.allow_restart:
        return ""
    return f"To restart {name}, add it to pillar proxmox_vm:allow_restart."


def find_pending(vm: Vm, machine: Machine, recorder: Recorder) -> list[str]:
    """Return the options that await a restart. A dry run adds those of its changes that would."""
    if not vm.started or vm_changes.describe_start(recorder) in recorder.changes:
        return []
    pending = set(machine.pending_options)
    for change in recorder.changes if recorder.dry_run else ():
        if change.action is Action.UPDATE:
            changed_fields = [field for field in change.attributes if field not in _NOT_OPTIONS]
        else:
            is_removed_device = change.action is Action.DELETE and change.address.kind == vm_changes.DEVICE
            changed_fields = [change.address.name] if is_removed_device else []
        cold_fields = [field for field in changed_fields if hotplug.needs_restart(field, machine.config)]
        pending.update(map(fields.option_of, cold_fields))
    return sorted(pending)


def restart_if_needed(cluster: Cluster, name: str, machine: Machine, recorder: Recorder) -> Machine:
    """In a stage, restart a VM that is not a node. Return it as it was last read."""
    pending = find_pending(cluster.config.vms[name], machine, recorder)
    if not pending or not cluster.may_restart or not cluster.nodes:
        return machine
    problem = f"{name} needs a restart for {format_names(pending)}."
    if cluster.nodes.is_own_node(name):
        if recorder.dry_run and not cluster.nodes.is_for_cluster:
            recorder.warnings.append(f"{problem} An apply that includes both it and its cluster does that.")
        return machine
    change = vm_changes.describe_restart(recorder, pending)
    undrainable = cluster.nodes.describe_undrainable(name)
    if undrainable:
        recorder.hold_back(change, f"{problem} {undrainable} Restart it in Proxmox.")
    elif missing_consent(cluster, name):
        recorder.hold_back(change, f"{problem} {missing_consent(cluster, name)}")
    else:
        recorder.apply(change, partial(_reboot_in_turn, cluster, name, machine))
        return cluster.inventory.read_vm(machine.vmid) or machine
    return machine


def _reboot_in_turn(cluster: Cluster, name: str, machine: Machine) -> None:
    """Restart the VM, unless an earlier one has not come back. Wait for its guest agent, if it has one."""
    if cluster.failed_restart:
        raise EstateError(
            f"{name} was not restarted, because the restart of {cluster.failed_restart} failed."
        )
    cluster.failed_restart = name
    has_agent = _agent_answers(cluster, machine)
    machine = reboot(cluster, name, machine)
    deadline = Deadline(cluster.config.timeouts.boot)

    def check_booted() -> None:
        if not _agent_answers(cluster, machine):
            raise TransientError(
                f"{name} ({machine}) was restarted, but its agent is silent after {deadline.seconds:g} s."
            )

    if has_agent:
        retry_until(deadline, check_booted, longest_pause=2)
    cluster.failed_restart = None


def _agent_answers(cluster: Cluster, machine: Machine) -> bool:
    try:
        cluster.client.request("POST", f"{machine.path}/agent/ping")
    except ApiError:
        return False
    return True


def reboot(cluster: Cluster, name: str, machine: Machine) -> Machine:
    """
    Shut the guest down and start it again, and return the VM once it runs with no option pending.

    It is one request, so an interruption cannot leave the VM off. Proxmox never forces it, even under HA.
    """
    timeouts = cluster.config.timeouts
    machine = config_writes.reread_when_unlocked(cluster, name, machine, timeouts.lock)
    cluster.client.run_task("POST", f"{machine.path}/status/reboot", {"timeout": int(timeouts.shutdown)})

    def read_when_started() -> Machine:
        current = cluster.inventory.read_vm(machine.vmid)
        if not current or not cluster.client.read_status(current).is_running:
            raise TransientError(
                f"{name} ({machine}) was shut down, but is not running after {timeouts.boot:g} s."
            )
        if current.pending_options:
            pending = format_names(current.pending_options)
            raise TransientError(f"{name} ({current}) was restarted, but {pending} is still pending.")
        return current

    return retry_until(Deadline(timeouts.boot), read_when_started, longest_pause=2)
