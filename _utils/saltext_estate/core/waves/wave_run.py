"""Takes hosts through their waves. Each system supplies the work on the hosts as a ``WaveExecutor``."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote

from saltext_estate.core import hashing
from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import did_you_mean, format_count, format_names
from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.output import progress
from saltext_estate.core.output.results import Report, Status
from saltext_estate.core.runtime import run_history
from saltext_estate.core.waiting import Deadline

from . import claims
from .config import Wave, Waves, share_to_count
from .journal import Journal

log = logging.getLogger(__name__)

_SURVEY_BATCH_SIZE = 200  # limited, since each host asks the master for its pillar
_HEALTH_CHECK_INTERVAL = 15.0  # seconds, during a soak
_RESULT_BY_STATUS = {"failed": False, "changed": True, "unchanged": True}  # None for any other status


class HostSurvey(NamedTuple):
    """What a host needs, found out without changing it."""

    goal: str = ""  # identifies the desired state: it differs whenever that does
    changes: Mapping[str, Any] = {}  # empty if the host is in the desired state, and healthy
    error: str = ""  # fails the host when its batch comes up
    invalid: bool = False  # the error is in the input, so no host is changed
    outside_budget: bool = False  # the error says nothing about the change, so the failure budget ignores it
    warnings: Sequence[str] = ()


class HostResult(NamedTuple):
    """How a change or a health check ended on one host."""

    ok: bool
    comment: str = ""
    changes: Mapping[str, Any] | None = None  # unless None, replaces the host's earlier changes
    warnings: Sequence[str] | None = None  # unless None, replaces the host's earlier warnings


class WaveExecutor(Protocol):
    """Does a system's work on hosts. Each method returns an entry for every host that it is given."""

    def survey(self, hosts: list[str], deadline: Deadline) -> Mapping[str, HostSurvey]:
        """Find out what each host needs, without changing it."""

    def apply(self, hosts: list[str], deadline: Deadline) -> Mapping[str, HostResult]:
        """Change the hosts of one batch."""

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> Mapping[str, HostResult]:
        """Check the health of changed hosts. None is checked again after it fails, or after ``final``."""


def run_waves(
    opts: Mapping[str, Any],
    runner: str,
    scope: str,
    settings: Waves,
    hosts: Mapping[str, list[str]],
    executor: WaveExecutor,
    *,
    approve: Any,
    test: Any,
) -> Report:
    """Preview or execute a ``WaveRun``. ``approve`` and ``test`` are the runner's arguments, unparsed."""
    approved_waves = validation.parse_argument("approve", validation.parse_names, approve)
    dry_run = validation.parse_argument("test", validation.parse_flag, test)
    with progress.progress_reporter(opts, runner) as emit:
        run = WaveRun(runner, scope, Path(opts["cachedir"]), settings, hosts, executor, emit)
        return run.preview() if dry_run else run.execute(approved_waves)


class _StopRun(Exception):
    """Ends a run before its last wave: at a gate, at the deadline, or after too many failures."""

    def __init__(self, status: Status, reason: str) -> None:
        self.status = status
        self.reason = reason


