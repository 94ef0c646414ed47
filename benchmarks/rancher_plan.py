"""Times an unchanged ``estate.plan`` of 20 clusters and 200 VMs against a tenth of that."""

from __future__ import annotations

import statistics
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.measure import elapsed_seconds, report
from estate_lab.site import write_yaml
from estate_lab.systems import rancher as rancher_lab
from estate_lab.systems.rancher import MANAGER, RancherLab

_NODES_PER_CLUSTER = 10
_MAX_RATIO = 12


class _PlanCost(NamedTuple):
    seconds: float
    rancher_requests: int
    proxmox_requests: int


def _roles_by_node(cluster_name: str) -> dict[str, list[str]]:
    return {
        f"{cluster_name}-{index}": ["etcd", "controlplane"] if index < 3 else ["worker"]
        for index in range(_NODES_PER_CLUSTER)
    }


def _run(lab: RancherLab, *argv: str) -> None:
    result = lab.site.run(*argv, timeout=1800)
    if result.returncode:
        raise RuntimeError(result.stdout[-3000:])


def _build(lab: RancherLab, cluster_count: int) -> None:
    """Create the clusters and the VMs. The nodes register from outside, so they have no minions."""
    clusters: dict[str, dict[str, Any]] = {
        f"cluster-{index}": {
            "kubernetes_version": "v1.32.7+rke2r1",
            "kubeconfig": str(lab.site.root / f"kubeconfigs/{index}.yaml"),
        }
        for index in range(cluster_count)
    }
    vms = {node: {"template": "debian", "cores": 2} for name in clusters for node in _roles_by_node(name)}
    pillar = {
        "rancher": {**lab.rancher.settings, "clusters": clusters},
        "proxmox_vm": {**lab.proxmox.settings, "vms": vms},
    }
    write_yaml(lab.site.pillar / "rancher.sls", pillar)
    _run(lab, "salt", MANAGER, "state.apply")
    registered = {node["requestedHostname"] for node in lab.rancher.nodes}
    for name, cluster in clusters.items():
        cluster["nodes"] = _roles_by_node(name)
        for node in cluster["nodes"].keys() - registered:
            lab.rancher.register_host(name, node, cluster["nodes"][node])
    write_yaml(lab.site.pillar / "rancher.sls", pillar)
    _run(lab, "salt", MANAGER, "state.apply", "rancher")


def _measure(lab: RancherLab, cluster_count: int) -> _PlanCost:
    """Build the estate, and return the cost of a plan that finds nothing. Its time is a median of three."""
    _build(lab, cluster_count)
    rancher_before = len(lab.rancher.requests)
    proxmox_before = len(lab.proxmox.requests)
    times = [elapsed_seconds(lambda: _run(lab, "salt-run", "estate.plan")) for _ in range(3)]
    return _PlanCost(
        statistics.median(times),
        (len(lab.rancher.requests) - rancher_before) // len(times),
        (len(lab.proxmox.requests) - proxmox_before) // len(times),
    )


def run(folder: Path) -> None:
    """Report how the time and the requests of an unchanged plan grow with the estate."""
    with rancher_lab.running(folder, lambda line: None) as lab:
        lab.proxmox.on_start = lambda name: None
        lab.proxmox.name_delay_seconds = 0
        small = _measure(lab, 2)
        large = _measure(lab, 20)
    labels = ("Seconds to plan", "Requests to Rancher", "Requests to Proxmox")
    for label, small_figure, large_figure in zip(labels, small, large, strict=True):
        ratio = large_figure / small_figure
        figures = f"{large_figure:.4g} against {small_figure:.4g}: {ratio:.1f}x"
        report(f"{label}: 20 clusters, against 2", figures, f"at most {_MAX_RATIO}x", ratio <= _MAX_RATIO)
