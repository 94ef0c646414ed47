"""
Replaces a node and its VM under the same name, for another template or other roles.

Two hosts cannot share a name, a minion id or an address. So a temporary node is built from the new pillar
first, and carries the work while the old node is removed and the new one is added.
"""

from __future__ import annotations

import dataclasses
import ipaddress
from contextlib import suppress
from functools import partial

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError
from saltext_estate.core.net import quorum
from saltext_estate.core.net.quorum import NodeHealth
from saltext_estate.core.plan import context, enforcement
from saltext_estate.core.plan.changes import Action, Change, describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.providers.machines import VmState
from saltext_estate.rancher.config import Node
from saltext_estate.rancher.manager import VM_SYSTEM, Manager
from saltext_estate.rancher.pillar import KEY
from saltext_estate.rancher.removal.tracking import NODE

from . import member_deletion, replacement_record
from .cluster_handle import ClusterHandle
from .replacement_record import REPLACEMENT, Replacement, to_temporary


def find(
    handle: ClusterHandle, name: str, declared: Node, vm_name: str, vm: VmState | None
) -> Replacement | None:
    """Return the replacement that a declared node needs or is in, unless pillar has abandoned that."""
    needed = _find_needed(handle, name, declared, vm_name, vm) if vm else None
    recorded = replacement_record.read_all(handle.record).get(name)
    if not recorded or (recorded.phase == "preparing" and not recorded.has_temporary):
        return needed
    if recorded.phase == "preparing":
        return recorded if needed and dataclasses.replace(needed, has_temporary=True) == recorded else None
    if needed and recorded.phase != "removing":  # pillar has changed again since the new VM was made
        if needed.has_temporary and not (recorded.has_temporary and handle.is_ready(to_temporary(name))):
            return needed
        return dataclasses.replace(needed, has_temporary=recorded.has_temporary, phase="removing")
    return recorded


def _find_needed(
    handle: ClusterHandle, name: str, declared: Node, vm_name: str, vm: VmState
) -> Replacement | None:
    member = handle.members.get(name)
    node_changes = {}
    if member and set(member.roles) != set(declared.roles):
        node_changes["roles"] = describe_change(", ".join(member.roles), ", ".join(declared.roles))
    if not node_changes and not vm.rebuild_changes:
        return None
    vm_changes = {"": describe_change(vm.description, "a new clone"), **vm.rebuild_changes}
    # etcd takes no new member while one is dead. Any other role must keep a node, also if its last is dead.
    is_etcd = member and "etcd" in member.roles
    has_temporary = handle.is_ready(name) or bool(
        not is_etcd and quorum.find_removal_problem(handle.health, name)
    )
    uid = member.uid if member else None
    minion = declared.minion or name
    return Replacement(name, minion, vm_name, uid, vm.identity, node_changes, vm_changes, has_temporary)


def _describe_need(replacement: Replacement) -> str:
    keys = filter(None, [*replacement.node_changes, *replacement.vm_changes])
    return f"{replacement.node} needs a new VM for its {format_names(list(keys))}."


def check_allowed(handle: ClusterHandle, replacement: Replacement, recorder: Recorder) -> bool:
    """Raise EstateError unless the node can be replaced. Return False, with a warning, if not by this run."""
    machines = handle.manager.require_machines()
    name = replacement.node
    missing_consent = machines.missing_consent_to_replace(replacement.vm)
    if missing_consent:
        raise EstateError(f"{_describe_need(replacement)} {missing_consent}")
    if replacement.minion == handle.manager.opts["id"]:
        raise EstateError(f"{name} cannot be replaced, since it runs the minion that would have to do that.")
    if not context.is_for_saved_plan(recorder.dry_run):
        advice = "To replace it, save a plan with estate.plan and apply that."
        recorder.warnings.append(f"{_describe_need(replacement)} {advice}")
        return False
    needs_temporary_name = is_temporary_new(handle, replacement)
    if needs_temporary_name:
        _check_temporary_name(handle, replacement)
    _check_old_vm(handle, replacement, to_temporary(replacement.vm) if needs_temporary_name else None)
    return True


