"""A dry run of all selected stages at once."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping

from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.plan.changes import Address, Deferred
from saltext_estate.core.plan.result import Result
from saltext_estate.core.providers.discovery import find_provider
from saltext_estate.core.providers.stage import Stage
from saltext_estate.core.providers.stage_run import StageResults, StageRun
from saltext_estate.core.runtime import forks, salt_jobs
from saltext_estate.estate.pillar_snapshot import PillarSnapshot
from saltext_estate.estate.rows import Row, build_row
from saltext_estate.estate.selection import Selection

log = logging.getLogger(__name__)

EstateResults = dict[str, StageResults]  # by the stage's name

_MAX_PARALLEL_STAGES = 8
_NEW_MINION = "Its machine is yet to be created, so its changes cannot be listed."


def _same_result_for_all(stage: Stage, result: Result) -> StageResults:
    """Return the results of a stage that did not run."""
    return {host: dict.fromkeys(scopes, result) for host, scopes in stage.scopes.items()}


def find_silent_minions(selection: Selection) -> set[str]:
    """
    Ping the minions that a plan will ask, and return those that do not answer.

    A plan then waits for them once, and not in every job. None is pinged while pillar has an error.
    """
    snapshot = selection.snapshot
    minions = {
        minion
        for stage in selection.stages
        for host in stage.hosts
        for minion in find_provider(stage.system).planning_minions(host, snapshot.pillars.get(host, {}))
        if minion in snapshot.accepted_minions
    }
    if not minions or selection.has_pillar_errors():
        return set()
    try:
        return salt_jobs.JobClient(snapshot.opts).find_silent(minions)
    except EstateError as error:  # each job then fails in the same way, in the row of its host
        log_failure(error)
        return set()


def plan_stages(stage_runs: Iterable[StageRun]) -> EstateResults:
    """Execute each dry run in a process of its own."""
    runs_by_name = {run.stage.name: run for run in stage_runs}
    tasks = {name: run.execute for name, run in runs_by_name.items()}
    returned = dict(forks.run_parallel(tasks, _MAX_PARALLEL_STAGES))
    results = {}
    for name, run in runs_by_name.items():
        stage_results = returned[name]
        if stage_results is None:
            failure = Result.failure(f"The process that planned {name} has died.")
            stage_results = _same_result_for_all(run.stage, failure)
        results[name] = stage_results
    return results


def find_new_minions(snapshot: PillarSnapshot, results: EstateResults) -> list[str]:
    """Return the ids that the planned machines will have. A VM's name also stands for an id with a domain."""
    announced = {
        name
        for stage_results in results.values()
        for results_by_scope in stage_results.values()
        for result in results_by_scope.values()
        if result.ok
        for name in result.new_minions
    }
    known_ids = [host for host in snapshot.pillars if {host, host.partition(".")[0]} & announced]
    unknown_ids = announced - {host.partition(".")[0] for host in known_ids}
    return sorted({*known_ids, *unknown_ids} - snapshot.accepted_minions)


def defer_new_minions(stages: Iterable[Stage], results: EstateResults, new_minions: list[str]) -> None:
    """Defer each scope of the new minions, which could not answer."""
    for stage in stages:
        for host in set(new_minions) & set(stage.scopes):
            results_by_scope = results.setdefault(stage.name, {}).setdefault(host, {})
            for scope in stage.scopes[host]:
                if scope not in results_by_scope or not results_by_scope[scope].ok:
                    log.debug("Deferring %s:%s, whose minion is new", stage.system, scope)
                    results_by_scope[scope] = Result(
                        deferred=[Deferred(Address(stage.system, scope), _NEW_MINION)]
                    )


def build_rows(stage: Stage, results: Mapping[str, Mapping[str, Result]], dry_run: bool) -> list[Row]:
    """Return a row for each host of the stage, and for any other that has results."""
    hosts = dict.fromkeys([*stage.hosts, *results])
    return [build_row(stage.system, stage.name, host, results.get(host, {}), dry_run) for host in hosts]
