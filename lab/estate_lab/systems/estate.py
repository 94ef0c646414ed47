"""
The lab of the whole estate: every system under one master and one ``top.sls``.

``running`` yields a ``Lab`` in which nothing has been applied yet. To edit its pillar or cause a fault::

    lab.site.merge_pillar("con-2", {"nodegrid": {...}})  # or consoles, infralib, rancher or estate
    lab.site.stop("infra")                               # kills it; or "master", "con-1" or a node
    lab.site.start_stopped("infra")                      # same keys and cache; restart() does both
    lab.site.wait_for(lab.minions)
    lab.power("con-2", False)
    lab.servers["aws"].go_offline()                      # or "proxmox" or "rancher"; go_online() undoes it

The lab's own clients, such as ``lab.infralib.aws``, still work while a server is offline.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from estate_lab import PrintLine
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

MINION = infralib_lab.MINION  # holds the pillar of Infralib, Proxmox and Rancher
PROXIED_DEVICE = "con-1"  # the only Nodegrid with a proxy
NODES = {"node-1": ["etcd", "controlplane"], "node-2": ["worker"]}
STAGES: dict[str, dict[str, Any]] = {
    "consoles": {"system": "nodegrid"},
    "cloud": {"system": "infralib"},
    "vms": {"system": "proxmox_vm"},
    "rancher": {"after": ["vms"], "accept_keys": True},
}
# The stages that --full adds. Their hosts need root.
ROOT_STAGES: dict[str, dict[str, Any]] = {
    "agents": {"system": "deployd", "after": ["consoles"]},
    "kubernetes": {"system": "k8s_bringup", "after": ["consoles"]},
}

# With these, minions reconnect to a restarted master within a second or two.
_DAEMON_OPTIONS = {
    **rancher_lab.DAEMON_OPTIONS,
    "recon_default": 200,
    "recon_max": 800,
    "random_reauth_delay": 1,
}
# These sections of the sample pillar would only make the first plan longer.
_OMITTED_SETTINGS = ("/settings/network_settings", "/settings/ipv4_firewall/chains/INPUT/1")


@dataclass
class Lab:
    """A running estate. ``deployd`` and ``cluster`` are set only in a full one."""

    site: Site
    emulator: Emulator
    devices: dict[str, Device]
    infralib: infralib_lab.InfralibLab
    rancher: rancher_lab.RancherLab  # includes Proxmox
    servers: dict[str, InterruptibleServer]
    deployd: deployd_lab.Fleet | None = None
    cluster: k8s_bringup.Cluster | None = None

    @property
    def minions(self) -> list[str]:
        """The minions that run from the start. A Rancher node's minion starts only with its VM."""
        hosts = [name for system in (self.deployd, self.cluster) if system for name in system.hosts]
        return [PROXIED_DEVICE, MINION, *hosts]

    def power(self, device_id: str, on: bool) -> None:
        """Switch an emulated Nodegrid on or off."""
        self.emulator.call(self.devices[device_id].power, on)


@contextmanager
def running(
    root: Path, print_line: PrintLine, *, options: Mapping[str, Any] | None = None, full: bool = False
) -> Iterator[Lab]:
    """
    Start the lab in ``root``, and yield it once its minions answer. ``options`` go to every daemon.

    ``full`` adds the deployd hosts and a Kubernetes controller, and needs root.
    """
    if full:
        reason = image.unavailable_reason()
        if reason:
            raise EstateError(f"--full adds the deployd hosts and a Kubernetes node. {reason}")
    with Site(root, options={**_DAEMON_OPTIONS, **(options or {})}) as site, ExitStack() as stack:
        nodegrid_sample.write_pillar(site, 4)
        site.merge_pillar("consoles", {"nodegrid": {"settings": dict.fromkeys(_OMITTED_SETTINGS)}})
        pillars = nodegrid.device_pillars(site)
        write_yaml(site.pillar / "estate.sls", {"estate": {"stages": STAGES | (ROOT_STAGES if full else {})}})
        site.assign_pillar("master", "estate")
        print_line(
            f"Starting a master, {len(pillars)} emulated Nodegrids ({PROXIED_DEVICE} with a proxy), "
            f"the minion {MINION}, and stand-ins for AWS, Proxmox and Rancher ..."
        )
        infralib = stack.enter_context(infralib_lab.add_to_site(site, print_line))
        aws_forward = stack.enter_context(PortForward(infralib.aws.port))
        infralib.settings["endpoint_url"] = f"http://127.0.0.1:{aws_forward.port}"
        site.merge_pillar("infralib", {"infralib": infralib.settings})
        rancher = stack.enter_context(rancher_lab.add_to_site(site, NODES))
        site.start_master()
        site.start_local_minion(MINION)
        emulator, devices = stack.enter_context(nodegrid.add_to_site(site, pillars, [PROXIED_DEVICE]))
        servers = {"aws": aws_forward, "proxmox": rancher.proxmox.server, "rancher": rancher.rancher.server}
        lab = Lab(site, emulator, devices, infralib, rancher, servers)
        if full:
            print_line(f"Starting the hosts {', '.join(deployd_lab.NAMES)} and {k8s_bringup.CONTROLLER} ...")
            lab.deployd = stack.enter_context(deployd_lab.add_to_site(site, print_line))
            lab.cluster = stack.enter_context(
                k8s_bringup.add_to_site(site, print_line, [k8s_bringup.CONTROLLER])
            )
        site.wait_for(lab.minions)
        yield lab
