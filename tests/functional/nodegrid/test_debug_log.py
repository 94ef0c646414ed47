"""The debug log shows what was sent to a device, and none of its secrets."""

import logging
import traceback
from contextlib import suppress

import pytest
from salt.exceptions import CommandExecutionError

from tests.support import ACCOUNTS, CLOCK, LICENCE, PASSWORD, PREFERENCES, SNMP


@pytest.fixture
def read_log(caplog):
    """Return the pack's own messages so far. The emulator's SSH server logs in this process too."""
    caplog.set_level(logging.DEBUG, logger="saltext_estate")
    return lambda: "\n".join(
        record.getMessage() for record in caplog.records if record.name.startswith("saltext_estate")
    )


def test_a_run_logs_its_login_its_plan_and_its_lines(minion, read_log):
    minion.apply({CLOCK: {"zone": "cet"}})
    log_text = read_log()
    for step in (
        "logging in as admin",
        "the login shows the 'password' prompt",
        f"ordinary edit: change {CLOCK} zone",
        'sending "config_start"',
        f'sending "{CLOCK} zone=********"',
        "confirmed 1 edits",
    ):
        assert step in log_text
    assert PASSWORD not in log_text


def test_no_secret_from_pillar_or_an_argument_is_logged(minion, device, read_log, monkeypatch):
    monkeypatch.setenv("room", "vault-Secret")
    settings = {
        f"{ACCOUNTS}/bob": {"password": "b0b-Secret-63"},
        PREFERENCES: {"address_location": "sdb://store/room"},
        SNMP: [{"community": "snmp-Secret"}],
    }
    assert minion.apply(settings).result is True
    minion.add_license(LICENCE)
    minion.save_settings("remote_server", url="ftp://files.invalid/a", username="me", password="ftp-Secret")
    minion.cli(f"cd {SNMP}\ncd snmp-Secret_default\nexport_settings . --plain-password", ignore_errors=True)
    minion.cli(f"set {PREFERENCES} help_url=typed-Secret\nshell echo inline-Secret")
    minion.cli_shell("echo shell-Secret")
    minion.delete(SNMP, match={"version": "version_v1|v2"})
    assert device.items(SNMP) == {}
    log_text = read_log()
    assert 'sending "set license_key=********"' in log_text
    assert [line for line in log_text.splitlines() if "Secret" in line or LICENCE in line] == []


def test_a_forced_password_change_logs_its_steps_and_not_the_password(connect, make_device, read_log):
    connect(make_device(password=None)).change_default_password()
    assert "the login shows the 'retype' prompt" in read_log()
    assert PASSWORD not in read_log()


def test_the_causes_of_an_error_hold_no_terminal_output(minion, device, read_log):
    device.faults.drop_after = "^set"
    with pytest.raises(CommandExecutionError, match="the connection ended") as raised:
        minion.cli(f"add {ACCOUNTS}\nset password={PASSWORD}x")
    error = raised.value
    chain = []
    while error:
        chain += traceback.format_exception_only(type(error), error)
        error = error.__cause__ or error.__context__
    assert any("TerminalClosedError" in line for line in chain)
    assert PASSWORD not in "".join(chain) + read_log()


@pytest.mark.parametrize(
    "lines",
    [
        pytest.param("bare-Secret", id="a bare word"),
        pytest.param("set password spaced-Secret", id="no equals sign"),
        pytest.param(f'cd {PREFERENCES}\nset banner="first\nsecond-Secret"', id="a continued value"),
        pytest.param("reboot\nanswer-Secret", id="an answer"),
        pytest.param(f"cd {SNMP}/snmp-Secret_default\nshow ../snmp-Secret_default", id="a relative path"),
        pytest.param(f"cd {SNMP}\ncd snmp-Secret_default", id="an item's name"),
        pytest.param("shell\necho 'first\nsecond-Secret'\ncli\nnested-Secret", id="a shell and its CLI"),
    ],
)
def test_no_argument_of_an_operators_line_is_logged(minion, device, read_log, lines):
    device.settings[f"{SNMP}/snmp-Secret_default"] = {}
    minion.cli(f"{lines}\nshow /system/about", ignore_errors=True)
    assert 'sending "show ********"' in read_log()
    assert "Secret" not in read_log()


def test_import_lines_are_logged_without_their_values(minion, read_log):
    minion.import_settings(
        f'{PREFERENCES} help_url="a quoted-Secret"\n{SNMP}/snmp-Secret_default community=snmp-Secret'
    )
    with suppress(CommandExecutionError):
        minion.import_settings(f'{PREFERENCES} help_url="first\nsecond-Secret"')
    assert f'sending "{PREFERENCES} help_url=********"' in read_log()
    assert "Secret" not in read_log()


def test_a_licence_key_in_a_path_is_not_logged(minion, device, read_log):
    minion.pillar["nodegrid"]["licenses"] = [LICENCE]
    with pytest.raises(CommandExecutionError) as raised:
        minion.cli(f"cd /settings/license/{LICENCE}")
    minion.add_license(LICENCE)
    minion.delete(f"/settings/license/{LICENCE}", test=True)
    assert "edit: delete /settings/license/********" in read_log()
    assert LICENCE not in str(raised.value) + read_log()


def test_an_ignored_disconnect_does_not_log_its_line(minion, device, read_log):
    device.faults.drop_after = "^set"
    assert "Salt exception" in str(minion.cli("set password dropped-Secret", ignore_errors=True))
    assert "ConnectionLostError" in read_log()
    assert "Secret" not in read_log()


def test_a_failed_line_is_quoted_without_a_value_from_sdb(minion, read_log, monkeypatch):
    monkeypatch.setenv("room", "vault-Secret")
    minion.pillar["nodegrid"]["settings"] = {PREFERENCES: {"address_location": "sdb://store/room"}}
    with pytest.raises(CommandExecutionError, match="exit status 1") as raised:
        minion.cli_shell("false vault-Secret")
    assert "Secret" not in str(raised.value) + read_log()
