"""One run through the waves. It knows hosts only through ``Work``."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote

from saltext_estate.core import hashing
from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import did_you_mean, format_count, format_names
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.output import progress
from saltext_estate.core.output.progress import ProgressCallback
from saltext_estate.core.output.results import Report, Status
from saltext_estate.core.runtime import run_history
from saltext_estate.core.waiting import Deadline

from . import claims
from .config import Wave, Waves, share_to_count
from .journal import Journal

_SURVEY_AT_ONCE = 200  # each host asks the master for its pillar
_HEALTH_CHECK_INTERVAL = 15.0  # seconds, during a soak


class HostSurvey(NamedTuple):
    """What a host needs, learnt without changing it."""

    goal: str = ""  # differs whenever the host is meant to become something else
    changes: Mapping[str, Any] = {}  # empty if the host is there already, and healthy
    error: str = ""  # fails the host when its turn comes
    invalid: bool = False  # the error is in the input, so no host is touched
    outside_budget: bool = (
        False  # the error says nothing about the change, so it spends none of the failure budget
    )
    warnings: Sequence[str] = ()


class HostResult(NamedTuple):
    ok: bool
    comment: str = ""
    changes: Mapping[str, Any] | None = None  # if given, replaces that of the step before
    warnings: Sequence[str] | None = None  # likewise


class WaveExecutor(Protocol):
    """Each method answers for every host that it is given."""

    def survey(self, hosts: list[str], deadline: Deadline) -> Mapping[str, HostSurvey]: ...

    def apply(self, hosts: list[str], deadline: Deadline) -> Mapping[str, HostResult]: ...

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> Mapping[str, HostResult]:
        """Are they healthy? A host that is not, or that has had its ``final`` check, is not asked again."""


class _Stop(Exception):
    def __init__(self, status: Status, reason: str) -> None:
        self.status, self.reason = status, reason


@dataclass
class WaveRun:
    runner: str
    scope: str  # tells apart the journals of one runner
    cachedir: Path
    settings: Waves
    hosts: Mapping[str, list[str]]  # by the name of their wave
    work: WaveExecutor
    tell: ProgressCallback
    _results: dict[str, dict[str, Any]] = field(default_factory=dict)
    _surveys: dict[str, HostSurvey] = field(default_factory=dict)
    _failed: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._waves = dict(zip(self.settings.names, self.settings.waves, strict=True))
        self._deadline = Deadline(self.settings.deadline or float("inf"))
        for name, hosts in self.hosts.items():
            for host in hosts:
                self._results[host] = {"wave": name, "status": "waiting", "comment": "", "changes": {}}

    def preview(self) -> Report:
        self._survey()
        for host, survey in self._surveys.items():
            if survey.error:
                self._note(host, HostResult(False, survey.error))
            elif survey.changes:
                self._results[host].update(status="would change", changes=dict(survey.changes))
        if self._failed:
            return self._report("failed", f"{format_names(self._failed)} cannot be changed")
        gated = [name for name, wave in self._waves.items() if wave.gate and self._due(name)]
        status: Status = "changes" if any(map(self._due, self._waves)) else "ok"
        return self._report(status, f"{format_names(gated)} would wait for approval" if gated else "")

    def execute(self, approved: Collection[str]) -> Report:
        gates = [name for name, wave in self._waves.items() if wave.gate]
        if unknown := [name for name in approved if name not in gates]:
            raise InputError(
                f"approve: {unknown[0]} is not a wave with a gate.{did_you_mean(unknown[0], gates)}"
            )
        root, holder = self.cachedir / "estate", f"{self.runner} for {self.scope}"
        with claims.claim(root / "claims", [*self._results, f"the journal of {holder}"], holder):
            self._journal = Journal(root / "runs" / self.runner / quote(self.scope, safe=""))
            self._survey()
            for host, survey in self._surveys.items():
                if survey.invalid:
                    self._note(host, HostResult(False, survey.error))
            if self._failed:
                return self._report("failed", "nothing was changed, because the input has errors")
            self._journal.begin(self.runner)
            report = self._go(approved)
            self._journal.add("end", status=report.status, summary=report.summary)
            self._tell(
                "end", f"{report.status}: {report.summary}", status=report.status, failed=report.failed
            )
            return report

    def _survey(self) -> None:
        hosts = list(self._results)
        for start in range(0, len(hosts), _SURVEY_AT_ONCE):
            self._surveys.update(self.work.survey(hosts[start : start + _SURVEY_AT_ONCE], self._timeout()))
        for host, survey in self._surveys.items():
            self._warn(host, survey.warnings)
            if not survey.changes and not survey.error:
                self._results[host]["status"] = "unchanged"

    def _due(self, wave: str) -> list[str]:
        return [host for host in self.hosts[wave] if self._results[host]["status"] != "unchanged"]

    def _go(self, approved: Collection[str]) -> Report:
        self._recall()
        verb = "Resuming" if self._journal.earlier_entries else "Starting"
        self._tell("start", f"{verb} run {self._journal.id} on {format_count(len(self._results), 'host')}")
        try:
            for name, wave in self._waves.items():
                if due := self._due(name):
                    self._pass_gate(name, wave, name in approved)
                    self._wave(name, wave, due)
        except _Stop as stop:
            return self._report("failed" if self._failed else stop.status, stop.reason)
        except EstateError as err:
            return self._report("failed", str(err))
        return self._report("failed" if self._failed else "ok", "")

    def _recall(self) -> None:
        for entry in self._journal.earlier_entries:
            for host, goal in entry.get("changed", {}).items():
                if (
                    self._results.get(host, {}).get("status") == "unchanged"
                    and self._surveys[host].goal == goal
                ):
                    self._results[host]["comment"] = "Changed earlier in this run."

    def _pass_gate(self, name: str, wave: Wave, approved: bool) -> None:
        """An approval lasts through reruns, but only while the wave's hosts and their goals are the same."""
        if not wave.gate:
            return
        token = hashing.sha256_of_json({host: self._surveys[host].goal for host in self.hosts[name]})
        if approved:
            self._journal.add("approved", wave=name, goals=token)
        elif not any(entry.get("goals") == token for entry in self._journal.earlier_entries):
            for host in self._due(name):
                changes = dict(self._surveys[host].changes)
                self._results[host].update(status="pending", comment=wave.gate, changes=changes)
            self._journal.add(
                "gate", wave=name, question=wave.gate, hosts=self._due(name), call=run_history.current_call()
            )
            self._tell("gate", f"{name} waits for approval: {wave.gate}", wave=name)
            raise _Stop("pending", f"{name} waits for approval: run again with approve={name}")

    def _wave(self, name: str, wave: Wave, due: list[str]) -> None:
        budget = share_to_count(self.settings.failure_budget, len(self._results))
        size, failed_before = max(1, share_to_count(wave.batch, len(self.hosts[name]))), len(self._failed)
        for start in range(0, len(due), size):
            if not self._deadline.remaining:
                raise _Stop("failed", f"stopped at the deadline of {self._deadline.seconds:g} s")
            self._batch(name, wave, due[start : start + size])
            spared = [
                host
                for host in self._failed
                if self._surveys[host].error and self._surveys[host].outside_budget
            ]
            if len(self._failed) - len(spared) > budget:
                raise _Stop("failed", f"stopped in {name}, over the failure budget of {budget}")
        if len(self._failed) - failed_before == len(self.hosts[name]):
            raise _Stop("failed", f"stopped, because every host of {name} failed")

    def _batch(self, name: str, wave: Wave, hosts: list[str]) -> None:
        self._journal.add("batch", wave=name, hosts=hosts)
        self._tell("batch", f"{name}: changing {format_names(hosts)}", wave=name, hosts=hosts)
        sound = self._sift(
            {host: HostResult(not (error := self._surveys[host].error), error) for host in hosts}
        )
        for host in sound:  # stands if the master goes away before they report
            self._results[host].update(status="unknown")
        sound = self._sift(self.work.apply(sound, self._timeout())) if sound else []
        soak, final = Deadline(wave.soak), False
        while sound and not final:
            Deadline(min(soak.remaining, _HEALTH_CHECK_INTERVAL)).sleep()
            final = not soak.remaining
            sound = self._sift(self.work.check(sound, self._timeout(), final))
        for host in sound:
            self._results[host]["status"] = "changed"
        failed = [host for host in hosts if self._results[host]["status"] == "failed"]
        self._journal.add("done", changed={host: self._surveys[host].goal for host in sound}, failed=failed)
        for host in hosts:
            result = self._results[host]
            first_line = result["comment"].partition("\n")[0]
            self._tell("host", f"{name}: {host} {result['status']}. {first_line}", host=host, **result)

    def _sift(self, steps: Mapping[str, HostResult]) -> list[str]:
        for host, step in steps.items():
            self._note(host, step)
        return [host for host, step in steps.items() if step.ok]

    def _note(self, host: str, step: HostResult) -> None:
        result = self._results[host]
        result["comment"] = step.comment or result["comment"]
        if step.changes is not None:
            result["changes"] = dict(step.changes)
        if step.warnings is not None:
            self._warn(host, step.warnings)
        if not step.ok:
            result["status"] = "failed"
            self._failed.append(host)

    def _warn(self, host: str, warnings: Sequence[str]) -> None:
        """As in a state's return, the key is there only if there are any."""
        self._results[host].pop("warnings", None)
        if warnings:
            self._results[host]["warnings"] = list(warnings)

    def _timeout(self) -> Deadline:
        return Deadline(self.settings.timeout)

    def _tell(self, what: str, line: str, **data: Any) -> None:
        self.tell(what, line, {"run": self._journal.id, **data})

    def _report(self, status: Status, reason: str) -> Report:
        totals: dict[str, int] = {}
        for result in self._results.values():
            result["result"] = {"failed": False, "changed": True, "unchanged": True}.get(result["status"])
            totals[result["status"]] = totals.get(result["status"], 0) + 1
        tally = ", ".join(f"{number} {word}" for word, number in totals.items()) or "no hosts"
        return Report(status, f"{tally}; {reason}" if reason else tally, self._results, self._failed)


# Starts a run from a runner's arguments.


def run_waves(
    opts: Mapping[str, Any],
    runner: str,
    scope: str,
    settings: Waves,
    hosts: Mapping[str, list[str]],
    work: WaveExecutor,
    *,
    approve: Any,
    test: Any,
) -> Report:
    approved, dry = (
        validation.parse_argument("approve", validation.parse_names, approve),
        validation.parse_argument("test", validation.parse_flag, test),
    )
    with progress.progress_reporter(opts, runner) as tell:
        waves = WaveRun(runner, scope, Path(opts["cachedir"]), settings, hosts, work, tell)
        return waves.preview() if dry else waves.execute(approved)
