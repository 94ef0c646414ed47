"""The nodegrid runner's everyday functions. Each test checks the result on the emulated devices."""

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


def time_zones(fleet):
    return {name: device.settings[CLOCK]["zone"] for name, device in fleet.devices.items()}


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
    assert time_zones(fleet) == {"con-1": "europe|london"}


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        (["con-1", "shwo"], {}, "Did you mean show?"),
        (["con-1", "show"], {}, "missing a required argument: 'path'"),
        (["con-1", "cli_shell", "ls"], {"test": True}, "unexpected keyword argument 'test'"),
        (["con-11", "ping"], {}, "Did you mean con-1?"),
        (["master", "ping"], {}, "master has no proxy:proxytype nodegrid"),
        (["x*", "ping"], {}, "No Nodegrid matches x*"),
        (["(", "ping"], {"tgt_type": "pcre"}, "not a valid regular expression"),
        (["*", "ping"], {"tgt_type": "ipcidr"}, "tgt_type: need one of"),
    ],
)
def test_a_mistake_is_named_before_any_login(fleet, args, kwargs, message):
    device = fleet.add("con-1")
    report = fleet.call(*args, **kwargs)
    assert (report.retcode, device.logins) == (1, 0)
    assert message in report.summary


def test_targets_by_list_pillar_and_the_last_grains(fleet):
    for name, model in (("a", "NSR"), ("b", "NSC-T48R"), ("c", "NSR")):
        fleet.add(name, model=model)
    fleet.pillar["b"]["site"] = fleet.pillar["c"]["site"] = "ams"
    assert "have no grains yet: a, b, c" in fleet.call("nodegrid:model:NSR", "ping", tgt_type="grain").summary
    assert list(fleet.call("a,b", "ping", tgt_type="list").results) == ["a", "b"]
    by_grain = fleet.call("nodegrid:model:NSR", "ping", tgt_type="grain")
    assert (list(by_grain.results), by_grain.status) == (["a"], "ok")
    assert by_grain.summary.endswith("no grains yet: c")
    assert list(fleet.call("site:ams", "ping", tgt_type="pillar").results) == ["b", "c"]


def test_drift_tells_clean_drifted_and_failed_apart_and_writes_nothing(fleet, emulator):
    device = fleet.add("con-1", LONDON | {"licenses": [LICENCE]})
    settings_before = snapshot(device)
    drifted = fleet.drift()
    dry_run = fleet.apply("*", test=True)
    assert (drifted.retcode, dry_run.retcode, snapshot(device)) == (3, 3, settings_before)
    assert drifted.results["con-1"]["changes"][CLOCK] == {"zone": {"old": "utc", "new": "europe|london"}}
    real_run = fleet.apply("*")
    assert real_run.results["con-1"]["changes"] == drifted.results["con-1"]["changes"]
    assert LICENCE not in json.dumps(vars(real_run))
    assert (fleet.drift().retcode, fleet.apply("*").summary) == (0, "1 unchanged")
    emulator.call(device.power, False)
    assert fleet.drift().retcode == 1


def test_dead_slow_and_refusing_devices_do_not_keep_the_others_from_changing(fleet, emulator):
    emulator.call(fleet.add("a-dead", LONDON).power, False)
    fleet.add("b-slow", LONDON, {"timeouts": {"settings": 1}}).faults.hang_on = "export_settings"
    refusing_device = fleet.add("c-refusing", LONDON, password="another-Secret-1")
    fleet.add("d-good", LONDON)
    fleet.settings["apply"] = {"waves": [{"hosts": "*", "batch": 1}]}
    report = fleet.apply("*")
    assert (report.retcode, report.failed) == (1, ["a-dead", "b-slow", "c-refusing"])
    assert report.summary.endswith("failed: a-dead, b-slow, c-refusing")
    assert (time_zones(fleet)["d-good"], refusing_device.failed_logins) == ("europe|london", 1)
    assert "refused the password" in fleet.call("c-*", "ping").results["c-refusing"]["comment"]


def test_a_device_that_exceeds_its_time_limit_fails_and_is_logged_out(fleet, emulator):
    device = fleet.add("con-1")
    device.faults.hang_on = "show /settings"
    fleet.settings["timeout"] = 1
    assert "Timed out after 1 s" in fleet.call("*", "show", CLOCK).results["con-1"]["comment"]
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
    assert (fleet.apply("*").summary, set(time_zones(fleet).values())) == ("2 changed", {"europe|london"})


def test_an_error_in_one_pillar_changes_no_device(fleet):
    fleet.add("con-1", LONDON)
    fleet.add("con-2", {"setings": {}})
    report = fleet.apply("*")
    assert "con-2: pillar nodegrid:setings: unknown key. Did you mean settings?" in report.summary
    assert [device.logins for device in fleet.devices.values()] == [0, 0]


