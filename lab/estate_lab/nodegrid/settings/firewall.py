"""Decide whether the IPv4 INPUT chain lets the client's SSH packets through."""

from __future__ import annotations

import ipaddress

from .schema import Values
from .tree import Entry

CLIENT_ADDRESS = ipaddress.ip_address("127.0.0.1")


def allows_ssh(tree: Entry, ssh_port: int, connection_state: str) -> bool:
    """Return whether an SSH packet is accepted. ``connection_state`` is ``new`` or ``established``."""
    firewall = tree.children["ipv4_firewall"]
    verdict = _run_chain(firewall.children["chains"], "INPUT", ssh_port, connection_state)
    return (verdict or firewall.children["policy"].values["INPUT"]) == "ACCEPT"


def _run_chain(chains: Entry, name: str, ssh_port: int, connection_state: str) -> str:
    """Return the target that ends the packet's way, or ``""`` if it comes back from the chain."""
    for rule in chains.children[name].children.values():
        target = rule.values["target"]
        if target == "LOG" or not _rule_matches(rule.values, ssh_port, connection_state):
            continue
        if target == "RETURN":
            break
        if target in chains.children:
            target = _run_chain(chains, target, ssh_port, connection_state)
        if target:
            return target
    return ""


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
