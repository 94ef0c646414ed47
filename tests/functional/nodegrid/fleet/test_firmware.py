"""Firmware and provisioning, for a fleet and for one device. Each test checks the emulated devices."""

import hashlib
import subprocess
from unittest.mock import Mock

import pytest
from salt.exceptions import CommandExecutionError

from saltext_estate.core import cancellation
from saltext_estate.core.host import file_io
from saltext_estate.core.plan import context
from saltext_estate.core.plan.context import Allowed, PlanContext
from saltext_estate.core.plan.result import TYPED_KEY, Result
from saltext_estate.nodegrid import maintenance
from saltext_estate.nodegrid.backup import snapshot
from saltext_estate.nodegrid.errors import ConnectionLostError
from saltext_estate.nodegrid.firmware import renames
from saltext_estate.nodegrid.transport import transfer
from tests.support import CLOCK, ETH0, LICENCE, NETWORK, PASSWORD, SERVICES

IMAGE = "Nodegrid_v6.0.5.iso"
VERSION_CHANGE = {"old": "5.8.2", "new": "6.0.5"}
LONDON = {CLOCK: {"zone": "europe|london"}}


def write_image(folder, version="6.0.5", **overrides):
    content = f"NODEGRID {version}\n".encode() * 100
    name = f"Nodegrid_v{version}.iso"
    (folder / name).write_bytes(content)
    checksum = hashlib.sha256(content).hexdigest()
    return {"version": version, "image": f"salt://{name}", "sha256": checksum, "timeout": 30, **overrides}


def add_device(fleet, name, nodegrid=(), proxy=None, **options):
    device = fleet.add(name, {"firmware": write_image(fleet.files), **dict(nodegrid)}, proxy, **options)
    device.upgrade_seconds = 0.1
    return device


def staged_files(device):
    return sorted(file.name for file in device.file("/var/sw").iterdir())


@pytest.fixture
def firmware_pillar(minion, device):
    """The editable ``nodegrid:firmware`` of a single device that has a proxy."""
    minion.pillar["nodegrid"]["firmware"] = write_image(minion.files)
    device.upgrade_seconds = 0.1
    return minion.pillar["nodegrid"]["firmware"]


def test_a_failing_unit_stops_the_run_and_a_rerun_resumes(fleet):
    devices = [add_device(fleet, f"con-{number}") for number in range(3)]
    fleet.add("con-other")
    devices[1].faults.upgrade_fails = True
    first_run = fleet.upgrade("con-*")
    assert (first_run.status, first_run.failed) == ("failed", ["con-1"])
    assert "runs 5.8.2, not 6.0.5" in first_run.results["con-1"]["comment"]
    assert [(device.version, device.flashes) for device in devices] == [
        ("6.0.5", 1),
        ("5.8.2", 1),
        ("5.8.2", 0),
    ]
    second_run = fleet.upgrade("con-*", batch=2)
    assert second_run.status == "ok"
    assert "without nodegrid:firmware: con-other" in second_run.summary
    assert second_run.results["con-1"]["changes"] == {"firmware": VERSION_CHANGE}
    assert [(device.version, device.flashes) for device in devices] == [
        ("6.0.5", 1),
        ("6.0.5", 2),
        ("6.0.5", 1),
    ]
    repository = fleet.folder / "master/var/lib/saltext-estate/nodegrid-backups"
    matching_backups = subprocess.check_output(
        ["git", "-C", repository, "grep", "-lF", "5.8.2", "HEAD"], text=True
    )
    assert len(matching_backups.splitlines()) == 3


