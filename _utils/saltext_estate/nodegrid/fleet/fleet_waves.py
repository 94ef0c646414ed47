"""Takes a fleet through waves, with a task for each step."""

from __future__ import annotations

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


class TaskExecutor:
    """Each task may return ``changes``, ``comment`` and ``warnings``. All but ``greet`` get ``arguments``."""

    def __init__(
        self, fleet: Fleet, survey: Task, apply: Task, check: Task = check_login, **arguments: Any
    ) -> None:
        self.fleet, self._arguments = fleet, arguments
        self._survey, self._apply, self._check = survey, apply, check

    def run_task(self, task: Task, hosts: list[str], deadline: Deadline) -> dict[str, Reply]:
        arguments = {} if task is check_login else self._arguments
        return self.fleet.run_task(task, hosts, seconds=deadline.seconds, **arguments)

    def _goal(self, device: str) -> str:
        declared = [self.fleet.get_pillar(device).get("nodegrid"), self._arguments]
        return hashing.sha256_of_json(declared, sort_keys=False)

    def survey(self, hosts: list[str], deadline: Deadline) -> Mapping[str, HostSurvey]:
        return {
            host: HostSurvey(
                self._goal(host),
                data.get("changes", {}),
                error,
                outside_budget=True,
                warnings=data.get("warnings", ()),
            )
            for host, (data, error) in self.run_task(self._survey, hosts, deadline).items()
        }

    def apply(self, hosts: list[str], deadline: Deadline) -> Mapping[str, HostResult]:
        return _steps(self.run_task(self._apply, hosts, deadline))

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> Mapping[str, HostResult]:
        return _steps(self.run_task(self._check, hosts, deadline))


def _steps(replies: Mapping[str, Reply]) -> dict[str, HostResult]:
    return {
        host: HostResult(
            not error, error or data.get("comment", ""), data.get("changes"), data.get("warnings")
        )
        for host, (data, error) in replies.items()
    }


def single_wave(batch: str, **limits: Any) -> Waves:
    return Waves(waves=[Wave(name="all", hosts=[CATCH_ALL], batch=batch)], **limits)


def run_in_waves(
    steps: TaskExecutor, name: str, default: Waves, *, batch: Any, approve: Any, test: Any
) -> Report:
    """In the waves of ``nodegrid:fleet:<name>``. Targeted devices that no wave takes come last."""
    fleet, key = steps.fleet, f"nodegrid:fleet:{name}"
    settings: Waves = getattr(fleet.settings, name, None) or default
    fleet.require_valid_pillar()
    if batch is not None:
        size = {"batch": validation.parse_argument("batch", parse_share, batch)}
        settings = settings.model_copy(
            update={"waves": [one.model_copy(update=size) for one in settings.waves]}
        )
    if not all(map(settings.includes_host, fleet.device_ids)):
        rest = Wave(name="others", hosts=[CATCH_ALL], batch=settings.waves[-1].batch)
        settings = settings.model_copy(update={"waves": [*settings.waves, rest]})
    targeted = set(fleet.device_ids)
    hosts = {
        name: [host for host in hosts if host in targeted]
        for name, hosts in settings.assign_hosts(
            dict.fromkeys([*fleet.catalog.candidate_ids, *fleet.device_ids]), key
        ).items()
    }
    scope = fleet.target if len(fleet.target) < 60 else hashing.sha256_hex(fleet.target)
    report = wave_run.run_waves(
        fleet.opts, fleet.runner, scope, settings, hosts, steps, approve=approve, test=test
    )
    return fleet.annotate_summary(report)
