"""Brings a fleet's settings to pillar, or says how they differ from it."""

from __future__ import annotations

from typing import Any

from ...core.errors import EstateError
from ...core.findings import count, some
from ...core.jobs import Reply
from ...core.results import Report
from . import waves
from .fleet import Fleet
from .unit import Unit, task


def as_the_formula(unit: Unit, test: bool) -> dict[str, Any]:
    """Licences, then settings."""
    licensed = unit.set_licenses(test=test)
    try:
        configured = unit.configure(test)
    except EstateError as err:
        raise type(err)(str(err), changes=licensed["changes"] | err.changes) from None
    comments = [one["comment"] for one in (licensed, configured) if one["changes"]]
    return {
        "changes": licensed["changes"] | configured["changes"],
        "comment": " ".join(comments),
        "warnings": configured["warnings"],
    }


@task("settings.compare")
def compare(unit: Unit) -> dict[str, Any]:
    return as_the_formula(unit, test=True)


@task("settings.converge")
def converge(unit: Unit) -> dict[str, Any]:
    return as_the_formula(unit, test=False)


def apply(fleet: Fleet, batch: Any, approve: Any, test: Any) -> Report:
    fleet.check()
    fleet.learn_grains()
    steps = waves.Steps(fleet, compare, converge)
    return waves.run(steps, "apply", waves.one_wave("100%"), batch=batch, approve=approve, test=test)


def drift(fleet: Fleet) -> Report:
    fleet.learn_grains()
    replies = fleet.run(compare)
    drifted = [device for device, (data, error) in replies.items() if not error and data["changes"]]
    for device, (data, error) in replies.items():
        if not error:
            replies[device] = Reply({"status": "drifted" if data["changes"] else "clean", **data})
    clean = sum(not reply.error for reply in replies.values()) - len(drifted)
    summary = f"{clean} of {count(len(replies), 'device')} clean"
    if drifted:
        summary += f"; drifted: {some(drifted, 20)}"
    return fleet.report(replies, summary, "changes" if drifted else "ok")
