"""A stage of ``estate``: the cluster of ``k8s_bringup:run`` in its waves, and other hosts by the formula."""

from __future__ import annotations

from collections.abc import Collection

from saltext_estate.core.output import progress
from saltext_estate.core.plan.result import Result
from saltext_estate.core.providers.stage import Snapshot, Stage
from saltext_estate.core.providers.stage_run import StageRun
from saltext_estate.core.waiting import Deadline
from saltext_estate.k8s_bringup.config import RunSettings

from .bringup import RUNNER_NAME, SETTINGS_KEY, arrange_waves
from .executor import BringupExecutor, worker_result
from .minion_calls import StageCalls


def _known_minions(stage: Stage, snapshot: Snapshot) -> list[str]:
    """
    Return the ids that the waves' globs can match, whatever targets have left in the stage.

    A planned worker without pillar of its own stays among them if its key is deleted, so that it gets a row.
    """
    declared_hosts = snapshot.hosts_by_system[stage.system]
    planned_hosts = snapshot.planned_hosts.get(stage.system, ())
    return sorted({*snapshot.accepted_minions, *declared_hosts, *planned_hosts, *stage.hosts})


def prepare(stage: Stage, snapshot: Snapshot) -> None:
    """Give the stage the waves of ``k8s_bringup:run`` and all their hosts, if it has any of those."""
    settings = stage.load_settings(snapshot, SETTINGS_KEY, RunSettings)
    if settings and any(
        host in settings.controller_ids or settings.includes_host(host) for host in stage.hosts
    ):
        _, hosts_by_wave = arrange_waves(settings, _known_minions(stage, snapshot))
        stage.waves = settings
        stage.take_all(snapshot, [host for hosts in hosts_by_wave.values() for host in hosts], SETTINGS_KEY)


def run_stage(run: StageRun) -> None:
    """Plan or apply the selected hosts."""
    stage = run.stage
    members: set[str] = set()
    if isinstance(stage.waves, RunSettings):
        settings, hosts_by_wave = arrange_waves(stage.waves, _known_minions(stage, run.snapshot))
        members.update(*hosts_by_wave.values())
        with progress.progress_reporter(run.opts, RUNNER_NAME) as emit:
            executor = BringupExecutor(StageCalls(run), settings, hosts_by_wave, emit, run.dry_run)
            run.run_waves(RUNNER_NAME, settings.controller_ids[0], settings, hosts_by_wave, executor)
    run.converge_in_one_wave([host for host in stage.hosts if host not in members])


def forget_nodes(run: StageRun, patterns: Collection[str]) -> None:
    """Have the controller forget the matching nodes of the selected workers, and report those."""
    settings = run.stage.waves
    if not isinstance(settings, RunSettings):
        return
    controllers = settings.controller_ids
    workers = [host for host in run.stage.hosts if host not in controllers and settings.includes_host(host)]
    if workers:
        arguments = {"workers": workers, "patterns": list(patterns), "dry_run": run.dry_run}
        responses = run.call(controllers, "forget_nodes", Deadline(settings.timeout), arguments)
        for worker in workers:
            results = [worker_result(response, worker) for response in responses.values()]
            run.report({worker: {worker: Result.combine([run.results[worker][worker], *results])}})
