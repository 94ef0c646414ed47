"""Brings one VM to its declared state: finds, clones or replaces it, and then has it changed in place."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial

from saltext_estate.core.config.diagnostics import did_you_mean, format_names
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.plan import context, enforcement
from saltext_estate.core.plan.changes import Action, to_salt_changes
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.proxmox_vm.client import Machine
from saltext_estate.proxmox_vm.cluster import Cluster, VmMatches
from saltext_estate.proxmox_vm.pillar import KEY

from . import cloning, comparison, config_writes, in_place, takeover, vm_changes
from .removal import replacement
from .runtime import power, restart

_MAX_ATTEMPTS = 5  # when other clients take the same id


def ensure_present(cluster: Cluster, name: str, recorder: Recorder) -> str:
    """Create or update the VM ``name``, and return the state's comment."""
    vms = cluster.config.vms
    if name not in vms:
        raise InputError(f"pillar proxmox_vm:vms has no {name}.{did_you_mean(name, vms)}")
    if vms[name].ensure == "absent":
        raise InputError(f"pillar proxmox_vm:vms:{name} is declared absent.")
    if cluster.is_being_replaced(name):
        advice = "A plan that includes both it and its cluster finishes that."
        recorder.warnings.append(f"{name} is being replaced. {advice}")
        return f"{name} is left to the replacement of its node."
    with nullcontext() if recorder.dry_run else cluster.record(name).lock(cluster.config.timeouts.task):
        machine = takeover.find_candidate(cluster, name)
        if machine:
            in_place.compare_or_raise(cluster, name, machine)
            power.require_consent_to_shut_down(cluster, name, machine, cluster.client.read_status(machine))
            machine = takeover.take_over(cluster, name, machine, recorder)
        elif recorder.dry_run:
            machine = _find_or_plan_clone(cluster, name, recorder)
        else:
            machine = _find_or_clone(cluster, name, recorder)
        if machine and comparison.find_rebuild_changes(vms[name], machine):
            if not replacement.delete_for_replacement(cluster, name, machine, recorder):
                return f"{name} ({machine}) is left as it is until it is replaced."
            machine = _clone_anew(cluster, name, recorder)
        if machine is None:
            return f"Would clone {name} from {vms[name].template}."
        machine = in_place.converge(cluster, name, machine, recorder)
        machine = restart.restart_if_needed(cluster, name, machine, recorder)
    return _summarise(name, machine, recorder)


def _summarise(name: str, machine: Machine, recorder: Recorder) -> str:
    if any(change.action is Action.CREATE for change in recorder.changes):
        summary = "would finish its clone" if recorder.dry_run else "cloned"
    elif recorder.changes:
        labels = list(to_salt_changes(recorder.changes))
        summary = f"{'would change' if recorder.dry_run else 'changed'} {format_names(labels)}"
    else:
        summary = "already as declared"
    comment = f"{name} ({machine}): {summary}."
    if machine.pending_options:
        comment += f" Pending until its next start: {', '.join(machine.pending_options)}."
    return comment


def start_clone_if_missing(cluster: Cluster, name: str) -> None:
    """
    Start the clone of a VM that does not exist. ``ensure_present`` later waits for it and continues.

    Raises PlanExceededError unless any saved plan allows all of that VM's changes.
    """
    vm = cluster.config.vms[name]
    if cluster.inventory.vmids_named(name) or vm.renamed_from or cluster.is_being_replaced(name):
        return
    record = cluster.record(name)
    with record.lock(cluster.config.timeouts.task):
        if record.read():
            return
        cluster.inventory.refresh()
        matches = cluster.find_vm(name)
        if matches.managed:
            return
        if context.current_allowed() is not None:
            preview = Recorder(KEY, name, dry_run=True).run(partial(ensure_present, cluster, name))
            enforcement.require_planned(preview.changes)
        _request_clone(cluster, name, matches)


