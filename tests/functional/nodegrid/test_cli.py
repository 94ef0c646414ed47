"""The functions that read a device, and those that run an operator's own lines."""

import pytest
from salt.exceptions import CommandExecutionError

from estate_lab.nodegrid.quirks import Quirks
from saltext_estate.nodegrid.api import VENDOR_FUNCTIONS
from tests.support import ACCOUNTS, CLOCK, LICENCE, PREFERENCES, SNMP, eventually


def test_the_vendors_functions_are_on_both_modules(minion):
    assert len(VENDOR_FUNCTIONS) == 17
    for name in VENDOR_FUNCTIONS:
        assert callable(getattr(minion, name))
        assert f"nodegrid.{name}" in minion.proxy
    assert minion.proxy["nodegrid.cli"]("hostname", unknown=1) == minion.cli("hostname", unknown=1)


@pytest.mark.usefixtures("any_firmware")
def test_cli_returns_an_entry_for_each_line(minion):
    assert minion.cli(f"\ncd {CLOCK}; hostname\nshow . zone\n") == [
        {"command": "", "output": ""},
        {"command": f"cd {CLOCK}; hostname", "output": "nodegrid\n"},
        {"command": "show . zone", "output": "zone = utc\n"},
    ]
    assert minion.cli(f"cd {CLOCK}\nhostname", raw=True) == (
        f"[admin@nodegrid /]# cd {CLOCK}\n[admin@nodegrid date_and_time]# hostname\nnodegrid\n"
    )


@pytest.mark.usefixtures("any_firmware")
@pytest.mark.parametrize("separator", ["\n", "; "])
def test_cli_stops_at_the_first_error_and_reverts(minion, device, separator):
    with pytest.raises(CommandExecutionError, match='"set colour=red" failed: Error: '):
        minion.cli(separator.join([f"cd {CLOCK}", "set zone=cet", "set colour=red", "commit"]))
    minion.cli("commit")
    assert device.settings[CLOCK]["zone"] == "utc"


def test_ignore_errors_goes_on_as_the_vendor_does(minion, device):
    results = minion.cli(f"set {CLOCK} zone=cet\nbogus\ncommit\nreboot --force\nhostname", ignore_errors=True)
    assert [result["output"] for result in results] == [
        "",
        "Error: Invalid command: bogus\n",
        "",
        "Error: Salt exception",
    ]
    assert device.settings[CLOCK]["zone"] == "cet"


@pytest.mark.usefixtures("any_firmware")
def test_the_next_line_answers_a_question_and_a_reboot_is_a_success(minion, device):
    assert "going down" in minion.cli("reboot\nyes")[1]["output"]
    eventually(lambda: not device.powered)


@pytest.mark.parametrize(
    "value",
    ["rack # 4", "cost $ 5", "[admin@nodegrid /]# ", "Error: none", "a (yes, no)  :", "-- more --:", "show"],
)
def test_a_value_cannot_end_or_fail_a_read(minion, device, value):
    device.faults.split = 1
    device.settings["/settings/snmp/system"]["syscontact"] = value
    first, second = minion.cli("show /settings/snmp/system\nhostname")
    assert first["output"] == f"syscontact = {value.strip()}\nsyslocation =\n"
    assert second["output"] == "nodegrid\n"
    assert minion.get_settings("snmp/system") == {"/settings/snmp/system": {"syscontact": value}}


@pytest.mark.parametrize("columns", [65535, 80])
def test_a_table_longer_than_a_page_comes_whole(connect, make_device, columns):
    device = make_device(ports=1200, quirks=Quirks(paging_can_be_disabled=False, max_columns=columns))
    device.settings["/settings/devices/ttyS2/access"]["name"] = "core switch, row 12, rack 7, top"
    rows = connect(device).show("/settings/devices")
    assert [row["connected through"] for row in rows] == [f"ttyS{number}" for number in range(1, 1201)]
    assert rows[1] == {
        "name": "core switch, row 12, rack 7, top",
        "connected through": "ttyS2",
        "type": "local_serial",
        "access": "enabled",
        "monitoring": "not supported",
    }


def test_a_full_screen_viewer_is_left(minion):
    assert "Event ID 200" in minion.cli("event_system_audit\nhostname")[0]["output"]


