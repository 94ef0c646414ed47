"""What an unchanged highstate asks of Rancher and Proxmox, and how it grows with the clusters."""

from __future__ import annotations

import json
import os
import statistics
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from benchmarks.measure import report
from estate_lab.rancher import node_host
from estate_lab.site import write_yaml
from estate_lab.systems import rancher as lab
from saltext_estate.core.plan.edits import Edits
from saltext_estate.rancher import clusters, nodes
from saltext_estate.rancher.manager import Manager

_MOST_PER_CLUSTER, _MOST_PER_VM = 12, 3


class _Figures(NamedTuple):
    milliseconds: float
    to_rancher: int
    to_proxmox: int
    connections: int


def _pillar(estate: lab.RancherLab, number: int) -> dict[str, Any]:
    """Each cluster has one node, with a VM and a kubeconfig."""
    declared = {
        f"cluster-{at}": {
            "kubernetes_version": "v1.32.7+rke2r1",
            "kubeconfig": str(estate.site.root / f"kubeconfigs/{at}.yaml"),
            "nodes": {f"node-{at}": ["etcd", "controlplane", "worker"]},
        }
        for at in range(number)
    }
    vms = {f"node-{at}": {"template": "debian", "cores": 2} for at in range(number)}
    return {
        "rancher": {**estate.rancher.settings, "clusters": declared},
        "proxmox_vm": {**estate.proxmox.settings, "vms": vms},
    }


def _register(estate: lab.RancherLab, pillar: dict[str, Any]) -> None:
    """In this process, as each node in turn."""
    for name, one in pillar["rancher"]["clusters"].items():
        (own,) = one["nodes"]
        manager = Manager(pillar, {"id": own, "cachedir": estate.site.root / "nodes" / own}, {}, {})
        with mock.patch.dict(os.environ, node_host.environment(estate.site.root / "nodes" / own)):
            clusters.ensure_present(manager, name, Edits(test=False))
            nodes.ensure_registered(manager, name, own, Edits(test=False))


def _highstate(estate: lab.RancherLab) -> tuple[_Figures, bool]:
    def counts() -> list[int]:
        servers = (estate.rancher, estate.proxmox)
        return [
            len(estate.rancher.requests),
            len(estate.proxmox.requests),
            sum(one.connections for one in servers),
        ]

    before, done = counts(), estate.site.run("salt", lab.MANAGER, "state.apply", "--out=json", timeout=1800)
    if done.returncode:
        raise RuntimeError(done.stdout[-3000:])
    states = json.loads(done.stdout)[lab.MANAGER].values()
    used = [new - old for old, new in zip(before, counts(), strict=True)]
    return _Figures(sum(one["duration"] for one in states), *used), any(one["changes"] for one in states)


def _unchanged(estate: lab.RancherLab, number: int) -> _Figures:
    write_yaml(estate.site.pillar / "rancher.sls", pillar := _pillar(estate, number))
    _register(estate, pillar)
    _highstate(estate)
    runs = [_highstate(estate) for _ in range(3)]
    if any(changed for _, changed in runs):
        raise RuntimeError("A second highstate has changed something.")
    return runs[0][0]._replace(milliseconds=statistics.median(one.milliseconds for one, _ in runs))


def run(folder: Path) -> None:
    with lab.running(folder, lambda line: None) as estate:
        estate.proxmox.on_start, estate.proxmox.name_delay_seconds = lambda name: None, 0
        few, many = _unchanged(estate, 10), _unchanged(estate, 100)
    for what, small, large, most in (
        ("Rancher, for each cluster", few.to_rancher, many.to_rancher, _MOST_PER_CLUSTER),
        ("Proxmox, for each VM", few.to_proxmox, many.to_proxmox, _MOST_PER_VM),
    ):
        figures = f"{small / 10:.1f} of 10, {large / 100:.1f} of 100"
        report(f"Requests to {what}", figures, f"at most {most}", max(small / 10, large / 100) <= most)
    report("Connections for 100 clusters and VMs", str(many.connections), "2", many.connections <= 2)
    ratio = many.milliseconds / few.milliseconds
    figures = f"{many.milliseconds:.0f} ms against {few.milliseconds:.0f} ms: {ratio:.1f}x"
    report("The states of 100 clusters, against 10", figures, "at most 12x", ratio <= 12)
