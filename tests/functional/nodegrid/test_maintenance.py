"""Backups, upgrades, the factory password, file copies and licences."""

import itertools

import pytest
from salt.exceptions import CommandExecutionError

from estate_lab.nodegrid.quirks import Quirks
from estate_lab.nodegrid.terminal.maintenance import IMAGE_MAGIC
from tests.support import ACCOUNTS, CLOCK, LICENCE, PASSWORD, eventually

URL = "ftp://backups.invalid/unit.cfg"


@pytest.fixture
def image(device):
    """Stage an image and speed the clock up, so that the upgrade takes a second."""

    def stage(version_in_name, installs=None):
        device.speed = 600
        device.settings["/settings/system_preferences"]["idle_timeout"] = "0"
        device.file(f"/var/sw/Nodegrid_v{version_in_name}.iso").write_bytes(
            IMAGE_MAGIC + (installs or version_in_name).encode()
        )
        return {
            "image_location": "local_system",
            "filename": f"Nodegrid_v{version_in_name}.iso",
            "wait_secs": 0.1,
        }

    return stage


@pytest.mark.usefixtures("any_firmware")
def test_a_backup_can_be_restored(minion, device):
    assert minion.save_settings(destination="local_system", filename="my backup.cfg") is True
    device.settings[CLOCK]["zone"] = "cet"
    assert minion.apply_settings(destination="local_system", filename="my backup.cfg") is True
    assert device.settings[CLOCK]["zone"] == "utc"


def test_a_backup_to_a_server_takes_its_password_from_sdb(minion, device, monkeypatch):
    monkeypatch.setenv("ftp", "ftp secret")
    server = {"url": URL, "username": "1001", "password": "sdb://store/ftp"}
    assert minion.save_settings(destination="remote_server", absolute_name=True, **server) is True
    assert 'set password="ftp secret"' in device.commands
    assert "set the_path_in_url_to_be_used_as_absolute_path_name=yes" in device.commands
    assert minion.apply_settings(from_destination="remote_server", **server) is True


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        ("save_settings", {}, "Missing required option: destination"),
        ("apply_settings", {}, "Missing required option: from_destination"),
        ("software_upgrade", {"image_location": "local_system"}, "Missing required option: filename"),
        ("save_settings", {"destination": "remote_server", "url": URL}, "Missing required option: username"),
        ("save_settings", {"destination": "usb"}, "or 'remote_server', received 'usb'"),
        ("save_settings", {"destination": "local_system", "filename": "a;reboot"}, "cannot hold a semicolon"),
        (
            "save_settings",
            {"destination": "local_system", "filename": "a\nreboot"},
            "cannot hold a line break",
        ),
        (
            "software_upgrade",
            {"destination": "local_system", "filename": "a", "format_partitions_before_upgrade": "nope"},
            "need True or False",
        ),
    ],
)
def test_bad_arguments_fail_before_any_login(minion, device, function, options, message):
    with pytest.raises(CommandExecutionError, match=message):
        getattr(minion, function)(**options)
    assert device.logins == 0


@pytest.mark.parametrize("function", ["save_settings", "apply_settings", "software_upgrade"])
def test_a_refused_form_fails_the_call_and_is_left(minion, device, function):
    with pytest.raises(CommandExecutionError, match="Error: filename"):
        getattr(minion, function)(destination="local_system", filename="no/such")
    assert minion.cli("hostname", raw=True).startswith("[admin@nodegrid /]# ")
    assert device.logins == 1


@pytest.mark.parametrize("version", ["6.0.1", "5.8.2"])
def test_an_upgrade_waits_for_the_reboot_and_renews_the_grains(minion, device, image, version):
    assert minion.software_upgrade(**image(version)) is True
    assert (device.version, device.boots, minion.refreshes) == (version, 1, 1)


def test_an_upgrade_that_leaves_the_old_version_fails(minion, image):
    with pytest.raises(CommandExecutionError, match=r"is back, but runs 5\.8\.2, not 6\.0\.1"):
        minion.software_upgrade(**image("6.0.1", installs="5.8.2"))


def test_the_wait_for_an_upgrade_ends(minion, device, image):
    options = image("6.0.1")
    device.speed = 40
    with pytest.raises(CommandExecutionError, match="has not come back"):
        minion.software_upgrade(**options, retries=2)


def test_an_upgrade_need_not_wait(minion, device, image):
    assert minion.software_upgrade(**image("6.0.1"), wait=False) is True
    eventually(lambda: device.version == "6.0.1")


