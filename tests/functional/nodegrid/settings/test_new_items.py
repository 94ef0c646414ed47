"""Items that the device does not have yet, and so cannot show the order or the fields of."""

import pytest

from tests.support import PASSWORD

GROUP = "/settings/authorization/ops"
PROBE = "/settings/auto_discovery/hostname_detection/string_settings/probe.1"


def test_a_device_and_a_grant_for_it_are_created_in_any_order(minion, device):
    bmc = "/settings/devices/bmc"
    minion.converge(
        {
            f"{GROUP}/devices/bmc": {"power": "power_control"},
            f"{GROUP}/devices/ttyS1": {"session": "read-only"},
            f"{GROUP}/profile": {"shell_access": False},
            f"{bmc}/logging": {
                "data_string_1": "panic",
                "enable_data_logging_alerts": True,
                "data_logging": True,
            },
            f"{bmc}/management": {"username": "root", "credential": "use_specific", "ssh_and_telnet": True},
            f"{bmc}/access": {
                "username": "u",
                "credential": "set_now",
                "ip_address": "192.0.2.6",
                "type": "ilo",
            },
        }
    )
    assert device.settings[f"{bmc}/logging"]["data_string_1"] == "panic"
    assert device.settings[f"{bmc}/management"]["username"] == "root"
    assert device.settings[f"{GROUP}/devices/bmc"]["power"] == "power_control"


def test_a_new_groups_rights_on_devices_go_on_one_set_line(minion, device):
    rights = {"manage_devices_logging": True, "manage_devices_permissions": True}
    minion.converge({f"{GROUP}/profile": rights})
    assert device.count("set manage_devices_permissions=yes manage_devices_logging=yes$") == 1
    assert device.settings[f"{GROUP}/profile"]["manage_devices_logging"] == "yes"


@pytest.mark.parametrize(
    ("declared", "stored"),
    [("\\r", "\\r"), ("\\\\r", "\\r"), ("\r\n", "\\r\\n"), ("\\n%H login: \\s", "\\n%H login: \\s")],
)
def test_a_probe_string_keeps_its_escapes(minion, device, declared, stored):
    device.quirks.backslash_escapes = True
    minion.converge({PROBE: {"string_type": "probe", "string": declared}})
    assert device.settings[PROBE]["string"] == stored


def test_only_the_trap_community_may_be_declared_empty(minion, device):
    traps = "/settings/auditing/destinations/snmptrap"
    device.settings[traps]["snmptrap_community"] = PASSWORD
    changes = minion.converge({traps: {"snmptrap_community": ""}})
    assert changes == {traps: {"snmptrap_community": {"old": "********", "new": ""}}}
    assert "the secret is empty" in minion.apply({"devices/pdu/management": {"snmp_community": ""}}).comment
