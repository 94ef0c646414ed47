"""Every id that the master knows of, with its pillar as it is now and the systems that it declares."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, cached_property, partial
from typing import Any

import salt.utils.data
import salt.utils.minions

from ..core import jobs, pillars
from ..core.config import M
from ..core.findings import Findings
from ..core.pillars import Pillar
from ..nodegrid.fleet.devices import Devices
from . import config, validate


class Census:
    """Asks no minion, so one that is down still counts."""

    def __init__(self, opts: Mapping[str, Any]) -> None:
        self.opts, self.devices = opts, Devices(opts)
        self.accepted = set(jobs.expand(opts, "*", "glob"))
        self.of_runner = cache(partial(pillars.of_runner, opts))
        self._without_grains: set[str] = set()
        self.pillars: dict[str, Pillar] = {
            one: self._render(one)
            for one in sorted(self.accepted | {*self.devices.candidates} - {opts["id"]})
        }

    def _render(self, one: str) -> Pillar:
        grains = salt.utils.minions.get_minion_data(one, dict(self.opts))[1] if one in self.accepted else None
        if one in self.accepted and not grains:
            self._without_grains.add(one)
        if grains and not salt.utils.data.subdict_match(grains, "nodegrid:model:*"):
            return self.devices.compiler.render(one, grains)
        return self.devices.pillar(one)

    @cached_property
    def hosts(self) -> dict[str, list[str]]:
        """By system."""
        found: dict[str, list[str]] = {}
        for one, pillar in self.pillars.items():
            for system in validate.systems(pillar):
                found.setdefault(system, []).append(one)
        return found

    def facts(self) -> list[dict[str, str]]:
        """The grains of the Nodegrids. Each login renews them, and pillar may depend on them."""
        return list(map(self.devices.facts, self.hosts.get("nodegrid", ())))

    @cached_property
    def settings(self) -> config.EstateConfig:
        findings = Findings()
        return findings.sound(config.check(self.of_runner(self.opts["id"]), findings))

    def settings_under(self, key: str, model: type[M], pillar_id: str) -> M | None:
        return pillars.settings_in(self.of_runner(pillar_id), key, model)

    def findings(self) -> dict[str, Findings]:
        """Of each id that has any."""
        found = {}
        for one, pillar in {self.opts["id"]: self.of_runner(self.opts["id"]), **self.pillars}.items():
            checked = validate.validate(pillar, None)
            if checked["errors"] or checked["warnings"]:
                found[one] = Findings(checked["errors"], checked["warnings"])
        for one in sorted(self._without_grains.difference(*self.hosts.values())):
            found.setdefault(one, Findings()).warn(
                "grains",
                "the master has none of this minion, so any pillar that they would give is left out.",
            )
        if self.opts.get("pillar_cache"):
            found.setdefault(self.opts["id"], Findings()).warn(
                "pillar_cache",
                "minions may work from older pillar. Run pillar.clear_pillar_cache after an edit.",
            )
        return found
