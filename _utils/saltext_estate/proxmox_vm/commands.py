"""Implements the ``proxmox_vm`` execution functions and states."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.plan.recorder import Recorder, result_of, run_unit
from saltext_estate.core.plan.result import Result
from saltext_estate.proxmox_vm.lifecycle import present, vm_changes
from saltext_estate.proxmox_vm.lifecycle.removal import absent, dropped

from .cluster import Cluster
from .pillar import KEY

log = logging.getLogger(__name__)

_MINION_KEY_PATH = "/etc/salt/pki/minion/minion.pub"
_PUBLIC_KEY_PATTERN = r"-----BEGIN (RSA )?PUBLIC KEY-----[A-Za-z0-9+/=\s]+-----END (RSA )?PUBLIC KEY-----\s*"


def check_access(cluster: Cluster) -> Result:
    """Check that Proxmox accepts the token, by fetching the resource list."""
    guests = format_count(len(cluster.inventory.entries), "guest")
    return Result(f"The pillar is valid, and the token sees {guests} at {cluster.config.url}.")


def ensure_vm(cluster: Cluster, name: str, ensure: str, test: bool) -> Result:
    """Make one VM ``present`` or ``absent``, as ``ensure`` says. If it starts, it may be a new minion."""
    step = present.ensure_present if ensure == "present" else absent.ensure_absent
    recorder = Recorder(KEY, name, test)
    result = recorder.run(partial(step, cluster, name))
    if vm_changes.describe_start(recorder) in result.changes:
        result.new_minions = [name]
    return result


def remove_dropped_vms(cluster: Cluster, declarations: Mapping[str, str], test: bool) -> dict[str, Result]:
    """
    Deal with VMs that have left pillar, and return each one's result. Only a saved plan's apply changes them.

    ``declarations`` has, by name, the pillar path that still declares the VM as a node, or an empty string.
    """

    def remove(name: str, dry_run: bool) -> Result:
        step = partial(dropped.remove_dropped, cluster, name, declarations[name])
        return Recorder(KEY, name, dry_run).run(step)

    names = [name for name in declarations if name not in cluster.config.vms]
    return {name: run_unit(partial(remove, name), test) for name in names}


def note_dropped_vms(cluster: Cluster, test: bool) -> dict[str, Result]:
    """Return a successful result, with a warning, for each VM that has left pillar and may still exist."""
    results = remove_dropped_vms(cluster, dict.fromkeys(cluster.dropped_names(), ""), test)
    notes = {}
    for name, result in results.items():
        warnings = result.warnings if result.ok else [f"{name} has left pillar. {result.comment}"]
        if warnings:
            notes[name] = Result(warnings=warnings)
    return notes


def check_before_states(cluster: Cluster, test: bool) -> Result:
    """Check the token, and warn of the VMs that have left pillar, which have no state of their own."""
    return Result.combine([check_access(cluster), *note_dropped_vms(cluster, test).values()])


def converge_vms(cluster: Cluster, requested_names: Sequence[str] | None, test: bool) -> dict[str, Result]:
    """
    Bring the requested VMs, or all of them, to their declared state. Return each one's result.

    They are handled one at a time over one connection, while the clones of the next few already run.
    """
    declared = cluster.config.vms
    unique_names = dict.fromkeys(declared if requested_names is None else requested_names)
    names = [name for name in unique_names if name in declared]
    names.sort(key=lambda name: declared[name].ensure != "absent")  # deletions free ids and space
    log.debug("Converging %d of %d declared VMs (test=%s)", len(names), len(declared), test)
    access = result_of(partial(check_access, cluster)) if names else Result()
    if not access.ok:
        return dict.fromkeys(names, access)
    results = {}
    next_to_start = 0
    for index, name in enumerate(names):
        if not test:
            _start_clones(cluster, names[next_to_start : index + cluster.config.parallel_clones])
        next_to_start = index + cluster.config.parallel_clones
        results[name] = run_unit(partial(ensure_vm, cluster, name, declared[name].ensure), test)
    return results


def build_report(results: Mapping[str, Result]) -> dict[str, Any]:
    """Return the results of ``converge_vms`` as ``proxmox_vm.converge`` does."""
    vms = {}
    for name, result in results.items():
        comment = " ".join(filter(None, [result.comment, *result.warnings]))
        vms[name] = {"result": result.ok, **result.to_salt(), "comment": comment}
        if not result.ok:
            del vms[name]["warnings"]
    return {"result": all(result.ok for result in results.values()), "vms": vms}


def _start_clones(cluster: Cluster, names: list[str]) -> None:
    """Start the clones of missing VMs early. An error recurs in the VM's own turn, and is reported there."""
    for name in names:
        if cluster.config.vms[name].ensure == "present":
            try:
                present.start_clone_if_missing(cluster, name)
            except (EstateError, OSError) as error:
                log_failure(error)


def list_vms(cluster: Cluster) -> list[dict[str, Any]]:
    """Return a row for each VM that the token can see, ordered by id. Containers are left out."""
    inventory = cluster.inventory
    inventory.fetch_missing_names()
    rows = []
    for vmid, entry in sorted(inventory.entries.items()):
        if entry["type"] != "qemu":
            continue
        is_declared = entry.get("name") in cluster.config.vms
        machine = inventory.read_vm(vmid) if is_declared else None
        rows.append(
            {
                "name": entry.get("name"),
                "node": entry.get("node"),
                "status": entry.get("status"),
                "vmid": vmid,
                "template": bool(entry.get("template")),
                "managed": bool(machine and machine.mark.get("name") == entry["name"]),
                "pending": machine.pending_options if machine else [],
            }
        )
    return rows


def read_minion_key(cluster: Cluster, name: str) -> dict[str, Any]:
    """Read the minion's public ``key`` through a managed VM's guest agent. On failure, ``key`` is None."""
    try:
        machine = cluster.find_vm(name).managed
        if not machine:
            raise EstateError(f"There is no VM {name} that this pack made.")
        file = cluster.client.request("GET", f"{machine.path}/agent/file-read", {"file": _MINION_KEY_PATH})
        key = file.get("content") or ""
        if not re.fullmatch(_PUBLIC_KEY_PATTERN, key):
            raise EstateError(f"{_MINION_KEY_PATH} in {name} ({machine}) is not a public key.")
    except EstateError as error:
        log_failure(error)
        return {"key": None, "comment": str(error)}
    return {"key": key, "comment": f"Read from {machine} by its guest agent."}
