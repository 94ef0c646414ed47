"""
``estate.apply`` under faults, each at a point that a seed picks. One rerun must converge.

``make test-long`` tries two more seeds, or those in ``ESTATE_FAULT_SEEDS=4,5,6``.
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
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves import journal
from tests.support import eventually
from tests.system.conftest import Operator

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]

MORE_SEEDS = os.environ.get("ESTATE_FAULT_SEEDS", "2,3").split(",")
SEEDS = ["1", *(pytest.param(seed, marks=pytest.mark.long) for seed in MORE_SEEDS)]
PREFERENCES = "/settings/system_preferences"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with estate.running(tmp_path_factory.mktemp("faults"), print) as running:
        patience = {"timeouts": {"api": 5}}
        running.site.merge_pillar("rancher", {"rancher": patience})
        running.rounds = 0
        yield running


def edit(lab):
    """Work for every system. The first round also builds all from nothing."""
    lab.rounds += 1
    for name in lab.devices:
        wanted = {"address_location": f"row {lab.rounds}"}
        lab.site.merge_pillar(name, {"nodegrid": {"settings": {PREFERENCES: wanted}}})
    config = lab.infralib.config
    config.write_text(
        config.read_text().replace(f"replicas: {lab.rounds + 1}", f"replicas: {lab.rounds + 2}")
    )
    node = f"new-{lab.rounds}"
    clusters = {"workers": {"nodes": {node: ["worker"]}}}
    lab.site.merge_pillar("rancher", {"proxmox_vm": {"vms": {node: {}}}, "rancher": {"clusters": clusters}})


@contextmanager
def runner_killed(lab, runner, chance):
    stages = psutil.Process(runner.pid).children()
    runner.kill()
    yield
    eventually(lambda: not any(map(alive, stages)), seconds=10)


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:  # it ended between the two questions
        return False


@contextmanager
def master_restarted(lab, runner, chance):
    lab.site.restart("master")
    yield


@contextmanager
def minion_dropped(lab, runner, chance):
    lab.site.stop(estate.MINION)
    yield
    lab.site.start_stopped(estate.MINION)


@contextmanager
def device_dropped(lab, runner, chance):
    names = chance.sample_value(sorted(lab.devices), 2)
    for name in names:
        lab.power(name, False)
    yield
    for name in names:
        lab.power(name, True)


@contextmanager
def cloud_dropped(lab, runner, chance):
    """They come back after a while, or their clients would try for minutes."""
    cables = [lab.servers["aws"], lab.servers[chance.choice(["proxmox", "rancher"])]]
    for cable in cables:
        cable.go_offline()
    outage = threading.Timer(chance.uniform(8, 20), lambda: [cable.go_online() for cable in cables])
    outage.start()
    yield
    outage.join(30)


# How many lines of progress each stage surely tells, and by which stages each fault may be timed.
LINES = {"consoles": 3, "cloud": 6, "rancher": 10}
FAULTS = {
    runner_killed: list(LINES),
    master_restarted: list(LINES),
    minion_dropped: ["cloud", "rancher"],
    device_dropped: ["consoles"],
    cloud_dropped: ["cloud"],
}


def stored_files(lab):
    """The pack's own, on every daemon and in the bucket. A draft's name starts with a dot."""
    for path in (lab.site.root / "daemons").glob("*/**/estate/**/[!.]*.json*"):
        if "files" not in path.parts:
            yield (
                path,
                journal.read_entries(path)[0] if path.suffix == ".jsonl" else json.loads(path.read_bytes()),
            )
    s3 = lab.infralib.aws.client("s3")
    for bucket in (one["Name"] for one in s3.list_buckets()["Buckets"]):
        for key in (one["Key"] for one in s3.list_objects_v2(Bucket=bucket).get("Contents", ())):
            if key.endswith((".tfstate", "lock.json")):
                yield key, json.load(s3.get_object(Bucket=bucket, Key=key)["Body"])


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("seed", SEEDS)
def test_one_rerun_converges_after_a_fault(lab, seed, fault):
    chance, site = random.Random(f"{seed} {fault.__name__}"), lab.site
    stage = chance.choice(FAULTS[fault])
    edit(lab)
    argv = ["salt-run", "estate.apply", "--out=json", "-lquiet"]
    with (
        (site.root / "faulted.json").open("w+") as output,
        subprocess.Popen(argv, env=site.env, stdout=output, stderr=subprocess.PIPE, text=True) as runner,
    ):
        try:
            own = (line for line in runner.stderr if line.startswith(f"[{stage}]"))
            told = [next(own) for _ in range(chance.randint(1, LINES[stage]))]
            Deadline(chance.uniform(0, 0.5)).sleep()
            assert runner.poll() is None, "the run was over before the fault"
            with fault(lab, runner, chance):
                print("The fault came after", told[-1], end="")
                for line in runner.stderr:
                    print(line, end="")
                runner.wait(60)
        finally:
            runner.kill()
        output.seek(0)
        # Salt itself loses the report of a runner that ends while the master is away.
        if fault is not runner_killed and (fault is not master_restarted or output.read(1) == "{"):
            output.seek(0)
            print((broken := json.load(output))["summary"])
            assert (broken["status"], runner.returncode) in [("failed", 1), ("ok", 0)]
            assert "Traceback" not in json.dumps(broken)
    assert all(isinstance(content, dict) for _, content in stored_files(lab))

    accepted = site.root / "daemons/master/pki/minions"
    site.wait_for([path.name for path in accepted.iterdir()])
    rerun = Operator(site).runner("estate.apply")
    assert (rerun.code, rerun.status) == (0, "ok"), [one["comment"] for one in rerun.results.values()]

    nodes = len(estate.NODES) + lab.rounds
    locations = {one.settings[PREFERENCES]["address_location"] for one in lab.devices.values()}
    assert locations == {f"row {lab.rounds}"}
    assert len(lab.infralib.resources("web")) == lab.rounds + 2
    assert sum(not vm.config.get("template") for vm in lab.rancher.proxmox.vms.values()) == nodes
    assert len(lab.rancher.rancher.machines) == nodes
    stored = dict(stored_files(lab))
    assert {".jsonl", ".json", ".tfstate"} == {f".{str(name).rpartition('.')[2]}" for name in stored}


def test_nothing_is_left_to_do_after_all_faults(lab):
    plan = Operator(lab.site).runner("estate.plan")
    assert (plan.code, plan.summary) == (0, "nothing to change on 5 hosts")
