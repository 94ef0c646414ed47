"""The emulator is only worth something if it is strict, and if other people's clients accept it."""

import pytest
from netmiko import ConnectHandler

from tests.support import CLOCK, PASSWORD


def test_netmiko_can_drive_it(device):
    options = {"host": device.host, "port": device.port, "username": "admin", "password": PASSWORD}
    with ConnectHandler(device_type="zpe_nodegrid", **options) as netmiko:
        assert "software: v5.8.2" in netmiko.send_command("show /system/about")
        netmiko.send_config_set([f"cd {CLOCK}", "set zone=cet"])
        assert "[+admin@nodegrid date_and_time]#" in netmiko.find_prompt()
        assert device.settings[CLOCK]["zone"] == "utc"
        netmiko.commit()
    assert device.settings[CLOCK]["zone"] == "cet"


@pytest.mark.parametrize(
    "lines",
    [
        "set /settings/system_preferences banner=x",
        "set /settings/system_preferences banner=x enable_banner=yes",
        "set /settings/devices/ttyS1/access parity=even",
        "set /settings/auditing/destinations/syslog ipv4_remote_server=yes",
        "set /settings/services enable_docker=yes",
        "set /settings/network_connections/ETH0 ipv4_mode=static\ncommit",
        "set /settings/authorization/admin/profile manage_devices_permissions=yes\ncommit",
        "set /settings/snmp/system syscontact=two words",
        "add /settings/local_accounts\nset username=bob\ncommit",
        "delete /settings/authentication/servers 1\nyes",
        "set /settings/devices/ttyS1/logging enable_data_logging_alerts=yes data_logging=yes",
        "set /settings/devices/ttyS1/logging event_logging=yes",
        "add /settings/authorization/user/devices\nset name=ttyS1",
    ],
)
def test_it_refuses_what_the_device_would(minion, device, lines):
    assert minion.cli(lines, ignore_errors=True)[-1]["output"].startswith("Error: ")
    assert device.generation == 0


def test_netmiko_reaches_a_router_and_returns_to_the_cli(device):
    options = {"host": device.host, "port": device.port, "username": "admin", "password": PASSWORD}
    with ConnectHandler(device_type="zpe_nodegrid", **options) as netmiko:
        netmiko.write_channel("cd /access; connect ttyS1\n")
        netmiko.read_until_pattern(r"to cli \]")
        netmiko.write_channel("show version\r")
        assert "Lab OS" in netmiko.read_until_pattern("edge>")
        netmiko.write_channel("\x05c.")
        netmiko.read_until_pattern(r"access\]# ")
    assert device.serial_ports["ttyS1"].router.commands == ["show version"]
    assert device.count("show version") == 0


def test_a_port_is_renamed_by_its_form_and_keeps_its_place(minion, device):
    minion.cli("cd /settings/devices\nrename ttyS2\nset new_name=rtr1\ncommit")
    assert list(device.items("/settings/devices")) == ["ttyS1", "rtr1", "ttyS3", "ttyS4"]
    assert device.settings["/settings/devices/rtr1/access"]["port_name"] == "ttyS2"
