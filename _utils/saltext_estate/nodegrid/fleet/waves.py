"""Takes a fleet through waves, with a task for each step."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...core import config, digests
from ...core.jobs import Reply
from ...core.results import Report
from ...core.waiting import Deadline
from ...core.waves import start
from ...core.waves.config import EVERY_OTHER, Wave, Waves, share
from ...core.waves.run import Step, Survey
from .fleet import Fleet, greet
from .unit import Task


class Steps:
    """Each task may return ``changes``, ``comment`` and ``warnings``. All but ``greet`` get ``arguments``."""

    def __init__(
        self, fleet: Fleet, survey: Task, apply: Task, check: Task = greet, **arguments: Any
    ) -> None:
        self.fleet, self._arguments = fleet, arguments
        self._survey, self._apply, self._check = survey, apply, check

    def ask(self, task: Task, hosts: list[str], deadline: Deadline) -> dict[str, Reply]:
        arguments = {} if task is greet else self._arguments
        return self.fleet.run(task, hosts, seconds=deadline.seconds, **arguments)

    def _goal(self, device: str) -> str:
        declared = [self.fleet.pillar(device).get("nodegrid"), self._arguments]
        return digests.of_json(declared, sort_keys=False)

    def survey(self, hosts: list[str], deadline: Deadline) -> Mapping[str, Survey]:
        return {
            host: Survey(
                self._goal(host),
                data.get("changes", {}),
                error,
                spared=True,
                warnings=data.get("warnings", ()),
            )
            for host, (data, error) in self.ask(self._survey, hosts, deadline).items()
        }

    def apply(self, hosts: list[str], deadline: Deadline) -> Mapping[str, Step]:
        return _steps(self.ask(self._apply, hosts, deadline))

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> Mapping[str, Step]:
        return _steps(self.ask(self._check, hosts, deadline))


def _steps(replies: Mapping[str, Reply]) -> dict[str, Step]:
    return {
        host: Step(not error, error or data.get("comment", ""), data.get("changes"), data.get("warnings"))
        for host, (data, error) in replies.items()
    }


def one_wave(batch: str, **limits: Any) -> Waves:
    return Waves(waves=[Wave(name="all", hosts=[EVERY_OTHER], batch=batch)], **limits)


def run(steps: Steps, name: str, default: Waves, *, batch: Any, approve: Any, test: Any) -> Report:
    """In the waves of ``nodegrid:fleet:<name>``. Targeted devices that no wave takes come last."""
    fleet, key = steps.fleet, f"nodegrid:fleet:{name}"
    settings: Waves = getattr(fleet.settings, name, None) or default
    fleet.check()
    if batch is not None:
        size = {"batch": config.argument("batch", share, batch)}
        settings = settings.model_copy(
            update={"waves": [one.model_copy(update=size) for one in settings.waves]}
        )
    if not all(map(settings.takes, fleet.ids)):
        rest = Wave(name="others", hosts=[EVERY_OTHER], batch=settings.waves[-1].batch)
        settings = settings.model_copy(update={"waves": [*settings.waves, rest]})
    targeted = set(fleet.ids)
    hosts = {
        name: [host for host in hosts if host in targeted]
        for name, hosts in settings.assign(
            dict.fromkeys([*fleet.devices.candidates, *fleet.ids]), key
        ).items()
    }
    scope = fleet.target if len(fleet.target) < 60 else digests.of(fleet.target)
    report = start.run(fleet.opts, fleet.runner, scope, settings, hosts, steps, approve=approve, test=test)
    return fleet.named(report)
