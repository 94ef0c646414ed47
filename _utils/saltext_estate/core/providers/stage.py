"""A stage as a provider sees it, and the pillar of the whole estate that comes with it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.config.validation import ModelT
from saltext_estate.core.errors import InputError
from saltext_estate.core.runtime.pillar_loader import Pillar
from saltext_estate.core.waves.config import Waves


class Snapshot(Protocol):
    """The pillar of every id that the master knows, rendered on the master."""

    opts: Mapping[str, Any]
    pillars: dict[str, Pillar]
    accepted_minions: set[str]
    planned_hosts: Mapping[str, Collection[str]]  # by system: those of the saved plan that is being applied
    pillarenv: str | None  # the environment that ``estate.plan`` was given, if any
    former_scopes: dict[str, dict[str, list[str]]]  # those that have left pillar, by system and then by host
    devices: Any  # the catalog of Nodegrids, which core may not import

    @property
    def hosts_by_system(self) -> dict[str, list[str]]:
        """The ids whose pillar declares each system."""

    def settings_under(self, key: str, model: type[ModelT], pillar_id: str) -> ModelT | None:
        """Return the runner settings under ``key`` in the pillar of ``pillar_id``, or None if it has none."""


@dataclass
class Stage:
    """One system on some of its hosts."""

    name: str
    system: str
    hosts: list[str]
    after: list[str] = field(default_factory=list)  # the stages that must succeed before it starts
    pillar_id: str | None = None  # whose pillar has the runner's settings, if not the master's
    accept_keys: bool = False
    waves: Waves | None = None  # those that pillar declares, as set by ``Provider.prepare``
    scopes: dict[str, list[str]] = field(default_factory=dict)  # by host; only those that are selected

    @property
    def gates(self) -> dict[str, str]:
        """The question of each wave that has a gate, by the wave's name."""
        waves = zip(self.waves.names, self.waves.waves, strict=True) if self.waves else ()
        return {name: wave.gate for name, wave in waves if wave.gate}

    def load_settings(self, snapshot: Snapshot, key: str, model: type[ModelT]) -> ModelT | None:
        """
        Return the runner settings under ``key``, or None.

        Raises InputError if an explicit ``pillar_id`` lacks them: a typo must not skip waves and gates.
        """
        settings = snapshot.settings_under(key, model, self.pillar_id or snapshot.opts["id"])
        if settings is None and self.pillar_id:
            where = f"pillar estate:stages:{self.name}:pillar_id"
            raise InputError(f"{where}: the pillar of {self.pillar_id} has no {key}.")
        return settings

    def take_all(self, snapshot: Snapshot, hosts: Collection[str], key: str) -> None:
        """Add the hosts of the waves under ``key``. Waves order their own hosts, so they cannot be split."""
        elsewhere = sorted(set(hosts) & set(snapshot.hosts_by_system[self.system]) - set(self.hosts))
        if elsewhere:
            raise InputError(
                f"pillar estate:stages:{self.name}: this takes some hosts of {key}, "
                f"but not {format_names(elsewhere)}. One stage must have them all."
            )
        self.hosts = list(dict.fromkeys([*hosts, *self.hosts]))
