"""Every operation on one Nodegrid. The execution module and the proxy module only pass calls on to it."""

from __future__ import annotations

import logging
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.config.secrets import Resolver, is_sdb_address
from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.host import file_io
from saltext_estate.core.plan.removals import format_forget_command
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime import pillar_loader
from saltext_estate.core.waiting import Deadline, passes_within
from saltext_estate.nodegrid.firmware.installation import FirmwareInstaller
from saltext_estate.nodegrid.removal.record_file import DeviceRecord, RecordFile
from saltext_estate.nodegrid.removal.tracking import Tracker
from saltext_estate.nodegrid.settings import licenses, open_transactions
from saltext_estate.nodegrid.settings.converge import Convergence
from saltext_estate.nodegrid.settings.desired import DesiredSettings, SettingsParser
from saltext_estate.nodegrid.settings.pillar_secrets import PillarSecrets
from saltext_estate.nodegrid.settings.text import masking, show_output, syntax
from saltext_estate.nodegrid.settings.text.export import Export
from saltext_estate.nodegrid.transport import queries, ssh, transfer
from saltext_estate.nodegrid.transport.connection import Connection
from saltext_estate.nodegrid.transport.terminal import require_program

from . import addresses, maintenance, passwords, pillar
from .config import SafetyConfig
from .errors import UnreachableError
from .pillar import Declaration
from .script import Script, strip_lines

log = logging.getLogger(__name__)

_GRAINS_TIMEOUT = 5.0


def _parse_flag(name: str, value: Any) -> bool:
    return validation.parse_argument(name, validation.parse_flag, value)


def _parse_text(name: str, value: Any) -> str:
    return validation.parse_argument(name, validation.parse_text, value)


def _parse_retries(retries: Any, wait_secs: Any) -> tuple[int, float]:
    if type(retries) is not int or retries < 1 or type(wait_secs) not in (int, float) or wait_secs < 0:
        raise InputError("retries must be a whole number from 1, and wait_secs a number from 0.")
    return retries, wait_secs


