"""Plans that wait for a person, and the record of what became of them. Both are in the bucket."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime, timezone
from typing import Any

from saltext_estate.core import hashing
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.infralib import layout
from saltext_estate.infralib.clouds import Cloud
from saltext_estate.infralib.clouds.pipelines import Build, Phase
from saltext_estate.infralib.engine.approval_rules import Command

from . import records

_VERSION = 1
_PENDING, _DECIDED = f"{layout.OURS}pending/", f"{layout.OURS}approvals/"


def _now() -> str:
    return f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%S.%fZ}"


@dataclass(frozen=True)
class Pending:
    step: str
    command: Command
    versions: dict[str, str]  # by module, as planned
    applied: dict[str, str]  # by module, as they were then
    config: str  # a digest of the step's files and settings
    basis: str
    digest: str  # the plan's
    summary: str
    reason: str
    changes: dict[str, Any]
    saved: list[str]  # the names of the executor's files
    name: str = ""  # the step's, with the prefix
    is_apps: bool = False
    execution: str | None = None  # in the cloud. With no ``reason`` it is approved, and only not seen to end.
    created: str = field(default_factory=_now)

    @property
    def id(self) -> str:
        """The same plan has the same id, so a scheduled run does not outdate what a person has read."""
        parts = [self.command, self.versions, self.applied, self.config, self.basis, self.digest]
        return f"{self.step}-{hashing.sha256_of_json(parts)[:10]}"

    @property
    def build(self) -> Build:
        """Enough to look at its execution, and to finish it."""
        return Build(self.name, self.is_apps, None, "", "", {})

    def phase(self, cloud: Cloud) -> Phase:
        return cloud.pipelines.get_phase(self.build, self.execution) if self.execution else "waiting"

    def shown(self) -> dict[str, Any]:
        keys = ("step", "command", "created", "summary", "reason", "versions", "changes")
        return {key: getattr(self, key) for key in keys}


def listed(cloud: Cloud) -> dict[str, Pending]:
    keys = [key for key in cloud.list_objects(_PENDING) if "/" not in key.removeprefix(_PENDING)]
    plans = [Pending(**content) for key in keys if (content := records.read(cloud, key, _VERSION))]
    return {plan.id: plan for plan in plans}


def waiting(cloud: Cloud) -> dict[str, Pending]:
    return {name: one for name, one in listed(cloud).items() if one.reason}


def find(cloud: Cloud, name: str) -> Pending:
    if name not in (found := waiting(cloud)):
        others = f"These do: {', '.join(found)}." if found else "None does."
        raise InputError(f"No plan {name} waits for approval. {others}")
    return found[name]


def store(cloud: Cloud, one: Pending, saved: Mapping[str, bytes]) -> None:
    """The entry comes last, so that it never lacks its files."""
    for name, data in saved.items():
        cloud.put(f"{_PENDING}{one.id}/{name}", data)
    records.write(cloud, f"{_PENDING}{one.id}.json", _VERSION, asdict(one))


def saved(cloud: Cloud, one: Pending) -> dict[str, bytes]:
    found = {name: stored.data for name in one.saved if (stored := cloud.get(f"{_PENDING}{one.id}/{name}"))}
    if len(found) < len(one.saved):
        raise EstateError(f"The saved plan of {one.id} is gone. Reject it, and run again.")
    return found


def drop(cloud: Cloud, matches: Callable[[Pending], bool]) -> None:
    """One that the cloud is applying stays, so that the next run can attach to it."""
    for one in filter(matches, listed(cloud).values()):
        if (phase := one.phase(cloud)) == "applying":
            continue
        if one.execution and phase in ("waiting", "approved"):
            cloud.pipelines.abandon(one.name, one.execution)
        for key in (f"{one.id}.json", *(f"{one.id}/{name}" for name in one.saved)):
            cloud.delete(_PENDING + key)


def record(cloud: Cloud, one: Pending, decision: str, who: Mapping[str, str | None]) -> None:
    now = _now()
    entry = {"id": one.id, "decision": decision, "at": now, **who, **one.shown()}
    records.write(cloud, f"{_DECIDED}{now.replace(':', '')}-{one.id}.json", _VERSION, entry)


def approve(cloud: Cloud, one: Pending, who: Mapping[str, str | None]) -> None:
    record(cloud, one, "approved", who)
    if one.execution:
        store(cloud, replace(one, reason=""), {})


def decisions(cloud: Cloud, most: int) -> list[dict[str, Any]]:
    """The newest first."""
    found = [
        records.read(cloud, key, _VERSION)
        for key in sorted(cloud.list_objects(_DECIDED), reverse=True)[:most]
    ]
    return [{key: value for key, value in one.items() if key != "changes"} for one in found if one]
