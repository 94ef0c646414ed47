"""The Kubernetes lab as a subject of the providers' contract, driven through real ``salt-run``."""

import json
import random
import subprocess
from types import SimpleNamespace

from estate_lab.site import write_yaml
from estate_lab.systems.k8s_bringup import CONTROLLER, WORKER
from tests.contract.contract import Subject
from tests.support import eventually
from tests.system.conftest import Operator

SYSCTL = "net.ipv4.tcp_fin_timeout"  # of the host's own network namespace
RECORDS_DIR = "/etc/salt/pki/minion/estate/records"

_LIST_STATE = f"""
find /etc -path /etc/salt -prune -o -path /etc/cni -prune -o -type f -printf 'file:%p %i/%T@\\n'
echo sysctl:{SYSCTL} $(sysctl --values {SYSCTL})
echo service:containerd $(systemctl show --property=MainPID --value containerd)
"""
_OBJECT_ADDRESSES = {
    CONTROLLER: f"{CONTROLLER}:node:{CONTROLLER}",
    WORKER: f"{WORKER}:node:{WORKER}",
    "calico-node": f"{CONTROLLER}:object:DaemonSet kube-system/calico-node",
    "coredns": f"{CONTROLLER}:object:Deployment kube-system/coredns",
    "hello": f"{CONTROLLER}:release:demo/hello",
    "kube-proxy": f"{CONTROLLER}:cluster:kubernetes",
}
_KUBEADM_ADDRESSES = {CONTROLLER: "cluster:kubernetes", WORKER: f"node:{WORKER}"}


def kill_when(cluster, minion, condition, *command):
    """
    Start ``command``, kill it and the minion's service once ``condition`` holds, and start the service again.

    As in a crash, every program that the minion has started is killed too. Return False if it ended first.
    """
    with subprocess.Popen(command, env=cluster.site.env, stdout=subprocess.DEVNULL) as job:
        eventually(lambda: condition() or job.poll() is not None, 300)
        if job.poll() is not None:
            return False
        cluster.hosts[minion].run("systemctl", "kill", "--signal=KILL", "salt-minion")
        job.kill()
    cluster.hosts[minion].run("systemctl", "restart", "salt-minion")
    cluster.site.wait_for([minion])
    return True


def declare_worker(cluster, **settings):
    """Write the pillar that only the worker has. Its edits give the controller no work."""
    write_yaml(cluster.site.pillar / "worker.sls", {"k8s_bringup": {"docker_http_proxy": "", **settings}})
    cluster.site.assign_pillar(WORKER, "worker")


def has_worker_joined(cluster):
    return cluster.hosts[WORKER].path("/etc/kubernetes/kubelet.conf").exists()


def lose_records(cluster):
    for host in cluster.hosts.values():
        host.run("rm", "-rf", RECORDS_DIR)


