"""Real proxy minions under a real master: one that runs jobs in threads, and one that forks."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from estate_lab.nodegrid.terminal.maintenance import IMAGE_MAGIC
from tests.support import ACCOUNTS, CLOCK, LICENCE, NEW_PASSWORD, PASSWORD, SERVERS, SNMP, eventually

pytestmark = pytest.mark.system

FOR_BOTH_PROXIES = pytest.mark.parametrize("name", ["threads", "forks"])
# For what works the same way in both modes.
FORKS_ONLY_IN_LONG_RUNS = pytest.mark.parametrize(
    "name", ["threads", pytest.param("forks", marks=pytest.mark.long)]
)


def test_a_proxy_starts_with_its_device_off_and_gets_grains_later(estate):
    assert estate.ping_while_off == {"forks": False}
    assert estate.salt("forks", "nodegrid.reconnect").data == {"forks": True}
    assert estate.salt("nodegrid:model:NSR", "test.ping", options=["-G"]).data == {"forks": True}
    assert estate.salt("nodegrid:model:NSC*", "grains.get", "nodegrid:version", options=["-G"]).data == {
        "threads": "5.8.2"
    }


def test_the_doctor_and_the_status_reach_the_proxies(estate):
    runner = estate.master.salt_run_cli(timeout=120)
    doctor, status = (
        json.loads(runner.run("--out=json", f"estate.{name}").stdout)["results"]
        for name in ("doctor", "status")
    )
    checks = {
        name: [finding["check"] for finding in doctor[name]["findings"]] for name in ("threads", "forks")
    }
    assert checks == {"threads": [], "forks": ["proxy_mode"]}
    assert [status[f"nodegrid:{name}"]["status"] for name in checks] == ["healthy", "healthy"]


@FORKS_ONLY_IN_LONG_RUNS
def test_a_failure_exits_non_zero_without_a_traceback(estate, name):
    bad = estate.salt(name, "nodegrid.cli", "bogus")
    assert bad.code == 1
    assert bad.data[name].startswith("ERROR: command, line 1: ")


@FOR_BOTH_PROXIES
def test_jobs_at_once_get_their_own_answers(estate, name):
    device = estate.devices[name]
    before = device.logins
    with ThreadPoolExecutor(3) as pool:
        rets = pool.map(
            lambda number: estate.salt(name, "nodegrid.cli_shell", f"sleep 1; echo {number}"), range(3)
        )
    assert [ret.data[name][1]["output"] for ret in rets] == ["0\n", "1\n", "2\n"]
    assert device.logins - before == (3 if name == "forks" else 0), device.commands


def test_a_switch_that_salt_sends_to_a_proxy_is_kept_in_history(estate):
    for arguments in (["status"], ["off", "test=True"], ["off"], ["on"]):
        assert estate.salt("threads", "nodegrid.outlet", "ttyS1", *arguments).code == 0
    output = estate.master.salt_run_cli(timeout=120).run(
        "--out=json", "estate.history", "runner=nodegrid.outlet"
    )
    runs = json.loads(output.stdout)["results"].values()
    assert [(run["arguments"]["action"], run["changes"][0]["address"]) for run in runs] == [
        ("on", "nodegrid:threads:outlet:ttyS1"),
        ("off", "nodegrid:threads:outlet:ttyS1"),
    ]


def test_a_call_after_the_device_closed_the_connection(estate, emulator):
    emulator.disconnect(estate.devices["threads"])
    assert estate.salt("threads", "nodegrid.check_version", "5.8.2").data == {"threads": [True, "5.8.2"]}


@FORKS_ONLY_IN_LONG_RUNS
def test_highstate_plans_applies_and_then_changes_nothing(estate, name):
    device = estate.devices[name]
    tacacs = {
        "method": "tacacs+",
        "remote_server": "t",
        "tacacs_plus_secret": "tac-Secret-85",
        "status": "disabled",
    }
    estate.pillar[name]["nodegrid"] = {
        "licenses": [LICENCE],
        "settings": {
            CLOCK: {"zone": "cet"},
            "services": {"enable_docker": True},
            f"{ACCOUNTS}/bob": {"password": "b0b-Secret-63"},
            SERVERS: [tacacs],
            SNMP: [{"community": "snmp-Secret-74"}],
        },
    }
    estate.write_pillar()
    dry = estate.highstate(name, "test=True")
    assert (dry.settings["result"], device.settings[CLOCK]["zone"]) == (None, "utc")
    real = estate.highstate(name)
    assert (real.code, real.settings["changes"]) == (0, dry.settings["changes"])
    assert (device.settings[CLOCK]["zone"], list(device.items("/settings/license"))) == ("cet", [LICENCE])
    logins = device.logins
    again = estate.highstate(name)
    assert (again.code, [state["changes"] for state in again.states.values()]) == (0, [{}, {}])
    assert device.logins - logins == (name == "forks")


@FOR_BOTH_PROXIES
def test_a_password_edit_needs_no_refresh_and_no_restart(estate, name):
    device = estate.devices[name]
    estate.pillar[name]["proxy"].update(password=NEW_PASSWORD, previous={"password": PASSWORD})
    estate.write_pillar()
    assert estate.highstate(name).code == 0
    assert device.accepts("admin", NEW_PASSWORD)
    hostname = estate.salt(name, "nodegrid.cli", "hostname")
    assert (hostname.code, hostname.data[name]) == (0, [{"command": "hostname", "output": "nodegrid\n"}])
    assert estate.salt(name, "test.ping").data == {name: True}
    # A new fork has no login to keep, and tries the new password first.
    assert device.failed_logins == (name == "forks")


def test_states_in_an_sls_of_ones_own(estate):
    (estate.folder / "files/own.sls").write_text(
        "/settings/snmp/system:\n  nodegrid.managed:\n"
        "    - values: {syslocation: 'rack # 4', syscontact: 1.10}\n"
        f"{ACCOUNTS}/nobody:\n  nodegrid.absent: []\n"
    )
    run = estate.highstate("threads", "own")
    assert (run.code, [state["result"] for state in run.states.values()]) == (1, [False, True])
    assert "syscontact: got the number 1.1" in run.states["/settings/snmp/system"]["comment"]


def test_an_upgrade_from_the_file_server_moves_the_grain(estate):
    estate.devices["threads"].speed = 300
    (estate.folder / "files/Nodegrid_v6.0.1.iso").write_bytes(IMAGE_MAGIC + b"6.0.1")
    assert estate.salt("threads", "nodegrid.cp_file", "salt://Nodegrid_v6.0.1.iso", "/var/sw").code == 0
    arguments = ("image_location=local_system", "filename=Nodegrid_v6.0.1.iso", "wait_secs=0.2")
    assert estate.salt("threads", "nodegrid.software_upgrade", *arguments).data == {"threads": True}
    estate.devices["threads"].speed = 1
    assert estate.salt("nodegrid:version:6.0.1", "test.ping", options=["-G"]).data == {"threads": True}


def test_an_ordinary_minion_has_no_nodegrid_functions_and_an_empty_highstate(estate):
    assert "proxy minion" in estate.salt("host", "nodegrid.ping").data["host"]
    assert estate.highstate("host").code == 0


def test_validate_sees_an_edit_at_once_on_the_minion_and_on_the_master(estate):
    runner = estate.master.salt_run_cli(timeout=120)
    assert estate.salt("*", "estate.validate").code == 0
    assert runner.run("estate.validate").data["status"] == "ok"
    estate.pillar["host"] = {"nodegrid": {"setings": {}, "licenses": ["sdb://none/key"]}}
    estate.write_pillar()
    on_minion = estate.salt("host", "estate.validate")
    typo = "pillar nodegrid:setings: unknown key. Did you mean settings?"
    assert (on_minion.code, on_minion.data["host"]["errors"][0]) == (1, typo)
    assert "sdb profile none" in on_minion.data["host"]["errors"][1]
    on_master = runner.run("estate.validate")
    report = json.loads(on_master.stdout)
    assert (on_master.returncode, report["status"], report["failed"]) == (1, "failed", ["host"])
    assert report["results"]["host"]["errors"] == [typo]
    (estate.folder / "files/check.sls").write_text("check:\n  salt.runner:\n    - name: estate.validate\n")
    assert runner.run("state.orchestrate", "check").returncode == 1


def test_no_secret_is_in_any_log_or_job_cache(estate):
    """Last, so that it also covers what the tests above did."""
    estate.pillar["threads"]["proxy"].update(password="wrong-Secret-00", previous=None)
    estate.write_pillar()
    assert estate.highstate("threads").code == 1
    base = Path(estate.master.config["root_dir"]).parent
    logs = [file for file in base.rglob("*.log") if file.is_file()]
    jobs = [file for file in Path(estate.master.config["cachedir"], "jobs").rglob("*") if file.is_file()]
    eventually(lambda: any(b"refused the password" in file.read_bytes() for file in logs))
    assert sum(b"[DEBUG" in file.read_bytes() for file in logs) >= 4
    assert any(b"refused the password" in file.read_bytes() for file in jobs)
    proxies = [file for name in estate.devices for file in (base / name).rglob("*") if file.is_file()]
    for file in logs + jobs + proxies:
        assert b"-Secret-" not in file.read_bytes(), file
        assert LICENCE.encode() not in file.read_bytes(), file
