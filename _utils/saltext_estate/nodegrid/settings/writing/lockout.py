"""Where the device will be after a change that bears on access, and the proof that it is there."""

from __future__ import annotations

from contextlib import suppress

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.nodegrid.config import Endpoint
from saltext_estate.nodegrid.errors import HostKeyError, UnreachableError
from saltext_estate.nodegrid.settings.planner import Edit
from saltext_estate.nodegrid.settings.text import fields, syntax
from saltext_estate.nodegrid.settings.text.export import Export, Page
from saltext_estate.nodegrid.transport import ssh
from saltext_estate.nodegrid.transport.connection import Connection
from saltext_estate.nodegrid.transport.session import Session

_VACANCY_CHECK = 3.0


def check_own_permissions(edits: list[Edit], held: Export, user: str) -> None:
    """A login that can no longer configure is a lock-out too, and one that no probe would show."""
    changed = {edit.path: edit.new for edit in edits}
    deleted = {edit.path for edit in edits if edit.action == "delete"}

    def may_configure(after: bool) -> bool:
        def page(path: str) -> Page:
            return held.pages.get(path, {}) | (changed.get(path, {}) if after else {})

        return any(
            page(f"{fields.GROUPS}/{group}/profile").get("configure_system", group == "admin")
            in ("yes", True)
            for group in page(f"{fields.ACCOUNTS}/{user}").get("user_group", "").split(",")
            if not (after and f"{fields.GROUPS}/{group}" in deleted)
        )

    if may_configure(after=False) and not may_configure(after=True):
        raise InputError(
            f"This would leave {user}, whom the proxy logs in as, in no group that has configure_system. "
            "Nothing was changed. To move it to a new group, create that group in a run of its own first."
        )


def _stranded(edit: Edit, name: str, key: str) -> InputError:
    return InputError(
        f"{edit.declared_path}: {name} would move the device from {edit.old[name]} to {edit.new[name]}, where the "
        f"proxy would not look. Set proxy:{key} to the new value and proxy:previous:{key} to "
        "the old one. Nothing was changed."
    )


class AccessRoute:
    def __init__(self, connection: Connection, edits: list[Edit]) -> None:
        """Raises ``InputError`` if the edits lead somewhere that pillar ``proxy`` does not know."""
        self._connection, self._config = connection, connection.config
        self._start = self.target = connection.get_session().endpoint
        self._port_now, self._port_desired = (
            ssh.effective_settings(self._config, endpoint)["port"]
            for endpoint in (self._start, self._config.desired_endpoint)
        )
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
        self._check_vacant()

    def _check_vacant(self) -> None:
        """Expect our device's host key at the new address, and do not move onto another machine's."""
        ssh.copy_host_key(self._config, self._start, self.target)
        if self.target.host == self._start.host:
            return
        try:
            with suppress(UnreachableError):
                there = Endpoint(*self.target.address, self._start.password)
                self._connection.new_session(
                    there, min(_VACANCY_CHECK, self._config.timeouts.connect)
                ).log_out()
        except HostKeyError:
            raise InputError(
                f"pillar proxy:host: another machine already answers at {self.target}. Nothing was changed."
            ) from None

    def _check_port(self, edit: Edit) -> None:
        port = edit.new.get("ssh_tcp_port", self._port_desired)
        if edit.old.get("ssh_tcp_port") == self._port_now and port != self._port_desired:
            raise _stranded(edit, "ssh_tcp_port", "port")

    def _check_address(self, edit: Edit, name: str) -> None:
        """Refuse to take away the address that ``proxy:host`` leads to, be it a name or an alias."""
        if syntax.parent(edit.path) != fields.CONNECTIONS or name not in edit.old or name not in edit.new:
            return
        current = ssh.resolve_addresses(self._config, self._start)
        if current:
            is_in_use = ssh.canonical_address(edit.old[name]) in current
        else:  # only the jump host knows where the name leads
            is_in_use = edit.old.get("set_as_primary_connection") == "yes"
        if not is_in_use:
            return
        desired = ssh.resolve_addresses(self._config, self._config.desired_endpoint)
        if desired:
            is_followed = ssh.canonical_address(edit.new[name]) in desired
        else:
            is_followed = self._config.desired_endpoint.host != self._start.host
        if not is_followed:
            raise _stranded(edit, name, "host")

    def update_target(self, sent: list[Edit]) -> None:
        """Work out where these edits leave the device."""
        desired, account = self._config.desired_endpoint, f"{fields.ACCOUNTS}/{self._config.username}"
        host, port, password = self._start.host, self._start.port, self._start.password
        for edit in sent:
            if edit.changes_address:
                host = desired.host
            if "ssh_tcp_port" in edit.new or (
                host != self._start.host and self._port_now == self._port_desired
            ):
                port = desired.port
            if edit.path == account and "password" in edit.new:
                password = desired.password
        self.target = Endpoint(host, port, password)

    def probe_login(self, deadline: Deadline) -> Session:
        """Log in afresh. An address may take a moment to come up; a password gets one try."""
        limit = self._config.timeouts.connect
        try:
            return retry(
                lambda: self._connection.new_session(self.target, min(limit, max(deadline.remaining, 1))),
                UnreachableError,
                deadline,
                longest_pause=1,
            )
        except EstateError as err:
            raise EstateError(f"After the change, a fresh login failed: {err}") from None
