"""What ``estate.plan`` and ``estate.apply`` do that needs no running master."""

import pytest
import salt.loader

from estate_lab.site import write_yaml
from tests.support import CLOCK

ZONE = {"settings": {CLOCK: {"zone": "cet"}}}


def test_an_error_in_any_pillar_stops_everything(fleet, run):
    fleet.add("a", ZONE)
    fleet.add("b", {"setings": {}})
    stages = {"first": {"system": "nodegrid", "hosts": "a"}, "last": {"system": "nodegrid", "after": "frist"}}
    fleet.pillar["master"]["estate"] = {"stages": stages}
    report = run("estate.apply")
    assert (report.retcode, report.failed) == (1, ["pillar:b", "pillar:master"])
    assert "Did you mean first" in report.results["pillar:master"]["comment"]
    assert not any(device.logins for device in fleet.devices.values())


@pytest.mark.parametrize("function", ["estate.apply", "estate.stage"])
def test_a_mistyped_gate_gets_a_suggestion_and_changes_nothing(fleet, run, function):
    device = fleet.add("a", ZONE)
    fleet.settings["apply"] = {"waves": [{"name": "last", "hosts": "a", "gate": "Is the window open?"}]}
    report = run(function, "nodegrid", approve="nodegrid/lst")
    assert "Did you mean nodegrid/last" in report.summary
    assert (report.retcode, device.logins) == (1, 0)


def test_what_a_device_warns_of_is_a_note_of_the_plan(fleet, run):
    fleet.add("a", {"settings": {CLOCK: {"zone": "cet"}, "devices/ttyS1/access": {"telnet_port": 7001}}})
    (note,) = run("estate.plan").results["nodegrid:a"]["notes"]
    assert "allow_telnet_protocol=no switches it off" in note
    assert run("nodegrid.apply", "a", test=True).results["a"]["warnings"] == [note]
    assert run("nodegrid.drift", "a").results["a"]["warnings"] == [note]


def test_the_first_plan_is_not_stale_through_the_grains_that_it_has_collected(fleet):
    fleet.add("a", ZONE)
    fleet.write()
    model_from_grains = "model: {{ grains.get('nodegrid', {}).get('model') | json }}"
    (fleet.folder / "pillar/model.sls").write_text(model_from_grains)
    write_yaml(fleet.folder / "pillar/top.sls", {"base": {"a": ["a", "model"]}})
    plan_path = str(fleet.folder / "first.json")
    runners = salt.loader.runner(fleet.opts())
    assert runners["estate.plan"](save=plan_path)["retcode"] == 3
    assert runners["estate.apply"](plan=plan_path, test=True)["retcode"] == 3
