"""The nodegrid runner's everyday functions. The emulated devices are the witnesses."""

import csv
import io
import json
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

from saltext_estate.core.output import output_files
from tests.support import CLOCK, LICENCE, NETWORK, PASSWORD, PREFERENCES, eventually, snapshot

LONDON = {"settings": {CLOCK: {"zone": "europe|london"}}}


def zones(fleet):
    return {name: device.settings[CLOCK]["zone"] for name, device in fleet.catalog.items()}


def test_call_runs_the_proxys_own_functions(fleet):
    device = fleet.add("con-1")
    assert fleet.call("con-1", "nodegrid.check_version", "5.8.2").results["con-1"]["return"] == [
        True,
        "5.8.2",
    ]
    assert fleet.call("con-1", "save_settings", "local_system", filename="b.cfg").status == "ok"
    assert device.file("/backup/b.cfg").is_file()
    (fleet.files / "zone.cli").write_text(f"{CLOCK} zone=europe|london\n")
    assert fleet.call("con-1", "import_settings_file", "salt://zone.cli").status == "ok"
    assert zones(fleet) == {"con-1": "europe|london"}


@pytest.mark.parametrize(
    ("args", "kwargs", "said"),
    [
        (["con-1", "shwo"], {}, "Did you mean show?"),
        (["con-1", "show"], {}, "missing a required argument: 'path'"),
        (["con-1", "cli_shell", "ls"], {"test": True}, "unexpected keyword argument 'test'"),
        (["con-11", "ping"], {}, "Did you mean con-1?"),
        (["master", "ping"], {}, "master has no proxy:proxytype nodegrid"),
        (["x*", "ping"], {}, "No Nodegrid matches x*"),
        (["(", "ping"], {"tgt_type": "pcre"}, "no regular expression"),
        (["*", "ping"], {"tgt_type": "ipcidr"}, "tgt_type: need one of"),
    ],
)
def test_a_mistake_is_named_before_any_login(fleet, args, kwargs, said):
    device = fleet.add("con-1")
    ret = fleet.call(*args, **kwargs)
    assert (ret.retcode, device.logins) == (1, 0)
    assert said in ret.summary


def test_targets_by_list_pillar_and_the_last_grains(fleet):
    for name, model in (("a", "NSR"), ("b", "NSC-T48R"), ("c", "NSR")):
        fleet.add(name, model=model)
    fleet.get_pillar["b"]["site"] = fleet.get_pillar["c"]["site"] = "ams"
    assert "have no grains yet: a, b, c" in fleet.call("nodegrid:model:NSR", "ping", tgt_type="grain").summary
    assert list(fleet.call("a,b", "ping", tgt_type="list").results) == ["a", "b"]
    by_grain = fleet.call("nodegrid:model:NSR", "ping", tgt_type="grain")
    assert (list(by_grain.results), by_grain.status) == (["a"], "ok")
    assert by_grain.summary.endswith("no grains yet: c")
    assert list(fleet.call("site:ams", "ping", tgt_type="pillar").results) == ["b", "c"]


def test_drift_tells_clean_drifted_and_failed_apart_and_writes_nothing(fleet, emulator):
    device = fleet.add("con-1", LONDON | {"licenses": [LICENCE]})
    before = snapshot(device)
    drifted, dry = fleet.find_drift(), fleet.apply("*", test=True)
    assert (drifted.retcode, dry.retcode, snapshot(device)) == (3, 3, before)
    assert drifted.results["con-1"]["changes"][CLOCK] == {"zone": {"old": "utc", "new": "europe|london"}}
    real = fleet.apply("*")
    assert real.results["con-1"]["changes"] == drifted.results["con-1"]["changes"]
    assert LICENCE not in json.dumps(vars(real))
    assert (fleet.find_drift().retcode, fleet.apply("*").summary) == (0, "1 unchanged")
    emulator.call(device.power, False)
    assert fleet.find_drift().retcode == 1


