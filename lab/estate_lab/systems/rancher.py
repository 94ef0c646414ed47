"""
The Rancher lab: a master, the minion that manages the clusters, and stand-ins for Proxmox and Rancher.

Starting a VM on the Proxmox stand-in starts a local minion with the VM's name, and stopping it kills that.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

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
# A minion whose key is pending tries again after this many seconds.
DAEMON_OPTIONS = {"acceptance_wait_time": 1}
PROVISION_COMMAND = "salt-run rancher.provision accept_keys=True"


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
        with self._start_lock:
            self.site.start_local_minion(
                name, env=node_host.environment(self.site.root / "nodes" / name), accepted=False
            )

    def _stop_node_minion(self, name: str) -> None:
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
        site.start_master()
        site.start_local_minion(MANAGER)
        site.wait_for([MANAGER])
        yield lab


def run_demo(lab: RancherLab, print_line: PrintLine) -> None:
    """Provision a cluster, show its nodes, and check that a second run changes nothing."""
    show = partial(run_and_show, lab.site, print_line)
    show("Three VMs, their minions, a cluster and its kubeconfig", PROVISION_COMMAND)
    show("", f"salt {MANAGER} rancher.nodes workers --out=yaml")
    show("", f"salt {MANAGER} rancher.node_command workers")
    kubeconfig_before = lab.kubeconfig.read_text()
    output = show("A second run changes nothing", PROVISION_COMMAND)
    if "0 of 4" not in output or lab.kubeconfig.read_text() != kubeconfig_before:
        raise EstateError("The second run has changed something.")
