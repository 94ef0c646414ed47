"""Stores the plans that wait for approval, and a record of who approved or rejected each."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime, timezone
from typing import Any, Final, Literal

from saltext_estate.core import hashing
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.infralib import layout
from saltext_estate.infralib.clouds import Cloud
from saltext_estate.infralib.clouds.pipelines import Build, Phase
from saltext_estate.infralib.config.schema import Command

from . import records

log = logging.getLogger(__name__)

DecidedBy = Mapping[str, str | None]  # the keys ``by``, ``salt_user`` and ``jid`` of a decision's record

REMOVE: Final = "remove"  # the command of a plan that deletes what has left the config

_FORMAT_VERSION = 1
_PENDING_FOLDER = f"{layout.ESTATE_FOLDER}pending/"
_DECISIONS_FOLDER = f"{layout.ESTATE_FOLDER}approvals/"


def _utc_timestamp() -> str:
    return f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%S.%fZ}"


@dataclass(frozen=True)
class PendingPlan:
    """
    A plan that needs approval, or an approved removal or cloud execution that has not been seen to end.

    The field names are the keys of the stored file.
    """

    step: str
    command: Command | Literal["remove"]
    versions: dict[str, str]  # the planned version of each module
    applied: dict[str, str]  # the applied version of each module when the plan was made
    config: str  # a digest of the step's files and settings
    basis: str  # a digest of the state that the plan was made against
    digest: str  # a digest of what the plan does
    summary: str
    reason: str  # why it needs approval, or empty once it is approved
    changes: dict[str, Any]
    saved: list[str]  # the names of the files that the executor needs to apply it
    name: str = ""  # the step's name with the prefix
    is_apps: bool = False
    execution: str | None = None  # the id of its execution, if a cloud pipeline runs it
    created: str = field(default_factory=_utc_timestamp)

    @property
    def id(self) -> str:
        """The id to approve. Equal plans share it, so a scheduled run does not outdate a plan in review."""
        parts = [self.command, self.versions, self.applied, self.config, self.basis, self.digest]
        return f"{self.step}-{hashing.sha256_of_json(parts)[:10]}"

    @property
    def build(self) -> Build:
        """A build with just enough in it to look up the plan's execution and to finish it."""
        return Build(self.name, self.is_apps, None, "", "", {})

    def get_phase(self, cloud: Cloud) -> Phase:
        """Return the phase of its execution in the cloud. A plan made on the minion is always waiting."""
        return cloud.pipelines.get_phase(self.build, self.execution) if self.execution else "waiting"

    def describe(self) -> dict[str, Any]:
        """Return the fields that an operator needs to review the plan."""
        keys = ("step", "command", "created", "summary", "reason", "versions", "changes")
        return {key: getattr(self, key) for key in keys}


def _file_key(plan: PendingPlan, file_name: str) -> str:
    return f"{_PENDING_FOLDER}{plan.id}/{file_name}"


def _record_key(plan: PendingPlan) -> str:
    return f"{_PENDING_FOLDER}{plan.id}.json"


def list_plans(cloud: Cloud) -> dict[str, PendingPlan]:
    """Return every stored plan by its id, including approved ones that the cloud is still applying."""
    keys = [
        key for key in cloud.list_objects(_PENDING_FOLDER) if "/" not in key.removeprefix(_PENDING_FOLDER)
    ]
    contents = (records.read_record(cloud, key, _FORMAT_VERSION) for key in keys)
    plans = [PendingPlan(**content) for content in contents if content]
    return {plan.id: plan for plan in plans}


def list_awaiting_approval(cloud: Cloud) -> dict[str, PendingPlan]:
    """Return the plans that need a person's decision, by id."""
    return {plan_id: plan for plan_id, plan in list_plans(cloud).items() if plan.reason}


def get_awaiting_approval(cloud: Cloud, plan_id: str) -> PendingPlan:
    """Return the plan with this id. Raises InputError unless it waits for approval."""
    plans = list_awaiting_approval(cloud)
    if plan_id not in plans:
        hint = f"Waiting plans: {', '.join(plans)}." if plans else "There are no waiting plans."
        raise InputError(f"No plan {plan_id} waits for approval. {hint}")
    return plans[plan_id]


def advise_approval(plan_id: str | None) -> str:
    """Return the sentence that tells how to approve a plan. One that is not stored yet has no id."""
    if plan_id:
        return f"To approve: salt-run infralib.approve {plan_id}"
    return "estate.apply will save its plan, and give the id to approve."


def save_plan(cloud: Cloud, plan: PendingPlan, files: Mapping[str, bytes]) -> None:
    """Store a plan and its files. The record is written last, so that a listed plan never lacks a file."""
    log.debug("Saving plan %s with %d files", plan.id, len(files))
    for file_name, data in files.items():
        cloud.put(_file_key(plan, file_name), data)
    records.write_record(cloud, _record_key(plan), _FORMAT_VERSION, asdict(plan))


def read_plan_files(cloud: Cloud, plan: PendingPlan) -> dict[str, bytes]:
    """Return the files that were saved with a plan. Raises EstateError if one is missing."""
    objects = {file_name: cloud.get(_file_key(plan, file_name)) for file_name in plan.saved}
    files = {file_name: stored.data for file_name, stored in objects.items() if stored}
    if len(files) < len(plan.saved):
        raise EstateError(f"The saved plan of {plan.id} is gone. Reject it, and run again.")
    return files


def drop_plans(cloud: Cloud, matches: Callable[[PendingPlan], bool]) -> None:
    """Delete the matching plans, except any that the cloud is applying: the next run attaches to those."""
    for plan in filter(matches, list_plans(cloud).values()):
        phase = plan.get_phase(cloud)
        if phase == "applying":
            log.debug("Keeping plan %s, which the cloud is applying", plan.id)
            continue
        log.debug("Dropping plan %s in the phase %s", plan.id, phase)
        if plan.execution and phase in ("waiting", "approved"):
            cloud.pipelines.abandon(plan.name, plan.execution)
        for key in (_record_key(plan), *(_file_key(plan, file_name) for file_name in plan.saved)):
            cloud.delete(key)


def record_decision(cloud: Cloud, plan: PendingPlan, decision: str, decided_by: DecidedBy) -> None:
    """Store a lasting record that a plan was ``approved`` or ``rejected``, and by whom."""
    log.debug("Recording plan %s as %s", plan.id, decision)
    timestamp = _utc_timestamp()
    record = {"id": plan.id, "decision": decision, "at": timestamp, **decided_by, **plan.describe()}
    key = f"{_DECISIONS_FOLDER}{timestamp.replace(':', '')}-{plan.id}.json"
    records.write_record(cloud, key, _FORMAT_VERSION, record)


def mark_approved(cloud: Cloud, plan: PendingPlan, decided_by: DecidedBy) -> None:
    """Record an approval. A removal or a cloud execution stays stored, but no longer waits for a person."""
    record_decision(cloud, plan, "approved", decided_by)
    if plan.execution or plan.command == REMOVE:
        save_plan(cloud, replace(plan, reason=""), {})


def list_decisions(cloud: Cloud, limit: int) -> list[dict[str, Any]]:
    """Return the last ``limit`` decisions, newest first, without their plans' changes."""
    keys = sorted(cloud.list_objects(_DECISIONS_FOLDER), reverse=True)[:limit]
    decisions = [records.read_record(cloud, key, _FORMAT_VERSION) for key in keys]
    return [
        {key: value for key, value in decision.items() if key != "changes"}
        for decision in decisions
        if decision
    ]