def test_staging_copies_once_and_reboots_nothing(fleet, monkeypatch):
    device = add_device(fleet, "con-1")
    full_device = add_device(fleet, "con-2")
    full_device.free_bytes = 5 * 10**9
    device.file("/var/sw/.salt-0123456789abcdef.part").write_text("of a killed run")
    device.file(f"/var/sw/{IMAGE}").write_text("damaged")
    hashed_paths = []
    real_sha256 = file_io.sha256_of_file
    monkeypatch.setattr(
        file_io, "sha256_of_file", lambda path: hashed_paths.append(path) or real_sha256(path)
    )
    dry_run = fleet.upgrade("con-*", test=True)
    assert dry_run.results["con-1"]["changes"] == {
        "image": {"old": None, "new": IMAGE},
        "firmware": VERSION_CHANGE,
    }
    assert (len(hashed_paths), len(staged_files(device))) == (1, 2)
    staged = fleet.upgrade("con-*", stage_only=True)
    assert staged.failed == ["con-2"]
    assert "5.00 GB free" in staged.results["con-2"]["comment"]
    assert (staged_files(device), staged_files(full_device)) == ([IMAGE], [])
    assert device.file(f"/var/sw/{IMAGE}").read_bytes() == (fleet.files / IMAGE).read_bytes()
    assert fleet.upgrade("con-1", stage_only=True).results["con-1"]["changes"] == {}
    assert (device.count("mv "), device.flashes) == (1, 0)


@pytest.mark.parametrize(
    ("runner", "wrong_settings", "message"),
    [
        ("upgrade", {"sha256": "0" * 64}, "has the checksum"),
        ("provision", {"image": "salt://other.iso"}, "File not found"),
        ("upgrade", {"version": "6.0.6"}, "the name of the image says 6.0.5"),
    ],
)
def test_a_bad_image_stops_the_run_before_any_login(fleet, runner, wrong_settings, message):
    devices = [add_device(fleet, "con-1"), add_device(fleet, "con-2")]
    fleet.pillar["con-2"]["nodegrid"]["firmware"].update(wrong_settings)
    report = getattr(fleet, runner)("con-*")
    assert report.status == "failed"
    assert message in report.summary
    assert [device.logins for device in devices] == [0, 0]


def test_a_device_without_a_backup_is_not_upgraded(fleet):
    device = add_device(fleet, "con-1")
    fleet.settings["backups"] = str(fleet.files / IMAGE / "below-a-file")
    assert "its backup failed" in fleet.upgrade("con-1").results["con-1"]["comment"]
    assert device.flashes == 0


def test_a_run_cut_off_in_the_reboot_is_verified_and_not_repeated(fleet, monkeypatch):
    device = add_device(fleet, "con-1")
    device.settings[CLOCK]["zone"] = "europe|london"
    device.faults.upgrade_loses = f"{CLOCK} zone"
    device.upgrade_seconds = 1.2
    real_submit = maintenance.submit_form

    def submit(*args):
        real_submit(*args)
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


@pytest.mark.parametrize("loses_trigger", [False, True])
def test_fields_that_a_release_renames_are_lost_only_if_their_value_is(fleet, loses_trigger):
    device = add_device(fleet, "con-1", {"firmware": write_image(fleet.files, "6.0.10")})
    device.settings[NETWORK].update(
        enable_network_failover="yes", trigger="ip_address", trigger_ip_address="192.0.2.1"
    )
    device.settings[SERVICES]["block_host_with_multiple_authentication_fails"] = "yes"
    primary = "/settings/network_failover/connections/ETH0"
    if loses_trigger:
        device.faults.upgrade_loses = f"{primary} address"
        for _ in range(2):
            row = fleet.upgrade("con-1").results["con-1"]
            assert f"1 setting did not survive: {NETWORK} trigger_ip_address." in row["comment"]
        device.settings[primary]["address"] = "192.0.2.1"
    report = fleet.upgrade("con-1")
    assert (report.status, device.flashes) == ("ok", 1)
    assert report.results["con-1"]["changes"].keys() - {"image"} == {"firmware"}
    assert "enable_network_failover" not in device.settings[NETWORK]


def test_a_field_is_renamed_only_to_a_new_one_with_its_value_and_a_like_name():
    before = {"/a": {"tlsv1": "no", "tlsv1.1": "no", "log_size": "5", "idle_time": "9", "ntp_bind_addr": "x"}}
    after = {"/a": {"tlsv1.1": "no", "log_size_mb": "1", "retries": "9", "ntp_bind_address": "x"}}
    assert renames.find_renamed_fields(before, after) == {("/a", "ntp_bind_addr")}


