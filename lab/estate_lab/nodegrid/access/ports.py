"""A unit's serial ports, with the router and the PDU outlet that belong to each."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Protocol

from estate_lab.nodegrid.settings.schema import Values
from estate_lab.nodegrid.settings.tree import Entry

from .activity import Activity
from .routers import Router

ROUTER_USERNAME = "netops"
ROUTER_PASSWORD = "lab-router-password"
OTHER_USER = "oncall"
_BOOT_SECONDS = 2.0  # in real time, so that a client can interrupt the boot at any speed of the unit
_KEPT_LOG_LENGTH = 2**20

# The serial ports of each model. An NSR has only those of its cards, so this one has a card of 16.
_PORT_COUNTS = {"NSC-T16R": 16, "NSC-T32R": 32, "NSC-T48R": 48, "NSC-T96": 96, "NSR": 16}


def list_port_names(model: str, ports: int | Sequence[str] | None) -> list[str]:
    """Return a unit's physical ports: those of its model, unless ``ports`` has their number or names."""
    if isinstance(ports, Sequence):
        return list(ports)
    count = _PORT_COUNTS[model] if ports is None else ports
    return [f"ttyS{number}" for number in range(1, count + 1)]


class Unit(Protocol):
    """The parts of a device that its ports depend on."""

    tree: Entry  # the committed settings
    activity: Activity


class SerialPort:
    """One physical port. Without a router, the line is silent."""

    def __init__(self, unit: Unit, physical_name: str) -> None:
        self._unit = unit
        self.physical_name = physical_name
        self.router: Router | None = None
        self.outlet: int | None = None  # the number of the PDU's outlet that feeds the router
        self.is_powered = True
        self.log = ""  # what the router printed while data logging was on
        self.ends_console_on = ""  # once: the unit ends the console just before it passes on this text
        self._boot_timer: asyncio.TimerHandle | None = None

    def read_page(self, page: str) -> Values:
        """Return one of the port's pages of settings, under whatever name the port now has."""
        devices = self._unit.tree.children["devices"].children.values()
        return next(
            device.children[page].values
            for device in devices
            if device.children["access"].values["port_name"] == self.physical_name
        )

    def _has_routers_speed(self) -> bool:
        port_speed = self.read_page("access")["baud_rate"]
        return self.router is not None and port_speed in ("Auto", self.router.baud_rate)

    def send(self, text: str) -> None:
        """Pass typed text to the router. At another speed it understands nothing, and answers with noise."""
        if self.router and self.is_powered:
            self.print(
                self.router.receive(text) if self._has_routers_speed() else self.router.format_prompt()
            )

    def print(self, text: str) -> None:
        """Show the router's output on every open console, and log it."""
        if not self._has_routers_speed():
            text = bytes(0x80 | (ord(char) * 37 % 128) for char in text).decode("ascii", "surrogateescape")
        if self.read_page("logging")["data_logging"] == "yes":
            self.log = (self.log + text)[-_KEPT_LOG_LENGTH:]
        for session in self._unit.activity.sessions_on(self.physical_name):
            session.show(text)

    def switch_outlet(self, on: bool) -> None:
        """Switch the router's power. Call it in the emulator's thread."""
        if on == self.is_powered:
            return
        self.is_powered = on
        if self._boot_timer:
            self._boot_timer.cancel()
        router = self.router
        if on and router:
            self.print(router.start_boot())
            loop = asyncio.get_running_loop()
            self._boot_timer = loop.call_later(_BOOT_SECONDS, lambda: self.print(router.finish_boot()))


def cable_ports(unit: Unit, names: Sequence[str]) -> dict[str, SerialPort]:
    """Return a unit's ports by physical name. The lab's routers are on the first seven, fed by its PDU."""
    routers = [
        Router("edge"),
        Router("core", username=ROUTER_USERNAME, password=ROUTER_PASSWORD),
        Router("switch", page_lines=23),
        None,
        Router("firewall"),  # someone is on its console
        None,
        Router("fast", baud_rate="115200"),
    ]
    ports = {name: SerialPort(unit, name) for name in names}
    for outlet, (port, router) in enumerate(zip(ports.values(), routers, strict=False), 1):
        port.router = router
        port.outlet = outlet if router else None
    if len(names) >= 5:
        unit.activity.open_session(OTHER_USER, "192.0.2.99", names[4])
    return ports
