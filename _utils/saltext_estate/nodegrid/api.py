"""Everything that can be asked of one Nodegrid. The execution module and the proxy only pass calls on."""

from __future__ import annotations

import logging
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core import config, files, pillars
from ..core.errors import EstateError, InputError
from ..core.findings import Findings
from ..core.results import Outcome
from ..core.secrets import Resolver, is_reference
from ..core.waiting import Deadline, any_of
from . import (
    firmware,
    licenses,
    maintenance,
    masking,
    passwords,
    pillar,
    reading,
    show,
    ssh,
    syntax,
    transfer,
    unconfirmed,
)
from .config import Safety
from .connection import Connection
from .converge import Convergence
from .desired import Desired, Reader
from .errors import Unreachable
from .export import Export
from .pillar import Declared
from .pillar_secrets import PillarSecrets
from .script import Script, tidy
from .terminal import need

log = logging.getLogger(__name__)

_GRAINS_TIMEOUT = 5.0


def _flag(name: str, given: Any) -> bool:
    return config.argument(name, config.flag, given)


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
    fetch: Callable[[str, str], Any]  # a salt:// URL and a saltenv -> the cached file's path, if there is one
    refresh: Callable[[], object]  # has the minion read its pillar and grains again
    last_failure: str = field(default="", init=False)  # why a function of the vendor's returned False

    def _note(self, err: EstateError) -> None:
        self.last_failure = str(err)
        log.warning("%s", err)

    def _lock(self, **options: Any) -> AbstractContextManager[Connection]:
        pillars.require_as_typed(self.pillar, "proxy")
        return self.connection.hold(self.proxy, self.resolve, **options)

    @contextmanager
    def hold(self, **options: Any) -> Iterator[Connection]:
        """Lock the device for this job, once any transaction that an earlier job left open has ended."""
        safety = pillar.read_safety(self.pillar.get("nodegrid"), Findings())
        with self._lock(**options) as connection:
            connection.rollback_timeout = safety.rollback_timeout
            unconfirmed.wait_for_recorded(connection)
            yield connection

    def safety(self) -> Safety:
        pillars.require_as_typed(self.pillar, *(f"nodegrid:{key}" for key in Safety.model_fields))
        findings = Findings()
        safety = pillar.read_safety(self.pillar.get("nodegrid"), findings)
        findings.raise_errors()
        return safety

    def file(self, url: Any, saltenv: str) -> Path:
        cached = self.fetch(config.argument("file", config.text, url), saltenv)
        if not cached or not Path(cached).is_file():
            raise InputError(f"File not found on master's file repository. Looked for {url} in {saltenv}.")
        return Path(cached)

    # Being there

    def ping(self, retries: Any = 5, wait_secs: Any = 2) -> bool:
        def answers() -> bool:
            try:
                with self._lock() as connection:
                    connection.writer()
            except Unreachable as err:
                self._note(err)
                return False
            return True

        tries = _tries(retries, wait_secs)
        try:
            return any_of(answers, *tries)
        except EstateError as err:
            self._note(err)
            return False

    def ping_icmp(self, retries: Any = 5, wait_secs: Any = 2) -> bool:
        proxy = pillar.load_proxy(self.proxy, self.resolve)
        host = ssh.effective(proxy, proxy.desired)["hostname"]
        argv = [need("ping", "iputils-ping"), "-q", "-c", "1", "-W", "1", "--", host]

        def answers() -> bool:
            with suppress(subprocess.TimeoutExpired):
                return subprocess.run(argv, capture_output=True, timeout=10).returncode == 0
            return False

        return any_of(answers, *_tries(retries, wait_secs))

    def reconnect(self) -> bool:
        with self.hold(reload=True) as connection:
            connection.adopt(None)
            connection.forgive()
            reading.facts(connection, connection.read(reading.about))
        self.refresh()
        return True

    def facts(self, *, may_log_in: bool = True) -> dict[str, str]:
        """Never waits long and never fails: a device that is off or busy keeps its last known facts."""
        try:
            # Salt asks for grains just before it renews pillar, so the last job's may be the newer.
            with self.connection.hold(
                self.connection.source or self.proxy, self.resolve, wait=0
            ) as connection:
                if may_log_in or not connection.memory.get("facts"):
                    timeout = min(_GRAINS_TIMEOUT, connection.config.timeouts.connect)
                    return reading.facts(connection, reading.about(connection.session(timeout), timeout))
        except EstateError as err:
            log.info("Using the last known grains: %s", err)
        with suppress(EstateError):
            return self.connection.memory.get("facts")
        return {}

    # Reading

    def get_system_about(self, raw: bool = False) -> Any:
        if raw:
            return self.cli("show /system/about")
        with self.hold() as connection:
            return connection.read(reading.about)

    def check_version(self, desired_version: Any) -> tuple[bool, str] | bool:
        try:
            current = show.version(self.get_system_about())
        except EstateError as err:
            self._note(err)
            return False
        return (current == str(desired_version).strip().removeprefix("v"), current) if current else False

    def show(self, path: Any) -> show.Row | list[show.Row]:
        place = config.argument("path", syntax.path, path)
        with self.hold() as connection:
            read = unconfirmed.read_confirmed if place.startswith("/settings") else Connection.read
            parsed = show.parse(read(connection, lambda session: session.run(f"show {place}")))
        declared = PillarSecrets(self.pillar, self.resolve)
        if isinstance(parsed, dict):
            return declared.page(place, masking.page(parsed))
        return [declared.page(place, masking.row(place, row)) for row in parsed]

    def _export(self, arguments: str) -> str:
        with self.hold() as connection:
            return unconfirmed.read_confirmed(
                connection, lambda session: reading.export_text(session, arguments)
            )

    def get_settings(self, path: Any) -> dict[str, dict[str, str]]:
        place, label = config.argument("path", syntax.path, path), masking.Labels()
        pages = Export(self._export(place)).pages
        declared = PillarSecrets(self.pillar, self.resolve)
        return {label(at): declared.page(at, masking.page(page)) for at, page in pages.items()}

    def export_settings(self, path: Any) -> str:
        words = config.argument("path", config.text, path).split()
        for word in words:
            config.argument("path", syntax.path, word.lstrip("-"))
        output = self._export(" ".join(words))
        if "--plain-password" in words:
            return tidy(output)
        return tidy(PillarSecrets(self.pillar, self.resolve).text(masking.text(output)))

    # The operator's own lines

    def _script(self, text: Any, source: str, ignore_errors: Any, shell: str = "") -> Script:
        declared = self.pillar.get("nodegrid")
        keys = declared.get("licenses") if isinstance(declared, Mapping) else None
        script = Script(
            config.argument(source, config.text, text),
            source,
            shell=shell,
            ignore_errors=_flag("ignore_errors", ignore_errors),
            hidden=[key for key in keys if isinstance(key, str)] if isinstance(keys, list) else [],
            declared=PillarSecrets(self.pillar, self.resolve),
        )
        with self.hold() as connection:
            return script.run(connection)

    def cli(self, command: Any, raw: bool = False, ignore_errors: bool = False) -> Any:
        script = self._script(command, "command", ignore_errors)
        return script.transcript if raw else script.results

    def cli_file(self, file: Any, saltenv: str = "base", ignore_errors: bool = False) -> Any:
        text = files.read_text(self.file(file, saltenv), file)
        return self._script(text, file, ignore_errors).results if text.strip() else None

    def cli_shell(self, command: Any, ignore_errors: bool = False) -> Any:
        return self._script(command, "command", ignore_errors, "shell").results

    def cli_root_shell(self, command: Any, ignore_errors: bool = False) -> Any:
        return self._script(command, "command", ignore_errors, "shell sudo su -").results

    # Desired state

    def converge(self, desired: Desired, findings: Findings, test: bool, *, whole: bool = False) -> Outcome:
        safety = self.safety()
        findings.raise_errors()
        with self.changing() as connection:
            run = Convergence(connection, desired, safety, findings)
            if whole and connection.config.previous and connection.config.previous.password:
                run.declare_own_password()
            return run.run(test)

    @contextmanager
    def changing(self) -> Iterator[Connection]:
        """
        A state run has newer pillar than the minion's memory. If it moves the device or changes
        its password, the next job would use the old ones, so the minion is told to catch up.
        """
        moved = False
        try:
            with self.hold(reload=True) as connection:
                before = connection.session().endpoint
                try:
                    yield connection
                finally:
                    moved = bool((session := connection.current()) and session.endpoint != before)
        finally:
            if moved:
                self.refresh()

    def _from_pillar(self, key: Any) -> Any:
        pillars.require_as_typed(self.pillar, str(key))
        return config.argument(f"pillar {key}", lambda given: config.lookup(self.pillar, str(given)), key)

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
        findings = Findings()
        reader = Reader(findings, self.resolve, arguments=values_pillar is None)
        if values_pillar is None:
            reader.settings(path, config.plain(values), f"{masking.path(str(path))} values")
        else:
            reader.settings(path, self._from_pillar(values_pillar), f"pillar {values_pillar}")
        if _flag("prune", prune):
            reader.prune(path, "prune")
        return self.converge(reader.finish(), findings, test)

    def delete(self, path: Any, match: Any = None, test: bool = False) -> Outcome:
        findings = Findings()
        reader = Reader(findings, self.resolve, arguments=True)
        reader.absent(path, config.plain(match), masking.path(str(path)))
        return self.converge(reader.finish(), findings, test)

    def declared(self, findings: Findings) -> Declared:
        pillars.require_as_typed(self.pillar, "proxy", "nodegrid")
        declared = pillar.read_nodegrid(self.pillar.get("nodegrid"), findings, self.resolve)
        if proxy := pillar.read_proxy(self.proxy, findings, self.resolve):
            pillar.check_own_account(proxy, declared.desired, findings)
        findings.raise_errors()
        return declared

    def configure(self, test: bool = False) -> Outcome:
        findings = Findings()
        return self.converge(self.declared(findings).desired, findings, test, whole=True)

    def import_settings(self, command: Any, test: bool = False, source: str = "command") -> Outcome | bool:
        reader = Reader(findings := Findings(), self.resolve)
        reader.import_text(config.argument(source, config.text, command), source)
        outcome = self.converge(reader.finish(), findings, test)
        return outcome if test or outcome["warnings"] else True

    def import_settings_file(self, file: Any, saltenv: str = "base", test: bool = False) -> Any:
        text = files.read_text(self.file(file, saltenv), file)
        return self.import_settings(text, test, file) if text.strip() else None

    def set_licenses(self, key: Any = None, key_pillar: Any = None, test: bool = False) -> Outcome:
        """With neither argument, all of pillar ``nodegrid:licenses``."""
        if key is not None and key_pillar is not None:
            raise InputError("Give either key or key_pillar.")
        if key is None and key_pillar is None:
            declared = self.declared(Findings()).licenses
            keys = {f"nodegrid:licenses:{index}": one for index, one in enumerate(declared)}
        else:
            name, given = (
                ("license", key) if key_pillar is None else (key_pillar, self._from_pillar(key_pillar))
            )
            keys = {name: config.argument(name, lambda one: pillar.license_key(one, self.resolve), given)}
        with self.hold() as connection:
            return licenses.ensure(connection, keys, test)

    def add_license(self, lic_key: Any) -> bool:
        self.set_licenses("" if lic_key is None else lic_key)
        return True

    # Maintenance

    @contextmanager
    def _form(
        self, selector: str, name: str, options: Mapping[str, Any]
    ) -> Iterator[tuple[Connection, dict[str, str]]]:
        """Read a form's arguments and hold the device, keeping their ``sdb://`` values out of errors."""
        values = maintenance.source(selector, name, options, self.resolve)
        with self.hold() as connection:
            connection.secrets |= {text for key, text in values.items() if is_reference(options.get(key))}
            yield connection, values

    def save_settings(self, **options: Any) -> bool:
        with self._form("destination", "destination", options) as (connection, values):
            maintenance.save(connection, values)
        return True

    def apply_settings(self, **options: Any) -> bool:
        with self._form("from_destination", "from", options) as (connection, values):
            maintenance.restore(connection, values)
        return True

    def software_upgrade(
        self, wait: Any = True, retries: Any = 150, wait_secs: Any = 5, **options: Any
    ) -> bool:
        flags = maintenance.upgrade_options(options)
        (tries, pause), waits = _tries(retries, wait_secs), _flag("wait", wait)
        with self._form("image_location", "image_location", options) as (connection, values):
            upgrade = maintenance.Upgrade(connection, values | flags, self.safety())
            upgrade.start(will_wait=waits)
            if waits:
                # The vendor's every try also spends up to a second on a ping.
                upgrade.wait(Deadline(tries * (pause + 1)), pause)
        if waits:
            self.refresh()
        return True

    def set_firmware(self, stage_only: Any = False, unattended: Any = False, test: bool = False) -> Outcome:
        only_stage, holds = _flag("stage_only", stage_only), _flag("unattended", unattended)
        with self.hold(reload=True) as connection:
            work = firmware.Installer(connection, self.pillar, self.file, log.info)
            done = work.ensure(stage_only=only_stage, unattended=holds, test=test)
        if "firmware" in work.changes:
            self.refresh()
        return done

    def cp_file(self, file: Any, destination: Any, saltenv: str = "base") -> bool:
        source, folder = self.file(file, saltenv), config.argument("destination", config.text, destination)
        transfer.check_names(source.name, folder)
        with self.hold() as connection:
            transfer.copy(connection, source, folder)
        return True

    def change_default_password(self) -> tuple[bool, str]:
        with self.hold(reload=True) as connection:
            message = passwords.change_default(connection, self.safety())
            reading.facts(connection, connection.read(reading.about))
        self.refresh()
        return True, message


VENDOR_FUNCTIONS = (
    "add_license", "apply_settings", "change_default_password", "check_version", "cli", "cli_file",
    "cli_root_shell", "cli_shell", "cp_file", "export_settings", "get_system_about", "import_settings",
    "import_settings_file", "ping", "ping_icmp", "save_settings", "software_upgrade",
)  # fmt: skip
