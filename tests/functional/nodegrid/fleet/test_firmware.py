"""Firmware and provisioning, for a fleet and for one device. The emulated devices are the witnesses."""

import hashlib
import subprocess
from unittest.mock import Mock

import pytest
from salt.exceptions import CommandExecutionError

from saltext_estate.core import cancellation
from saltext_estate.core.host import file_io
from saltext_estate.nodegrid import maintenance
from saltext_estate.nodegrid.backup import snapshot
from saltext_estate.nodegrid.errors import ConnectionLostError
from saltext_estate.nodegrid.transport import transfer
from tests.support import CLOCK, ETH0, LICENCE, PASSWORD

IMAGE = "Nodegrid_v6.0.5.iso"
NEWER = {"old": "5.8.2", "new": "6.0.5"}
LONDON = {CLOCK: {"zone": "europe|london"}}


def image(folder, version="6.0.5", **more):
    content, name = f"NODEGRID {version}\n".encode() * 100, f"Nodegrid_v{version}.iso"
    (folder / name).write_bytes(content)
    checksum = hashlib.sha256(content).hexdigest()
    return {"version": version, "image": f"salt://{name}", "sha256": checksum, "timeout": 30, **more}


def add(fleet, name, nodegrid=(), proxy=None, **options):
    device = fleet.add(name, {"firmware": image(fleet.files), **dict(nodegrid)}, proxy, **options)
    device.upgrade_seconds = 0.1
    return device


def shelf(device):
    return sorted(file.name for file in device.file("/var/sw").iterdir())


@pytest.fixture
def alone(minion, device):
    minion.pillar["nodegrid"]["firmware"], device.upgrade_seconds = image(minion.files), 0.1
    return minion.pillar["nodegrid"]["firmware"]


def test_a_failing_unit_stops_the_run_and_a_rerun_resumes(fleet):
    devices = [add(fleet, f"con-{number}") for number in range(3)]
    fleet.add("con-other")
    devices[1].faults.upgrade_fails = True
    first = fleet.upgrade("con-*")
    assert (first.status, first.failed) == ("failed", ["con-1"])
    assert "runs 5.8.2, not 6.0.5" in first.results["con-1"]["comment"]
    assert [(one.version, one.flashes) for one in devices] == [("6.0.5", 1), ("5.8.2", 1), ("5.8.2", 0)]
    second = fleet.upgrade("con-*", batch=2)
    assert second.status == "ok"
    assert "without nodegrid:firmware: con-other" in second.summary
    assert second.results["con-1"]["changes"] == {"firmware": NEWER}
    assert [(one.version, one.flashes) for one in devices] == [("6.0.5", 1), ("6.0.5", 2), ("6.0.5", 1)]
    repository = fleet.folder / "master/var/lib/saltext-estate/nodegrid-backups"
    saved = subprocess.check_output(["git", "-C", repository, "grep", "-lF", "5.8.2", "HEAD"], text=True)
    assert len(saved.splitlines()) == 3


def test_staging_copies_once_and_reboots_nothing(fleet, monkeypatch):
    device, full = add(fleet, "con-1"), add(fleet, "con-2")
    full.free_bytes = 5 * 10**9
    device.file("/var/sw/.salt-0123456789abcdef.part").write_text("of a killed run")
    device.file(f"/var/sw/{IMAGE}").write_text("damaged")
    hashed, real = [], file_io.sha256_of_file
    monkeypatch.setattr(file_io, "sha256_of_file", lambda path: hashed.append(path) or real(path))
    dry = fleet.upgrade("con-*", test=True)
    assert dry.results["con-1"]["changes"] == {"image": {"old": None, "new": IMAGE}, "firmware": NEWER}
    assert (len(hashed), len(shelf(device))) == (1, 2)
    staged = fleet.upgrade("con-*", stage_only=True)
    assert staged.failed == ["con-2"]
    assert "5.00 GB free" in staged.results["con-2"]["comment"]
    assert (shelf(device), shelf(full)) == ([IMAGE], [])
    assert device.file(f"/var/sw/{IMAGE}").read_bytes() == (fleet.files / IMAGE).read_bytes()
    assert fleet.upgrade("con-1", stage_only=True).results["con-1"]["changes"] == {}
    assert (device.count("mv "), device.flashes) == (1, 0)


