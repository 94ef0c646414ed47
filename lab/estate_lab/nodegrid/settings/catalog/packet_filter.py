"""The firewall and NAT sections."""

# The formatter is off so that related fields can share a line.
# fmt: off
from __future__ import annotations

from estate_lab.nodegrid.settings.schema import (
    Field,
    Node,
    choice,
    flag,
    flags,
    key,
    named_list,
    page,
    text,
    when,
)

_TCP_FLAGS = ("syn", "ack", "fin", "rst", "urg", "psh")
# The rule targets and the built-in chains of each kind of table.
FILTER = ("ACCEPT DROP REJECT LOG RETURN", "INPUT FORWARD OUTPUT")
NAT = ("ACCEPT DNAT SNAT REDIRECT MASQUERADE LOG RETURN", "PREROUTING INPUT OUTPUT POSTROUTING")


def packet_filter(family: str, targets: str, built_in_chains: str) -> Node:
    """Return a firewall or NAT section for IP version ``family``. The other two are space-separated."""
    is_nat = "SNAT" in targets
    rule = page(
        Field("target", "ACCEPT"), Field("rule_number", fixed=True),
        text(f"description source_net{family} destination_net{family} source_mac_address"),
        flags("reverse_match_for_source_ip|mask reverse_match_for_destination_ip|mask"),
        flag("reverse_match_for_source_mac_address"),
        Field("input_interface", "any"), Field("output_interface", "any"),
        flags("reverse_match_for_input_interface reverse_match_for_output_interface"),
        choice("fragments",
               "all_packets_and_fragments unfragmented_packets_and_1st_packets 2nd_and_further_packets"),
        choice("protocol", "numeric tcp udp icmp"), flag("reverse_match_for_protocol"),
        when("protocol numeric", text("protocol_number")),
        when("protocol tcp", text("source_port destination_port"),
             [choice(f"tcp_flag_{name}", "any set unset") for name in _TCP_FLAGS],
             flags("reverse_match_for_source_port reverse_match_for_destination_port"),
             flag("reverse_match_for_tcp_flags")),
        when("protocol udp", text("source_udp_port destination_udp_port")),
        when("protocol tcp udp", text("to_ports" if is_nat else "")),
        when("protocol icmp", Field("icmp_type", "any"), flag("reverse_match_for_icmp_type")),
        flag("enable_state_match"),
        when("enable_state_match", flags("new established related invalid"),
             flags("snat dnat" if is_nat else ""), flag("reverse_state_match")),
        when("target SNAT", text("to_source" if is_nat else "")),
        when("target DNAT", text("to_destination" if is_nat else "")),
        when("target REJECT", [] if is_nat else Field("reject_with", "port_unreacheable")),
        when("target LOG", Field("log_level", "debug"), text("log_prefix"), flag("log_tcp_sequence_numbers"),
             flags("log_options_from_the_tcp_packet_header log_options_from_the_ip_packet_header")),
    )
    rule.built_in_targets = tuple(targets.split())
    chain = Node({"chain": key("chain")}, item=rule, first_position=0,
                 columns=("rules", "target", "description"))
    return page(
        policy=page([choice(name, "ACCEPT DROP") for name in built_in_chains.split()]),
        chains=named_list(chain, "chain"),
    )
