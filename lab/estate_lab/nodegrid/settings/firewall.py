"""Whether the INPUT chain lets an SSH packet through."""

from __future__ import annotations

import ipaddress

from .schema import Values
from .tree import Entry

CLIENT = ipaddress.ip_address("127.0.0.1")


def admits(tree: Entry, port: int, state: str) -> bool:
    """``state`` is ``new`` or ``established``."""
    firewall = tree.children["ipv4_firewall"]
    for rule in firewall.children["chains"].children["INPUT"].children.values():
        if rule.values["target"] != "LOG" and _matches(rule.values, port, state):
            if rule.values["target"] == "RETURN":
                break
            return rule.values["target"] == "ACCEPT"
    return firewall.children["policy"].values["INPUT"] == "ACCEPT"


def _matches(rule: Values, port: int, state: str) -> bool:
    if rule["protocol"] == "tcp":
        low, _, high = rule["destination_port"].partition(":")
        is_reversed = rule["reverse_match_for_destination_port"] == "yes"
        carries_ssh = not low or (int(low) <= port <= int(high or low)) != is_reversed
    else:
        carries_ssh = rule["protocol"] == "numeric" and rule["protocol_number"] in ("", "6")
    from_client = CLIENT in ipaddress.ip_network(rule["source_net4"] or "0.0.0.0/0", strict=False)
    return (
        carries_ssh
        and from_client != (rule["reverse_match_for_source_ip|mask"] == "yes")
        and rule["input_interface"] in ("any", "eth0")
        and (rule["enable_state_match"] == "no" or rule[state] != rule["reverse_state_match"])
    )
