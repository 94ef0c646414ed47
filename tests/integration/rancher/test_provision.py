"""
``rancher.provision`` on a real master that logs at debug level. Each node's minion starts with its VM.

The tests share one lab, and depend on running in order.
"""

import os
import signal
import subprocess
from contextlib import contextmanager

import pytest

from estate_lab.rancher import node_host
from estate_lab.site import write_yaml
from estate_lab.systems import rancher as lab
from estate_lab.systems.rancher import MANAGER, NODES
from tests.support import eventually
from tests.system.conftest import Operator

pytestmark = [pytest.mark.system, pytest.mark.timeout(600), pytest.mark.xdist_group("rancher")]

PROVISION_ACCEPTING_KEYS = ("rancher.provision", "accept_keys=True")
INGRESS = "node-role.kubernetes.io/ingress"
S3_KEY = "hush-s3-key"
PROXY_PASSWORD = "hush/proxy"


@pytest.fixture(scope="module")
def estate(tmp_path_factory):
    with lab.running(
        tmp_path_factory.mktemp("rancher"), print, options={"log_level_logfile": "debug"}
    ) as running:
        yield running


@pytest.fixture(scope="module")
def operator(estate):
    return Operator(estate.site)


@pytest.fixture(scope="module")
def provisioned(operator):
    """Provision the cluster, whether or not the long test has run."""
    ret = operator.runner(*PROVISION_ACCEPTING_KEYS)
    assert ret.code == 0, ret


@contextmanager
def run_until_killed(estate, *arguments):
    """Start a runner, and kill it when the block ends. Yield a function that returns its output so far."""
    log = estate.site.root / "progress"
    with (
        log.open("w") as file,
        subprocess.Popen(["salt-run", *arguments], env=estate.site.env, stdout=file, stderr=file) as runner,
    ):
        yield log.read_text
        runner.kill()


def kill_jobs(operator, minion):
    for job in operator.call(minion, "saltutil.running").data:
        os.kill(job["pid"], signal.SIGKILL)


@contextmanager
def assert_only_reads(estate):
    """Check that the block sends requests to Rancher or Proxmox, and that all of them are GETs."""
    rancher_count = len(estate.rancher.requests)
    proxmox_count = len(estate.proxmox.requests)
    yield
    requests = (*estate.rancher.requests[rancher_count:], *estate.proxmox.requests[proxmox_count:])
    assert {request.method for request in requests} == {"GET"}


def vm_names(estate):
    return sorted(str(vm.name) for vm in estate.proxmox.vms.values() if vm.name != "debian")


def test_a_dry_run_makes_nothing(estate, operator):
    estate.declare(nodes={"node-3": {"roles": ["worker"], "labels": {INGRESS: ""}}})
    ret = operator.runner("rancher.provision", "test=True")
    assert ret.results["node-3"]["changes"][f"label {INGRESS}"] == {"old": None, "new": ""}
    assert (ret.code, {row["status"] for row in ret.results.values()}) == (3, {"would change"})
    assert {request.method for request in (*estate.rancher.requests, *estate.proxmox.requests)} == {"GET"}


@pytest.mark.long
def test_a_run_that_is_killed_at_each_stage_finishes_with_no_duplicates(estate, operator):
    estate.declare(nodes={"node-3": {"roles": ["worker"], "labels": {INGRESS: ""}}})
    rancher = estate.rancher
    proxmox = estate.proxmox
    before = len(proxmox.vms)
    proxmox.hold_clones.set()
    with run_until_killed(estate, *PROVISION_ACCEPTING_KEYS):
        eventually(lambda: len(proxmox.vms) > before, 120)
        kill_jobs(operator, MANAGER)
    proxmox.hold_clones.clear()

    with run_until_killed(estate, "rancher.provision") as progress:
        eventually(lambda: all(f"salt-key -a {name}" in progress() for name in NODES), 180)
    read_real_file = proxmox.read_guest_file
    proxmox.read_guest_file = lambda name, path: read_real_file("node-1", path)
    with run_until_killed(estate, *PROVISION_ACCEPTING_KEYS) as progress:
        eventually(lambda: progress().count("NOT the one in its VM") == 2, 120)
    assert estate.site.run("salt-key", "--list=pre", "--out=txt").stdout.count("node-") == 2
    proxmox.read_guest_file = read_real_file

    rancher.gate.close(after=1)
    with run_until_killed(estate, *PROVISION_ACCEPTING_KEYS):
        assert rancher.gate.reached.wait(180)
        for name in NODES:
            kill_jobs(operator, name)
    rancher.gate.open()

    ret = operator.runner("rancher.provision")
    assert ret.code == 0, ret
    assert [row["nodeName"] for row in rancher.nodes if INGRESS in row["labels"]] == ["node-3"]
    assert (vm_names(estate), len(proxmox.vms), len(rancher.machines)) == (list(NODES), before + 3, 3)
    assert (len(rancher.tokens), len(rancher.registration_tokens)) == (1, 1)
    assert rancher.clusters["workers"]["state"] == "active"


def test_a_second_run_changes_nothing(estate, operator, provisioned):
    with assert_only_reads(estate):
        ret = operator.runner("rancher.provision")
    assert (ret.code, {row["status"] for row in ret.results.values()}) == (0, {"unchanged"})


