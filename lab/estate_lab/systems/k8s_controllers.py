"""A Kubernetes lab with three controllers behind a floating address, and a worker, one minor version back."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from estate_lab import PrintLine
from estate_lab.k8s import upgradable
from estate_lab.k8s.network import Network
from estate_lab.k8s.node import running_node
from estate_lab.site import Site
from saltext_estate.core.plan import diff

from .k8s_bringup import WORKER, Cluster

CONTROLLERS = ("controller-0", "controller-1", "controller-2")
FLOATING_ADDRESS = "192.168.206.20"
ADDRESSES = {name: f"192.168.206.{21 + index}" for index, name in enumerate((*CONTROLLERS, WORKER))}
ENDPOINT = f"https://{FLOATING_ADDRESS}:8443"

_PILLAR = {
    "kubernetes_version": upgradable.OLD_VERSION,
    "kubeadm_config": {"ClusterConfiguration": {"etcd": {"local": {"imageTag": upgradable.ETCD_TAG}}}},
    "load_balancer": {"address": FLOATING_ADDRESS, "backends": [ADDRESSES[name] for name in CONTROLLERS]},
    "run": {"controller": None, "controllers": list(CONTROLLERS), "waves": [WORKER]},
}


class ThreeControllers(Cluster):
    """The running lab. Each host can be switched off, and replaced by a new one of the same name."""

    def __init__(self, site: Site, network: Network, print_line: PrintLine) -> None:
        super().__init__(site, list(ADDRESSES))
        self._network = network
        self._print_line = print_line
        self._stacks: dict[str, ExitStack] = {}

    def declare(self, **overrides: Any) -> None:
        """Write the ``k8s_bringup`` pillar, with ``overrides`` merged over that of this lab."""
        super().declare(**diff.deep_merge(_PILLAR, overrides))

    def boot(self, name: str) -> None:
        """Boot a new host, and start its minion."""
        layers = [upgradable.ensure_built(self._print_line)]
        folder = self.site.root / "hosts"
        stack = self._stacks[name] = ExitStack()
        host = stack.enter_context(running_node(name, folder, self._print_line, self._network, layers))
        self.hosts[name] = host
        host.run("ip", "address", "add", f"{ADDRESSES[name]}/24", "dev", "eth0")
        self.site.start_minion(host)

    def destroy(self, name: str) -> None:
        """End a host at once, and delete its disk."""
        self._stacks.pop(name).close()
        del self.hosts[name]

    def close(self) -> None:
        """End all hosts."""
        for stack in self._stacks.values():
            stack.close()


@contextmanager
def running(root: Path, print_line: PrintLine) -> Iterator[ThreeControllers]:
    """Start the lab in ``root``, and yield it once its minions answer."""
    with Site(root) as site, Network() as network, ExitStack() as stack:
        site.start_master()
        cluster = ThreeControllers(site, network, print_line)
        stack.callback(cluster.close)
        cluster.declare()
        for name in cluster.names:
            cluster.boot(name)
        site.wait_for(cluster.names)
        yield cluster
