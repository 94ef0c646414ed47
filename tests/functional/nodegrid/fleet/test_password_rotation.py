"""A rotation never leaves a device whose password the operator does not hold, and says which it has."""

import os
import signal

import asyncssh
import pytest

from saltext_estate.core import cancellation
from saltext_estate.nodegrid.fleet.operations.password_rotation import NEW_PASSWORD as NEW
from saltext_estate.nodegrid.fleet.operations.password_rotation import OLD_PASSWORD
from saltext_estate.nodegrid.settings.writing import transaction
from tests.support import CLOCK, NEW_PASSWORD, PASSWORD, eventually


def add(fleet, name, new=NEW_PASSWORD, timer=60, **options):
    nodegrid = {"settings": {CLOCK: {"zone": "europe|london"}}, "rollback_timeout": timer}
    device = fleet.add(name, nodegrid, {"password": new, "previous": {"password": PASSWORD}}, **options)
    device.transactions.timeout = timer
    return device


def told(done):
    return {name: row["has"] for name, row in done.results.items()}


def held(fleet):
    known = {OLD_PASSWORD: PASSWORD, NEW: NEW_PASSWORD}
    return {
        name: next(key for key, password in known.items() if device.accepts("admin", password))
        for name, device in fleet.catalog.items()
    }


def test_only_the_password_changes_and_only_once(fleet, monkeypatch):
    monkeypatch.setenv("NEXT", NEW_PASSWORD)
    device = add(fleet, "con-1", "sdb://store/NEXT")
    dry = fleet.rotate_password("con-1", test=True)
    assert (dry.status, told(dry), device.generation) == ("changes", {"con-1": OLD_PASSWORD}, 0)
    real, again = fleet.rotate_password("con-1"), fleet.rotate_password("con-1")
    assert (real.status, told(real), told(again)) == ("ok", {"con-1": NEW}, {"con-1": NEW})
    assert real.results["con-1"]["changes"] == dry.results["con-1"]["changes"] != {}
    assert again.results["con-1"]["changes"] == {}
    assert device.accepts("admin", NEW_PASSWORD)
    assert (device.settings[CLOCK]["zone"], device.failed_logins) == ("utc", 1)
    assert not any(secret in str([dry, real]) for secret in (PASSWORD, NEW_PASSWORD))


def test_each_row_tells_the_truth_whatever_went_wrong(fleet):
    add(fleet, "weak", "tiny").settings["/settings/password_rules"]["check_password_complexity"] = "yes"
    add(fleet, "old", version="5.4.1")
    add(fleet, "old-allowed", version="5.4.1")
    fleet.get_pillar["old-allowed"]["nodegrid"]["allow_unprotected_access_changes"] = True
    dropped = add(fleet, "dropped-early", timer=3)
    dropped.faults.drop_after = "^config_start"
    dropped.faults.skipped_matches = 3  # the empty transactions before the real one
    add(fleet, "dropped-late", timer=3).faults.drop_after = "^config_confirm"
    rolled_back = add(fleet, "rolled-back", timer=3)
    rolled_back.faults.drop_before, rolled_back.quirks.confirm_from_other_login = "^config_confirm", "ignored"
    done = fleet.rotate_password("*")
    assert told(done) == held(fleet)
    assert done.failed == sorted(name for name, has in held(fleet).items() if has == OLD_PASSWORD)
    assert {"weak", "old", "rolled-back"} <= set(done.failed)
    assert told(done)["old-allowed"] == NEW
    assert f"keep {OLD_PASSWORD}" in done.summary


def test_a_key_does_not_pass_for_the_password(fleet):
    device, key = add(fleet, "con-1"), asyncssh.generate_private_key("ssh-ed25519")
    key.write_private_key(path := fleet.folder / "key")
    path.chmod(0o600)
    device.accepts_any_key, fleet.get_pillar["con-1"]["proxy"]["key_file"] = True, str(path)
    assert told(fleet.rotate_password("con-1")) == held(fleet) == {"con-1": NEW}


def test_an_unknown_password_is_not_guessed_at_again(fleet):
    device = add(fleet, "con-1", password="other-Secret-1")
    for _ in range(2):
        assert told(fleet.rotate_password("con-1")) == {"con-1": "unknown"}
    assert device.failed_logins == 2


def test_a_password_that_a_killed_run_left_unconfirmed_is_not_trusted(fleet, emulator):
    device = add(fleet, "con-1", timer=2)
    emulator.call(device.transactions.start, "the killed run")
    device.set_password("admin", NEW_PASSWORD)
    assert told(fleet.rotate_password("con-1", test=True)) == held(fleet) == {"con-1": OLD_PASSWORD}


@pytest.fixture
def ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: os.kill(os.getpid(), signal.SIGINT)
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_finishes_the_change_under_way_and_still_reports(fleet, monkeypatch, ctrl_c):
    devices, real = [add(fleet, "con-1"), add(fleet, "con-2")], transaction.TransactionWriter._confirm
    fleet.settings["concurrency"] = 1

    def confirm(*args):
        ctrl_c()
        eventually(lambda: cancellation._thread_state.token.requested)
        real(*args)

    monkeypatch.setattr(transaction.TransactionWriter, "_confirm", confirm)
    done = fleet.rotate_password("con-*")
    assert told(done) == held(fleet) == {"con-1": NEW, "con-2": OLD_PASSWORD}
    assert (done.failed, [one.transactions.owner for one in devices]) == (["con-2"], [None, None])
