"""
``nodegrid.provision``: give factory-fresh units their password, firmware, licences and settings.

Each device is at one of these stages:

- ``replaced``: its host key has changed, and the operator passed ``replaced=True``;
- ``fresh``: it demands a change of the factory password, which is the only sign of a fresh unit;
- ``unfinished``: its password was changed by this runner, but later steps remain;
- ``in service``: anything else. It is not touched.

From the password change until the last step, the device's memory holds the key ``provisioning``. That is how
a rerun tells an unfinished unit from one in service.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from typing import Any

from saltext_estate.core.cancellation import shielded
from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import Diagnostics, format_count, format_names
from saltext_estate.core.errors import InputError, log_failure
from saltext_estate.core.output.results import Report
from saltext_estate.core.plan.changes import describe_change, to_salt_changes
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.nodegrid import factory_login, passwords, pillar
from saltext_estate.nodegrid.backup import snapshot
from saltext_estate.nodegrid.errors import HostKeyError
from saltext_estate.nodegrid.firmware import installation
from saltext_estate.nodegrid.fleet.dispatch import Fleet
from saltext_estate.nodegrid.fleet.tasks import FleetDevice, task
from saltext_estate.nodegrid.settings import preview
from saltext_estate.nodegrid.transport import ssh
from saltext_estate.nodegrid.transport.connection import Connection

from . import convergence, upgrades

log = logging.getLogger(__name__)

_PROVISIONING_KEY = "provisioning"  # in the device's memory
_PASSWORD_CHANGE = {"password": describe_change("the factory's", "proxy:password")}
_HOST_KEY_CHANGE = {"host_key": describe_change("on file", "forgotten")}


def _digest_settings(connection: Connection) -> str:
    return connection.memory.digest(snapshot.take_snapshot(connection))


@task("provisioning.look")
def detect_stage(device: FleetDevice, replaced: bool) -> dict[str, Any]:
    """Return the device's provisioning stage, without changing the device."""
    with device.lock() as connection:
        has_begun = connection.memory.get(_PROVISIONING_KEY)
        if has_begun and connection.memory.get(installation.UPGRADE_KEY) and not replaced:
            return {"stage": "unfinished"}  # it may be rebooting, so do not try to log in
        try:
            fresh_endpoint = factory_login.find_fresh_endpoint(connection)
        except HostKeyError as error:
            if connection.config.host_keys != "accept-new":
                raise
            if replaced:
                return {"stage": "replaced"}
            raise HostKeyError(f"{error} If the unit was replaced, name it with replaced=True.") from error
        if fresh_endpoint:
            return {"stage": "fresh"}
        return {"stage": "unfinished" if has_begun else "in service"}


@task("provisioning.forget_key")
def forget_host_key(device: FleetDevice) -> dict[str, Any]:
    """Forget the host key of the unit that was replaced, its failed logins and its unfinished work."""
    with device.lock() as connection:
        endpoint_by_address = {endpoint.address: endpoint for endpoint in connection.config.endpoints}
        for endpoint in endpoint_by_address.values():
            ssh.forget_host_key(connection.config, endpoint)
        connection.clear_login_failures()
        for key in (_PROVISIONING_KEY, installation.UPGRADE_KEY):
            connection.memory.put(key, {})
    return {"changes": _HOST_KEY_CHANGE}


@task("provisioning.claim")
def change_factory_password(device: FleetDevice) -> dict[str, Any]:
    """Replace the factory password if the unit is fresh, and record a digest of its factory settings."""
    with device.lock(reload=True) as connection:
        passwords.require_new_password(connection)
        fresh_endpoint = factory_login.find_fresh_endpoint(connection)
        if not fresh_endpoint:
            return {"stage": "unfinished" if connection.memory.get(_PROVISIONING_KEY) else "in service"}
        with shielded():
            # The upgrade record and the digests of written secrets describe another unit, or erased settings.
            for key in (installation.UPGRADE_KEY, "written"):
                connection.memory.put(key, {})
            connection.memory.put(_PROVISIONING_KEY, {"settings": None})
            try:
                passwords.replace_factory_password(connection, fresh_endpoint, device.load_safety_config())
            except InputError:  # the unit refused the new password, so it is still fresh
                connection.memory.put(_PROVISIONING_KEY, {})
                raise
        device.report_progress("changed the factory password")
        connection.memory.put(_PROVISIONING_KEY, {"settings": _digest_settings(connection)})
    return {"stage": "unfinished", "changes": _PASSWORD_CHANGE, "comment": "Changed the factory password."}


@task("provisioning.flash")
def install_firmware(device: FleetDevice, test: bool) -> Mapping[str, Any]:
    """Install the firmware, unless the settings have changed since the unit was fresh: it may be in use."""
    device.load_declaration(Diagnostics())  # raises for an error in pillar
    with upgrades.open_installer(device) as installer:
        factory_digest = device.connection.memory.get(_PROVISIONING_KEY).get("settings")
        needs_flash = (
            not installer.unfinished_upgrade and installer.running_version() != installer.firmware.version
        )
        if needs_flash and factory_digest != _digest_settings(device.connection):
            log.debug("%s: not flashed, since its settings are not known to be the factory's", device.id)
            # Without a digest, its settings were never read while it was fresh.
            verb = "has" if factory_digest else "may have"
            return {
                "comment": f"It {verb} been configured since it was factory fresh, so the firmware was not "
                "installed. Use nodegrid.upgrade."
            }
        result = installer.preview() if test else installer.install(factory_fresh=True)
    return result.to_salt()


