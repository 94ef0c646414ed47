"""A master, a managing minion, and stand-ins for Proxmox and Rancher. A VM that starts is a minion."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from estate_lab.proxmox.server import Proxmox
from estate_lab.rancher import node_host
from estate_lab.rancher.server import Rancher
from estate_lab.site import Site, write_yaml
from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan import diff
from saltext_estate.core.plan.edits import text_of

from .story import run_and_show

MANAGER = "infra"
NODES = {"node-1": ["etcd", "controlplane"], "node-2": ["worker"], "node-3": ["worker"]}
# A minion whose key waits asks again after this many seconds.
OPTIONS = {"acceptance_wait_time": 1}
PROVISION = "salt-run rancher.provision accept_keys=True"


@dataclass
class RancherLab:
    site: Site
    proxmox: Proxmox
    rancher: Rancher
    nodes: Mapping[str, list[str]]

    def __post_init__(self) -> None:
        self.kubeconfig, self._booting = self.site.root / "workers.yaml", threading.Lock()
        self.proxmox.on_start, self.proxmox.read_guest_file = self._boot, self._guest_file
        self.declare()

    def _boot(self, name: str) -> None:
        with self._booting:
            self.site.start_local_minion(
                name, env=node_host.environment(self.site.root / "nodes" / name), accepted=False
            )

    def _guest_file(self, name: str, path: str) -> str | None:
        is_key = path == "/etc/salt/pki/minion/minion.pub"
        return (is_key and text_of(self.site.root / "daemons" / name / "pki/minion.pub")) or None

    def declare(self, **more: Any) -> None:
        """Write the pillar: ``more`` is merged over the cluster ``workers``."""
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
            "rancher": {**self.rancher.settings, "clusters": {"workers": diff.deep_merge(workers, more)}},
        }
        write_yaml(self.site.pillar / "rancher.sls", pillar)
        self.site.assign_pillar(MANAGER, "rancher")


@contextmanager
def add_to_site(site: Site, nodes: Mapping[str, list[str]]) -> Iterator[RancherLab]:
    """The stand-ins and their pillar. The caller starts the managing minion."""
    with Proxmox(site.root / "proxmox") as proxmox, Rancher(site.root / "rancher") as rancher:
        yield RancherLab(site, proxmox, rancher, nodes)


@contextmanager
def running(
    root: Path, say: Callable[[str], None], *, options: Mapping[str, Any] | None = None
) -> Iterator[RancherLab]:
    with Site(root, options={**OPTIONS, **(options or {})}) as site, add_to_site(site, NODES) as estate:
        say(f"Starting a master, the minion {MANAGER}, and stand-ins for Proxmox and Rancher ...")
        site.start_master()
        site.start_local_minion(MANAGER)
        site.wait_for([MANAGER])
        yield estate


def run_demo(estate: RancherLab, say: Callable[[str], None]) -> None:
    site = estate.site
    run_and_show(site, say, "Three VMs, their minions, a cluster and its kubeconfig", PROVISION)
    run_and_show(site, say, "", f"salt {MANAGER} rancher.nodes workers --out=yaml")
    run_and_show(site, say, "", f"salt {MANAGER} rancher.node_command workers")
    before = estate.kubeconfig.read_text()
    if (
        "0 of 4" not in run_and_show(site, say, "A second run changes nothing", PROVISION)
        or estate.kubeconfig.read_text() != before
    ):
        raise EstateError("The second run has changed something.")