def is_temporary_new(handle: ClusterHandle, replacement: Replacement) -> bool:
    """Return whether it needs a temporary node, and no earlier run has begun to make that."""
    recorded = replacement_record.read_all(handle.record).get(replacement.node)
    return replacement.has_temporary and not (recorded and recorded.has_temporary)


def _check_old_vm(handle: ClusterHandle, replacement: Replacement, temporary_vm: str | None = None) -> None:
    """Raise EstateError if the old VM still exists, and must not be deleted or could not be made anew."""
    machines = handle.manager.require_machines()
    vm = machines.read(replacement.vm)
    if not vm or vm.identity != replacement.vm_identity:
        return
    other_use = handle.describe_other_use(replacement.node, replacement.vm)
    if other_use:
        raise EstateError(f"{_describe_need(replacement)} {other_use}")
    machines.check_replaceable(replacement.vm, temporary_vm)


def _check_temporary_name(handle: ClusterHandle, replacement: Replacement) -> None:
    name = to_temporary(replacement.node)
    reason = ""
    if name in handle.members or name in handle.manager.declared_cluster(handle.name).nodes:
        reason = "that name is taken"
    elif len(name.partition(".")[0]) > 63:
        reason = "that name is too long"
    elif replacement.minion.lower().partition(".")[0] != replacement.vm.lower().partition(".")[0]:
        reason = f"its minion id is not known, as {replacement.minion} is not the name of its VM"
    if reason:
        raise EstateError(f"Replacing {replacement.node} needs a temporary node {name}, but {reason}.")


def simulate(health: dict[str, NodeHealth], replacement: Replacement, declared: Node) -> None:
    """Make ``health`` what it is after the replacement. Raise EstateError if a step would be refused."""
    temporary_name = to_temporary(replacement.node)
    if replacement.has_temporary and replacement.phase == "preparing":
        health[temporary_name] = NodeHealth(declared.roles, is_ready=True)
    if replacement.phase in ("preparing", "removing"):
        quorum.require_removable(health, replacement.node)
    health[replacement.node] = NodeHealth(declared.roles, is_ready=True)
    if replacement.has_temporary:
        quorum.require_removable(health, temporary_name)
        health.pop(temporary_name, None)


def describe(
    handle: ClusterHandle, replacement: Replacement, declared: Node, recorder: Recorder
) -> list[Change]:
    """Return the node's replacement and its VM's. They are the same in every phase, and cover every step."""
    attributes = {"": describe_change("on the old VM", "on the new VM"), **replacement.node_changes}
    attributes["minion key"] = describe_change("that of the old VM", "that of the new VM")
    if replacement.has_temporary:
        temporary = f"{to_temporary(replacement.node)}, with a VM and a minion key, until the end"
        attributes["temporary node"] = describe_change(None, temporary)
    node_change = recorder.describe(
        Action.REPLACE,
        NODE,
        replacement.node,
        attributes,
        desired={"(replacement)": [declared, replacement.has_temporary]},
        identity=replacement.node_uid,
        disruptive=True,
        path=["replacement"],
    )
    vm_change = Recorder(VM_SYSTEM, replacement.vm, recorder.dry_run).describe(
        Action.REPLACE,
        "vm",
        replacement.vm,
        replacement.vm_changes,
        desired={"(replacement)": handle.manager.require_machines().declaration(replacement.vm)},
        identity=replacement.vm_identity,
        path=[replacement.vm, "vm"],
    )
    return [node_change, vm_change]


def begin(handle: ClusterHandle, name: str, recorder: Recorder) -> Replacement:
    """Check the replacement against the saved plan, and put it on record. The other steps need that."""
    declared = handle.manager.declared_cluster(handle.name).nodes[name]
    machines = handle.manager.require_machines()
    vm_name = handle.manager.find_vm(name, declared.minion or name)
    replacement = find(handle, name, declared, vm_name, machines.read(vm_name)) if vm_name else None
    if not replacement or not check_allowed(handle, replacement, recorder):
        raise EstateError(f"{name} has changed during this run, so it was not replaced. Plan again.")
    changes = describe(handle, replacement, declared, recorder)
    recorder.apply_all(changes, partial(replacement.save, handle.record, replacement.phase))
    return replacement


