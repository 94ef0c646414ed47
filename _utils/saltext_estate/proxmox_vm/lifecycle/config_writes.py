"""Writes a VM's options, without overwriting what another client has changed."""

from __future__ import annotations

from collections.abc import Mapping

from saltext_estate.core.errors import EstateError
from saltext_estate.proxmox_vm.client import Machine
from saltext_estate.proxmox_vm.cluster import Cluster


def reread_when_unlocked(cluster: Cluster, name: str, machine: Machine, seconds: float) -> Machine:
    """Return the VM as it is once Proxmox holds no lock on it."""
    current = cluster.wait_until_unlocked(machine.vmid, seconds)
    if not current or current.mark.get("name") != name:
        raise EstateError(f"{name} ({machine}) was removed during this run.")
    return current


def send_options(
    cluster: Cluster, name: str, machine: Machine, options: Mapping[str, str], destroy_disks: bool = False
) -> None:
    """
    Write options, unless the VM has changed since it was read. An empty value deletes its option.

    Without ``destroy_disks``, Proxmox only detaches a deleted disk.
    """
    parameters = {option: value for option, value in options.items() if value}
    options_to_delete = [option for option in options if option not in parameters]
    if options_to_delete:
        parameters["delete"] = ",".join(options_to_delete)
    if destroy_disks:
        parameters["force"] = "1"
    parameters["digest"] = machine.config["digest"]
    cluster.client.run_task("POST", f"{machine.path}/config", parameters)
    if "cipassword" in parameters:
        cluster.record(name).store_password_digest(machine.vmid, parameters["cipassword"])
