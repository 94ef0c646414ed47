"""Describes each change to a VM, alike for a dry run and a real one. A recorder's scope is the VM."""

from __future__ import annotations

from collections.abc import Mapping

from saltext_estate.core.plan.changes import RESTART, Action, Change, Diff, describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.proxmox_vm.client import Machine
from saltext_estate.proxmox_vm.config import Vm

from . import comparison

# The kinds in an address
VM = "vm"
DEVICE = "device"  # one that pillar has added


def describe_clone(recorder: Recorder, vm: Vm) -> Change:
    """Return a VM's creation. It binds the declared options too, since a clone differs from its template."""
    options = comparison.compare(recorder.scope, vm, {}, password_is_set=False).new_values
    origin = vm.model_dump(include={"template", "node", "vmid", "full", "storage", "pool"})
    attributes = {"": describe_change(None, f"clone of {vm.template}")}
    return recorder.describe(
        Action.CREATE, VM, recorder.scope, attributes, desired={"": origin, **options}, path=[VM]
    )


def describe_options(recorder: Recorder, diff: comparison.ConfigDiff) -> Change:
    """Return the update of the options that differ."""
    return recorder.describe(Action.UPDATE, VM, recorder.scope, diff.changes, desired=diff.new_values)


def describe_resize(recorder: Recorder, disk: str, sizes: Diff) -> Change:
    """Return the growth of one disk."""
    return _describe_update(recorder, {f"{disk}.size": sizes})


def describe_takeover(recorder: Recorder, machine: Machine) -> Change:
    """Return the adoption or the rename of this very VM."""
    name = recorder.scope
    is_adoption = not machine.mark
    attributes = {"managed": describe_change(False, True)} if is_adoption else {}
    if machine.config.get("name") != name or not is_adoption:
        attributes["name"] = describe_change(machine.mark.get("name", machine.config.get("name")), name)
    desired = {"(takeover)": machine.identity}
    return recorder.describe(Action.UPDATE, VM, name, attributes, desired=desired, importing=is_adoption)


def describe_migration(recorder: Recorder, machine: Machine, target: str) -> Change:
    """Return the VM's move to another node."""
    return _describe_update(recorder, {"node": describe_change(machine.node, target)})


def describe_start(recorder: Recorder) -> Change:
    """Return the start of the VM."""
    return _describe_update(recorder, {"status": describe_change("stopped", "running")})


def describe_stop(recorder: Recorder) -> Change:
    """Return the VM's shutdown or power-off."""
    return _describe_update(recorder, {"status": describe_change("running", "stopped")}, disruptive=True)


def describe_restart(recorder: Recorder, options: list[str]) -> Change:
    """Return the restart that these options await."""
    attributes = dict.fromkeys(options, describe_change("pending", "in effect"))
    return recorder.describe(
        Action.UPDATE, RESTART, recorder.scope, attributes, disruptive=True, path=[RESTART]
    )


def describe_deletion(recorder: Recorder, machine: Machine) -> Change:
    """Return the deletion of this very VM."""
    attributes = {"": describe_change(str(machine), None)}
    return recorder.describe(
        Action.DELETE, VM, recorder.scope, attributes, identity=machine.identity, path=[VM]
    )


def _describe_update(recorder: Recorder, attributes: Mapping[str, Diff], disruptive: bool = False) -> Change:
    return recorder.describe(Action.UPDATE, VM, recorder.scope, attributes, disruptive=disruptive)