class Nodes(Subject):
    """The first plan builds the cluster. Later ones select only the worker, which is quicker to apply."""

    system = "k8s_bringup"
    actions = ("update",)
    rounds = 1

    def __init__(self, cluster):
        self.cluster = cluster
        self.operator = Operator(cluster.site)
        self.plan_path = cluster.site.root / "plan.json"
        self.selects_all = not has_worker_joined(cluster)
        self._log = []
        self._state = self._read_state()

    def plan(self):
        targets = [] if self.selects_all else [f"target={WORKER}"]
        return self.operator.runner("estate.plan", f"save={self.plan_path}", *targets)

    def apply(self):
        report = self.operator.runner("estate.apply", f"plan={self.plan_path}")
        report.retcode = report.code
        return report

    def apply_killed(self, write_number):
        last_write = len(self.writes()) + write_number
        command = ("salt-run", "estate.apply", f"plan={self.plan_path}")
        return kill_when(self.cluster, WORKER, lambda: len(self.writes()) >= last_write, *command)

    def _read_state(self):
        """Return the address and the present version of each thing, as the hosts and the API server tell."""
        state = set()
        for name, host in self.cluster.hosts.items():
            for line in host.run("sh", "-c", _LIST_STATE).stdout.splitlines():
                address = line.rpartition(" ")[0]
                if address.startswith("file:/etc/kubernetes/"):
                    address = _KUBEADM_ADDRESSES[name]
                state.add((f"{name}:{address}", line))
        if self.cluster.controller.path("/etc/kubernetes/admin.conf").exists():
            fields = (f"{name}:.metadata.{name}" for name in ("name", "uid", "generation", "labels.rack"))
            options = ("--all-namespaces", "--no-headers", f"--output=custom-columns={','.join(fields)}")
            for line in self.cluster.kubectl("get", "nodes,daemonsets,deployments", *options).splitlines():
                name, *version = line.split()
                if name in _OBJECT_ADDRESSES:
                    state.add((_OBJECT_ADDRESSES[name], " ".join(version)))
        return state

    def writes(self):
        state = self._read_state()
        self._log += sorted({f"{self.system}:{address}" for address, _ in state ^ self._state})
        self._state = state
        return list(self._log)

    def drift(self, action):
        self.writes()
        worker = self.cluster.hosts[WORKER]
        if action == "create":
            worker.run("rm", "-f", "/etc/sysctl.d/k8s.conf")
        elif action == "delete":
            worker.write("/etc/default/k8s-bringup-proxy", "by hand")
        elif action == "replace":
            self.cluster.kubectl("delete", "node", WORKER, "--ignore-not-found")
        elif WORKER in self.cluster.kubectl("get", "nodes"):
            self.cluster.kubectl("label", "--overwrite", "node", WORKER, "rack=by-hand")
        self._state = self._read_state()

    def edit_pillar(self, rng):
        declare_worker(self.cluster, sysctls={SYSCTL: str(rng.randint(61, 9999))})

    def start_again(self):
        self.edit_pillar(random.Random(len(self._log)))
        for action in self.actions:
            self.drift(action)


class NodesWithEveryAction(Nodes):
    actions = ("create", "update", "delete", "replace")
    rounds = 4


class NodesWithLeftovers(Nodes):
    """Both hosts, whose pillar gains a sysctl, a label, taints, an object and a release."""

    def __init__(self, cluster):
        super().__init__(cluster)
        self.selects_all = True
        self.estate = SimpleNamespace(run=self._run)
        self._declare()

    def _declare(self, **overrides):
        self.cluster.declare(
            **self.cluster.base_pillar | {"allow_delete": ["release default/extra"]} | overrides
        )

    def _run(self, function, **arguments):
        report = self.operator.runner(
            function, *(f"{key}={json.dumps(value)}" for key, value in arguments.items())
        )
        report.retcode = report.code
        return report

    def plan(self):
        return self._run("estate.plan", save=str(self.plan_path))

    def extend_pillar(self, rng):
        name = f"extra-{rng.randrange(10**6)}"
        config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}
        write_yaml(self.cluster.files / "extra.yaml", config_map)
        self._declare(
            manifests=["salt://calico.yaml", {"source": "salt://extra.yaml", "namespace": "default"}],
            helm={"releases": {"extra": {"chart": "salt://hello-0.1.0.tgz", "values": {"replicas": 0}}}},
        )
        registration = {
            "kubeletExtraArgs": {"node-labels": "rack=extra"},
            "taints": [{"key": name, "value": "true", "effect": "PreferNoSchedule"}],
        }
        declare_worker(
            self.cluster,
            sysctls={"net.ipv4.tcp_keepalive_time": str(rng.randint(100, 7000))},
            kubeadm_config={"JoinConfiguration": {"nodeRegistration": registration}},
        )

        def revert():
            self._declare()
            declare_worker(self.cluster)

        return revert

    def contents(self):
        node = json.loads(self.cluster.kubectl("get", "node", WORKER, "--output=json"))
        return {
            "node": [node["metadata"]["labels"], node["spec"].get("taints")],
            "objects": self.cluster.kubectl("get", "configmaps,deployments,secrets", "--output=name"),
            "sysctl": self.cluster.hosts[WORKER].run("sysctl", "net.ipv4.tcp_keepalive_time").stdout,
        }

    def lose_record(self):
        lose_records(self.cluster)
