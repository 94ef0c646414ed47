"""A rotation never leaves a device whose password the operator does not know, and says which it has."""

import os
import signal

import asyncssh
import pytest

from saltext_estate.core import cancellation
from saltext_estate.nodegrid.settings.writing import transaction
from tests.support import CLOCK, NEW_PASSWORD, PASSWORD, eventually

# A row names the password that a device has by its pillar key.
NEW_KEY = "proxy:password"
OLD_KEY = "proxy:previous:password"


def add_device(fleet, name, new_password=NEW_PASSWORD, rollback_seconds=60, **options):
    nodegrid = {"settings": {CLOCK: {"zone": "europe|london"}}, "rollback_timeout": rollback_seconds}
    device = fleet.add(
        name, nodegrid, {"password": new_password, "previous": {"password": PASSWORD}}, **options
    )
    device.transactions.timeout = rollback_seconds
    return device


def reported_passwords(report):
    return {name: row["has"] for name, row in report.results.items()}


def actual_passwords(fleet):
    passwords_by_key = {OLD_KEY: PASSWORD, NEW_KEY: NEW_PASSWORD}
    return {
        name: next(key for key, password in passwords_by_key.items() if device.accepts("admin", password))
        for name, device in fleet.devices.items()
    }


def test_only_the_password_changes_and_only_once(fleet, monkeypatch):
    monkeypatch.setenv("NEXT", NEW_PASSWORD)
    device = add_device(fleet, "con-1", "sdb://store/NEXT")
    dry_run = fleet.rotate_password("con-1", test=True)
    assert (dry_run.status, reported_passwords(dry_run), device.generation) == (
        "changes",
        {"con-1": OLD_KEY},
        0,
    )
    real_run = fleet.rotate_password("con-1")
    second_run = fleet.rotate_password("con-1")
    assert (real_run.status, reported_passwords(real_run), reported_passwords(second_run)) == (
        "ok",
        {"con-1": NEW_KEY},
        {"con-1": NEW_KEY},
    )
    assert real_run.results["con-1"]["changes"] == dry_run.results["con-1"]["changes"] != {}
    assert second_run.results["con-1"]["changes"] == {}
    assert device.accepts("admin", NEW_PASSWORD)
    assert (device.settings[CLOCK]["zone"], device.failed_logins) == ("utc", 1)
    assert not any(secret in str([dry_run, real_run]) for secret in (PASSWORD, NEW_PASSWORD))


def test_each_row_names_the_real_password_whatever_went_wrong(fleet):
    add_device(fleet, "weak", "tiny").settings["/settings/password_rules"]["check_password_complexity"] = (
        "yes"
    )
    add_device(fleet, "old", version="5.4.1")
    add_device(fleet, "old-allowed", version="5.4.1")
    fleet.pillar["old-allowed"]["nodegrid"]["allow_unprotected_access_changes"] = True
    dropped = add_device(fleet, "dropped-early", rollback_seconds=3)
    dropped.faults.drop_after = "^config_start"
    dropped.faults.skipped_matches = 3  # the empty transactions before the real one
    add_device(fleet, "dropped-late", rollback_seconds=3).faults.drop_after = "^config_confirm"
    rolled_back = add_device(fleet, "rolled-back", rollback_seconds=3)
    rolled_back.faults.drop_before = "^config_confirm"
    rolled_back.quirks.confirm_from_other_login = "ignored"
    report = fleet.rotate_password("*")
    assert reported_passwords(report) == actual_passwords(fleet)
    assert report.failed == sorted(
        name for name, password_key in actual_passwords(fleet).items() if password_key == OLD_KEY
    )
    assert {"weak", "old", "rolled-back"} <= set(report.failed)
    assert reported_passwords(report)["old-allowed"] == NEW_KEY
    assert f"keep {OLD_KEY}" in report.summary


def test_a_key_does_not_pass_for_the_password(fleet):
    device = add_device(fleet, "con-1")
    key = asyncssh.generate_private_key("ssh-ed25519")
    path = fleet.folder / "key"
    key.write_private_key(path)
    path.chmod(0o600)
    device.accepts_any_key = True
    fleet.pillar["con-1"]["proxy"]["key_file"] = str(path)
    assert reported_passwords(fleet.rotate_password("con-1")) == actual_passwords(fleet) == {"con-1": NEW_KEY}


def test_an_unknown_password_is_not_guessed_at_again(fleet):
    device = add_device(fleet, "con-1", password="other-Secret-1")
    for _ in range(2):
        assert reported_passwords(fleet.rotate_password("con-1")) == {"con-1": "unknown"}
    assert device.failed_logins == 2


def test_a_password_that_a_killed_run_left_unconfirmed_is_not_trusted(fleet, emulator):
    device = add_device(fleet, "con-1", rollback_seconds=2)
    emulator.call(device.transactions.start, "the killed run")
    device.set_password("admin", NEW_PASSWORD)
    assert (
        reported_passwords(fleet.rotate_password("con-1", test=True))
        == actual_passwords(fleet)
        == {"con-1": OLD_KEY}
    )


@pytest.fixture
def ctrl_c():
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: os.kill(os.getpid(), signal.SIGINT)
    signal.signal(signal.SIGINT, previous_handler)


def test_ctrl_c_finishes_the_change_under_way_and_still_reports(fleet, monkeypatch, ctrl_c):
    devices = [add_device(fleet, "con-1"), add_device(fleet, "con-2")]
    real_confirm = transaction.TransactionWriter._confirm
    fleet.settings["concurrency"] = 1

    def confirm(*args):
        ctrl_c()
        eventually(lambda: cancellation._thread_state.token.requested)
        real_confirm(*args)

    monkeypatch.setattr(transaction.TransactionWriter, "_confirm", confirm)
    report = fleet.rotate_password("con-*")
    assert reported_passwords(report) == actual_passwords(fleet) == {"con-1": NEW_KEY, "con-2": OLD_KEY}
    assert (report.failed, [device.transactions.owner for device in devices]) == (["con-2"], [None, None])
