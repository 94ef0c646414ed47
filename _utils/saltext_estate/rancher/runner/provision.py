"""Provisions each cluster in stages: VMs, minions, the cluster, its nodes, labels and the kubeconfig."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.output import progress
from saltext_estate.core.output.results import Report, Status
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.runtime import salt_jobs
from saltext_estate.core.runtime.rpc import Response
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves import claims, wave_run
from saltext_estate.core.waves.config import Wave, Waves

from .minion_waiter import MinionWaiter
from .registration import ManagerClient, RegistrationExecutor

log = logging.getLogger(__name__)

_RUNNER_NAME = "rancher.provision"
_VM_TIMEOUT_SECONDS = 3600


def provision(opts: Mapping[str, Any], manager: Any, clusters: Any, accept_keys: Any, test: Any) -> Report:
    """Run ``rancher.provision`` with its arguments as Salt parsed them. Each cluster and node gets a row."""
    dry_run = validation.parse_argument("test", validation.parse_flag, test)
    may_accept_keys = validation.parse_argument("accept_keys", validation.parse_flag, accept_keys)
    client = ManagerClient(salt_jobs.JobClient(opts), _find_manager(opts, manager))
    requested_names = validation.parse_argument("clusters", validation.parse_names, clusters)
    description = client.run_handler("describe", clusters=requested_names)
    if not description["result"]:
        raise InputError(f"{client.minion}: {description['comment']}")
    cluster_names = list(description["clusters"])
    log.debug("Provisioning %s through the manager %s (test=%s)", cluster_names, client.minion, dry_run)
    results: dict[str, Response] = {}
    claimed = [] if dry_run else [f"the cluster {name} of {client.minion}" for name in cluster_names]
    with (
        progress.progress_reporter(opts, _RUNNER_NAME) as emit,
        claims.claim(Path(opts["cachedir"], "estate", "claims"), claimed, _RUNNER_NAME),
    ):
        for name in cluster_names:
            results |= _ClusterRun(opts, client, name, description, dry_run, may_accept_keys, emit).run()
    failed = [row_id for row_id, row in results.items() if row["status"] == "failed"]
    changed_count = sum(bool(row["changes"]) for row in results.values())
    status: Status = "failed" if failed else "changes" if dry_run and changed_count else "ok"
    verb = "would change" if dry_run else "changed"
    summary = f"{format_count(len(cluster_names), 'cluster')}; {changed_count} of {len(results)} rows {verb}"
    if failed:
        summary += f", {len(failed)} failed"
    return Report(status, summary, results, failed)


def _find_manager(opts: Mapping[str, Any], manager_argument: Any) -> str:
    """Return the minion that was named, or else the only one that has pillar ``rancher``."""
    if manager_argument:
        return str(manager_argument)
    candidates = salt_jobs.expand_target(opts, "rancher:url:*", "pillar")
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        problem = f"{', '.join(candidates)} have pillar rancher."
    else:
        problem = "No minion had pillar rancher at its last pillar refresh."
    raise InputError(f"{problem} Name the minion to use: salt-run {_RUNNER_NAME} MINION.")


class _StageFailedError(Exception):
    """Ends one cluster's run. The failure is already in its rows."""