def test_the_state_flashes_only_with_the_opt_in(minion, device, firmware_pillar):
    held_result = minion.state("firmware")
    assert (held_result.result, held_result.changes, staged_files(device)) == (True, {}, [])
    assert "is held" in held_result.comment
    firmware_pillar.update(flash_in_highstate=True, may_change=[f"{CLOCK} z*"])
    device.settings[CLOCK]["zone"] = "europe|london"
    device.faults.upgrade_loses = f"{CLOCK} zone"
    dry_run = minion.state("firmware", test=True)
    assert (dry_run.result, staged_files(device)) == (None, [])
    real_run = minion.state("firmware")
    second_run = minion.state("firmware")
    assert (real_run.result, real_run.changes["firmware"], real_run.changes) == (
        True,
        VERSION_CHANGE,
        dry_run.changes,
    )
    assert (second_run.result, second_run.changes, device.flashes) == (True, {}, 1)
    assert list(device.file("/backup").glob("before-6.0.5-*.cfg"))


def test_a_flash_is_disruptive_and_must_be_in_the_plan(minion, device, firmware_pillar):
    def run_state(allowed=None):
        with context.activate(PlanContext(b"key", allowed)):
            return Result.from_wire(getattr(minion.state("firmware", test=not allowed), TYPED_KEY))

    firmware_pillar.update(flash_in_highstate=True, may_change=[f"{CLOCK} z*"])
    plan = run_state()
    image, flash = plan.changes
    assert (image.disruptive, flash.disruptive, plan.deferred[0].prefix.name) == (False, True, CLOCK)
    image_only = frozenset(image.fingerprints.values())
    assert run_state(Allowed(image_only)).unplanned == [flash]
    assert (staged_files(device), device.flashes) == ([], 0)
    assert run_state(Allowed(image_only.union(flash.fingerprints.values()))).changes == plan.changes


def test_an_upgrade_command_that_may_have_been_lost_is_waited_for_and_not_repeated(
    minion, device, firmware_pillar
):
    firmware_pillar["timeout"] = 0.5
    device.faults.drop_before = "^upgrade"
    with pytest.raises(CommandExecutionError, match="has not rebooted"):
        minion.set_firmware()
    assert (device.count("software_upgrade"), device.flashes) == (1, 0)


def test_a_downgrade_needs_the_opt_in(minion, device, firmware_pillar):
    firmware_pillar.update(write_image(minion.files, "5.6.9"))
    with pytest.raises(CommandExecutionError, match="allow_downgrade"):
        minion.set_firmware()
    firmware_pillar["allow_downgrade"] = True
    assert minion.set_firmware()["changes"]["firmware"]["new"] == device.version == "5.6.9"


def test_a_damaged_or_stopped_copy_leaves_nothing(minion, device, firmware_pillar, monkeypatch):
    device.faults.corrupts_upload = True
    with pytest.raises(CommandExecutionError, match="arrived with another checksum"):
        minion.set_firmware()
    assert staged_files(device) == []
    cancel_token = cancellation.CancelToken()
    real_scp = transfer._scp
    monkeypatch.setattr(
        transfer, "_scp", lambda *args: (real_scp(*args), setattr(cancel_token, "requested", True))
    )
    with pytest.raises(cancellation.Cancelled), cancellation.cancellable(cancel_token, 60):
        minion.set_firmware()
    assert (staged_files(device), device.flashes) == ([], 0)


def test_provisioning_resumes_and_leaves_units_in_service_alone(fleet):
    nodegrid_pillar = {"licenses": [LICENCE], "settings": LONDON}
    fresh = add_device(fleet, "con-1", nodegrid_pillar, password=None)
    in_service = add_device(fleet, "con-2", nodegrid_pillar)
    fresh.faults.upgrade_fails = True
    for _ in range(2):
        assert fleet.provision("con-*", test=True).status == "changes"
    assert (fresh.accepts("admin", "admin"), fresh.failed_logins, fresh.commands) == (True, 1, [])
    first_run = fleet.provision("con-*")
    assert (first_run.failed, "password" in first_run.results["con-1"]["changes"]) == (["con-1"], True)
    assert fleet.provision("con-*").status == "ok"
    assert (fresh.version, fresh.settings[CLOCK]["zone"]) == ("6.0.5", "europe|london")
    assert fresh.accepts("admin", PASSWORD)
    assert len(fresh.items("/settings/license")) == 1
    last_run = fleet.provision("con-*")
    assert (last_run.status, [row["changes"] for row in last_run.results.values()]) == ("ok", [{}, {}])
    assert (in_service.flashes, in_service.generation, fresh.failed_logins) == (0, 0, 1)


