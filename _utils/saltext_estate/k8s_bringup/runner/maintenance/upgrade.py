"""``salt-run k8s_bringup.upgrade``: the controllers singly, and then the workers in their waves."""

from __future__ import annotations

from functools import partial
from typing import Any

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import InputError
from saltext_estate.core.output.results import Report
from saltext_estate.core.plan.changes import Action, Change, describe_change
from saltext_estate.core.plan.recorder import Recorder, result_of
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime import salt_jobs
from saltext_estate.core.runtime.rpc import Response
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves import wave_run
from saltext_estate.k8s_bringup import snapshot_names
from saltext_estate.k8s_bringup.pillar import KEY
from saltext_estate.k8s_bringup.runner.bringup import arrange_waves

from .operation import Operation

_REASON = "upgrade"  # of its snapshot


def upgrade(operation: Operation, approve: Any) -> Report:
    """Upgrade to pillar's version. The first node that does not come back ends the run."""
    operation.inspect(needs_all=True)
    settings, hosts_by_wave = arrange_waves(
        operation.settings, salt_jobs.expand_target(operation.opts, "*", "glob")
    )
    waves = [
        wave if "batch" in wave.model_fields_set else wave.model_copy(update={"batch": "1"})
        for wave in settings.waves
    ]
    settings = settings.model_copy(update={"waves": waves, "failure_budget": "0"})
    executor = _UpgradeExecutor(operation, [host for hosts in hosts_by_wave.values() for host in hosts])
    scope = settings.controller_ids[0]
    report = wave_run.run_waves(
        operation.opts,
        operation.runner,
        scope,
        settings,
        hosts_by_wave,
        executor,
        approve=approve,
        test=operation.dry_run,
    )
    if report.status == "ok" and not operation.dry_run:
        executor.finish()
    return report._replace(summary="\n".join([report.summary, *executor.notes]))


