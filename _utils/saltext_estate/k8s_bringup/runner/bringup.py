"""``salt-run k8s_bringup.run``: bring up the controllers one by one, then join workers in waves."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.errors import InputError
from saltext_estate.core.output import progress
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime import pillar_loader, salt_jobs
from saltext_estate.core.waves import wave_run
from saltext_estate.core.waves.config import Wave
from saltext_estate.k8s_bringup.config import RunSettings

from .executor import BringupExecutor
from .minion_calls import DutyCalls

log = logging.getLogger(__name__)

SETTINGS_KEY = "k8s_bringup:run"
RUNNER_NAME = "k8s_bringup.run"
_CONTROLLER_WAVE = "controller"


def load_settings(opts: Mapping[str, Any], controller: Any, pillar_id: Any) -> RunSettings:
    """Return the runner's settings from pillar. A controller that they do not name gets no workers."""
    owner = str(pillar_id or opts["id"])
    settings = pillar_loader.load_runner_settings(opts, owner, SETTINGS_KEY, RunSettings)
    if settings and controller in (None, *settings.controller_ids):
        return settings
    if not settings and (controller is None or pillar_id):
        raise InputError(
            f"The pillar of {owner} has no {SETTINGS_KEY}. "
            "Give it one, or name the controller as an argument."
        )
    log.debug("The pillar of %s does not name the controller %s, so it has no workers", owner, controller)
    return RunSettings(controller=str(controller))


def arrange_waves(settings: RunSettings, minions: Iterable[str]) -> tuple[RunSettings, dict[str, list[str]]]:
    """Return the settings with the controllers as a first wave of their own, and the hosts of each wave."""
    controller_ids = settings.controller_ids
    if _CONTROLLER_WAVE in settings.names or any(
        set(controller_ids) & set(wave.hosts) for wave in settings.waves
    ):
        raise InputError(
            f"pillar {SETTINGS_KEY}:waves: the controller comes first by itself. Take it out of the waves."
        )
    other_minions = [minion for minion in minions if minion not in controller_ids]
    hosts_by_wave = {_CONTROLLER_WAVE: controller_ids, **settings.assign_hosts(other_minions, SETTINGS_KEY)}
    worker_waves = [
        wave.model_copy(update={"name": name})
        for name, wave in zip(settings.names, settings.waves, strict=True)
    ]
    controller_wave = Wave(name=_CONTROLLER_WAVE, hosts=controller_ids, batch="1")
    return settings.model_copy(update={"waves": [controller_wave, *worker_waves]}), hosts_by_wave


def run(opts: Mapping[str, Any], controller: Any, pillar_id: Any, approve: Any, test: Any) -> Report:
    """Run the controller's wave, and then the waves of workers."""
    declared = load_settings(opts, controller, pillar_id)
    has_all_workers = controller is None or bool(declared.waves)
    settings, hosts_by_wave = arrange_waves(declared, salt_jobs.expand_target(opts, "*", "glob"))
    dry_run = validation.parse_argument("test", validation.parse_flag, test)
    with progress.progress_reporter(opts, RUNNER_NAME) as emit:
        executor = BringupExecutor(DutyCalls(opts), settings, hosts_by_wave, emit, dry_run, has_all_workers)
        return wave_run.run_waves(
            opts,
            RUNNER_NAME,
            settings.controller_ids[0],
            settings,
            hosts_by_wave,
            executor,
            approve=approve,
            test=test,
        )
