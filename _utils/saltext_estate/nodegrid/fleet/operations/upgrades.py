"""``nodegrid.upgrade``: install the firmware that pillar declares, in waves."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.errors import InputError, log_failure
from saltext_estate.core.output.results import Report
from saltext_estate.core.plan.changes import to_salt_changes
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.core.waiting import Deadline
from saltext_estate.nodegrid.firmware import staging
from saltext_estate.nodegrid.firmware.config import load_firmware, require_firmware
from saltext_estate.nodegrid.firmware.installation import FirmwareInstaller
from saltext_estate.nodegrid.fleet import fleet_waves
from saltext_estate.nodegrid.fleet.dispatch import Fleet
from saltext_estate.nodegrid.fleet.tasks import FleetDevice, read_result, task, to_task_return

from . import backups

log = logging.getLogger(__name__)

# For copying the image and exporting the settings before a flash. Both also have limits of their own.
_PREPARATION_SECONDS = 7200


@contextmanager
def open_installer(device: FleetDevice) -> Iterator[FirmwareInstaller]:
    """Lock the device's connection and yield an installer for the firmware in its pillar."""
    with device.lock() as connection:
        yield FirmwareInstaller(connection, device.pillar, device.cache_file, device.report_progress)


@task("upgrades.check_image")
def check_image(device: FleetDevice) -> dict[str, Any]:
    """Check the image on the master or gateway that will copy it, without logging in to the device."""
    try:
        firmware = require_firmware(device.pillar)
        staging.check_image(firmware, device.cache_file(firmware.image, firmware.saltenv))
    except InputError as error:
        log_failure(error)
        return {"problem": str(error)}
    return {}


@task("upgrades.survey")
def preview_upgrade(device: FleetDevice) -> Mapping[str, Any]:
    """Return what an upgrade would change. That is nothing if the device's pillar declares no firmware."""
    if not load_firmware(device.pillar):
        return {}
    with open_installer(device) as installer:
        return to_task_return(installer.preview())


@task("upgrades.stage")
def stage_image(device: FleetDevice, test: bool) -> dict[str, Any]:
    """Copy the image to the device without installing it."""
    with open_installer(device) as installer:
        result = installer.preview(stage_only=True) if test else installer.stage()
    return {"changes": to_salt_changes(result.changes), "comment": result.comment}


@task("upgrades.finish")
def finish_earlier_upgrade(device: FleetDevice) -> dict[str, Any]:
    """Verify an upgrade that an earlier run began. ``due`` says whether the device still needs a flash."""
    with open_installer(device) as installer:
        result = installer.finish()
        return {**to_task_return(result), "due": installer.running_version() != installer.firmware.version}


@task("upgrades.install")
def install_firmware(device: FleetDevice) -> Mapping[str, Any]:
    """Copy the image, flash it, wait for the reboot and verify the result."""
    with open_installer(device) as installer:
        return to_task_return(installer.install())


def devices_with_firmware(fleet: Fleet, device_ids: list[str]) -> list[str]:
    """Return those of the devices whose pillar has ``nodegrid:firmware``."""
    return [device_id for device_id in device_ids if load_firmware(fleet.get_pillar(device_id))]


def upgrade_timeout(fleet: Fleet, device_ids: list[str]) -> float:
    """Return the seconds that the slowest of these devices may take to upgrade."""
    firmwares = [load_firmware(fleet.get_pillar(device_id)) for device_id in device_ids]
    return max((firmware.timeout for firmware in firmwares if firmware), default=0) + _PREPARATION_SECONDS


def check_images(fleet: Fleet, device_ids: list[str]) -> None:
    """
    Raise InputError if the image of any of these devices is missing or wrong.

    An unreachable gateway is not a problem with the image. Its devices fail later, in their own wave.
    """
    devices_by_problem: dict[str, list[str]] = {}
    for device_id, reply in fleet.run_task(check_image, devices_with_firmware(fleet, device_ids)).items():
        if "problem" in reply.data:
            devices_by_problem.setdefault(reply.data["problem"], []).append(device_id)
    if devices_by_problem:
        lines = [f"{format_names(ids)}: {problem}" for problem, ids in devices_by_problem.items()]
        raise InputError("\n".join(["no firmware was copied or installed, because of an image", *lines]))


