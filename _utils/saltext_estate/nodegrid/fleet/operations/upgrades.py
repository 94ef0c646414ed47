"""Takes a fleet to its firmware, in waves."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.errors import InputError
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves.wave_run import HostResult, HostSurvey
from saltext_estate.nodegrid.firmware import config, installation, staging
from saltext_estate.nodegrid.fleet import fleet_waves
from saltext_estate.nodegrid.fleet.dispatch import Fleet
from saltext_estate.nodegrid.fleet.tasks import FleetDevice, task

from . import backups

_BEFORE_THE_FLASH = 7200  # seconds, for the copy and the exports, which have limits of their own


@contextmanager
def open_installer(unit: FleetDevice) -> Iterator[installation.FirmwareInstaller]:
    with unit.lock() as connection:
        yield installation.FirmwareInstaller(connection, unit.pillar, unit.cache_file, unit.report_progress)


@task("upgrades.check_image")
def check_image(unit: FleetDevice) -> dict[str, Any]:
    """Runs where the image will be copied from, and does not log in."""
    try:
        wanted = config.require_firmware(unit.pillar)
        staging.check_image(wanted, unit.cache_file(wanted.image, wanted.saltenv))
    except InputError as err:
        return {"problem": str(err)}
    return {}


@task("upgrades.survey")
def preview_upgrade(unit: FleetDevice) -> Mapping[str, Any]:
    if not config.load_firmware(unit.pillar):
        return {}
    with open_installer(unit) as work:
        return work.preview()


@task("upgrades.stage")
def stage_image(unit: FleetDevice, test: bool) -> dict[str, Any]:
    with open_installer(unit) as work:
        done = work.preview(stage_only=True) if test else work.stage()
    return {"changes": done["changes"], "comment": done["comment"]}


@task("upgrades.finish")
def finish_earlier_upgrade(unit: FleetDevice) -> dict[str, Any]:
    """Sees to what an earlier run left, and says whether a flash is still due."""
    with open_installer(unit) as work:
        return {**work.finish(), "due": work.running_version() != work.firmware.version}


@task("upgrades.install")
def install_firmware(unit: FleetDevice) -> Mapping[str, Any]:
    with open_installer(unit) as work:
        return work.install()


def devices_with_firmware(fleet: Fleet, ids: list[str]) -> list[str]:
    return [device for device in ids if config.load_firmware(fleet.get_pillar(device))]


def upgrade_timeout(fleet: Fleet, ids: list[str]) -> float:
    """Seconds for the upgrade of one of these devices."""
    declared = [config.load_firmware(fleet.get_pillar(device)) for device in ids]
    return max((one.timeout for one in declared if one), default=0) + _BEFORE_THE_FLASH


def check_images(fleet: Fleet, ids: list[str]) -> None:
    """A gateway that is away is no fault of the image: its devices fail in their turn."""
    problems: dict[str, list[str]] = {}
    for device, (data, _) in fleet.run_task(check_image, devices_with_firmware(fleet, ids)).items():
        if "problem" in data:
            problems.setdefault(data["problem"], []).append(device)
    if problems:
        lines = [f"{format_names(devices)}: {problem}" for problem, devices in problems.items()]
        raise InputError("\n".join(["no firmware was copied or installed, because of an image", *lines]))


class _Steps(fleet_waves.TaskExecutor):
    def __init__(self, fleet: Fleet) -> None:
        super().__init__(fleet, preview_upgrade, install_firmware)
        own = fleet.settings.upgrade
        self._timed = bool(own and "timeout" in own.model_fields_set)  # the default is too short for a flash

    def _limit(self, hosts: list[str], deadline: Deadline) -> Deadline:
        return deadline if self._timed else Deadline(upgrade_timeout(self.fleet, hosts))

    def survey(self, hosts: list[str], deadline: Deadline) -> Mapping[str, HostSurvey]:
        return super().survey(hosts, self._limit(hosts, deadline))

    def apply(self, hosts: list[str], deadline: Deadline) -> Mapping[str, HostResult]:
        seconds = self._limit(hosts, deadline).seconds
        replies = self.fleet.run_task(finish_earlier_upgrade, hosts, seconds=seconds)
        if due := [host for host, (data, error) in replies.items() if not error and data["due"]]:
            saved = backups.save_backups(self.fleet, due, "Before an upgrade")
            for host in due:
                if saved[host].error:
                    replies[host] = Reply({}, f"Not upgraded, since its backup failed: {saved[host].error}")
            replies |= self.fleet.run_task(
                install_firmware, [h for h in due if not saved[h].error], seconds=seconds
            )
        return {
            host: HostResult(not error, error or data["comment"], data.get("changes", {}))
            for host, (data, error) in replies.items()
        }


def _stage(fleet: Fleet, ids: list[str], test: bool) -> Report:
    replies = fleet.run_task(stage_image, ids, seconds=upgrade_timeout(fleet, ids), test=test)
    copied = sum(not error and bool(data["changes"]) for data, error in replies.values())
    summary = (
        f"the image {'would be' if test else 'was'} copied to {copied} of {format_count(len(ids), 'device')}"
    )
    return fleet.build_report(replies, summary, "changes" if test and copied else "ok")


def upgrade(fleet: Fleet, stage_only: Any, batch: Any, approve: Any, test: Any) -> Report:
    only_stage = validation.parse_argument("stage_only", validation.parse_flag, stage_only)
    dry = validation.parse_argument("test", validation.parse_flag, test)
    if only_stage and (batch is not None or approve is not None):
        raise InputError("stage_only has no waves, so leave out batch and approve.")
    fleet.require_valid_pillar()
    check_images(fleet, fleet.device_ids)
    if unknown := [device for device in fleet.device_ids if not fleet.catalog.cached_facts(device)]:
        fleet.collect_missing_grains()  # which may lead their pillar to another image
        fleet.require_valid_pillar()
        check_images(fleet, unknown)
    if not (ids := devices_with_firmware(fleet, fleet.device_ids)):
        raise InputError(f"The pillar of {format_names(fleet.device_ids)} has no nodegrid:firmware.")
    if only_stage:
        report = _stage(fleet, ids, dry)
    else:
        default = fleet_waves.single_wave("10%")
        report = fleet_waves.run_in_waves(
            _Steps(fleet), "upgrade", default, batch=batch, approve=approve, test=dry
        )
    if others := sorted(set(fleet.device_ids) - set(ids)):
        return report._replace(
            summary=f"{report.summary}; without nodegrid:firmware: {format_names(others, 20)}"
        )
    return report
