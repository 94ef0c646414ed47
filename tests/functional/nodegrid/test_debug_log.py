"""The debug log shows what was sent to a device, and none of its secrets."""

import logging
import traceback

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
