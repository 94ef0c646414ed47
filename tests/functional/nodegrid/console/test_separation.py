"""No text for a router runs on the Nodegrid, nor the reverse, and no password goes to the wrong prompt."""

import multiprocessing
import threading

import pytest
from salt.exceptions import CommandExecutionError

from estate_lab.nodegrid.access.ports import ROUTER_PASSWORD
from saltext_estate.core import cancellation
from tests.support import eventually

from .conftest import VERSION, assert_unit_is_clean, outputs

OWN_PROMPT = "[admin@nodegrid ttyS8]# "
REBOOT = "reboot --force"
# The text before which the console ends: within the login, within a command, and at a line end.
END_POINTS = ["netops", ROUTER_PASSWORD, "-password", "\x05c?", REBOOT, "boot --force", "\r", "exit"]
ENDINGS = ["returns to cli", "is an error", "closes login"]
QUICK_CASES = [(ROUTER_PASSWORD, 0), (ROUTER_PASSWORD, 1), (REBOOT, 0), (REBOOT, 1), (REBOOT, 2), ("exit", 0)]


@pytest.mark.parametrize(
    ("end_point", "ending"),
    [
        pytest.param(point, ending, marks=[] if (point, index) in QUICK_CASES else [pytest.mark.long])
        for point in END_POINTS
        for index, ending in enumerate(ENDINGS)
    ],
)
def test_a_console_that_ends_at_any_point_runs_nothing_on_the_unit(minion, device, cable, end_point, ending):
    router = cable("nodegrid", "nodegrid", outputs={REBOOT: ""})
    device.access_quirks.terminated_console = ending
    device.serial_ports["ttyS8"].ends_console_on = end_point
    if end_point == "exit":  # the commands are done, and the logout is made up for
        assert minion.console("ttyS8", ["show version", REBOOT])["warnings"] == []
    else:
        with pytest.raises(CommandExecutionError, match=r"ended the console|connection ended") as caught:
            minion.console("ttyS8", ["show version", REBOOT])
        assert ROUTER_PASSWORD not in str(caught.value)
        assert REBOOT not in router.commands
    assert not device.serial_ports["ttyS8"].ends_console_on
    assert not router.is_logged_in
    assert set(router.commands) <= {"show version", REBOOT, "exit"}
    assert_unit_is_clean(minion, device)


def test_a_step_cannot_send_its_line_end_to_the_unit(minion, device):
    device.serial_ports["ttyS1"].ends_console_on = REBOOT
    device.faults.latency = 0.05  # the notice is still on its way when the line end is due
    with pytest.raises(CommandExecutionError, match="step 2: the Nodegrid ended the console"):
        minion.console("ttyS1", steps=[{"type": REBOOT}, {"key": "enter"}])
    device.faults.latency = 0
    assert_unit_is_clean(minion, device)


def test_the_idle_timeout_ends_a_console_during_a_command(minion, device, cable):
    router = cable(username="", password="", hangs_on="ping", outputs={"ping": "64 bytes\n"})
    device.speed = 150  # so the idle timeout is 2 s
    with pytest.raises(CommandExecutionError, match=r"(?s)ended the console.*> ping\n64 bytes"):
        minion.console("ttyS8", ["ping", REBOOT])
    assert router.commands == ["ping"]
    device.speed = 1
    assert_unit_is_clean(minion, device)


def test_output_may_hold_the_units_prompt_and_notices(minion, device, cable):
    text = f"[disconnect]\n{OWN_PROMPT}\n[ Device is in use by another user ]\nr8>show\nPassword: \ndone"
    cable(username="", password="", outputs={"show log": f"{text}\n"})
    minion.pillar["nodegrid"]["console"] = {"quiet_time": 0.3}
    device.faults.split = 1
    assert outputs(minion.console("ttyS8", "show log")) == [text.replace(" \n", "\n")]
    assert device.logins == 1


def test_equipment_with_the_very_same_prompt_gets_nothing(minion, device, cable):
    router = cable(username="", password="")
    router.dialect = type(router.dialect)((OWN_PROMPT,) * 3)
    with pytest.raises(CommandExecutionError, match="ended the console"):
        minion.console("ttyS8", REBOOT)
    assert_unit_is_clean(minion, device)
    assert (router.commands, router.typed) == ([], "")


def test_a_refused_or_shared_console_gets_no_key(minion, device):
    router = device.serial_ports["ttyS5"].router
    router.typed = "the other user's line"
    access = device.settings["/settings/devices/ttyS5/access"]
    device.access_quirks.read_only_console = "refused"
    for settings, message in [
        ({}, "read-only. It is open for oncall"),
        ({"read-write_multisession": "yes"}, "in use. It is open for oncall"),
        ({"multisession": "no"}, "in use. It is open for oncall"),
        ({"mode": "disabled"}, "mode is disabled"),
    ]:
        access.update(settings)
        for request in ({"commands": REBOOT}, {"steps": [{"send": REBOOT}]}):
            with pytest.raises(CommandExecutionError, match=message):
                minion.console("ttyS5", **request)
    assert (router.commands, router.typed) == ([], "the other user's line")
    assert_unit_is_clean(minion, device)


