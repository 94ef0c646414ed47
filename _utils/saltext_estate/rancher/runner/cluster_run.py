"""Brings one cluster to its pillar in steps: VMs, minions, the cluster, its nodes, and their maintenance."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.errors import EstateError
from saltext_estate.core.output import progress
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime.rpc import Response
from saltext_estate.core.waiting import Deadline
from saltext_estate.rancher.maintenance.node_removal import LeavingNode
from saltext_estate.rancher.rollout.snapshots import SNAPSHOT

from . import leaving_nodes, node_replacement
from .manager_client import ManagerClient
from .node_setup import NodeSetup
from .steps import Steps


@dataclass
class ClusterRun:
    """One dry or real run. Every step reads the current state before it acts, so a rerun resumes."""

    opts: Mapping[str, Any]
    client: ManagerClient
    name: str
    description: Response  # the response of the manager's handler ``describe``
    dry_run: bool
    may_accept_keys: bool
    emit: progress.ProgressCallback
    expects_late_minions: bool = False  # in a dry run, a silent minion counts as one that is still booting
    on_minions_ready: Callable[[], object] = lambda: None  # may raise EstateError, before Rancher is changed

    def __post_init__(self) -> None:
        self._timeouts = self.description["timeouts"]
        self._cluster = self.description["clusters"][self.name]
        self._node_names: dict[str, str] = self._cluster["nodes"]  # by minion id
        self._minions = {name: minion for minion, name in self._node_names.items()}  # by node name
        self._can_accept_keys = self.may_accept_keys and self.description["has_vms"]
        self._steps = Steps(self.opts, self.client, self.name, self._timeouts, self.dry_run, self.emit)
        self._steps.results |= {minion: Result() for minion in self._node_names}
        self._row_id = self._steps.cluster_row_id
        self._setup = NodeSetup(self._steps, self._cluster, self._node_names if self._can_accept_keys else {})
        self._stopping_nodes: list[str] = []  # those whose VM this run shuts down or deletes

    @property
    def has_late_minions(self) -> bool:
        """Return whether this dry run had to do without some minions, which the real one will have."""
        return bool(self._setup.late_minions)

    def run(self) -> dict[str, Result]:
        """Run the steps until one fails. Return the cluster's result, and one for each node's minion."""
        return self._steps.finish(lambda: self._run_steps(self._survey()))

    def _run_steps(self, survey: Response) -> None:
        node_replacement.require_unused_ids(self._steps, survey["new_temporary_minions"])
        for node in survey["leaving_first"]:
            leaving_nodes.remove(self._steps, LeavingNode(*node))
        names = [name for name in self._minions if name not in survey["set_aside"]]
        self._converge_vms(names, survey["joined"])
        if self.dry_run:
            names = [name for name in names if name not in self._stopping_nodes]
        joined_minions = [self._minions[name] for name in survey["joined"]]
        minions = [self._minions[name] for name in names]
        joining_minions = [minion for minion in minions if minion not in joined_minions]
        self._setup.wait_for_minions(joining_minions, self.expects_late_minions)
        self.on_minions_ready()
        self._converge_cluster()
        self._setup.register(minions, joined_minions)
        self._replace(survey["replacing_first"])  # a build or an upgrade may be waiting for these
        if survey["is_upgrading"] and not self.dry_run:
            note = f"An earlier run began this upgrade. To undo it, see rancher.snapshots {self.name}."
            self._steps.add(self._row_id, Result(warnings=[note]))
            self._follow_upgrade()
        being_replaced = [*survey["temporary"], *survey["set_aside"]]  # their own steps wait for them
        if names or survey["is_upgrading"] or survey["replacing_first"]:
            self._wait_until_active([*survey["dead"], *self._stopping_nodes, *being_replaced])
        if self._cluster["restricted_labels"]:
            self._set_restricted_labels(names)
        if self._cluster["kubeconfig"]:
            self._run_cluster_handler("kubeconfig")
        self._maintain(survey)

    def _survey(self) -> Response:
        """Have the manager find the maintenance that is due. Only a dry run takes its changes from that."""
        seconds = self._timeouts["api"] * len(self._minions)
        excluded_vms = self.client.find_excluded_vms()
        survey = self._steps.run(
            self._row_id, "survey", seconds, excluded_vms=excluded_vms, is_applying=not self.dry_run
        )
        for minion, response in survey["results"].items():
            result = Result.from_wire(response)
            if self.dry_run:
                self._steps.add(minion, result)
            elif not result.changes:  # the warnings of a step that is about to be made are a forecast
                self._steps.add(minion, Result(warnings=result.warnings))
        return survey

    def _run_cluster_handler(self, handler: str, seconds: float = 0, **arguments: Any) -> Response:
        response = self._steps.run(self._row_id, handler, seconds, test=self.dry_run, **arguments)
        self._steps.report_progress(f"{handler}: {response['comment']}")
        return response

    def _converge_vms(self, names: list[str], joined_names: list[str]) -> None:
        """Converge the Proxmox VMs that have these nodes' names."""
        steps = self._steps
        if not (self.description["has_vms"] and names):
            return
        steps.report_progress(f"checking the VMs of {format_count(len(names), 'node')}")
        for name, result in self.client.converge_vms(names, self.dry_run).items():
            minion = self._minions[name]
            steps.report_progress(" ".join([f"VM {name}:", result.comment, *result.warnings]))
            steps.add(minion, dataclasses.replace(result, new_minions=[minion] if result.new_minions else []))
            if any(
                change.disruptive or (change.action.is_destructive and change.address.kind == "vm")
                for change in result.changes
            ):
                self._stopping_nodes.append(name)
            elif self.dry_run and result.new_minions and name not in joined_names:
                self._setup.late_minions.append(minion)
        steps.stop_if_failed()

    def _converge_cluster(self) -> None:
        """Create or update the cluster. If that starts an upgrade, follow it to its end."""
        preview = Result.from_wire(self._cluster["dry_run"])
        if self.dry_run:
            self._steps.add(self._row_id, preview)
            return
        starts_upgrade = any(change.address.kind == SNAPSHOT for change in preview.changes)
        if starts_upgrade:
            self._steps.report_progress("taking a snapshot of etcd, and starting the upgrade")
        self._run_cluster_handler("cluster", self._timeouts["active"] * 2)
        if starts_upgrade:
            self._follow_upgrade()

    def _follow_upgrade(self) -> None:
        """Show each node's version as it changes. The deadline starts again with every node that does."""
        states: dict[str, list[str]] = {}
        deadline = Deadline(self._timeouts["active"])
        while deadline.remaining:
            response = self._steps.run(self._row_id, "upgrade", 60, known=states)
            for name, (version, state) in response["nodes"].items():
                if [version, state] != states.get(name):
                    self._steps.report_progress(f"{name}: {version}, {state}")
                if name in states and version != states[name][0]:
                    deadline = Deadline(self._timeouts["active"])
            states = response["nodes"]
            if not response["problem"]:
                return
        raise EstateError(
            f"The upgrade has not moved for {deadline.seconds:g} s, and Rancher goes on trying: "
            f"{response['problem']}"
        )

    def _wait_until_active(self, may_be_down: list[str]) -> None:
        if self.dry_run:
            return
        has_changes = any(result.changes for result in self._steps.results.values())
        self._steps.report_progress("waiting until it is active")
        self._run_cluster_handler(
            "active", self._timeouts["active"], is_moving=has_changes, dead_nodes=may_be_down
        )

    def _set_restricted_labels(self, names: list[str]) -> None:
        """Set the labels that a kubelet may not register with."""
        steps = self._steps
        steps.report_progress("setting the restricted labels")
        seconds = self._timeouts["active"] + self._timeouts["api"] * len(names)
        response = steps.run(self._row_id, "labels", seconds, nodes=names, test=self.dry_run)
        for name in names:
            steps.add(self._minions[name], Result.from_wire(response["nodes"][name]))
        steps.stop_if_failed()

    def _replace(self, names: list[str]) -> None:
        if self.dry_run:
            return
        for name in names:
            minion = self._minions[name]
            node_replacement.replace(self._steps, self._cluster, name, minion, self._can_accept_keys)

    def _maintain(self, survey: Response) -> None:
        """Replace, remove and restart nodes, one at a time. The survey has listed them for a dry run."""
        steps = self._steps
        self._replace(survey["replacing_last"])
        for node in survey["leaving_last"]:
            leaving_nodes.remove(steps, LeavingNode(*node))
        if self.dry_run:
            return
        for name in survey["restarts"]:
            steps.report_progress(f"restarting {name}")
            steps.run(self._minions[name], "restart_node", steps.maintenance_seconds, node=name)
        if survey["replacing_last"] or survey["leaving_last"] or survey["restarts"]:
            self._wait_until_active([*survey["dead"], *self._stopping_nodes])
