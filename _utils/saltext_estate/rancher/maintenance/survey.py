"""Finds a cluster's removals, replacements and restarts, puts them in order, and checks that order."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from saltext_estate.core.plan import context
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.providers.machines import VmState
from saltext_estate.rancher.pillar import KEY
from saltext_estate.rancher.rollout import readiness

from . import node_removal, quorum, replacement, replacement_record, restart
from .node_removal import LeavingNode
from .quorum import NodeHealth
from .replacement_record import Replacement
from .target import Target


class Survey:
    """
    The dry run of a cluster's maintenance. A real run starts with it, and then does the steps that it names.

    The VMs in ``excluded_vms`` are not read.
    """

    def __init__(self, target: Target, excluded_vms: Collection[str]) -> None:
        self._target = target
        self._nodes = target.manager.declared_cluster(target.name).nodes
        self._minions = {name: node.minion or name for name, node in self._nodes.items()}
        self._recorders: dict[str, Recorder] = {}  # by minion id
        self._vms: dict[str, tuple[str, VmState | None]] = {}  # by node: the name and the state of its VM
        self._excluded_nodes = []
        machines = target.manager.machines
        for name, minion in self._minions.items():
            vm_name = machines.find_present([name, minion]) if machines else None
            if vm_name in excluded_vms:
                self._excluded_nodes.append(name)
            elif machines and vm_name:
                self._vms[name] = (vm_name, machines.read(vm_name))

    def run(self) -> dict[str, Any]:
        """Return the response of the handler ``survey``. Raises EstateError if a step would be refused."""
        target = self._target
        members = target.members
        replacements = self._find_replacements()
        unfinished = replacement_record.read_all(target.record)
        set_aside = [*replacements, *(name for name in self._excluded_nodes if name in unfinished)]
        for name in unfinished.keys() - set_aside:
            if not unfinished[name].has_temporary:
                replacement.end(target, name)
            elif name in self._nodes:  # its temporary node must go before it can get another
                set_aside.append(name)
        leaving = self._admit_leaving([*replacements, *self._excluded_nodes])
        allowed_replacements = [
            entry
            for entry in replacements.values()
            if replacement.check_allowed(target, entry, self._recorder_of(entry.minion))
        ]
        pending = {
            name: vm.pending_options for name, (_, vm) in self._vms.items() if vm and name not in set_aside
        }
        leaving_first = [node for node in leaving if self._remove_if_dead(node)]
        leaving_last = [node for node in leaving if node not in leaving_first]
        if allowed_replacements or leaving_last:
            self._simulate(allowed_replacements, leaving_last, set_aside)
        dead_nodes = [
            name for name, member in members.items() if member.is_in_kubernetes and not member.is_ready
        ]
        for name in sorted(self._nodes.keys() & dead_nodes):
            self._recorder_of(self._minions[name]).warnings.append(f"The node {name} is not ready.")
        return {
            "joined": [name for name in self._nodes if name in members and members[name].is_in_kubernetes],
            "dead": dead_nodes,
            "set_aside": set_aside,
            "temporary": list(map(replacement_record.to_temporary, unfinished)),
            "leaving_first": leaving_first,
            "replacements": [entry.node for entry in allowed_replacements],
            "leaving_last": leaving_last,
            "restarts": self._plan_restarts(pending, dead_nodes),
            "is_upgrading": bool(target.cluster and readiness.find_outdated(target.cluster, members)),
            "results": {minion: recorder.result().to_wire() for minion, recorder in self._recorders.items()},
        }

    def _recorder_of(self, minion: str) -> Recorder:
        return self._recorders.setdefault(minion, Recorder(KEY, self._target.name, dry_run=True))

    def _find_replacements(self) -> dict[str, Replacement]:
        """Return them by node: first any that is under way, and last those that take a role away."""
        unfinished = replacement_record.read_all(self._target.record)
        replacements = [
            replacement.find(self._target, name, self._nodes[name], vm_name, vm)
            for name, (vm_name, vm) in self._vms.items()
        ]

        def position(entry: Replacement) -> tuple[bool, bool, bool]:
            member = self._target.members.get(entry.node)
            lost_roles = set(member.roles if member else ()) - set(self._nodes[entry.node].roles)
            return entry.node not in unfinished, entry.has_temporary, bool(lost_roles)

        return {entry.node: entry for entry in sorted(filter(None, replacements), key=position)}

    def _admit_leaving(self, being_replaced: Collection[str]) -> list[LeavingNode]:
        """List the nodes that this run removes. Return those, and the ones of which a VM or a key is left."""
        target = self._target
        admitted = []
        for node in node_removal.find_leaving(
            target.manager, target.record, target.members, self._nodes, being_replaced
        ):
            if node.name not in target.members and not node.vm:
                node_removal.forget(target, node)
                continue
            recorder = self._recorder_of(node.minion)
            deletion = node_removal.admit(target, node, recorder)
            if deletion:
                recorder.apply(deletion)
                recorder.warnings += target.describe_drain_obstacles(node.name)
            if deletion or (node.name not in target.members and context.is_for_saved_plan(dry_run=True)):
                admitted.append(node)
        return admitted

    def _remove_if_dead(self, node: LeavingNode) -> bool:
        """Return whether a node goes before any is added. etcd takes no new member while one is dead."""
        if node.name not in self._target.members:
            return True
        health = self._target.health
        is_ready = node.name in health and health[node.name].is_ready
        if is_ready or quorum.find_removal_problem(health, node.name):
            return False
        health.pop(node.name, None)
        return True

    def _simulate(
        self, replacements: list[Replacement], leaving: list[LeavingNode], set_aside: Collection[str]
    ) -> None:
        """List the replacements, and follow all the steps to see that the cluster can spare each node."""
        target = self._target
        for entry in replacements:
            recorder = self._recorder_of(entry.minion)
            recorder.apply_all(replacement.describe(target, entry, self._nodes[entry.node], recorder))
            recorder.warnings += target.describe_drain_obstacles(entry.node)
        for name, node in self._nodes.items():
            if name not in set_aside:
                target.health.setdefault(name, NodeHealth(node.roles, is_ready=True))
        for entry in replacements:
            replacement.simulate(target.health, entry, self._nodes[entry.node])
        for leaving_node in leaving:
            quorum.require_removable(target.health, leaving_node.name)
            target.health.pop(leaving_node.name, None)

    def _plan_restarts(self, pending: dict[str, list[str]], dead_nodes: Collection[str]) -> list[str]:
        """List the restarts. Return the nodes: any that is unfinished or dead, then etcd, then the rest."""
        target = self._target
        left_alone = {*replacement_record.read_all(target.record), *self._excluded_nodes}
        nodes = {name: node for name, node in self._nodes.items() if name not in left_alone}
        unfinished = [name for name in nodes if restart.is_unfinished(target, name)]
        for name in unfinished:  # no other restart begins until it is back
            target.health[name] = target.health[name]._replace(is_ready=True)
        positions = {}
        for name, node in nodes.items():
            options = pending.get(name, [])
            is_unfinished = name in unfinished
            if not options and not is_unfinished:
                continue
            recorder = self._recorder_of(self._minions[name])
            change = restart.describe(target, name, options, recorder)
            obstacle = ""
            if options:
                obstacle = restart.find_obstacle(
                    target, name, self._minions[name], self._vms[name][0], options
                )
            if obstacle:
                recorder.hold_back(change, obstacle)
                continue
            recorder.apply(change)
            if options:
                recorder.warnings += target.describe_drain_obstacles(name)
            if options and quorum.restart_stops_api(target.health, name):
                recorder.warnings.append(
                    f"The Kubernetes API of {target.name} is down while {name} restarts."
                )
            positions[name] = (not is_unfinished, name not in dead_nodes, "etcd" not in node.roles)
        return sorted(positions, key=positions.__getitem__)