@pytest.mark.parametrize(
    ("runner", "wrong", "message"),
    [
        ("upgrade", {"sha256": "0" * 64}, "has the checksum"),
        ("provision", {"image": "salt://other.iso"}, "File not found"),
        ("upgrade", {"version": "6.0.6"}, "the name of the image says 6.0.5"),
    ],
)
def test_a_bad_image_stops_the_run_before_any_login(fleet, runner, wrong, message):
    devices = [add(fleet, "con-1"), add(fleet, "con-2")]
    fleet.get_pillar["con-2"]["nodegrid"]["firmware"].update(wrong)
    done = getattr(fleet, runner)("con-*")
    assert done.status == "failed"
    assert message in done.summary
    assert [one.logins for one in devices] == [0, 0]


def test_a_device_without_a_backup_is_not_upgraded(fleet):
    device = add(fleet, "con-1")
    fleet.settings["backups"] = str(fleet.files / IMAGE / "below-a-file")
    assert "its backup failed" in fleet.upgrade("con-1").results["con-1"]["comment"]
    assert device.flashes == 0


def test_a_run_cut_off_in_the_reboot_is_verified_and_not_repeated(fleet, monkeypatch):
    device = add(fleet, "con-1")
    device.settings[CLOCK]["zone"] = "europe|london"
    device.faults.upgrade_loses, device.upgrade_seconds = f"{CLOCK} zone", 1.2
    real = maintenance.submit_form

    def submit(*args):
        real(*args)
        raise cancellation.Cancelled

    monkeypatch.setattr(maintenance, "submit_form", submit)
    assert fleet.upgrade("con-1").status == "failed"
    for _ in range(2):
        row = fleet.upgrade("con-1").results["con-1"]
        assert (row["status"], row["changes"][CLOCK]) == (
            "failed",
            {"zone": {"old": "europe|london", "new": "utc"}},
        )
    device.settings[CLOCK]["zone"] = "europe|london"
    assert fleet.upgrade("con-1").status == "ok"
    assert (device.version, device.flashes) == ("6.0.5", 1)


def test_the_state_flashes_only_with_the_opt_in(minion, device, alone):
    held = minion.state("firmware")
    assert (held.result, held.changes, shelf(device)) == (True, {}, [])
    assert "is held" in held.comment
    alone.update(flash_in_highstate=True, may_change=[f"{CLOCK} z*"])
    device.settings[CLOCK]["zone"], device.faults.upgrade_loses = "europe|london", f"{CLOCK} zone"
    dry = minion.state("firmware", test=True)
    assert (dry.result, shelf(device)) == (None, [])
    real, again = minion.state("firmware"), minion.state("firmware")
    assert (real.result, real.changes["firmware"], real.changes) == (True, NEWER, dry.changes)
    assert (again.result, again.changes, device.flashes) == (True, {}, 1)
    assert list(device.file("/backup").glob("before-6.0.5-*.cfg"))


def test_an_order_that_may_have_been_lost_is_waited_for_and_not_repeated(minion, device, alone):
    alone["timeout"], device.faults.drop_before = 0.5, "^upgrade"
    with pytest.raises(CommandExecutionError, match="has not rebooted"):
        minion.set_firmware()
    assert (device.count("software_upgrade"), device.flashes) == (1, 0)


def test_a_downgrade_needs_the_opt_in(minion, device, alone):
    alone.update(image(minion.files, "5.6.9"))
    with pytest.raises(CommandExecutionError, match="allow_downgrade"):
        minion.set_firmware()
    alone["allow_downgrade"] = True
    assert minion.set_firmware()["changes"]["firmware"]["new"] == device.version == "5.6.9"


def test_a_damaged_or_stopped_copy_leaves_nothing(minion, device, alone, monkeypatch):
    device.faults.corrupts_upload = True
    with pytest.raises(CommandExecutionError, match="arrived with another checksum"):
        minion.set_firmware()
    assert shelf(device) == []
    stop, real = cancellation.CancelToken(), transfer._scp
    monkeypatch.setattr(transfer, "_scp", lambda *args: (real(*args), setattr(stop, "requested", True)))
    with pytest.raises(cancellation.Cancelled), cancellation.cancellable(stop, 60):
        minion.set_firmware()
    assert (shelf(device), device.flashes) == ([], 0)


