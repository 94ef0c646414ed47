"""The minion that the Rancher tests drive through Salt's real loader."""

import copy
import json
from types import SimpleNamespace

import pytest
import yaml

from saltext_estate.core.waiting import passes_within

RKE_CONFIG = "rancherKubernetesEngineConfig"
ROLES = ["etcd", "controlplane", "worker"]
KINDS = {
    "rke1": {"type": "rke1", "network_plugin": "canal", "kubernetes_version": "1.31.x"},
    "rke2": {"type": "rke2", "network_plugin": "canal", "kubernetes_version": "v1.32.5+rke2r1"},
    "k3s": {"type": "k3s", "kubernetes_version": "v1.32.5+k3s1"},
}
every_kind = pytest.mark.parametrize("kind", KINDS)
both_apis = pytest.mark.parametrize("kind", ["rke1", "rke2"])


class ManagerMinion:
    """A minion that manages the cluster ``workers`` and is also its only node. Tests may edit ``pillar``."""

    def __init__(self, loader, rancher, folder):
        self.loader = loader
        self.rancher = rancher
        self.host_folder = folder / "host"
        self.records = folder / "pki/estate/records/rancher"
        self.kubeconfig = folder / "kube" / "workers.yaml"
        self.pillar = {**rancher.settings, "timeouts": dict.fromkeys(("api", "join", "active"), 20)}
        self.declare("rke1")

    def declare(self, kind, **cluster_keys):
        """Replace the cluster in pillar. Tests may then edit ``cluster`` and ``node``."""
        self.node = {"roles": ROLES, "minion": "infra"}
        self.cluster = {
            **KINDS[kind],
            "nodes": {"node-1": self.node},
            "kubeconfig": str(self.kubeconfig),
            **cluster_keys,
        }
        self.pillar["clusters"] = {"workers": self.cluster}

    def call(self, function, *arguments, **keywords):
        return self.loader.functions[f"rancher.{function}"](*arguments, **keywords)

    def state(self, function, name="workers", test=False, **arguments):
        """Run a state, and check that its return holds none of the server's secrets."""
        states = self.loader.states
        states.pack["__pillar__"] = {"rancher": copy.deepcopy(self.pillar)}
        states.opts["test"] = test
        if function == "node_registered":
            arguments = {"cluster": name}
            name = "node-1"
        ret = states[f"rancher.{function}"](name, **arguments)
        assert not [secret for secret in self.rancher.secrets() if secret in json.dumps(ret)]
        return SimpleNamespace(**ret)

    def apply(self, function, **arguments):
        ret = self.state(function, **arguments)
        assert ret.result is True, ret.comment
        return ret.changes

    def writes(self):
        """Return the method and path of each request that could have changed something."""
        return [
            (request.method, request.path)
            for request in self.rancher.requests
            if request.method != "GET" or "/connect/" in request.path
        ]

    def converge(self, function):
        """Apply a state and return its changes. A dry run must predict them, and a second run make none."""
        before = self.writes()
        dry = self.state(function, test=True)
        assert self.writes() == before
        changes = self.apply(function)
        after = self.writes()
        assert (dry.result, dry.changes) == (None, changes), dry.comment
        assert (self.apply(function), self.writes()) == ({}, after)
        return changes

    def refusal(self, function, **arguments):
        """Return the comment of a state that must fail the same way dry and for real, and send no change."""
        before = self.writes()
        dry, real = (self.state(function, test=test, **arguments) for test in (True, False))
        assert (dry.result, real.result, real.changes, self.writes()) == (False, False, {}, before)
        assert dry.comment == real.comment
        return real.comment

    def create_cluster(self, kind="rke1", **cluster_keys):
        """Create the cluster, without registering its node."""
        self.declare(kind, **cluster_keys)
        self.apply("cluster_present")
        self.wait_for_state("provisioning")

    def build_active_cluster(self, kind, **cluster_keys):
        """Create the cluster, register its node, and wait until it is active."""
        self.create_cluster(kind, **cluster_keys)
        self.apply("node_registered")
        self.wait_for_state("active")

    def wait_for_state(self, state):
        assert passes_within(
            lambda: self.rancher.clusters.get("workers", {}).get("state") == state, 500, 0.02
        )

    def live_cluster(self, kind):
        return self.rancher.clusters["workers"] if kind == "rke1" else self.rancher.v1_clusters["workers"]

    def token_name(self):
        return yaml.safe_load(self.kubeconfig.read_text())["users"][0]["user"]["token"].partition(":")[0]
