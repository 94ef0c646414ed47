"""
The Rancher lab: a master, the minion that manages the clusters, and stand-ins for Proxmox and Rancher.

Starting a VM on the Proxmox stand-in starts a local minion with the VM's name, and stopping it kills that.
"""

from __future__ import annotations

import shutil
import textwrap
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from estate_lab import PrintLine
from estate_lab.proxmox.server import Proxmox
from estate_lab.rancher import node_host
from estate_lab.rancher.server import Rancher
from estate_lab.site import Site, write_yaml
from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan import diff
from saltext_estate.core.plan.file_changes import read_or_empty

from .story import run_and_show

MANAGER = "infra"  # the minion that holds the pillar of Rancher and Proxmox
NODES = {"node-1": ["etcd", "controlplane"], "node-2": ["worker"], "node-3": ["worker"]}
STAGES = {"vms": {"system": "proxmox_vm"}, "rancher": {"after": ["vms"], "accept_keys": True}}
# A minion whose key is pending tries again after this many seconds.
DAEMON_OPTIONS = {"acceptance_wait_time": 1}


@dataclass
class RancherLab:
    """A running Rancher lab. ``nodes`` holds the roles of each node of its cluster."""

    site: Site
    proxmox: Proxmox
    rancher: Rancher
    nodes: Mapping[str, list[str]]

    def __post_init__(self) -> None:
        self.kubeconfig = self.site.root / "workers.yaml"
        self._start_lock = threading.Lock()
        self.proxmox.on_start = self._start_node_minion
        self.proxmox.on_stop = self._stop_node_minion
        self.proxmox.read_guest_file = self._read_guest_file
        self.declare()

    def _start_node_minion(self, name: str) -> None:
        """Start a VM's minion. At its first boot, it has nothing of an earlier VM with its name."""
        host_folder = self.site.root / "nodes" / name
        with self._start_lock:
            if all(len(vm.boot_configs) == 1 for vm in self.proxmox.vms_named(name)):
                for folder in (host_folder, self.site.root / "daemons" / name):
                    shutil.rmtree(folder, ignore_errors=True)
            self.site.start_local_minion(name, env=node_host.environment(host_folder), accepted=False)
        self.rancher.set_host_power(name, True)

    def _stop_node_minion(self, name: str) -> None:
        self.rancher.set_host_power(name, False)
        with self._start_lock, suppress(KeyError):  # a test may have stopped it
            self.site.stop(name)

    def _read_guest_file(self, name: str, path: str) -> str | None:
        """Return a file of a VM for the guest agent, or None. The only file is its minion's public key."""
        if path != "/etc/salt/pki/minion/minion.pub":
            return None
        return read_or_empty(self.site.root / "daemons" / name / "pki/minion.pub") or None

    def declare(self, **overrides: Any) -> None:
        """Write the pillar: ``overrides`` are merged over the cluster ``workers``."""
        workers = {
            "kubernetes_version": "v1.32.7+rke2r1",
            "network_plugin": "canal",
            "kubeconfig": str(self.kubeconfig),
            "nodes": dict(self.nodes),
        }
        defaults = {"template": "debian", "cores": 2, "memory": 4096, "agent": True}
        pillar = {
            "proxmox_vm": {
                **self.proxmox.settings,
                "defaults": defaults,
                "vms": {name: {} for name in self.nodes},
            },
            "rancher": {
                **self.rancher.settings,
                "clusters": {"workers": diff.deep_merge(workers, overrides)},
            },
        }
        write_yaml(self.site.pillar / "rancher.sls", pillar)
        self.site.assign_pillar(MANAGER, "rancher")


@contextmanager
def add_to_site(site: Site, nodes: Mapping[str, list[str]]) -> Iterator[RancherLab]:
    """Start the stand-ins and write their pillar. The caller starts the minion ``MANAGER``."""
    with Proxmox(site.root / "proxmox") as proxmox, Rancher(site.root / "rancher") as rancher:
        yield RancherLab(site, proxmox, rancher, nodes)


