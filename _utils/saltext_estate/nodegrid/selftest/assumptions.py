"""
The assumptions about a Nodegrid that can be tried by reading.

A check returns whether its assumption holds, or None if the unit has nothing to try it on. It returns no
text, so nothing that the unit prints can reach the report.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from saltext_estate.core.redaction import MASK
from saltext_estate.nodegrid.console import logs, ports, sessions
from saltext_estate.nodegrid.console.equipment.attachment import UnitKeys
from saltext_estate.nodegrid.errors import DeviceError
from saltext_estate.nodegrid.settings.text import choices, fields, lists, show_output, syntax
from saltext_estate.nodegrid.settings.text.export import Export
from saltext_estate.nodegrid.settings.text.port_table import PortTable
from saltext_estate.nodegrid.transport import commands, queries
from saltext_estate.nodegrid.transport.session import Session

_NOWHERE = "/settings/no_such_section"
_SECTIONS = (
    fields.ACCOUNTS, syntax.section(fields.AUTH_SERVERS), fields.CLOCK, fields.CONNECTIONS, fields.DEVICES,
    fields.DHCP, fields.GROUPS, fields.NETWORK, fields.SERVICES, syntax.section(fields.SNMP),
)  # fmt: skip


class Unit:
    """What the checks read from one unit. Each thing is read once."""

    def __init__(self, get_session: Callable[[], Session]) -> None:
        self._get_session = get_session
        self._commands_by_path: dict[str, set[str] | None] = {}

    @property
    def session(self) -> Session:
        """A working login, which is a new one if an earlier check lost the last."""
        return self._get_session()

    @cached_property
    def about(self) -> show_output.Row:
        """The fields of ``/system/about``."""
        return queries.read_about(self.session)

    @cached_property
    def ports(self) -> PortTable:
        """The unit's ports and other managed devices."""
        return queries.read_port_table(self.session)

    @cached_property
    def port_name(self) -> str:
        """The name of the first port that can be typed, or ""."""
        return next(filter(syntax.is_path_part, self.ports.names.values()), "")

    @property
    def port_path(self) -> str:
        """The path of that port's page ``access``."""
        return f"{fields.DEVICES}/{self.port_name}/access"

    def export(self, path: str, options: str = "") -> Export:
        """Return the parsed export of ``path``."""
        return Export(queries.read_export_text(self.session, f"{path} {options}".strip()))

    def lists_command(self, path: str, name: str) -> bool | None:
        """Return whether the unit lists the command at ``path``, or None if it lists none."""
        if path not in self._commands_by_path:
            self._commands_by_path[path] = commands.list_commands(self.session, path)
        names = self._commands_by_path[path]
        return None if names is None else name in names


def _has_identity(unit: Unit) -> bool:
    return len(queries.extract_facts(unit.about)) == 3


def _prompt_shows_path(unit: Unit) -> bool:
    unit.session.run(f"cd {fields.CLOCK}")
    return unit.session.prompt.path == syntax.leaf(fields.CLOCK)


def _refuses(command: str) -> Callable[[Unit], bool]:
    def check(unit: Unit) -> bool:
        try:
            unit.session.run(command)
        except DeviceError:
            return True
        return False

    return check


def _has_sections(unit: Unit) -> bool:
    return set(map(syntax.leaf, _SECTIONS)) <= set(queries.list_names(unit.session, "/settings"))


def _export_agrees_with_show(unit: Unit) -> bool:
    exported = unit.export(fields.SERVICES).pages.get(fields.SERVICES, {})
    shown = show_output.parse_page(unit.session.run(f"show {fields.SERVICES}"))
    return bool(exported) and all(shown.get(name) == value for name, value in exported.items())


def _export_lists_all_fields(unit: Unit) -> bool | None:
    if not unit.port_name:
        return None
    names = unit.export(unit.port_path, "--include-empty --not-enabled").field_names.get(unit.port_path, [])
    shown = show_output.parse_page(unit.session.run(f"show {unit.port_path}"))
    return shown.keys() - {"port_name", "password"} <= set(names) and "telnet_port" in names


def _read_passwords(unit: Unit, options: str) -> list[str]:
    return [
        page["password"]
        for page in unit.export(fields.ACCOUNTS, options).pages.values()
        if "password" in page
    ]


def _export_masks_passwords(unit: Unit) -> bool:
    return set(_read_passwords(unit, "")) <= {MASK}


def _export_has_hashes(unit: Unit) -> bool:
    passwords = _read_passwords(unit, "--plain-password")
    return bool(passwords) and all(map(fields.is_hash, passwords))


def _export_lists_choices(unit: Unit) -> bool | None:
    if not unit.port_name:
        return None
    text = queries.read_export_text(unit.session, f"{unit.port_path} --with-options --not-enabled")
    return "parity" in choices.parse_listed(text, unit.port_path)


def _has_line_settings(unit: Unit) -> bool | None:
    if not unit.port_name:
        return None
    page = unit.export(unit.port_path).pages.get(unit.port_path, {})
    return all(page.get(name) in values for name, values in choices.LINE_SETTINGS.items())


def _has_port_pages(unit: Unit) -> bool | None:
    if not unit.port_name:
        return None
    return set(fields.PORT_PAGES) <= set(queries.list_names(unit.session, syntax.parent(unit.port_path)))


def _has_usable_escape(unit: Unit) -> bool | None:
    if not unit.port_name:
        return None
    return bool(UnitKeys.from_page(show_output.parse_page(unit.session.run(f"show {unit.port_path}"))))