def _request_clone(cluster: Cluster, name: str, matches: VmMatches) -> None:
    """Send a clone request. It has a recorder of its own, as a clone is reported only once it has ended."""
    template = cloning.check_cloneable(cluster, name, matches, dry_run=False)
    recorder = Recorder(KEY, name, dry_run=False)
    clone = vm_changes.describe_clone(recorder, cluster.config.vms[name])
    recorder.apply(clone, partial(cloning.start_clone, cluster, name, template))


def _report_clone(cluster: Cluster, name: str, recorder: Recorder) -> None:
    recorder.apply(vm_changes.describe_clone(recorder, cluster.config.vms[name]))


def _find_or_plan_clone(cluster: Cluster, name: str, recorder: Recorder) -> Machine | None:
    """In a dry run, return the VM. If it is missing, report the changes against its template instead."""
    vm = cluster.config.vms[name]
    matches = cluster.find_vm(name)
    recorded = cluster.record(name).read()
    if matches.managed and matches.managed.config.get("lock") != "clone":
        if recorded.get("cloning"):  # the real run is the first to see its end
            _report_clone(cluster, name, recorder)
        return matches.managed
    is_being_cloned = matches.managed or (recorded.get("cloning") and not matches.unmanaged)
    if is_being_cloned:
        template = cluster.inventory.find_template(str(vm.template))
    else:
        template = cloning.check_cloneable(cluster, name, matches, dry_run=True)
    _plan_clone(cluster, name, template, recorder)
    return None


def _plan_clone(cluster: Cluster, name: str, template: Machine, recorder: Recorder) -> None:
    vm = cluster.config.vms[name]
    _report_clone(cluster, name, recorder)
    diff = comparison.compare(name, vm, template.config | {"name": name}, password_is_set=False)
    if diff.changes:
        recorder.apply(vm_changes.describe_options(recorder, diff))
    for disk, sizes in diff.disk_resizes.items():
        recorder.apply(vm_changes.describe_resize(recorder, disk, sizes))
    if vm.started:
        recorder.apply(vm_changes.describe_start(recorder))


def _clone_anew(cluster: Cluster, name: str, recorder: Recorder) -> Machine | None:
    """Clone a VM that this run has deleted. A dry run, in which it still exists, returns None."""
    if not recorder.dry_run:
        return _find_or_clone(cluster, name, recorder)
    template = cluster.inventory.find_template(str(cluster.config.vms[name].template))
    _plan_clone(cluster, name, template, recorder)
    return None


def _find_or_clone(cluster: Cluster, name: str, recorder: Recorder) -> Machine:
    """Return the VM, after finishing a recorded clone or making a new one if necessary."""
    record = cluster.record(name)
    for attempt in range(_MAX_ATTEMPTS + 1):  # the extra round waits for the last clone
        was_cloning = record.read().get("cloning")
        if was_cloning:
            warning = cloning.wait_for_clone(cluster, name)
            if warning:
                recorder.warnings.append(warning)
        matches = cluster.find_vm(name)
        if not (matches.managed or was_cloning):
            cluster.inventory.refresh()  # another job may have made it since the list was read
            matches = cluster.find_vm(name)
        machine = matches.managed
        if machine:
            if was_cloning:
                _report_clone(cluster, name, recorder)
            if was_cloning or record.read().get("vmid") != machine.vmid:
                record.write(vmid=machine.vmid)
            if machine.config.get("lock") == "clone":
                return config_writes.reread_when_unlocked(
                    cluster, name, machine, cluster.config.timeouts.task
                )
            return machine
        if attempt < _MAX_ATTEMPTS:
            _request_clone(cluster, name, matches)
    raise EstateError(
        f"{name}: {_MAX_ATTEMPTS} clone requests in a row lost their id to another client, timed out on a "
        "lock, or got no answer. Run again, perhaps with a lower proxmox_vm:parallel_clones."
    )