class _UpgradeExecutor:
    """The ``WaveExecutor`` of an upgrade. One controller, the leader, does all the work on the API."""

    def __init__(self, operation: Operation, hosts: list[str]) -> None:
        self._operation = operation
        self._hosts = hosts
        self._leader = operation.choose_leader(operation.members)
        self._version = operation.controllers[self._leader]["declared_version"]
        if not self._version:
            raise InputError(f"pillar {KEY}:kubernetes_version: set it to the version to upgrade to.")
        self._unfinished_upgrades = [
            response["unfinished_upgrade"]
            for response in operation.controllers.values()
            if response["unfinished_upgrade"]
        ]
        self._is_marked = False
        self._surveys: dict[str, Result] = {}
        self._nodes: dict[str, str] = {}  # by minion id
        self._statuses: dict[str, Response] = {}  # by node
        self.notes: list[str] = []  # for the summary

    def _arguments(self, host: str) -> dict[str, Any]:
        return {"version": self._version} | ({} if host in self._operation.controllers else {"cluster": None})

    def survey(self, hosts: list[str], deadline: Deadline) -> dict[str, Result]:
        """Check all the run's hosts and the cluster as a whole, on the first call. Any failure stops all."""
        if not self._surveys:
            self._surveys = self._survey_all()
            for result in self._surveys.values():
                result.invalid = not result.ok
                result.goal = self._version
        return {host: self._surveys[host] for host in hosts}

    def _survey_all(self) -> dict[str, Result]:
        operation = self._operation
        responses: dict[str, Response] = {}
        for hosts in (operation.members, [host for host in self._hosts if host not in operation.members]):
            if hosts:
                arguments = self._arguments(hosts[0])
                responses |= operation.call_all(
                    hosts, "survey_upgrade", dry_run=operation.dry_run, **arguments
                )
        ca = operation.controllers[self._leader]["ca"]
        results = {
            host: Result.failure("It is a node of another cluster.")
            if response.get("ca", ca) != ca
            else Result.from_wire(response)
            for host, response in responses.items()
        }
        if not all(result.ok for result in results.values()):
            return results
        self._nodes = {host: response["node"] for host, response in responses.items()}
        api_servers = {response["node"]: response["api_server"] for response in responses.values()}
        cluster = operation.call_all(
            [self._leader], "check_upgrade", version=self._version, nodes=api_servers
        )[self._leader]
        if not cluster["result"]:
            return results | {self._leader: Result.from_wire(cluster)}
        self._statuses = cluster["nodes"]
        if cluster["left_out"]:
            self.notes.append(f"{format_names(cluster['left_out'])} is in no wave, and keeps its version.")
        for host, result in results.items():
            status = self._statuses[self._nodes[host]]
            result.changes = [self._describe(host)] if status["old_version"] else []
            result.warnings += status["warnings"]
        return results

    def _describe(self, host: str) -> Change:
        name = self._nodes[host]
        status = self._statuses[name]
        old_version = "partly upgraded" if status["old_version"] == self._version else status["old_version"]
        attributes = {"kubernetes_version": describe_change(old_version, self._version)}
        if status["needs_drain"]:
            attributes["node"] = describe_change("in service", "drained, and then in service again")
        return Recorder(KEY, host, self._operation.dry_run).describe(
            Action.UPDATE, "node", name, attributes, disruptive=True
        )

    def _begin(self) -> None:
        """Take a snapshot, unless an interrupted run has, and note on each controller that work is left."""
        operation = self._operation
        if self._is_marked:
            return
        snapshots_by_version = {entry["version"]: entry["snapshot"] for entry in self._unfinished_upgrades}
        name = snapshots_by_version.get(self._version)
        if not name:
            name = snapshot_names.make_name(_REASON)
            operation.show(format_names(operation.members), f"taking the snapshot {name}")
            operation.require_all(operation.members, "snapshot", name=name, reason=_REASON, dry_run=False)
        self.notes.append(f"The snapshot from before the upgrade is {name}.")
        operation.require_all(
            operation.members, "mark_upgrade", upgrade={"version": self._version, "snapshot": name}
        )
        self._is_marked = True

    def apply(self, hosts: list[str], deadline: Deadline) -> dict[str, Result]:
        """Take a batch through kubeadm, the drain and the kubelet. A host that fails skips the rest."""
        operation = self._operation
        self._begin()
        results = {host: Result() for host in hosts}

        def run_on_hosts(handler: str, line: str) -> None:
            remaining = [host for host in hosts if results[host].ok]
            if remaining:
                operation.show(format_names(remaining), line)
                for host, response in operation.call_all(
                    remaining, handler, **self._arguments(hosts[0])
                ).items():
                    results[host] = Result.combine([results[host], Result.from_wire(response)])

        for host in hosts:
            results[host] = self._call_leader("begin_node_upgrade", host)
        run_on_hosts("upgrade_with_kubeadm", "running kubeadm upgrade")
        for host in hosts:
            if results[host].ok and self._statuses[self._nodes[host]]["needs_drain"]:
                operation.show(host, "draining")
                results[host] = Result.combine([results[host], self._call_leader("drain", host)])
        run_on_hosts("upgrade_kubelet", "restarting the kubelet")
        for host, result in results.items():
            if result.ok:
                result.changes = [self._describe(host)]
            else:
                result.comment += "\nIt is partly upgraded, and the next run goes on with it."
        return results

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> dict[str, Result]:
        """Wait until each node has come back, and uncordon it."""
        results = {}
        for host in hosts:
            is_controller = host in self._operation.controllers
            result = self._call_leader(
                "return_to_service", host, version=self._version, is_controller=is_controller
            )
            result.comment = (
                f"It runs {self._version}." if result.ok else f"It has not come back. {result.comment}"
            )
            results[host] = result
        return results

    def _call_leader(self, handler: str, host: str, **arguments: Any) -> Result:
        call = partial(self._operation.call, self._leader, handler, node=self._nodes[host], **arguments)
        return result_of(lambda: Result.from_wire(call()))

    def finish(self) -> None:
        """Place CoreDNS again, whose Deployment kubeadm has rewritten, and note that no work is left."""
        operation = self._operation
        if self._is_marked or self._unfinished_upgrades:
            with operation.claim(operation.members):
                operation.call(operation.members[0], "step", name="coredns_placed")
                operation.require_all(operation.members, "mark_upgrade", upgrade=None)
