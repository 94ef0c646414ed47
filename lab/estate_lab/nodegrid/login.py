"""One SSH connection to a device: authentication, the forced password change, and starting the CLI."""

from __future__ import annotations

import asyncio
import ipaddress
import socket
from collections.abc import Sequence
from contextlib import suppress

import asyncssh

from .device import Device
from .terminal.cli import Cli
from .terminal.shell import Shell
from .terminal.tty import HangupError, Tty

_PASSWORD_CHANGE_PROMPTS = ("Current password: ", "New password: ", "Retype new password: ")
# For asyncssh: whether authentication has succeeded, or a title, a notice, a language and further prompts.
Challenge = bool | tuple[str, str, str, Sequence[tuple[str, bool]]]


class Login(asyncssh.SSHServer):
    """The server side of one SSH connection. It is a member of ``open_logins`` while it is connected."""

    def __init__(self, device: Device, open_logins: set[Login]) -> None:
        self._device = device
        self._open_logins = open_logins
        self.address = (device.host, device.port)
        self._username = ""
        self._change_answers: list[str] | None = None  # collected during a forced password change
        self._has_changed_password = False
        self._idle_timer: asyncio.TimerHandle | None = None
        self.is_hanging = False

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        """Register a new connection, and drop it if the firewall or the lockout blocks it."""
        self._connection = conn
        conn.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._open_logins.add(self)
        if not self._device.allows_ssh("new"):
            self.drop()

    def connection_lost(self, exc: Exception | None) -> None:
        """Unregister the connection, and tell the device's transaction that this login is gone."""
        self._open_logins.discard(self)
        self.set_idle(False)
        self._device.transactions.on_disconnect(self, noticed=not self.is_hanging)

    def drop(self) -> None:
        """Close the connection at once, without a goodbye."""
        self._connection.abort()

    def hang(self) -> None:
        """Stop answering without closing, as a host does that has changed its address."""
        self.is_hanging = True
        transport = self._connection._transport
        if isinstance(transport, asyncio.Transport):
            transport.pause_reading()
            transport.write = lambda data: None  # type: ignore[method-assign]
        self._device.transactions.on_disconnect(self, noticed=False)

    def set_idle(self, is_idle: bool) -> None:
        """Start or stop the timer that closes an idle session."""
        if self._idle_timer:
            self._idle_timer.cancel()
        idle_timeout = int(self._device.settings["/settings/system_preferences"]["idle_timeout"])
        if is_idle and idle_timeout:
            loop = asyncio.get_running_loop()
            self._idle_timer = loop.call_later(idle_timeout / self._device.speed, self._connection.close)

    # Authentication

    async def begin_auth(self, username: str) -> bool:
        """Send the banner, and return True because authentication is always required."""
        self._username = username
        self._connection._next_service = b"ssh-userauth"  # like sshd, let paramiko ask again for each method
        await asyncio.sleep(self._device.faults.login_seconds)
        banner = self._banner()
        if banner:
            self._connection.send_auth_banner(banner)
        return True

    def _banner(self) -> str:
        preferences = self._device.settings["/settings/system_preferences"]
        return f"{preferences['banner']}\n" if preferences["enable_banner"] == "yes" else ""

    def auth_completed(self) -> None:
        """Count a successful login."""
        self._device.logins += 1

    def public_key_auth_supported(self) -> bool:
        """Offer key logins."""
        return True

    def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        """Return whether the device accepts this key, for any user."""
        authorized_keys = [asyncssh.import_public_key(line) for line in self._device.authorized_keys]
        return self._device.accepts_any_key or key in authorized_keys

    def kbdint_auth_supported(self) -> bool:
        """Offer keyboard-interactive logins, which is how the device asks for a password."""
        return True

    def get_kbdint_challenge(self, username: str, lang: str, submethods: str) -> Challenge:
        """Start a password login."""
        self._change_answers = None
        return "", "", "", [("Password: ", False)]

    def validate_kbdint_response(self, username: str, responses: Sequence[str]) -> Challenge:
        """Check the password, and then go through a forced password change if one is due."""
        quirks = self._device.quirks
        if self._change_answers is None:
            if not self._device.accepts(username, responses[0]):
                self._device.failed_logins += 1
                return False
            if not self._must_change_password() or quirks.forced_change_in == "terminal":
                return True
            self._change_answers = []
            notice = quirks.message("expired")
        else:
            self._change_answers.append(responses[0])
            notice = self._check_change_answer(self._change_answers)
            if self._has_changed_password:
                return True
        return "", notice, "", [(_PASSWORD_CHANGE_PROMPTS[len(self._change_answers)], False)]

    def _must_change_password(self) -> bool:
        account = self._device.items("/settings/local_accounts").get(self._username, {})
        return account.get("password_change_at_login") == "yes"

    def _check_change_answer(self, answers: list[str]) -> str:
        """
        Check the latest answer of a password change, and change the password after the third.

        For a wrong answer, remove those that must be typed again and return the complaint.
        """
        if len(answers) == 1 and not self._device.accepts(self._username, answers[0]):
            answers.clear()
            return "Authentication token manipulation error"
        if len(answers) == 2 and (len(answers[1]) < 8 or answers[1] == answers[0]):
            del answers[1:]
            return "BAD PASSWORD: it is too short or the same as the old one"
        if len(answers) == 3 and answers[1] != answers[2]:
            del answers[1:]
            return "Sorry, passwords do not match."
        if len(answers) == 3:
            self._device.set_password(self._username, answers[1])
            self._has_changed_password = True
        return ""

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> bool:
        """Return whether to forward a connection. A jump host forwards only to loopback."""
        with suppress(ValueError):
            return self._device.forwards and (
                dest_host == "localhost" or ipaddress.ip_address(dest_host).is_loopback
            )
        return False

    # The terminal

    async def serve(self, process: asyncssh.SSHServerProcess[bytes]) -> None:
        """Run the user's session, in the CLI or the shell, until it ends."""
        tty = Tty(self._device, process)
        session = self._device.activity.open_session(self._username, "127.0.0.1")
        session.on_terminate = self.drop
        with suppress(HangupError, asyncssh.Error, ConnectionError):
            await self._force_password_change(tty)
            tty.write(self._banner())
            if "startup_application=shell" in self._device.rights(self._username):
                await Shell(tty, self._username, lambda username: Cli(tty, self, username).run()).run()
            else:
                await Cli(tty, self, self._username).run()
            await tty.flush()
        self._device.activity.close_session(session)
        process.exit(0)

    async def _force_password_change(self, tty: Tty) -> None:
        """Ask for a new password in the terminal if one is still due, and then act as the quirks say."""
        quirks = self._device.quirks
        answers: list[str] = []
        notice = quirks.message("expired")
        while self._must_change_password():
            answers.append(await tty.ask(f"{notice}\n{_PASSWORD_CHANGE_PROMPTS[len(answers)]}", echo=False))
            notice = self._check_change_answer(answers)
        if self._has_changed_password and quirks.after_forced_change == "close":
            raise HangupError
        while self._has_changed_password and quirks.after_forced_change == "hang":
            await tty.read_key()
