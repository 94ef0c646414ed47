"""Commands on a router's console: prompts, pagers, questions, errors, logins and logouts."""

import logging

import pytest
from salt.exceptions import CommandExecutionError

from estate_lab.nodegrid.access.dialects import DIALECTS
from estate_lab.nodegrid.access.ports import ROUTER_PASSWORD
from estate_lab.nodegrid.access.quirks import AccessQuirks
from estate_lab.nodegrid.quirks import Quirks
from saltext_estate.nodegrid.console.request import ConsoleRequest
from saltext_estate.nodegrid.console.runs import run_on_ports
from tests.support import PASSWORD

from .conftest import VERSION, assert_unit_is_clean, outputs

INTERFACES = "".join(f"interface eth{number}\n no shutdown\n!\n" for number in range(24))
LONG_COMMAND = "show interfaces description | include a-long-pattern-that-scrolls-ünïcode"


def test_a_command_by_port_or_name_returns_its_output(minion, device):
    del minion.pillar["nodegrid"]["console"]
    assert minion.console("ttyS1", "show version") == {
        "port": "ttyS1",
        "name": "ttyS1",
        "results": [{"command": "show version", "output": VERSION.format("edge")}],
        "changes": {"ttyS1": {"console": {"old": None, "new": ["show version"]}}},
        "comment": "Ran 1 command on ttyS1",
        "warnings": [],
    }
    minion.cli("cd /settings/devices\nrename ttyS1\nset new_name=Edge-1\ncommit")
    for name in ("ttyS1", "Edge-1"):
        assert minion.console(name, "show version\n\n")["comment"] == "Ran 1 command on Edge-1 (ttyS1)"
    with pytest.raises(CommandExecutionError, match=r"there is no port edge1\. Did you mean Edge-1\?"):
        minion.console("edge1", "show version")
    assert device.serial_ports["ttyS1"].router.commands == ["show version"] * 3
    assert device.logins == 1


def check_dialect(minion, cable, dialect):
    router = cable(dialect, page_lines=30, outputs={LONG_COMMAND: "eth0 ünïcode\n"})
    returned = minion.console("ttyS8", ["show running-config", LONG_COMMAND])
    assert outputs(returned) == [
        f"hostname r8\nusername netops password ********\n{INTERFACES}end",
        "eth0 ünïcode",
    ]
    assert (returned["warnings"], router.is_logged_in, router.failed_logins) == ([], False, 0)
    assert router.commands[:2] == ["show running-config", LONG_COMMAND]
    assert set(router.commands[2:]) <= {"exit", "logout", "quit"}


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(6, 42))]
)
def test_each_kind_of_equipment_on_any_firmware(minion, device, cable, seed):
    device.quirks = Quirks.seeded(seed)
    device.access_quirks = AccessQuirks.seeded(seed)
    device.faults.split = (0, 37, 0, 211, 5)[seed % 5]
    check_dialect(minion, cable, list(DIALECTS)[seed % len(DIALECTS)])
    with pytest.raises(CommandExecutionError, match="It is open for oncall"):
        minion.console("ttyS5", "show version")
    assert_unit_is_clean(minion, device)


def test_several_ports_share_a_login_and_fail_apart(minion, device):
    minion.pillar["nodegrid"] = {
        "settings": {"/setings/typo": 7},
        "console": {"username": "netops", "password": "sdb://store/NOT_THERE"},
        "ports": {
            "ttyS2": {"console": {"password": "sdb://store/ROUTER_PASSWORD"}},
            "ttyS4": {"console": {"prompt_timeout": 0.5}},
            "ttyS6": {"console": {"promt": "#"}},
        },
    }
    names = [f"ttyS{number}" for number in (7, 6, 5, 4, 9, 3, 2, 1)]
    nodegrid = minion.proxy["nodegrid.device"](minion.pillar)
    nodegrid.resolve = {"sdb://store/ROUTER_PASSWORD": ROUTER_PASSWORD}.get
    runs = run_on_ports(nodegrid, names, ConsoleRequest.parse("show version"))
    assert {name: run.outputs[0]["output"] for name, run in runs.items() if run.result.ok} == {
        "ttyS1": VERSION.format("edge"),
        "ttyS2": VERSION.format("core"),
        "ttyS3": VERSION.format("switch"),
    }
    assert "ttyS4: the line is silent" in runs["ttyS4"].result.comment
    assert "ttyS5: the console is read-only. It is open for oncall" in runs["ttyS5"].result.comment
    assert "pillar nodegrid:ports:ttyS6:console:promt: unknown key" in runs["ttyS6"].result.comment
    assert "ttyS7: the line answers with garbage. Check the port's baud_rate" in runs["ttyS7"].result.comment
    assert runs["ttyS9"].port is None
    assert device.logins == 1
    assert_unit_is_clean(minion, device)


