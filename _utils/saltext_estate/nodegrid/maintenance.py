"""The backup, restore and upgrade forms, with the vendor's arguments and messages."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.nodegrid.settings.text import show_output, syntax
from saltext_estate.nodegrid.transport.connection import Connection
from saltext_estate.nodegrid.transport.session import Session

from . import passwords
from .config import SafetyConfig
from .errors import (
    ConnectionLostError,
    HostKeyError,
    LoginRejectedError,
    PasswordExpiredError,
    UnreachableError,
)
from .script import REBOOT_NOTICE
from .settings import open_transactions
from .transport import queries, ssh

_NEEDS = {"local_system": ("filename",), "remote_server": ("url", "username", "password")}
_KEEP, _RESET = "restore_configuration_saved_on_version_upgrade", "apply_factory_default_configuration"


class _NotYet(Exception):
    pass


def _yes_no(name: str, value: object) -> str:
    return "yes" if validation.parse_argument(name, validation.parse_flag, value) else "no"


def location_values(
    selector: str, field: str, options: Mapping[str, Any], resolve: secrets.Resolver
) -> dict[str, str]:
    """The form's values that say where the file is. ``selector`` is the argument that fills ``field``."""
    place = options.get(selector) or options.get("destination")
    if not place:
        raise InputError(f"Missing required option: {selector}")
    if not isinstance(place, str) or place not in _NEEDS:
        raise InputError(
            f"Required option [{selector}] should be either 'local_system' or 'remote_server', "
            f"received '{place}'"
        )
    values, findings = {field: place}, Diagnostics()
    for name in _NEEDS[place]:
        if options.get(name) is None:
            raise InputError(f"Missing required option: {name}")
        with findings.catch_at(name):
            given = options[name]
            secret = name == "password" or secrets.is_sdb_address(given)
            values[name] = (
                secrets.read_secret(given, resolve) if secret else syntax.parse_text_argument(given)
            )
            syntax.format_set_line({name: values[name]})
    findings.raise_errors()
    if place == "remote_server":
        absolute = _yes_no("absolute_name", options.get("absolute_name"))
        values["the_path_in_url_to_be_used_as_absolute_path_name"] = absolute
    return values


def fill_form(connection: Connection, form: str, values: dict[str, str]) -> Session:
    session = connection.get_write_session()
    session.secrets.add(values.get("password", ""))
    session.run(form)
    for name, value in values.items():
        session.run(syntax.format_set_line({name: value}))
    return session


def submit_form(session: Session, command: str, timeout: float) -> None:
    """A connection that ends after the reboot notice is a success."""
    try:
        session.run(command, timeout)
        if session.prompt.kind == "question":
            session.run("yes", timeout)
    except ConnectionLostError as err:
        if REBOOT_NOTICE not in err.output:
            raise


def save_backup(connection: Connection, values: dict[str, str]) -> None:
    open_transactions.wait_for_device(connection)
    fill_form(connection, "save_settings", values).run("commit", connection.config.timeouts.settings)


def restore_backup(connection: Connection, values: dict[str, str]) -> None:
    open_transactions.wait_for_device(connection)  # its rollback would undo the restore
    submit_form(fill_form(connection, "apply_settings", values), "apply", connection.config.timeouts.settings)


def upgrade_values(options: Mapping[str, Any]) -> dict[str, str]:
    downgrading = options.get("if_downgrading") or _KEEP
    if downgrading not in (_KEEP, _RESET):
        raise InputError(f"if_downgrading: need {_KEEP} or {_RESET}.")
    flags = ("format_partitions_before_upgrade", "force_boot_mode")
    return {name: _yes_no(name, options.get(name)) for name in flags} | {"if_downgrading": downgrading}


class SoftwareUpgrade:
    def __init__(self, connection: Connection, values: dict[str, str], safety: SafetyConfig) -> None:
        self._connection, self._values, self._safety = connection, values, safety
        named = re.findall(r"v(\d+\.\d+\.\d+)", syntax.leaf(values.get("filename") or values["url"]))
        self._expected = named[-1] if named else None
        self._before = show_output.parse_version(connection.read_with_reconnect(queries.read_about))
        self._wipes = (
            values["format_partitions_before_upgrade"] == "yes" or values["if_downgrading"] == _RESET
        )
        self._went_down = False

    def start(self, *, will_wait: bool) -> None:
        open_transactions.wait_for_device(self._connection)
        session = fill_form(self._connection, "software_upgrade", self._values)
        try:
            submit_form(session, "upgrade", session.config.timeouts.transfer)
        except ConnectionLostError:
            if not will_wait:  # otherwise the wait finds out what became of it
                raise
        session.close()

    def wait(self, deadline: Deadline, pause: float) -> None:
        """Down, then up, then the right version. The unit stays up for a while after the command."""
        where = self._connection.config.desired_endpoint
        try:
            version = retry(
                self._version_after_reboot, (_NotYet, UnreachableError, ConnectionLostError), deadline, pause
            )
        except (_NotYet, UnreachableError, ConnectionLostError):
            state = (
                "has not come back" if self._went_down else f"has not rebooted and still runs {self._before}"
            )
            raise EstateError(
                f"{where}: {deadline.seconds:g} s after the upgrade began, the device {state}. "
                "It may still be at work: do not cut its power."
            ) from None
        if version != self._expected if self._expected else version == self._before:
            instead = f", not {self._expected}" if self._expected else " as before"
            raise EstateError(f"{where}: the device is back, but runs {version}{instead}. See its event log.")

    def _version_after_reboot(self) -> str | None:
        connection = self._connection
        try:
            about = connection.read_with_reconnect(queries.read_about)
        except (UnreachableError, ConnectionLostError):
            self._went_down = True
            raise
        except (HostKeyError, LoginRejectedError, PasswordExpiredError):
            if not self._wipes:
                raise
            # A wiped unit has a new host key and the factory's password.
            self._went_down = True
            ssh.forget_host_key(connection.config, connection.config.desired_endpoint)
            passwords.change_default_password(connection, self._safety)
            about = connection.read_with_reconnect(queries.read_about)
        if not self._went_down and show_output.parse_version(about) == self._before:
            raise _NotYet
        return queries.store_facts(connection, about).get("version")