def test_a_formatted_unit_gets_its_password_back(minion, device, image):
    assert minion.software_upgrade(**image("6.0.1"), format_partitions_before_upgrade=True) is True
    assert device.host_key_serial == 1
    assert device.accepts("admin", PASSWORD)


@pytest.mark.parametrize(
    ("place", "after"), list(itertools.product(["authentication", "terminal"], ["prompt", "close", "hang"]))
)
def test_the_factory_password_is_changed_once(connect, make_device, place, after):
    device = make_device(password=None, quirks=Quirks(forced_change_in=place, after_forced_change=after))
    minion = connect(device, timeouts={"connect": 3})
    assert minion.ping() is False
    assert minion.change_default_password() == (True, "The password has been changed succesfully")
    assert minion.change_default_password() == (True, "The password was already changed")
    assert device.accepts("admin", PASSWORD)
    assert device.failed_logins == 1


def test_the_factory_password_is_changed_where_that_is_not_forced(connect, make_device):
    device = make_device(password="admin")
    assert connect(device).change_default_password()[0]
    assert device.accepts("admin", PASSWORD)


@pytest.mark.parametrize("place", ["authentication", "terminal"])
def test_a_weak_new_password_fails(connect, make_device, place):
    device = make_device(password=None, quirks=Quirks(forced_change_in=place))
    with pytest.raises(CommandExecutionError, match="refused proxy:password as the new password"):
        connect(device, password="tiny").change_default_password()
    assert device.accepts("admin", "admin")


def test_changing_the_factory_password_needs_a_working_login(connect, device):
    with pytest.raises(CommandExecutionError, match="Neither proxy:password nor the factory password"):
        connect(device, password="wrong-Secret-00").change_default_password()
    assert device.failed_logins == 2


def test_an_expired_password_is_explained_and_left_alone(minion, device):
    device.settings[f"{ACCOUNTS}/admin"]["password_change_at_login"] = "yes"
    with pytest.raises(CommandExecutionError, match="wants the password of admin changed first"):
        minion.cli("hostname")
    assert device.accepts("admin", PASSWORD)


@pytest.mark.parametrize("folder", ["/var/sw", "/var/sw/"])
def test_cp_file_keeps_the_name_and_the_bytes(minion, device, folder):
    content = bytes(range(256)) * 4096
    (minion.files / "an image.iso").write_bytes(content)
    assert minion.cp_file("salt://an image.iso", folder) is True
    assert {file.name: file.read_bytes() for file in device.file("/var/sw").iterdir()} == {
        "an image.iso": content
    }


@pytest.mark.parametrize(
    ("folder", "message"), [("/no/such", "transfer to target failed"), ("/a;b", "need a folder")]
)
def test_cp_file_reports_a_bad_destination(minion, folder, message):
    (minion.files / "small").write_text("x")
    with pytest.raises(CommandExecutionError, match=message):
        minion.cp_file("salt://small", folder)


@pytest.mark.parametrize("key_display", ["tail", "whole", "hidden"])
@pytest.mark.parametrize("wording", [0, 1, 2])
def test_licences_are_idempotent_however_the_table_shows_them(minion, device, key_display, wording):
    device.quirks = Quirks(licence_keys=key_display, wording=wording, header_on_empty_table=bool(wording))
    minion.pillar["nodegrid"]["licenses"] = [LICENCE, "EEEEE-FFFFF"]
    dry_run = minion.state("licensed", test=True)
    assert (dry_run.result, device.items("/settings/license")) == (None, {})
    real_run = minion.state("licensed")
    assert (
        real_run.changes
        == dry_run.changes
        == {f"nodegrid:licenses:{index}": {"old": None, "new": "********"} for index in (0, 1)}
    )
    assert minion.state("licensed", test=True).result is True
    (minion.folder / "estate/nodegrid/con-1/memory.json").unlink(missing_ok=True)
    assert minion.state("licensed", key_pillar="nodegrid:licenses:0").changes == {}
    assert minion.add_license(LICENCE) is True
    assert list(device.items("/settings/license")) == [LICENCE, "EEEEE-FFFFF"]


def test_a_bad_licence_fails_without_being_shown(minion):
    ret = minion.state("licensed", key="not-a-real-key")
    assert ret.result is False
    assert "license_key" in ret.comment
    assert "not-a-real-key" not in ret.comment
