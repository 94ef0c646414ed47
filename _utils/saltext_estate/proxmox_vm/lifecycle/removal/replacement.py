"""Deletes a VM that only a new clone can bring to its declared state, so that one takes its place."""

from __future__ import annotations

import dataclasses
import re
from functools import partial

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan import context
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.proxmox_vm.client import Machine
from saltext_estate.proxmox_vm.cluster import Cluster, VmMatches
from saltext_estate.proxmox_vm.lifecycle import cloning, comparison, tracking, vm_changes

from . import absent


def missing_consent(cluster: Cluster, name: str) -> str:
    """Return what the operator must do before the VM may be replaced, or an empty string."""
    if name in cluster.config.allow_replace:
        return ""
    return f"To replace {name}, which deletes its disks, add it to pillar proxmox_vm:allow_replace."


def check_replaceable(cluster: Cluster, name: str, machine: Machine) -> None:
    """Raise EstateError unless the VM can be deleted, and then cloned as declared."""
    vm = cluster.config.vms[name]
    options = comparison.declared_options(name, vm)
    volumes = filter(None, (tracking.read_volume(option, options) for option in options))
    existing_volumes = [volume for volume in volumes if not re.fullmatch(r"[^:]+:[\d.]+", volume)]
    reason = ""
    if machine.config.get("protection") == "1":
        reason = "It is protected. Turn that off in Proxmox."
    elif existing_volumes:
        reason = f"Its pillar attaches {format_names(existing_volumes)}, which would be deleted or shared."
    elif not vm.template:
        reason = "Its pillar has no template."
    if reason:
        raise EstateError(f"{name} ({machine}) cannot be replaced. {reason}")
    cluster.vmids_to_delete.add(machine.vmid)
    cloning.check_cloneable(cluster, name, VmMatches(None, []), dry_run=True)


def delete_for_replacement(cluster: Cluster, name: str, machine: Machine, recorder: Recorder) -> bool:
    """Delete a VM that needs a new clone. Return False, with a warning, if that is not for this run."""
    changes = comparison.find_rebuild_changes(cluster.config.vms[name], machine)
    problem = f"{name} needs a new VM for its {format_names(list(changes))}."
    consent = missing_consent(cluster, name)
    if consent:
        raise EstateError(f"{problem} Nothing was changed. {consent}")
    is_planned = context.is_for_saved_plan(recorder.dry_run)
    if not cluster.nodes or not is_planned:
        recorder.warnings.append(f"{problem} To replace it, save a plan with estate.plan and apply that.")
        return False
    if cluster.nodes.is_own_node(name):
        if recorder.dry_run and not cluster.nodes.is_for_cluster:
            recorder.warnings.append(f"{problem} A plan that includes both it and its cluster replaces it.")
        return False
    undrainable = cluster.nodes.describe_undrainable(name)
    if undrainable:
        raise EstateError(f"{problem} Nothing was changed. {undrainable}")
    check_replaceable(cluster, name, machine)
    deletion = vm_changes.describe_deletion(recorder, machine)
    deletion = dataclasses.replace(deletion, attributes={**deletion.attributes, **changes})
    recorder.apply(deletion, partial(absent.stop_and_destroy, cluster, name, machine))
    return True
