"""Run a fleet's tasks in waves, with the wave mechanism that all runners share."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Iterable, Mapping
from typing import Any

from saltext_estate.core import hashing
from saltext_estate.core.config import validation
from saltext_estate.core.output.results import Report
from saltext_estate.core.plan.result import Result
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves import wave_run
from saltext_estate.core.waves.config import CATCH_ALL, Wave, Waves, parse_share

from .dispatch import Fleet, check_login
from .tasks import Task, read_result

log = logging.getLogger(__name__)

_SCOPE_LENGTH_LIMIT = 60  # a longer target is replaced by its digest in the name of the journal


class TaskExecutor:
    """
    A WaveExecutor that runs one task to survey devices and one to change them. Its health check is a login.

    Both tasks return what ``to_task_return`` does.
    """

    def __init__(self, fleet: Fleet, survey_task: Task, apply_task: Task) -> None:
        self.fleet = fleet
        self._survey_task = survey_task
        self._apply_task = apply_task

    def _run_task(self, task: Task, hosts: list[str], deadline: Deadline) -> dict[str, Result]:
        """Run a task on these devices. Each gets the deadline's full time, since it may wait for a thread."""
        replies = self.fleet.run_task(task, hosts, seconds=deadline.seconds)
        return {host: read_result(reply) for host, reply in replies.items()}

    def survey(self, hosts: list[str], deadline: Deadline) -> Mapping[str, Result]:
        """Return what would change on each device."""
        return to_surveys(self.fleet, self._run_task(self._survey_task, hosts, deadline))

    def apply(self, hosts: list[str], deadline: Deadline) -> Mapping[str, Result]:
        """Change one batch of devices."""
        return self._run_task(self._apply_task, hosts, deadline)

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> Mapping[str, Result]:
        """Check that each device still accepts a login."""
        return self._run_task(check_login, hosts, deadline)


def to_surveys(fleet: Fleet, previews: Mapping[str, Result]) -> dict[str, Result]:
    """Return the results of dry runs with their goals. A failure among them uses no ``failure_budget``."""
    return {
        host: dataclasses.replace(
            preview,
            comment="" if preview.ok else preview.comment,
            goal=_digest_goal(fleet, host),
            outside_budget=True,
            invalid=False,
        )
        for host, preview in previews.items()
    }


def _digest_goal(fleet: Fleet, device_id: str) -> str:
    """
    Return a digest of the device's desired state, by which a rerun tells whether it may resume.

    It has no key, so it must stay on the master. Journals store it, so the empty mapping must remain.
    """
    desired_state: list[Any] = [fleet.get_pillar(device_id).get("nodegrid"), {}]
    return hashing.sha256_of_json(desired_state, sort_keys=False)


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
    settings, hosts_by_wave = assign_waves(fleet, settings, operation)
    journal = journal_name(fleet)
    report = wave_run.run_waves(
        fleet.opts, fleet.runner, journal, settings, hosts_by_wave, executor, approve=approve, test=test
    )
    return fleet.annotate_summary(report)


def assign_waves(
    fleet: Fleet, settings: Waves, operation: str, other_ids: Iterable[str] = ()
) -> tuple[Waves, dict[str, list[str]]]:
    """
    Return the waves, with a last one for any targeted device that is in none, and the devices of each.

    ``other_ids`` are devices that the waves may name although the catalog cannot list them.
    """
    if not all(map(settings.includes_host, fleet.device_ids)):
        log.debug("Adding the wave 'others' for the targeted devices that are in no wave")
        last_wave = Wave(name="others", hosts=[CATCH_ALL], batch=settings.waves[-1].batch)
        settings = settings.model_copy(update={"waves": [*settings.waves, last_wave]})
    # The waves may name devices outside this run's target, so assign every known id and then filter.
    all_ids = dict.fromkeys([*fleet.catalog.candidate_ids, *fleet.device_ids, *other_ids])
    targeted_ids = set(fleet.device_ids)
    hosts_by_wave = {
        wave_name: [host for host in hosts if host in targeted_ids]
        for wave_name, hosts in settings.assign_hosts(all_ids, f"nodegrid:fleet:{operation}").items()
    }
    return settings, hosts_by_wave


def journal_name(fleet: Fleet) -> str:
    """Return the name under which the runs for the fleet's target are journalled."""
    return fleet.target if len(fleet.target) < _SCOPE_LENGTH_LIMIT else hashing.sha256_hex(fleet.target)
