"""Decide whether the IPv4 INPUT chain lets the client's SSH packets through."""

from __future__ import annotations

import ipaddress

from .schema import Values
from .tree import Entry

CLIENT_ADDRESS = ipaddress.ip_address("127.0.0.1")


def allows_ssh(tree: Entry, ssh_port: int, connection_state: str) -> bool:
    """Return whether an SSH packet is accepted. ``connection_state`` is ``new`` or ``established``."""
    firewall = tree.children["ipv4_firewall"]
    for rule in firewall.children["chains"].children["INPUT"].children.values():
        if rule.values["target"] != "LOG" and _rule_matches(rule.values, ssh_port, connection_state):
            if rule.values["target"] == "RETURN":
                break
            return rule.values["target"] == "ACCEPT"
    return firewall.children["policy"].values["INPUT"] == "ACCEPT"


def _rule_matches(rule: Values, ssh_port: int, connection_state: str) -> bool:
    if rule["protocol"] == "tcp":
        first_port, _, last_port = rule["destination_port"].partition(":")
        is_reversed = rule["reverse_match_for_destination_port"] == "yes"
        matches_ssh = (
            not first_port or (int(first_port) <= ssh_port <= int(last_port or first_port)) != is_reversed
        )
    else:
        matches_ssh = rule["protocol"] == "numeric" and rule["protocol_number"] in ("", "6")
    includes_client = CLIENT_ADDRESS in ipaddress.ip_network(rule["source_net4"] or "0.0.0.0/0", strict=False)
    return (
        matches_ssh
        and includes_client != (rule["reverse_match_for_source_ip|mask"] == "yes")
        and rule["input_interface"] in ("any", "eth0")
        and (rule["enable_state_match"] == "no" or rule[connection_state] != rule["reverse_state_match"])
    )
