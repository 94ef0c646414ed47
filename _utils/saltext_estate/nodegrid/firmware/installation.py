"""
Takes one device to the firmware in pillar.

From just before the flash until it is verified, the device's memory file holds ``upgrade``. So a run that
follows a killed one waits and verifies, instead of flashing again or calling the job done.
"""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from saltext_estate.core import cancellation
from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.errors import DeadlineError, EstateError, InputError, TransientError, log_failure
from saltext_estate.core.plan import enforcement
from saltext_estate.core.plan.changes import Action, Change, describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.plan.result import Result
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.nodegrid import addresses, maintenance
from saltext_estate.nodegrid.backup import snapshot
from saltext_estate.nodegrid.errors import ConnectionLostError, DeviceError, UnreachableError
from saltext_estate.nodegrid.settings.text import masking, show_output
from saltext_estate.nodegrid.transport import queries, transfer
from saltext_estate.nodegrid.transport.connection import Connection

from . import renames, staging
from .config import require_firmware

log = logging.getLogger(__name__)

UPGRADE_KEY = "upgrade"  # in the device's memory file


class _UpgradeRecord(NamedTuple):
    """An upgrade that was started and is not yet verified. These field names are keys in ``memory.json``."""

    old: str  # the version before the flash
    new: str  # the version being installed
    serial_number: str
    boot: str  # the kernel's id of the boot in which the flash began. "" once `settings` has only lost ones.
    began: float
    settings: snapshot.Pages  # masked: what must still be there afterwards


def _version_numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


