"""Ports, logs, sessions and outlets, whose commands and wording differ between firmware."""

import pytest
from salt.exceptions import CommandExecutionError

from estate_lab.nodegrid.access.ports import ROUTER_PASSWORD
from estate_lab.nodegrid.access.quirks import AccessQuirks
from estate_lab.nodegrid.quirks import Quirks
from saltext_estate.nodegrid.transport.commands import list_commands
from tests.support import PASSWORD, PREFERENCES

ACTING_COMMANDS = "terminate|outlet_(on|off|cycle)"


@pytest.fixture(params=[0, 1, 2, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(3, 24))])
def any_firmware(request, device):
    """Firmware that has every inferred command, and is otherwise chosen at random."""
    device.quirks = Quirks.seeded(request.param)
    device.access_quirks = AccessQuirks.seeded(request.param)
    vars(device.access_quirks).update(has_port_log=True, has_terminate=True, has_outlet_on_and_off=True)
    device.faults.split = (0, 211, 37)[request.param % 3]


@pytest.mark.usefixtures("any_firmware")
def test_ports_and_sessions_are_listed_and_ended(minion, device):
    rows = {row["port"]: row for row in minion.ports()}
    assert rows["ttyS5"] == {
        "port": "ttyS5",
        "name": "ttyS5",
        "type": "local_serial",
        "mode": "enabled",
        "state": "in-use",
        "users": ["oncall"],
    }
    assert [(rows[name]["state"], rows[name]["users"]) for name in ("ttyS1", "ttyS4")] == [
        ("connected", []),
        ("disconnected", []),
    ]
    device.activity.open_session("guest", "192.0.2.5")
    sessions = {row["user"]: row for row in minion.sessions()}
    assert (sessions["oncall"]["port"], sessions["oncall"]["source"]) == ("ttyS5", "192.0.2.99")
    guest_id = sessions["guest"]["id"]
    for target, changes in [
        ("ttyS5", {"ttyS5": {"users": {"old": ["oncall"], "new": []}}}),
        (int(guest_id), {"sessions": {guest_id: {"old": "guest from 192.0.2.5", "new": None}}}),
    ]:
        session_count = len(device.activity.sessions)
        assert minion.end_session(target, test=True)["changes"] == changes
        assert len(device.activity.sessions) == session_count
        assert minion.end_session(target)["changes"] == changes
    assert [session.user for session in device.activity.sessions] == ["admin"]
    assert minion.end_session("ttyS5")["changes"] == {}
    assert device.logins == 1


def test_the_packs_own_login_is_never_terminated(minion, device):
    for has_colleague in (False, True):
        own_id = next(row["id"] for row in minion.sessions() if row["user"] == "admin")
        colleague = device.activity.open_session("admin", "127.0.0.1") if has_colleague else None
        with pytest.raises(CommandExecutionError, match="the pack's own login"):
            minion.end_session(own_id)
    assert device.count("terminate") == 0
    minion.end_session(colleague.reference)
    assert colleague not in device.activity.sessions
    with pytest.raises(CommandExecutionError, match="there is no session 7"):
        minion.end_session(7)


@pytest.mark.usefixtures("any_firmware")
def test_an_outlet_is_read_and_switched(minion, device):
    port = device.serial_ports["ttyS1"]
    assert minion.outlet("ttyS1")["state"] == "on"
    for action, old, new in [(False, "on", "off"), ("on", "off", "on"), ("cycle", "on", "cycled")]:
        changes = {"ttyS1": {"outlet": {"old": old, "new": new}}}
        command_count = device.count(ACTING_COMMANDS)
        assert minion.outlet("ttyS1", action, test=True)["changes"] == changes
        assert device.count(ACTING_COMMANDS) == command_count
        returned = minion.outlet("ttyS1", action)
        assert (returned["changes"], returned["warnings"]) == (changes, [])
        assert (returned["state"], port.is_powered) == (("off", False) if new == "off" else ("on", True))
    assert (minion.outlet("ttyS1", True)["changes"], port.router.boots) == ({}, 2)
    with pytest.raises(CommandExecutionError, match="no outlet of a PDU is linked"):
        minion.outlet("ttyS4", "cycle")


