"""The pages and commands outside ``/settings``: ``/access`` with its ports, and ``/system``."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial

from estate_lab.nodegrid.access.activity import UserSession
from estate_lab.nodegrid.access.ports import SerialPort
from estate_lab.nodegrid.settings.tree import RefusedError, split_path

from . import render
from .console import Console
from .tty import Tty

Handler = Callable[[list[str]], Awaitable[str]]

_OPEN_SESSIONS = "/system/open_sessions"
_DEVICE_SESSIONS = "/system/device_sessions"
_VIEWER_PROMPT = "(h->Help, q->Quit)"
_VIEWER_ROWS = 40
_VIEWER_COLUMNS = 80
_OUTLET_WORDINGS = (
    "  pdu   outlet  status\n  ====  ======  ======\n  pdu1  {outlet:<6}  {state:<6}",
    "pdu1 outlet {outlet}: {upper_state}",
    "Outlet Status\npdu1:{outlet} is {state}",
)
# The headers of the tables whose real ones are unknown. AccessQuirks.table_headers selects a set.
_HEADERS = {
    "/access": (("name", "status"), ("device", "state")),
    _OPEN_SESSIONS: (
        ("user", "mode", "source ip", "type", "device name", "ref", "session start"),
        ("username", "via", "from", "kind", "target", "pid", "since"),
    ),
    _DEVICE_SESSIONS: (("device name", "number of sessions", "users"), ("name", "count", "user(s)")),
}


class StatusTree:
    """What one login can see and do outside ``/settings``."""

    def __init__(self, tty: Tty, username: str) -> None:
        self._tty = tty
        self._device = tty.device
        self._username = username
        self._quirks = self._device.access_quirks
        self._activity = self._device.activity

    def child_names(self, path: str) -> list[str]:
        """Return the names below ``path``, or raise RefusedError if there is no such path."""
        prefix = split_path(path)
        if len(prefix) == 2 and prefix[0] == "access" and self._find_port(prefix[1]):
            return []
        port_paths = [f"/access/{name}" for name in self._list_visible_devices()]
        all_paths = map(split_path, ["/access", *port_paths, *self._list_pages(), "/settings"])
        relative_paths = [parts[len(prefix) :] for parts in all_paths if parts[: len(prefix)] == prefix]
        if not relative_paths:
            raise RefusedError(f"Invalid path: {path}")
        return list(dict.fromkeys(parts[0] for parts in relative_paths if parts))

    def show(self, path: str) -> str | None:
        """Return the page at ``path``, or None if the path has none."""
        format_page = self._list_pages().get(path)
        return format_page() if format_page else None

    def list_commands(self, path: str) -> dict[str, Handler]:
        """Return the commands that this tree adds at the working directory ``path``."""
        commands: dict[str, Handler] = {"event_system_audit": self._view_events}
        parts = split_path(path)
        if path == "/access":
            commands["connect"] = self._connect_by_name
        if path in (_OPEN_SESSIONS, _DEVICE_SESSIONS) and self._quirks.has_terminate:
            commands["terminate"] = partial(self._terminate, path)
        port = self._find_port(parts[1]) if len(parts) == 2 and parts[0] == "access" else None
        if port:
            commands["connect"] = partial(self._connect, port)
        if port and self._quirks.has_port_log:
            commands["access_log_audit"] = partial(self._view_port_log, port)
        if port and port.outlet:
            actions = ["status", "cycle", *(["on", "off"] if self._quirks.has_outlet_on_and_off else [])]
            commands |= {f"outlet_{action}": partial(self._use_outlet, port, action) for action in actions}
        return commands

    # Ports and rights

    def _list_visible_devices(self) -> dict[str, SerialPort | None]:
        """Return the managed devices that this user may see, by name, each with its port if it has one."""
        devices = self._device.tree.children["devices"].children
        return {
            name: self._device.serial_ports.get(device.children["access"].values["port_name"])
            for name, device in devices.items()
            if self._read_session_right(name) != "no_access"
        }

    def _find_port(self, name: str) -> SerialPort | None:
        visible_devices = self._list_visible_devices()
        port = self._device.serial_ports.get(name)
        if self._quirks.answers_to_port_after_rename and port and port in visible_devices.values():
            return port
        return visible_devices.get(name)

    def _read_session_right(self, name: str) -> str:
        """Return the best ``session`` that the user's groups have on a device, if the unit enforces them."""
        services = self._device.settings["/settings/services"]
        if services.get("device_access_per_user_group_authorization") != "yes":
            return "read-write"
        account = self._device.items("/settings/local_accounts").get(self._username, {})
        groups = account.get("user_group", "admin").split(",")
        grants = [
            self._device.items(f"/settings/authorization/{group}/devices").get(name) for group in groups
        ]
        rights = {grant["session"] for grant in grants if grant} | (
            {"read-write"} if "admin" in groups else set()
        )
        return next((right for right in ("read-write", "read-only") if right in rights), "no_access")

    async def _connect_by_name(self, args: list[str]) -> str:
        port = self._find_port(args[0]) if args else None
        if port is None:
            raise RefusedError(f"Invalid argument: {' '.join(args)}")
        return await self._connect(port, [])

    async def _connect(self, port: SerialPort, args: list[str]) -> str:
        settings = port.read_page("access")
        if settings["mode"] == "disabled":
            raise RefusedError("The device is disabled")
        may_type = self._read_session_right(settings["name"]) == "read-write"
        return await Console(self._tty, port, self._username, may_type).run()

    async def _use_outlet(self, port: SerialPort, action: str, args: list[str]) -> str:
        asks = action != "status" and self._quirks.outlet_asks
        if asks and await self._tty.ask(self._device.quirks.message("question")) != "yes":
            return ""
        if action in ("off", "cycle"):
            port.switch_outlet(False)
        if action in ("on", "cycle"):
            port.switch_outlet(True)
        if action != "status":
            return ""
        state = "on" if port.is_powered else "off"
        wording = _OUTLET_WORDINGS[self._quirks.outlet_wording]
        return wording.format(outlet=port.outlet, state=state, upper_state=state.upper())

    # Logs

    async def _view_events(self, args: list[str]) -> str:
        return await self._run_viewer(list(self._activity.events))

    async def _view_port_log(self, port: SerialPort, args: list[str]) -> str:
        if not self._quirks.port_log_in_viewer:
            return port.log
        return await self._run_viewer(port.log.splitlines())

    async def _run_viewer(self, lines: list[str]) -> str:
        """Show a screenful, and the next for each space, until ``q``."""
        if self._quirks.viewer_breaks_lines:
            lines = [
                line[start : start + _VIEWER_COLUMNS]
                for line in lines
                for start in range(0, len(line) or 1, _VIEWER_COLUMNS)
            ]
        self._tty.write("\x1b[2J\x1b[H")
        at_end = self._quirks.viewer_at_end
        screen = None
        key = " "
        while key != "q":
            if key == " " and (lines or screen is None or at_end == "prompts"):
                screen = "".join(f"{line}\n" for line in lines[:_VIEWER_ROWS])
                del lines[:_VIEWER_ROWS]
                self._tty.write(f"\r\x1b[K{screen}{_VIEWER_PROMPT}")
            elif key == " " and at_end == "redraws":
                self._tty.write(f"\x1b[2J\x1b[H{screen}{_VIEWER_PROMPT}")
            elif key == " " and at_end == "exits":
                break
            key = await self._tty.read_key()
        return "\n"

    # Sessions

    def _name_of_port(self, session: UserSession) -> str:
        return self._device.serial_ports[session.port].read_page("access")["name"] if session.port else ""

    async def _terminate(self, path: str, args: list[str]) -> str:
        rights = self._device.rights(self._username)
        if not rights & {"terminate_sessions=yes", "configure_system=yes"}:
            raise RefusedError("permission denied", "terminate")
        sessions = [
            session
            for session in self._activity.sessions
            if args == [str(session.reference) if path == _OPEN_SESSIONS else self._name_of_port(session)]
        ]
        if not sessions:
            raise RefusedError(f"Invalid argument: {' '.join(args)}")
        question = self._device.quirks.message("question")
        if not self._quirks.terminate_asks or await self._tty.ask(question) == "yes":
            for session in sessions:
                self._activity.terminate(session)
        return ""

    # Pages

    def _list_pages(self) -> dict[str, Callable[[], str]]:
        return {
            "/access": self._format_access_table,
            "/system/about": self._format_about,
            "/system/system_usage/memory_usage": self._format_memory_usage,
            _OPEN_SESSIONS: self._format_open_sessions,
            _DEVICE_SESSIONS: self._format_device_sessions,
        }

    def _format_table(self, header: tuple[str, ...], rows: render.Rows) -> str:
        if not rows and not self._device.quirks.header_on_empty_table:
            return ""
        return render.format_table(header, rows, self._tty.columns)

    def _format_access_table(self) -> str:
        rows = []
        for name, port in self._list_visible_devices().items():
            state = "Unknown"
            if port and self._activity.sessions_on(port.physical_name):
                state = "In-Use"
            elif port:
                state = "Connected" if port.router and port.is_powered else "Disconnected"
            rows.append([name, state])
        return self._format_table(_HEADERS["/access"][self._quirks.table_headers], rows)

    def _format_open_sessions(self) -> str:
        rows = [
            [
                session.user,
                "SSH",
                session.source,
                "Device" if session.port else "CLI",
                self._name_of_port(session),
                str(session.reference),
                f"{session.started:%a %b %d %H:%M:%S %Y}",
            ]
            for session in self._activity.sessions
        ]
        return self._format_table(_HEADERS[_OPEN_SESSIONS][self._quirks.table_headers], rows)

    def _format_device_sessions(self) -> str:
        users_by_device: dict[str, list[str]] = {}
        for session in self._activity.sessions:
            if session.port:
                users_by_device.setdefault(self._name_of_port(session), []).append(session.user)
        rows = [[name, str(len(users)), ",".join(users)] for name, users in users_by_device.items()]
        return self._format_table(_HEADERS[_DEVICE_SESSIONS][self._quirks.table_headers], rows)

    def _format_memory_usage(self) -> str:
        rows = [["Mem", "3930000", "1200000", "2730000"], ["Swap", "970000", "0", "970000"]]
        return self._format_table(("memory type", "total (kb)", "used (kb)", "free (kb)"), rows)

    def _format_about(self) -> str:
        device = self._device
        about = {
            "system": "Nodegrid Serial Console",
            "licenses": str(len(device.tree.children["devices"].children)),
            "software": f"v{device.version} (Mar 3 2023 - 10:20:30)",
            "cpu": "Intel(R) Atom(TM) CPU E3845  @ 1.91GHz",
            "cpu_cores": "4",
            "bogomips_per_core": "3833.33",
            "serial_number": device.serial_number,
            "uptime": "0 days,  2 hours,  5 minutes",
            "boot mode": "UEFI",
            "secure boot": "Disabled",
            "model": device.model,
            "part_number": f" {device.model}-STND-DAC",
            "revision tag": device.settings["/settings/system_preferences"]["revision_tag"],
        }
        return "".join(f"{name}: {value}\n" for name, value in about.items())
