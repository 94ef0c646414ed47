"""Brings a fleet's settings to pillar, or says how they differ from it."""

from __future__ import annotations

from typing import Any

from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.errors import EstateError
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.nodegrid.fleet import fleet_waves
from saltext_estate.nodegrid.fleet.dispatch import Fleet
from saltext_estate.nodegrid.fleet.tasks import FleetDevice, task


def converge_licenses_and_settings(unit: FleetDevice, test: bool) -> dict[str, Any]:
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
def compare_with_pillar(unit: FleetDevice) -> dict[str, Any]:
    return converge_licenses_and_settings(unit, test=True)


@task("settings.converge")
def apply_pillar(unit: FleetDevice) -> dict[str, Any]:
    return converge_licenses_and_settings(unit, test=False)


def apply(fleet: Fleet, batch: Any, approve: Any, test: Any) -> Report:
    fleet.require_valid_pillar()
    fleet.collect_missing_grains()
    steps = fleet_waves.TaskExecutor(fleet, compare_with_pillar, apply_pillar)
    return fleet_waves.run_in_waves(
        steps, "apply", fleet_waves.single_wave("100%"), batch=batch, approve=approve, test=test
    )


def report_drift(fleet: Fleet) -> Report:
    fleet.collect_missing_grains()
    replies = fleet.run_task(compare_with_pillar)
    drifted = [device for device, (data, error) in replies.items() if not error and data["changes"]]
    for device, (data, error) in replies.items():
        if not error:
            replies[device] = Reply({"status": "drifted" if data["changes"] else "clean", **data})
    clean = sum(not reply.error for reply in replies.values()) - len(drifted)
    summary = f"{clean} of {format_count(len(replies), 'device')} clean"
    if drifted:
        summary += f"; drifted: {format_names(drifted, 20)}"
    return fleet.build_report(replies, summary, "changes" if drifted else "ok")