def test_a_device_whose_pillar_does_not_render_has_failed(fleet):
    fleet.add("con-1")
    fleet.pillar["con-2"] = {"include": ["missing"]}
    report = fleet.call("*", "ping")
    assert (report.failed, report.results["con-1"]["return"]) == (["con-2"], True)


def test_pillar_that_reads_grains_gets_them_at_the_first_contact(fleet):
    device = fleet.add("con-1", model="NSR")
    fleet.pillar["con-1"]["include"] = ["model"]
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
    report = fleet.call("*", "ping")
    assert report.failed == ["con-2"]
    assert "resolves to nothing" in report.results["con-2"]["comment"]


@pytest.mark.parametrize("device_count", [41, pytest.param(200, marks=pytest.mark.long)])
def test_each_device_gets_its_own_pillar(fleet, device_count):
    """
    There are more devices than worker threads, so threads are reused.

    Pillar comes from each device's own file, from shared Jinja and, for some, from Jinja that calls Salt.
    """
    (fleet.folder / "pillar").mkdir()
    for name, field, value in (
        ("shared", "address_location", "{{ grains.id }}-{{ opts.id }}"),
        ("calling", "help_url", "https://{{ salt['grains.get']('id') }}.example.com"),
    ):
        text = f"nodegrid:\n  settings:\n    {PREFERENCES}:\n      {field}: {value}\n"
        (fleet.folder / f"pillar/{name}.sls").write_text(text)
    for number in range(device_count):
        fleet.add(f"con-{number}", {"settings": {NETWORK: {"hostname": f"unit-{number}"}}}, ports=1)
        fleet.pillar[f"con-{number}"]["include"] = ["shared", "calling"] if number % 20 == 0 else ["shared"]
    assert fleet.call("*", "configure").status == "ok"
    for number, (name, device) in enumerate(fleet.devices.items()):
        page = device.settings[PREFERENCES]
        assert (device.hostname, page["address_location"]) == (f"unit-{number}", f"{name}-{name}")
        assert (page["help_url"] == f"https://{name}.example.com") is (number % 20 == 0)


def test_inventory_lists_a_dead_device_as_it_was_last_seen(fleet, emulator):
    device = fleet.add("con-1", ports=16, version="5.10.4")
    facts = {"model": "NSC-T48R", "version": "5.10.4", "serial_number": device.serial_number}
    assert fleet.inventory().results["con-1"] == {"result": True, **facts, "ports": 16}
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
    writing_device, hanging_device, queued_device = (fleet.add(name, LONDON) for name in "abc")
    fleet.settings["concurrency"] = 2
    assert fleet.inventory().status == "ok"
    writing_device.faults.import_seconds_per_line = 2
    hanging_device.faults.hang_on = "export_settings"
    argv = [
        Path(sys.executable).with_name("salt-run"),
        "-c",
        fleet.folder / "etc",
        "nodegrid.call",
        "*",
        "configure",
    ]
    with psutil.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        eventually(lambda: writing_device.count("import_settings") and not hanging_device.faults.hang_on, 30)
        children = process.children(recursive=True)
        process.send_signal(signal.SIGINT)
        stderr = process.communicate(timeout=60)[1]
    assert ("Stopping" in stderr, "Traceback" in stderr, process.returncode != 0) == (True, False, True), (
        stderr
    )
    assert children
    assert not [child for child in children if child.is_running()]
    assert (writing_device.count("config_confirm"), queued_device.logins) == (1, 1)
    assert time_zones(fleet) == {"a": "europe|london", "b": "utc", "c": "utc"}


def test_a_pillar_target_does_not_skip_a_device_whose_pillar_does_not_render(fleet):
    fleet.add("con-1")
    fleet.pillar["con-1"]["site"] = "ams"
    fleet.pillar["con-2"] = {"include": ["missing"]}
    assert fleet.drift("site:ams", "pillar").failed == ["con-2"]


def test_a_known_device_with_a_key_is_not_skipped_when_its_pillar_breaks(fleet):
    fleet.add("con-1")
    fleet.add("con-2")
    assert fleet.inventory().status == "ok"
    fleet.pillar["con-2"] = fleet.pillar["web-1"] = {"include": ["missing"]}
    keys_folder = Path(fleet.opts()["pki_dir"], "minions")
    keys_folder.mkdir(parents=True, exist_ok=True)
    for name in ("con-2", "web-1"):
        (keys_folder / name).write_text("a key")
    assert fleet.drift().failed == ["con-2"]


def test_a_secret_store_that_hangs_does_not_exceed_the_devices_time_limit(fleet, monkeypatch):
    fleet.add("con-1", proxy={"password": "sdb://store/PASSWORD"})
    fleet.settings["timeout"] = 0.3
    release = threading.Event()
    monkeypatch.setattr("salt.utils.sdb.sdb_get", lambda key, *_: key and release.wait(10))
    start_time = time.monotonic()
    report = fleet.drift()
    release.set()
    assert "Timed out after 0.3 s" in report.results["con-1"]["comment"]
    assert time.monotonic() - start_time < 10