@contextmanager
def running(
    root: Path, print_line: PrintLine, *, options: Mapping[str, Any] | None = None
) -> Iterator[RancherLab]:
    """Start the lab in ``root``, and yield it once its minion answers. ``options`` go to every daemon."""
    with Site(root, options={**DAEMON_OPTIONS, **(options or {})}) as site, add_to_site(site, NODES) as lab:
        print_line(f"Starting a master, the minion {MANAGER}, and stand-ins for Proxmox and Rancher ...")
        write_yaml(site.pillar / "estate.sls", {"estate": {"stages": STAGES}})
        site.assign_pillar("master", "estate")
        site.start_master()
        site.start_local_minion(MANAGER)
        site.wait_for([MANAGER])
        yield lab


def _plan_and_apply(lab: RancherLab, print_line: PrintLine, title: str, edit: Mapping[str, Any]) -> None:
    """Merge ``edit`` into pillar, show it, and apply it through a saved plan."""
    lab.site.merge_pillar("rancher", edit)
    edit_text = textwrap.indent(yaml.safe_dump(dict(edit), default_flow_style=None), "#   ") if edit else ""
    heading = f"{title}\n{edit_text}".rstrip()
    run_and_show(lab.site, print_line, heading, "salt-run estate.plan save=plan.json", expected_status=3)
    run_and_show(lab.site, print_line, "", "salt-run estate.apply plan=plan.json")


def _edit(cluster: Mapping[str, Any] | None = None, **proxmox_keys: Any) -> dict[str, Any]:
    """Return a pillar edit of the cluster ``workers``, and of pillar ``proxmox_vm``."""
    edit = {"proxmox_vm": proxmox_keys, "rancher": cluster and {"clusters": {"workers": dict(cluster)}}}
    return {key: value for key, value in edit.items() if value}


def run_demo(lab: RancherLab, print_line: PrintLine) -> None:
    """Take a cluster through its life by saved plans, and check that nothing is left of it."""
    step = partial(_plan_and_apply, lab, print_line)
    show = partial(run_and_show, lab.site, print_line)
    step("Build three VMs, their minions, a cluster and its kubeconfig", {})
    lab.rancher.add_pod("workers", "node-2", "web")
    step("Add a worker", _edit({"nodes": {"node-4": ["worker"]}}, vms={"node-4": {}}))
    workers = ["node-2", "node-3", "node-4"]
    resized_vms = {name: {"cores": 4} for name in workers}
    step("Resize the workers, with a rolling restart", _edit(vms=resized_vms, allow_restart=workers))
    step("Upgrade by one minor version", _edit({"kubernetes_version": "v1.33.3+rke2r1"}))
    show("", f"salt {MANAGER} rancher.snapshots workers --out=yaml")
    absent_vms = {"node-3": {"ensure": "absent"}}
    step("Remove a worker", _edit({"nodes": {"node-3": None}}, vms=absent_vms, allow_delete=["node-3"]))
    show("", f"salt {MANAGER} rancher.nodes workers --out=yaml")
    all_vms = ["node-1", *workers]
    deletion = _edit({"ensure": "absent"}, defaults={"ensure": "absent"}, allow_delete=all_vms)
    deletion["rancher"]["allow_delete"] = ["workers"]
    step("Delete the cluster", deletion)
    show("Nothing is left", "salt-run estate.plan")
    leftovers = {
        "minion keys": "node-" in show("", "salt-key"),
        "VMs": any(map(lab.proxmox.vms_named, all_vms)),
        "objects in Rancher": any((lab.rancher.clusters, lab.rancher.nodes, lab.rancher.machines)),
        "a kubeconfig or its token": lab.kubeconfig.exists() or lab.rancher.tokens,
    }
    for label, is_left in leftovers.items():
        if is_left:
            raise EstateError(f"The deleted cluster has left {label}.")
