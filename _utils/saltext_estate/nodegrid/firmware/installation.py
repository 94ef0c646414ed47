"""
Takes one device to the firmware in pillar.

From just before the flash until it is verified, the device's memory holds ``upgrade``. So a run that
follows a killed one waits and verifies, instead of flashing again or calling the job done.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from saltext_estate.core import cancellation
from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.output.results import Outcome, build_outcome, describe_change
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.nodegrid import maintenance
from saltext_estate.nodegrid.backup import snapshot
from saltext_estate.nodegrid.errors import ConnectionLostError, DeviceError, UnreachableError
from saltext_estate.nodegrid.settings.text import show_output
from saltext_estate.nodegrid.transport import queries, transfer
from saltext_estate.nodegrid.transport.connection import Connection

from . import staging
from .config import require_firmware

UPGRADE_KEY = "upgrade"


class _Record(NamedTuple):
    old: str
    new: str
    serial_number: str
    boot: str  # the kernel's id of the boot in which the flash was ordered
    began: float
    settings: snapshot.Pages  # masked: what must be there afterwards


class _NotRebooted(Exception):
    pass


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


class FirmwareInstaller:
    """For a connection that the caller holds. ``fetch`` gives the file for a URL and a saltenv."""

    def __init__(
        self,
        connection: Connection,
        pillar: Mapping[str, Any],
        fetch: Callable[[str, str], Path],
        say: Callable[[str], None],
    ) -> None:
        self._connection, self._pillar, self._fetch, self._say = connection, pillar, fetch, say
        self.firmware, self._where = require_firmware(pillar), connection.config.desired_endpoint
        self.changes: dict[str, Any] = {}

    @cached_property
    def image(self) -> Path:
        return self._fetch(self.firmware.image, self.firmware.saltenv)

    @property
    def unfinished_upgrade(self) -> _Record | None:
        record = self._connection.memory.get(UPGRADE_KEY)
        return _Record(**record) if record else None

    def _remember(self, record: _Record | None) -> None:
        self._connection.memory.put(UPGRADE_KEY, record._asdict() if record else {})

    def _about(self) -> tuple[str, str]:
        """The version and the serial number."""
        about = self._connection.read_with_reconnect(queries.read_about)
        if not (version := show_output.parse_version(about)):
            raise DeviceError(f"{self._where}: /system/about shows no version, so nothing is flashed.")
        return version, queries.store_facts(self._connection, about).get("serial_number", "")

    def _boot(self) -> str:
        return transfer.run_in_shell(self._connection, ["cat", "/proc/sys/kernel/random/boot_id"]).strip()

    def _settings(self) -> snapshot.Pages:
        return snapshot.mask_declared_secrets(snapshot.take_snapshot(self._connection), self._pillar)

    def running_version(self) -> str:
        return self._about()[0]

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except EstateError as err:
            raise type(err)(str(err), changes=self.changes) from None

    def _outcome(self, comment: str) -> Outcome:
        return build_outcome(comment, dict(self.changes))

    def _due(self) -> str | None:
        """The version that the device is to leave, if any."""
        old, new = self.running_version(), self.firmware.version
        if _numbers(old) > _numbers(new) and not self.firmware.allow_downgrade:
            raise InputError(
                f"{self._where}: it runs {old}, which is later than {new}. Correct pillar "
                "nodegrid:firmware:version, or set nodegrid:firmware:allow_downgrade to true."
            )
        return None if old == new else old

    def preview(self, *, stage_only: bool = False) -> Outcome:
        """A device with an unfinished upgrade is not asked, since it may be rebooting."""
        new = self.firmware.version
        if record := self.unfinished_upgrade:
            if stage_only:
                return build_outcome(f"Nothing is staged until the upgrade to {record.new} is verified.")
            changes = {"firmware": describe_change(record.old, record.new)}
            return build_outcome(f"Would wait for the upgrade to {record.new}, and verify it.", changes)
        if not (old := self._due()):
            return build_outcome(f"Already runs {new}.")
        staged = staging.inspect_images(self._connection, self.firmware, self.image).staged
        changes = {} if staged else {"image": describe_change(None, self.firmware.file_name)}
        if stage_only:
            return build_outcome(f"{new} is staged." if staged else f"Would stage {new}.", changes)
        return build_outcome(
            f"Would install {new} and reboot.", {**changes, "firmware": describe_change(old, new)}
        )

    def stage(self) -> Outcome:
        if self.unfinished_upgrade or not self._due():
            return self.preview(stage_only=True)
        self._stage()
        return self._outcome(f"{self.firmware.version} is staged.")

    def _stage(self) -> None:
        if staging.stage_image(self._connection, self.firmware, self.image, self._say):
            self.changes["image"] = describe_change(None, self.firmware.file_name)

    def install(self, *, factory_fresh: bool = False) -> Outcome:
        """A ``fresh`` unit has no settings to save or to lose."""
        done = self.finish()
        with self._reporting():
            if not (old := self._due()):
                return done if done["changes"] else build_outcome(f"Already runs {self.firmware.version}.")
            self._stage()
            if not factory_fresh:  # unlike a backup in git, this one has the secrets
                name = time.strftime(f"before-{self.firmware.version}-%Y%m%d-%H%M%S.cfg", time.gmtime())
                maintenance.save_backup(self._connection, {"destination": "local_system", "filename": name})
            self._flash(old, {} if factory_fresh else self._settings())
        return self.finish(just_flashed=True)

    def _flash(self, old: str, settings: snapshot.Pages) -> None:
        record = _Record(old, self.firmware.version, self._about()[1], self._boot(), time.time(), settings)
        values = {"image_location": "local_system", "filename": self.firmware.file_name}
        session = maintenance.fill_form(
            self._connection, "software_upgrade", values | maintenance.upgrade_values({})
        )
        self._say(f"installing {record.new}, and rebooting")
        cancellation.raise_if_cancelled()
        self._remember(record)
        try:
            maintenance.submit_form(session, "upgrade", self.firmware.timeout)
        except DeviceError:
            self._remember(None)
            raise
        except ConnectionLostError:
            pass  # the wait finds out what became of it
        session.close()

    def finish(self, *, just_flashed: bool = False) -> Outcome:
        """Wait for an upgrade that has been ordered, and verify it. This never flashes."""
        if not (record := self.unfinished_upgrade):
            return self._outcome("")
        with self._reporting():
            version, serial_number = self._wait(record)
            if serial_number != record.serial_number:
                self._remember(None)
                if just_flashed:
                    raise EstateError(
                        f"{self._where}: the device came back on {version} with another serial number, so "
                        "the upgrade is not verified. Check the unit, and its settings with nodegrid.drift."
                    )
                return self._outcome("Another unit has taken the place of the one that was being upgraded.")
            if version != record.old:
                self.changes["firmware"] = describe_change(record.old, version)
            if version != record.new:
                self._remember(None)
                raise EstateError(
                    f"{self._where}: the device is back, but runs {version}, not {record.new}. "
                    "See its event log. A rerun flashes it again."
                )
            self._verify(record)
        self._remember(None)
        intact = " Its settings are intact." if record.settings else ""
        return self._outcome(f"Runs {version}.{intact}")

    def _wait(self, record: _Record) -> tuple[str, str]:
        def rebooted() -> tuple[str, str]:
            if self._boot() == record.boot:  # it stays up for a while after the command
                raise _NotRebooted
            return self._about()

        limit = self.firmware.timeout
        deadline = Deadline(min(limit, record.began + limit - time.time()))
        try:
            return retry(
                rebooted, (_NotRebooted, UnreachableError, ConnectionLostError, DeviceError), deadline
            )
        except _NotRebooted:
            self._remember(None)
            raise EstateError(
                f"{self._where}: {limit:g} s after the upgrade was ordered, the device has not rebooted. "
                "See its event log. A rerun flashes it again."
            ) from None
        except (UnreachableError, ConnectionLostError, DeviceError) as err:
            raise EstateError(
                f"{self._where}: the device is not back {limit:g} s after the upgrade began. It may still be "
                f"at work: do not cut its power. A rerun verifies it.\n{err}"
            ) from None

    def _verify(self, record: _Record) -> None:
        """Fields that the new firmware adds are no loss."""
        now = self._settings() if record.settings else {}
        lost: snapshot.Pages = {}
        for path, page in record.settings.items():
            for name, old in page.items():
                new, label = now.get(path, {}).get(name, ""), f"{path} {name}"
                expected = any(
                    fnmatchcase(label, p) or fnmatchcase(path, p) for p in self.firmware.may_change
                )
                if new != old and not expected:
                    lost.setdefault(path, {})[name] = old
                    self.changes.setdefault(path, {})[name] = describe_change(old, new)
        if lost:
            self._remember(record._replace(settings=lost))  # the others are free to change from now on
            labels = [f"{path} {name}" for path, page in lost.items() for name in page]
            raise EstateError(
                f"{self._where}: it runs {record.new}, but {format_count(len(labels), 'setting')} did not survive: "
                f"{format_names(labels)}. Repair that with nodegrid.apply or nodegrid.restore, or accept it in "
                "pillar nodegrid:firmware:may_change. Then run this again."
            )

    def ensure(self, *, stage_only: bool, unattended: bool, test: bool) -> Outcome:
        """All of it, for a device on its own."""
        running = None if self.unfinished_upgrade else self.running_version()
        if unattended and not self.firmware.flash_in_highstate and running != self.firmware.version:
            if not running:
                return self.preview() if test else self.finish()
            return build_outcome(
                f"Runs {running}. The change to {self.firmware.version} is held: run nodegrid.upgrade, or set "
                "pillar nodegrid:firmware:flash_in_highstate to true."
            )
        if running and self._due():
            staging.check_image(self.firmware, self.image)
        if test:
            return self.preview(stage_only=stage_only)
        return self.stage() if stage_only else self.install()
