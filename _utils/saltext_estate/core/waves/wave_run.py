"""Takes hosts through their waves. Each system supplies the work on the hosts as a ``WaveExecutor``."""

from __future__ import annotations

import dataclasses
import logging
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote

from saltext_estate.core import hashing
from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import did_you_mean, format_count, format_names
from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.output import change_log, progress
from saltext_estate.core.output.results import Report, Status
from saltext_estate.core.plan.changes import to_salt_changes
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime import run_history
from saltext_estate.core.waiting import Deadline

from . import claims
from .config import Wave, Waves, share_to_count
from .journal import Journal

log = logging.getLogger(__name__)

_SURVEY_BATCH_SIZE = 200  # limited, since each host asks the master for its pillar
_HEALTH_CHECK_INTERVAL = 15.0  # seconds, during a soak
_RESULT_BY_STATUS = {"failed": False, "changed": True, "unchanged": True}  # None for any other status


class WaveExecutor(Protocol):
    """Does a system's work on hosts. Each method returns an entry for every host that it is given."""

    def survey(self, hosts: list[str], deadline: Deadline) -> Mapping[str, Result]:
        """Find out what each host needs, and its ``goal``. A healthy host at its goal has no work."""

    def apply(self, hosts: list[str], deadline: Deadline) -> Mapping[str, Result]:
        """Change the hosts of one batch."""

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> Mapping[str, Result]:
        """
        Check the health of changed hosts. None is checked again after it fails, or after ``final``.

        A result's changes are added to those that ``apply`` has reported.
        """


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


def _log_key(host: str) -> str:
    return f"the batch of {host}"


def _log_changes(outcome: str, results: Mapping[str, Result]) -> None:
    changes = {_log_key(host): change_log.from_changes(result.changes) for host, result in results.items()}
    change_log.append(outcome, changes)