def test_dead_slow_and_refusing_devices_do_not_keep_the_others_from_changing(fleet, emulator):
    emulator.call(fleet.add("a-dead", LONDON).power, False)
    fleet.add("b-slow", LONDON, {"timeouts": {"settings": 1}}).faults.hang_on = "export_settings"
    refusing = fleet.add("c-refusing", LONDON, password="another-Secret-1")
    fleet.add("d-good", LONDON)
    fleet.settings["apply"] = {"waves": [{"hosts": "*", "batch": 1}]}
    ret = fleet.apply("*")
    assert (ret.retcode, ret.failed) == (1, ["a-dead", "b-slow", "c-refusing"])
    assert ret.summary.endswith("failed: a-dead, b-slow, c-refusing")
    assert (zones(fleet)["d-good"], refusing.failed_logins) == ("europe|london", 1)
    assert "refused the password" in fleet.call("c-*", "ping").results["c-refusing"]["comment"]


def test_a_device_that_outlasts_its_time_is_given_up(fleet, emulator):
    device = fleet.add("con-1")
    device.faults.hang_on, fleet.settings["timeout"] = "show /settings", 1
    assert "Not done after 1 s" in fleet.call("*", "show", CLOCK).results["con-1"]["comment"]
    eventually(lambda: not emulator.open_logins(device))


def test_a_change_that_fails_stops_the_waves_and_a_rerun_resumes(fleet):
    pilot = fleet.add("pilot", LONDON)
    fleet.add("con-1", LONDON)
    fleet.settings["apply"] = {"waves": ["pilot"]}
    pilot.faults.ignored_fields = ("zone",)
    assert fleet.apply("*").results["con-1"] | {"changes": {}} == {
        "wave": "others", "status": "waiting", "comment": "", "changes": {}, "result": None,
    }  # fmt: skip
    pilot.faults.ignored_fields = ()
    assert (fleet.apply("*").summary, set(zones(fleet).values())) == ("2 changed", {"europe|london"})


def test_an_error_in_one_pillar_changes_no_device(fleet):
    fleet.add("con-1", LONDON)
    fleet.add("con-2", {"setings": {}})
    ret = fleet.apply("*")
    assert "con-2: pillar nodegrid:setings: unknown key. Did you mean settings?" in ret.summary
    assert [device.logins for device in fleet.catalog.values()] == [0, 0]


def test_a_device_whose_pillar_does_not_render_has_failed(fleet):
    fleet.add("con-1")
    fleet.get_pillar["con-2"] = {"include": ["missing"]}
    ret = fleet.call("*", "ping")
    assert (ret.failed, ret.results["con-1"]["return"]) == (["con-2"], True)


def test_pillar_that_reads_grains_gets_them_at_the_first_contact(fleet):
    device = fleet.add("con-1", model="NSR")
    fleet.get_pillar["con-1"]["include"] = ["model"]
    (fleet.folder / "pillar").mkdir()
    hostname = "{{ grains.get('nodegrid', {}).get('model', 'unknown') }}"
    (fleet.folder / "pillar/model.sls").write_text(
        f"nodegrid: {{settings: {{{NETWORK}: {{hostname: {hostname} }} }} }}"
    )
    assert (fleet.apply("*").status, device.hostname) == ("ok", "NSR")


def test_a_secret_comes_from_the_masters_sdb(fleet, monkeypatch):
    monkeypatch.setenv("CONSOLE_PASSWORD", PASSWORD)
    fleet.add("con-1", proxy={"password": "sdb://store/CONSOLE_PASSWORD"})
    fleet.add("con-2", proxy={"password": "sdb://store/NOT_THERE"})
    ret = fleet.call("*", "ping")
    assert ret.failed == ["con-2"]
    assert "resolves to nothing" in ret.results["con-2"]["comment"]


def test_each_of_200_devices_gets_its_own_pillar(fleet):
    """Through its own file, through shared Jinja and, for some, through Jinja that calls Salt."""
    (fleet.folder / "pillar").mkdir()
    for name, field, value in (
        ("shared", "address_location", "{{ grains.id }}-{{ opts.id }}"),
        ("calling", "help_url", "https://{{ salt['grains.get']('id') }}.example.com"),
    ):
        text = f"nodegrid:\n  settings:\n    {PREFERENCES}:\n      {field}: {value}\n"
        (fleet.folder / f"pillar/{name}.sls").write_text(text)
    for n in range(200):
        fleet.add(f"con-{n}", {"settings": {NETWORK: {"hostname": f"unit-{n}"}}}, ports=1)
        fleet.get_pillar[f"con-{n}"]["include"] = ["shared", "calling"] if n % 20 == 0 else ["shared"]
    assert fleet.call("*", "configure").status == "ok"
    for n, (name, device) in enumerate(fleet.catalog.items()):
        page = device.settings[PREFERENCES]
        assert (device.hostname, page["address_location"]) == (f"unit-{n}", f"{name}-{name}")
        assert (page["help_url"] == f"https://{name}.example.com") is (n % 20 == 0)