@dataclass
class WaveRun:
    """One run through the waves. Call either ``preview`` or ``execute``, once."""

    runner: str
    scope: str  # tells apart the journals of one runner, such as by pillar id
    cachedir: Path
    settings: Waves
    hosts: Mapping[str, list[str]]  # by the name of their wave
    executor: WaveExecutor
    emit: progress.ProgressCallback
    _results: dict[str, dict[str, Any]] = field(default_factory=dict)
    _surveys: dict[str, HostSurvey] = field(default_factory=dict)
    _failed_hosts: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._waves = dict(zip(self.settings.names, self.settings.waves, strict=True))
        self._deadline = Deadline(self.settings.deadline or float("inf"))
        for wave_name, hosts in self.hosts.items():
            for host in hosts:
                self._results[host] = {"wave": wave_name, "status": "waiting", "comment": "", "changes": {}}

    def preview(self) -> Report:
        """Survey the hosts and report what would change. Nothing is changed, claimed or stored."""
        self._survey_hosts()
        for host, survey in self._surveys.items():
            if survey.error:
                self._record_result(host, HostResult(False, survey.error))
            elif survey.changes:
                self._results[host].update(status="would change", changes=dict(survey.changes))
        if self._failed_hosts:
            return self._build_report("failed", f"{format_names(self._failed_hosts)} cannot be changed")
        gated = [name for name, wave in self._waves.items() if wave.gate and self._hosts_to_change(name)]
        status: Status = "changes" if any(map(self._hosts_to_change, self._waves)) else "ok"
        return self._build_report(status, f"{format_names(gated)} would wait for approval" if gated else "")

    def execute(self, approved_waves: Collection[str]) -> Report:
        """Claim and survey the hosts, and change them wave by wave. An unfinished run is resumed."""
        gated = [name for name, wave in self._waves.items() if wave.gate]
        for name in approved_waves:
            if name not in gated:
                raise InputError(f"approve: {name} is not a wave with a gate.{did_you_mean(name, gated)}")
        folder = self.cachedir / "estate"
        holder = f"{self.runner} for {self.scope}"
        with claims.claim(folder / "claims", [*self._results, f"the journal of {holder}"], holder):
            self._journal = Journal(folder / "runs" / self.runner / quote(self.scope, safe=""))
            self._survey_hosts()
            for host, survey in self._surveys.items():
                if survey.invalid:
                    self._record_result(host, HostResult(False, survey.error))
            if self._failed_hosts:
                return self._build_report("failed", "nothing was changed, because the input has errors")
            self._journal.begin(self.runner)
            report = self._run_all_waves(approved_waves)
            self._journal.add("end", status=report.status, summary=report.summary)
            line = f"{report.status}: {report.summary}"
            self._emit_progress("end", line, status=report.status, failed=report.failed)
            return report

    def _survey_hosts(self) -> None:
        hosts = list(self._results)
        for start in range(0, len(hosts), _SURVEY_BATCH_SIZE):
            batch = hosts[start : start + _SURVEY_BATCH_SIZE]
            self._surveys.update(self.executor.survey(batch, self._new_job_deadline()))
        for host, survey in self._surveys.items():
            self._set_warnings(host, survey.warnings)
            if survey.error:
                log.debug("%s failed its survey%s", host, ", on its input" if survey.invalid else "")
            elif survey.changes:
                log.debug("%s needs %s", host, format_count(len(survey.changes), "change"))
            else:
                log.debug("%s needs no change, and is skipped", host)
                self._results[host]["status"] = "unchanged"

    def _hosts_to_change(self, wave_name: str) -> list[str]:
        return [host for host in self.hosts[wave_name] if self._results[host]["status"] != "unchanged"]

    def _run_all_waves(self, approved_waves: Collection[str]) -> Report:
        self._mark_hosts_changed_earlier()
        verb = "Resuming" if self._journal.earlier_entries else "Starting"
        line = f"{verb} run {self._journal.id} on {format_count(len(self._results), 'host')}"
        log.debug("%s: %s", self.runner, line)
        self._emit_progress("start", line)
        try:
            for name, wave in self._waves.items():
                hosts = self._hosts_to_change(name)
                if not hosts:
                    log.debug("Skipping %s: it has no host to change", name)
                    continue
                self._require_approval(name, wave, name in approved_waves)
                self._run_wave(name, wave, hosts)
        except _StopRun as stop:
            log.debug("The run ends early: %s", stop.reason)
            return self._build_report("failed" if self._failed_hosts else stop.status, stop.reason)
        except EstateError as error:
            log_failure(error)
            return self._build_report("failed", str(error))
        return self._build_report("failed" if self._failed_hosts else "ok", "")

    def _mark_hosts_changed_earlier(self) -> None:
        for entry in self._journal.earlier_entries:
            for host, goal in entry.get("changed", {}).items():
                is_unchanged = self._results.get(host, {}).get("status") == "unchanged"
                if is_unchanged and self._surveys[host].goal == goal:
                    self._results[host]["comment"] = "Changed earlier in this run."

    def _require_approval(self, name: str, wave: Wave, is_approved_now: bool) -> None:
        """
        Stop the run at a wave's gate, unless it is approved.

        An approval lasts through reruns, but only while the wave's hosts and their goals stay the same.
        """
        if not wave.gate:
            return
        goals_digest = hashing.sha256_of_json({host: self._surveys[host].goal for host in self.hosts[name]})
        if is_approved_now:
            log.debug("The gate of %s is approved by this call", name)
            self._journal.add("approved", wave=name, goals=goals_digest)
            return
        if any(entry.get("goals") == goals_digest for entry in self._journal.earlier_entries):
            log.debug("The gate of %s was approved earlier, for the same hosts and goals", name)
            return
        log.debug("The gate of %s has no approval for its present hosts and goals", name)
        hosts = self._hosts_to_change(name)
        for host in hosts:
            changes = dict(self._surveys[host].changes)
            self._results[host].update(status="pending", comment=wave.gate, changes=changes)
        self._journal.add("gate", wave=name, question=wave.gate, hosts=hosts, call=run_history.current_call())
        self._emit_progress("gate", f"{name} waits for approval: {wave.gate}", wave=name)
        raise _StopRun("pending", f"{name} waits for approval: run again with approve={name}")

    def _run_wave(self, name: str, wave: Wave, hosts: list[str]) -> None:
        budget = share_to_count(self.settings.failure_budget, len(self._results))
        batch_size = max(1, share_to_count(wave.batch, len(self.hosts[name])))
        failures_before = len(self._failed_hosts)
        for start in range(0, len(hosts), batch_size):
            if not self._deadline.remaining:
                raise _StopRun("failed", f"stopped at the deadline of {self._deadline.seconds:g} s")
            self._run_batch(name, wave, hosts[start : start + batch_size])
            failure_count = sum(map(self._counts_against_budget, self._failed_hosts))
            log.debug("Failures so far: %d, with a budget of %d", failure_count, budget)
            if failure_count > budget:
                raise _StopRun("failed", f"stopped in {name}, over the failure budget of {budget}")
        if len(self._failed_hosts) - failures_before == len(self.hosts[name]):
            raise _StopRun("failed", f"stopped, because every host of {name} failed")

    def _counts_against_budget(self, failed_host: str) -> bool:
        survey = self._surveys[failed_host]
        return not (survey.error and survey.outside_budget)

    def _run_batch(self, name: str, wave: Wave, hosts: list[str]) -> None:
        log.debug("Starting a batch of %s: %s", name, hosts)
        self._journal.add("batch", wave=name, hosts=hosts)
        self._emit_progress("batch", f"{name}: changing {format_names(hosts)}", wave=name, hosts=hosts)
        survey_errors = {host: self._surveys[host].error for host in hosts}
        ok_hosts = self._record_results(
            "survey", {host: HostResult(not error, error) for host, error in survey_errors.items()}
        )
        for host in ok_hosts:  # this stays their status if the master goes away before they report
            self._results[host]["status"] = "unknown"
        if ok_hosts:
            ok_hosts = self._record_results("change", self.executor.apply(ok_hosts, self._new_job_deadline()))
        ok_hosts = self._soak(ok_hosts, Deadline(wave.soak))
        for host in ok_hosts:
            self._results[host]["status"] = "changed"
        failed_hosts = [host for host in hosts if self._results[host]["status"] == "failed"]
        reached_goals = {host: self._surveys[host].goal for host in ok_hosts}
        self._journal.add("done", changed=reached_goals, failed=failed_hosts)
        for host in hosts:
            result = self._results[host]
            first_line = result["comment"].partition("\n")[0]
            line = f"{name}: {host} {result['status']}. {first_line}"
            self._emit_progress("host", line, host=host, **result)

    def _soak(self, hosts: list[str], soak_end: Deadline) -> list[str]:
        """Check the hosts' health until ``soak_end``, and at least once. Return those that stayed healthy."""
        is_final = False
        while hosts and not is_final:
            Deadline(min(soak_end.remaining, _HEALTH_CHECK_INTERVAL)).sleep()
            is_final = not soak_end.remaining
            health = self.executor.check(hosts, self._new_job_deadline(), is_final)
            hosts = self._record_results("health check", health)
        return hosts

    def _record_results(self, step_name: str, results: Mapping[str, HostResult]) -> list[str]:
        """Record how a step ended on each host, and return the hosts on which it succeeded."""
        for host, result in results.items():
            log.debug("%s %s its %s", host, "passed" if result.ok else "failed", step_name)
            self._record_result(host, result)
        return [host for host, result in results.items() if result.ok]

    def _record_result(self, host: str, result: HostResult) -> None:
        row = self._results[host]
        row["comment"] = result.comment or row["comment"]
        if result.changes is not None:
            row["changes"] = dict(result.changes)
        if result.warnings is not None:
            self._set_warnings(host, result.warnings)
        if not result.ok:
            row["status"] = "failed"
            self._failed_hosts.append(host)

    def _set_warnings(self, host: str, warnings: Sequence[str]) -> None:
        """Replace a host's warnings. As in a state's return, the key is there only if there are any."""
        self._results[host].pop("warnings", None)
        if warnings:
            self._results[host]["warnings"] = list(warnings)

    def _new_job_deadline(self) -> Deadline:
        return Deadline(self.settings.timeout)

    def _emit_progress(self, kind: str, line: str, **data: Any) -> None:
        self.emit(kind, line, {"run": self._journal.id, **data})

    def _build_report(self, status: Status, reason: str) -> Report:
        for row in self._results.values():
            row["result"] = _RESULT_BY_STATUS.get(row["status"])
        host_counts = Counter(row["status"] for row in self._results.values())
        totals = ", ".join(f"{count} {host_status}" for host_status, count in host_counts.items())
        totals = totals or "no hosts"
        return Report(status, f"{totals}; {reason}" if reason else totals, self._results, self._failed_hosts)