def _log_results(results: Mapping[str, Result], earlier_results: Mapping[str, Result]) -> None:
    """Log the hosts' changes for ``estate.history``. A rollback undoes those in ``earlier_results``."""
    change_log.append_results({_log_key(host): result for host, result in results.items()})
    undone = {host: earlier_results[host] for host, result in results.items() if result.rolled_back}
    _log_changes(change_log.ROLLED_BACK, undone)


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
    on_changed: Callable[[Mapping[str, Result]], None] = lambda results: None  # gets each batch's successes
    # For each wave, the number of further hosts that an earlier attempt has finished. Shares count them too.
    finished_counts: Mapping[str, int] = field(default_factory=dict)
    _statuses: dict[str, str] = field(default_factory=dict)  # as in the report's rows
    _results: dict[str, Result] = field(default_factory=dict)
    _surveys: dict[str, Result] = field(default_factory=dict)
    _failed_hosts: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._waves = dict(zip(self.settings.names, self.settings.waves, strict=True))
        self._deadline = Deadline(self.settings.deadline or float("inf"))
        self._wave_by_host = {host: name for name, hosts in self.hosts.items() for host in hosts}
        for host in self._wave_by_host:
            self._statuses[host] = "waiting"
            self._results[host] = Result()

    def preview(self) -> Report:
        """Survey the hosts and report what would change. Nothing is changed, claimed or stored."""
        self._survey_hosts()
        for host, survey in self._surveys.items():
            if not survey.ok:
                self._fail_on_survey(host)
            elif survey.has_work:
                self._statuses[host] = "would change"
                self._results[host] = dataclasses.replace(survey, comment="")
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
                    self._fail_on_survey(host)
            if self._failed_hosts:
                return self._build_report("failed", "nothing was changed, because the input has errors")
            self._journal.begin(self.runner)
            report = self._run_all_waves(approved_waves)
            self._journal.add("end", status=report.status, summary=report.summary)
            line = f"{report.status}: {report.summary}"
            self._emit_progress("end", line, status=report.status, failed=report.failed)
            return report

    def result_of(self, host: str, report: Report) -> Result:
        """Return a host's typed result, after the call that returned ``report``."""
        result = self._results[host]
        status = self._statuses[host]
        if status == "pending":  # its changes have not been made
            return Result(warnings=result.warnings, status="pending")
        if status == "unknown" or (status == "waiting" and report.status == "failed" and not report.failed):
            return dataclasses.replace(result, status="failed", comment=report.summary)
        if status == "waiting":
            return dataclasses.replace(result, status="waiting", comment="Its wave was not reached.")
        return result

    def _survey_hosts(self) -> None:
        hosts = list(self._results)
        for start in range(0, len(hosts), _SURVEY_BATCH_SIZE):
            batch = hosts[start : start + _SURVEY_BATCH_SIZE]
            self._surveys.update(self.executor.survey(batch, self._new_job_deadline()))
        for host, survey in self._surveys.items():
            self._results[host].warnings = list(survey.warnings)
            if not survey.ok:
                log.debug("%s failed its survey%s", host, ", on its input" if survey.invalid else "")
            elif survey.has_work:
                log.debug("%s needs %s", host, format_count(len(survey.changes), "change"))
            else:
                log.debug("%s needs no change, and is skipped", host)
                self._statuses[host] = "unchanged"

    def _hosts_to_change(self, wave_name: str) -> list[str]:
        return [host for host in self.hosts[wave_name] if self._statuses[host] != "unchanged"]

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
                if self._statuses.get(host) == "unchanged" and self._surveys[host].goal == goal:
                    self._results[host].comment = "Changed earlier in this run."

    def _require_approval(self, name: str, wave: Wave, is_approved_now: bool) -> None:
        """
        Stop the run at a wave's gate, unless it is approved.

        An approval lasts through reruns, but only while the wave gains no host, and no host's goal changes.
        """
        if not wave.gate:
            return
        goals = {host: self._surveys[host].goal for host in self.hosts[name]}
        goals_digest = hashing.sha256_of_json(goals)
        if is_approved_now:
            log.debug("The gate of %s is approved by this call", name)
            approver = run_history.current_user()
            self._journal.add("approved", wave=name, by=approver, goals=goals_digest, goal_by_host=goals)
            run_history.record_approval(f"gate {name}", approver)
            return
        for entry in reversed(self._journal.earlier_entries):
            covers_goals = (
                entry.get("wave") == name and goals.items() <= entry.get("goal_by_host", {}).items()
            )
            if covers_goals or entry.get("goals") == goals_digest:
                log.debug("The gate of %s was approved earlier, for the same hosts and goals", name)
                run_history.record_approval(f"gate {name}", entry.get("by"))
                return
        log.debug("The gate of %s has no approval for its present hosts and goals", name)
        hosts = self._hosts_to_change(name)
        for host in hosts:
            self._statuses[host] = "pending"
            self._results[host].comment = wave.gate
            self._results[host].changes = list(self._surveys[host].changes)
        self._journal.add("gate", wave=name, question=wave.gate, hosts=hosts, call=run_history.current_call())
        self._emit_progress("gate", f"{name} waits for approval: {wave.gate}", wave=name)
        raise _StopRun("pending", f"{name} waits for approval: run again with approve={name}")

    def _run_wave(self, name: str, wave: Wave, hosts: list[str]) -> None:
        run_size = len(self._results) + sum(self.finished_counts.values())
        wave_size = len(self.hosts[name]) + self.finished_counts.get(name, 0)
        budget = share_to_count(self.settings.failure_budget, run_size)
        batch_size = max(1, share_to_count(wave.batch, wave_size))
        failures_before = len(self._failed_hosts)
        for start in range(0, len(hosts), batch_size):
            if not self._deadline.remaining:
                raise _StopRun("failed", f"stopped at the deadline of {self._deadline.seconds:g} s")
            self._run_batch(name, wave, hosts[start : start + batch_size])
            failure_count = sum(map(self._counts_against_budget, self._failed_hosts))
            log.debug("Failures so far: %d, with a budget of %d", failure_count, budget)
            if failure_count > budget:
                raise _StopRun("failed", f"stopped in {name}, over the failure budget of {budget}")
        if len(self._failed_hosts) - failures_before == wave_size:
            raise _StopRun("failed", f"stopped, because every host of {name} failed")

    def _counts_against_budget(self, failed_host: str) -> bool:
        result = self._results[failed_host]
        is_refused_untouched = bool(result.unplanned) and not result.changes
        return not (result.outside_budget or is_refused_untouched)

    def _run_batch(self, name: str, wave: Wave, hosts: list[str]) -> None:
        log.debug("Starting a batch of %s: %s", name, hosts)
        self._journal.add("batch", wave=name, hosts=hosts)
        self._emit_progress("batch", f"{name}: changing {format_names(hosts)}", wave=name, hosts=hosts)
        ok_hosts = [host for host in hosts if self._surveys[host].ok]
        for host in hosts:
            if self._surveys[host].ok:
                self._statuses[host] = "unknown"  # this stays if the master goes away before the host reports
            else:
                self._fail_on_survey(host)
        if ok_hosts:
            _log_changes(change_log.UNCONFIRMED, {host: self._surveys[host] for host in ok_hosts})
            ok_hosts = self._record_changes(self.executor.apply(ok_hosts, self._new_job_deadline()))
        ok_hosts = self._soak(ok_hosts, Deadline(wave.soak))
        for host in ok_hosts:
            self._statuses[host] = "changed"
        failed_hosts = [host for host in hosts if self._statuses[host] == "failed"]
        reached_goals = {host: self._surveys[host].goal for host in ok_hosts}
        self._journal.add("done", changed=reached_goals, failed=failed_hosts)
        self.on_changed({host: self._results[host] for host in ok_hosts})
        for host in hosts:
            row = self._build_row(host)
            first_line = row["comment"].partition("\n")[0]
            self._emit_progress("host", f"{name}: {host} {row['status']}. {first_line}", host=host, **row)

    def _soak(self, hosts: list[str], soak_end: Deadline) -> list[str]:
        """Check the hosts' health until ``soak_end``, and at least once. Return those that stayed healthy."""
        is_final = False
        while hosts and not is_final:
            Deadline(min(soak_end.remaining, _HEALTH_CHECK_INTERVAL)).sleep()
            is_final = not soak_end.remaining
            health = self.executor.check(hosts, self._new_job_deadline(), is_final)
            hosts = self._record_health(health)
        return hosts

    def _fail_on_survey(self, host: str) -> None:
        self._store(host, dataclasses.replace(self._surveys[host], changes=[], deferred=[]))

    def _record_changes(self, results: Mapping[str, Result]) -> list[str]:
        """Record how the change ended on each host, and return the hosts on which it succeeded."""
        _log_results(results, self._surveys)
        for host, result in results.items():
            log.debug("%s %s its change", host, "passed" if result.ok else "failed")
            warnings = result.warnings if result.ok else result.warnings or self._results[host].warnings
            self._store(host, dataclasses.replace(result, warnings=warnings, outside_budget=False))
        return [host for host, result in results.items() if result.ok]

    def _record_health(self, results: Mapping[str, Result]) -> list[str]:
        """Add a health check's result to each host's, and return the hosts that are healthy."""
        eventful = {host: health for host, health in results.items() if health.changes or health.rolled_back}
        _log_results(eventful, self._results)
        for host, health in results.items():
            log.debug("%s %s its health check", host, "passed" if health.ok else "failed")
            combined = Result.combine([self._results[host], health])
            combined.comment = health.comment or self._results[host].comment
            if health.rolled_back:
                combined.changes = []
            self._store(host, combined)
        return [host for host, health in results.items() if health.ok]

    def _store(self, host: str, result: Result) -> None:
        self._results[host] = result
        if not result.ok:
            self._statuses[host] = "failed"
            self._failed_hosts.append(host)

    def _build_row(self, host: str) -> dict[str, Any]:
        """Return a host's row. As in a state's return, it has ``warnings`` only if there are any."""
        result = self._results[host]
        row = {
            "wave": self._wave_by_host[host],
            "status": self._statuses[host],
            "comment": result.comment,
            "changes": to_salt_changes(result.changes),
        }
        return {**row, "warnings": result.warnings} if result.warnings else row

    def _new_job_deadline(self) -> Deadline:
        return Deadline(self.settings.timeout)

    def _emit_progress(self, kind: str, line: str, **data: Any) -> None:
        self.emit(kind, line, {"run": self._journal.id, **data})

    def _build_report(self, status: Status, reason: str) -> Report:
        rows = {
            host: {**self._build_row(host), "result": _RESULT_BY_STATUS.get(host_status)}
            for host, host_status in self._statuses.items()
        }
        host_counts = Counter(self._statuses.values())
        totals = ", ".join(f"{count} {host_status}" for host_status, count in host_counts.items())
        totals = totals or "no hosts"
        return Report(status, f"{totals}; {reason}" if reason else totals, rows, self._failed_hosts)
