"""Tracks what stays in the cloud until ``infralib.delete``, so that a plan says when it has left pillar."""

from __future__ import annotations

from collections.abc import Iterable

from saltext_estate.core.plan.ownership import Key
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.backend import mirror
from saltext_estate.infralib.backend.account_record import AccountRecord

PIPELINE = "pipeline"  # the kind of a step's pipelines and git logins, named after the step
_PARAMETER = "parameter"  # the kind of a password of the config
_SETTING = "setting"

_OUTCOMES_BY_KIND = {
    _PARAMETER: "left in the cloud's secret store",
    PIPELINE: "left in the cloud with its git logins, until infralib.delete",
}
_OUTCOMES_BY_SETTING = {
    "agent_jobs": "the agent's jobs are left in the cloud, until infralib.delete",
    "pipeline_type": "the pipelines are left until infralib.delete, and run the steps unless it is local",
}


def _list_keys(account: Account, step_names: Iterable[str]) -> list[Key]:
    keys = [(_PARAMETER, name) for name in mirror.list_password_names(account.definition)]
    if account.runs_in_cloud:
        keys += [(PIPELINE, name) for name in step_names]
    if account.settings.pipeline_type == "cloud":
        keys.append((_SETTING, "pipeline_type"))
    if account.settings.agent_jobs:
        keys.append((_SETTING, "agent_jobs"))
    return keys


def track(account: Account, record: AccountRecord) -> None:
    """Record the config's passwords, the cloud settings and each recorded step's pipelines."""
    for kind, name in _list_keys(account, record.list_steps()):
        record.track(kind, name, "created")


def list_leftovers(account: Account, record: AccountRecord) -> list[Key]:
    """Return what ``track`` has recorded, and pillar no longer declares."""
    definition = account.definition
    declared = dict.fromkeys(_list_keys(account, [step.name for step in definition.config.steps]), ())
    return [
        (kind, name)
        for kind, name, _, _ in record.leftovers(declared, [_PARAMETER, PIPELINE, _SETTING])
        # A config from the bucket has a tag with the parameter's name in the place of each password.
        if kind != _PARAMETER or name not in str(definition.raw)
    ]


def describe_outcome(kind: str, name: str) -> str:
    """Return what becomes of a leftover."""
    return _OUTCOMES_BY_SETTING[name] if kind == _SETTING else _OUTCOMES_BY_KIND[kind]