class FirmwareInstaller:
    """The stages of one device's upgrade, on a connection that the caller has locked."""

    def __init__(
        self,
        connection: Connection,
        pillar: Mapping[str, Any],
        cache_file: Callable[[str, str], Path],
        emit: Callable[[str], None],
    ) -> None:
        """``cache_file`` returns the local file for a URL and a saltenv. ``emit`` reports progress."""
        self._connection = connection
        self._pillar = pillar
        self._cache_file = cache_file
        self._emit = emit
        self.firmware = require_firmware(pillar)
        self._endpoint = connection.config.desired_endpoint
        self._recorder = Recorder(addresses.SYSTEM, connection.device_id, dry_run=False)

    @cached_property
    def image(self) -> Path:
        """Return the local copy of the image, which is fetched on first use."""
        return self._cache_file(self.firmware.image, self.firmware.saltenv)

    @property
    def unfinished_upgrade(self) -> _UpgradeRecord | None:
        """Return the record of an upgrade that was started and not verified, if there is one."""
        record = self._connection.memory.get(UPGRADE_KEY)
        return _UpgradeRecord(**record) if record else None

    def _store_record(self, record: _UpgradeRecord | None) -> None:
        self._connection.memory.put(UPGRADE_KEY, record._asdict() if record else {})

    def _read_version_and_serial(self) -> tuple[str, str]:
        about = self._connection.read_with_reconnect(queries.read_about)
        version = show_output.parse_version(about)
        if not version:
            raise DeviceError(f"{self._endpoint}: /system/about shows no version, so nothing is flashed.")
        return version, queries.store_facts(self._connection, about).get("serial_number", "")

    def _read_boot_id(self) -> str:
        return transfer.run_in_shell(self._connection, ["cat", "/proc/sys/kernel/random/boot_id"]).strip()

    def _read_masked_settings(self) -> snapshot.Pages:
        return snapshot.mask_declared_secrets(snapshot.take_snapshot(self._connection), self._pillar)

    def running_version(self) -> str:
        """Return the firmware version that the device runs now."""
        return self._read_version_and_serial()[0]

    @contextmanager
    def _changes_in_errors(self) -> Iterator[None]:
        """Attach the changes made so far to any error."""
        try:
            yield
        except EstateError as error:
            error.changes = list(self._recorder.changes)
            raise

    def _describe_image(self) -> Change:
        file_name = self.firmware.file_name
        attributes = {"image": describe_change(None, file_name)}
        desired = {"image": self.firmware.sha256}
        return self._recorder.describe(Action.CREATE, addresses.IMAGE, file_name, attributes, desired=desired)

    def _describe_flash(self, old_version: str, new_version: str) -> Change:
        attributes = {"firmware": describe_change(old_version, new_version)}
        return self._recorder.describe(
            Action.UPDATE, addresses.FIRMWARE, "version", attributes, disruptive=True
        )

    def _preview_flash(self, comment: str, changes: list[Change]) -> Result:
        """Return a dry run's result. Repairing the settings that the upgrade may change is deferred."""
        recorder = Recorder(addresses.SYSTEM, self._connection.device_id, dry_run=True)
        recorder.apply_all(changes)
        for pattern in self.firmware.may_change:
            path_prefix = masking.mask_path(re.split(r"[ *?\[]", pattern)[0])
            recorder.defer("The upgrade may change these settings.", addresses.SETTING, path_prefix)
        return recorder.result(comment)

    def _result(self, comment: str) -> Result:
        return Result(comment, list(self._recorder.changes))

    def _version_to_replace(self) -> str | None:
        """Return the running version if it is not pillar's. Raises for a downgrade that is not allowed."""
        old_version = self.running_version()
        new_version = self.firmware.version
        log.debug("%s: it runs %s, and pillar declares %s", self._endpoint, old_version, new_version)
        if (
            _version_numbers(old_version) > _version_numbers(new_version)
            and not self.firmware.allow_downgrade
        ):
            raise InputError(
                f"{self._endpoint}: it runs {old_version}, which is later than {new_version}. Correct pillar "
                "nodegrid:firmware:version, or set nodegrid:firmware:allow_downgrade to true."
            )
        return None if old_version == new_version else old_version

    def preview(self, *, stage_only: bool = False) -> Result:
        """Return what a real run would do. A device in mid-upgrade is not contacted: it may be rebooting."""
        new_version = self.firmware.version
        record = self.unfinished_upgrade
        if record:
            if stage_only:
                return Result(f"Nothing is staged until the upgrade to {record.new} is verified.")
            changes = [self._describe_flash(record.old, record.new)]
            return self._preview_flash(f"Would wait for the upgrade to {record.new}, and verify it.", changes)
        old_version = self._version_to_replace()
        if not old_version:
            return Result(f"Already runs {new_version}.")
        is_staged = staging.inspect_images(self._connection, self.firmware, self.image).staged
        changes = [] if is_staged else [self._describe_image()]
        if stage_only:
            return Result(
                f"{new_version} is staged." if is_staged else f"Would stage {new_version}.", changes
            )
        changes.append(self._describe_flash(old_version, new_version))
        return self._preview_flash(f"Would install {new_version} and reboot.", changes)

    def stage(self) -> Result:
        """Copy the image to the device if it needs the upgrade, without flashing it."""
        if self.unfinished_upgrade or not self._version_to_replace():
            return self.preview(stage_only=True)
        self._stage_image()
        return self._result(f"{self.firmware.version} is staged.")

    def _stage_image(self) -> None:
        images = staging.inspect_images(self._connection, self.firmware, self.image)
        self._recorder.apply_all(
            [] if images.staged else [self._describe_image()],
            partial(staging.stage_image, self._connection, self.firmware, self.image, images, self._emit),
        )

    def install(self, *, factory_fresh: bool = False) -> Result:
        """Stage, back up, flash and verify. A ``factory_fresh`` unit has no settings to save or to lose."""
        earlier_result = self.finish()
        with self._changes_in_errors():
            old_version = self._version_to_replace()
            if not old_version:
                if earlier_result.changes:
                    return earlier_result
                return Result(f"Already runs {self.firmware.version}.")
            flash = self._describe_flash(old_version, self.firmware.version)
            enforcement.require_planned([flash], "Nothing was flashed.")  # ``finish`` records it
            self._stage_image()
            if not factory_fresh:  # unlike a backup in git, this one has the secrets
                file_name = time.strftime(f"before-{self.firmware.version}-%Y%m%d-%H%M%S.cfg", time.gmtime())
                maintenance.save_backup(
                    self._connection, {"destination": "local_system", "filename": file_name}
                )
            self._flash(old_version, {} if factory_fresh else self._read_masked_settings())
        return self.finish(just_flashed=True)

    def _flash(self, old_version: str, settings: snapshot.Pages) -> None:
        _, serial_number = self._read_version_and_serial()
        record = _UpgradeRecord(
            old_version, self.firmware.version, serial_number, self._read_boot_id(), time.time(), settings
        )
        values = {"image_location": "local_system", "filename": self.firmware.file_name}
        session = maintenance.fill_form(
            self._connection, "software_upgrade", values | maintenance.upgrade_values({})
        )
        self._emit(f"installing {record.new}, and rebooting")
        cancellation.raise_if_cancelled()
        self._store_record(record)
        try:
            maintenance.submit_form(session, "upgrade", self.firmware.timeout)
        except DeviceError:
            self._store_record(None)
            raise
        except ConnectionLostError as error:
            log_failure(error)  # the wait for the reboot shows whether the upgrade started
        session.close()

    def finish(self, *, just_flashed: bool = False) -> Result:
        """Wait for an upgrade that has been started, if there is one, and verify it. This never flashes."""
        record = self.unfinished_upgrade
        if not record:
            return self._result("")
        log.debug("%s: waiting for the upgrade from %s to %s", self._endpoint, record.old, record.new)
        with self._changes_in_errors():
            version, serial_number = self._wait_for_reboot(record)
            if serial_number != record.serial_number:
                self._store_record(None)
                if just_flashed:
                    raise EstateError(
                        f"{self._endpoint}: the device came back on {version} with another serial number, so "
                        "the upgrade is not verified. Check the unit, and its settings with nodegrid.drift."
                    )
                return self._result("Another unit has taken the place of the one that was being upgraded.")
            if version != record.old:
                self._recorder.changes.append(self._describe_flash(record.old, version))
            if version != record.new:
                self._store_record(None)
                raise EstateError(
                    f"{self._endpoint}: the device is back, but runs {version}, not {record.new}. "
                    "See its event log. A rerun flashes it again."
                )
            renamed_fields = self._verify_settings(record)
        self._store_record(None)
        settings_note = " Its settings are intact." if record.settings else ""
        if renamed_fields:
            settings_note += f" This release has renamed or moved {format_names(renamed_fields)}."
        return self._result(f"Runs {version}.{settings_note}")

    def _wait_for_reboot(self, record: _UpgradeRecord) -> tuple[str, str]:
        """Return the version and the serial number that the device has after its reboot."""

        def read_after_reboot() -> tuple[str, str]:
            if self._read_boot_id() == record.boot:  # a device stays up for a while after the command
                raise TransientError(f"{self._endpoint}: the device has not rebooted yet.")
            return self._read_version_and_serial()

        timeout = self.firmware.timeout
        deadline = Deadline(min(timeout, record.began + timeout - time.time()))
        errors_while_rebooting = (UnreachableError, ConnectionLostError, DeviceError)
        try:
            return retry_until(deadline, read_after_reboot, also_on=errors_while_rebooting)
        except DeadlineError as error:
            self._store_record(None)
            raise EstateError(
                f"{self._endpoint}: {timeout:g} s after the upgrade was ordered, the device has not "
                "rebooted. See its event log. A rerun flashes it again."
            ) from error
        except errors_while_rebooting as error:
            raise EstateError(
                f"{self._endpoint}: the device is not back {timeout:g} s after the upgrade began. It may "
                f"still be at work: do not cut its power. A rerun verifies it.\n{error}"
            ) from error

    def _verify_settings(self, record: _UpgradeRecord) -> list[str]:
        """Raise if a setting from before the flash is lost. Return the fields that were renamed or moved."""
        current = self._read_masked_settings() if record.settings else {}
        renamed = renames.find_moved_failover_fields(record.settings, current)
        if record.boot:  # only a whole snapshot shows which fields are new
            renamed |= renames.find_renamed_fields(record.settings, current)
        lost: snapshot.Pages = {}
        for path, page in record.settings.items():
            for name, old_value in page.items():
                new_value = current.get(path, {}).get(name, "")
                if (
                    new_value != old_value
                    and (path, name) not in renamed
                    and not self._may_change(path, name)
                ):
                    lost.setdefault(path, {})[name] = old_value
                    self._record_lost_setting(path, name, old_value, new_value)
        log.debug(
            "%s: compared %d paths, and %d lost a setting", self._endpoint, len(record.settings), len(lost)
        )
        if lost:
            self._store_record(record._replace(boot="", settings=lost))  # the others may change from now on
            labels = [f"{path} {name}" for path, page in lost.items() for name in page]
            raise EstateError(
                f"{self._endpoint}: it runs {record.new}, but {format_count(len(labels), 'setting')} did not "
                f"survive: {format_names(labels)}. Repair that with nodegrid.apply or nodegrid.restore, or "
                "accept it in pillar nodegrid:firmware:may_change. Then run this again."
            )
        return sorted(f"{path} {name}" for path, name in renamed)

    def _record_lost_setting(self, path: str, name: str, old_value: str, new_value: str) -> None:
        """Record a change that the upgrade has made by itself, and so is not checked against a plan."""
        attributes = {name: describe_change(old_value, new_value)}
        change = self._recorder.describe(Action.UPDATE, addresses.SETTING, path, attributes, path=[path])
        self._recorder.changes.append(change)

    def _may_change(self, path: str, name: str) -> bool:
        patterns = self.firmware.may_change
        return any(
            fnmatchcase(f"{path} {name}", pattern) or fnmatchcase(path, pattern) for pattern in patterns
        )

    def ensure(self, *, stage_only: bool, unattended: bool, test: bool) -> Result:
        """
        Run every stage that is due, for a single device outside a fleet run.

        An ``unattended`` run finishes an upgrade, but starts one only with ``flash_in_highstate``.
        """
        running_version = None if self.unfinished_upgrade else self.running_version()
        if unattended and not self.firmware.flash_in_highstate and running_version != self.firmware.version:
            if not running_version:
                return self.preview() if test else self.finish()
            return Result(
                f"Runs {running_version}. The change to {self.firmware.version} is held: run "
                "nodegrid.upgrade, or set pillar nodegrid:firmware:flash_in_highstate to true."
            )
        if running_version and self._version_to_replace():
            staging.check_image(self.firmware, self.image)
        if test:
            return self.preview(stage_only=stage_only)
        return self.stage() if stage_only else self.install()
