"""Refuses changes that would lock the proxy out, and tests with a new login the ones that might."""

from __future__ import annotations

import logging
from contextlib import suppress

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.nodegrid.config import Endpoint
from saltext_estate.nodegrid.errors import HostKeyError, UnreachableError
from saltext_estate.nodegrid.settings.planning.edits import Edit
from saltext_estate.nodegrid.settings.text import fields, syntax
from saltext_estate.nodegrid.settings.text.export import Export, Page
from saltext_estate.nodegrid.transport import ssh
from saltext_estate.nodegrid.transport.connection import Connection
from saltext_estate.nodegrid.transport.session import Session

log = logging.getLogger(__name__)

_ADDRESS_CHECK_SECONDS = 3.0


def check_own_permissions(edits: list[Edit], current: Export, user: str) -> None:
    """Raise if the edits take ``configure_system`` from ``user``. A test login would not show that."""
    new_values = {edit.path: edit.new for edit in edits}
    deleted_paths = {edit.path for edit in edits if edit.action == "delete"}

    def may_configure(after_edits: bool) -> bool:
        def page_at(path: str) -> Page:
            return current.pages.get(path, {}) | (new_values.get(path, {}) if after_edits else {})

        for group in page_at(f"{fields.ACCOUNTS}/{user}").get("user_group", "").split(","):
            if after_edits and f"{fields.GROUPS}/{group}" in deleted_paths:
                continue
            default = "yes" if group == "admin" else "no"
            if page_at(f"{fields.GROUPS}/{group}/profile").get("configure_system", default) == "yes":
                return True
        return False

    if may_configure(after_edits=False) and not may_configure(after_edits=True):
        raise InputError(
            f"This would leave {user}, whom the proxy logs in as, in no group that has configure_system. "
            "Nothing was changed. To move it to a new group, create that group in a run of its own first."
        )


def _undeclared_move_error(edit: Edit, field_name: str, proxy_key: str) -> InputError:
    return InputError(
        f"{edit.declared_path}: {field_name} would move the device from {edit.old[field_name]} to "
        f"{edit.new[field_name]}, where the proxy would not look. Set proxy:{proxy_key} to the new value and "
        f"proxy:previous:{proxy_key} to the old one. Nothing was changed."
    )


class AccessRoute:
    """Tracks in ``target`` the address, port and password that a device has after access edits."""

    def __init__(self, connection: Connection, edits: list[Edit]) -> None:
        """Raises ``InputError`` if the edits lead somewhere that pillar ``proxy`` does not know."""
        self._connection = connection
        self._config = connection.config
        self._start = connection.get_session().endpoint
        self.target = self._start
        self._current_port = ssh.effective_settings(self._config, self._start)["port"]
        self._desired_port = ssh.effective_settings(self._config, self._config.desired_endpoint)["port"]
        for edit in edits:
            self._check_address(edit, "ipv4_address")
            self._check_address(edit, "ipv6_address")
            self._check_port(edit)
        self.update_target(edits)
        if self.target not in self._config.endpoints:
            raise InputError(
                "pillar proxy has a new host and a new port, but the settings change only one of them. "
                "Declare both, or move one at a time. Nothing was changed."
            )
        log.debug("%s: after the access edits, the device should answer at %s", self._start, self.target)
        self._check_target_is_free()

    def _check_target_is_free(self) -> None:
        """Copy the device's host key to the new address, and raise if another machine answers there."""
        ssh.copy_host_key(self._config, self._start, self.target)
        if self.target.host == self._start.host:
            return
        endpoint = Endpoint(*self.target.address, self._start.password)
        timeout = min(_ADDRESS_CHECK_SECONDS, self._config.timeouts.connect)
        try:
            with suppress(UnreachableError):
                self._connection.new_session(endpoint, timeout).log_out()
        except HostKeyError as error:
            raise InputError(
                f"pillar proxy:host: another machine already answers at {self.target}. Nothing was changed."
            ) from error

    def _check_port(self, edit: Edit) -> None:
        """Raise if the edit moves the SSH port in use to another than ``proxy:port``."""
        new_port = edit.new.get("ssh_tcp_port", self._desired_port)
        if edit.old.get("ssh_tcp_port") == self._current_port and new_port != self._desired_port:
            raise _undeclared_move_error(edit, "ssh_tcp_port", "port")

    def _check_address(self, edit: Edit, name: str) -> None:
        """Raise if the edit moves the address in use to one that ``proxy:host`` does not lead to."""
        if syntax.parent(edit.path) != fields.CONNECTIONS or name not in edit.old or name not in edit.new:
            return
        current_addresses = ssh.resolve_addresses(self._config, self._start)
        if current_addresses:
            is_in_use = ssh.canonical_address(edit.old[name]) in current_addresses
        else:  # only the jump host knows where the name leads
            is_in_use = edit.old.get("set_as_primary_connection") == "yes"
        if not is_in_use:
            return
        desired_addresses = ssh.resolve_addresses(self._config, self._config.desired_endpoint)
        if desired_addresses:
            is_in_pillar = ssh.canonical_address(edit.new[name]) in desired_addresses
        else:
            is_in_pillar = self._config.desired_endpoint.host != self._start.host
        if not is_in_pillar:
            raise _undeclared_move_error(edit, name, "host")

    def update_target(self, sent_edits: list[Edit]) -> None:
        """Set ``target`` to the login that works once ``sent_edits``, and no others, have taken effect."""
        desired = self._config.desired_endpoint
        own_account = f"{fields.ACCOUNTS}/{self._config.username}"
        host = self._start.host
        port = self._start.port
        password = self._start.password
        for edit in sent_edits:
            if edit.changes_address:
                host = desired.host
            moves_on_same_port = host != self._start.host and self._current_port == self._desired_port
            if "ssh_tcp_port" in edit.new or moves_on_same_port:
                port = desired.port
            if edit.path == own_account and "password" in edit.new:
                password = desired.password
        self.target = Endpoint(host, port, password)

    def probe_login(self, deadline: Deadline) -> Session:
        """Return a new login at ``target``. An address may take time to come up; a password gets one try."""

        def log_in() -> Session:
            timeout = min(self._config.timeouts.connect, max(deadline.remaining, 1))
            return self._connection.new_session(self.target, timeout)

        log.debug("%s: testing the access change with a new login", self.target)
        try:
            return retry_until(deadline, log_in, also_on=(UnreachableError,), longest_pause=1)
        except EstateError as error:
            raise EstateError(f"After the change, a fresh login failed: {error}") from error
