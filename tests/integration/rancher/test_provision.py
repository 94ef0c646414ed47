"""``rancher.provision`` on a real master at debug level, whose nodes' minions start with their VMs."""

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

pytestmark = [pytest.mark.timeout(600), pytest.mark.xdist_group("rancher")]

ACCEPTING = ("rancher.provision", "accept_keys=True")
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
def op(estate):
    return Operator(estate.site)


@contextmanager
def killed(estate, *arguments):
    """Yields a function that returns the progress so far."""
    log = estate.site.root / "progress"
    with (
        log.open("w") as file,
        subprocess.Popen(["salt-run", *arguments], env=estate.site.env, stdout=file, stderr=file) as runner,
    ):
        yield log.read_text
        runner.kill()


def kill_jobs(op, minion):
    for job in op.call(minion, "saltutil.running").data:
        os.kill(job["pid"], signal.SIGKILL)


def vms(estate):
    return sorted(str(vm.name) for vm in estate.proxmox.vms.values() if vm.name != "debian")


def test_a_dry_run_makes_nothing(estate, op):
    estate.declare(nodes={"node-3": {"roles": ["worker"], "labels": {INGRESS: ""}}})
    ret = op.runner("rancher.provision", "test=True")
    assert ret.results["node-3"]["changes"][f"label {INGRESS}"] == {"old": None, "new": ""}
    assert (ret.code, {row["status"] for row in ret.results.values()}) == (3, {"would change"})
    assert {request.method for request in (*estate.rancher.requests, *estate.proxmox.requests)} == {"GET"}


def test_a_run_that_is_killed_at_each_stage_finishes_with_no_duplicates(estate, op):
    rancher, proxmox = estate.rancher, estate.proxmox
    before = len(proxmox.vms)
    proxmox.hold_clones.set()
    with killed(estate, *ACCEPTING):
        eventually(lambda: len(proxmox.vms) > before, 120)
        kill_jobs(op, MANAGER)
    proxmox.hold_clones.clear()

    with killed(estate, "rancher.provision") as progress:
        eventually(lambda: all(f"salt-key -a {name}" in progress() for name in NODES), 180)
    honest = proxmox.read_guest_file
    proxmox.read_guest_file = lambda name, path: honest("node-1", path)
    with killed(estate, *ACCEPTING) as progress:
        eventually(lambda: progress().count("NOT the one in its VM") == 2, 120)
    assert estate.site.run("salt-key", "--list=pre", "--out=txt").stdout.count("node-") == 2
    proxmox.read_guest_file = honest

    rancher.gate.close(after=1)
    with killed(estate, *ACCEPTING):
        assert rancher.gate.reached.wait(180)
        for name in NODES:
            kill_jobs(op, name)
    rancher.gate.open()

    ret = op.runner("rancher.provision")
    assert ret.code == 0, ret
    assert [row["nodeName"] for row in rancher.nodes if INGRESS in row["labels"]] == ["node-3"]
    assert (vms(estate), len(proxmox.vms), len(rancher.machines)) == (list(NODES), before + 3, 3)
    assert (len(rancher.tokens), len(rancher.registration_tokens), rancher.clusters["workers"]["state"]) == (
        1,
        1,
        "active",
    )


def test_a_second_run_and_a_highstate_change_nothing(estate, op):
    seen = len(estate.rancher.requests), len(estate.proxmox.requests)
    ret, highstate = op.runner("rancher.provision"), op.apply(MANAGER)
    assert (ret.code, {row["status"] for row in ret.results.values()}) == (0, {"unchanged"})
    assert (highstate.failures, highstate.changes, "rancher-kubeconfig-workers" in highstate.states) == (
        "",
        {},
        True,
    )
    later = (*estate.rancher.requests[seen[0] :], *estate.proxmox.requests[seen[1] :])
    assert {request.method for request in later} == {"GET"}


def test_highstate_makes_an_edit(estate, op):
    estate.declare(description="Edited", nodes={"node-2": {"roles": ["worker"], "labels": {"tier": "db"}}})
    assert set(op.converge(MANAGER)) == {"rancher-cluster-workers", "rancher-node-workers/node-2"}


def test_a_dry_run_shows_the_changes_of_a_node_whose_vm_changes_too(estate, op):
    estate.declare(nodes={"node-2": {"roles": ["worker"], "taints": ["a=b:NoExecute"]}})
    estate.site.merge_pillar("rancher", {"proxmox_vm": {"vms": {"node-2": {"tags": ["db"]}}}})
    changes = op.runner("rancher.provision", "test=True").results["node-2"]["changes"]
    assert {"VM tags", "taint a:NoExecute"} <= set(changes)


def test_a_plan_masks_the_secrets_in_the_settings(estate, op):
    proxy = {"name": "HTTPS_PROXY", "value": f"http://me:{PROXY_PASSWORD}@proxy.example:3128"}
    config = {"machineGlobalConfig": {"etcd-s3-secret-key": S3_KEY}}
    estate.declare(settings={"agentEnvVars": [proxy], "rkeConfig": config})
    saved = estate.site.root / "plan.json"
    shown = estate.site.run("salt-run", "estate.plan", f"save={saved}").stdout + saved.read_text()
    assert "etcd-s3-secret-key" in shown
    assert "hush" not in shown


def test_rke1_nodes_need_docker(estate, op):
    name, pillar = (
        "old-1",
        {"type": "rke1", "network_plugin": "canal", "nodes": {"old-1": ["etcd", "controlplane", "worker"]}},
    )
    folder = estate.site.root / "nodes" / name
    estate.site.start_local_minion(name, env=node_host.environment(folder))
    write_yaml(
        estate.site.pillar / "rancher.sls",
        {"rancher": {**estate.rancher.settings, "clusters": {"old": pillar}}},
    )
    node_host.stop_docker(folder)
    assert "Docker does not answer" in op.runner("rancher.provision").results[name]["comment"]
    (folder / "docker/stopped").unlink()
    assert (op.runner("rancher.provision").code, estate.rancher.clusters["old"]["state"]) == (0, "active")
    assert len(node_host.containers(folder)) == 1


def test_no_secret_has_reached_a_node_a_log_or_the_job_cache(estate):
    daemons = estate.site.root / "daemons"
    text = b"".join(
        path.read_bytes() for path in (*daemons.rglob("jobs/**/*.p"), *daemons.glob("*/var/log/salt/*"))
    )
    text += "".join(
        line for folder in (estate.site.root / "nodes").iterdir() for line in node_host.command_lines(folder)
    ).encode()
    assert b"sealed1." in text
    assert b"--controlplane" in text
    hidden = [*estate.rancher.secrets(), estate.proxmox.settings["token_secret"], S3_KEY, PROXY_PASSWORD]
    assert [word for word in hidden if word.encode() in text] == []