def require_as_planned(handle: ClusterHandle, name: str) -> None:
    """Raise EstateError unless pillar still declares and allows the replacement that the saved plan has."""
    replacement = _require_begun(handle, name)
    declared = handle.manager.declared_cluster(handle.name).nodes.get(name)
    if not declared or handle.manager.find_vm(name, declared.minion or name) != replacement.vm:
        raise EstateError(f"{name} or its VM has left pillar during this run. Plan again.")
    missing_consent = handle.manager.require_machines().missing_consent_to_replace(replacement.vm)
    if missing_consent:
        raise EstateError(missing_consent)
    changes = describe(handle, replacement, declared, Recorder(KEY, handle.name, dry_run=True))
    enforcement.require_planned(changes, "The work stopped before that.")


def _require_begun(handle: ClusterHandle, name: str) -> Replacement:
    replacement = replacement_record.read_all(handle.record).get(name)
    if not replacement:
        raise EstateError(f"No replacement of {name} is on record.")
    return replacement


def create_vm(handle: ClusterHandle, name: str, is_temporary: bool) -> None:
    """Clone and start the temporary VM, or else the node's new one."""
    replacement = _require_begun(handle, name)
    machines = handle.manager.require_machines()
    if is_temporary:
        machines.create(to_temporary(replacement.vm), temporary_for=replacement.vm)
    else:
        replacement.save(handle.record, "adding")
        machines.create(replacement.vm)


def remove_old(handle: ClusterHandle, name: str) -> None:
    """Remove the old node, and delete its VM. Until the node is drained, the replacement can be undone."""
    replacement = _require_begun(handle, name)
    if name in handle.members and handle.members[name].uid != replacement.node_uid:
        raise EstateError(f"{name} is not the node that was to be replaced, so it stays.")
    _check_old_vm(handle, replacement)
    member_deletion.delete_member(handle, name, partial(replacement.save, handle.record, "removing"))
    handle.record.drop(NODE, name)
    handle.record.save()
    handle.manager.require_machines().destroy(replacement.vm, replacement.vm_identity)


def remove_temporary(handle: ClusterHandle, name: str, is_abandoned: bool = False) -> None:
    """Remove the temporary node of the node ``name``, and delete its VM."""
    replacement = _require_begun(handle, name)
    if not is_abandoned:
        replacement.save(handle.record, "cleaning")
    member_deletion.delete_member(handle, to_temporary(name))
    handle.manager.require_machines().destroy(to_temporary(replacement.vm))


def end(handle: ClusterHandle, name: str) -> None:
    """Take the replacement of the node ``name``, and its temporary node, off the record."""
    handle.record.drop(REPLACEMENT, name)
    handle.record.drop(NODE, to_temporary(name))
    handle.record.save()


def with_temporary_nodes(manager: Manager, cluster_name: str) -> dict[str, Node]:
    """Return a cluster's declared nodes, and the temporary ones of its unfinished replacements."""
    nodes = dict(manager.declared_cluster(cluster_name).nodes)
    for name, replacement in replacement_record.read_all(manager.open_ownership(cluster_name, True)).items():
        if name in nodes and replacement.has_temporary:
            node = nodes[name]
            keys = {"minion": to_temporary(replacement.minion)}
            addresses = {key: _keep_interface(getattr(node, key)) for key in ("address", "internal_address")}
            nodes[to_temporary(name)] = node.model_copy(update=keys | addresses)
    return nodes


def _keep_interface(address: str | None) -> str | None:
    """Return the name of an interface, and None for an IP address, which is the node's alone."""
    with suppress(ValueError):
        ipaddress.ip_address(address or "")
        return None
    return address
