"""The master's side of a stage: the rollout for hosts in a wave, and the formula for the others."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from saltext_estate.core.plan.result import Result
from saltext_estate.core.providers.stage import Snapshot, Stage
from saltext_estate.core.providers.stage_run import StageRun
from saltext_estate.core.runtime.rpc import Response
from saltext_estate.core.runtime.salt_jobs import NO_ANSWER
from saltext_estate.core.waiting import Deadline

from .changes import SYSTEM
from .config import Rollout
from .rollout.runner import ROLLOUT_KEY, RUNNER, RolloutExecutor, require_trusted_command


def _assign_hosts(settings: Rollout, snapshot: Snapshot) -> dict[str, list[str]]:
    minions = sorted({*snapshot.accepted_minions, *snapshot.hosts_by_system[SYSTEM]})
    return settings.assign_hosts(minions, ROLLOUT_KEY)


def prepare(stage: Stage, snapshot: Snapshot) -> None:
    """Give the stage the rollout's waves and all of their hosts, if it has any of them."""
    settings = stage.load_settings(snapshot, ROLLOUT_KEY, Rollout)
    if settings and any(map(settings.includes_host, stage.hosts)):
        stage.waves = settings
        wave_hosts = [host for hosts in _assign_hosts(settings, snapshot).values() for host in hosts]
        stage.take_all(snapshot, wave_hosts, ROLLOUT_KEY)


def run(stage_run: StageRun) -> None:
    """Plan or apply the selected hosts."""
    stage = stage_run.stage
    if isinstance(stage.waves, Rollout):
        _run_rollout(stage_run, stage.waves)
    in_no_wave = [host for host in stage.hosts if not (stage.waves and stage.waves.includes_host(host))]
    stage_run.converge_in_one_wave(in_no_wave)


def _run_rollout(stage_run: StageRun, settings: Rollout) -> None:
    """Run the waves with the journal of ``deployd.rollout``, so that either runner resumes the other."""
    stage = stage_run.stage
    waves = _assign_hosts(settings, stage_run.snapshot)
    require_trusted_command(settings, stage.pillar_id, waves)
    # As in deployd.rollout, a glob takes only minions with an accepted key, so no other stops a wave.
    members = stage_run.snapshot.accepted_minions.union(*(wave.hosts for wave in settings.waves))
    no_key = Result.failure(f"{NO_ANSWER} It has no accepted key.")
    for host in stage.hosts:
        if host not in members and settings.includes_host(host):
            stage_run.report({host: {host: no_key}})
    waves = {name: [host for host in hosts if host in members] for name, hosts in waves.items()}

    def call_step(
        hosts: list[str], step: str, deadline: Deadline, arguments: Mapping[str, Any]
    ) -> dict[str, Response]:
        return stage_run.call(hosts, step, deadline, {"wait": deadline.seconds, "given": arguments})

    journal = stage.pillar_id or stage_run.opts["id"]
    executor = RolloutExecutor(call_step, settings, stage_run.dry_run)
    stage_run.run_waves(RUNNER, journal, settings, waves, executor)