class _ClusterRun:
    """Provisions one cluster. Every stage reads the current state before it acts, so a rerun resumes."""

    def __init__(
        self,
        opts: Mapping[str, Any],
        client: ManagerClient,
        name: str,
        description: Response,
        dry_run: bool,
        may_accept_keys: bool,
        emit: progress.ProgressCallback,
    ) -> None:
        """``description`` is the response of the manager's handler ``describe``."""
        self._opts = opts
        self._client = client
        self._name = name
        self._dry_run = dry_run
        self._may_accept_keys = may_accept_keys
        self._emit = emit
        self._timeouts = description["timeouts"]
        self._has_vms = description["has_vms"]
        self._cluster = description["clusters"][name]
        self._node_names: dict[str, str] = self._cluster["nodes"]  # by minion id
        self._cluster_row_id = f"cluster {name}"
        self._rows: dict[str, Response] = {
            row_id: {"result": True, "status": "unchanged", "comment": "", "changes": {}}
            for row_id in (self._cluster_row_id, *self._node_names)
        }

    def run(self) -> dict[str, Response]:
        """Run the stages until one fails. Return the cluster's row, and a row for each node's minion."""
        try:
            self._converge_vms()
            responding_minions = self._wait_for_minions()
            if self._dry_run:  # the description already holds the cluster's dry run
                self._update_row(self._cluster_row_id, {"changes": self._cluster["changes"]})
            else:
                self._run_cluster_handler("cluster")
            self._register_nodes(responding_minions)
            if self._node_names:
                has_changes = any(row["changes"] for row in self._rows.values())
                self._run_cluster_handler("active", is_moving=has_changes)
            if self._cluster["restricted_labels"]:
                self._set_restricted_labels()
            if self._cluster["kubeconfig"]:
                self._run_cluster_handler("kubeconfig")
        except _StageFailedError:
            log.debug("A stage of the cluster %s failed, so its later stages are skipped", self._name)
            for row in self._rows.values():
                if row["status"] == "unchanged":
                    row.update(status="waiting", result=None)
        return self._rows

    def _report_progress(self, line: str) -> None:
        if not self._dry_run:
            self._emit("stage", f"{self._name}: {line}", {"cluster": self._name})

    def _update_row(self, row_id: str, response: Mapping[str, Any], change_prefix: str = "") -> None:
        """Add the changes of ``response`` to a row, and its failure if it has one."""
        row = self._rows[row_id]
        row["changes"] |= {change_prefix + key: change for key, change in response.get("changes", {}).items()}
        if response.get("result") is False:
            row.update(result=False, status="failed", comment=response["comment"])
        elif row["changes"]:
            row["status"] = "would change" if self._dry_run else "changed"

    def _fail_row(self, row_id: str, comment: str) -> None:
        self._update_row(row_id, {"result": False, "comment": comment})

    def _stop_if_failed(self) -> None:
        if not all(row["result"] for row in self._rows.values()):
            raise _StageFailedError

    def _run_cluster_handler(self, handler: str, **arguments: Any) -> None:
        """Run a stage that is one handler on the manager, and that reports in the cluster's row."""
        seconds = self._timeouts["api"] * 6
        if handler == "active":
            seconds += self._timeouts["active"]
            self._report_progress("waiting until it is active")
        response = self._client.run_handler(
            handler, seconds, cluster=self._name, test=self._dry_run, **arguments
        )
        self._report_progress(f"{handler}: {response['comment']}")
        self._update_row(self._cluster_row_id, response)
        self._stop_if_failed()

    def _set_restricted_labels(self) -> None:
        """Set the labels that a kubelet may not register with."""
        seconds = self._timeouts["active"] + self._timeouts["api"] * (len(self._node_names) + 1)
        self._report_progress("setting the restricted labels")
        response = self._client.run_handler("labels", seconds, cluster=self._name, test=self._dry_run)
        self._update_row(self._cluster_row_id, response)
        for minion, node_name in self._node_names.items():
            self._update_row(minion, response.get("nodes", {}).get(node_name, {}))
        self._stop_if_failed()

    def _converge_vms(self) -> None:
        """Create or update the Proxmox VMs that have the names of this cluster's nodes."""
        if not (self._has_vms and self._node_names):
            return
        self._report_progress(f"checking the VMs of {format_count(len(self._node_names), 'node')}")
        data, error = self._client.call_function(
            "proxmox_vm.converge",
            _VM_TIMEOUT_SECONDS,
            names=list(self._node_names.values()),
            test=self._dry_run,
        )
        if error:
            self._fail_row(self._cluster_row_id, error)
        for minion, node_name in self._node_names.items():
            vm_result = data.get("vms", {}).get(node_name)
            if vm_result:
                self._report_progress(f"VM {node_name}: {vm_result['comment']}")
                self._update_row(minion, vm_result, change_prefix="VM ")
        self._stop_if_failed()

    def _read_vm_key(self, minion: str) -> tuple[str | None, str]:
        """Return the minion key inside a node's VM, or None, and the reason to give for None."""
        if not (self._may_accept_keys and self._has_vms):
            return None, "it was not compared with the key in a VM (see accept_keys)"
        data, error = self._client.call_function("proxmox_vm.minion_key", 120, name=self._node_names[minion])
        if error == salt_jobs.NO_ANSWER:  # no later stage works without the manager, so stop waiting for keys
            self._fail_row(self._cluster_row_id, f"{self._client.minion}: {error}")
            raise _StageFailedError
        reason = (error or data.get("comment") or "").rstrip(".")
        return data.get("key"), f"the key in its VM cannot be read: {reason}"

    def _wait_for_minions(self) -> list[str]:
        """Return the minions that answer. A dry run skips those whose VM is yet to be made or started."""
        expected = [
            minion
            for minion in self._node_names
            if not (self._dry_run and {"VM vm", "VM status"} & self._rows[minion]["changes"].keys())
        ]
        waiter = MinionWaiter(self._opts, self._read_vm_key, self._report_progress, self._dry_run)
        silent = waiter.wait_for(expected, Deadline(0 if self._dry_run else self._timeouts["minions"]))
        for minion in waiter.accepted:
            self._update_row(minion, {"changes": {"minion key": describe_change("waiting", "accepted")}})
        for minion, reason in silent.items():
            self._fail_row(minion, f"Minion {minion} did not answer: {reason}")
        self._stop_if_failed()
        return [minion for minion in expected if not (self._dry_run and minion in waiter.accepted)]

    def _register_nodes(self, minions: list[str]) -> None:
        """Register all nodes in one wave, because Rancher builds nothing until it has every role."""
        if not minions:
            return
        settings = Waves(
            waves=[Wave(name="nodes", hosts=minions)],
            failure_budget="100%",
            timeout=self._timeouts["join"] + 120,
        )
        executor = RegistrationExecutor(self._client, self._name, self._cluster)
        try:
            report = wave_run.run_waves(
                self._opts,
                _RUNNER_NAME,
                f"{self._client.minion} {self._name}",
                settings,
                {"nodes": minions},
                executor,
                approve=None,
                test=self._dry_run,
            )
        except EstateError as error:
            log_failure(error)
            report = Report("failed", str(error), {}, [])
        for minion, row in report.results.items():
            self._update_row(minion, row)
        if report.status == "failed" and not report.failed:
            self._fail_row(self._cluster_row_id, report.summary)
        self._stop_if_failed()
