"""Fills in the CLI's backup, restore and upgrade forms, with the vendor's arguments and messages."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import DeadlineError, EstateError, InputError, TransientError, log_failure
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.nodegrid.settings import open_transactions
from saltext_estate.nodegrid.settings.text import show_output, syntax
from saltext_estate.nodegrid.transport import queries, ssh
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

log = logging.getLogger(__name__)

_REQUIRED_OPTIONS = {"local_system": ("filename",), "remote_server": ("url", "username", "password")}
_RESTORE_SETTINGS = "restore_configuration_saved_on_version_upgrade"
_RESET_SETTINGS = "apply_factory_default_configuration"


def _yes_no(name: str, value: object) -> str:
    return "yes" if validation.parse_argument(name, validation.parse_flag, value) else "no"


def location_values(
    option_name: str, form_field: str, options: Mapping[str, Any], resolve: secrets.Resolver
) -> dict[str, str]:
    """
    Return the form's values that say where a file is, from a function's arguments.

    The argument ``option_name`` chooses between a local and a remote file, and goes into ``form_field``.
    """
    location = options.get(option_name) or options.get("destination")
    if not location:
        raise InputError(f"Missing required option: {option_name}")
    if not isinstance(location, str) or location not in _REQUIRED_OPTIONS:
        raise InputError(
            f"Required option [{option_name}] should be either 'local_system' or 'remote_server', "
            f"received '{location}'"
        )
    values = {form_field: location}
    diagnostics = Diagnostics()
    for name in _REQUIRED_OPTIONS[location]:
        if options.get(name) is None:
            raise InputError(f"Missing required option: {name}")
        with diagnostics.catch_at(name):
            raw_value = options[name]
            if name == "password" or secrets.is_sdb_address(raw_value):
                values[name] = secrets.read_secret(raw_value, resolve)
            else:
                values[name] = syntax.parse_text_argument(raw_value)
            syntax.format_set_line({name: values[name]})  # raises if the value cannot be typed
    diagnostics.raise_errors()
    if location == "remote_server":
        is_absolute = _yes_no("absolute_name", options.get("absolute_name"))
        values["the_path_in_url_to_be_used_as_absolute_path_name"] = is_absolute
    return values


def fill_form(connection: Connection, form: str, values: dict[str, str]) -> Session:
    """Open a form and set its values. Return the session, with the form still open."""
    session = connection.get_write_session()
    session.secrets.add(values.get("password", ""))
    session.run(form)
    for name, value in values.items():
        session.run(syntax.format_set_line({name: value}))
    return session


def submit_form(session: Session, command: str, timeout: float) -> None:
    """Send a form's last command, and confirm it. A disconnect after a reboot notice is no error."""
    try:
        session.run(command, timeout)
        if session.prompt.kind == "question":
            session.run("yes", timeout)
    except ConnectionLostError as error:
        if REBOOT_NOTICE not in error.output:
            raise
        log.debug("%s: the device is rebooting", session.endpoint)


def save_backup(connection: Connection, values: dict[str, str]) -> None:
    """Have the device write a backup of its confirmed settings to the file that ``values`` name."""
    open_transactions.wait_for_device(connection)
    fill_form(connection, "save_settings", values).run("commit", connection.config.timeouts.settings)


def restore_backup(connection: Connection, values: dict[str, str]) -> None:
    """Have the device restore the backup that ``values`` name. It may reboot."""
    open_transactions.wait_for_device(connection)  # a transaction's rollback would undo the restore
    submit_form(fill_form(connection, "apply_settings", values), "apply", connection.config.timeouts.settings)


def upgrade_values(options: Mapping[str, Any]) -> dict[str, str]:
    """Return the upgrade form's values besides the image's location, from a function's arguments."""
    if_downgrading = options.get("if_downgrading") or _RESTORE_SETTINGS
    if if_downgrading not in (_RESTORE_SETTINGS, _RESET_SETTINGS):
        raise InputError(f"if_downgrading: need {_RESTORE_SETTINGS} or {_RESET_SETTINGS}.")
    flags = ("format_partitions_before_upgrade", "force_boot_mode")
    return {name: _yes_no(name, options.get(name)) for name in flags} | {"if_downgrading": if_downgrading}


class SoftwareUpgrade:
    """One call of the vendor's ``software_upgrade``. Upgrades from pillar are in ``firmware``."""

    def __init__(self, connection: Connection, values: dict[str, str], safety: SafetyConfig) -> None:
        self._connection = connection
        self._values = values
        self._safety = safety
        versions_in_name = re.findall(
            r"v(\d+\.\d+\.\d+)", syntax.leaf(values.get("filename") or values["url"])
        )
        self._expected_version = versions_in_name[-1] if versions_in_name else None
        self._old_version = show_output.parse_version(connection.read_with_reconnect(queries.read_about))
        self._wipes_settings = (
            values["format_partitions_before_upgrade"] == "yes" or values["if_downgrading"] == _RESET_SETTINGS
        )
        self._went_down = False

    def start(self, *, will_wait: bool) -> None:
        """Submit the upgrade form. With ``will_wait``, a dropped connection is left for ``wait`` to judge."""
        open_transactions.wait_for_device(self._connection)
        session = fill_form(self._connection, "software_upgrade", self._values)
        try:
            submit_form(session, "upgrade", session.config.timeouts.transfer)
        except ConnectionLostError as error:
            if not will_wait:
                raise
            log_failure(error)
        session.close()

    def wait(self, deadline: Deadline, pause: float) -> None:
        """Wait for the device to go down and come back, and raise unless it runs the expected version."""
        endpoint = self._connection.config.desired_endpoint
        connection_errors = (UnreachableError, ConnectionLostError)
        try:
            version = retry_until(
                deadline, self._version_after_reboot, also_on=connection_errors, longest_pause=pause
            )
        except (DeadlineError, *connection_errors) as error:
            state = (
                "has not come back"
                if self._went_down
                else f"has not rebooted and still runs {self._old_version}"
            )
            raise EstateError(
                f"{endpoint}: {deadline.seconds:g} s after the upgrade began, the device {state}. "
                "It may still be at work: do not cut its power."
            ) from error
        if self._expected_version:
            has_failed = version != self._expected_version
            contrast = f", not {self._expected_version}"
        else:
            has_failed = version == self._old_version
            contrast = " as before"
        if has_failed:
            raise EstateError(
                f"{endpoint}: the device is back, but runs {version}{contrast}. See its event log."
            )

    def _version_after_reboot(self) -> str | None:
        connection = self._connection
        try:
            about = connection.read_with_reconnect(queries.read_about)
        except (UnreachableError, ConnectionLostError):
            self._went_down = True
            raise
        except (HostKeyError, LoginRejectedError, PasswordExpiredError) as error:
            if not self._wipes_settings:
                raise
            # A wiped unit has a new host key and the factory's password.
            log_failure(error)
            self._went_down = True
            ssh.forget_host_key(connection.config, connection.config.desired_endpoint)
            passwords.change_default_password(connection, self._safety)
            about = connection.read_with_reconnect(queries.read_about)
        if not self._went_down and show_output.parse_version(about) == self._old_version:
            # A device stays up for a while after the command.
            raise TransientError(f"{connection.config.desired_endpoint}: the device has not rebooted yet.")
        return queries.store_facts(connection, about).get("version")
