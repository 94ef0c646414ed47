"""Mistakes that only the device can show fail the dry run, and a real run before it writes."""

import pytest

from estate_lab.nodegrid.settings.editing import rename_device
from tests.support import ACCOUNTS, CLOCK, PREFERENCES, snapshot

ODD = {"parity": "Odd"}


@pytest.fixture
def device(make_device):
    device = make_device(model="NSC-T16R", ports=None)
    rename_device(device.tree, "ttyS3", "core")
    return device


def in_settings(path, values=ODD):
    return {"settings": {path: values}}


MISTAKES = [
    (
        in_settings("devices/ttys7/access"),
        "devices/ttys7/access: this unit has no port ttys7. Did you mean ttyS7?",
    ),
    (in_settings("devices/ttyS17/access"), "no port ttyS17. It has ttyS1 to ttyS16."),
    (in_settings("devices/cor/access"), "no device cor. Did you mean core?"),
    (in_settings("authorization/user/devices/cor", {"session": "read-only"}), "Did you mean core?"),
    (in_settings("devices/ttyS7/acess"), "no acess in /settings/devices/ttyS7. Did you mean access?"),
    (in_settings("authorization/new/profil", {"shell_access": True}), "Did you mean profile?"),
    (in_settings("auditing/setings", {"datalog_add_timestamp": True}), "Did you mean settings?"),
    (in_settings("date_and_tim", {"zone": "cet"}), "Did you mean date_and_time?"),
    (
        in_settings(PREFERENCES, {"idle_timout": 600}),
        "idle_timout: the device has no such field here. Did you mean idle_timeout?",
    ),
    (in_settings("authorization/new/profile", {"shel_access": "yes"}), "Did you mean shell_access?"),
    (in_settings(f"{ACCOUNTS}/bob", {"password": "x", "user_grup": "user"}), "Did you mean user_group?"),
    (
        in_settings("services", {"cipher_suite_level": "hihg"}),
        "It takes high, low, medium. Did you mean high?",
    ),
    (in_settings("devices/core/access", {"name": "edge"}), "Use nodegrid:ports:ttyS3:name."),
    (in_settings("devices/core/access") | {"ports": {"ttyS3": {"name": "edge"}}}, "core is renamed to edge."),
    (in_settings("devices/core/access") | {"ports": {"ttyS3": ODD}}, "this is also declared at"),
    ({"absent": ["local_acounts/bob"]}, "Did you mean local_accounts?"),
    (
        {"ports": {"ttyS17": {"name": "a"}}},
        "ports:ttyS17: this unit has no such port. It has ttyS1 to ttyS16.",
    ),
    ({"ports": {"ttyS1": {"name": "CORE"}}}, "ports:ttyS1:name: ttyS3 has this name."),
    ({"ports": {"ttyS1": {"baud_rate": 11520}}}, "Did you mean 115200?"),
    (
        {"ports": {"ttyS1": {"baud_rate": 300}}},
        "ports:ttyS1:baud_rate: the device does not offer this value.",
    ),
    ({"ports": {"ttyS1": {"parity": "odd"}}}, "Did you mean Odd?"),
    ({"ports": {"ttyS1": {"data_loging": True}}}, "Did you mean data_logging?"),
    ({"ports": {"ttyS1": {"groups": {"user": {"session": "readonly"}}}}}, "Did you mean read-only?"),
    ({"ports": {"ttyS1": {"groups": ["usr"]}}}, "no group usr. Did you mean user?"),
]


def test_each_mistake_is_named_and_nothing_is_written(minion, device):
    before = snapshot(device)
    for pillar, message in MISTAKES:
        minion.pillar["nodegrid"] = {
            **pillar,
            "settings": {CLOCK: {"zone": "cet"}, **pillar.get("settings", {})},
        }
        for dry_run in (True, False):
            ret = minion.apply(test=dry_run)
            assert (ret.result, ret.changes, message in ret.comment) == (False, {}, True), ret.comment
    assert (snapshot(device), device.imported) == (before, [])


@pytest.mark.parametrize("style", ["abridged", "never"])
def test_choices_that_the_device_does_not_list_in_full_are_not_checked(minion, device, style):
    device.quirks.lists_choices = style
    minion.converge(ports={"ttyS1": {"baud_rate": 230400}})
    assert device.settings["/settings/devices/ttyS1/access"]["baud_rate"] == "230400"


def test_a_field_that_may_come_with_pillars_firmware_is_only_a_warning(minion):
    firmware = {"version": "6.0.11", "image": "salt://a.iso", "sha256": "0" * 64}
    ret = minion.apply({PREFERENCES: {"new_in_6": "x"}}, test=True, firmware=firmware)
    assert (ret.result, "no such field" in ret.warnings[0]) == (None, True)
    assert minion.apply(test=True, firmware=firmware | {"version": "5.8.2"}).result is False