def test_an_error_stops_the_run_and_logs_out_from_configuration_mode(minion, cable, caplog):
    caplog.set_level(logging.DEBUG, "saltext_estate")
    router = cable("ios", enable_password="enable-Secret-7")
    minion.pillar["nodegrid"]["console"]["enable_password"] = "enable-Secret-7"
    commands = ["enable", "configure terminal", "hostname other", f"show key {PASSWORD} unknown-key", "end"]
    with pytest.raises(CommandExecutionError, match="refused command 4") as caught:
        minion.console("ttyS8", commands)
    assert "> configure terminal\nEnter configuration commands" in str(caught.value)
    assert caught.value.info["changes"]["ttyS8"]["console"]["new"][3:] == ["show key ******** unknown-key"]
    assert (router.commands[4:], router.is_logged_in) == (["exit", "exit"], False)
    assert router.passwords == [("password", ROUTER_PASSWORD), ("enable", "enable-Secret-7")]
    for secret in (PASSWORD, ROUTER_PASSWORD, "enable-Secret-7"):
        assert secret not in str(caught.value) + caplog.text
    assert "unknown-key" not in caplog.text


def test_equipment_without_a_login_is_left_in_the_mode_it_had(minion, device):
    router = device.serial_ports["ttyS1"].router
    returned = minion.console("ttyS1", ["bogus", "enable", "configure terminal"], ignore_errors=True)
    assert returned["results"][0]["error"] == "% Invalid input detected"
    assert (router.commands[3:], router.state) == (["exit", "disable"], "user")


def test_log_messages_do_not_hide_a_prompt_or_an_echo(minion, cable):
    messages = {"show version": "\n*Mar  1 00:01:02: %SYS-5-CONFIG_I: Configured\n", "date": "link is up\n"}
    router = cable(messages=messages, message_at_key="v", outputs={"date": "Monday\n"})
    version, date = outputs(minion.console("ttyS8", ["show version", "date"]))
    assert (version, date) == (VERSION.format("r8"), "Monday\nr8>link is up")
    assert router.commands == ["show version", "date", "exit"]


def test_only_an_answer_answers_a_question(minion, cable):
    questions = {"erase": "Erase the flash? [confirm]", "clear": "Clear them? [yes,no] (no) "}
    router = cable(questions=questions, outputs={"erase": "Erased\n"}, username="", password="")
    minion.pillar["nodegrid"]["console"] = {"quiet_time": 0.02}
    with pytest.raises(CommandExecutionError, match=r"(?s)command 1 asks a question.*flash\? \[confirm\]"):
        minion.console("ttyS8", "erase\n\nyank")
    assert (router.commands, router.confirmed) == (["erase"], [])
    returned = minion.console("ttyS8", ["erase", "y", "clear", "yes"])
    assert outputs(returned) == [questions["erase"], "Erased", questions["clear"].strip(), ""]
    assert router.confirmed == ["erase", "clear"]


def test_a_question_at_the_logout_is_answered(minion, cable):
    router = cable(questions={"exit": "Do you want to log out [y/n]? "})
    minion.pillar["nodegrid"]["console"]["quiet_time"] = 0.02
    assert minion.console("ttyS8", "show version")["warnings"] == []
    assert not router.is_logged_in


def test_a_logout_that_fails_is_reported_and_made_up_for(minion, cable):
    router = cable()
    minion.pillar["nodegrid"]["console"] |= {"logout": "bye", "quiet_time": 0.02}
    (warning,) = minion.console("ttyS8", "show version")["warnings"]
    assert warning.startswith("The equipment may still be logged in: it still shows a prompt after bye")
    del minion.pillar["nodegrid"]["console"]["logout"]
    minion.restart()
    (warning,) = minion.console("ttyS8", "show version")["warnings"]
    assert warning == "An earlier job had left the equipment logged in. It was logged out first."
    assert (router.commands[-3:], router.is_logged_in) == (["exit", "show version", "exit"], False)


def test_a_command_that_hangs_is_interrupted_unless_it_installs(minion, cable):
    router = cable(hangs_on="ping", outputs={"ping": "64 bytes\n"})
    minion.pillar["nodegrid"]["console"]["timeout"] = 2
    with pytest.raises(CommandExecutionError, match=r"(?s)no prompt 2 s after command 1.*64 bytes"):
        minion.console("ttyS8", ["ping", "show version"])
    assert (router.commands, router.is_logged_in) == (["ping", "exit"], False)
    router.hangs_on = "install image"
    with pytest.raises(CommandExecutionError, match="may still be logged in"):
        minion.console("ttyS8", "install image")
    assert router.is_hanging


def test_a_refused_password_is_not_tried_again(minion, cable):
    router = cable(password="another-Secret-9")
    for message in ("refused the password in pillar", "in an earlier job"):
        with pytest.raises(CommandExecutionError, match=message):
            minion.console("ttyS8", "show version")
        minion.restart()
    assert (router.failed_logins, router.commands) == (1, [])
    router.password = ROUTER_PASSWORD
    assert minion.console("ttyS8", "show version", retry_login=True)["warnings"] == []