def _lists_are_tables(unit: Unit) -> bool:
    is_table = show_output.is_table(unit.session.run(f"show {fields.ACCOUNTS}"))
    return is_table and not show_output.is_table(unit.session.run(f"show {syntax.parent(fields.SNMP)}"))


def _grants_have_no_name(unit: Unit) -> bool | None:
    grants = [page for path, page in unit.export(fields.GROUPS).pages.items() if lists.is_grant(path)]
    return all("name" not in page for page in grants) if grants else None


def _communities_are_named_by_fields(unit: Unit) -> bool | None:
    pages = unit.export(fields.SNMP, "--plain-password").pages
    matches = [
        syntax.leaf(path) == lists.encode_snmp_name(f"{page['community']}_{page.get('source', 'default')}")
        for path, page in pages.items()
        if "community" in page
    ]
    return all(matches) if matches else None


def _takes_quoted_paths(unit: Unit) -> bool:
    return bool(unit.export(f'"{fields.CLOCK}"').pages)


def _has_session_table(unit: Unit) -> bool:
    return any(row.user == unit.session.config.username for row in sessions.read_sessions(unit.session))


def _has_device_session_table(unit: Unit) -> bool | None:
    rows = queries.read_table(unit.session, ports.DEVICE_SESSIONS)
    return all(len(row) == 3 for row in rows) if rows else None


def _has_port_states(unit: Unit) -> bool:
    return any(state != "unknown" for state in ports.read_states(unit.session).values())


def _has_command(name: str, path: str) -> Callable[[Unit], bool | None]:
    return lambda unit: unit.lists_command(path, name)


def _has_port_command(name: str, only_with: str = "") -> Callable[[Unit], bool | None]:
    """Return a check for a port's command, on the first port if that has the command ``only_with``."""

    def check(unit: Unit) -> bool | None:
        path = f"/access/{unit.port_name}"
        if not unit.port_name or (only_with and not unit.lists_command(path, only_with)):
            return None
        return unit.lists_command(path, name)

    return check


class Assumption(NamedTuple):
    """One thing that the pack takes to be true."""

    statement: str
    needed_for: str
    check: Callable[[Unit], bool | None]


ASSUMPTIONS = {
    "about": Assumption("/system/about has the model, version and serial number", "grains", _has_identity),
    "prompt": Assumption("The prompt shows the last part of the path", "everything", _prompt_shows_path),
    "unknown_command": Assumption(
        "An unknown command gives an Error: line", "everything", _refuses("no_such_command")
    ),
    "unknown_path": Assumption(
        "An export of an unknown path is an error", "plans", _refuses(f"export_settings {_NOWHERE}")
    ),
    "sections": Assumption("ls /settings has the usual sections", "settings", _has_sections),
    "export": Assumption("An export has the values that show prints", "settings", _export_agrees_with_show),
    "export_all_fields": Assumption(
        "An export can list empty and disabled fields", "checking fields", _export_lists_all_fields
    ),
    "export_masks": Assumption("A plain export masks passwords", "backups", _export_masks_passwords),
    "export_hashes": Assumption(
        "--plain-password gives crypt hashes", "comparing passwords", _export_has_hashes
    ),
    "export_choices": Assumption(
        "--with-options lists a field's choices", "checking values", _export_lists_choices
    ),
    "list_tables": Assumption("show prints a table for a list only", "checking paths", _lists_are_tables),
    "quoted_paths": Assumption("A path may be in double quotes", "names with spaces", _takes_quoted_paths),
    "grants": Assumption("A grant has no field name", "grants", _grants_have_no_name),
    "snmp_names": Assumption(
        "A community is named COMMUNITY_SOURCE", "SNMP", _communities_are_named_by_fields
    ),
    "port_table": Assumption(
        "The table of devices has physical ports", "ports", lambda unit: bool(unit.ports.names)
    ),
    "port_pages": Assumption("A port has access, logging and management", "ports", _has_port_pages),
    "line_settings": Assumption("A port's line settings have known values", "ports", _has_line_settings),
    "escape_sequence": Assumption("A port's escape sequence is two keys", "consoles", _has_usable_escape),
    "port_states": Assumption("show /access has each port's state", "nodegrid.ports", _has_port_states),
    "open_sessions": Assumption(
        "The table of sessions has seven columns", "nodegrid.sessions", _has_session_table
    ),
    "device_sessions": Assumption(
        "That of device sessions has three", "a port's users", _has_device_session_table
    ),
    "command_list": Assumption(
        "Tab or help lists the commands",
        "the checks below",
        lambda unit: bool(unit.lists_command("/", "show")),
    ),
    "rename": Assumption("There is a command rename", "naming ports", _has_command("rename", fields.DEVICES)),
    "connect": Assumption("There is a command connect", "consoles", _has_port_command("connect")),
    "port_log": Assumption(
        f"There is a command {logs.PORT_LOG_COMMAND}",
        "nodegrid.port_log",
        _has_port_command(logs.PORT_LOG_COMMAND),
    ),
    "events": Assumption(
        f"There is a command {logs.EVENT_LOG_COMMAND}",
        "nodegrid.events",
        _has_command(logs.EVENT_LOG_COMMAND, "/"),
    ),
    "terminate": Assumption(
        "There is a command terminate",
        "nodegrid.end_session",
        _has_command(sessions.TERMINATE, sessions.OPEN_SESSIONS),
    ),
    **{
        command: Assumption(
            f"There is a command {command}", "nodegrid.outlet", _has_port_command(command, "outlet_status")
        )
        for command in ("outlet_cycle", "outlet_on", "outlet_off")
    },
}