def test_highstate_makes_an_edit_and_then_changes_nothing(estate, operator, provisioned):
    estate.declare(description="Edited", nodes={"node-2": {"roles": ["worker"], "labels": {"tier": "db"}}})
    edited_states = {"rancher-cluster-workers", "rancher-node-workers/node-2"}
    with assert_only_reads(estate):
        dry_run = operator.apply(MANAGER, "test=True")
    assert dry_run.failures == ""
    assert {name for name, state in dry_run.states.items() if state["result"] is None} == edited_states

    real_run = operator.apply(MANAGER)
    assert (real_run.code, real_run.failures, set(real_run.changes)) == (0, "", edited_states)

    with assert_only_reads(estate):
        rerun = operator.apply(MANAGER)
    assert (rerun.code, rerun.failures, rerun.changes) == (0, "", {})
    assert "rancher-kubeconfig-workers" in rerun.states


def test_a_dry_run_shows_the_changes_of_a_node_whose_vm_changes_too(estate, operator, provisioned):
    estate.declare(nodes={"node-2": {"roles": ["worker"], "taints": ["a=b:NoExecute"]}})
    estate.site.merge_pillar("rancher", {"proxmox_vm": {"vms": {"node-2": {"tags": ["db"]}}}})
    changes = operator.runner("rancher.provision", "test=True").results["node-2"]["changes"]
    assert {"VM tags", "taint a:NoExecute"} <= set(changes)


def test_a_plan_masks_the_secrets_in_the_settings(estate, operator, provisioned):
    proxy = {"name": "HTTPS_PROXY", "value": f"http://me:{PROXY_PASSWORD}@proxy.example:3128"}
    config = {"machineGlobalConfig": {"etcd-s3-secret-key": S3_KEY}}
    estate.declare(settings={"agentEnvVars": [proxy], "rkeConfig": config})
    saved = estate.site.root / "plan.json"
    output = estate.site.run("salt-run", "estate.plan", f"save={saved}").stdout + saved.read_text()
    assert "etcd-s3-secret-key" in output
    assert "hush" not in output


def test_a_vm_that_was_stopped_comes_back_with_its_minion(estate, operator, provisioned):
    vm = estate.proxmox.vms_named("node-3")[0]
    for started in (False, True):
        estate.site.merge_pillar("rancher", {"proxmox_vm": {"vms": {"node-3": {"started": started}}}})
        assert estate.site.run("salt", MANAGER, "proxmox_vm.converge", "names=node-3").returncode == 0
        assert vm.status == ("running" if started else "stopped")
    estate.site.wait_for(["node-3"])


def test_existing_vms_are_adopted_renamed_and_migrated_through_saved_plans(estate, operator, provisioned):
    site = estate.site
    vm = estate.proxmox.add_vm(500, "db", memory="4096")

    def plan_and_apply():
        plan_file = site.root / "vms.json"
        plan = site.run("salt-run", "estate.plan", "target=proxmox_vm:d*", f"save={plan_file}")
        assert plan.returncode == 3, plan.stdout
        applied = site.run("salt-run", "estate.apply", f"plan={plan_file}")
        assert applied.returncode == 0, applied.stdout
        assert site.run("salt-run", "estate.plan", "target=proxmox_vm:d*").returncode == 0
        return plan.stdout

    assert operator.runner("proxmox_vm.adopt", MANAGER, str(site.pillar / "adopted.sls")).code == 0
    site.assign_pillar(MANAGER, "rancher", "adopted")
    assert "1 to import" in plan_and_apply()
    keys = {
        "renamed_from": "db",
        "node": "pve2",
        "started": False,
        "cores": None,
        "memory": None,
        "agent": None,
    }
    write_yaml(site.pillar / "adopted.sls", {"proxmox_vm": {"vms": {"database": keys}}})
    assert "to delete" not in plan_and_apply().replace("0 to delete", "")
    assert (vm.name, vm.node, vm.config["memory"]) == ("database", "pve2", "4096")
    write_yaml(site.pillar / "adopted.sls", {})


def test_rke1_nodes_need_docker(estate, operator):
    name = "old-1"
    pillar = {
        "type": "rke1",
        "network_plugin": "canal",
        "nodes": {"old-1": ["etcd", "controlplane", "worker"]},
    }
    folder = estate.site.root / "nodes" / name
    estate.site.start_local_minion(name, env=node_host.environment(folder))
    write_yaml(
        estate.site.pillar / "rancher.sls",
        {"rancher": {**estate.rancher.settings, "clusters": {"old": pillar}}},
    )
    node_host.stop_docker(folder)
    assert "Docker does not answer" in operator.runner("rancher.provision").results[name]["comment"]
    (folder / "docker/stopped").unlink()
    assert (operator.runner("rancher.provision").code, estate.rancher.clusters["old"]["state"]) == (
        0,
        "active",
    )
    assert len(node_host.containers(folder)) == 1


def test_no_secret_has_reached_a_node_a_log_or_the_job_cache(estate, provisioned):
    daemons = estate.site.root / "daemons"
    text = b"".join(
        path.read_bytes() for path in (*daemons.rglob("jobs/**/*.p"), *daemons.glob("*/var/log/salt/*"))
    )
    text += "".join(
        line for folder in (estate.site.root / "nodes").iterdir() for line in node_host.command_lines(folder)
    ).encode()
    assert b"sealed1." in text
    assert b"--controlplane" in text
    secrets = [*estate.rancher.secrets(), estate.proxmox.settings["token_secret"], S3_KEY, PROXY_PASSWORD]
    assert [secret for secret in secrets if secret.encode() in text] == []