def test_an_unfinished_unit_that_went_into_service_is_not_flashed(fleet):
    device = add_device(fleet, "con-1", password=None)
    device.free_bytes = 0
    assert fleet.provision("con-1").status == "failed"
    device.free_bytes = 10**10
    device.settings[CLOCK]["zone"] = "europe|london"
    assert "not installed. Use nodegrid.upgrade" in fleet.provision("con-1").results["con-1"]["comment"]
    assert device.flashes == 0


def test_a_unit_whose_fresh_settings_were_never_read_is_not_flashed(fleet, monkeypatch):
    device = add_device(fleet, "con-1", password=None)
    with monkeypatch.context() as patch:
        patch.setattr(
            snapshot, "take_snapshot", Mock(side_effect=ConnectionLostError("The connection ended."))
        )
        assert fleet.provision("con-1").status == "failed"
    assert device.accepts("admin", PASSWORD)
    device.settings[CLOCK]["zone"] = "europe|london"
    assert "not installed. Use nodegrid.upgrade" in fleet.provision("con-1").results["con-1"]["comment"]
    assert device.flashes == 0
    assert (fleet.upgrade("con-1").status, device.version) == ("ok", "6.0.5")


def test_provisioning_does_not_keep_guessing_or_take_a_used_unit_for_fresh(fleet):
    unknown_password_device = add_device(fleet, "con-1", password="other-Secret-1")
    used_device = add_device(fleet, "con-2", password="admin")
    for test in (True, False):
        assert fleet.provision("con-*", test=test).failed == ["con-1", "con-2"]
    assert (unknown_password_device.failed_logins, used_device.flashes, used_device.generation) == (2, 0, 0)


def test_a_fresh_unit_is_found_at_its_previous_address(fleet, addresses):
    device = fleet.add("con-1", password=None)
    host = next(addresses)
    fleet.pillar["con-1"]["proxy"].update(host=host, previous={"host": device.host})
    static = {"ipv4_mode": "static", "ipv4_address": host, "ipv4_bitmask": 8}
    fleet.pillar["con-1"]["nodegrid"]["settings"] = {ETH0: static}
    device.quirks.cut_off_login = "survives"
    assert fleet.provision("con-1").status == "ok"
    assert (device.host, device.accepts("admin", PASSWORD)) == (host, True)


def test_only_named_units_lose_their_host_keys(fleet, emulator):
    devices = [fleet.add(f"con-{number}", {"settings": LONDON}) for number in range(3)]
    fleet.call("con-*", "ping")
    known_hosts = fleet.folder / "known_hosts"
    old_keys = known_hosts.read_text().splitlines()
    for device in devices[:2]:
        emulator.call(device.replace_unit)
    assert "replaced=True" in fleet.provision("con-0").results["con-0"]["comment"]
    assert "name each unit" in fleet.provision("con-*", replaced=True).summary
    assert fleet.provision("con-0", replaced=True, test=True).status == "changes"
    assert known_hosts.read_text().splitlines() == old_keys
    assert fleet.provision("con-0,con-1,con-2", tgt_type="list", replaced=True).status == "ok"
    assert [device.settings[CLOCK]["zone"] for device in devices] == ["europe|london", "europe|london", "utc"]
    new_keys = known_hosts.read_text().splitlines()
    assert (len(new_keys), len(set(new_keys) & set(old_keys))) == (3, 1)


def test_a_flash_is_not_called_done_if_another_serial_number_comes_back(fleet, monkeypatch):
    device = add_device(fleet, "con-1")
    real_submit = maintenance.submit_form
    device.faults.upgrade_fails = True

    def submit(*args):
        device.serial_number = "another"
        real_submit(*args)

    monkeypatch.setattr(maintenance, "submit_form", submit)
    report = fleet.upgrade("con-1")
    assert (report.failed, device.version) == (["con-1"], "5.8.2")
    assert "another serial number" in report.results["con-1"]["comment"]