@dataclass
class Nodegrid:
    """
    One device as one job sees it: the long-lived ``Connection``, with that job's pillar and Salt functions.

    The execution module documents the arguments of the methods that it shares a name with.
    """

    connection: Connection
    proxy: Any  # pillar proxy, not yet validated
    pillar: Mapping[str, Any]
    resolve: Resolver  # looks up an sdb:// address
    fetch_file: Callable[[str, str], Any]  # a salt:// URL and a saltenv -> the cached file's path, if any
    refresh_pillar: Callable[[], object]  # has the minion read its pillar and grains again
    record_file: RecordFile | None = field(default=None, kw_only=True)  # without one, nothing is recorded
    last_failure: str = field(default="", init=False)  # why one of the vendor's functions returned False

    def _record_failure(self, error: EstateError) -> None:
        self.last_failure = str(error)
        log.warning("%s", error)
        log_failure(error)

    def _lock_connection(self, **options: Any) -> AbstractContextManager[Connection]:
        pillar_loader.require_unaltered(self.pillar, "proxy")
        return self.connection.lock(self.proxy, self.resolve, **options)

    @contextmanager
    def lock(self, **options: Any) -> Iterator[Connection]:
        """Lock the device for this job, and wait for any transaction that an earlier job left open."""
        safety = pillar.read_safety(self.pillar.get("nodegrid"), Diagnostics())
        with self._lock_connection(**options) as connection:
            connection.rollback_timeout = safety.rollback_timeout
            open_transactions.wait_for_recorded(connection)
            yield connection

    def load_safety_config(self) -> SafetyConfig:
        """Return the safety settings in pillar ``nodegrid``. Raises ``InputError`` if one is wrong."""
        pillar_loader.require_rendered(self.pillar, *(f"nodegrid:{key}" for key in SafetyConfig.model_fields))
        diagnostics = Diagnostics()
        safety = pillar.read_safety(self.pillar.get("nodegrid"), diagnostics)
        diagnostics.raise_errors()
        return safety

    def cache_file(self, url: Any, saltenv: str) -> Path:
        """Return a local copy of the ``salt://`` file at ``url``."""
        cached_path = self.fetch_file(_parse_text("file", url), saltenv)
        if not cached_path or not Path(cached_path).is_file():
            raise InputError(f"File not found on master's file repository. Looked for {url} in {saltenv}.")
        return Path(cached_path)

    # Reachability and grains

    def ping(self, retries: Any = 5, wait_secs: Any = 2) -> bool:
        """Return whether the CLI answers. Only an unreachable device is tried again."""

        def cli_answers() -> bool:
            try:
                with self._lock_connection() as connection:
                    connection.get_write_session()
            except UnreachableError as error:
                self._record_failure(error)
                return False
            return True

        tries, pause = _parse_retries(retries, wait_secs)
        try:
            return passes_within(cli_answers, tries, pause)
        except EstateError as error:
            self._record_failure(error)
            return False

    def ping_icmp(self, retries: Any = 5, wait_secs: Any = 2) -> bool:
        """Return whether the device answers an ICMP echo from this host."""
        proxy = pillar.load_proxy(self.proxy, self.resolve)
        host = ssh.effective_settings(proxy, proxy.desired_endpoint)["hostname"]
        argv = [require_program("ping", "iputils-ping"), "-q", "-c", "1", "-W", "1", "--", host]

        def host_answers() -> bool:
            log.debug("%s: sending an ICMP echo", host)
            with suppress(subprocess.TimeoutExpired):
                return subprocess.run(argv, capture_output=True, timeout=10).returncode == 0
            return False

        return passes_within(host_answers, *_parse_retries(retries, wait_secs))

    def reconnect(self) -> bool:
        """Log in again, even with a password that was refused, and renew the grains."""
        with self.lock(reload=True) as connection:
            connection.replace_session(None)
            connection.clear_login_failures()
            queries.store_facts(connection, connection.read_with_reconnect(queries.read_about))
        self.refresh_pillar()
        return True

    def read_facts(self, *, may_log_in: bool = True) -> dict[str, str]:
        """
        Return the ``nodegrid`` grains, or the last known ones if the device is off or busy.

        This never fails and never waits long. Without ``may_log_in`` it logs in only if no grains are known.
        """
        # Salt asks for grains just before it renews pillar, so the last job's pillar may be the newer one.
        proxy_pillar = self.connection.proxy_pillar or self.proxy
        try:
            with self.connection.lock(proxy_pillar, self.resolve, wait=0) as connection:
                if may_log_in or not connection.memory.get("facts"):
                    timeout = min(_GRAINS_TIMEOUT, connection.config.timeouts.connect)
                    about = queries.read_about(connection.get_session(timeout), timeout)
                    return queries.store_facts(connection, about)
        except EstateError as error:
            log.info("Using the last known grains: %s", error)
            log_failure(error)
        try:
            return self.connection.memory.get("facts")
        except EstateError as error:
            log_failure(error)
            return {}

    # Reading

    def get_system_about(self, raw: bool = False) -> Any:
        """Return the fields of ``/system/about`` or, with ``raw``, what ``cli`` returns for that page."""
        if raw:
            return self.cli("show /system/about")
        with self.lock() as connection:
            return connection.read_with_reconnect(queries.read_about)

    def check_version(self, desired_version: Any) -> tuple[bool, str] | bool:
        """Return whether the device runs that version, and the one it runs; or False if it cannot be read."""
        try:
            version = show_output.parse_version(self.get_system_about())
        except EstateError as error:
            self._record_failure(error)
            return False
        return (version == str(desired_version).strip().removeprefix("v"), version) if version else False

    def show(self, path: Any) -> show_output.Row | list[show_output.Row]:
        """Return the page or table at ``path``, with secrets masked."""
        path = validation.parse_argument("path", syntax.parse_path, path)
        with self.lock() as connection:
            read = (
                open_transactions.read_confirmed
                if path.startswith("/settings")
                else Connection.read_with_reconnect
            )
            parsed = show_output.parse(read(connection, lambda session: session.run(f"show {path}")))
        pillar_secrets = PillarSecrets(self.pillar, self.resolve)
        if isinstance(parsed, dict):
            return pillar_secrets.mask_page(path, masking.mask_page(parsed))
        return [pillar_secrets.mask_page(path, masking.mask_row(path, row)) for row in parsed]

    def _read_export_text(self, arguments: str) -> str:
        with self.lock() as connection:
            return open_transactions.read_confirmed(
                connection, lambda session: queries.read_export_text(session, arguments)
            )

    def get_settings(self, path: Any) -> dict[str, dict[str, str]]:
        """Return the settings under ``path`` as path -> field -> value, with secrets masked."""
        path = validation.parse_argument("path", syntax.parse_path, path)
        pages = Export(self._read_export_text(path)).pages
        label = masking.PathLabels()
        pillar_secrets = PillarSecrets(self.pillar, self.resolve)
        return {
            label(page_path): pillar_secrets.mask_page(page_path, masking.mask_page(page))
            for page_path, page in pages.items()
        }

    def export_settings(self, path: Any) -> str:
        """Return the export of ``path``, which options may follow. It is masked unless they say otherwise."""
        words = _parse_text("path", path).split()
        for word in words:  # an option may hold no character that a path may not
            validation.parse_argument("path", syntax.parse_path, word.lstrip("-"))
        output = self._read_export_text(" ".join(words))
        if "--plain-password" in words:
            return strip_lines(output)
        return strip_lines(PillarSecrets(self.pillar, self.resolve).mask_text(masking.mask_text(output)))

    # The operator's own lines

    def _run_script(self, text: Any, source: str, ignore_errors: Any, shell_command: str = "") -> Script:
        section = self.pillar.get("nodegrid")
        keys = section.get("licenses") if isinstance(section, Mapping) else None
        script = Script(
            _parse_text(source, text),
            source,
            shell_command=shell_command,
            ignore_errors=_parse_flag("ignore_errors", ignore_errors),
            license_keys=[key for key in keys if isinstance(key, str)] if isinstance(keys, list) else [],
            pillar_secrets=PillarSecrets(self.pillar, self.resolve),
        )
        with self.lock() as connection:
            return script.run(connection)

    def cli(self, command: Any, raw: bool = False, ignore_errors: bool = False) -> Any:
        """Run CLI lines, and return each one's output or, with ``raw``, the whole exchange as text."""
        script = self._run_script(command, "command", ignore_errors)
        return script.transcript if raw else script.results

    def cli_file(self, file: Any, saltenv: str = "base", ignore_errors: bool = False) -> Any:
        """Run the CLI lines in a ``salt://`` file, and return their output, or None if it is empty."""
        text = file_io.read_text(self.cache_file(file, saltenv), file)
        return self._run_script(text, file, ignore_errors).results if text.strip() else None

    def cli_shell(self, command: Any, ignore_errors: bool = False) -> Any:
        """Run lines in the device's shell, and return each one's output."""
        return self._run_script(command, "command", ignore_errors, "shell").results

    def cli_root_shell(self, command: Any, ignore_errors: bool = False) -> Any:
        """Run lines in the device's shell as root, and return each one's output."""
        return self._run_script(command, "command", ignore_errors, "shell sudo su -").results

    # Desired state

    def converge(
        self,
        desired: DesiredSettings,
        diagnostics: Diagnostics,
        test: bool,
        *,
        set_own_password: bool = False,
        open_tracker: Callable[[str], Tracker] | None = None,
    ) -> Result:
        """
        Take the device to ``desired``, unless ``diagnostics`` has an error from parsing it.

        ``set_own_password`` also sets ``proxy:password``, if pillar has a previous one to replace.
        """
        safety = self.load_safety_config()
        diagnostics.raise_errors()
        with self.lock_for_change() as connection:
            convergence = Convergence(connection, desired, safety, diagnostics, open_tracker=open_tracker)
            if set_own_password and connection.config.previous and connection.config.previous.password:
                convergence.declare_own_password()
            return convergence.run(test)

    @contextmanager
    def lock_for_change(self) -> Iterator[Connection]:
        """
        Lock the device, and afterwards refresh the minion's pillar if its address or password has changed.

        A state run has newer pillar than the minion keeps in memory, so the next job would use the old login.
        """
        login_changed = False
        try:
            with self.lock(reload=True) as connection:
                old_endpoint = connection.get_session().endpoint
                try:
                    yield connection
                finally:
                    session = connection.current_session()
                    login_changed = bool(session and session.endpoint != old_endpoint)
        finally:
            if login_changed:
                log.debug("%s: the login has changed, so refreshing pillar", old_endpoint)
                self.refresh_pillar()

    def _lookup_pillar(self, key: Any) -> Any:
        pillar_loader.require_rendered(self.pillar, str(key))
        return validation.parse_argument(
            f"pillar {key}", partial(validation.lookup_path, self.pillar), str(key)
        )

    def set_settings(
        self,
        path: Any,
        values: Any = None,
        values_pillar: Any = None,
        prune: bool = False,
        test: bool = False,
    ) -> Result:
        """Ensure that the page or list at ``path`` has ``values``, or those at the key ``values_pillar``."""
        if (values is None) == (values_pillar is None):
            raise InputError("Give either values or values_pillar.")
        diagnostics = Diagnostics()
        parser = SettingsParser(diagnostics, self.resolve, from_arguments=values_pillar is None)
        if values_pillar is None:
            parser.add_settings(
                path, validation.to_plain_data(values), f"{masking.mask_path(str(path))} values"
            )
        else:
            parser.add_settings(path, self._lookup_pillar(values_pillar), f"pillar {values_pillar}")
        if _parse_flag("prune", prune):
            parser.add_prune(path, "prune")
        parser.desired.may_follow_other_states = test
        return self.converge(parser.finish(), diagnostics, test)

    def delete(self, path: Any, match: Any = None, test: bool = False) -> Result:
        """Delete the item at ``path`` or, with ``match``, the items of that list that have those values."""
        diagnostics = Diagnostics()
        parser = SettingsParser(diagnostics, self.resolve, from_arguments=True)
        parser.add_absent(path, validation.to_plain_data(match), masking.mask_path(str(path)))
        return self.converge(parser.finish(), diagnostics, test)

    def load_declaration(self, diagnostics: Diagnostics) -> Declaration:
        """Return what pillar declares for the device. Errors raise, and warnings go to ``diagnostics``."""
        pillar_loader.require_rendered(self.pillar, "proxy", "nodegrid")
        declaration = pillar.read_nodegrid(self.pillar.get("nodegrid"), diagnostics, self.resolve)
        proxy = pillar.read_proxy(self.proxy, diagnostics, self.resolve)
        if proxy:
            pillar.check_own_account(proxy, declaration.desired, diagnostics)
        diagnostics.raise_errors()
        return declaration

    def configure(self, test: bool = False) -> Result:
        """Take the device to all the settings in its pillar and to ``proxy:password``, and record that."""
        diagnostics = Diagnostics()
        declaration = self.load_declaration(diagnostics)
        converge = partial(self.converge, declaration.desired, diagnostics, test, set_own_password=True)
        file = self.record_file
        if file and pillar.has_device_section(self.pillar):
            return converge(
                open_tracker=lambda serial: Tracker(DeviceRecord(file, test, serial), declaration)
            )
        if file and file.read().entries:
            diagnostics.warn(
                "pillar nodegrid",
                "the key is gone, so what it set is no longer managed. Nothing is removed. If that is a "
                "mistake, check the top file. To plan the removals, write nodegrid: {settings: {}}. "
                "To end this note: " + format_forget_command(f"{addresses.SYSTEM}:{file.device_id}"),
            )
        return converge()

    def import_settings(
        self, command: Any, test: bool = False, source: str = "command"
    ) -> dict[str, Any] | bool:
        """Apply lines in an export's format. Return True as the vendor does, unless there is more to say."""
        diagnostics = Diagnostics()
        parser = SettingsParser(diagnostics, self.resolve)
        parser.add_import_text(_parse_text(source, command), source)
        result = self.converge(parser.finish(), diagnostics, test)
        return result.to_salt() if test or result.warnings else True

    def import_settings_file(self, file: Any, saltenv: str = "base", test: bool = False) -> Any:
        """Apply a ``salt://`` file as ``import_settings`` does. Return None if it is empty."""
        text = file_io.read_text(self.cache_file(file, saltenv), file)
        return self.import_settings(text, test, file) if text.strip() else None

    def set_licenses(self, key: Any = None, key_pillar: Any = None, test: bool = False) -> Result:
        """Install ``key``, or the key at ``key_pillar``, or with neither all of ``nodegrid:licenses``."""
        if key is not None and key_pillar is not None:
            raise InputError("Give either key or key_pillar.")
        if key is None and key_pillar is None:
            declared_keys = self.load_declaration(Diagnostics()).licenses
            keys = {
                f"nodegrid:licenses:{index}": license_key for index, license_key in enumerate(declared_keys)
            }
        else:
            name = "license" if key_pillar is None else key_pillar
            raw_key = key if key_pillar is None else self._lookup_pillar(key_pillar)
            keys = {
                name: validation.parse_argument(
                    name, partial(pillar.read_license_key, resolve=self.resolve), raw_key
                )
            }
        with self.lock() as connection:
            return licenses.ensure_installed(connection, keys, test)

    def add_license(self, lic_key: Any) -> bool:
        """Install one licence key. A missing key is an error, and does not mean all of pillar's."""
        self.set_licenses("" if lic_key is None else lic_key)
        return True

    # Maintenance

    @contextmanager
    def _lock_for_form(
        self, option_name: str, form_field: str, options: Mapping[str, Any]
    ) -> Iterator[tuple[Connection, dict[str, str]]]:
        """Parse a form's arguments and lock the device, keeping their ``sdb://`` values out of errors."""
        values = maintenance.location_values(option_name, form_field, options, self.resolve)
        with self.lock() as connection:
            connection.secrets |= {
                value for name, value in values.items() if is_sdb_address(options.get(name))
            }
            yield connection, values

    def save_settings(self, **options: Any) -> bool:
        """Have the device write a backup, to its own disk or to a server."""
        with self._lock_for_form("destination", "destination", options) as (connection, values):
            maintenance.save_backup(connection, values)
        return True

    def apply_settings(self, **options: Any) -> bool:
        """Have the device restore a backup, without the protection of a transaction."""
        with self._lock_for_form("from_destination", "from", options) as (connection, values):
            maintenance.restore_backup(connection, values)
        return True

    def software_upgrade(
        self, wait: Any = True, retries: Any = 150, wait_secs: Any = 5, **options: Any
    ) -> bool:
        """Install the image that ``options`` name and, with ``wait``, check the version after the reboot."""
        upgrade_values = maintenance.upgrade_values(options)
        tries, pause = _parse_retries(retries, wait_secs)
        will_wait = _parse_flag("wait", wait)
        with self._lock_for_form("image_location", "image_location", options) as (connection, values):
            upgrade = maintenance.SoftwareUpgrade(
                connection, values | upgrade_values, self.load_safety_config()
            )
            upgrade.start(will_wait=will_wait)
            if will_wait:
                # Each of the vendor's tries also spends up to a second on a ping.
                upgrade.wait(Deadline(tries * (pause + 1)), pause)
        if will_wait:
            self.refresh_pillar()
        return True

    def set_firmware(self, stage_only: Any = False, unattended: Any = False, test: bool = False) -> Result:
        """Take the device to the firmware in pillar ``nodegrid:firmware``."""
        stage_only = _parse_flag("stage_only", stage_only)
        unattended = _parse_flag("unattended", unattended)
        with self.lock(reload=True) as connection:
            installer = FirmwareInstaller(connection, self.pillar, self.cache_file, log.info)
            result = installer.ensure(stage_only=stage_only, unattended=unattended, test=test)
        if not test and any(change.address.kind == addresses.FIRMWARE for change in result.changes):
            self.refresh_pillar()
        return result

    def cp_file(self, file: Any, destination: Any, saltenv: str = "base") -> bool:
        """Copy a ``salt://`` file into the folder ``destination`` on the device."""
        source = self.cache_file(file, saltenv)
        folder = _parse_text("destination", destination)
        transfer.check_names(source.name, folder)
        with self.lock() as connection:
            transfer.copy_file(connection, source, folder)
        return True

    def change_default_password(self) -> tuple[bool, str]:
        """Change a factory-fresh unit's password to ``proxy:password``, and renew the grains."""
        with self.lock(reload=True) as connection:
            message = passwords.change_default_password(connection, self.load_safety_config())
            queries.store_facts(connection, connection.read_with_reconnect(queries.read_about))
        self.refresh_pillar()
        return True, message


# The functions that the vendor's proxy module has. Ours offers them under the same names.
VENDOR_FUNCTIONS = (
    "add_license", "apply_settings", "change_default_password", "check_version", "cli", "cli_file",
    "cli_root_shell", "cli_shell", "cp_file", "export_settings", "get_system_about", "import_settings",
    "import_settings_file", "ping", "ping_icmp", "save_settings", "software_upgrade",
)  # fmt: skip
