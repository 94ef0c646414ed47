"""Finds a cluster's removals, replacements and restarts, puts them in order, and checks that order."""

from __future__ import annotations

from collections.abc import Collection
from itertools import takewhile
from typing import Any

from saltext_estate.core.net import quorum
from saltext_estate.core.net.quorum import NodeHealth
from saltext_estate.core.plan import context
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.providers.machines import VmState
from saltext_estate.rancher.pillar import KEY
from saltext_estate.rancher.rollout import readiness

from . import node_removal, replacement, replacement_record, restart
from .cluster_handle import ClusterHandle
from .node_removal import LeavingNode
from .replacement_record import Replacement

_LOST_VM = (
    "Its VM is gone, and a new one does not take its place. Remove the node first, and then declare it again."
)


class Survey:
    """
    The dry run of a cluster's maintenance. A real run starts with it, and then does the steps that it names.

    The VMs in ``excluded_vms`` are not read.
    """

    def __init__(self, handle: ClusterHandle, excluded_vms: Collection[str]) -> None:
        self._handle = handle
        self._nodes = handle.manager.declared_cluster(handle.name).nodes
        self._minions = {name: node.minion or name for name, node in self._nodes.items()}
        self._recorders: dict[str, Recorder] = {}  # by minion id
        self._vms: dict[str, tuple[str, VmState | None]] = {}  # by node: the name and the state of its VM
        self._excluded_nodes = []
        for name, minion in self._minions.items():
            vm_name = handle.manager.find_vm(name, minion)
            if vm_name in excluded_vms:
                self._excluded_nodes.append(name)
            elif vm_name:
                self._vms[name] = (vm_name, handle.manager.require_machines().read(vm_name))

    def run(self) -> dict[str, Any]:
        """Return the response of the handler ``survey``. Raises EstateError if a step would be refused."""
        handle = self._handle
        members = handle.members
        replacements = self._find_replacements()
        unfinished = replacement_record.read_all(handle.record)
        set_aside = [*replacements, *(name for name in self._excluded_nodes if name in unfinished)]
        for name in unfinished.keys() - set_aside:
            if not unfinished[name].has_temporary:
                replacement.end(handle, name)
            elif name in self._nodes:  # its temporary node must go before it can get another
                set_aside.append(name)
        leaving = self._admit_leaving([*replacements, *self._excluded_nodes])
        allowed_replacements = [
            entry
            for entry in replacements.values()
            if replacement.check_allowed(handle, entry, self._recorder_of(entry.minion))
        ]
        pending = {
            name: vm.pending_options for name, (_, vm) in self._vms.items() if vm and name not in set_aside
        }
        leaving_first = self._simulate_removing_dead(leaving)
        leaving_last = [node for node in leaving if node not in leaving_first]
        if allowed_replacements or leaving_last:
            self._simulate(allowed_replacements, leaving_last, set_aside)
        dead_nodes = [name for name, member in members.items() if member.is_dead]
        for name in sorted(self._nodes.keys() & dead_nodes):
            warning = f"The node {name} is not ready."
            if name in self._vms and not self._vms[name][1] and name not in set_aside:
                warning += f" {_LOST_VM}"
            self._recorder_of(self._minions[name]).warnings.append(warning)
        replacing_first = list(takewhile(lambda entry: not entry.has_temporary, allowed_replacements))
        return {
            "joined": [name for name in self._nodes if name in members and members[name].is_in_kubernetes],
            "dead": dead_nodes,
            "set_aside": set_aside,
            "temporary": list(map(replacement_record.to_temporary, unfinished)),
            "leaving_first": leaving_first,
            "replacing_first": [entry.node for entry in replacing_first],
            "replacing_last": [entry.node for entry in allowed_replacements[len(replacing_first) :]],
            "new_temporary_minions": [
                replacement_record.to_temporary(entry.minion)
                for entry in allowed_replacements
                if replacement.is_temporary_new(handle, entry)
            ],
            "leaving_last": leaving_last,
            "restarts": self._plan_restarts(pending, dead_nodes),
            "is_upgrading": bool(handle.cluster and readiness.find_outdated(handle.cluster, members)),
            "results": {minion: recorder.result().to_wire() for minion, recorder in self._recorders.items()},
        }

    def _recorder_of(self, minion: str) -> Recorder:
        return self._recorders.setdefault(minion, Recorder(KEY, self._handle.name, dry_run=True))

    def _find_replacements(self) -> dict[str, Replacement]:
        """Return them by node: first any that is under way, and last those that take a role away."""
        unfinished = replacement_record.read_all(self._handle.record)
        replacements = [
            replacement.find(self._handle, name, self._nodes[name], vm_name, vm)
            for name, (vm_name, vm) in self._vms.items()
        ]

        def position(entry: Replacement) -> tuple[bool, bool, bool]:
            member = self._handle.members.get(entry.node)
            lost_roles = set(member.roles if member else ()) - set(self._nodes[entry.node].roles)
            return entry.node not in unfinished, entry.has_temporary, bool(lost_roles)

        return {entry.node: entry for entry in sorted(filter(None, replacements), key=position)}

    def _admit_leaving(self, being_replaced: Collection[str]) -> list[LeavingNode]:
        """List the nodes that this run removes. Return those, and the ones of which a VM or a key is left."""
        handle = self._handle
        admitted = []
        for node in node_removal.find_leaving(
            handle.manager, handle.record, handle.members, self._nodes, being_replaced
        ):
            if node.name not in handle.members and not node.vm:
                node_removal.forget(handle, node)
                continue
            recorder = self._recorder_of(node.minion)
            deletion = node_removal.admit(handle, node, recorder)
            if deletion:
                recorder.apply(deletion)
                recorder.warnings += handle.describe_drain_obstacles(node.name)
                recorder.warnings += handle.describe_lost_snapshots(node.name)
            if deletion or (node.name not in handle.members and context.is_for_saved_plan(dry_run=True)):
                admitted.append(node)
        return admitted

    def _simulate_removing_dead(self, leaving: list[LeavingNode]) -> list[LeavingNode]:
        """Return the nodes that go before any is added. etcd takes no new member while one is dead."""
        handle = self._handle
        first = []
        for node in leaving:
            if node.name not in handle.members:
                first.append(node)
            elif not handle.is_ready(node.name) and not quorum.find_removal_problem(handle.health, node.name):
                first.append(node)
                handle.health.pop(node.name, None)
        return first

    def _simulate(
        self, replacements: list[Replacement], leaving: list[LeavingNode], set_aside: Collection[str]
    ) -> None:
        """List the replacements, and follow all the steps to see that the cluster can spare each node."""
        handle = self._handle
        for entry in replacements:
            recorder = self._recorder_of(entry.minion)
            recorder.apply_all(replacement.describe(handle, entry, self._nodes[entry.node], recorder))
            if entry.phase == "preparing":
                recorder.warnings += handle.describe_drain_obstacles(entry.node)
                recorder.warnings += handle.describe_lost_snapshots(entry.node)
            if entry.node in replacement_record.read_all(handle.record):
                progress = replacement_record.PHASE_DESCRIPTIONS[entry.phase]
                recorder.warnings.append(f"The replacement of {entry.node} has begun. {progress}")
        for name, node in self._nodes.items():
            if name not in set_aside:
                handle.health.setdefault(name, NodeHealth(node.roles, is_ready=True))
        for entry in replacements:
            replacement.simulate(handle.health, entry, self._nodes[entry.node])
        for leaving_node in leaving:
            quorum.require_removable(handle.health, leaving_node.name)
            handle.health.pop(leaving_node.name, None)

    def _plan_restarts(self, pending: dict[str, list[str]], dead_nodes: Collection[str]) -> list[str]:
        """List the restarts. Return the nodes: any that is unfinished or dead, then etcd, then the rest."""
        handle = self._handle
        left_alone = {*replacement_record.read_all(handle.record), *self._excluded_nodes}
        nodes = {name: node for name, node in self._nodes.items() if name not in left_alone}
        unfinished = [name for name in nodes if restart.is_unfinished(handle, name)]
        for name in unfinished:  # no other restart begins until it is back
            handle.health[name] = handle.health[name]._replace(is_ready=True)
        positions = {}
        for name, node in nodes.items():
            options = pending.get(name, [])
            is_unfinished = name in unfinished
            if not options and not is_unfinished:
                continue
            recorder = self._recorder_of(self._minions[name])
            change = restart.describe(handle, name, options, recorder)
            obstacle = ""
            if options:
                obstacle = restart.find_obstacle(
                    handle, name, self._minions[name], self._vms[name][0], options
                )
            if obstacle:
                recorder.hold_back(change, obstacle)
                continue
            recorder.apply(change)
            if options:
                recorder.warnings += handle.describe_drain_obstacles(name)
            if options and quorum.restart_stops_api(handle.health, name):
                recorder.warnings.append(
                    f"The Kubernetes API of {handle.name} is down while {name} restarts."
                )
            positions[name] = (not is_unfinished, name not in dead_nodes, "etcd" not in node.roles)
        return sorted(positions, key=positions.__getitem__)
