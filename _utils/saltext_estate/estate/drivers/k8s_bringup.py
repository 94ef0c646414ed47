"""Kubernetes: the cluster of ``k8s_bringup:run`` by its runner, and any other host by the formula."""

from __future__ import annotations

from typing import Any

from saltext_estate.estate.pillar_snapshot import PillarSnapshot
from saltext_estate.estate.rows import ChangePath
from saltext_estate.estate.stages import Stage
from saltext_estate.k8s_bringup import runner
from saltext_estate.k8s_bringup.config import RunSettings

from .base import Driver

_KEY = "k8s_bringup:run"


class Clusters(Driver):
    def __init__(self, census: PillarSnapshot, stage: Stage) -> None:
        super().__init__(census, stage)
        settings = self.settings_under(_KEY, RunSettings)
        self._members: list[str] = []
        if settings and any(
            host == settings.controller or settings.includes_host(host) for host in self.hosts
        ):
            self.waves = settings
            workers = settings.assign_hosts(
                sorted({*census.accepted_minions, *self.hosts} - {settings.controller}), _KEY
            )
            self._members = [settings.controller, *(host for wave in workers.values() for host in wave)]
            self.take_whole(self._members, _KEY)

    def destroys(self, path: ChangePath, old: Any, new: Any) -> bool:
        return path[-1:] == ("cluster",) and new == "destroyed"

    def converge(self, approved: list[str]) -> None:
        if self._members:
            report = runner.run(self.opts, None, self.pillar_id, approved or None, self.dry)
            self.take_waves(report, self.gates, self._members)
        self.take_formula("k8s_bringup", [host for host in self.hosts if host not in self._members])


DRIVER = Clusters
