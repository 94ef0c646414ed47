"""``nodegrid.apply`` and ``nodegrid.drift``: make devices match pillar, or report how they differ."""

from __future__ import annotations

from typing import Any

from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.errors import EstateError
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.nodegrid.fleet import fleet_waves
from saltext_estate.nodegrid.fleet.dispatch import Fleet
from saltext_estate.nodegrid.fleet.tasks import FleetDevice, task


def converge_licenses_and_settings(device: FleetDevice, test: bool) -> dict[str, Any]:
    """Install the licences and then apply the settings, as the SLS ``nodegrid`` does. Merge the outcomes."""
    license_outcome = device.set_licenses(test=test)
    try:
        settings_outcome = device.configure(test)
    except EstateError as error:
        raise type(error)(str(error), changes=license_outcome["changes"] | error.changes) from error
    comments = [outcome["comment"] for outcome in (license_outcome, settings_outcome) if outcome["changes"]]
    return {
        "changes": license_outcome["changes"] | settings_outcome["changes"],
        "comment": " ".join(comments),
        "warnings": settings_outcome["warnings"],
    }


@task("settings.compare")
def compare_with_pillar(device: FleetDevice) -> dict[str, Any]:
    """Return the changes that ``apply_pillar`` would make."""
    return converge_licenses_and_settings(device, test=True)


@task("settings.converge")
def apply_pillar(device: FleetDevice) -> dict[str, Any]:
    """Make the device's licences and settings match its pillar."""
    return converge_licenses_and_settings(device, test=False)


def apply(fleet: Fleet, batch: Any, approve: Any, test: Any) -> Report:
    """Apply pillar to the targeted devices, in waves."""
    fleet.require_valid_pillar()
    fleet.collect_missing_grains()
    executor = fleet_waves.TaskExecutor(fleet, compare_with_pillar, apply_pillar)
    return fleet_waves.run_in_waves(
        executor, "apply", fleet_waves.single_wave("100%"), batch=batch, approve=approve, test=test
    )


def report_drift(fleet: Fleet) -> Report:
    """Compare each targeted device with its pillar, and report it as clean, drifted or failed."""
    fleet.collect_missing_grains()
    replies = fleet.run_task(compare_with_pillar)
    drifted_ids = [device_id for device_id, (data, error) in replies.items() if not error and data["changes"]]
    for device_id, (data, error) in replies.items():
        if not error:
            replies[device_id] = Reply({"status": "drifted" if data["changes"] else "clean", **data})
    clean_count = sum(not reply.error for reply in replies.values()) - len(drifted_ids)
    summary = f"{clean_count} of {format_count(len(replies), 'device')} clean"
    if drifted_ids:
        summary += f"; drifted: {format_names(drifted_ids, 20)}"
    return fleet.build_report(replies, summary, "changes" if drifted_ids else "ok")
