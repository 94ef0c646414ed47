"""A master and two hosts with containerd and kubeadm, with the pillar that makes a cluster of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from estate_lab.hosts.host import Host
from estate_lab.k8s.network import Network
from estate_lab.k8s.node import KUBEADM_CONFIG, running_node
from estate_lab.k8s.workloads import CALICO_MANIFEST, build_chart
from estate_lab.site import Site, write_yaml
from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan import diff
from saltext_estate.core.waiting import Deadline, retry

from .story import run_and_show

CONTROLLER, WORKER = "controller-0", "worker-0"
ADDRESSES = {CONTROLLER: ("192.168.206.3", "192.168.206.2"), WORKER: ("192.168.206.11",)}
PILLAR = {
    "docker_images_archive_source": "/srv/images",
    "kubeadm_config": KUBEADM_CONFIG,
    "manifests": ["salt://calico.yaml"],
    "helm": {"releases": {"hello": {"chart": "salt://hello-0.1.0.tgz", "namespace": "demo"}}},
}


@dataclass
class Cluster:
    site: Site
    names: Sequence[str]
    hosts: dict[str, Host] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.files = self.site.root / "files"
        self.files.mkdir(exist_ok=True)
        (self.files / "calico.yaml").write_text(CALICO_MANIFEST)
        (self.files / "hello-0.1.0.tgz").write_bytes(build_chart("0.1.0"))

    @property
    def controller(self) -> Host:
        return self.hosts[CONTROLLER]

    def declare(self, **more: Any) -> None:
        """Write the pillar: ``more`` is merged over ``PILLAR``."""
        run = {"controller": CONTROLLER, "waves": [name for name in self.names if name != CONTROLLER]}
        write_yaml(
            self.site.pillar / "cluster.sls", {"k8s_bringup": diff.deep_merge(PILLAR | {"run": run}, more)}
        )
        for name in ("master", *self.names):
            self.site.assign_pillar(name, "cluster")

    def kubectl(self, *arguments: str) -> str:
        return self.controller.run("kubectl", "--kubeconfig=/etc/kubernetes/admin.conf", *arguments).stdout

    def look_up(self, name: str, host: str = CONTROLLER) -> str:
        """Ask the cluster's DNS, through its service address."""
        query = ("busybox", "nslookup", "-type=a", name, "10.96.0.10")
        return retry(lambda: self.hosts[host].run(*query).stdout, EstateError, Deadline(60))

    def serves(self, name: str) -> bool:
        """Whether a client that verifies ``name`` accepts the API server."""
        try:
            return self.kubectl(f"--tls-server-name={name}", "get", "--raw=/readyz") == "ok"
        except EstateError:
            return False


@contextmanager
def add_to_site(site: Site, say: Callable[[str], None], names: Sequence[str]) -> Iterator[Cluster]:
    """The pillar, and the hosts with their minions started."""
    with Network() as net, ExitStack() as hosts:
        cluster = Cluster(site, names)
        cluster.declare()
        for name in names:
            host = cluster.hosts[name] = hosts.enter_context(
                running_node(name, site.root / "hosts", say, net)
            )
            for address in ADDRESSES[name]:
                host.run("ip", "address", "add", f"{address}/24", "dev", "eth0")
            site.start_minion(host)
        yield cluster


@contextmanager
def running(
    root: Path,
    say: Callable[[str], None],
    *,
    options: Mapping[str, Any] | None = None,
    names: Sequence[str] = (CONTROLLER, WORKER),
) -> Iterator[Cluster]:
    with Site(root, options=options) as site:
        say(f"Starting a master and the hosts {', '.join(names)} ...")
        site.start_master()
        with add_to_site(site, say, names) as cluster:
            site.wait_for(names)
            yield cluster


def run_demo(cluster: Cluster, say: Callable[[str], None]) -> None:
    """kubectl on the controller is the witness."""
    site, name = cluster.site, "api.example.org"
    highstate = f"salt {CONTROLLER} state.apply --state-output=changes --state-verbose=False"
    run_and_show(site, say, "Bring up the controller, and join the worker", "salt-run k8s_bringup.run", 0)
    say(cluster.look_up("kubernetes.default.svc.cluster.local"))
    cluster.kubectl("create", "configmap", "made-earlier")
    run_and_show(site, say, "A highstate finds nothing to do", highstate, 0)
    cluster.declare(apiserver_cert_sans=[name])
    run_and_show(
        site,
        say,
        f"Pillar now has the name {name}. What will it cost?",
        f"salt {CONTROLLER} k8s_bringup.plan",
        0,
    )
    run_and_show(site, say, "", highstate, 0)
    if not cluster.serves(name):
        raise EstateError(f"The API server does not serve {name}.")
    say(cluster.kubectl(f"--tls-server-name={name}", "get", "configmap", "made-earlier"))
    cluster.declare(apiserver_cert_sans=[name], cluster_service_subnet="10.96.0.0/16")
    run_and_show(site, say, "Another service subnet would need a rebuild", "salt-run k8s_bringup.run", 1)
    run_and_show(site, say, "", "salt-run k8s_bringup.status", 0)