@pytest.mark.usefixtures("any_firmware")
def test_reading_functions(minion):
    about = minion.get_system_about()
    assert (about["boot mode"], about["uptime"]) == ("UEFI", "0 days,  2 hours,  5 minutes")
    assert minion.get_system_about(raw=True) == minion.cli("show /system/about")
    assert [minion.check_version(version) for version in ("5.8.2", "v5.8.2", 5.8)] == [
        (True, "5.8.2")
    ] * 2 + [(False, "5.8.2")]
    clock = {"date_and_time": "network_time_protocol", "server": "pool.ntp.org", "zone": "utc"}
    assert minion.show(f"{CLOCK}/") == clock
    assert minion.get_settings(CLOCK) == {CLOCK: clock}
    assert minion.export_settings(CLOCK) == "".join(
        f"{CLOCK} {name}={value}\n" for name, value in clock.items()
    )
    assert minion.show("/settings/hosts") == []
    assert minion.show("/system/system_usage/memory_usage")[1]["used (kb)"] == "0"


@pytest.mark.parametrize("function", ["show", "get_settings", "export_settings"])
def test_a_path_is_only_a_path(minion, device, function):
    with pytest.raises(CommandExecutionError, match="Invalid argument"):
        getattr(minion, function)("/settings/nothing")
    with pytest.raises(CommandExecutionError, match="a path cannot hold"):
        getattr(minion, function)(f"{CLOCK};reboot")
    assert not device.count("reboot")


def test_secrets_are_masked_unless_asked_for(minion, device):
    device.quirks.licence_keys = "whole"
    device.settings[f"/settings/license/{LICENCE}"] = {}
    device.settings[f"{SNMP}/c0mmun_ity_default"] = {"community": "c0mmun_ity"}
    device.settings[f"{SNMP}/0ther_default"] = {"community": "0ther"}
    minion.pillar["nodegrid"]["licenses"] = [LICENCE]
    all_output = repr(
        [
            minion.show(SNMP),
            minion.show("/settings/license"),
            minion.show(f"{SNMP}/c0mmun_ity_default"),
            minion.get_settings(),
            minion.export_settings("/settings"),
            minion.cli(f"show /settings/license\nshow {SNMP}\nexport_settings {SNMP}"),
            minion.cli(f"add {ACCOUNTS}\nset username=bob password='b0b secret'\ncommit", raw=True),
        ]
    )
    assert not [
        secret for secret in ("c0mmun", "0ther", LICENCE, "b0b secret", "$6$") if secret in all_output
    ]
    assert len(minion.get_settings(SNMP)) == 2
    assert "community=c0mmun_ity" in minion.export_settings(f"{SNMP} --plain-password")


def test_an_error_does_not_repeat_a_secret(minion):
    with pytest.raises(CommandExecutionError, match="invalid value") as raised:
        minion.cli("add /settings/license\nset license_key=not-a-real-key")
    assert "not-a-real-key" not in str(raised.value)


@pytest.mark.usefixtures("any_firmware")
def test_shell_functions(minion):
    greeting, whoami, without_newline = minion.cli_shell("whoami\nprintf no-newline")
    assert (greeting["command"], greeting["output"][:8]) == ("shell", "WARNING:")
    assert (whoami, without_newline["output"]) == ({"command": "whoami", "output": "admin\n"}, "no-newline\n")
    greeting, whoami = minion.cli_root_shell("whoami")
    assert (greeting["command"], whoami["output"]) == ("shell sudo su -", "root\n")


def test_a_shell_commands_exit_status_counts(minion, device):
    with pytest.raises(CommandExecutionError, match=r"(?s)line 1.*exit status 1.*No such file"):
        minion.cli_shell("ls /nowhere\nwhoami")
    assert not device.count("whoami")
    assert minion.cli_shell("nosuch\necho Error: fine", ignore_errors=True)[1:] == [
        {"command": "nosuch", "output": "bash: nosuch: command not found\n", "status": 127},
        {"command": "echo Error: fine", "output": "Error: fine\n"},
    ]


def test_shell_output_that_holds_a_prompt_comes_whole(minion, device):
    device.faults.split_at_line_ends = True
    device.file("/tmp/log").write_text("one\nadmin@nodegrid:~$ \ntwo\n")
    assert minion.cli_shell("cat /tmp/log\nwhoami")[1:] == [
        {"command": "cat /tmp/log", "output": "one\nadmin@nodegrid:~$\ntwo\n"},
        {"command": "whoami", "output": "admin\n"},
    ]


