"""The record follows a device between the master, a gateway and a proxy. Jobs are function calls here."""

import json
from contextlib import nullcontext
from pathlib import Path

import pytest
import salt.loader

from estate_lab.site import write_yaml
from saltext_estate.core.output import progress
from saltext_estate.core.runtime import pillar_loader
from saltext_estate.core.runtime.salt_jobs import JobClient, Reply
from saltext_estate.nodegrid.fleet import task_registry
from saltext_estate.nodegrid.fleet.gateways import gateway_minion
from saltext_estate.nodegrid.removal.record_file import RecordFile
from tests.contract.contract import actions_by_address, comments
from tests.contract.local_estate import LocalEstate
from tests.support import ACCOUNTS, SNMP, login

BOB = {f"{ACCOUNTS}/bob": {"password": "bobs-Secret-7"}}
BOBS_ADDRESS = f"nodegrid:con-1:setting:{ACCOUNTS}/bob"
COMMUNITY = {SNMP: [{"community": "hush"}]}


class Routes:
    """A master with the gateway ``gw``, and a proxy for its one device."""

    def __init__(self, folder, monkeypatch, device, loaders, connect):
        self.estate = LocalEstate(folder / "estate", monkeypatch)
        self.jobs = []
        self.pillarenv = None  # the only one in which the gateway finds the device
        self.proxy = connect(device)
        self.proxy_is_up = True
        self._proxy_functions = loaders.modules
        self._login = login(device, folder)
        self._gateway_opts = {"id": "gw", "cachedir": folder / "gw", "pki_dir": folder / "gw"}
        monkeypatch.setattr(JobClient, "run", self._run_job)
        monkeypatch.setattr(progress, "bus_is_up", lambda opts: True)
        monkeypatch.setattr(progress, "progress_reporter", lambda *_: nullcontext(lambda *_: None))
        monkeypatch.setattr(progress, "relay_minion_events", lambda *_: nullcontext(list))
        monkeypatch.setattr(gateway_minion, "fetch_device_pillars", self._fetch_device_pillars)
        monkeypatch.setattr(pillar_loader, "restoring_cached_pillar", lambda *_: nullcontext())

    def _fetch_device_pillars(self, opts, *_):
        return self.estate.pillar if opts.get("pillarenv") == self.pillarenv else {}

    def _run_job(self, minions, function, deadline, **arguments):
        if function == "nodegrid_gateway.new_key":
            reply = Reply({"public_key": gateway_minion.new_public_key(self._gateway_opts)})
        elif function == "nodegrid_gateway.work":
            task = task_registry.find_task(arguments["task"])
            reply = Reply(gateway_minion.run_job(self._gateway_opts, {}, task, arguments, print))
        elif self.proxy_is_up:
            reply = Reply(self._proxy_functions[function](**arguments))
        else:
            reply = Reply({}, "No answer.")
        self.jobs.append([function, arguments, reply])
        return dict.fromkeys(minions, reply)

    def accept_proxy(self):
        Path(self.estate.opts["pki_dir"], "minions", "con-1").touch()

    def declare(self, settings, gateway=None):
        self.estate.pillar["con-1"] = {
            "proxy": self._login,
            "nodegrid": {"settings": settings, "gateway": gateway},
        }

    def run(self, function, status, **arguments):
        report = self.estate.run(function, **arguments)
        assert report.status == status, comments(report)
        return report


@pytest.fixture
def routes(tmp_path, monkeypatch, device, loaders, connect):
    return Routes(tmp_path, monkeypatch, device, loaders, connect)


