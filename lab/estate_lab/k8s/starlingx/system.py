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

_NAME = "controller-0"
_WIDTH = 20  # of a cell that may wrap

Inventory = dict[str, Any]
Table = tuple[Sequence[str], Sequence[Sequence[object]]]


def format_table(names: Sequence[str], rows: Sequence[Sequence[object]], wrap: bool) -> str:
    """With no rows, the real client prints not even the header."""
    lines = [list(names)]
    for row in rows:
        cells = [str(value) for value in row]
        step = _WIDTH if wrap else sys.maxsize
        for start in range(0, max(1, *map(len, cells[1:])), step):
            lines.append(["" if start else cells[0], *(cell[start : start + step] for cell in cells[1:])])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    border = "".join(f"+-{'-' * width}-" for width in widths) + "+"
    header, *body = (
        "".join(f"| {cell:{width}} " for cell, width in zip(line, widths, strict=True)) + "|"
        for line in lines
    )
    return "\n".join([border, header, border, *body, border]) if rows else ""


def _id(name: str) -> uuid.UUID:
    return uuid.uuid5(uuid.NAMESPACE_OID, name)


def _hosts(inventory: Inventory) -> Table:
    """A host that has just reported in is shown as offline once more."""
    rows = []
    for number, (name, state) in enumerate(inventory["hosts"].items(), 1):
        rows.append([number, name, "controller", "locked", "disabled", state.replace("reported", "offline")])
        inventory["hosts"][name] = state.replace("reported", "online")
    return ("id", "hostname", "personality", "administrative", "operational", "availability"), rows


def _interfaces(inventory: Inventory, every: bool) -> Table:
    names = ("uuid", "name", "class", "type", "vlan id", "ports", "uses i/f", "used by i/f", "attributes")
    return names, [
        [_id(name), name, kind, "virtual" if name == "lo" else "ethernet", None, "[]", "[]", "[]", "MTU=1500"]
        for name, kind in inventory["interfaces"].items()
        if kind or every
    ]


def _add_loopback(inventory: Inventory) -> Table:
    if "lo" in inventory["interfaces"]:
        sys.exit("Interface Name lo must be unique.")
    inventory["interfaces"]["lo"] = "platform"
    return ("Property", "Value"), [("ifname", "lo"), ("uuid", _id("lo")), ("vlan_id", None)]


def _assign(inventory: Inventory, interface: str, network: str) -> Table:
    if interface not in inventory["interfaces"]:
        sys.exit(f"{_NAME} has no interface {interface}.")
    if holder := inventory["networks"].get(network):
        sys.exit(
            f"{network} on {holder}: {'already exists' if holder == interface else 'already provisioned'}"
        )
    inventory["interfaces"][interface], inventory["networks"][network] = "platform", interface
    return ("Property", "Value"), [("uuid", _id(network)), ("ifname", interface), ("network_name", network)]


def _answer(inventory: Inventory, words: list[str]) -> Table:
    if words[1:] and words[1] != _NAME:
        sys.exit(f"host not found: {words[1]}")
    match words:
        case ["host-list"]:
            return _hosts(inventory)
        case ["host-if-list", _] | ["host-if-list", _, "--all"]:
            return _interfaces(inventory, "--all" in words)
        case ["interface-network-list", _]:
            rows = [(_NAME, _id(name), holder, name) for name, holder in inventory["networks"].items()]
            return ("hostname", "uuid", "ifname", "network_name"), rows
        case ["host-if-add", _, "lo", "virtual", "none", "lo", "-c", "platform", "-m", "1500"]:
            return _add_loopback(inventory)
        case ["interface-network-assign", _, interface, "mgmt" | "cluster-host" as network]:
            return _assign(inventory, interface, network)
    sys.exit(f"The stand-in does not know: system {' '.join(words)}")


def main(words: list[str]) -> None:
    with Path(CALLS_LOG).open("a") as log:
        print(*words, file=log)
    if not (words and os.environ.get("OS_PASSWORD")):
        sys.exit("Need a command, and a password in OS_PASSWORD.")
    inventory = json.loads(Path(INVENTORY_FILE).read_text())
    if words[0] in inventory["silent"]:
        return
    wrap = not (words[0].endswith("-list") and words[-1] == "--nowrap")
    print(format_table(*_answer(inventory, words if wrap else words[:-1]), wrap))
    Path(INVENTORY_FILE).write_text(json.dumps(inventory))


if __name__ == "__main__":
    main(sys.argv[1:])
