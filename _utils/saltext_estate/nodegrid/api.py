"""Everything that can be asked of one Nodegrid. The execution module and the proxy only pass calls on."""

from __future__ import annotations

import logging
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.config.secrets import Resolver, is_sdb_address
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import file_io
from saltext_estate.core.output.results import Outcome
from saltext_estate.core.runtime import pillar_loader
from saltext_estate.core.waiting import Deadline, passes_within
from saltext_estate.nodegrid.settings.converge import Convergence
from saltext_estate.nodegrid.settings.desired import DesiredSettings, SettingsParser
from saltext_estate.nodegrid.settings.pillar_secrets import PillarSecrets
from saltext_estate.nodegrid.settings.text import masking, show_output, syntax
from saltext_estate.nodegrid.settings.text.export import Export
from saltext_estate.nodegrid.transport.connection import Connection
from saltext_estate.nodegrid.transport.terminal import require_program

from . import maintenance, passwords, pillar
from .config import SafetyConfig
from .errors import UnreachableError
from .firmware import installation
from .pillar import Declaration
from .script import Script, strip_lines
from .settings import licenses, open_transactions
from .transport import queries, ssh, transfer

log = logging.getLogger(__name__)

_GRAINS_TIMEOUT = 5.0


def _flag(name: str, given: Any) -> bool:
    return validation.parse_argument(name, validation.parse_flag, given)


def _tries(retries: Any, wait_secs: Any) -> tuple[int, float]:
    if type(retries) is not int or retries < 1 or type(wait_secs) not in (int, float) or wait_secs < 0:
        raise InputError("retries must be a whole number from 1, and wait_secs a number from 0.")
    return retries, wait_secs


