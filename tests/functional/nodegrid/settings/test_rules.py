"""A firewall or NAT rule in a list keeps nothing of the rule that had its position."""

import pytest

from estate_lab.nodegrid.settings.catalog.firmware import SECTIONS
from estate_lab.nodegrid.settings.schema import choice, flag, text, when
from tests.support import CLOCK

FORWARD = "/settings/ipv4_firewall/chains/FORWARD"
PREROUTING = "/settings/ipv4_nat/chains/PREROUTING"
TCP = {"protocol": "tcp"}
ESTABLISHED = {"enable_state_match": "yes", "established": "yes"}


def enabled_fields(device, path):
    rule = device.tree.find(path.split("/")[2:])
    return {name: value for name, value in rule.values.items() if rule.active(name) and name != "rule_number"}


def replace_rule(minion, device, chain, old, new):
    """Declare ``new`` over ``old``, check it against a rule that was added afresh, and return the changes."""
    device.settings[f"{chain}/0"] = old
    changes = minion.converge({chain: [new, new]})
    assert enabled_fields(device, f"{chain}/0") == enabled_fields(device, f"{chain}/1")
    return {name: change["old"] for name, change in changes[f"{chain}/0"].items()}


@pytest.fixture
def newer_firmware(monkeypatch):
    """Rules get fields that the pack does not know."""
    rule = SECTIONS["ipv4_firewall"].children["chains"].item.item
    fields = [
        choice("dscp_class", "all af11"),
        *text("ip_set"),
        flag("rate_limit"),
        *when("rate_limit", choice("rate_unit", "second minute")),
        *when("protocol tcp", choice("tcp_option", "none mss")),
    ]
    for field in fields:
        monkeypatch.setitem(rule.fields, field.name, field)


@pytest.mark.parametrize(
    ("chain", "declared", "leftover"),
    [
        (FORWARD, ESTABLISHED, {"reverse_state_match": "yes"}),
        (
            FORWARD,
            TCP,
            {"tcp_flag_syn": "set", "tcp_flag_ack": "unset", "reverse_match_for_tcp_flags": "yes"},
        ),
        (FORWARD, TCP, {"fragments": "2nd_and_further_packets", "source_mac_address": "02:00:00:00:00:01"}),
        (FORWARD, {"target": "REJECT"}, {"reject_with": "tcp_reset"}),
        (FORWARD, TCP, {"target": "LOG", "log_level": "info", "log_prefix": "old"}),
        (FORWARD, {"target": "DROP"}, {**TCP, "destination_port": "22", "tcp_flag_syn": "set"}),
        (FORWARD, TCP, {**ESTABLISHED, "reverse_state_match": "yes"}),
        (PREROUTING, ESTABLISHED, {"snat": "yes", "dnat": "yes"}),
        (PREROUTING, TCP, {"target": "DNAT", "to_destination": "192.0.2.1", "to_ports": "8080"}),
    ],
)
def test_each_undeclared_field_is_cleared_and_named(minion, device, chain, declared, leftover):
    assert replace_rule(minion, device, chain, declared | leftover, declared) == leftover
    assert not device.count("add")


@pytest.mark.usefixtures("newer_firmware", "any_firmware")
def test_fields_that_the_pack_does_not_know_are_cleared_and_named(minion, device):
    leftover = {"dscp_class": "af11", "ip_set": "guests", "rate_limit": "yes", "rate_unit": "minute"}
    leftover["tcp_option"] = "mss"
    assert replace_rule(minion, device, FORWARD, TCP | leftover, TCP) == leftover


@pytest.mark.usefixtures("newer_firmware")
@pytest.mark.parametrize(
    ("disabled", "new"),
    [
        ({"tcp_flag_syn": "set", "reverse_match_for_destination_port": "yes", "tcp_option": "mss"}, TCP),
        ({"reverse_state_match": "yes", "invalid": "yes"}, ESTABLISHED),
        ({"log_level": "info"}, {"target": "LOG"}),
        ({"rate_unit": "minute"}, {"rate_limit": True}),
    ],
)
def test_a_field_that_was_switched_off_does_not_come_back(minion, device, disabled, new):
    assert list(replace_rule(minion, device, FORWARD, disabled, new)) == list(new)


@pytest.mark.usefixtures("newer_firmware")
def test_an_unknown_field_stays_if_it_is_declared_or_the_rule_is_given_by_position(minion, device):
    minion.converge({FORWARD: [{"dscp_class": "af11"}]})
    assert list(minion.converge({f"{FORWARD}/0": TCP})[f"{FORWARD}/0"]) == ["protocol"]
    assert device.settings[f"{FORWARD}/0"]["dscp_class"] == "af11"


@pytest.mark.usefixtures("newer_firmware")
def test_a_field_whose_default_the_device_does_not_show_fails_the_run(minion, device, monkeypatch):
    monkeypatch.setattr(
        "estate_lab.nodegrid.terminal.render.format_fields", lambda device, page: "target = ACCEPT"
    )
    device.settings[f"{FORWARD}/0"] = TCP | {"dscp_class": "af11"}
    for rule in (TCP, TCP | {"description": "web"}):
        ret = minion.apply({FORWARD: [rule], CLOCK: {"zone": "cet"}})
        assert (ret.result, device.imported) == (False, [])
        assert "the rule has dscp_class" in ret.comment


def test_a_rule_number_that_contradicts_the_position_is_refused(minion, device):
    ret = minion.apply({FORWARD: [TCP, {"rule_number": 0, "target": "DROP"}]})
    assert (ret.result, device.imported) == (False, [])
    assert "this rule is declared at position 1" in ret.comment
