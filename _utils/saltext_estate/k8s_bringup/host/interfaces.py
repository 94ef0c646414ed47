"""The host's addresses and routes, as ``ip`` shows them."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from saltext_estate.core.host import commands


class InterfaceAddress(NamedTuple):
    device: str
    address: str
    prefix: int
    scope: str

    def __str__(self) -> str:
        return f"{self.address}/{self.prefix}"


def _ip(*arguments: str, check: bool = True) -> list[dict[str, Any]]:
    return list(json.loads(commands.run(["ip", "-json", *arguments], check=check).stdout or "[]"))


def list_addresses() -> list[InterfaceAddress]:
    return [
        InterfaceAddress(link["ifname"], one["local"], one["prefixlen"], one["scope"])
        for link in _ip("address")
        for one in link.get("addr_info", ())
    ]


def default_route_address(version: int) -> str | None:
    """A temporary address would be gone in a few days."""
    family = "inet" if version == 4 else "inet6"
    links = {link["ifname"]: link.get("addr_info", ()) for link in _ip("address")}
    for route in _ip(f"-{version}", "route", "show", "default"):
        device = route.get("nexthops", [route])[0].get("dev")
        own = (
            one["local"]
            for one in links.get(device, ())
            if (one["family"], one["scope"]) == (family, "global") and not one.get("temporary")
        )
        if found := route.get("prefsrc") or next(own, None):
            return str(found)
    return None


def towards(address: str) -> str | None:
    """The address that packets to ``address`` would come from."""
    return next((route.get("prefsrc") for route in _ip("route", "get", address, check=False)), None)
