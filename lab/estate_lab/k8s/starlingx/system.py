#!/usr/bin/python3
"""A stand-in for the ``system`` command. It refuses whatever the bring-up has no reason to ask."""

from __future__ import annotations

import json
import os
import sys
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

# ``hosts``: availability by name. ``interfaces``: class by name. ``networks``: interface by network.
# ``silent``: the commands that exit 0 and do nothing, as the real client does after an I/O error.
INVENTORY_FILE = "/var/lib/sysinv/inventory.json"
CALLS_LOG = "/var/log/system-calls.log"

_HOST_NAME = "controller-0"
_CELL_WIDTH = 20  # of a cell that may wrap

Inventory = dict[str, Any]
Table = tuple[Sequence[str], Sequence[Sequence[object]]]


def format_table(headers: Sequence[str], rows: Sequence[Sequence[object]], wrap: bool) -> str:
    """Return a table as the real client prints it. With no rows, that omits even the header."""
    lines = [list(headers)]
    for row in rows:
        cells = [str(value) for value in row]
        step = _CELL_WIDTH if wrap else sys.maxsize
        for start in range(0, max(1, *map(len, cells[1:])), step):
            lines.append(["" if start else cells[0], *(cell[start : start + step] for cell in cells[1:])])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    border = "".join(f"+-{'-' * width}-" for width in widths) + "+"
    header, *body = (
        "".join(f"| {cell:{width}} " for cell, width in zip(line, widths, strict=True)) + "|"
        for line in lines
    )
    return "\n".join([border, header, border, *body, border]) if rows else ""


def _uuid_for(name: str) -> uuid.UUID:
    return uuid.uuid5(uuid.NAMESPACE_OID, name)


def _list_hosts(inventory: Inventory) -> Table:
    """List the hosts. One that has just reported in is shown as offline one more time."""
    rows = []
    for number, (name, state) in enumerate(inventory["hosts"].items(), 1):
        rows.append([number, name, "controller", "locked", "disabled", state.replace("reported", "offline")])
        inventory["hosts"][name] = state.replace("reported", "online")
    return ("id", "hostname", "personality", "administrative", "operational", "availability"), rows


def _list_interfaces(inventory: Inventory, include_unused: bool) -> Table:
    headers = ("uuid", "name", "class", "type", "vlan id", "ports", "uses i/f", "used by i/f", "attributes")
    return headers, [
        [
            _uuid_for(name),
            name,
            interface_class,
            "virtual" if name == "lo" else "ethernet",
            None,
            "[]",
            "[]",
            "[]",
            "MTU=1500",
        ]
        for name, interface_class in inventory["interfaces"].items()
        if interface_class or include_unused
    ]


def _add_loopback(inventory: Inventory) -> Table:
    if "lo" in inventory["interfaces"]:
        sys.exit("Interface Name lo must be unique.")
    inventory["interfaces"]["lo"] = "platform"
    return ("Property", "Value"), [("ifname", "lo"), ("uuid", _uuid_for("lo")), ("vlan_id", None)]


def _assign_network(inventory: Inventory, interface: str, network: str) -> Table:
    if interface not in inventory["interfaces"]:
        sys.exit(f"{_HOST_NAME} has no interface {interface}.")
    assigned_to = inventory["networks"].get(network)
    if assigned_to:
        reason = "already exists" if assigned_to == interface else "already provisioned"
        sys.exit(f"{network} on {assigned_to}: {reason}")
    inventory["interfaces"][interface] = "platform"
    inventory["networks"][network] = interface
    return ("Property", "Value"), [
        ("uuid", _uuid_for(network)),
        ("ifname", interface),
        ("network_name", network),
    ]


def _run_command(inventory: Inventory, arguments: list[str]) -> Table:
    if arguments[1:] and arguments[1] != _HOST_NAME:
        sys.exit(f"host not found: {arguments[1]}")
    match arguments:
        case ["host-list"]:
            return _list_hosts(inventory)
        case ["host-if-list", _] | ["host-if-list", _, "--all"]:
            return _list_interfaces(inventory, "--all" in arguments)
        case ["interface-network-list", _]:
            rows = [
                (_HOST_NAME, _uuid_for(name), assigned_to, name)
                for name, assigned_to in inventory["networks"].items()
            ]
            return ("hostname", "uuid", "ifname", "network_name"), rows
        case ["host-if-add", _, "lo", "virtual", "none", "lo", "-c", "platform", "-m", "1500"]:
            return _add_loopback(inventory)
        case ["interface-network-assign", _, interface, "mgmt" | "cluster-host" as network]:
            return _assign_network(inventory, interface, network)
    sys.exit(f"The stand-in does not know: system {' '.join(arguments)}")


def main(arguments: list[str]) -> None:
    """Log the call, run the command against the inventory, print its table and save the inventory."""
    with Path(CALLS_LOG).open("a") as log:
        print(*arguments, file=log)
    if not (arguments and os.environ.get("OS_PASSWORD")):
        sys.exit("Need a command, and a password in OS_PASSWORD.")
    inventory = json.loads(Path(INVENTORY_FILE).read_text())
    if arguments[0] in inventory["silent"]:
        return
    wrap = not (arguments[0].endswith("-list") and arguments[-1] == "--nowrap")
    print(format_table(*_run_command(inventory, arguments if wrap else arguments[:-1]), wrap))
    Path(INVENTORY_FILE).write_text(json.dumps(inventory))


if __name__ == "__main__":
    main(sys.argv[1:])
