"""Runs a stage's hosts through waves, and checks each against a saved plan before its wave starts."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from saltext_estate.core.output import progress
from saltext_estate.core.plan.result import Result
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves.config import Waves
from saltext_estate.core.waves.wave_run import WaveExecutor, WaveRun

if TYPE_CHECKING:
    from .stage_run import StageRun


class ConvergeExecutor:
    """The ``WaveExecutor`` that runs ``Provider.converge`` on minions, each of which is its own scope."""

    def __init__(self, stage_run: StageRun) -> None:
        self._stage_run = stage_run

    def _converge(self, hosts: list[str], deadline: Deadline, dry_run: bool) -> dict[str, Result]:
        results = self._stage_run.converge({host: [host] for host in hosts}, deadline, dry_run)
        return {host: results[host][host] for host in hosts}

    def survey(self, hosts: list[str], deadline: Deadline) -> dict[str, Result]:
        """Return what would change on each host."""
        return self._converge(hosts, deadline, dry_run=True)

    def apply(self, hosts: list[str], deadline: Deadline) -> dict[str, Result]:
        """Change the hosts."""
        return self._converge(hosts, deadline, dry_run=False)

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> dict[str, Result]:
        """Pass every host, since the work has read back what it changed."""
        return {host: Result() for host in hosts}


class _CheckingExecutor:
    """Wraps an executor, and refuses each host whose survey has changes that the saved plan lacks."""

    def __init__(self, stage_run: StageRun, executor: WaveExecutor) -> None:
        self._stage_run = stage_run
        self._executor = executor
        self.refusals: dict[str, Result] = {}

    def survey(self, hosts: list[str], deadline: Deadline) -> dict[str, Result]:
        surveys = dict(self._executor.survey(hosts, deadline))
        for host, survey in surveys.items():
            checked = self._stage_run.check(host, survey) if survey.ok else survey
            if not checked.unplanned:
                continue
            self.refusals[host] = checked
            if f"{self._stage_run.stage.system}:{host}" in self._stage_run.planned_units.get(host, ()):
                surveys[host] = checked
            else:  # the plan has no work for it, so its wave does not depend on it
                surveys[host] = Result(goal=survey.goal)
        return surveys

    def apply(self, hosts: list[str], deadline: Deadline) -> Mapping[str, Result]:
        results = self._executor.apply(hosts, deadline)
        return {host: self._stage_run.check(host, result, were_made=True) for host, result in results.items()}

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> Mapping[str, Result]:
        return self._executor.check(hosts, deadline, final)


def run(
    stage_run: StageRun,
    runner: str,
    journal: str,
    settings: Waves,
    hosts_by_wave: Mapping[str, list[str]],
    executor: WaveExecutor,
) -> None:
    """Preview or execute the waves, with only the stage's selected hosts, and report each of those."""
    stage = stage_run.stage
    selected = {
        wave: [host for host in hosts if host in stage.scopes] for wave, hosts in hosts_by_wave.items()
    }
    finished_hosts = {
        host for host, results in stage_run.results.items() if host in results and results[host].ok
    }
    finished_counts = {wave: len(finished_hosts.intersection(hosts)) for wave, hosts in hosts_by_wave.items()}
    checking_executor = _CheckingExecutor(stage_run, executor)
    unreported = {host: wave for wave, hosts in selected.items() for host in hosts}
    if not unreported:
        return

    def report(results: Mapping[str, Result]) -> None:
        stage_run.report({host: {host: result} for host, result in results.items()})
        for host in results:
            del unreported[host]

    with progress.progress_reporter(stage_run.opts, runner) as emit:
        cachedir = Path(stage_run.opts["cachedir"])
        wave_run = WaveRun(
            runner, journal, cachedir, settings, selected, checking_executor, emit, report, finished_counts
        )
        summary = wave_run.preview() if stage_run.dry_run else wave_run.execute(stage_run.approved_waves)
    remaining = {}
    for host, wave in unreported.items():
        result = checking_executor.refusals.get(host) or wave_run.result_of(host, summary)
        is_at_gate = result.status == "pending" and not result.unplanned
        if wave in stage.gates and (is_at_gate or (stage_run.dry_run and result.ok and result.has_work)):
            gate = f"{stage.name}/{wave}"
            result.approvals[gate] = f"{stage.gates[wave]}\nTo pass: {stage_run.apply_command} approve={gate}"
        remaining[host] = result
    report(remaining)
