"""Counts the requests of an unchanged highstate to Rancher and Proxmox, and times it as clusters grow."""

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
from estate_lab.systems import rancher as rancher_lab
from estate_lab.systems.rancher import MANAGER, RancherLab
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.rancher import clusters, nodes
from saltext_estate.rancher.manager import Manager

_MAX_REQUESTS_PER_CLUSTER = 12
_MAX_REQUESTS_PER_VM = 3


class _HighstateCost(NamedTuple):
    milliseconds: float
    rancher_requests: int
    proxmox_requests: int
    connections: int


def _build_pillar(lab: RancherLab, cluster_count: int) -> dict[str, Any]:
    """Return pillar in which each cluster has one node, that node's VM and a kubeconfig."""
    cluster_settings = {
        f"cluster-{index}": {
            "kubernetes_version": "v1.32.7+rke2r1",
            "kubeconfig": str(lab.site.root / f"kubeconfigs/{index}.yaml"),
            "nodes": {f"node-{index}": ["etcd", "controlplane", "worker"]},
        }
        for index in range(cluster_count)
    }
    vms = {f"node-{index}": {"template": "debian", "cores": 2} for index in range(cluster_count)}
    return {
        "rancher": {**lab.rancher.settings, "clusters": cluster_settings},
        "proxmox_vm": {**lab.proxmox.settings, "vms": vms},
    }


def _register_nodes(lab: RancherLab, pillar: dict[str, Any]) -> None:
    """Create each cluster and register its node. This process plays each node, so no minion is needed."""
    for cluster_name, cluster in pillar["rancher"]["clusters"].items():
        (node_id,) = cluster["nodes"]
        node_dir = lab.site.root / "nodes" / node_id
        manager = Manager(pillar, {"id": node_id, "cachedir": node_dir, "pki_dir": node_dir}, {}, {})
        recorder = Recorder("rancher", cluster_name, dry_run=False)
        with mock.patch.dict(os.environ, node_host.environment(node_dir)):
            clusters.ensure_present(manager, cluster_name, recorder)
            nodes.ensure_registered(manager, cluster_name, node_id, recorder)


def _run_highstate(lab: RancherLab) -> tuple[_HighstateCost, bool]:
    """Run a highstate on the managing minion. Return its cost, and whether it changed anything."""

    def read_counters() -> list[int]:
        connections = lab.rancher.connections + lab.proxmox.connections
        return [len(lab.rancher.requests), len(lab.proxmox.requests), connections]

    counters_before = read_counters()
    result = lab.site.run("salt", MANAGER, "state.apply", "--out=json", timeout=1800)
    if result.returncode:
        raise RuntimeError(result.stdout[-3000:])
    states = json.loads(result.stdout)[MANAGER].values()
    increases = [after - before for before, after in zip(counters_before, read_counters(), strict=True)]
    cost = _HighstateCost(sum(state["duration"] for state in states), *increases)
    return cost, any(state["changes"] for state in states)


def _measure_unchanged(lab: RancherLab, cluster_count: int) -> _HighstateCost:
    """Build the clusters, and return the cost of an unchanged highstate. Its time is a median of three."""
    pillar = _build_pillar(lab, cluster_count)
    write_yaml(lab.site.pillar / "rancher.sls", pillar)
    _register_nodes(lab, pillar)
    _run_highstate(lab)
    runs = [_run_highstate(lab) for _ in range(3)]
    if any(has_changes for _, has_changes in runs):
        raise RuntimeError("A second highstate has changed something.")
    costs = [cost for cost, _ in runs]
    return costs[0]._replace(milliseconds=statistics.median(cost.milliseconds for cost in costs))


def run(folder: Path) -> None:
    """Report the requests, connections and time of an unchanged highstate of 10 and of 100 clusters."""
    with rancher_lab.running(folder, lambda line: None) as lab:
        lab.proxmox.on_start = lambda name: None
        lab.proxmox.name_delay_seconds = 0
        small = _measure_unchanged(lab, 10)
        large = _measure_unchanged(lab, 100)
    for label, requests_for_10, requests_for_100, limit in (
        (
            "Rancher, for each cluster",
            small.rancher_requests,
            large.rancher_requests,
            _MAX_REQUESTS_PER_CLUSTER,
        ),
        ("Proxmox, for each VM", small.proxmox_requests, large.proxmox_requests, _MAX_REQUESTS_PER_VM),
    ):
        figures = f"{requests_for_10 / 10:.1f} of 10, {requests_for_100 / 100:.1f} of 100"
        is_met = max(requests_for_10 / 10, requests_for_100 / 100) <= limit
        report(f"Requests to {label}", figures, f"at most {limit}", is_met)
    report("Connections for 100 clusters and VMs", str(large.connections), "2", large.connections <= 2)
    ratio = large.milliseconds / small.milliseconds
    figures = f"{large.milliseconds:.0f} ms against {small.milliseconds:.0f} ms: {ratio:.1f}x"
    report("The states of 100 clusters, against 10", figures, "at most 12x", ratio <= 12)
