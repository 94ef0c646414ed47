"""Starts and stops a VM, and returns only once that has happened."""

from __future__ import annotations

from collections.abc import Callable

from saltext_estate.core.errors import EstateError, TransientError
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.proxmox_vm.client import Machine, Status
from saltext_estate.proxmox_vm.cluster import Cluster


def wait_for_ha(
    cluster: Cluster, machine: Machine, outcome: str, is_done: Callable[[Machine], bool]
) -> Machine:
    """Return the VM once HA has carried out a queued request. HA may move it to another node meanwhile."""
    deadline = Deadline(cluster.config.timeouts.task)

    def read_when_done() -> Machine:
        current = cluster.inventory.read_vm(machine.vmid)
        if not current:
            raise EstateError(f"{machine} was removed during this run.")
        if not is_done(current):
            raise TransientError(
                f"HA has not {outcome} {current} after {deadline.seconds:g} s, and may still do so. "
                "See ha-manager status."
            )
        return current

    return retry_until(deadline, read_when_done, longest_pause=2)


def _switch(cluster: Cluster, machine: Machine, status: Status, action: str, **parameters: int) -> None:
    client = cluster.client
    client.run_task("POST", f"{machine.path}/status/{action}", parameters)
    if status.is_under_ha:
        should_run = action == "start"
        outcome = "started" if should_run else "stopped"
        wait_for_ha(
            cluster, machine, outcome, lambda current: client.read_status(current).is_running == should_run
        )


def start(cluster: Cluster, machine: Machine, status: Status) -> None:
    """Start the VM."""
    _switch(cluster, machine, status, "start")


def shut_down(cluster: Cluster, machine: Machine, status: Status) -> None:
    """Ask the guest to shut down. Call ``require_consent_to_shut_down`` first."""
    _switch(cluster, machine, status, "shutdown", timeout=int(cluster.config.timeouts.shutdown))


def power_off(cluster: Cluster, machine: Machine, status: Status) -> None:
    """Stop the VM at once, without a shutdown."""
    _switch(cluster, machine, status, "stop")


def require_consent_to_shut_down(cluster: Cluster, name: str, machine: Machine, status: Status) -> None:
    """Raise EstateError if the VM is due for a shutdown that could end by force, without consent."""
    needs_shutdown = status.is_running and not cluster.config.vms[name].started
    if needs_shutdown and status.is_under_ha and name not in cluster.config.allow_restart:
        raise EstateError(
            f"{name} ({machine}) is under HA, which powers it off if it has not shut down after "
            f"{cluster.config.timeouts.shutdown:g} s. To accept that, add it to proxmox_vm:allow_restart."
        )
