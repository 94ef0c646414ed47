"""Nodegrids, in the waves of ``nodegrid.apply``. One that has a proxy is reached through it."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ...core import progress
from ...core.jobs import Reply
from ...core.waiting import Deadline
from ...nodegrid import pillar
from ...nodegrid.fleet import settings, waves
from ...nodegrid.fleet.config import FleetConfig
from ...nodegrid.fleet.fleet import Fleet, greet
from ...nodegrid.fleet.unit import Task
from ..census import Census
from ..rows import Path
from ..stages import Stage
from .base import Driver
from .formula import Formula

_RUNNER = "nodegrid.apply"


class _Steps(waves.Steps):
    """The master may have no route to a device that has a proxy, and none of its ``sdb://`` profiles."""

    def __init__(self, fleet: Fleet, proxied: Collection[str]) -> None:
        super().__init__(fleet, settings.compare, settings.converge)
        self._proxied, self._formula = set(proxied), Formula(fleet.opts, "nodegrid")

    def ask(self, task: Task, hosts: list[str], deadline: Deadline) -> dict[str, Reply]:
        proxied = [host for host in hosts if host in self._proxied]
        replies = super().ask(task, [host for host in hosts if host not in self._proxied], deadline)
        if task is greet:
            return replies | dict.fromkeys(proxied, Reply({}))
        answers = self._formula.run(proxied, Deadline(deadline.seconds), test=task is settings.compare)
        for host, (data, error) in answers.items():
            merged: dict[str, Any] = {}
            for state, changes in data.get("changes", {}).items():
                merged |= changes if isinstance(changes, dict) else {state: changes}
            replies[host] = Reply({**data, "changes": merged}, error)
        return replies


class Consoles(Driver):
    def __init__(self, census: Census, stage: Stage) -> None:
        super().__init__(census, stage)
        self._settings = self.settings_under("nodegrid:fleet", FleetConfig) or FleetConfig()
        self.waves = self._settings.apply
        if self.waves:
            self.waves.assign(
                dict.fromkeys([*census.devices.candidates, *self.hosts]), "nodegrid:fleet:apply"
            )
        self.proxied = [
            host
            for host in self.hosts
            if host in census.accepted and not pillar.gateway_of(census.pillars[host])
        ]

    def destroys(self, path: Path, old: Any, new: Any) -> bool:
        return len(path) == 1 and new is None

    def fleet(self, tell: progress.Tell) -> Fleet:
        """Of the devices that have no proxy."""
        direct = sorted(set(self.hosts) - set(self.proxied))
        target = f"stage {self.stage.name}"
        return Fleet(self.opts, _RUNNER, self._settings, self.census.devices, direct, tell, [], target)

    def converge(self, approved: list[str]) -> None:
        with progress.told(self.opts, _RUNNER) as tell:
            fleet = self.fleet(tell)
            fleet.learn_grains()
            direct, fleet.ids = fleet.ids, self.hosts
            steps = _Steps(fleet, self.proxied)
            report = waves.run(
                steps, "apply", waves.one_wave("100%"), batch=None, approve=approved or None, test=self.dry
            )
        self.take_waves(report, self.gates)
        for host in direct:
            self._note_firmware(host)

    def _note_firmware(self, host: str) -> None:
        declared = (self.census.devices.pillar(host).get("nodegrid") or {}).get("firmware") or {}
        running, wanted = self.census.devices.facts(host).get("version"), declared.get("version")
        if running and wanted and running != str(wanted):
            self.row(host).notes.append(
                f"Firmware {running} stays until nodegrid.upgrade moves it to {wanted}."
            )


DRIVER = Consoles
