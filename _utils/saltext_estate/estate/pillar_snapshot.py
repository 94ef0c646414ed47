"""Every id that the master knows of, with its pillar as it is now and the systems that it declares."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, cached_property, partial
from typing import Any

import salt.utils.data
import salt.utils.minions

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.config.validation import ModelT
from saltext_estate.core.runtime import pillar_loader, salt_jobs
from saltext_estate.core.runtime.pillar_loader import Pillar
from saltext_estate.nodegrid.fleet.targeting import DeviceCatalog

from . import config
from .pillar_checks import validate


class PillarSnapshot:
    """Asks no minion, so one that is down still counts."""

    def __init__(self, opts: Mapping[str, Any]) -> None:
        self.opts, self.devices = opts, DeviceCatalog(opts)
        self.accepted_minions = set(salt_jobs.expand_target(opts, "*", "glob"))
        self.of_runner = cache(partial(pillar_loader.render_runner_pillar, opts))
        self._without_grains: set[str] = set()
        self.pillars: dict[str, Pillar] = {
            one: self._render(one)
            for one in sorted(self.accepted_minions | {*self.devices.candidate_ids} - {opts["id"]})
        }

    def _render(self, one: str) -> Pillar:
        grains = (
            salt.utils.minions.get_minion_data(one, dict(self.opts))[1]
            if one in self.accepted_minions
            else None
        )
        if one in self.accepted_minions and not grains:
            self._without_grains.add(one)
        if grains and not salt.utils.data.subdict_match(grains, "nodegrid:model:*"):
            return self.devices.compiler.render(one, grains)
        return self.devices.get_pillar(one)

    @cached_property
    def hosts_by_system(self) -> dict[str, list[str]]:
        """By system."""
        found: dict[str, list[str]] = {}
        for one, pillar in self.pillars.items():
            for system in validate.declared_systems(pillar):
                found.setdefault(system, []).append(one)
        return found

    def facts(self) -> list[dict[str, str]]:
        """The grains of the Nodegrids. Each login renews them, and pillar may depend on them."""
        return list(map(self.devices.cached_facts, self.hosts_by_system.get("nodegrid", ())))

    @cached_property
    def settings(self) -> config.EstateConfig:
        findings = Diagnostics()
        return findings.value_or_raise(config.check(self.of_runner(self.opts["id"]), findings))

    def settings_under(self, key: str, model: type[ModelT], pillar_id: str) -> ModelT | None:
        return pillar_loader.load_settings_from(self.of_runner(pillar_id), key, model)

    def findings(self) -> dict[str, Diagnostics]:
        """Of each id that has any."""
        found = {}
        for one, pillar in {self.opts["id"]: self.of_runner(self.opts["id"]), **self.pillars}.items():
            checked = validate.validate_pillar(pillar, None)
            if checked["errors"] or checked["warnings"]:
                found[one] = Diagnostics(checked["errors"], checked["warnings"])
        for one in sorted(self._without_grains.difference(*self.hosts_by_system.values())):
            found.setdefault(one, Diagnostics()).warn(
                "grains",
                "the master has none of this minion, so any pillar that they would give is left out.",
            )
        if self.opts.get("pillar_cache"):
            found.setdefault(self.opts["id"], Diagnostics()).warn(
                "pillar_cache",
                "minions may work from older pillar. Run pillar.clear_pillar_cache after an edit.",
            )
        return found
