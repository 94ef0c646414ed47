"""``nodegrid.apply`` and ``nodegrid.drift``: make devices match pillar, or report how they differ."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.errors import EstateError
from saltext_estate.core.output.results import Report
from saltext_estate.core.plan import context, enforcement
from saltext_estate.core.plan.result import TYPED_KEY, Result
from saltext_estate.core.providers import job_terms
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.nodegrid.fleet import fleet_waves
from saltext_estate.nodegrid.fleet.dispatch import Fleet
from saltext_estate.nodegrid.fleet.tasks import FleetDevice, task, to_task_return
from saltext_estate.nodegrid.provider import DEVICES


def _install_licenses(device: FleetDevice, test: bool) -> Result:
    """Install the missing licences. Under a saved plan, first check them together with the settings."""
    if not test and context.current_allowed() is not None:
        preview = device.set_licenses(test=True)
        if not preview.changes:  # the settings check themselves, without a further export
            return preview
        enforcement.require_planned([*preview.changes, *device.configure(test=True).changes])
    return device.set_licenses(test=test)


def converge_licenses_and_settings(device: FleetDevice, test: bool) -> Result:
    """Install the licences and then apply the settings, as the SLS ``nodegrid`` does. Merge the results."""
    license_result = _install_licenses(device, test)
    try:
        settings_result = device.configure(test)
    except EstateError as error:
        error.changes = [*license_result.changes, *error.changes]
        raise
    comments = [result.comment for result in (license_result, settings_result) if result.changes]
    changes = [*license_result.changes, *settings_result.changes]
    return Result(" ".join(comments), changes, settings_result.warnings)


@task("stage.converge", read_only=lambda arguments: bool(arguments.get("dry_run")))
def converge_under_terms(device: FleetDevice, terms: Mapping[str, Any], dry_run: bool) -> dict[str, Any]:
    """Plan or apply the device for a stage, within the share of a saved plan that ``terms`` may hold."""
    with job_terms.accept(terms, device.opts["cachedir"]):
        result = converge_licenses_and_settings(device, dry_run)
    return {TYPED_KEY: result.to_wire(), **job_terms.prove_pillar(terms, DEVICES, lambda: device.pillar)}


@task("settings.compare", read_only=True)
def compare_with_pillar(device: FleetDevice) -> dict[str, Any]:
    """Return the changes that ``apply_pillar`` would make."""
    return to_task_return(converge_licenses_and_settings(device, test=True))


@task("settings.survey", read_only=True)
def survey_for_apply(device: FleetDevice) -> dict[str, Any]:
    """Like ``compare_with_pillar``, and keep the record: a device without changes gets no other task."""
    with context.activate(context.PlanContext(is_applying=True)):
        return compare_with_pillar(device)


@task("settings.drift", read_only=True)
def find_drift(device: FleetDevice) -> dict[str, Any]:
    """Return the changes that a plan would list, which include what has left pillar."""
    with context.activate(context.PlanContext(lists_removals=True)):
        result = converge_licenses_and_settings(device, test=True)
    left_addresses = dict.fromkeys(change.address for change in result.changes if change.left_pillar)
    result.warnings += [f"{address} has left pillar. See estate.plan." for address in left_addresses]
    return to_task_return(result)


@task("settings.converge")
def apply_pillar(device: FleetDevice) -> dict[str, Any]:
    """Make the device's licences and settings match its pillar."""
    return to_task_return(converge_licenses_and_settings(device, test=False))


def apply(fleet: Fleet, batch: Any, approve: Any, test: Any) -> Report:
    """Apply pillar to the targeted devices, in waves."""
    fleet.require_valid_pillar()
    fleet.collect_missing_grains()
    dry_run = validation.parse_argument("test", validation.parse_flag, test)
    executor = fleet_waves.TaskExecutor(
        fleet, compare_with_pillar if dry_run else survey_for_apply, apply_pillar
    )
    with fleet.sharing_records(dry_run):
        return fleet_waves.run_in_waves(
            executor, "apply", fleet_waves.single_wave("100%"), batch=batch, approve=approve, test=test
        )


def report_drift(fleet: Fleet) -> Report:
    """Compare each targeted device with its pillar, and report it as clean, drifted or failed."""
    fleet.collect_missing_grains()
    with fleet.sharing_records(dry_run=True):
        replies = fleet.run_task(find_drift)
    drifted_ids = [device_id for device_id, (data, error) in replies.items() if not error and data["changes"]]
    for device_id, (data, error) in replies.items():
        if not error:
            replies[device_id] = Reply({"status": "drifted" if data["changes"] else "clean", **data})
    clean_count = sum(not reply.error for reply in replies.values()) - len(drifted_ids)
    summary = f"{clean_count} of {format_count(len(replies), 'device')} clean"
    if drifted_ids:
        summary += f"; drifted: {format_names(drifted_ids, 20)}"
    return fleet.build_report(replies, summary, "changes" if drifted_ids else "ok")
