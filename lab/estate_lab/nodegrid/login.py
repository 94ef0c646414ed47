"""One SSH connection to a device: authentication, the forced password change, and its end."""

from __future__ import annotations

import asyncio
import ipaddress
import socket
from collections.abc import Sequence
from contextlib import suppress

import asyncssh

from estate_lab.nodegrid.terminal.cli import Cli
from estate_lab.nodegrid.terminal.shell import Shell
from estate_lab.nodegrid.terminal.tty import HangupError, Tty

from .device import Device

_QUESTIONS = ("Current password: ", "New password: ", "Retype new password: ")
Challenge = bool | tuple[str, str, str, Sequence[tuple[str, bool]]]


class Login(asyncssh.SSHServer):
    def __init__(self, device: Device, logins: set[Login]) -> None:
        self._device, self._logins = device, logins
        self.address = (device.host, device.port)
        self._user = ""
        self._answers: list[str] | None = None  # collected while a password change is forced
        self._changed_password = False
        self._idle_timer: asyncio.TimerHandle | None = None
        self.hanging = False

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._conn = conn
        conn.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._logins.add(self)
        if not self._device.admits("new"):
            self.drop()

    def connection_lost(self, exc: Exception | None) -> None:
        self._logins.discard(self)
        self.idle(False)
        self._device.transactions.lost(self, noticed=not self.hanging)

    def drop(self) -> None:
        self._conn.abort()

    def hang(self) -> None:
        """Stop answering without closing, as a host that has left its address does."""
        self.hanging = True
        transport = self._conn._transport
        if isinstance(transport, asyncio.Transport):
            transport.pause_reading()
            transport.write = lambda data: None  # type: ignore[method-assign]
        self._device.transactions.lost(self, noticed=False)

    def idle(self, waiting: bool) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        seconds = int(self._device.settings["/settings/system_preferences"]["idle_timeout"])
        if waiting and seconds:
            loop = asyncio.get_running_loop()
            self._idle_timer = loop.call_later(seconds / self._device.speed, self._conn.close)

    # Authentication

    def begin_auth(self, username: str) -> bool:
        self._user = username
        self._conn._next_service = b"ssh-userauth"  # sshd lets paramiko ask again for each method
        if banner := self._banner():
            self._conn.send_auth_banner(banner)
        return True

    def _banner(self) -> str:
        preferences = self._device.settings["/settings/system_preferences"]
        return f"{preferences['banner']}\n" if preferences["enable_banner"] == "yes" else ""

    def auth_completed(self) -> None:
        self._device.logins += 1

    def public_key_auth_supported(self) -> bool:
        return True

    def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        known = [asyncssh.import_public_key(line) for line in self._device.authorized_keys]
        return self._device.accepts_any_key or key in known

    def kbdint_auth_supported(self) -> bool:
        return True

    def get_kbdint_challenge(self, username: str, lang: str, submethods: str) -> Challenge:
        self._answers = None
        return "", "", "", [("Password: ", False)]

    def validate_kbdint_response(self, username: str, responses: Sequence[str]) -> Challenge:
        quirks = self._device.quirks
        if self._answers is None:
            if not self._device.accepts(username, responses[0]):
                self._device.failed_logins += 1
                return False
            if not self._must_change() or quirks.forced_change_in == "terminal":
                return True
            self._answers, notice = [], quirks.message("expired")
        else:
            self._answers.append(responses[0])
            notice = self._judge(self._answers)
            if self._changed_password:
                return True
        return "", notice, "", [(_QUESTIONS[len(self._answers)], False)]

    def _must_change(self) -> bool:
        account = self._device.items("/settings/local_accounts").get(self._user, {})
        return account.get("password_change_at_login") == "yes"

    def _judge(self, answers: list[str]) -> str:
        """Check the latest answer of a password change. Wrong ones are taken back, with a complaint."""
        if len(answers) == 1 and not self._device.accepts(self._user, answers[0]):
            answers.clear()
            return "Authentication token manipulation error"
        if len(answers) == 2 and (len(answers[1]) < 8 or answers[1] == answers[0]):
            del answers[1:]
            return "BAD PASSWORD: it is too short or the same as the old one"
        if len(answers) == 3 and answers[1] != answers[2]:
            del answers[1:]
            return "Sorry, passwords do not match."
        if len(answers) == 3:
            self._device.set_password(self._user, answers[1])
            self._changed_password = True
        return ""

    def connection_requested(self, dest_host: str, dest_port: int, orig_host: str, orig_port: int) -> bool:
        with suppress(ValueError):
            return self._device.forwards and (
                dest_host == "localhost" or ipaddress.ip_address(dest_host).is_loopback
            )
        return False

    # The terminal

    async def serve(self, process: asyncssh.SSHServerProcess[bytes]) -> None:
        tty = Tty(self._device, process)
        with suppress(HangupError, asyncssh.Error, BrokenPipeError):
            await self._force_change(tty)
            tty.write(self._banner())
            if "startup_application=shell" in self._device.rights(self._user):
                await Shell(tty, self._user, lambda user: Cli(tty, self, user).run()).run()
            else:
                await Cli(tty, self, self._user).run()
            await tty.flush()
        process.exit(0)

    async def _force_change(self, tty: Tty) -> None:
        quirks = self._device.quirks
        answers: list[str] = []
        notice = quirks.message("expired")
        while self._must_change():
            answers.append(await tty.ask(f"{notice}\n{_QUESTIONS[len(answers)]}", echo=False))
            notice = self._judge(answers)
        if self._changed_password and quirks.after_forced_change == "close":
            raise HangupError
        while self._changed_password and quirks.after_forced_change == "hang":
            await tty.read_key()