def test_inventory_lists_a_dead_device_as_it_was_last_seen(fleet, emulator):
    device = fleet.add("con-1", ports=16, version="5.10.4")
    listed = {"model": "NSC-T48R", "version": "5.10.4", "serial_number": device.serial_number}
    assert fleet.inventory().results["con-1"] == {"result": True, **listed, "ports": 16}
    emulator.call(device.power, False)
    file = fleet.folder / "out.csv"
    assert fleet.inventory(csv=str(file)).failed == ["con-1"]
    (row,) = csv.DictReader(io.StringIO(file.read_text("utf-8-sig")))
    assert (row["version"], row["serial_number"]) == ("'5.10.4", f"'{device.serial_number}")
    assert "no login" in row["error"]


@pytest.mark.parametrize("text", ["=1+1", "+cmd", "-2", "@SUM(A1)", "\t=1", "007", "1E5", "5.10", "TRUE"])
def test_a_cell_stays_text_in_a_spreadsheet(text):
    assert output_files.format_csv([[text, "NSR", 48]]).decode("utf-8-sig") == f'"\'{text}","NSR",48\r\n'


def test_ctrl_c_leaves_no_ssh_and_no_open_transaction(fleet, emulator):
    writing, waiting, later = (fleet.add(name, LONDON) for name in "abc")
    fleet.settings["concurrency"] = 2
    assert fleet.inventory().status == "ok"
    writing.faults.import_seconds_per_line, waiting.faults.hang_on = 2, "export_settings"
    argv = [
        Path(sys.executable).with_name("salt-run"),
        "-c",
        fleet.folder / "etc",
        "nodegrid.call",
        "*",
        "configure",
    ]
    with psutil.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
        eventually(lambda: writing.count("import_settings") and not waiting.faults.hang_on, 30)
        children = run.children(recursive=True)
        run.send_signal(signal.SIGINT)
        said = run.communicate(timeout=60)[1]
    assert ("Stopping" in said, "Traceback" in said, run.returncode != 0) == (True, False, True), said
    assert children
    assert not [child for child in children if child.is_running()]
    assert (writing.count("config_confirm"), later.logins) == (1, 1)
    assert zones(fleet) == {"a": "europe|london", "b": "utc", "c": "utc"}


def test_a_pillar_target_does_not_pass_over_a_device_whose_pillar_does_not_render(fleet):
    fleet.add("con-1")
    fleet.get_pillar["con-1"]["site"], fleet.get_pillar["con-2"] = "ams", {"include": ["missing"]}
    assert fleet.find_drift("site:ams", "pillar").failed == ["con-2"]


def test_a_known_device_with_a_key_is_not_passed_over_when_its_pillar_breaks(fleet):
    fleet.add("con-1")
    fleet.add("con-2")
    assert fleet.inventory().status == "ok"
    fleet.get_pillar["con-2"] = fleet.get_pillar["web-1"] = {"include": ["missing"]}
    (keys := Path(fleet.opts()["pki_dir"], "minions")).mkdir(parents=True, exist_ok=True)
    for name in ("con-2", "web-1"):
        (keys / name).write_text("a key")
    assert fleet.find_drift().failed == ["con-2"]


def test_a_secret_store_that_hangs_does_not_outlast_the_devices_time(fleet, monkeypatch):
    fleet.add("con-1", proxy={"password": "sdb://store/PASSWORD"})
    fleet.settings["timeout"], over = 0.3, threading.Event()
    monkeypatch.setattr("salt.utils.sdb.sdb_get", lambda key, *_: key and over.wait(10))
    began, ret = time.monotonic(), fleet.find_drift()
    over.set()
    assert "Not done after 0.3 s" in ret.results["con-1"]["comment"]
    assert time.monotonic() - began < 10
