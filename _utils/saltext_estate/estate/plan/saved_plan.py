"""What a saved plan allows, built from the results of its dry run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from saltext_estate.core.output.results import Report
from saltext_estate.core.plan.changes import Action, Change
from saltext_estate.core.plan.context import Allowed
from saltext_estate.core.plan.result import Result
from saltext_estate.estate.rows import find_missing_consent
from saltext_estate.estate.targets import Targets

Deletions = dict[str, list[str]]  # for each SYSTEM:SCOPE with a deletion, those that it depends on


def find_deletions(changes: Iterable[Change]) -> Deletions:
    """Return the units that these changes delete something in, each with the other units that it needs."""
    deletions: Deletions = {}
    for change in changes:
        if change.action is Action.DELETE:
            unit = change.address.unit
            deletions.setdefault(unit, []).extend(
                other.unit for other in change.depends_on if other.unit != unit
            )
    return deletions


class PlannedScope(NamedTuple):
    """One scope whose dry run has succeeded."""

    system: str
    stage: str
    host: str
    scope: str
    allowed: Allowed
    changed_units: list[str]  # the SYSTEM:SCOPE of its changes and deferred work
    deletions: Deletions
    missing_consent: dict[str, str]  # by address, what to do about each change that the apply will not make

    @classmethod
    def from_result(cls, system: str, stage: str, host: str, scope: str, result: Result) -> PlannedScope:
        """Return what a dry run's result allows."""
        fingerprints = frozenset(
            value
            for change in result.changes
            if not change.needs_consent
            for value in change.fingerprints.values()
        )
        prefixes = tuple(entry.prefix for entry in result.deferred)
        units = {address.unit for address in (*prefixes, *(change.address for change in result.changes))}
        allowed = Allowed(fingerprints.union(result.input_fingerprints), prefixes)
        deletions = find_deletions(result.changes)
        return cls(
            system,
            stage,
            host,
            scope,
            allowed,
            sorted(units),
            deletions,
            find_missing_consent(result.changes),
        )

    def to_json(self) -> dict[str, Any]:
        """Return it as it is stored."""
        return {**self._asdict(), "allowed": self.allowed.to_wire()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> PlannedScope:
        """Return what ``to_json`` turned into ``data``."""
        return cls(**{"missing_consent": {}, **data, "allowed": Allowed.from_wire(data["allowed"])})


@dataclass
class SavedPlan:
    """The content of a plan's file."""

    path: Path
    report: Report
    made: str
    by: str
    stages: list[str]  # empty for all
    targets: Targets = field(default_factory=Targets)
    scopes: list[PlannedScope] = field(default_factory=list)
    new_minions: list[str] = field(default_factory=list)  # had no accepted key, and their work is deferred
    pins: dict[str, str] = field(default_factory=dict)
    pack_version: str = ""
    id: str = ""  # empty for a file of version 1, which is not authenticated
    former_scopes: dict[str, dict[str, list[str]]] = field(default_factory=dict)  # by system, then by host
    pillarenv: str | None = None  # the branch that was planned, if not the live pillar
    commit: str | None = None  # of the pillar that was planned, if that is in git

    @cached_property
    def _scope_keys(self) -> set[tuple[str, str, str]]:
        return {(planned.system, planned.host, planned.scope) for planned in self.scopes}

    def has_scope(self, system: str, host: str, scope: str) -> bool:
        """Return whether this scope was planned."""
        return (system, host, scope) in self._scope_keys

    @cached_property
    def hosts_by_system(self) -> dict[str, set[str]]:
        """The hosts that were planned for each system."""
        hosts_by_system: dict[str, set[str]] = {}
        for planned in self.scopes:
            hosts_by_system.setdefault(planned.system, set()).add(planned.host)
        return hosts_by_system

    @cached_property
    def _scopes_by_host(self) -> dict[str, list[PlannedScope]]:
        scopes_by_host: dict[str, list[PlannedScope]] = {}
        for planned in self.scopes:
            scopes_by_host.setdefault(planned.host, []).append(planned)
        return scopes_by_host

    @cached_property
    def allowed_by_host(self) -> dict[str, Allowed]:
        """Each host's share of the plan."""
        return {
            host: Allowed.union(planned.allowed for planned in scopes)
            for host, scopes in self._scopes_by_host.items()
        }

    @cached_property
    def changed_units_by_host(self) -> dict[str, set[str]]:
        """The ``SYSTEM:SCOPE`` of everything that the plan changes or defers, by host."""
        return {
            host: {unit for planned in scopes for unit in planned.changed_units}
            for host, scopes in self._scopes_by_host.items()
        }
