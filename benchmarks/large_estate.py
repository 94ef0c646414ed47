"""Times unchanged plans of a large estate, whole and of one device, against those of small ones."""

from __future__ import annotations

import json
import statistics
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks import devices
from benchmarks.measure import elapsed_seconds, process_tree_pss, report
from estate_lab.site import Site, write_yaml
from estate_lab.systems import infralib as infralib_lab
from estate_lab.systems import rancher as rancher_lab
from estate_lab.systems.rancher import MANAGER

_CLUSTER_COUNT = 20
_NODES_PER_CLUSTER = 10
_STEP_COUNT = 20
_MAX_GROWTH = 11
_MAX_MEGABYTES = 1024
_MAX_TARGETED_RATIO = 1.3
# The devices have this setting from the factory, so no apply is needed.
_SHARED_PILLAR = "{proxy: {username: admin}, nodegrid: {settings: {/settings/date_and_time: {zone: utc}}}}"


def _roles_by_node(cluster_name: str) -> dict[str, list[str]]:
    return {
        f"{cluster_name}-{index}": ["etcd", "controlplane"] if index < 3 else ["worker"]
        for index in range(_NODES_PER_CLUSTER)
    }


@dataclass
class _Estate:
    """An estate that can grow."""

    site: Site
    device_ports: list[int]
    rancher: rancher_lab.RancherLab
    infralib: infralib_lab.InfralibLab

    def run(self, *argv: str) -> None:
        """Run a command. Raises RuntimeError unless it succeeds, which a plan with changes does not."""
        result = self.site.run(*argv, timeout=1800)
        if result.returncode:
            raise RuntimeError(result.stdout[-3000:])

    def time_plan(self, rounds: int, *arguments: str) -> float:
        """Return the median seconds of a plan, from start to exit."""
        argv = ["salt-run", "estate.plan", *arguments]
        return statistics.median(elapsed_seconds(lambda: self.run(*argv)) for _ in range(rounds))

    def measure_plan_megabytes(self) -> float:
        """Plan, and return the peak memory of the runner with its processes for the stages and ``ssh``."""
        benchmark = psutil.Process()
        daemons = set(benchmark.children())
        peak_bytes = 0
        with ThreadPoolExecutor(1) as pool:
            plan = pool.submit(self.run, "salt-run", "estate.plan")
            while not wait([plan], timeout=1).done:
                peak_bytes = max(peak_bytes, sum(map(process_tree_pss, set(benchmark.children()) - daemons)))
        plan.result()
        return peak_bytes / 2**20

    def grow_to(self, fraction: float) -> None:
        """Build this fraction of the whole estate."""
        ports = self.device_ports[: round(devices.DEVICE_COUNT * fraction)]
        self._declare_steps(round(_STEP_COUNT * fraction))
        devices.write_pillar(self.site, ports, _SHARED_PILLAR, **{MANAGER: ["infralib", "rancher"]})
        self._build_clusters(round(_CLUSTER_COUNT * fraction))
        self.run("salt-run", "infralib.run", MANAGER)

    def _declare_steps(self, count: int) -> None:
        module = {"name": "main", "source": "demo/network", "inputs": {"cidr": "10.0.0.0/16"}}
        steps = [{"name": f"s{index}", "type": "terraform", "modules": [module]} for index in range(count)]
        sources = [{"url": self.infralib.url, "ca_file": "git.pem"}]
        config = {"prefix": "demo", "sources": sources, "steps": steps}
        self.infralib.config.write_text(json.dumps(config))

    def _build_clusters(self, count: int) -> None:
        """Create the clusters and the VMs. The nodes register from outside, so they have no minions."""
        rancher = self.rancher.rancher
        clusters: dict[str, dict[str, Any]] = {
            f"cluster-{index}": {
                "kubernetes_version": "v1.32.7+rke2r1",
                "kubeconfig": str(self.site.root / f"kubeconfigs/{index}.yaml"),
            }
            for index in range(count)
        }
        vms = {node: {"template": "debian", "cores": 2} for name in clusters for node in _roles_by_node(name)}
        pillar = {
            "rancher": {**rancher.settings, "clusters": clusters},
            "proxmox_vm": {**self.rancher.proxmox.settings, "vms": vms},
        }
        write_yaml(self.site.pillar / "rancher.sls", pillar)
        self.run("salt", MANAGER, "state.apply", "proxmox_vm,rancher")
        registered = {node["requestedHostname"] for node in rancher.nodes}
        for name, cluster in clusters.items():
            cluster["nodes"] = _roles_by_node(name)
            for node in cluster["nodes"].keys() - registered:
                rancher.register_host(name, node, cluster["nodes"][node])
        write_yaml(self.site.pillar / "rancher.sls", pillar)
        self.run("salt", MANAGER, "state.apply", "rancher")


def _compare(estate: _Estate) -> None:
    """Time each size in turn. The first plan of each stores host keys and grains, and is not timed."""
    devices.write_pillar(estate.site, estate.device_ports[:2], _SHARED_PILLAR)
    estate.time_plan(1)
    small_targeted_seconds = estate.time_plan(5, "target=con-0")

    estate.grow_to(0.1)
    estate.time_plan(1)
    tenth = estate.time_plan(3)

    estate.grow_to(1)
    estate.time_plan(1)
    whole = estate.time_plan(1)
    figures = f"{whole:.1f} s against {tenth:.1f} s: {whole / tenth:.1f}x"
    is_met = whole <= _MAX_GROWTH * tenth
    report("A plan of the large estate, against a tenth of it", figures, f"at most {_MAX_GROWTH}x", is_met)
    megabytes = estate.measure_plan_megabytes()
    report("Its peak memory", f"{megabytes:.0f} MB", "under 1 GB", megabytes < _MAX_MEGABYTES)

    large_targeted_seconds = estate.time_plan(5, "target=con-0")
    ratio = large_targeted_seconds / small_targeted_seconds
    figures = f"{large_targeted_seconds:.1f} s against {small_targeted_seconds:.1f} s: {ratio:.2f}x"
    target = f"at most {_MAX_TARGETED_RATIO}x"
    report("One device in it, against one in an estate of two", figures, target, ratio <= _MAX_TARGETED_RATIO)


def run(folder: Path) -> None:
    """Start a master, a minion and the stand-ins, and compare the plans."""
    with Site(folder) as site, ExitStack() as stack:
        infralib = stack.enter_context(infralib_lab.add_to_site(site, lambda line: None))
        rancher = stack.enter_context(rancher_lab.add_to_site(site, rancher_lab.NODES))
        rancher.proxmox.on_start = lambda name: None
        rancher.proxmox.name_delay_seconds = 0
        site.start_master()  # first, or a device may take one of its ports
        site.start_local_minion(MANAGER)
        site.wait_for([MANAGER])
        ports, _ = stack.enter_context(devices.emulated_devices())
        _compare(_Estate(site, ports, rancher, infralib))
