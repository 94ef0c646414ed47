"""
Every system under one master and one ``top.sls``.

``running`` yields a ``Lab`` in which nothing has been applied yet. To edit its pillar and to break it::

    lab.site.amend("con-2", {"nodegrid": {...}})       # also consoles, infralib, rancher and estate
    lab.site.stop("infra")                             # kills it; also "master", PROXIED or a node
    lab.site.start_again("infra")                      # same keys and cache; restart() does both
    lab.site.wait_for(lab.minions)
    lab.power("con-2", False)
    lab.cables["aws"].unplug()                         # also "proxmox" and "rancher"; plug() undoes it

The lab's own clients, such as ``lab.infralib.aws``, still work while a cable is out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from estate_lab.hosts import image
from estate_lab.nodegrid.device import Device
from estate_lab.nodegrid.server import Emulator
from estate_lab.port_forward import InterruptibleServer, PortForward
from estate_lab.site import Site, write_yaml
from saltext_estate.core.errors import EstateError

from . import deployd as deployd_lab
from . import infralib as infralib_lab
from . import k8s_bringup, nodegrid, nodegrid_sample
from . import rancher as rancher_lab

MINION, PROXIED = infralib_lab.MINION, "con-1"
NODES = {"node-1": ["etcd", "controlplane"], "node-2": ["worker"]}
STAGES: dict[str, dict[str, Any]] = {
    "consoles": {"system": "nodegrid"},
    "cloud": {"system": "infralib"},
    "vms": {"system": "proxmox_vm"},
    "rancher": {"after": ["vms"], "accept_keys": True},
}
ROOT_STAGES: dict[str, dict[str, Any]] = {
    "agents": {"system": "deployd", "after": ["consoles"]},
    "kubernetes": {"system": "k8s_bringup", "after": ["consoles"]},
}

# Minions find a master that has come back within a second or two.
_OPTIONS = {**rancher_lab.OPTIONS, "recon_default": 200, "recon_max": 800, "random_reauth_delay": 1}
# Of the sample's settings, these would only make the first plan longer.
_LEFT_OUT = ("/settings/network_settings", "/settings/ipv4_firewall/chains/INPUT/1")


@dataclass
class Lab:
    site: Site
    emulator: Emulator
    devices: dict[str, Device]
    infralib: infralib_lab.InfralibLab
    rancher: rancher_lab.RancherLab  # with Proxmox
    servers: dict[str, InterruptibleServer]
    deployd: deployd_lab.Fleet | None = None
    cluster: k8s_bringup.Cluster | None = None

    @property
    def minions(self) -> list[str]:
        """Those that are there from the start. A node's minion starts with its VM."""
        hosts = [name for part in (self.deployd, self.cluster) if part for name in part.hosts]
        return [PROXIED, MINION, *hosts]

    def power(self, device: str, on: bool) -> None:
        self.emulator.call(self.devices[device].power, on)


@contextmanager
def running(
    root: Path, say: Callable[[str], None], *, options: Mapping[str, Any] | None = None, full: bool = False
) -> Iterator[Lab]:
    """``full`` adds the deployd hosts and a Kubernetes controller, and needs root."""
    if full and (reason := image.unavailable_reason()):
        raise EstateError(f"--full adds the deployd hosts and a Kubernetes node. {reason}")
    with Site(root, options={**_OPTIONS, **(options or {})}) as site, ExitStack() as parts:
        nodegrid_sample.write(site, 4)
        site.merge_pillar("consoles", {"nodegrid": {"settings": dict.fromkeys(_LEFT_OUT)}})
        pillars = nodegrid.device_pillars(site)
        write_yaml(site.pillar / "estate.sls", {"estate": {"stages": STAGES | (ROOT_STAGES if full else {})}})
        site.assign_pillar("master", "estate")
        say(
            f"Starting a master, {len(pillars)} emulated Nodegrids ({PROXIED} with a proxy), "
            f"the minion {MINION}, and stand-ins for AWS, Proxmox and Rancher ..."
        )
        cloud = parts.enter_context(infralib_lab.add_to_site(site, say))
        to_aws = parts.enter_context(PortForward(cloud.aws.port))
        cloud.settings["endpoint_url"] = f"http://127.0.0.1:{to_aws.port}"
        site.merge_pillar("infralib", {"infralib": cloud.settings})
        vms = parts.enter_context(rancher_lab.add_to_site(site, NODES))
        site.start_master()
        site.start_local_minion(MINION)
        emulator, devices = parts.enter_context(nodegrid.add_to_site(site, pillars, [PROXIED]))
        cables = {"aws": to_aws, "proxmox": vms.proxmox.server, "rancher": vms.rancher.server}
        lab = Lab(site, emulator, devices, cloud, vms, cables)
        if full:
            say(f"Starting the hosts {', '.join(deployd_lab.NAMES)} and {k8s_bringup.CONTROLLER} ...")
            lab.deployd = parts.enter_context(deployd_lab.add_to_site(site, say))
            lab.cluster = parts.enter_context(k8s_bringup.add_to_site(site, say, [k8s_bringup.CONTROLLER]))
        site.wait_for(lab.minions)
        yield lab
