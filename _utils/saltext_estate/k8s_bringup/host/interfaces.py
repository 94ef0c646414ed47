"""Read the host's addresses and routes with ``ip``."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from saltext_estate.core.host import commands


class InterfaceAddress(NamedTuple):
    """An address on a network device. As text it is ``ADDRESS/PREFIX``."""

    device: str
    address: str
    prefix: int
    scope: str

    def __str__(self) -> str:
        return f"{self.address}/{self.prefix}"


def _run_ip(*arguments: str, check: bool = True) -> list[dict[str, Any]]:
    return list(json.loads(commands.run(["ip", "-json", *arguments], check=check).stdout or "[]"))


def list_addresses() -> list[InterfaceAddress]:
    """Return every address of every device."""
    return [
        InterfaceAddress(link["ifname"], entry["local"], entry["prefixlen"], entry["scope"])
        for link in _run_ip("address")
        for entry in link.get("addr_info", ())
    ]


def default_route_address(ip_version: int) -> str | None:
    """Return the host's address on its default route. Temporary addresses are skipped, since they expire."""
    family = "inet" if ip_version == 4 else "inet6"
    entries_by_device = {link["ifname"]: link.get("addr_info", ()) for link in _run_ip("address")}
    for route in _run_ip(f"-{ip_version}", "route", "show", "default"):
        device = route.get("nexthops", [route])[0].get("dev")
        candidates = (
            entry["local"]
            for entry in entries_by_device.get(device, ())
            if (entry["family"], entry["scope"]) == (family, "global") and not entry.get("temporary")
        )
        address = route.get("prefsrc") or next(candidates, None)
        if address:
            return str(address)
    return None


def towards(destination: str) -> str | None:
    """Return the source address of this host's packets to ``destination``, or None if there is no route."""
    return next((route.get("prefsrc") for route in _run_ip("route", "get", destination, check=False)), None)