@dataclass
class Nodegrid:
    """A view of a long-lived ``Connection`` through one job's pillar."""

    connection: Connection
    proxy: Any
    pillar: Mapping[str, Any]
    resolve: Resolver
    fetch_file: Callable[
        [str, str], Any
    ]  # a salt:// URL and a saltenv -> the cached file's path, if there is one
    refresh_pillar: Callable[[], object]  # has the minion read its pillar and grains again
    last_failure: str = field(default="", init=False)  # why a function of the vendor's returned False

    def _note(self, err: EstateError) -> None:
        self.last_failure = str(err)
        log.warning("%s", err)

    def _lock_connection(self, **options: Any) -> AbstractContextManager[Connection]:
        pillar_loader.require_unaltered(self.pillar, "proxy")
        return self.connection.lock(self.proxy, self.resolve, **options)

    @contextmanager
    def lock(self, **options: Any) -> Iterator[Connection]:
        """Lock the device for this job, once any transaction that an earlier job left open has ended."""
        safety = pillar.read_safety(self.pillar.get("nodegrid"), Diagnostics())
        with self._lock_connection(**options) as connection:
            connection.rollback_timeout = safety.rollback_timeout
            open_transactions.wait_for_recorded(connection)
            yield connection

    def load_safety_config(self) -> SafetyConfig:
        pillar_loader.require_unaltered(
            self.pillar, *(f"nodegrid:{key}" for key in SafetyConfig.model_fields)
        )
        findings = Diagnostics()
        safety = pillar.read_safety(self.pillar.get("nodegrid"), findings)
        findings.raise_errors()
        return safety

    def cache_file(self, url: Any, saltenv: str) -> Path:
        cached = self.fetch_file(validation.parse_argument("file", validation.parse_text, url), saltenv)
        if not cached or not Path(cached).is_file():
            raise InputError(f"File not found on master's file repository. Looked for {url} in {saltenv}.")
        return Path(cached)

    # Being there

    def ping(self, retries: Any = 5, wait_secs: Any = 2) -> bool:
        def answers() -> bool:
            try:
                with self._lock_connection() as connection:
                    connection.get_write_session()
            except UnreachableError as err:
                self._note(err)
                return False
            return True

        tries = _tries(retries, wait_secs)
        try:
            return passes_within(answers, *tries)
        except EstateError as err:
            self._note(err)
            return False

    def ping_icmp(self, retries: Any = 5, wait_secs: Any = 2) -> bool:
        proxy = pillar.load_proxy(self.proxy, self.resolve)
        host = ssh.effective_settings(proxy, proxy.desired_endpoint)["hostname"]
        argv = [require_program("ping", "iputils-ping"), "-q", "-c", "1", "-W", "1", "--", host]

        def answers() -> bool:
            with suppress(subprocess.TimeoutExpired):
                return subprocess.run(argv, capture_output=True, timeout=10).returncode == 0
            return False

        return passes_within(answers, *_tries(retries, wait_secs))

    def reconnect(self) -> bool:
        with self.lock(reload=True) as connection:
            connection.replace_session(None)
            connection.clear_login_failures()
            queries.store_facts(connection, connection.read_with_reconnect(queries.read_about))
        self.refresh_pillar()
        return True

    def read_facts(self, *, may_log_in: bool = True) -> dict[str, str]:
        """Never waits long and never fails: a device that is off or busy keeps its last known facts."""
        try:
            # Salt asks for grains just before it renews pillar, so the last job's may be the newer.
            with self.connection.lock(
                self.connection.proxy_pillar or self.proxy, self.resolve, wait=0
            ) as connection:
                if may_log_in or not connection.memory.get("facts"):
                    timeout = min(_GRAINS_TIMEOUT, connection.config.timeouts.connect)
                    return queries.store_facts(
                        connection, queries.read_about(connection.get_session(timeout), timeout)
                    )
        except EstateError as err:
            log.info("Using the last known grains: %s", err)
        with suppress(EstateError):
            return self.connection.memory.get("facts")
        return {}

    # Reading

    def get_system_about(self, raw: bool = False) -> Any:
        if raw:
            return self.cli("show /system/about")
        with self.lock() as connection:
            return connection.read_with_reconnect(queries.read_about)

    def check_version(self, desired_version: Any) -> tuple[bool, str] | bool:
        try:
            current = show_output.parse_version(self.get_system_about())
        except EstateError as err:
            self._note(err)
            return False
        return (current == str(desired_version).strip().removeprefix("v"), current) if current else False

    def show(self, path: Any) -> show_output.Row | list[show_output.Row]:
        place = validation.parse_argument("path", syntax.parse_path, path)
        with self.lock() as connection:
            read = (
                open_transactions.read_confirmed
                if place.startswith("/settings")
                else Connection.read_with_reconnect
            )
            parsed = show_output.parse(read(connection, lambda session: session.run(f"show {place}")))
        declared = PillarSecrets(self.pillar, self.resolve)
        if isinstance(parsed, dict):
            return declared.mask_page(place, masking.mask_page(parsed))
        return [declared.mask_page(place, masking.mask_row(place, row)) for row in parsed]

    def _export(self, arguments: str) -> str:
        with self.lock() as connection:
            return open_transactions.read_confirmed(
                connection, lambda session: queries.read_export_text(session, arguments)
            )

    def get_settings(self, path: Any) -> dict[str, dict[str, str]]:
        place, label = validation.parse_argument("path", syntax.parse_path, path), masking.PathLabels()
        pages = Export(self._export(place)).pages
        declared = PillarSecrets(self.pillar, self.resolve)
        return {label(at): declared.mask_page(at, masking.mask_page(page)) for at, page in pages.items()}

    def export_settings(self, path: Any) -> str:
        words = validation.parse_argument("path", validation.parse_text, path).split()
        for word in words:
            validation.parse_argument("path", syntax.parse_path, word.lstrip("-"))
        output = self._export(" ".join(words))
        if "--plain-password" in words:
            return strip_lines(output)
        return strip_lines(PillarSecrets(self.pillar, self.resolve).mask_text(masking.mask_text(output)))

    # The operator's own lines

    def _script(self, text: Any, source: str, ignore_errors: Any, shell: str = "") -> Script:
        declared = self.pillar.get("nodegrid")
        keys = declared.get("licenses") if isinstance(declared, Mapping) else None
        script = Script(
            validation.parse_argument(source, validation.parse_text, text),
            source,
            shell=shell,
            ignore_errors=_flag("ignore_errors", ignore_errors),
            hidden=[key for key in keys if isinstance(key, str)] if isinstance(keys, list) else [],
            declared=PillarSecrets(self.pillar, self.resolve),
        )
        with self.lock() as connection:
            return script.run(connection)

    def cli(self, command: Any, raw: bool = False, ignore_errors: bool = False) -> Any:
        script = self._script(command, "command", ignore_errors)
        return script.transcript if raw else script.results

    def cli_file(self, file: Any, saltenv: str = "base", ignore_errors: bool = False) -> Any:
        text = file_io.read_text(self.cache_file(file, saltenv), file)
        return self._script(text, file, ignore_errors).results if text.strip() else None

    def cli_shell(self, command: Any, ignore_errors: bool = False) -> Any:
        return self._script(command, "command", ignore_errors, "shell").results

    def cli_root_shell(self, command: Any, ignore_errors: bool = False) -> Any:
        return self._script(command, "command", ignore_errors, "shell sudo su -").results

    # Desired state

    def converge(
        self, desired: DesiredSettings, findings: Diagnostics, test: bool, *, set_own_password: bool = False
    ) -> Outcome:
        safety = self.load_safety_config()
        findings.raise_errors()
        with self.lock_for_change() as connection:
            run = Convergence(connection, desired, safety, findings)
            if set_own_password and connection.config.previous and connection.config.previous.password:
                run.declare_own_password()
            return run.run(test)

    @contextmanager
    def lock_for_change(self) -> Iterator[Connection]:
        """
        A state run has newer pillar than the minion's memory. If it moves the device or changes
        its password, the next job would use the old ones, so the minion is told to catch up.
        """
        moved = False
        try:
            with self.lock(reload=True) as connection:
                before = connection.get_session().endpoint
                try:
                    yield connection
                finally:
                    moved = bool((session := connection.current_session()) and session.endpoint != before)
        finally:
            if moved:
                self.refresh_pillar()

    def _from_pillar(self, key: Any) -> Any:
        pillar_loader.require_unaltered(self.pillar, str(key))
        return validation.parse_argument(
            f"pillar {key}", lambda given: validation.lookup_path(self.pillar, str(given)), key
        )

    def set_settings(
        self,
        path: Any,
        values: Any = None,
        values_pillar: Any = None,
        prune: bool = False,
        test: bool = False,
    ) -> Outcome:
        if (values is None) == (values_pillar is None):
            raise InputError("Give either values or values_pillar.")
        findings = Diagnostics()
        reader = SettingsParser(findings, self.resolve, arguments=values_pillar is None)
        if values_pillar is None:
            reader.add_settings(
                path, validation.to_plain_data(values), f"{masking.mask_path(str(path))} values"
            )
        else:
            reader.add_settings(path, self._from_pillar(values_pillar), f"pillar {values_pillar}")
        if _flag("prune", prune):
            reader.add_prune(path, "prune")
        return self.converge(reader.finish(), findings, test)

    def delete(self, path: Any, match: Any = None, test: bool = False) -> Outcome:
        findings = Diagnostics()
        reader = SettingsParser(findings, self.resolve, arguments=True)
        reader.add_absent(path, validation.to_plain_data(match), masking.mask_path(str(path)))
        return self.converge(reader.finish(), findings, test)

    def load_declaration(self, findings: Diagnostics) -> Declaration:
        pillar_loader.require_unaltered(self.pillar, "proxy", "nodegrid")
        declared = pillar.read_nodegrid(self.pillar.get("nodegrid"), findings, self.resolve)
        if proxy := pillar.read_proxy(self.proxy, findings, self.resolve):
            pillar.check_own_account(proxy, declared.desired, findings)
        findings.raise_errors()
        return declared

    def configure(self, test: bool = False) -> Outcome:
        findings = Diagnostics()
        return self.converge(self.load_declaration(findings).desired, findings, test, set_own_password=True)

    def import_settings(self, command: Any, test: bool = False, source: str = "command") -> Outcome | bool:
        reader = SettingsParser(findings := Diagnostics(), self.resolve)
        reader.add_import_text(validation.parse_argument(source, validation.parse_text, command), source)
        outcome = self.converge(reader.finish(), findings, test)
        return outcome if test or outcome["warnings"] else True

    def import_settings_file(self, file: Any, saltenv: str = "base", test: bool = False) -> Any:
        text = file_io.read_text(self.cache_file(file, saltenv), file)
        return self.import_settings(text, test, file) if text.strip() else None

    def set_licenses(self, key: Any = None, key_pillar: Any = None, test: bool = False) -> Outcome:
        """With neither argument, all of pillar ``nodegrid:licenses``."""
        if key is not None and key_pillar is not None:
            raise InputError("Give either key or key_pillar.")
        if key is None and key_pillar is None:
            declared = self.load_declaration(Diagnostics()).licenses
            keys = {f"nodegrid:licenses:{index}": one for index, one in enumerate(declared)}
        else:
            name, given = (
                ("license", key) if key_pillar is None else (key_pillar, self._from_pillar(key_pillar))
            )
            keys = {
                name: validation.parse_argument(
                    name, lambda one: pillar.read_license_key(one, self.resolve), given
                )
            }
        with self.lock() as connection:
            return licenses.ensure_installed(connection, keys, test)

    def add_license(self, lic_key: Any) -> bool:
        self.set_licenses("" if lic_key is None else lic_key)
        return True

    # Maintenance

    @contextmanager
    def _form(
        self, selector: str, name: str, options: Mapping[str, Any]
    ) -> Iterator[tuple[Connection, dict[str, str]]]:
        """Read a form's arguments and hold the device, keeping their ``sdb://`` values out of errors."""
        values = maintenance.location_values(selector, name, options, self.resolve)
        with self.lock() as connection:
            connection.secrets |= {text for key, text in values.items() if is_sdb_address(options.get(key))}
            yield connection, values

    def save_settings(self, **options: Any) -> bool:
        with self._form("destination", "destination", options) as (connection, values):
            maintenance.save_backup(connection, values)
        return True

    def apply_settings(self, **options: Any) -> bool:
        with self._form("from_destination", "from", options) as (connection, values):
            maintenance.restore_backup(connection, values)
        return True

    def software_upgrade(
        self, wait: Any = True, retries: Any = 150, wait_secs: Any = 5, **options: Any
    ) -> bool:
        flags = maintenance.upgrade_values(options)
        (tries, pause), waits = _tries(retries, wait_secs), _flag("wait", wait)
        with self._form("image_location", "image_location", options) as (connection, values):
            upgrade = maintenance.SoftwareUpgrade(connection, values | flags, self.load_safety_config())
            upgrade.start(will_wait=waits)
            if waits:
                # The vendor's every try also spends up to a second on a ping.
                upgrade.wait(Deadline(tries * (pause + 1)), pause)
        if waits:
            self.refresh_pillar()
        return True

    def set_firmware(self, stage_only: Any = False, unattended: Any = False, test: bool = False) -> Outcome:
        only_stage, holds = _flag("stage_only", stage_only), _flag("unattended", unattended)
        with self.lock(reload=True) as connection:
            work = installation.FirmwareInstaller(connection, self.pillar, self.cache_file, log.info)
            done = work.ensure(stage_only=only_stage, unattended=holds, test=test)
        if "firmware" in work.changes:
            self.refresh_pillar()
        return done

    def cp_file(self, file: Any, destination: Any, saltenv: str = "base") -> bool:
        source, folder = (
            self.cache_file(file, saltenv),
            validation.parse_argument("destination", validation.parse_text, destination),
        )
        transfer.check_names(source.name, folder)
        with self.lock() as connection:
            transfer.copy_file(connection, source, folder)
        return True

    def change_default_password(self) -> tuple[bool, str]:
        with self.lock(reload=True) as connection:
            message = passwords.change_default_password(connection, self.load_safety_config())
            queries.store_facts(connection, connection.read_with_reconnect(queries.read_about))
        self.refresh_pillar()
        return True, message


VENDOR_FUNCTIONS = (
    "add_license", "apply_settings", "change_default_password", "check_version", "cli", "cli_file",
    "cli_root_shell", "cli_shell", "cp_file", "export_settings", "get_system_about", "import_settings",
    "import_settings_file", "ping", "ping_icmp", "save_settings", "software_upgrade",
)  # fmt: skip
