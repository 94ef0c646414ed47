"""deployd hosts: those in a wave by the rollout, and the others by the formula."""

from __future__ import annotations

from saltext_estate.deployd.config import Rollout
from saltext_estate.deployd.rollout.runner import run_rollout
from saltext_estate.estate.pillar_snapshot import PillarSnapshot
from saltext_estate.estate.stages import Stage

from .base import Driver

_KEY = "deployd:rollout"


class Agents(Driver):
    def __init__(self, census: PillarSnapshot, stage: Stage) -> None:
        super().__init__(census, stage)
        settings = self.settings_under(_KEY, Rollout)
        self._rolled: list[str] = []
        if settings and any(map(settings.includes_host, self.hosts)):
            self.waves = settings
            self._rolled = [
                host
                for wave in settings.assign_hosts(
                    sorted({*census.accepted_minions, *self.hosts}), _KEY
                ).values()
                for host in wave
            ]
            self.take_whole(self._rolled, _KEY)

    def converge(self, approved: list[str]) -> None:
        if self._rolled:
            report = run_rollout(self.opts, self.stage.settings.pillar_id, approved or None, self.dry)
            self.take_waves(report, self.gates, self._rolled)
        self.take_formula("deployd", [host for host in self.hosts if host not in self._rolled])


DRIVER = Agents
