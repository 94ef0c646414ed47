"""Which runs tell a loopback server, through Salt's real loader and pillar, on emulated Nodegrids."""

import json
import sys

import pytest

from estate_lab.web import Response, Server
from saltext_estate.estate.doctor import minion_reports
from tests.support import CLOCK

ZONE = {"settings": {CLOCK: {"zone": "cet"}}}


@pytest.fixture
def take_messages(fleet, monkeypatch):
    """Return a function that returns the title and body of each message since its last call."""
    with Server(lambda request: Response(200), None) as server:
        monkeypatch.setenv("CHAT_URL", f"json://127.0.0.1:{server.port}/hook")
        fleet.pillar["master"]["estate"] = {"notify": ["sdb://store/CHAT_URL"]}

        def take():
            messages = [json.loads(request.body) for request in server.requests]
            server.requests.clear()
            return [(message["title"], message["message"]) for message in messages]

        yield take


def test_drift_is_told_without_values_and_a_dry_run_tells_nobody(fleet, run, take_messages):
    fleet.add("con-1", ZONE)
    assert run("estate.apply", test=True).status == "changes"
    assert fleet.apply("con-1", batch="many", test=True).status == "failed"
    assert run("estate.plan", pillarenv="not-allowed").status == "failed"
    assert take_messages() == []
    assert run("estate.plan").status == "changes"
    ((title, body),) = take_messages()
    assert title == "estate.plan on master found drift"
    assert body.endswith(f"update nodegrid:con-1:setting:{CLOCK}")
    assert fleet.drift().status == "changes"
    ((title, body),) = take_messages()
    assert title == "nodegrid.drift on master found drift"
    assert (f"con-1: {CLOCK}" in body, "cet" in body) == (True, False)


def test_an_apply_tells_once_of_its_gate_and_its_settings_do_not_void_a_plan(fleet, run, take_messages):
    fleet.add("con-1", ZONE)
    fleet.settings["apply"] = {"waves": [{"name": "all", "hosts": "*", "gate": "Is the window open?"}]}
    plan = str(fleet.folder / "plan.json")
    settings = fleet.pillar["master"].pop("estate")
    run("estate.plan", save=plan)
    fleet.pillar["master"]["estate"] = settings
    assert run("estate.apply", plan=plan).status == "pending"
    ((title, body),) = take_messages()
    assert title == "estate.apply on master waits for approval"
    assert ("Is the window open?" in body, "approve=nodegrid/all" in body) == (True, True)
    assert run("estate.apply", plan=plan, approve="nodegrid/all").status == "ok"
    assert take_messages() == []


def test_a_backup_says_what_changed_and_shows_no_secret(fleet, take_messages, monkeypatch):
    device = fleet.add("con-1")
    network = device.settings["/settings/network_settings"]
    network["domain_name"] = "old-Secret-1"
    fleet.backup()
    assert take_messages() == []
    device.settings[CLOCK]["zone"] = "cet"
    network["domain_name"] = "new-Secret-2"
    monkeypatch.setenv("DOMAIN", "new-Secret-2")
    fleet.pillar["con-1"]["nodegrid"] = {
        "settings": {"/settings/network_settings": {"domain_name": "sdb://store/DOMAIN"}}
    }
    differences = fleet.backup().results["con-1"]["differences"]
    assert differences == ['date_and_time zone: "utc" -> "cet"', "network_settings domain_name"]
    ((_, body),) = take_messages()
    assert body.splitlines()[2:] == [f"con-1: {difference}" for difference in differences]


def test_validate_and_the_doctor_name_wrong_settings_and_send_nothing(fleet, run, take_messages, monkeypatch):
    recipients = fleet.pillar["master"]["estate"]["notify"]
    recipients.append({"url": "sdb://store/NO_SUCH_URL", "kind": "drift"})
    (error,) = run("estate.validate", "master").results["master"]["errors"]
    assert error == "pillar estate:notify:1:kind: unknown key. Did you mean kinds?"
    del recipients[1]["kind"]
    (finding,) = [
        finding
        for finding in run("estate.doctor").results["(master)"]["findings"]
        if finding["check"] == "notify"
    ]
    assert "estate:notify:1: sdb://store/NO_SUCH_URL resolves to nothing" in finding["problem"]
    assert take_messages() == []
    monkeypatch.setitem(sys.modules, "apprise", None)
    (missing,) = minion_reports.check_notifications(fleet.opts())
    assert "the extra notify, apprise is missing" in missing.problem
