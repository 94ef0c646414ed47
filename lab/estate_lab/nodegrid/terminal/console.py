"""One user's console on a serial port: the notices, the escape sequence, and the keys in between."""

from __future__ import annotations

import asyncio
import codecs

from estate_lab.nodegrid.access.ports import SerialPort
from estate_lab.nodegrid.settings.tree import RefusedError

from .tty import HangupError, Tty

_ESCAPE_HELPS = (
    "[help]\n .    disconnect\n l0   send break\n w    who is on this device\n ?    print this message\n",
    "\nKeys after the escape: . (leave), w (users), ? (help)\n",
)


def parse_keys(notation: str) -> str:
    """Return the keys that a setting such as ``^Ec`` stands for."""
    plain_keys, *control_parts = notation.split("^")
    return plain_keys + "".join(chr(ord(part[:1].upper() or "^") & 0x1F) + part[1:] for part in control_parts)


class Console:
    """Connects a terminal to a port until its user leaves, or the unit ends the session."""

    def __init__(self, tty: Tty, port: SerialPort, username: str, may_type: bool) -> None:
        self._tty = tty
        self._port = port
        self._username = username
        self._may_type = may_type
        self._activity = tty.device.activity
        self._quirks = tty.device.access_quirks
        self._settings = dict(port.read_page("access"))
        self._is_terminated = False
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    async def run(self) -> str:
        """Run the console, and return what the CLI prints after it."""
        other_sessions = self._activity.sessions_on(self._port.physical_name)
        if other_sessions and self._settings["multisession"] == "no":
            return "[ Device is in use by another user ]"
        has_other_writer = any(not session.is_read_only for session in other_sessions)
        if has_other_writer and self._settings["read-write_multisession"] == "no":
            self._may_type = False
        if not self._may_type and self._quirks.read_only_console == "refused":
            return "Device session is read-only"
        self._write_notices(is_shared=bool(other_sessions))
        session = self._activity.open_session(self._username, "127.0.0.1", self._port.physical_name)
        session.is_read_only = not self._may_type
        session.show = self._tty.write_now
        self._log_in_to_equipment()
        relay = asyncio.ensure_future(self._relay_keys())

        def terminate() -> None:
            self._is_terminated = True
            relay.cancel()

        session.on_terminate = terminate
        try:
            await relay
        except asyncio.CancelledError:
            if not self._is_terminated:
                raise
        finally:
            self._activity.close_session(session)
        if self._is_terminated and self._quirks.terminated_console == "closes login":
            raise HangupError
        if self._is_terminated and self._quirks.terminated_console == "is an error":
            raise RefusedError("The session was terminated")
        return "\n[session terminated]" if self._is_terminated else "[disconnect]"

    def _log_in_to_equipment(self) -> None:
        """Answer the equipment's login with the user name and password that are stored on the port."""
        router = self._port.router
        if not (router and self._may_type and self._settings["username"]):
            return
        self._port.send("\r")
        for state in ("username", "password"):
            if router.state == state:
                self._port.send(f"{self._settings[state]}\r")

    async def _wait_for_input(self) -> bool:
        """Wait for a key, and return False if the unit's idle timeout passes first."""
        device = self._tty.device
        idle_timeout = int(device.settings["/settings/system_preferences"]["idle_timeout"])
        if self._tty.unread_input:
            return True
        try:
            await asyncio.wait_for(self._tty.wait_for_input(), idle_timeout / device.speed or None)
        except asyncio.TimeoutError:
            return False
        return True

    def _write_notices(self, is_shared: bool) -> None:
        escape = self._settings["escape_sequence"]
        if self._settings.get("show_text_information") != "no":
            self._tty.write(f"[Enter '{escape}?' for help]\n[Enter '{escape}.' to cli ]\n")
        if self._quirks.announces_attachment:
            self._tty.write("[attached]\n")
        if is_shared:
            self._tty.write(f"[Enter '{escape}w' to see who is on this device.]\n")
        if not self._may_type:
            self._write_read_only_notice()

    def _write_read_only_notice(self) -> None:
        self._tty.write("[read-only -- use ^E c ? for help]\n")

    async def _relay_keys(self) -> None:
        escape = parse_keys(self._settings["escape_sequence"])
        power_key = parse_keys(self._settings["power_control_key"])
        pending_keys = ""  # they may be the start of the escape sequence
        while True:
            is_idle = not await self._wait_for_input()
            trigger = self._port.ends_console_on
            if is_idle or (trigger and self._tty.unread_input.startswith(trigger)):
                self._port.ends_console_on = ""
                self._is_terminated = True
                return
            pending_keys += await self._tty.read_key()
            if pending_keys == escape:
                command = await self._tty.read_key()
                if command == ".":
                    return
                help_text = _ESCAPE_HELPS[self._quirks.escape_help]
                self._tty.write(help_text if command == "?" else "[unknown -- use '?']\n")
            elif pending_keys == power_key:
                self._tty.write("\nPower menu: 1 exit, 2 status, 3 on, 4 off, 5 cycle\n")
                await self._tty.read_key()
            elif escape.startswith(pending_keys):
                continue
            elif self._may_type:
                self._port.send(self._decoder.decode(pending_keys.encode("latin-1")))
            elif pending_keys in "\r\n":
                self._write_read_only_notice()
            pending_keys = ""
