"""The master's part: VMs, their minions, the cluster, its nodes, the wait, and the kubeconfig."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.output import progress
from saltext_estate.core.output.results import Report, Status, describe_change
from saltext_estate.core.runtime import salt_jobs
from saltext_estate.core.runtime.rpc import Response
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves import claims, wave_run
from saltext_estate.core.waves.config import Wave, Waves

from .minion_waiter import MinionWaiter
from .registration import ManagerClient, Registration

_RUNNER = "rancher.provision"
_VMS = 3600  # seconds


def _manager(opts: Mapping[str, Any], given: Any) -> str:
    found = [str(given)] if given else salt_jobs.expand_target(opts, "rancher:url:*", "pillar")
    if len(found) != 1:
        known = f"{', '.join(found)} have" if found else "At its last refresh, no minion had"
        raise InputError(f"{known} pillar rancher. Name the one to use: salt-run {_RUNNER} MINION.")
    return found[0]


def provision(opts: Mapping[str, Any], manager: Any, clusters: Any, accept_keys: Any, test: Any) -> Report:
    dry = validation.parse_argument("test", validation.parse_flag, test)
    accepts = validation.parse_argument("accept_keys", validation.parse_flag, accept_keys)
    ask = ManagerClient(salt_jobs.JobClient(opts), _manager(opts, manager))
    described = ask.run_handler(
        "describe", clusters=validation.parse_argument("clusters", validation.parse_names, clusters)
    )
    if not described["result"]:
        raise InputError(f"{ask.minion}: {described['comment']}")
    results: dict[str, Response] = {}
    held = [f"the cluster {name} of {ask.minion}" for name in described["clusters"] if not dry]
    with (
        progress.progress_reporter(opts, _RUNNER) as tell,
        claims.claim(Path(opts["cachedir"], "estate", "claims"), held, _RUNNER),
    ):
        for name in described["clusters"]:
            results |= _Cluster(opts, ask, name, described, dry, accepts, tell).run()
    failed = [name for name, row in results.items() if row["status"] == "failed"]
    changed = sum(bool(row["changes"]) for row in results.values())
    status: Status = "failed" if failed else "changes" if dry and changed else "ok"
    verb = "would change" if dry else "changed"
    summary = (
        f"{format_count(len(described['clusters']), 'cluster')}; {changed} of {len(results)} rows {verb}"
    )
    if failed:
        summary += f", {len(failed)} failed"
    return Report(status, summary, results, failed)


class _Stop(Exception):
    pass


@dataclass
class _Cluster:
    """Each stage looks before it acts, so a rerun resumes."""

    opts: Mapping[str, Any]
    ask: ManagerClient
    name: str
    described: Response
    dry: bool
    accepts: bool
    tell: progress.ProgressCallback
    _rows: dict[str, Response] = field(default_factory=dict)

    def run(self) -> dict[str, Response]:
        self._own = self.described["clusters"][self.name]
        self._nodes: dict[str, str] = self._own["nodes"]  # their names, by minion
        self._key = f"cluster {self.name}"
        for key in (self._key, *self._nodes):
            self._rows[key] = {"result": True, "status": "unchanged", "comment": "", "changes": {}}
        try:
            self._vms()
            answering = self._minions()
            if self.dry and "changes" in self._own:  # a minion with an earlier release does not say
                self._note(self._key, {"changes": self._own["changes"]})
            else:
                self._stage("cluster")
            self._register(answering)
            if self._nodes:
                self._stage("active", is_moving=any(row["changes"] for row in self._rows.values()))
            if self._own.get("restricted_labels"):
                self._labels()
            if self._own["kubeconfig"]:
                self._stage("kubeconfig")
        except _Stop:
            for row in self._rows.values():
                if row["status"] == "unchanged":
                    row.update(status="waiting", result=None)
        return self._rows

    def _say(self, line: str) -> None:
        if not self.dry:
            self.tell("stage", f"{self.name}: {line}", {"cluster": self.name})

    def _note(self, key: str, answer: Mapping[str, Any], prefix: str = "") -> None:
        row = self._rows[key]
        row["changes"] |= {prefix + what: one for what, one in answer.get("changes", {}).items()}
        if answer.get("result") is False:
            row.update(result=False, status="failed", comment=answer["comment"])
        elif row["changes"]:
            row["status"] = "would change" if self.dry else "changed"

    def _go_on(self) -> None:
        if not all(row["result"] for row in self._rows.values()):
            raise _Stop

    def _stage(self, duty: str, **more: Any) -> None:
        seconds = self.described["timeouts"]["api"] * 6
        if duty == "active":
            seconds += self.described["timeouts"]["active"]
            self._say("waiting until it is active")
        answer = self.ask.run_handler(duty, seconds, cluster=self.name, test=self.dry, **more)
        self._say(f"{duty}: {answer['comment']}")
        self._note(self._key, answer)
        self._go_on()

    def _labels(self) -> None:
        """Set the labels that a kubelet may not register with."""
        timeouts = self.described["timeouts"]
        seconds = timeouts["active"] + timeouts["api"] * (len(self._nodes) + 1)
        self._say("setting the restricted labels")
        answer = self.ask.run_handler("labels", seconds, cluster=self.name, test=self.dry)
        self._note(self._key, answer)
        for minion, node in self._nodes.items():
            self._note(minion, answer.get("nodes", {}).get(node, {}))
        self._go_on()

    def _vms(self) -> None:
        """A node's VM has the node's name."""
        if not (self.described["has_vms"] and self._nodes):
            return
        self._say(f"checking the VMs of {format_count(len(self._nodes), 'node')}")
        data, error = self.ask.call(
            "proxmox_vm.converge", _VMS, names=list(self._nodes.values()), test=self.dry
        )
        if error:
            self._note(self._key, {"result": False, "comment": error})
        for minion, node in self._nodes.items():
            if one := data.get("vms", {}).get(node):
                self._say(f"VM {node}: {one['comment']}")
                self._note(minion, one, "VM ")
        self._go_on()

    def _vouch(self, minion: str) -> tuple[str | None, str]:
        if not (self.accepts and self.described["has_vms"]):
            return None, "it has not been compared with a VM's (accept_keys)"
        data, error = self.ask.call("proxmox_vm.minion_key", 120, name=self._nodes[minion])
        if error == salt_jobs.NO_ANSWER:  # nothing can go on without it, so the keys are not waited for
            self._note(self._key, {"result": False, "comment": f"{self.ask.minion}: {error}"})
            raise _Stop
        reason = (error or data.get("comment") or "").rstrip(".")
        return data.get("key"), f"its VM does not show its own: {reason}"

    def _minions(self) -> list[str]:
        """Those that answer. In a dry run, one whose VM is still to be made or started need not."""
        due = [
            minion
            for minion in self._nodes
            if not (self.dry and {"VM vm", "VM status"} & self._rows[minion]["changes"].keys())
        ]
        roll = MinionWaiter(self.opts, self._vouch, self._say, self.dry)
        silent = roll.call(due, Deadline(0 if self.dry else self.described["timeouts"]["minions"]))
        for minion in roll.accepted:
            self._note(minion, {"changes": {"minion key": describe_change("waiting", "accepted")}})
        for minion, reason in silent.items():
            self._note(minion, {"result": False, "comment": f"No minion answers, as {reason}"})
        self._go_on()
        return [minion for minion in due if not (self.dry and minion in roll.accepted)]

    def _register(self, minions: list[str]) -> None:
        """All at once, since Rancher builds nothing until it has every role."""
        if not minions:
            return
        settings = Waves(
            waves=[Wave(name="nodes", hosts=minions)],
            failure_budget="100%",
            timeout=self.described["timeouts"]["join"] + 120,
        )
        work = Registration(self.ask, self.name, self._own)
        try:
            report = wave_run.run_waves(
                self.opts,
                _RUNNER,
                f"{self.ask.minion} {self.name}",
                settings,
                {"nodes": minions},
                work,
                approve=None,
                test=self.dry,
            )
        except EstateError as err:
            report = Report("failed", str(err), {}, [])
        for minion, row in report.results.items():
            self._note(minion, row)
        if report.status == "failed" and not report.failed:
            self._note(self._key, {"result": False, "comment": report.summary})
        self._go_on()
