"""``salt-run estate.validate`` checks a minion's pillar against that of the others."""

from pathlib import Path

import pytest
import salt.loader


def test_the_vm_of_a_node_that_an_untargeted_minion_declares_is_an_error(fleet):
    nodes = {"node-1": ["etcd", "controlplane", "worker"]}
    fleet.pillar["infra"] = {"rancher": {"clusters": {"workers": {"nodes": nodes}}}}
    access = {"url": "https://pve.example:8006", "token_id": "salt@pve!estate", "token_secret": "hush"}
    vms = {"vms": {"node-1": {"ensure": "absent"}}, "allow_delete": ["node-1"]}
    fleet.pillar["pve"] = {"proxmox_vm": access | vms}
    fleet.config["sock_dir"] = "s"  # a socket's path must be short
    fleet.write()
    accepted = Path(fleet.opts()["pki_dir"], "minions")
    accepted.mkdir(parents=True, exist_ok=True)
    (accepted / "infra").touch()

    report = salt.loader.runner(fleet.opts())["estate.validate"]("pve")
    assert (report["status"], report["failed"]) == ("failed", ["pve"])
    (error,) = report["results"]["pve"]["errors"]
    assert "rancher:clusters:workers:nodes:node-1 of infra still declares it" in error

    nodes["node-2"] = nodes.pop("node-1")
    fleet.write()
    assert salt.loader.runner(fleet.opts())["estate.validate"]("pve")["status"] == "ok"


@pytest.mark.parametrize(
    ("system", "key", "settings"),
    [
        ("nodegrid", "fleet", {"concurrency": 8}),
        ("deployd", "rollout", {"waves": ["env-*"]}),
        ("k8s_bringup", "run", {"controller": "controller-0", "waves": ["worker-*"]}),
        ("k8s_bringup", "run", {"controllers": ["controller-0", "controller-1", "controller-2"]}),
    ],
)
def test_the_runners_settings_are_checked_too(fleet, system, key, settings):
    def list_errors(runner_settings):
        fleet.pillar["master"] = {system: {key: runner_settings}}
        fleet.write()
        results = salt.loader.runner(fleet.opts())["estate.validate"]()["results"]
        return [error for result in results.values() for error in result["errors"]]

    fleet.add("con-1")
    assert list_errors(settings) == []
    assert f"{system}:{key}:typo: unknown key" in str(list_errors(settings | {"typo": 1}))
