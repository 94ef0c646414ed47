"""
``estate.apply`` of a saved plan under faults, each at a point that a seed picks. One rerun must converge.

Every fault is tried with three seeds, or with those in ``ESTATE_FAULT_SEEDS=4,5,6``.
"""

import json
import os
import random
import subprocess
import threading
from contextlib import contextmanager

import psutil
import pytest

from estate_lab.systems import estate
from saltext_estate.core.output import change_log
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves import journal
from tests.support import eventually
from tests.system.conftest import Operator

pytestmark = [pytest.mark.system, pytest.mark.long, pytest.mark.timeout(900)]

SEEDS = os.environ.get("ESTATE_FAULT_SEEDS", "1,2,3").split(",")
PREFERENCES = "/settings/system_preferences"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with estate.running(tmp_path_factory.mktemp("faults"), print) as lab:
        short_timeouts = {"timeouts": {"api": 5}}
        lab.site.merge_pillar("rancher", {"rancher": short_timeouts})
        lab.rounds = 0
        yield lab


def change_every_system(lab):
    """Edit pillar so that every system has work to do. The first round also creates everything."""
    lab.rounds += 1
    for name in lab.devices:
        preferences = {"address_location": f"row {lab.rounds}"}
        lab.site.merge_pillar(name, {"nodegrid": {"settings": {PREFERENCES: preferences}}})
    config = lab.infralib.config
    config.write_text(
        config.read_text().replace(f"replicas: {lab.rounds + 1}", f"replicas: {lab.rounds + 2}")
    )
    node = f"new-{lab.rounds}"
    clusters = {"workers": {"nodes": {node: ["worker"]}}}
    lab.site.merge_pillar("rancher", {"proxmox_vm": {"vms": {node: {}}}, "rancher": {"clusters": clusters}})


@contextmanager
def runner_killed(lab, runner, rng):
    stage_processes = psutil.Process(runner.pid).children()
    runner.kill()
    yield
    eventually(lambda: not any(map(is_alive, stage_processes)), seconds=10)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:  # it ended between the two calls
        return False


@contextmanager
def master_restarted(lab, runner, rng):
    lab.site.restart("master")
    yield


@contextmanager
def minion_dropped(lab, runner, rng):
    lab.site.stop(estate.MINION)
    yield
    lab.site.start_stopped(estate.MINION)


@contextmanager
def device_dropped(lab, runner, rng):
    names = rng.sample(sorted(lab.devices), 2)
    for name in names:
        lab.power(name, False)
    yield
    for name in names:
        lab.power(name, True)


@contextmanager
def cloud_dropped(lab, runner, rng):
    """Take two APIs offline for 8 to 20 s. If they stayed offline, their clients would retry for minutes."""
    servers = [lab.servers["aws"], lab.servers[rng.choice(["proxmox", "rancher"])]]
    for server in servers:
        server.go_offline()
    outage = threading.Timer(rng.uniform(8, 20), lambda: [server.go_online() for server in servers])
    outage.start()
    yield
    outage.join(30)


# The number of progress lines that each stage is sure to print.
MIN_PROGRESS_LINES = {"consoles": 3, "cloud": 6, "rancher": 10}
# The stages during which each fault may be injected.
STAGES_BY_FAULT = {
    runner_killed: list(MIN_PROGRESS_LINES),
    master_restarted: list(MIN_PROGRESS_LINES),
    minion_dropped: ["cloud", "rancher"],
    device_dropped: ["consoles"],
    cloud_dropped: ["cloud"],
}


def stored_files(lab):
    """Yield the name and content of the pack's files on the daemons and in the bucket, except drafts."""
    for path in (lab.site.root / "daemons").glob("*/**/estate/**/[!.]*.json*"):
        if path.parent.name == "history" and path.suffix == ".jsonl":
            yield path, {"changes": change_log.read(path)}
        elif "files" not in path.parts:
            is_journal = path.suffix == ".jsonl"
            yield path, journal.read_entries(path)[0] if is_journal else json.loads(path.read_bytes())
    s3 = lab.infralib.aws.client("s3")
    for bucket in (entry["Name"] for entry in s3.list_buckets()["Buckets"]):
        for key in (entry["Key"] for entry in s3.list_objects_v2(Bucket=bucket).get("Contents", ())):
            if key.endswith((".tfstate", "lock.json")):
                yield key, json.load(s3.get_object(Bucket=bucket, Key=key)["Body"])


@pytest.mark.parametrize("fault", STAGES_BY_FAULT)
@pytest.mark.parametrize("seed", SEEDS)
def test_one_rerun_converges_after_a_fault(lab, seed, fault):
    rng = random.Random(f"{seed} {fault.__name__}")
    site = lab.site
    stage = rng.choice(STAGES_BY_FAULT[fault])
    change_every_system(lab)
    plan_argument = f"plan={site.root}/plan.json"
    plan = Operator(site).runner("estate.plan", f"save={site.root}/plan.json")
    assert plan.code == 3, [row["comment"] for row in plan.results.values()]
    argv = ["salt-run", "estate.apply", plan_argument, "--out=json", "-lquiet"]
    with (
        (site.root / "faulted.json").open("w+") as output,
        subprocess.Popen(argv, env=site.env, stdout=output, stderr=subprocess.PIPE, text=True) as runner,
    ):
        try:
            stage_lines = (line for line in runner.stderr if line.startswith(f"[{stage}]"))
            lines_before_fault = [next(stage_lines) for _ in range(rng.randint(1, MIN_PROGRESS_LINES[stage]))]
            Deadline(rng.uniform(0, 0.5)).sleep()
            assert runner.poll() is None, "the run was over before the fault"
            with fault(lab, runner, rng):
                print("The fault came after", lines_before_fault[-1], end="")
                for line in runner.stderr:
                    print(line, end="")
                runner.wait(60)
        finally:
            runner.kill()
        output.seek(0)
        # Salt itself loses the report of a runner that ends while the master is away.
        if fault is not runner_killed and (fault is not master_restarted or output.read(1) == "{"):
            output.seek(0)
            report = json.load(output)
            print(report["summary"])
            assert (report["status"], runner.returncode) in [("failed", 1), ("ok", 0)]
            assert "Traceback" not in json.dumps(report)
    assert all(isinstance(content, dict) for _, content in stored_files(lab))

    accepted_keys = site.root / "daemons/master/pki/minions"
    site.wait_for([path.name for path in accepted_keys.iterdir()])
    rerun = Operator(site).runner("estate.apply", plan_argument)
    assert (rerun.code, rerun.status) == (0, "ok"), [row["comment"] for row in rerun.results.values()]

    node_count = len(estate.NODES) + lab.rounds
    locations = {device.settings[PREFERENCES]["address_location"] for device in lab.devices.values()}
    assert locations == {f"row {lab.rounds}"}
    assert len(lab.infralib.resources("web")) == lab.rounds + 2
    assert sum(not vm.config.get("template") for vm in lab.rancher.proxmox.vms.values()) == node_count
    assert len(lab.rancher.rancher.machines) == node_count
    stored_contents = dict(stored_files(lab))
    assert {".jsonl", ".json", ".tfstate"} == {f".{str(name).rpartition('.')[2]}" for name in stored_contents}


def test_nothing_is_left_to_do_after_all_faults(lab):
    plan = Operator(lab.site).runner("estate.plan")
    assert (plan.code, plan.summary) == (0, "nothing to change on 5 hosts")