def test_the_ports_own_escape_is_used_and_refused_in_input(minion, device, cable):
    router = cable()
    access = device.settings["/settings/devices/ttyS8/access"]
    access.update(escape_sequence="~x", show_text_information="no")
    assert outputs(minion.console("ttyS8", "show version")) == [VERSION.format("r8")]
    for request in ({"commands": "echo ~x."}, {"steps": [{"type": "~"}]}, {"steps": [{"key": "ctrl-o"}]}):
        with pytest.raises(CommandExecutionError, match="holds the port's escape_sequence"):
            minion.console("ttyS8", **request)
    access["escape_sequence"] = ""
    with pytest.raises(CommandExecutionError, match="is not two keys"):
        minion.console("ttyS8", "show version")
    assert (router.commands, router.typed) == (["show version", "exit"], "")
    assert (device.count("connect"), device.logins) == (1, 1)


@pytest.mark.parametrize(
    "leftover", ["erase", "show running-config\r", "erase\r", "clear\r", "enable\r", "exit\rnetops\rhalf"]
)
def test_what_someone_left_on_the_line_is_not_run_or_answered(minion, cable, leftover):
    questions = {"erase": "Erase the flash? [confirm]", "clear": "Clear them? [Y/n] "}
    router = cable(page_lines=10, questions=questions, enable_password="enable-Secret-7")
    router.state = "user"
    router.receive(leftover)
    router.commands.clear()
    assert outputs(minion.console("ttyS8", "show version")) == [VERSION.format("r8")]
    assert (router.commands[0], router.confirmed) == ("show version", [])
    assert [entry for entry in router.passwords if entry[1]] in ([], [("password", ROUTER_PASSWORD)])


def test_a_password_that_is_echoed_is_not_entered(minion, cable):
    router = cable(echoes_password=True)
    minion.pillar["nodegrid"]["console"]["quiet_time"] = 0.2
    with pytest.raises(CommandExecutionError, match="echoed the password"):
        minion.console("ttyS8", "show version")
    assert ("password", ROUTER_PASSWORD) not in router.passwords


@pytest.mark.parametrize("question", ["[sudo] password for netops: ", "Username: "])
def test_a_command_that_asks_for_a_login_gets_none(minion, cable, question):
    router = cable(questions={"copy": question})
    minion.pillar["nodegrid"]["console"]["quiet_time"] = 0.02
    with pytest.raises(CommandExecutionError, match="command 1 asks for a login or a password"):
        minion.console("ttyS8", ["copy", "yes"])
    assert (router.commands, router.confirmed, router.is_logged_in) == (["copy", "exit"], [], False)


def test_a_line_that_lost_a_character_is_not_entered(minion, cable):
    router = cable(username="", password="", loses_key="1")
    minion.pillar["nodegrid"]["console"] = {"prompt_timeout": 2}
    with pytest.raises(CommandExecutionError, match="did not echo all of a line"):
        minion.console("ttyS8", "no vlan 12")
    assert (router.commands, router.typed) == ([], "")


def test_a_cancelled_job_still_logs_out(minion, device, cable):
    router = cable(hangs_on="ping")
    token = cancellation.CancelToken()

    def cancel():
        eventually(lambda: router.is_hanging)
        token.requested = True

    threading.Thread(target=cancel).start()
    with pytest.raises(cancellation.Cancelled), cancellation.cancellable(token, 60):
        minion.console("ttyS8", ["ping", REBOOT])
    assert (router.commands, router.is_logged_in) == (["ping", "exit"], False)
    assert_unit_is_clean(minion, device)


def test_the_job_after_a_killed_one_logs_out_for_it(minion, device, cable):
    router = cable(hangs_on="ping")
    minion.restart(multiprocessing=True)
    job = multiprocessing.get_context("fork").Process(target=minion.console, args=["ttyS8", "ping"])
    job.start()
    try:
        eventually(lambda: router.is_hanging)
    finally:
        job.kill()
        job.join()
    eventually(lambda: not device.activity.sessions_on("ttyS8"))
    router.is_hanging = False
    assert "An earlier job had left" in minion.console("ttyS8", "show version")["warnings"][0]
    assert (router.commands, router.is_logged_in) == (["ping", "exit", "show version", "exit"], False)
    assert_unit_is_clean(minion, device)


def test_cli_refuses_connect(minion, device):
    with pytest.raises(CommandExecutionError, match=r"line 2: .* Use nodegrid.console"):
        minion.cli("hostname\ncd /access/ttyS1; connect\nshow version", ignore_errors=True)
    assert device.commands == []
