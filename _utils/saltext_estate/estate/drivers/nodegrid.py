"""Nodegrids, in the waves of ``nodegrid.apply``. One that has a proxy is reached through it."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from saltext_estate.core.output import progress
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.core.waiting import Deadline
from saltext_estate.estate.pillar_snapshot import PillarSnapshot
from saltext_estate.estate.rows import ChangePath
from saltext_estate.estate.stages import Stage
from saltext_estate.nodegrid import pillar
from saltext_estate.nodegrid.fleet import fleet_waves
from saltext_estate.nodegrid.fleet.dispatch import Fleet, check_login
from saltext_estate.nodegrid.fleet.operations import convergence
from saltext_estate.nodegrid.fleet.tasks import Task
from saltext_estate.nodegrid.fleet_config import FleetConfig

from .base import Driver
from .formula import Formula

_RUNNER = "nodegrid.apply"


class _Steps(fleet_waves.TaskExecutor):
    """The master may have no route to a device that has a proxy, and none of its ``sdb://`` profiles."""

    def __init__(self, fleet: Fleet, proxied: Collection[str]) -> None:
        super().__init__(fleet, convergence.compare_with_pillar, convergence.apply_pillar)
        self._proxied, self._formula = set(proxied), Formula(fleet.opts, "nodegrid")

    def run_task(self, task: Task, hosts: list[str], deadline: Deadline) -> dict[str, Reply]:
        proxied = [host for host in hosts if host in self._proxied]
        replies = super().run_task(task, [host for host in hosts if host not in self._proxied], deadline)
        if task is check_login:
            return replies | dict.fromkeys(proxied, Reply({}))
        answers = self._formula.run(
            proxied, Deadline(deadline.seconds), test=task is convergence.compare_with_pillar
        )
        for host, (data, error) in answers.items():
            merged: dict[str, Any] = {}
            for state, changes in data.get("changes", {}).items():
                merged |= changes if isinstance(changes, dict) else {state: changes}
            replies[host] = Reply({**data, "changes": merged}, error)
        return replies


class Consoles(Driver):
    def __init__(self, census: PillarSnapshot, stage: Stage) -> None:
        super().__init__(census, stage)
        self._settings = self.settings_under("nodegrid:fleet", FleetConfig) or FleetConfig()
        self.waves = self._settings.apply
        if self.waves:
            self.waves.assign_hosts(
                dict.fromkeys([*census.devices.candidate_ids, *self.hosts]), "nodegrid:fleet:apply"
            )
        self.proxied = [
            host
            for host in self.hosts
            if host in census.accepted_minions and not pillar.read_gateway(census.pillars[host])
        ]

    def destroys(self, path: ChangePath, old: Any, new: Any) -> bool:
        return len(path) == 1 and new is None

    def fleet(self, tell: progress.ProgressCallback) -> Fleet:
        """Of the devices that have no proxy."""
        direct = sorted(set(self.hosts) - set(self.proxied))
        target = f"stage {self.stage.name}"
        return Fleet(self.opts, _RUNNER, self._settings, self.census.devices, direct, tell, [], target)

    def converge(self, approved: list[str]) -> None:
        with progress.progress_reporter(self.opts, _RUNNER) as tell:
            fleet = self.fleet(tell)
            fleet.collect_missing_grains()
            direct, fleet.device_ids = fleet.device_ids, self.hosts
            steps = _Steps(fleet, self.proxied)
            report = fleet_waves.run_in_waves(
                steps,
                "apply",
                fleet_waves.single_wave("100%"),
                batch=None,
                approve=approved or None,
                test=self.dry,
            )
        self.take_waves(report, self.gates)
        for host in direct:
            self._note_firmware(host)

    def _note_firmware(self, host: str) -> None:
        declared = (self.census.devices.get_pillar(host).get("nodegrid") or {}).get("firmware") or {}
        running, wanted = self.census.devices.cached_facts(host).get("version"), declared.get("version")
        if running and wanted and running != str(wanted):
            self.row(host).notes.append(
                f"Firmware {running} stays until nodegrid.upgrade moves it to {wanted}."
            )


DRIVER = Consoles
