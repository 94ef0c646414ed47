"""What network failover does to the connection that clients reach the unit through."""

from __future__ import annotations

from .schema import Values
from .tree import Entry

UNREACHABLE_ADDRESS = "192.0.2.254"  # the one trigger address that never answers


def list_connections(tree: Entry) -> list[Values]:
    """Return the failover connections in order, in the form that the later releases have."""
    if "network_failover" in tree.children:
        items = tree.children["network_failover"].children["connections"].children.values()
        enabled = [item.values for item in items if item.values["status"] == "enabled"]
        return sorted(enabled, key=lambda values: int(values["order"] or 0))
    settings = tree.children["network_settings"].values
    if settings["enable_network_failover"] == "no":
        return []
    trigger = {"trigger": settings["trigger"], "address": settings["trigger_ip_address"]}
    return [
        {"connection": settings["primary_connection"], "order": "1", **trigger},
        {"connection": settings["secondary_connection"], "order": "2"},
    ]


def is_on_standby(tree: Entry, name: str) -> bool:
    """Return whether the connection takes part in failover, and another one carries the traffic."""
    connections = list_connections(tree)
    if len(connections) < 2 or name not in [values["connection"] for values in connections]:
        return False
    for values in connections:
        if values.get("trigger") != "ip_address" or values["address"] != UNREACHABLE_ADDRESS:
            return values["connection"] != name
    return False
