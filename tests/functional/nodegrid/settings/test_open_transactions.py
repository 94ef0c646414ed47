"""No read takes an unconfirmed transaction for the device's settings."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from estate_lab.nodegrid.quirks import Quirks
from estate_lab.nodegrid.terminal import render
from tests.support import CLOCK, LICENCE, NEW_PASSWORD, PASSWORD, eventually

ROLLBACK_SECONDS = 0.3
OWNER = "another host"
CHANGE = {CLOCK: {"zone": {"old": "utc", "new": "cet"}}}


def open_transaction(device):
    """
    Leave a change unconfirmed, as a run on another host does when it dies.

    The rollback timer starts only when the pack checks for a transaction. So it can be short, and a read
    that skips the check always sees the change.
    """
    transactions = device.transactions
    timer_starts_at = device.quirks.timer_starts_at
    device.quirks.timer_starts_at = "first change"
    transactions.start(OWNER)
    device.quirks.timer_starts_at = timer_starts_at
    device.settings[CLOCK]["zone"] = "cet"

    def start_timer_on_first_check(login):
        del transactions.start
        usual_timeout = transactions.timeout
        transactions.timeout = ROLLBACK_SECONDS
        transactions.before_write(OWNER)
        transactions.timeout = usual_timeout
        return transactions.start(login)

    transactions.start = start_timer_on_first_check


def abandon_transaction(emulator, device):
    emulator.call(open_transaction, device)


@pytest.mark.parametrize("dry_run", [True, False])
@pytest.mark.parametrize("conflict_at", ["start", "write"])
def test_a_state_sees_what_is_left_after_the_rollback(minion, device, emulator, conflict_at, dry_run):
    device.quirks.conflict_at = conflict_at
    minion.ping()
    abandon_transaction(emulator, device)
    assert minion.apply({CLOCK: {"zone": "cet"}}, test=dry_run).changes == CHANGE
    assert device.transactions.owner is None
    assert device.settings[CLOCK]["zone"] == ("utc" if dry_run else "cet")


@pytest.mark.parametrize("function", ["get_settings", "export_settings", "show"])
def test_a_function_returns_confirmed_settings(minion, device, emulator, function):
    minion.ping()
    abandon_transaction(emulator, device)
    assert "utc" in str(getattr(minion, function)(CLOCK))


def test_a_backup_on_the_device_holds_confirmed_settings(minion, device, emulator):
    minion.ping()
    abandon_transaction(emulator, device)
    minion.save_settings("local_system", "backup.cfg")
    assert device.transactions.timed_out == 1


def test_a_licence_that_is_rolled_back_is_installed(minion, device, emulator):
    minion.ping()
    abandon_transaction(emulator, device)
    device.settings[f"/settings/license/{LICENCE}"] = {}
    assert minion.set_licenses(LICENCE)["changes"] != {}


def test_a_transaction_that_opens_during_a_read_is_noticed(minion, device, monkeypatch):
    export = render.export_lines

    def open_transaction_and_export(*arguments):
        monkeypatch.undo()
        open_transaction(device)
        return export(*arguments)

    monkeypatch.setattr(render, "export_lines", open_transaction_and_export)
    assert minion.get_settings(CLOCK)[CLOCK]["zone"] == "utc"
    assert device.count("export_settings") == 2


def test_drift_and_adoption_see_confirmed_settings(fleet, emulator):
    device = fleet.add("con-1", {"settings": {CLOCK: {"zone": "cet"}}})
    fleet.call("con-1", "ping")
    abandon_transaction(emulator, device)
    assert fleet.drift("con-1").results["con-1"]["changes"] == CHANGE
    abandon_transaction(emulator, device)
    fleet.adopt("con-1", str(fleet.folder / "adopted"))
    assert 'zone: "utc"' in (fleet.folder / "adopted/con-1.sls").read_text()


def test_a_backup_fails_while_a_transaction_stays_open(fleet, emulator):
    device = fleet.add("con-1", {"rollback_timeout": 0.2}, {"timeouts": {"conflict": 0.2}})
    emulator.call(device.transactions.start, OWNER)
    report = fleet.backup("con-1")
    assert report.failed == ["con-1"]
    assert "still unconfirmed" in report.results["con-1"]["comment"]


def kill_before_confirmation(fleet, device):
    device.faults.hang_on = "^config_confirm"
    fleet.write()
    salt_run = Path(sys.executable).with_name("salt-run")
    argv = [salt_run, "-c", fleet.folder / "etc", "nodegrid.apply", "con-1"]
    with psutil.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
        try:
            eventually(lambda: not device.faults.hang_on, 90)
        finally:
            run.kill()


def test_a_killed_apply_is_repeated_even_if_the_device_hides_its_transaction(fleet):
    proxy = {"password": NEW_PASSWORD, "previous": {"password": PASSWORD}}
    device = fleet.add("con-1", {"rollback_timeout": 5}, proxy)
    device.transactions.timeout = 5
    device.quirks = Quirks(conflict_at="write", confirm_from_other_login="ignored")
    kill_before_confirmation(fleet, device)
    report = fleet.apply("con-1")
    assert report.status == "ok"
    assert report.results["con-1"]["changes"] != {}
    assert (device.transactions.timed_out, device.transactions.owner) == (1, None)
    assert device.accepts("admin", NEW_PASSWORD)


def test_a_rotation_that_an_earlier_release_recorded_is_waited_for(minion, device, emulator):
    """``get_system_about`` does not ask for open transactions, so only the record can cause the wait."""
    memory_file = minion.folder / "estate/nodegrid/con-1/memory.json"
    memory_file.parent.mkdir(parents=True, exist_ok=True)
    memory_file.write_text(json.dumps({"version": 1, "rotation": {"begun": True}}))
    minion.pillar["proxy"] |= {"password": NEW_PASSWORD, "previous": {"password": PASSWORD}}
    minion.pillar["nodegrid"]["rollback_timeout"] = 1.5
    device.transactions.timeout = 1.5
    emulator.call(device.transactions.start, "the killed run")
    device.set_password("admin", NEW_PASSWORD)
    minion.get_system_about()
    assert (device.transactions.timed_out, device.accepts("admin", PASSWORD)) == (1, True)
    assert "rotation" not in json.loads(memory_file.read_text())