def test_a_switch_without_effect_fails(connect, device):
    device.serial_ports["ttyS1"].switch_outlet = lambda on: None
    with pytest.raises(CommandExecutionError, match="took outlet_off, but has not shown the outlet as off"):
        connect(device, timeouts={"command": 2}).outlet("ttyS1", "off")


def test_a_missing_command_is_named_plainly(minion, device):
    calls = {
        "access_log_audit": lambda: minion.port_log("ttyS1"),
        "terminate": lambda: minion.end_session("ttyS5"),
        "outlet_off": lambda: minion.outlet("ttyS1", "off"),
    }
    for has_help, has_tabs in [(True, False), (False, True), (False, False)]:
        assert device.count(f"{ACTING_COMMANDS}|access_log_audit") == 0  # while the commands can be listed
        device.access_quirks = AccessQuirks(
            has_port_log=False,
            has_terminate=False,
            has_outlet_on_and_off=False,
            has_help=has_help,
            has_tab_completion=has_tabs,
        )
        for name, call in calls.items():
            with pytest.raises(CommandExecutionError, match=f"this firmware has no command {name} at"):
                call()
        with minion.proxy["nodegrid.device"]().lock() as connection:
            commands = list_commands(connection.get_session(), "/access/ttyS1")
        assert {"connect", "outlet_cycle"} <= commands if has_help or has_tabs else commands is None
    assert "may have no outlet_off" in minion.outlet("ttyS1", "off", test=True)["warnings"][0]


@pytest.mark.usefixtures("any_firmware")
def test_logs_come_whole_and_masked(minion, device):
    minion.pillar["nodegrid"] |= {
        "ports": {"ttyS8": {"console": {"enable_password": "enable-Secret-7"}}},
        "settings": {PREFERENCES: {"typo": {"radius_secret": "radius-Secret-3"}}},
    }
    secrets = [ROUTER_PASSWORD, PASSWORD, "enable-Secret-7", "radius-Secret-3"]
    lines = [f"line {number}" for number in range(130)]
    lines[50:53] = ["[admin@nodegrid ttyS1]# exit", "Error: a router's own", ""]
    device.serial_ports["ttyS1"].log = "".join(
        f"{line}\n" for line in [*lines, *(f"{'.' * 72}{secret}" for secret in secrets)]
    )
    returned = minion.port_log("ttyS1", lines=124)
    log_lines = returned["log"].split("\n")
    assert log_lines == [*lines[10:], *[f"{'.' * 72}********"] * 4]
    assert "data_logging is off" in returned["warnings"][0]

    for number in range(100):
        device.activity.log_event(
            108, f"Change {number} was made with {PASSWORD} by a user with a long name."
        )
    events = minion.events(lines=90)
    assert [(event["id"], event["text"]) for event in events] == [
        (108, f"Change {number} was made with ******** by a user with a long name.")
        for number in range(10, 100)
    ]
    assert device.logins == 1


@pytest.mark.parametrize("at_end", ["prompts", "redraws", "is silent", "exits"])
def test_a_log_ends_however_the_viewer_shows_it(minion, device, at_end):
    device.access_quirks.viewer_at_end = at_end
    device.serial_ports["ttyS1"].log = "the same line\n" * 130 + "router>"
    assert minion.port_log("ttyS1", 1000)["log"] == device.serial_ports["ttyS1"].log
    assert minion.cli("hostname")[0]["output"] == "nodegrid\n"


def test_a_port_logs_what_its_console_printed(minion, device):
    device.settings["/settings/devices/ttyS2/logging"]["data_logging"] = "yes"
    assert minion.port_log("ttyS2") == {"port": "ttyS2", "name": "ttyS2", "log": "", "warnings": []}
    minion.console("ttyS2", "show running-config")
    assert (
        "core>show running-config\nhostname core\nusername netops password ********\n"
        in minion.port_log("ttyS2")["log"]
    )
    with pytest.raises(CommandExecutionError, match="lines: need a whole number from 1 to 10000"):
        minion.port_log("ttyS2", 10001)