def test_a_refused_enable_password_is_not_tried_again(minion, cable):
    router = cable(username="", password="", enable_password="right-Secret-1")
    minion.pillar["nodegrid"]["console"] = {"enable_password": "wrong-Secret-2"}
    for _ in range(2):
        with pytest.raises(CommandExecutionError, match="refused the enable_password"):
            minion.console("ttyS8", ["enable", "show version"])
    assert (router.passwords, router.state) == ([("enable", "wrong-Secret-2")], "user")


def test_a_login_by_password_alone(minion, cable):
    router = cable(username="")
    assert outputs(minion.console("ttyS8", "show version")) == [VERSION.format("r8")]
    assert (router.failed_logins, router.is_logged_in) == (0, False)


def test_the_unit_may_log_in_with_the_ports_stored_credentials(minion, device, cable):
    router = cable()
    device.settings["/settings/devices/ttyS8/access"].update(username="netops", password=ROUTER_PASSWORD)
    del minion.pillar["nodegrid"]["console"]
    assert outputs(minion.console("ttyS8", "show version")) == [VERSION.format("r8")]
    assert (router.failed_logins, router.is_logged_in) == (0, False)


def test_someone_elses_login_is_kept_unless_the_caller_says_otherwise(minion, cable):
    router = cable()
    router.state = "privileged"
    assert "stays open" in minion.console("ttyS8", "show version")["warnings"][0]
    with pytest.raises(CommandExecutionError, match="at a command prompt without a login"):
        minion.console("ttyS8", "show version", open_login="refuse")
    router.state = "config"
    with pytest.raises(CommandExecutionError, match="in configuration mode"):
        minion.console("ttyS8", "hostname oops")
    assert (router.commands, router.state) == (["show version"], "config")
    minion.console("ttyS8", "show version", open_login="log_out")
    assert (router.commands[1:], router.is_logged_in) == (["exit", "exit", "show version", "exit"], False)


def test_a_dry_run_does_not_connect(minion, device):
    returned = minion.console("ttyS2", ["reload", f"key {ROUTER_PASSWORD}"], test=True)
    assert returned["comment"] == "Would run 2 commands on ttyS2"
    assert returned["changes"] == {"ttyS2": {"console": {"old": None, "new": ["reload", "key ********"]}}}
    minion.console("ttyS2", steps=[{"outlet": "cycle"}], test=True)
    with pytest.raises(CommandExecutionError, match="open for oncall"):
        minion.console("ttyS5", "reload", test=True)
    assert device.count("connect|outlet_cycle") == 0


def test_steps_catch_a_boot(minion, device):
    router = device.serial_ports["ttyS2"].router
    steps = [
        {"outlet": "cycle", "expect": "Bootstrap"},
        {"key": "ctrl-b", "repeat": True, "expect": "loader> $"},
        {"send": "printenv", "expect": "loader> $"},
        {"type": "boot"},
        {"key": "enter", "expect": "Press RETURN"},
        {"login": True},
        {"send": "show version", "expect": "core>"},
    ]
    returned = minion.console("ttyS2", steps=steps)
    assert outputs(returned)[2] == "bootdelay=2\nimage=lab-os-1.4.bin\nloader>"
    assert returned["changes"]["ttyS2"]["console"]["new"][:2] == ["outlet: cycle", "key: ctrl-b"]
    assert router.commands == ["printenv", "boot", "show version", "exit"]
    assert (router.boots, router.is_logged_in, returned["warnings"]) == (1, False, [])
    assert_unit_is_clean(minion, device)


def test_steps_type_a_secret_and_fail_with_the_output_so_far(minion, cable):
    router = cable()
    minion.pillar["vault"] = {"router": ROUTER_PASSWORD}
    del minion.pillar["nodegrid"]["console"]
    steps = [
        {"send": "netops", "expect": "Password:"},
        {"secret": "vault:router", "expect": "r8>"},
        {"send": "show running-config", "expect": "never", "timeout": 1},
    ]
    with pytest.raises(
        CommandExecutionError, match=r"(?s)step 3: what it expects.*password \*{8}\n"
    ) as caught:
        minion.console("ttyS8", steps=steps)
    assert "may be logged in" in str(caught.value)
    assert router.is_logged_in


def test_the_runner_calls_it_without_a_proxy(fleet, monkeypatch):
    monkeypatch.setenv("ROUTER_PASSWORD", ROUTER_PASSWORD)
    device = fleet.add(
        "con-1", {"console": {"username": "netops", "password": "sdb://store/ROUTER_PASSWORD"}}
    )
    returned = fleet.call("con-1", "console", "ttyS2", "show version").results["con-1"]["return"]
    assert outputs(returned) == [VERSION.format("core")]
    row = fleet.call("con-1", "console", "ttyS1", ["bogus"]).results["con-1"]
    assert (row["result"], row["changes"]) == (False, {"ttyS1": {"console": {"old": None, "new": ["bogus"]}}})
    assert fleet.call("con-1", "outlet", "ttyS1", False).results["con-1"]["return"]["state"] == "off"
    assert not device.serial_ports["ttyS1"].is_powered
