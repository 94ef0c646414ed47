"""Lists a unit's ports and other managed devices, and finds one by its name or its physical port."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from saltext_estate.core.config.validation import parse_argument
from saltext_estate.core.errors import InputError, log_failure
from saltext_estate.core.plan.changes import Action, Address, Change, describe_change
from saltext_estate.nodegrid import addresses
from saltext_estate.nodegrid.api import Nodegrid
from saltext_estate.nodegrid.config import Endpoint
from saltext_estate.nodegrid.errors import DeviceError
from saltext_estate.nodegrid.settings.text import choices, fields, show_output, syntax
from saltext_estate.nodegrid.transport.queries import read_table
from saltext_estate.nodegrid.transport.session import Session

DEVICE_SESSIONS = "/system/device_sessions"

_PHYSICAL_PORT = re.compile(r"(tty|usb)S\d+(-\d+)*")
_STATES = ("connected", "in-use", "disconnected", "unknown")


class Port(NamedTuple):
    """A managed device of the unit: a serial or USB port, or equipment that it reaches over the network."""

    name: str
    physical_port: str | None  # None for equipment on the network
    type: str
    mode: str

    def __str__(self) -> str:
        is_renamed = self.physical_port and self.physical_port != self.name
        return f"{self.name} ({self.physical_port})" if is_renamed else self.name

    @property
    def access_path(self) -> str:
        """The path of the port's commands, such as ``connect``."""
        return f"/access/{self.name}"

    def identify(self) -> dict[str, Any]:
        """Return the keys by which every function's return names the port."""
        return {"port": self.physical_port, "name": self.name}

    def describe_change(self, device_id: str, kind: str, old: Any, new: Any) -> Change:
        """Return a change to the port's ``console``, ``outlet`` or ``users``."""
        address = Address(addresses.SYSTEM, device_id, kind, self.name)
        attributes = {kind: describe_change(old, new)}
        return Change(address, Action.UPDATE, attributes, path=(self.name,), disruptive=kind != "console")


def parse_port_argument(value: Any) -> str:
    """Return the argument that names a port as text."""
    return parse_argument("port", syntax.parse_text_argument, value).strip()


def read_ports(session: Session) -> list[Port]:
    """Return the unit's managed devices, in its own order."""
    ports = []
    for row in read_table(session, fields.DEVICES):
        cable = row.get("connected through", "")
        physical_port = cable if _PHYSICAL_PORT.fullmatch(cable) else None
        ports.append(Port(row["name"], physical_port, row.get("type", ""), row.get("access", "")))
    return ports


def find_port(endpoint: Endpoint, ports: Sequence[Port], name: str) -> Port:
    """Return the one of ``ports`` with this name or physical port. Raises ``InputError`` unless it is one."""
    matches = [port for port in ports if name in (port.name, port.physical_port)]
    if not matches:
        names = [text for port in ports for text in (port.name, port.physical_port) if text]
        hint = choices.suggest(name, names)
        raise InputError(f"{endpoint}: there is no port {name}.{hint} nodegrid.ports lists them.")
    if len(matches) > 1:
        raise InputError(
            f"{endpoint}: {name} could be {' or '.join(map(str, matches))}. "
            "Use the other of the two names that your port has."
        )
    if not syntax.is_path_part(matches[0].name):
        raise InputError(f"{endpoint}: the CLI cannot address {matches[0]} by that name. Rename it.")
    return matches[0]


def read_port(session: Session, name: str) -> Port:
    """Return the port with this name or physical port."""
    return find_port(session.endpoint, read_ports(session), name)


def read_port_page(session: Session, port: Port, page: str) -> show_output.Row:
    """Return one page of a port's settings, such as ``access``."""
    return show_output.parse_page(session.run(f"show {fields.DEVICES}/{port.name}/{page}"))


def read_users(session: Session) -> dict[str, list[str]]:
    """Return the users who have a console open, by the device's name. Only the columns' order is known."""
    rows = [list(row.values()) for row in read_table(session, DEVICE_SESSIONS)]
    return {cells[0]: cells[-1].replace(",", " ").split() for cells in rows if "0" not in cells[1:-1]}


def read_states(session: Session) -> dict[str, str]:
    """Return each device's state by its name. The table's layout is unknown, but the states are not."""
    states = {}
    for row in read_table(session, "/access"):
        name, *cells = row.values()
        words = [cell.lower().replace(" ", "-") for cell in cells]
        states[name] = next((word for word in words if word in _STATES), "unknown")
    return states


def list_ports(device: Nodegrid) -> list[dict[str, Any]]:
    """Return a row for each port. ``users`` is None if the unit does not show them to this account."""

    def read_rows(session: Session) -> list[dict[str, Any]]:
        ports = read_ports(session)
        states = {}
        users = None
        try:
            states = read_states(session)
        except DeviceError as error:
            log_failure(error)
        try:
            users = read_users(session)
        except DeviceError as error:
            log_failure(error)
        return [
            {
                **port.identify(),
                "type": port.type,
                "mode": port.mode,
                "state": states.get(port.name, "unknown"),
                "users": None if users is None else users.get(port.name, []),
            }
            for port in ports
        ]

    with device.lock() as connection:
        return connection.read_with_reconnect(read_rows)
