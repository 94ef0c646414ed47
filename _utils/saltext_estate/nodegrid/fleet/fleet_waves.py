"""Run a fleet's tasks in waves, with the wave mechanism that all runners share."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

from saltext_estate.core import hashing
from saltext_estate.core.config import validation
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves import wave_run
from saltext_estate.core.waves.config import CATCH_ALL, Wave, Waves, parse_share
from saltext_estate.core.waves.wave_run import HostResult, HostSurvey

from .dispatch import Fleet, check_login
from .tasks import Task

log = logging.getLogger(__name__)

_SCOPE_LENGTH_LIMIT = 60  # a longer target is replaced by its digest in the name of the journal


class TaskExecutor:
    """
    A WaveExecutor that runs one task to survey devices and one to change them. Its health check is a login.

    Both tasks may return ``changes``, ``comment`` and ``warnings``.
    """

    def __init__(self, fleet: Fleet, survey_task: Task, apply_task: Task) -> None:
        self.fleet = fleet
        self._survey_task = survey_task
        self._apply_task = apply_task

    def run_task(self, task: Task, hosts: list[str], deadline: Deadline) -> dict[str, Reply]:
        """Run a task on these devices. Each gets the deadline's full time, since it may wait for a thread."""
        return self.fleet.run_task(task, hosts, seconds=deadline.seconds)

    def _digest_goal(self, device_id: str) -> str:
        """Return a digest of the device's desired state, by which a rerun tells whether it may resume."""
        # Journals store this digest, so the empty mapping must remain part of its input.
        desired_state: list[Any] = [self.fleet.get_pillar(device_id).get("nodegrid"), {}]
        return hashing.sha256_of_json(desired_state, sort_keys=False)

    def survey(self, hosts: list[str], deadline: Deadline) -> Mapping[str, HostSurvey]:
        """Return what would change on each device. A failure here does not use ``failure_budget``."""
        return {
            host: HostSurvey(
                self._digest_goal(host),
                data.get("changes", {}),
                error,
                outside_budget=True,
                warnings=data.get("warnings", ()),
            )
            for host, (data, error) in self.run_task(self._survey_task, hosts, deadline).items()
        }

    def apply(self, hosts: list[str], deadline: Deadline) -> Mapping[str, HostResult]:
        """Change one batch of devices."""
        return _to_host_results(self.run_task(self._apply_task, hosts, deadline))

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> Mapping[str, HostResult]:
        """Check that each device still accepts a login."""
        return _to_host_results(self.run_task(check_login, hosts, deadline))


def _to_host_results(replies: Mapping[str, Reply]) -> dict[str, HostResult]:
    return {
        host: HostResult(
            not error, error or data.get("comment", ""), data.get("changes"), data.get("warnings")
        )
        for host, (data, error) in replies.items()
    }


def single_wave(batch: str) -> Waves:
    """Return settings for one wave of all devices, in batches of this size."""
    return Waves(waves=[Wave(name="all", hosts=[CATCH_ALL], batch=batch)])


def run_in_waves(
    executor: TaskExecutor, operation: str, default_settings: Waves, *, batch: Any, approve: Any, test: Any
) -> Report:
    """Run the waves of pillar ``nodegrid:fleet:<operation>``. Targeted devices that are in none go last."""
    fleet = executor.fleet
    settings: Waves = getattr(fleet.settings, operation, None) or default_settings
    fleet.require_valid_pillar()
    if batch is not None:
        batch_size = validation.parse_argument("batch", parse_share, batch)
        resized_waves = [wave.model_copy(update={"batch": batch_size}) for wave in settings.waves]
        settings = settings.model_copy(update={"waves": resized_waves})
    if not all(map(settings.includes_host, fleet.device_ids)):
        log.debug("Adding the wave 'others' for the targeted devices that are in no wave")
        last_wave = Wave(name="others", hosts=[CATCH_ALL], batch=settings.waves[-1].batch)
        settings = settings.model_copy(update={"waves": [*settings.waves, last_wave]})
    # The waves may name devices outside this run's target, so assign every known id and then filter.
    all_ids = dict.fromkeys([*fleet.catalog.candidate_ids, *fleet.device_ids])
    targeted_ids = set(fleet.device_ids)
    hosts_by_wave = {
        wave_name: [host for host in hosts if host in targeted_ids]
        for wave_name, hosts in settings.assign_hosts(all_ids, f"nodegrid:fleet:{operation}").items()
    }
    scope = fleet.target if len(fleet.target) < _SCOPE_LENGTH_LIMIT else hashing.sha256_hex(fleet.target)
    report = wave_run.run_waves(
        fleet.opts, fleet.runner, scope, settings, hosts_by_wave, executor, approve=approve, test=test
    )
    return fleet.annotate_summary(report)
