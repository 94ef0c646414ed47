"""A plan with ``target=`` does not render the pillar of the known Nodegrids that it leaves out."""

import logging

ZONE = {"settings": {"/settings/date_and_time": {"zone": "europe|london"}}}


def test_only_the_target_and_unknown_ids_are_rendered(fleet, run, caplog):
    fleet.add("con-1", ZONE)
    fleet.add("con-2", ZONE)
    run("estate.plan")  # its logins show that these two are Nodegrids
    fleet.add("con-3", ZONE)
    fleet.settings["apply"] = {"waves": ["con-2", {"name": "rest", "hosts": "*"}]}
    caplog.set_level(logging.DEBUG, "saltext_estate")
    plan = run("estate.plan", target="con-1")
    assert (plan.status, list(plan.results)) == ("changes", ["nodegrid:con-1"])
    assert "Rendered 2 pillars" in caplog.text


def test_its_saved_plan_applies_and_a_device_that_was_not_rendered_can_be_excluded(fleet, run, tmp_path):
    devices = [fleet.add("con-1", ZONE), fleet.add("con-2", ZONE)]
    run("estate.plan")
    path = str(tmp_path / "plan.json")
    assert list(run("estate.plan", exclude="con-2", save=path).results) == ["nodegrid:con-1"]
    assert run("estate.apply", plan=path).status == "ok"
    zones = [device.settings["/settings/date_and_time"]["zone"] for device in devices]
    assert zones == ["europe|london", "utc"]