@task("provisioning.configure")
def finish_provisioning(device: FleetDevice, test: bool) -> dict[str, Any]:
    """Apply the licences and settings, after which the unit counts as in service."""
    result = convergence.converge_licenses_and_settings(device, test)
    if not test:
        with device.lock() as connection:
            connection.memory.put(_PROVISIONING_KEY, {})
    comment = " ".join([result.comment, *result.warnings]).strip()
    return {"changes": to_salt_changes(result.changes), "comment": comment}


class _StageTracker:
    """Each device's stage, and its changes and comments so far. A failed device takes no further step."""

    def __init__(self) -> None:
        self.rows: dict[str, Reply] = {}
        self._stages: dict[str, str] = {}

    def record(self, replies: Mapping[str, Reply]) -> None:
        """Add the replies of one step to the rows, and update the stages."""
        for device_id, (data, error) in replies.items():
            earlier_data = self.rows.get(device_id, Reply({"changes": {}, "comment": ""})).data
            comment = f"{earlier_data['comment']} {data.get('comment', '')}".strip()
            changes = {**earlier_data["changes"], **data.get("changes", {})}
            self.rows[device_id] = Reply({"changes": changes, "comment": comment}, error)
            self._stages[device_id] = "failed" if error else data.get("stage") or self._stages[device_id]
            log.debug("%s: provisioning stage is '%s'", device_id, self._stages[device_id])

    def devices_at(self, *stages: str) -> list[str]:
        """Return the devices that are at any of these stages."""
        return [device_id for device_id, stage in self._stages.items() if stage in stages]

    def add_comment(self, stage: str, comment: str, changes: Mapping[str, Any] | None = None) -> None:
        """Add a comment and changes to the row of every device at this stage."""
        self.record(
            dict.fromkeys(self.devices_at(stage), Reply({"comment": comment, "changes": changes or {}}))
        )


def _require_exact_ids(fleet: Fleet) -> None:
    """Refuse a target that is a pattern: whatever answers at a replaced unit's address gets its password."""
    target_words = set(re.split(r"[\s,'\"\[\]]+", fleet.target))
    pattern_matches = [device_id for device_id in fleet.device_ids if device_id not in target_words]
    if pattern_matches:
        raise InputError(
            "replaced=True trusts a new host key, so name each unit instead of matching "
            f"{format_names(pattern_matches)}. For several, use tgt_type=list."
        )


def _install_and_configure(fleet: Fleet, tracker: _StageTracker, test: bool) -> None:
    """Give the unfinished units their firmware, and then their licences and settings."""
    unfinished_ids = tracker.devices_at("unfinished")
    fleet.catalog.invalidate_pillar(unfinished_ids)  # they have grains now
    try:
        firmware_ids = upgrades.devices_with_firmware(fleet, unfinished_ids)
        upgrades.check_images(fleet, firmware_ids)
    except InputError as error:
        log_failure(error)
        tracker.record(dict.fromkeys(unfinished_ids, Reply({}, str(error))))
        return
    seconds = upgrades.upgrade_timeout(fleet, firmware_ids)
    tracker.record(fleet.run_task(install_firmware, firmware_ids, seconds=seconds, test=test))
    fleet.catalog.invalidate_pillar(firmware_ids)  # their version grain has changed
    with fleet.sharing_records(test):
        tracker.record(fleet.run_task(finish_provisioning, tracker.devices_at("unfinished"), test=test))


def _preview_fresh_units(fleet: Fleet, tracker: _StageTracker) -> None:
    """Show all that pillar declares for the units that cannot be read until their password is changed."""
    steps = (
        "change the factory password, and then set what is listed. Nothing has been checked against the "
        "unit, and pillar that uses its grains may differ."
    )
    tracker.add_comment(
        "replaced", f"Would forget the host key. If it is factory fresh, would {steps}", _HOST_KEY_CHANGE
    )
    tracker.add_comment("fresh", f"Would {steps}")
    for device_id in tracker.devices_at("replaced", "fresh"):
        declaration = pillar.read_nodegrid(
            fleet.get_pillar(device_id).get("nodegrid", {}), Diagnostics(), None
        )
        tracker.record(
            {device_id: Reply({"changes": _PASSWORD_CHANGE | preview.describe_declaration(declaration)})}
        )


def provision(fleet: Fleet, replaced: Any, test: Any) -> Report:
    """Provision the targeted units that are fresh, replaced or unfinished."""
    is_replacement = validation.parse_argument("replaced", validation.parse_flag, replaced)
    dry_run = validation.parse_argument("test", validation.parse_flag, test)
    fleet.require_valid_pillar()
    if is_replacement:
        _require_exact_ids(fleet)
    upgrades.check_images(fleet, fleet.device_ids)
    tracker = _StageTracker()
    tracker.record(fleet.run_task(detect_stage, replaced=is_replacement))
    if dry_run:
        _preview_fresh_units(fleet, tracker)
    else:
        # This is a separate step, because rewriting known_hosts would lose keys that parallel logins add.
        tracker.record(fleet.run_task(forget_host_key, tracker.devices_at("replaced")))
        tracker.record(fleet.run_task(change_factory_password, tracker.devices_at("replaced", "fresh")))
    _install_and_configure(fleet, tracker, dry_run)
    tracker.add_comment(
        "in service", "Not factory fresh, so skipped. Use nodegrid.upgrade and nodegrid.apply."
    )
    provisioned_count = len(tracker.devices_at("replaced", "fresh", "unfinished"))
    in_service_count = len(tracker.devices_at("in service"))
    verb = "would be provisioned" if dry_run else "provisioned"
    summary = f"{provisioned_count} of {format_count(len(fleet.device_ids), 'device')} {verb}"
    if in_service_count:
        summary += f", {in_service_count} already in service"
    return fleet.build_report(tracker.rows, summary, "changes" if dry_run and provisioned_count else "ok")
