"""The Kubernetes lab: a master, two hosts with containerd and kubeadm, and the pillar of their cluster."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from estate_lab import PrintLine
from estate_lab.hosts.host import Host
from estate_lab.k8s.network import Network
from estate_lab.k8s.node import KUBEADM_CONFIG, running_node
from estate_lab.k8s.workloads import CALICO_MANIFEST, build_chart
from estate_lab.site import Site, write_yaml
from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.plan import diff
from saltext_estate.core.waiting import Deadline, retry_until

from .story import run_and_show

CONTROLLER = "controller-0"
WORKER = "worker-0"
ADDRESSES = {CONTROLLER: ("192.168.206.3", "192.168.206.2"), WORKER: ("192.168.206.11",)}
PILLAR = {
    "docker_images_archive_source": "/srv/images",
    "kubeadm_config": KUBEADM_CONFIG,
    "manifests": ["salt://calico.yaml"],
    "helm": {"releases": {"hello": {"chart": "salt://hello-0.1.0.tgz", "namespace": "demo"}}},
}


@dataclass
class Cluster:
    """A running Kubernetes lab of the hosts in ``names``, with methods to write pillar and query it."""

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
        """The host that runs the control plane."""
        return self.hosts[CONTROLLER]

    def declare(self, **overrides: Any) -> None:
        """Write the ``k8s_bringup`` pillar, with ``overrides`` merged over ``PILLAR``."""
        workers = [name for name in self.names if name != CONTROLLER]
        settings = diff.deep_merge(PILLAR | {"run": {"controller": CONTROLLER, "waves": workers}}, overrides)
        write_yaml(self.site.pillar / "cluster.sls", {"k8s_bringup": settings})
        for name in ("master", *self.names):
            self.site.assign_pillar(name, "cluster")

    def kubectl(self, *arguments: str) -> str:
        """Run kubectl on the controller as the cluster's admin, and return its output."""
        return self.controller.run("kubectl", "--kubeconfig=/etc/kubernetes/admin.conf", *arguments).stdout

    def look_up(self, name: str, host: str = CONTROLLER) -> str:
        """Resolve ``name`` on ``host`` through the cluster's DNS service, and return nslookup's output."""
        query = ("busybox", "nslookup", "-type=a", name, "10.96.0.10")
        return retry_until(Deadline(60), lambda: self.hosts[host].run(*query).stdout, also_on=(EstateError,))

    def serves(self, name: str) -> bool:
        """Return whether the API server is ready and its certificate is valid for ``name``."""
        try:
            return self.kubectl(f"--tls-server-name={name}", "get", "--raw=/readyz") == "ok"
        except EstateError as error:
            log_failure(error)
            return False


@contextmanager
def add_to_site(site: Site, print_line: PrintLine, names: Sequence[str]) -> Iterator[Cluster]:
    """Write the pillar, and boot the hosts in ``names`` with their minions."""
    with Network() as network, ExitStack() as stack:
        cluster = Cluster(site, names)
        cluster.declare()
        for name in names:
            host = stack.enter_context(running_node(name, site.root / "hosts", print_line, network))
            cluster.hosts[name] = host
            for address in ADDRESSES[name]:
                host.run("ip", "address", "add", f"{address}/24", "dev", "eth0")
            site.start_minion(host)
        yield cluster


@contextmanager
def running(
    root: Path,
    print_line: PrintLine,
    *,
    options: Mapping[str, Any] | None = None,
    names: Sequence[str] = (CONTROLLER, WORKER),
) -> Iterator[Cluster]:
    """Start the lab in ``root``, and yield it once its minions answer. ``options`` go to every daemon."""
    with Site(root, options=options) as site:
        print_line(f"Starting a master and the hosts {', '.join(names)} ...")
        site.start_master()
        with add_to_site(site, print_line, names) as cluster:
            site.wait_for(names)
            yield cluster


def run_demo(cluster: Cluster, print_line: PrintLine) -> None:
    """Show a bring-up, a new certificate name and a refused rebuild, using kubectl to check the cluster."""
    show = partial(run_and_show, cluster.site, print_line)
    highstate = f"salt {CONTROLLER} state.apply --state-output=changes --state-verbose=False"
    show("Bring up the controller, and join the worker", "salt-run k8s_bringup.run")
    print_line(cluster.look_up("kubernetes.default.svc.cluster.local"))
    cluster.kubectl("create", "configmap", "made-earlier")
    show("A highstate finds nothing to do", highstate)

    api_name = "api.example.org"
    cluster.declare(apiserver_cert_sans=[api_name])
    show(f"Pillar now has the name {api_name}. What will it cost?", f"salt {CONTROLLER} k8s_bringup.plan")
    show("", highstate)
    if not cluster.serves(api_name):
        raise EstateError(f"The API server does not serve {api_name}.")
    print_line(cluster.kubectl(f"--tls-server-name={api_name}", "get", "configmap", "made-earlier"))

    cluster.declare(apiserver_cert_sans=[api_name], cluster_service_subnet="10.96.0.0/16")
    show("Another service subnet would need a rebuild", "salt-run k8s_bringup.run", 1)
    show("", "salt-run k8s_bringup.status")