def test_provisioning_resumes_and_leaves_units_in_service_alone(fleet):
    wanted = {"licenses": [LICENCE], "settings": LONDON}
    fresh, serving = add(fleet, "con-1", wanted, password=None), add(fleet, "con-2", wanted)
    fresh.faults.upgrade_fails = True
    for _ in range(2):
        assert fleet.provision("con-*", test=True).status == "changes"
    assert (fresh.accepts("admin", "admin"), fresh.failed_logins, fresh.commands) == (True, 1, [])
    first = fleet.provision("con-*")
    assert (first.failed, "password" in first.results["con-1"]["changes"]) == (["con-1"], True)
    assert fleet.provision("con-*").status == "ok"
    assert (fresh.version, fresh.settings[CLOCK]["zone"]) == ("6.0.5", "europe|london")
    assert fresh.accepts("admin", PASSWORD)
    assert len(fresh.items("/settings/license")) == 1
    idle = fleet.provision("con-*")
    assert (idle.status, [row["changes"] for row in idle.results.values()]) == ("ok", [{}, {}])
    assert (serving.flashes, serving.generation, fresh.failed_logins) == (0, 0, 1)


def test_an_unfinished_unit_that_went_into_service_is_not_flashed(fleet):
    device = add(fleet, "con-1", password=None)
    device.free_bytes = 0
    assert fleet.provision("con-1").status == "failed"
    device.free_bytes, device.settings[CLOCK]["zone"] = 10**10, "europe|london"
    assert "for nodegrid.upgrade" in fleet.provision("con-1").results["con-1"]["comment"]
    assert device.flashes == 0


def test_a_unit_whose_fresh_settings_were_never_read_is_not_flashed(fleet, monkeypatch):
    device = add(fleet, "con-1", password=None)
    with monkeypatch.context() as broken:
        broken.setattr(
            snapshot, "take_snapshot", Mock(side_effect=ConnectionLostError("The connection ended."))
        )
        assert fleet.provision("con-1").status == "failed"
    assert device.accepts("admin", PASSWORD)
    device.settings[CLOCK]["zone"] = "europe|london"
    assert "for nodegrid.upgrade" in fleet.provision("con-1").results["con-1"]["comment"]
    assert device.flashes == 0
    assert (fleet.upgrade("con-1").status, device.version) == ("ok", "6.0.5")


def test_provisioning_does_not_keep_guessing_or_take_a_used_unit_for_fresh(fleet):
    stranger, used = add(fleet, "con-1", password="other-Secret-1"), add(fleet, "con-2", password="admin")
    for test in (True, False):
        assert fleet.provision("con-*", test=test).failed == ["con-1", "con-2"]
    assert (stranger.failed_logins, used.flashes, used.generation) == (2, 0, 0)


def test_a_fresh_unit_is_found_at_its_previous_address(fleet, addresses):
    device, host = fleet.add("con-1", password=None), next(addresses)
    fleet.get_pillar["con-1"]["proxy"].update(host=host, previous={"host": device.host})
    static = {"ipv4_mode": "static", "ipv4_address": host, "ipv4_bitmask": 8}
    fleet.get_pillar["con-1"]["nodegrid"]["settings"] = {ETH0: static}
    device.quirks.cut_off_login = "survives"
    assert fleet.provision("con-1").status == "ok"
    assert (device.host, device.accepts("admin", PASSWORD)) == (host, True)


def test_only_named_units_lose_their_host_keys(fleet, emulator):
    devices = [fleet.add(f"con-{number}", {"settings": LONDON}) for number in range(3)]
    fleet.call("con-*", "ping")
    keys = (known_hosts := fleet.folder / "known_hosts").read_text().splitlines()
    for device in devices[:2]:
        emulator.call(device.replace_unit)
    assert "replaced=True" in fleet.provision("con-0").results["con-0"]["comment"]
    assert "name each unit" in fleet.provision("con-*", replaced=True).summary
    assert fleet.provision("con-0", replaced=True, test=True).status == "changes"
    assert known_hosts.read_text().splitlines() == keys
    assert fleet.provision("con-0,con-1,con-2", tgt_type="list", replaced=True).status == "ok"
    assert [one.settings[CLOCK]["zone"] for one in devices] == ["europe|london", "europe|london", "utc"]
    now = known_hosts.read_text().splitlines()
    assert (len(now), len(set(now) & set(keys))) == (3, 1)


def test_a_flash_is_not_called_done_if_another_serial_number_comes_back(fleet, monkeypatch):
    device, real = add(fleet, "con-1"), maintenance.submit_form
    device.faults.upgrade_fails = True

    def submit(*args):
        device.serial_number = "another"
        real(*args)

    monkeypatch.setattr(maintenance, "submit_form", submit)
    done = fleet.upgrade("con-1")
    assert (done.failed, device.version) == (["con-1"], "5.8.2")
    assert "another serial number" in done.results["con-1"]["comment"]
