"""What a gateway may ask of the master, and what the master makes of its answers. No daemon runs."""

import base64
import json
import re
import subprocess
import sys
import zlib
from contextlib import nullcontext
from pathlib import Path

import pytest
import yaml

import saltext_estate
from saltext_estate.core.errors import InputError
from saltext_estate.core.output import progress
from saltext_estate.core.runtime import pillar_loader
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.nodegrid.fleet import task_registry
from saltext_estate.nodegrid.fleet.gateways import gateway_client, gateway_minion
from saltext_estate.nodegrid.memory import DeviceMemory
from saltext_estate.nodegrid.removal import exchange
from saltext_estate.nodegrid.removal.record_file import DeviceRecord, RecordFile
from tests.support import CLOCK

BEHIND_GATEWAY = {
    "proxy": {"proxytype": "nodegrid", "host": "127.0.0.1", "port": 1, "username": "admin", "password": "x"},
    "nodegrid": {"gateway": "gw"},
}


@pytest.fixture
def gateway_results(monkeypatch):
    """The results that the gateway returns, by device id. No job is published."""
    devices = {}
    monkeypatch.setattr(progress, "bus_is_up", lambda opts: True)
    monkeypatch.setattr(progress, "progress_reporter", lambda *_: nullcontext(lambda *_: None))
    monkeypatch.setattr(gateway_client, "_publish_job", lambda *_: {"gw": Reply({"devices": devices})})
    return devices


def device_result(facts=(), **data):
    return {"data": data, "error": "", "facts": dict(facts)}


def pack_backup(text):
    return base64.b64encode(zlib.compress(text.encode())).decode()


def test_a_gateway_gets_an_id_that_only_a_pattern_matches_once_the_runner_has_named_it(
    fleet, gateway_results
):
    fleet.config["ext_pillar"] = [{"nodegrid_gateway": "gw"}]
    fleet.pillar |= {"*-ams": BEHIND_GATEWAY, "db-*": {"database": "hush"}}
    fleet.write()

    def ids_given_to_gateway():
        extra_minion_data = {gateway_minion.DEVICE_FILTER_KEY: ["db-ams", "con-ams"]}
        pillar = pillar_loader.render_pillar(fleet.opts(), {"id": "gw"}, "gw", extra_minion_data)
        return list(pillar["nodegrid_gateway"]["devices"])

    assert ids_given_to_gateway() == []
    fleet.call("con-ams", "ping")
    assert ids_given_to_gateway() == ["con-ams"]


def test_grains_from_a_gateway_cannot_write_pillar(fleet, gateway_results):
    fleet.pillar["con-1"] = BEHIND_GATEWAY
    facts = {"model": "NSR\nproxy: {host: elsewhere}", "version": "5.8.2", "role": "database"}
    gateway_results["con-1"] = device_result(facts)
    assert fleet.call("con-1", "ping").status == "ok"
    assert DeviceMemory(fleet.opts()["cachedir"], "con-1").get("facts") == {"version": "5.8.2"}


@pytest.mark.parametrize(
    "gateway_result",
    ["text", {"data": {}}, device_result(packed="!"), device_result(packed=pack_backup("junk"))],
)
def test_an_invalid_result_fails_only_its_device(fleet, gateway_results, gateway_result):
    fleet.add("local")
    fleet.pillar["remote"] = BEHIND_GATEWAY
    gateway_results["remote"] = gateway_result
    report = fleet.backup()
    assert (report.failed, report.results["local"]["status"]) == (["remote"], "new")


def test_the_master_itself_writes_adopted_pillar(fleet, gateway_results):
    fleet.pillar["con-1"] = BEHIND_GATEWAY
    backup = f"# Nodegrid backup, format 1\n{CLOCK} zone=utc\n{CLOCK} server=sdb://store/KEY\n"
    gateway_results["con-1"] = device_result(text="#!py\n", packed=pack_backup(backup))
    assert fleet.adopt("con-1", str(fleet.folder)).status == "ok"
    text = (fleet.folder / "con-1.sls").read_text()
    assert text.startswith("#!yaml\n")
    assert yaml.safe_load(text) == {"nodegrid": {"settings": {CLOCK: {"zone": "utc"}}}}


def test_a_fresh_gateway_process_finds_every_task_by_its_name():
    sources = Path(saltext_estate.__file__).parent.rglob("*.py")
    pattern = re.compile(r'^@task\("([^"]+)".*\ndef (\w+)', re.MULTILINE)
    names_and_functions = [match for source in sources for match in pattern.findall(source.read_text())]
    functions = dict(names_and_functions)
    assert "fleet.greet" in functions
    assert len(functions) == len(names_and_functions), "two tasks have the same name"
    script = (
        f"import json, sys, {task_registry.__name__} as registry\n"
        "print(json.dumps({name: registry.find_task(name).__name__ for name in sys.argv[1:]}))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, *functions], text=True)
    assert json.loads(output) == functions


def test_an_unknown_task_is_refused():
    with pytest.raises(InputError, match=r"There is no task fleet\.dance"):
        task_registry.find_task("fleet.dance")


def test_a_gateway_changes_the_records_of_only_the_devices_sent_to_it(fleet, gateway_results, monkeypatch):
    fleet.pillar |= {"con-1": BEHIND_GATEWAY, "con-2": BEHIND_GATEWAY}
    fleet.write()
    gateway_file = RecordFile({"cachedir": fleet.folder, "pki_dir": fleet.folder}, "con-1")
    record = DeviceRecord(gateway_file, False, "1")
    record.track("setting", CLOCK, "fields")
    record.save()

    def answer_for_both(opts, function, orders, *_):
        offer = orders["gw"]["con-1"].get(exchange.RECORD_KEY)
        result = device_result(changes={}) | (exchange.answer_offer(gateway_file, offer) if offer else {})
        return {"gw": Reply({"devices": {"con-1": result, "con-2": result}})}

    monkeypatch.setattr(gateway_client, "_publish_job", answer_for_both)
    fleet.drift("con-1")
    assert [len(RecordFile(fleet.opts(), name).read().entries) for name in ("con-1", "con-2")] == [1, 0]
