"""Provisions one cluster in steps: VMs, minions, the cluster, its nodes, labels and the kubeconfig."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.output import progress
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime import salt_jobs
from saltext_estate.core.runtime.rpc import Response
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves.config import Wave, Waves
from saltext_estate.core.waves.wave_run import WaveRun
from saltext_estate.rancher.pillar import KEY

from .manager_client import ManagerClient
from .minion_waiter import MinionWaiter
from .registration import RegistrationExecutor

log = logging.getLogger(__name__)

RUNNER_NAME = "rancher.provision"


def format_claim(manager: str, cluster_name: str) -> str:
    """Return the name under which a real run claims a cluster."""
    return f"the cluster {cluster_name} of {manager}"


class _StepFailedError(Exception):
    """Ends one cluster's run. The failure is already in its results."""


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
        self._can_accept_keys = self.may_accept_keys and self.description["has_vms"]
        self.cluster_row_id = f"cluster {self.name}"
        self.late_minions: list[str] = []  # in a dry run, those that would answer only in the real one
        self._stopping_minions: list[str] = []  # in a dry run, those whose VM would be shut down or deleted
        self._results = {row_id: Result() for row_id in (self.cluster_row_id, *self._node_names)}

    def run(self) -> dict[str, Result]:
        """Run the steps until one fails. Return the cluster's result, and one for each node's minion."""
        try:
            self._converge_vms()
            self._wait_for_minions()
            self.on_minions_ready()
            if self.dry_run:
                self._add(self.cluster_row_id, Result.from_wire(self._cluster["dry_run"]))
            else:
                self._run_cluster_handler("cluster")
            self._register_nodes()
            if self._node_names and not self.dry_run:
                has_changes = any(result.changes for result in self._results.values())
                self._run_cluster_handler("active", is_moving=has_changes)
            if self._cluster["restricted_labels"]:
                self._set_restricted_labels()
            if self._cluster["kubeconfig"]:
                self._run_cluster_handler("kubeconfig")
        except EstateError as error:
            log_failure(error)
            self._add(self.cluster_row_id, error.to_result())
        except _StepFailedError:
            log.debug("A step of the cluster %s failed, so its later steps are skipped", self.name)
        return self._results

    @property
    def _running_minions(self) -> list[str]:
        return [minion for minion in self._node_names if minion not in self._stopping_minions]

    def _report_progress(self, line: str) -> None:
        if not self.dry_run:
            self.emit("stage", f"{self.name}: {line}", {"cluster": self.name})

    def _add(self, row_id: str, result: Result) -> None:
        """Add a step's result to a row. Only a problem's comment is kept."""
        step_result = dataclasses.replace(result, comment="") if result.ok else result
        self._results[row_id] = Result.combine([self._results[row_id], step_result])

    def _stop_if_failed(self) -> None:
        if not all(result.ok for result in self._results.values()):
            raise _StepFailedError

    def _run_cluster_handler(self, handler: str, **arguments: Any) -> None:
        """Run a step that is one handler on the manager, and that reports in the cluster's row."""
        seconds = self._timeouts["api"] * 6
        if handler == "active":
            seconds += self._timeouts["active"]
            self._report_progress("waiting until it is active")
        response = self.client.run_handler(
            handler, seconds, cluster=self.name, test=self.dry_run, **arguments
        )
        self._report_progress(f"{handler}: {response['comment']}")
        self._add(self.cluster_row_id, Result.from_wire(response))
        self._stop_if_failed()

    def _set_restricted_labels(self) -> None:
        """Set the labels that a kubelet may not register with."""
        seconds = self._timeouts["active"] + self._timeouts["api"] * (len(self._node_names) + 1)
        self._report_progress("setting the restricted labels")
        response = self.client.run_handler("labels", seconds, cluster=self.name, test=self.dry_run)
        self._add(self.cluster_row_id, Result.from_wire(response))
        self._stop_if_failed()
        for minion in self._running_minions:
            self._add(minion, Result.from_wire(response["nodes"][self._node_names[minion]]))
        self._stop_if_failed()

    def _converge_vms(self) -> None:
        """Converge the Proxmox VMs that have the names of this cluster's nodes."""
        if not (self.description["has_vms"] and self._node_names):
            return
        self._report_progress(f"checking the VMs of {format_count(len(self._node_names), 'node')}")
        vm_results = self.client.converge_vms(list(self._node_names.values()), self.dry_run)
        for minion, node_name in self._node_names.items():
            if node_name not in vm_results:
                continue
            result = vm_results[node_name]
            self._report_progress(" ".join([f"VM {node_name}:", result.comment, *result.warnings]))
            self._add(minion, dataclasses.replace(result, new_minions=[minion] if result.new_minions else []))
            is_stopping = any(
                change.disruptive or (change.action.is_destructive and change.address.kind == "vm")
                for change in result.changes
            )
            if self.dry_run and is_stopping:
                self._stopping_minions.append(minion)
            elif self.dry_run and result.new_minions:
                self.late_minions.append(minion)
        self._stop_if_failed()

    def _read_vm_key(self, minion: str) -> tuple[str | None, str]:
        """Return the minion key inside a node's VM, or None, and the reason to give for None."""
        if not self._can_accept_keys:
            return None, "it was not compared with the key in a VM (see accept_keys)"
        data, error = self.client.call_function("proxmox_vm.minion_key", 120, name=self._node_names[minion])
        if error == salt_jobs.NO_ANSWER:  # no later step works without the manager, so stop waiting for keys
            raise EstateError(f"{self.client.minion}: {error}")
        reason = (error or data.get("comment") or "").rstrip(".")
        return data.get("key"), f"the key in its VM cannot be read: {reason}"

    def _accept_key(self, minion: str, write: Callable[[], object] | None = None) -> None:
        recorder = Recorder(KEY, self.name, self.dry_run)
        with self.client.on_master():
            attributes = {"": describe_change("waiting", "accepted")}
            recorder.create("key", minion, attributes, write, path=["minion key"])
        self._add(minion, recorder.result())

    def _wait_for_minions(self) -> None:
        """Wait until the minions answer. A dry run asks once, and lists the keys that would be accepted."""
        expected = [minion for minion in self._running_minions if minion not in self.late_minions]
        waiter = MinionWaiter(
            self.opts, self._read_vm_key, self._accept_key, self._report_progress, self.dry_run
        )
        silent = waiter.wait_for(expected, Deadline(0 if self.dry_run else self._timeouts["minions"]))
        for minion, reason in silent.items():
            if self.expects_late_minions:
                self.late_minions.append(minion)
            else:
                self._add(minion, Result.failure(f"Minion {minion} did not answer: {reason}"))
        self._stop_if_failed()
        if self.dry_run:
            if self._can_accept_keys:
                for minion in waiter.without_accepted_key(self.late_minions):
                    self._accept_key(minion)
            self.late_minions += waiter.accepted

    def _register_nodes(self) -> None:
        """Register all nodes in one wave, because Rancher builds nothing until it has every role."""
        minions = self._running_minions
        if not minions:
            return
        timeout = self._timeouts["join"] + 120
        executor = RegistrationExecutor(
            self.client, self.name, self._cluster, self.late_minions, self.dry_run
        )
        if self.dry_run:
            for minion, result in executor.survey(minions, Deadline(timeout)).items():
                self._add(minion, result)
        else:
            settings = Waves(
                waves=[Wave(name="nodes", hosts=minions)], failure_budget="100%", timeout=timeout
            )
            journal = f"{self.client.minion} {self.name}"
            cachedir = Path(self.opts["cachedir"])
            wave_run = WaveRun(
                RUNNER_NAME, journal, cachedir, settings, {"nodes": minions}, executor, self.emit
            )
            report = wave_run.execute(())
            for minion in minions:
                result = wave_run.result_of(minion, report)
                if result.status != "waiting":
                    self._add(minion, result)
        self._stop_if_failed()