@pytest.mark.parametrize(
    ("permission", "function"), [("shell_access", "cli_shell"), ("sudo_permission", "cli_root_shell")]
)
def test_shell_lines_never_fall_through_to_the_cli(minion, device, permission, function):
    device.settings["/settings/authorization/admin/profile"][permission] = "no"
    with pytest.raises(CommandExecutionError):
        getattr(minion, function)("reboot --force", ignore_errors=True)
    assert not device.count("reboot")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_files_read_the_same_however_they_were_saved(minion, device, encoding, end):
    name = f"{encoding}-{end.encode().hex()}"
    (minion.files / f"{name}.cli").write_bytes(
        f"set {PREFERENCES} help_url='Zürich 1'{end}commit{end}".encode(encoding)
    )
    (minion.files / f"{name}.txt").write_bytes(
        f'# Site{end}{PREFERENCES} coordinates="47° N"{end}'.encode(encoding)
    )
    assert len(minion.cli_file(f"salt://{name}.cli")) == 2
    assert minion.import_settings_file(f"salt://{name}.txt") is True
    assert device.settings[PREFERENCES].items() >= {"help_url": "Zürich 1", "coordinates": "47° N"}.items()


@pytest.mark.parametrize("function", ["cli_file", "import_settings_file"])
def test_files_that_are_empty_missing_or_not_text(minion, function):
    (minion.files / "empty").write_text("")
    (minion.files / "latin").write_bytes(f"\n{ACCOUNTS}/bob password=Zürich".encode("latin-1"))
    assert getattr(minion, function)("salt://empty") is None
    with pytest.raises(CommandExecutionError, match="File not found on master's file repository"):
        getattr(minion, function)("salt://empty.not")
    with pytest.raises(CommandExecutionError, match="salt://latin, line 2: a secret outside ASCII"):
        getattr(minion, function)("salt://latin")


@pytest.mark.parametrize("line", ["show \x04", "x" * 5000, "import_settings"])
def test_a_line_that_cannot_be_typed_stops_the_call_before_it_starts(minion, device, line):
    with pytest.raises(CommandExecutionError, match=r"line 2: .* Nothing was sent"):
        minion.cli(f"hostname\n{line}")
    assert device.logins == 0


def test_a_function_without_a_dry_run_does_nothing_under_test(minion, device):
    with pytest.raises(CommandExecutionError, match="no dry run"):
        minion.cli("reboot --force", test=True)
    assert device.logins == 0


def test_ping_icmp(minion, need):
    need("ping")
    assert minion.ping_icmp() is True


def test_a_comment_line_is_not_sent(minion, device):
    assert minion.cli("  # first this; reboot --force\nhostname") == [
        {"command": "  # first this; reboot --force", "output": ""},
        {"command": "hostname", "output": "nodegrid\n"},
    ]
    assert not device.count("#|reboot")


@pytest.mark.parametrize("asks", [True, False])
def test_the_rest_of_a_line_is_not_taken_for_an_answer(minion, device, asks):
    device.quirks.delete_asks = asks
    device.settings[f"{ACCOUNTS}/bob"] = {}
    minion.cli(f"delete {ACCOUNTS} bob; commit" + "\nyes" * asks)
    assert "bob" not in device.items(ACCOUNTS)


def test_lines_that_end_before_their_command_does_fail(minion, device):
    device.settings[f"{ACCOUNTS}/bob"] = {}
    with pytest.raises(CommandExecutionError, match=r"line 1: .*yes or no"):
        minion.cli(f"delete {ACCOUNTS} bob; commit")
    with pytest.raises(CommandExecutionError, match=r"line 2: .*did not run"):
        minion.cli_shell("whoami\necho it's")
    assert "bob" in device.items(ACCOUNTS)


def test_a_community_in_a_command_is_masked(minion, device):
    device.settings[f"{SNMP}/c0mmunity_default"] = {"community": "c0mmunity"}
    lines = f"cd {SNMP}\ncd c0mmunity_default\ncd ..\ndelete c0mmunity_default\nyes"
    assert "c0mmunity" not in repr([minion.cli(lines), minion.cli(lines, raw=True)])
    with pytest.raises(CommandExecutionError) as raised:
        minion.cli(f"cd {SNMP}\ndelete 0ther_default\nyes")
    assert "0ther" not in str(raised.value)