class _UpgradeExecutor(fleet_waves.TaskExecutor):
    """Upgrades one batch at a time, and commits a backup of the batch first."""

    def __init__(self, fleet: Fleet) -> None:
        super().__init__(fleet, preview_upgrade, install_firmware)
        wave_settings = fleet.settings.upgrade
        self._has_explicit_timeout = bool(wave_settings and "timeout" in wave_settings.model_fields_set)

    def _choose_deadline(self, hosts: list[str], wave_deadline: Deadline) -> Deadline:
        """Return the wave's deadline if pillar sets one. The default for waves is too short for a flash."""
        return wave_deadline if self._has_explicit_timeout else Deadline(upgrade_timeout(self.fleet, hosts))

    def survey(self, hosts: list[str], deadline: Deadline) -> Mapping[str, Result]:
        return super().survey(hosts, self._choose_deadline(hosts, deadline))

    def apply(self, hosts: list[str], deadline: Deadline) -> Mapping[str, Result]:
        seconds = self._choose_deadline(hosts, deadline).seconds
        replies = self.fleet.run_task(finish_earlier_upgrade, hosts, seconds=seconds)
        outdated_hosts = [host for host, (data, error) in replies.items() if not error and data["due"]]
        log.debug("Of a batch of %d devices, these need a flash: %s", len(hosts), outdated_hosts)
        if outdated_hosts:
            backup_replies = backups.save_backups(self.fleet, outdated_hosts, "Before an upgrade")
            backed_up_hosts = []
            for host in outdated_hosts:
                backup_error = backup_replies[host].error
                if backup_error:
                    replies[host] = Reply({}, f"Not upgraded, since its backup failed: {backup_error}")
                else:
                    backed_up_hosts.append(host)
            replies |= self.fleet.run_task(install_firmware, backed_up_hosts, seconds=seconds)
        return {host: read_result(reply) for host, reply in replies.items()}


def _stage_images(fleet: Fleet, device_ids: list[str], test: bool) -> Report:
    replies = fleet.run_task(stage_image, device_ids, seconds=upgrade_timeout(fleet, device_ids), test=test)
    copied_count = sum(not error and bool(data["changes"]) for data, error in replies.values())
    verb = "would be" if test else "was"
    summary = f"the image {verb} copied to {copied_count} of {format_count(len(device_ids), 'device')}"
    return fleet.build_report(replies, summary, "changes" if test and copied_count else "ok")


def upgrade(fleet: Fleet, stage_only: Any, batch: Any, approve: Any, test: Any) -> Report:
    """Check every image, and then upgrade the devices in waves, or only copy the images to them."""
    stage_only = validation.parse_argument("stage_only", validation.parse_flag, stage_only)
    dry_run = validation.parse_argument("test", validation.parse_flag, test)
    if stage_only and (batch is not None or approve is not None):
        raise InputError("stage_only has no waves, so leave out batch and approve.")
    fleet.require_valid_pillar()
    check_images(fleet, fleet.device_ids)
    ids_without_grains = [
        device_id for device_id in fleet.device_ids if not fleet.catalog.cached_facts(device_id)
    ]
    if ids_without_grains:
        # With grains, their pillar may name another image.
        fleet.collect_missing_grains()
        fleet.require_valid_pillar()
        check_images(fleet, ids_without_grains)
    firmware_ids = devices_with_firmware(fleet, fleet.device_ids)
    if not firmware_ids:
        raise InputError(f"The pillar of {format_names(fleet.device_ids)} has no nodegrid:firmware.")
    if stage_only:
        report = _stage_images(fleet, firmware_ids, dry_run)
    else:
        default_waves = fleet_waves.single_wave("10%")
        report = fleet_waves.run_in_waves(
            _UpgradeExecutor(fleet), "upgrade", default_waves, batch=batch, approve=approve, test=dry_run
        )
    skipped_ids = sorted(set(fleet.device_ids) - set(firmware_ids))
    if skipped_ids:
        summary = f"{report.summary}; without nodegrid:firmware: {format_names(skipped_ids, 20)}"
        return report._replace(summary=summary)
    return report