@pytest.mark.long
def test_what_a_gateway_created_is_removed_by_the_master_and_stays_removed(routes, device):
    plan_path = str(routes.estate.folder / "plan.json")
    routes.declare(BOB | COMMUNITY, gateway="gw")
    routes.run("nodegrid.apply", "ok", tgt="con-1")
    routes.declare({}, gateway="gw")
    notes = routes.run("nodegrid.drift", "changes").results["con-1"]["warnings"]
    routes.declare({})
    actions = actions_by_address(routes.run("estate.plan", "changes", save=plan_path))
    assert actions == {note.split()[0]: "delete" for note in notes}
    routes.run("estate.stage", "ok", stage="nodegrid", plan=plan_path)
    assert (list(device.items(ACCOUNTS)), device.items(SNMP)) == (["admin"], {})
    device.settings[f"{ACCOUNTS}/bob"] = {"user_group": "user"}
    routes.declare({}, gateway="gw")
    routes.run("nodegrid.drift", "ok")
    [key] = RecordFile(routes.estate.opts, "con-1").read().keys
    assert not [secret for secret in (key, "hush") if secret in json.dumps(routes.jobs)]


def test_the_master_learns_what_highstate_recorded_and_the_proxy_what_was_forgotten(routes):
    routes.accept_proxy()
    routes.proxy.apply(BOB | COMMUNITY)
    highstate = routes.proxy.apply({})
    assert (highstate.result, highstate.changes) == (True, {})
    routes.declare({})
    notes = routes.run("nodegrid.drift", "changes").results["con-1"]["warnings"]
    assert {note.split()[0] for note in notes} == {note.split()[0] for note in highstate.warnings}
    routes.proxy_is_up = False
    routes.run("estate.forget", "ok", address=BOBS_ADDRESS)
    assert "is not known" in comments(routes.run("estate.forget", "failed", address=BOBS_ADDRESS))[1]
    assert "No answer." in comments(routes.run("estate.plan", "failed"))[1]
    routes.proxy_is_up = True
    assert len(routes.run("nodegrid.drift", "changes").results["con-1"]["warnings"]) == 1
    assert len(routes.proxy.apply({}).warnings) == 1


def test_a_device_that_was_forgotten_comes_back_without_its_leftovers(routes):
    routes.declare(BOB, gateway="gw")
    routes.run("estate.stage", "ok", stage="nodegrid")
    routes.estate.pillar["con-2"] = routes.estate.pillar.pop("con-1")
    routes.run("estate.forget", "changes", address="nodegrid:con-1", test=True)
    assert RecordFile(routes.estate.opts, "con-1").read().entries
    routes.run("estate.forget", "ok", address="nodegrid:con-1")
    routes.declare({}, gateway="gw")
    routes.run("nodegrid.drift", "ok", tgt="con-1")


@pytest.mark.long
def test_a_community_keeps_its_address_if_a_proxy_has_started_a_record_of_its_own(routes):
    routes.declare(COMMUNITY)
    [address] = actions_by_address(routes.run("estate.stage", "ok", stage="nodegrid"))
    routes.proxy.apply(COMMUNITY)
    routes.accept_proxy()
    routes.declare({})
    routes.run("nodegrid.drift", "changes")
    assert [note.split()[0] for note in routes.proxy.apply({}).warnings] == [address]
    routes.run("estate.forget", "ok", address=address)
    routes.run("nodegrid.drift", "ok")


def test_a_branch_reaches_a_gateway_in_every_job_and_leaves_nothing_on_record(routes):
    routes.pillarenv = "change"
    branch = routes.estate.folder / "branch"
    routes.declare(BOB, gateway="gw")
    write_yaml(branch / "top.sls", {"change": {"con-1": ["device"]}})
    write_yaml(branch / "device.sls", routes.estate.pillar["con-1"])
    roots = routes.estate.opts["pillar_roots"] | {"change": [str(branch)]}
    opts = routes.estate.opts | {"estate_plan_pillarenvs": ["*"], "pillar_roots": roots}
    report = salt.loader.runner(opts)["estate.plan"](pillarenv="change")
    assert report["status"] == "changes", report["results"]["nodegrid:con-1"]["comment"]
    assert not RecordFile(opts, "con-1").path.exists()
