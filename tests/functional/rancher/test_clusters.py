"""The rancher functions and states through Salt's real loader, with the stand-in as witness."""

import copy
import json
import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import yaml
from salt.exceptions import CommandExecutionError

from estate_lab.rancher import node_host
from estate_lab.rancher.server import Rancher
from estate_lab.rancher.wire import stamp
from estate_lab.web import CertificateAuthority, Response, Server
from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.runtime import pillar_loader
from saltext_estate.core.waiting import passes_within

RKE = "rancherKubernetesEngineConfig"
ROLES = ["etcd", "controlplane", "worker"]
DAY = 24 * 60
KINDS = {
    "rke1": {"type": "rke1", "network_plugin": "canal", "kubernetes_version": "1.31.x"},
    "rke2": {"type": "rke2", "network_plugin": "canal", "kubernetes_version": "v1.32.5+rke2r1"},
    "k3s": {"type": "k3s", "kubernetes_version": "v1.32.5+k3s1"},
}

every_kind = pytest.mark.parametrize("kind", KINDS)
both_apis = pytest.mark.parametrize("kind", ["rke1", "rke2"])


class Bed:
    """A minion that manages the cluster ``workers``, and is its one node. ``pillar`` may be edited."""

    def __init__(self, loader, rancher, folder):
        self.loader, self.rancher, self.host = loader, rancher, folder / "host"
        self.file = folder / "kube" / "workers.yaml"
        self.pillar = {**rancher.settings, "timeouts": dict.fromkeys(("api", "join", "active"), 20)}
        self.declare("rke1")

    def declare(self, kind, **more):
        self.node = {"roles": ROLES, "minion": "infra"}
        self.cluster = {**KINDS[kind], "nodes": {"node-1": self.node}, "kubeconfig": str(self.file), **more}
        self.pillar["clusters"] = {"workers": self.cluster}

    def call(self, function, *arguments, **named):
        return self.loader.functions[f"rancher.{function}"](*arguments, **named)

    def state(self, function, name="workers", test=False, **arguments):
        states = self.loader.states
        states.pack["__pillar__"], states.opts["test"] = {"rancher": copy.deepcopy(self.pillar)}, test
        if function == "node_registered":
            name, arguments = "node-1", {"cluster": name}
        ret = states[f"rancher.{function}"](name, **arguments)
        assert not [secret for secret in self.rancher.secrets() if secret in json.dumps(ret)]
        return SimpleNamespace(**ret)

    def apply(self, function, **arguments):
        ret = self.state(function, **arguments)
        assert ret.result is True, ret.comment
        return ret.changes

    def writes(self):
        sent = self.rancher.requests
        return [(one.method, one.path) for one in sent if one.method != "GET" or "/connect/" in one.path]

    def converge(self, function):
        """Apply, check that a dry run foretold it and that a second run is idle, and return the changes."""
        before, dry = self.writes(), self.state(function, test=True)
        assert self.writes() == before
        changes, after = self.apply(function), self.writes()
        assert (dry.result, dry.changes) == (None, changes), dry.comment
        assert (self.apply(function), self.writes()) == ({}, after)
        return changes

    def refused(self, function, **arguments):
        """The comment of a state that fails alike dry and for real, and sends no change."""
        before = self.writes()
        dry, real = (self.state(function, test=test, **arguments) for test in (True, False))
        assert (dry.result, real.result, real.changes, self.writes()) == (False, False, {}, before)
        assert dry.comment == real.comment
        return real.comment

    def make(self, kind="rke1", **more):
        self.declare(kind, **more)
        self.apply("cluster_present")
        self.await_state("provisioning")

    def build(self, kind, **more):
        self.make(kind, **more)
        self.apply("node_registered")
        self.await_state("active")

    def await_state(self, state):
        assert passes_within(
            lambda: self.rancher.clusters.get("workers", {}).get("state") == state, 500, 0.02
        )

    def stored(self, kind):
        return self.rancher.clusters["workers"] if kind == "rke1" else self.rancher.provisioned["workers"]

    def token(self):
        return yaml.safe_load(self.file.read_text())["users"][0]["user"]["token"].partition(":")[0]


@pytest.fixture
def rancher(tmp_path):
    with Rancher(tmp_path) as server:
        yield server


@pytest.fixture
def bed(salt_loader, rancher, tmp_path, monkeypatch):
    made = Bed(salt_loader, rancher, tmp_path)
    for name, value in node_host.environment(made.host).items():
        monkeypatch.setenv(name, value)
    for name in ("RANCHER_ACCESS_KEY", "RANCHER_SECRET_KEY"):
        monkeypatch.delenv(name, raising=False)
    for loader in (salt_loader.functions, salt_loader.states):
        monkeypatch.setitem(loader.opts, "cachedir", str(tmp_path / "cache"))
    monkeypatch.setattr(pillar_loader, "render_pillar", lambda *_: {"rancher": copy.deepcopy(made.pillar)})
    return made


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@every_kind
def test_a_cluster_from_nothing_to_gone(bed, rancher, kind):
    bed.declare(kind, description="worker cluster")
    bed.node |= {"labels": {"zone": "a"}, "taints": ["gpu:NoSchedule"], "address": "192.0.2.7"}
    bed.apply("checked")
    assert bed.converge("cluster_present") == {"cluster": {"old": None, "new": kind}}
    assert bed.converge("node_registered") == {"node": {"old": None, "new": "etcd, controlplane, worker"}}
    bed.await_state("active")
    assert bed.apply("cluster_active") == bed.apply("node_registered") == {}
    (row,) = rancher.nodes
    assert (row["labels"]["zone"], row["taints"]) == ("a", [{"key": "gpu", "effect": "NoSchedule"}])
    assert rancher.clusters["workers"]["description"] == "worker cluster"
    assert bed.call("nodes", "workers") == {
        "node-1": {"roles": ROLES, "state": "active", "message": "", "address": "192.0.2.7"}
    }
    listed = bed.call("clusters")["workers"]
    assert (listed["type"], listed["state"], listed["nodes"]) == (kind, "active", 1)
    assert list(bed.converge("kubeconfig_managed")) == [str(bed.file)]

    lines = "\n".join(node_host.command_lines(bed.host))
    assert "--node-name" in lines
    assert not [secret for secret in rancher.secrets() if secret in lines]
    kept = "".join(file.read_text() for file in (bed.host.parent / "cache").rglob("*") if file.is_file())
    assert "infra" in kept
    assert not [secret for secret in rancher.secrets() if secret in kept]

    bed.pillar["allow_delete"], rancher.faults.forbidden_when_gone = ["workers"], True
    assert bed.converge("cluster_absent") == {"cluster": {"old": kind, "new": None}}
    assert (rancher.clusters, list(rancher.provisioned)) == ({}, ["local"])


@pytest.mark.parametrize("ending", ["", "/", "/v3", "/v3/"])
def test_the_url_may_end_in_v3_or_a_slash(bed, ending):
    bed.pillar["url"] += ending
    assert list(bed.call("clusters")) == ["local"]


def test_health_names_a_cluster_that_is_not_active(bed):
    health = bed.loader.functions["estate.health"]
    assert health("rancher")["problems"] == ["Cluster workers is missing."]
    bed.build("rke2")
    found = health("rancher")
    assert (found["problems"], found["versions"], len(found["certificates"])) == ([], ["v1.32.5+rke2r1"], 1)


def test_keys_come_from_the_environment(bed, monkeypatch):
    monkeypatch.setenv("RANCHER_ACCESS_KEY", bed.pillar.pop("access_key"))
    secret = bed.pillar.pop("secret_key")
    assert "RANCHER_SECRET_KEY" in bed.refused("cluster_present")
    monkeypatch.setenv("RANCHER_SECRET_KEY", secret + "\n")
    assert bed.apply("cluster_present")


def test_a_wrong_key_is_not_retried_or_shown(bed, rancher):
    bed.pillar["secret_key"] = "not-the-secret"
    comment = bed.refused("cluster_present")
    assert "Check the API key" in comment
    assert "not-the-secret" not in comment
    assert len(rancher.requests) == 2


def test_a_checksum_pins_the_ca(bed, rancher):
    del bed.pillar["ca_file"]
    bed.pillar["ca_checksum"] = "0" * 64
    assert rancher.ca_checksum in bed.refused("cluster_present")
    assert {(one.path, one.headers["Authorization"]) for one in rancher.requests} == {("/cacerts", None)}
    bed.pillar["ca_checksum"] = rancher.ca_checksum.upper()
    assert bed.apply("cluster_present")


def test_an_unknown_ca_is_trusted_only_when_insecure(bed, rancher):
    del bed.pillar["ca_file"]
    assert "ca_checksum" in bed.refused("cluster_present")
    assert not rancher.requests
    bed.pillar["insecure"] = True
    assert bed.apply("cluster_present")


def test_2500_clusters_in_pages_whose_links_name_another_host(bed, rancher):
    bed.make()
    rancher.populate(2499)
    with Server(lambda request: Response(200), rancher.authority) as other:
        rancher.faults.ignore_filters, rancher.faults.link_root = True, other.url
        rancher.requests.clear()
        assert bed.apply("cluster_present") == {}
        assert [one.path for one in rancher.requests].count("/v3/clusters") == 3
        assert len(bed.call("clusters")) == 2501
        assert bed.apply("kubeconfig_managed")
    assert not other.requests


def test_a_redirect_does_not_take_the_key_along(bed, rancher, tmp_path):
    authority, moved = CertificateAuthority(), Response(302, headers={"Location": f"{rancher.url}/v3"})
    (tmp_path / "other.pem").write_text(authority.pem + rancher.authority.pem)
    with Server(lambda request: moved, authority) as other:
        bed.pillar |= {"url": other.url, "ca_file": str(tmp_path / "other.pem")}
        assert "redirect" in bed.refused("cluster_present")
    assert not rancher.requests


def test_a_proxy_that_answers_502_is_waited_for_and_then_named(bed, rancher):
    rancher.faults.bad_gateway = 2
    assert bed.apply("cluster_present")
    rancher.faults.bad_gateway, bed.pillar["timeouts"]["api"] = 1000, 0.1
    assert bed.refused("cluster_present").endswith("answered 502: Bad Gateway")


@both_apis
def test_a_write_whose_answer_is_lost_is_made_once_and_reported(bed, rancher, kind):
    bed.declare(kind)
    rancher.faults.lost_answers = 1
    assert list(bed.converge("cluster_present")) == ["cluster"]
    bed.await_state("provisioning")
    bed.cluster["description"], rancher.faults.lost_answers = "new", 1
    assert list(bed.converge("cluster_present").values()) == [
        {"old": "" if kind == "rke1" else None, "new": "new"}
    ]
    assert [method for method, _ in bed.writes()] == ["POST", "PUT"]


def test_a_new_cluster_may_be_forbidden_at_first(bed, rancher):
    bed.declare("rke2")
    rancher.faults.forbidden_after_create = 3
    assert list(bed.converge("cluster_present")) == ["cluster"]
    assert (rancher.faults.forbidden_after_create, len(bed.writes())) == (0, 1)


@both_apis
def test_an_update_that_meets_a_409_starts_again(bed, rancher, kind):
    bed.make(kind)
    bed.cluster["description"], rancher.faults.conflicts = "new", 2
    assert [one["new"] for one in bed.converge("cluster_present").values()] == ["new"]
    assert [method for method, _ in bed.writes()] == ["POST", "PUT", "PUT", "PUT"]
    if kind == "rke2":
        assert bed.stored(kind)["metadata"]["labels"] == {"written-by": "a-controller"}


def test_an_rke1_update_keeps_what_pillar_does_not_declare(bed):
    bed.make()
    bed.stored("rke1")["labels"]["team"] = "theirs"
    before = copy.deepcopy(bed.stored("rke1")[RKE])
    added = {"services": {"etcd": {"extraArgs": {"quota-backend-bytes": 8, "enable-pprof": False}}}}
    bed.cluster["settings"] = {"labels": {"tier": "ours"}, RKE: added}
    assert len(bed.converge("cluster_present")) == 3
    before["services"]["etcd"]["extraArgs"] |= {"quota-backend-bytes": "8", "enable-pprof": "false"}
    assert bed.stored("rke1")[RKE] == before
    assert bed.stored("rke1")["labels"] == {"cattle.io/creator": "norman", "team": "theirs", "tier": "ours"}


def test_text_that_v3_trims_is_no_change(bed):
    bed.declare("rke1", settings={RKE: {"addons": "kind: Namespace\n"}})
    assert list(bed.converge("cluster_present")) == ["cluster"]
    assert bed.stored("rke1")[RKE]["addons"] == "kind: Namespace"


def test_the_network_policy_can_be_turned_on_later(bed):
    bed.make()
    bed.cluster["settings"] = {"enableNetworkPolicy": True}
    assert bed.converge("cluster_present") == {"enableNetworkPolicy": {"old": False, "new": True}}


def test_false_in_a_chart_s_values_is_a_change(bed):
    bed.make("rke2")
    values = {"rke2-coredns": {"autoscaler": {"enabled": False}}}
    bed.cluster["settings"] = {"rkeConfig": {"chartValues": values}}
    assert list(bed.converge("cluster_present").values()) == [{"old": None, "new": False}]
    assert bed.stored("rke2")["spec"]["rkeConfig"] == {
        "chartValues": values,
        "machineGlobalConfig": {"cni": "canal"},
    }


def test_a_password_in_the_settings_is_masked(bed):
    bed.make()
    bed.cluster["settings"] = {RKE: {"privateRegistries": [{"url": "r.example", "password": "hush-hush"}]}}
    assert bed.converge("cluster_present")[f"{RKE}.privateRegistries[0].password"]["new"] == MASK


@both_apis
def test_a_key_that_rancher_drops_fails(bed, kind):
    bed.make(kind)
    bed.cluster["settings"] = {"dockerRootDri": "/srv"}
    ret = bed.state("cluster_present")
    assert (ret.result, ret.changes) == (False, {})
    assert "did not keep" in ret.comment


def test_an_upgrade_is_waited_for(bed):
    bed.build("k3s")
    bed.cluster["kubernetes_version"] = "v1.33.3+k3s1"
    assert bed.apply("cluster_present")
    assert bed.apply("mod_watch", sfun="cluster_active") == bed.apply("cluster_present") == {}
    assert bed.call("clusters")["workers"]["kubernetes_version"] == "v1.33.3+k3s1"


def test_rancher_completes_an_rke1_series(bed):
    bed.make()
    bed.cluster["kubernetes_version"] = "v1.32.x"
    assert bed.converge("cluster_present")
    assert bed.stored("rke1")[RKE]["kubernetesVersion"] == "v1.32.5-rancher1-1"


@pytest.mark.parametrize(
    ("kind", "version", "newest"),
    [
        ("rke1", "1.9.x", "v1.31.9-rancher1-1"),
        ("rke1", "v1.31.99-rancher1-1", "v1.31.9-rancher1-1"),
        ("rke2", "v1.32.70+rke2r1", "v1.32.7+rke2r1"),
        ("k3s", "v1.32.5+k3s9", "v1.32.7+k3s1"),
    ],
)
def test_a_version_that_rancher_does_not_list_is_refused(bed, kind, version, newest):
    bed.declare(kind, kubernetes_version=version)
    assert f"does not offer {version}" in bed.refused("cluster_present")
    bed.make(kind)
    bed.cluster["kubernetes_version"] = version
    assert newest in bed.refused("cluster_present")


@pytest.mark.parametrize(
    ("kind", "first", "skipping", "next_minor"),
    [
        ("rke1", "1.30.x", "1.32.x", "1.31.x"),
        ("rke2", "v1.30.14+rke2r1", "v1.34.1+rke2r1", "v1.31.9+rke2r1"),
        ("k3s", "v1.30.14+k3s1", "v1.32.5+k3s1", "v1.31.9+k3s1"),
    ],
)
def test_a_cluster_goes_up_one_minor_version_at_a_time(bed, rancher, kind, first, skipping, next_minor):
    bed.build(kind, kubernetes_version=first)
    bed.cluster["kubernetes_version"] = skipping
    assert "Upgrade to 1.31 first" in bed.refused("cluster_present")

    rancher.faults.stuck = "draining"
    bed.cluster["kubernetes_version"] = next_minor
    assert bed.converge("cluster_present")
    bed.await_state("updating")
    bed.cluster["kubernetes_version"] = skipping
    assert "Upgrade to 1.31 first" in bed.refused("cluster_present")

    rancher.faults.stuck = None
    bed.await_state("active")
    bed.cluster["kubernetes_version"] = first
    assert "needs a new cluster" in bed.refused("cluster_present")


def test_a_half_finished_upgrade_goes_neither_on_nor_back(bed, rancher):
    bed.build("rke2")
    rancher.nodes[0]["info"]["kubernetes"]["kubeletVersion"] = "v1.31.9+rke2r1"
    bed.cluster["kubernetes_version"] = "v1.33.3+rke2r1"
    assert "the node node-1 runs v1.31.9+rke2r1" in bed.refused("cluster_present")
    bed.cluster["kubernetes_version"] = "v1.31.9+rke2r1"
    assert "the API server runs v1.32.5+rke2r1" in bed.refused("cluster_present")


def test_a_version_that_never_ran_can_be_taken_back(bed, rancher):
    bed.build("rke2")
    bed.stored("rke2")["spec"]["kubernetesVersion"] = "v1.43.5+rke2r1"
    rancher.world.releases["rke2"].remove("v1.32.5+rke2r1")
    assert bed.converge("cluster_present") == {
        "spec.kubernetesVersion": {"old": "v1.43.5+rke2r1", "new": "v1.32.5+rke2r1"}
    }


def test_a_cluster_that_is_not_built_takes_any_listed_version(bed):
    bed.make("rke2", kubernetes_version="v1.34.1+rke2r1")
    bed.cluster["kubernetes_version"] = "v1.30.14+rke2r1"
    assert bed.converge("cluster_present")


@pytest.mark.parametrize("version", ["v2.12.0", "v2.15.1", "dev"])
def test_rke1_is_refused_where_it_is_gone(bed, rancher, version):
    rancher.world.settings["server-version"] = version
    assert f"Rancher {version} has no RKE1" in bed.refused("cluster_present")


@pytest.mark.parametrize(
    ("kind", "edit"),
    [
        ("rke1", {"network_plugin": "calico"}),
        ("rke2", {"network_plugin": "cilium"}),
        ("k3s", {"settings": {"rkeConfig": {"machineGlobalConfig": {"cluster-cidr": "10.9.0.0/16"}}}}),
    ],
)
def test_a_change_that_needs_a_new_cluster_is_refused(bed, kind, edit):
    bed.make(kind)
    bed.cluster |= {**edit, "description": "not this either"}
    assert "needs a new cluster" in bed.refused("cluster_present")


@pytest.mark.parametrize(("made", "declared"), [("rke1", "rke2"), ("rke2", "rke1"), ("rke2", "k3s")])
def test_another_kind_under_the_same_name_is_refused(bed, made, declared):
    bed.make(made)
    bed.declare(declared)
    assert f"that is {made}, and pillar says {declared}" in bed.refused("cluster_present")


@both_apis
def test_a_cluster_that_is_being_removed_is_not_present(bed, rancher, kind):
    bed.make(kind)
    rancher.world.remove(old := rancher.clusters["workers"])
    assert list(bed.apply("cluster_present")) == ["cluster"]
    assert old["id"] not in rancher.world.clusters


def test_deleting_needs_the_name_in_allow_delete(bed):
    bed.make()
    bed.pillar["allow_delete"] = ["other"]
    assert "allow_delete" in bed.refused("cluster_absent")


def test_the_duty_absent_deletes_only_what_is_allowed_and_only_for_real(bed, rancher):
    def absent(test):
        answer = bed.call("duty", "absent", {"cluster": "workers", "test": test})
        return answer["result"], answer["changes"], list(rancher.clusters)

    bed.make()
    assert absent(False) == (False, {}, ["workers"])
    bed.pillar["allow_delete"], gone = ["workers"], {"cluster": {"old": "rke1", "new": None}}
    assert absent(True) == (True, gone, ["workers"])
    assert absent(False) == (True, gone, [])
    assert absent(False) == (True, {}, [])


def test_local_is_never_deleted_under_any_name(bed, rancher):
    bed.pillar["allow_delete"] = ["local", "workers"]
    assert "Rancher's own" in bed.refused("cluster_absent", name="local")
    rancher.world.clusters["local"] |= {"name": "workers", RKE: {}}
    assert "not ours to delete" in bed.refused("cluster_absent")


def test_an_imported_cluster_is_neither_changed_nor_deleted(bed, rancher):
    rancher.world.add_cluster("c-x7k2p", {"name": "workers", "driver": "imported"})
    bed.pillar["allow_delete"] = ["workers"]
    assert "not a custom cluster" in bed.refused("cluster_present")
    assert "not a custom cluster" in bed.refused("cluster_absent")


def test_a_cluster_that_is_forbidden_has_not_been_deleted(bed, rancher):
    bed.make()
    bed.pillar["allow_delete"], rancher.faults.forbidden_after_create = ["workers"], 1000
    ret = bed.state("cluster_absent")
    assert (ret.result, ret.changes, list(rancher.clusters)) == (False, {}, ["workers"])


@both_apis
def test_a_wait_ends_with_what_rancher_says(bed, kind):
    bed.make(kind)
    bed.pillar["timeouts"]["active"] = 0.1
    dry, real = (bed.state("cluster_active", test=test) for test in (True, False))
    assert (dry.result, real.result) == (True, False)
    assert all("to be registered" in one.comment for one in (dry, real))


@both_apis
def test_the_token_is_missing_then_conflicts_then_is_empty(bed, rancher, kind):
    bed.make(kind)
    faults = rancher.faults
    faults.token_missing, faults.token_conflict, faults.token_empty, faults.token_placeholder = 99, True, 1, 1
    assert bed.apply("node_registered")
    assert bed.writes().count(("POST", "/v3/clusterregistrationtokens")) == 1
    assert (len(rancher.registration_tokens), faults.token_empty, faults.token_placeholder) == (1, 0, 0)


def test_commands_that_stay_empty_point_to_server_url(bed, rancher):
    bed.make()
    rancher.world.settings["server-url"], bed.pillar["timeouts"]["api"] = "", 0.1
    with pytest.raises(CommandExecutionError, match="server-url"):
        bed.call("node_command", "workers")


@both_apis
def test_the_node_command_is_masked_unless_revealed(bed, rancher, kind):
    proxy = {"name": "HTTPS_PROXY", "value": "http://me:hush@proxy.example:3128"}
    bed.make(kind, settings={"agentEnvVars": [proxy]})
    masked, revealed = (bed.call("node_command", "workers", reveal=flag) for flag in (False, True))
    (token,) = (one["token"] for one in rancher.registration_tokens.values())
    assert f"--token {token} --ca-checksum {rancher.ca_checksum}" in revealed
    assert masked == revealed.replace(token, MASK).replace("hush", MASK)


SCRIPT = "curl -fL {url}/system-agent-install.sh | sudo sh -s - --server {url} --token {token}"
DOCKER = "sudo docker run -d OPTION rancher/rancher-agent:v2.11.3 --server {url} --token {token}"


@pytest.mark.parametrize(
    "command",
    [
        f"{SCRIPT}; touch MARK",
        f"{SCRIPT} && touch MARK",
        f"{SCRIPT}\ntouch MARK",
        f"{SCRIPT} --label a=$(touch MARK)",
        f"{SCRIPT} --label 'a=`touch MARK`'",
        f"{SCRIPT} --label 'open",
        f"touch MARK; {SCRIPT}",
        SCRIPT.replace("--server {url}", "--server http://127.0.0.1"),
        DOCKER.replace("OPTION", "--entrypoint=sh"),
        DOCKER.replace("OPTION", "-v /:/host"),
    ],
)
def test_a_node_command_of_another_form_is_not_run(bed, rancher, tmp_path, command):
    bed.make()
    rancher.faults.node_command = command.replace("MARK", str(tmp_path / "mark"))
    ret = bed.state("node_registered")
    assert (ret.result, ret.changes) == (False, {})
    assert "was not run" in ret.comment
    assert node_host.command_lines(bed.host) == ['["info"]']
    assert not (tmp_path / "mark").exists()


def test_an_agent_s_variable_arrives_as_it_is_and_off_the_command_line(bed, tmp_path):
    value = f"$(touch {tmp_path}/mark); hush"
    bed.make(settings={"agentEnvVars": [{"name": "NOTE", "value": value}]})
    bed.apply("node_registered")
    assert [one["env"]["NOTE"] for one in node_host.containers(bed.host)] == [value]
    assert "hush" not in "".join(node_host.command_lines(bed.host))
    assert not (tmp_path / "mark").exists()


def test_the_installer_is_fetched_through_the_agent_s_proxy(bed, rancher, closed_port, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    variables = [{"name": "HTTPS_PROXY", "value": f"http://127.0.0.1:{closed_port}"}]
    bed.make("rke2", settings={"agentEnvVars": variables})
    bed.pillar["timeouts"]["join"] = 0.1
    assert "system-agent-install.sh cannot be reached" in bed.state("node_registered").comment
    rancher.clusters["workers"]["agentEnvVars"].append({"name": "NO_PROXY", "value": "127.0.0.0/8"})
    bed.pillar["timeouts"]["join"] = 20
    assert bed.apply("node_registered")


def test_a_failed_installer_is_quoted(bed, rancher):
    bed.make("rke2")
    rancher.faults.node_command = f"{SCRIPT} --ca-checksum {'0' * 64}"
    ret = bed.state("node_registered")
    assert (ret.result, rancher.machines) == (False, [])
    assert "does not match" in ret.comment


@both_apis
def test_a_registration_that_timed_out_is_finished_with_no_twin(bed, rancher, kind):
    bed.make(kind)
    rancher.gate.close()
    bed.pillar["timeouts"]["join"] = 0.5
    assert bed.state("node_registered").result is False
    rancher.gate.close(after=1)
    bed.pillar["timeouts"]["join"] = 20
    bed.apply("node_registered")
    rancher.gate.open()
    bed.await_state("active")
    assert (len(rancher.nodes), len(node_host.containers(bed.host))) == (1, kind == "rke1")


def test_a_server_that_fails_during_the_wait_is_not_taken_for_a_late_node(bed, rancher):
    bed.make()
    rancher.gate.close()
    bed.pillar["timeouts"]["api"] = 0.2
    with ThreadPoolExecutor() as pool:
        running = pool.submit(bed.state, "node_registered")
        assert rancher.gate.reached.wait(20)
        rancher.faults.bad_gateway = 1000
        assert "502" in running.result(30).comment


def test_rke1_needs_docker(bed):
    bed.make()
    node_host.stop_docker(bed.host)
    assert "Docker does not answer" in bed.refused("node_registered")


def test_another_minion_s_node_is_left_to_the_runner(bed):
    bed.make()
    del bed.node["minion"]
    assert "rancher.provision" in bed.refused("node_registered")


def test_a_host_with_an_agent_id_from_elsewhere_is_refused(bed):
    bed.make("rke2")
    (bed.host / "etc").mkdir()
    (bed.host / "etc/cattle-id").write_text("a" * 63 + "\n")
    assert "another cluster" in bed.refused("node_registered")


def test_a_label_cannot_pass_for_one_of_rancher_s(bed, rancher):
    bed.build("rke2")
    rancher.machines[0]["metadata"]["labels"] |= {"node-name": "other", "machine-id": "7"}
    assert bed.apply("node_registered") == {}


@both_apis
def test_labels_and_taints_change_and_others_stay_but_roles_do_not(bed, rancher, kind):
    bed.build(kind)
    (row,), theirs = rancher.nodes, {"key": "theirs", "effect": "NoExecute"}
    row |= {"taints": [theirs], "state": "cordoned"}
    labels, bed.node["labels"], rancher.faults.conflicts = row["labels"], {"zone": "b"}, 1
    assert bed.converge("node_registered") == {"label zone": {"old": None, "new": "b"}}
    assert (row["labels"], row["taints"]) == ({**labels, "zone": "b"}, [theirs])
    bed.node["taints"] = "gpu=big:NoSchedule"
    assert bed.converge("node_registered") == {"taint gpu:NoSchedule": {"old": None, "new": "big"}}
    assert row["taints"] == [theirs, {"key": "gpu", "value": "big", "effect": "NoSchedule"}]

    bed.node["roles"], bed.cluster["nodes"]["node-2"] = ["worker"], ROLES
    assert "Roles change only by" in bed.refused("node_registered")


def test_dry_and_unchanged_runs_mint_no_token(bed, rancher):
    assert bed.state("kubeconfig_managed", test=True).result is None
    bed.make()
    assert [bed.state("kubeconfig_managed", test=True).result for _ in range(2)] == [None, None]
    assert bed.call("kubeconfig", "workers", test=True)["changes"]
    assert (rancher.tokens, bed.file.exists()) == ({}, False)
    assert bed.apply("kubeconfig_managed")
    assert bed.apply("kubeconfig_managed") == bed.call("kubeconfig", "workers")["changes"] == {}
    assert (list(rancher.tokens), len(bed.writes())) == ([bed.token()], 2)
    assert stat.S_IMODE(bed.file.stat().st_mode) == 0o600


def test_the_function_writes_to_its_path_and_returns_no_secret(bed, rancher, tmp_path):
    bed.make()
    answer = bed.call("kubeconfig", "workers", path=str(tmp_path / "other.yaml"))
    assert rancher.secrets()[-1] in (tmp_path / "other.yaml").read_text()
    assert rancher.secrets()[-1] not in json.dumps(answer)
    with pytest.raises(CommandExecutionError, match="absolute"):
        bed.call("kubeconfig", "workers", path="other.yaml")


@pytest.mark.parametrize(
    "edit",
    [
        {"created": stamp(-24 * DAY), "expiresAt": stamp(6 * DAY)},
        {"created": stamp(-31 * DAY), "expiresAt": stamp(-DAY)},
        {"enabled": False},
    ],
    ids=["nearly expired", "expired", "disabled"],
)
def test_a_renewal_revokes_the_old_token(bed, rancher, edit):
    bed.make()
    bed.apply("kubeconfig_managed")
    rancher.tokens[old := bed.token()] |= edit
    assert set(bed.converge("kubeconfig_managed")) == {str(bed.file), f"token {old}"}
    assert list(rancher.tokens) == [bed.token()] != [old]


@pytest.mark.parametrize(
    "setting",
    [
        {"kubeconfig-default-token-ttl-minutes": "960"},
        {"kubeconfig-default-token-ttl-minutes": "0"},
        {"kubeconfig-generate-token": "false"},
    ],
    ids=["short", "endless", "none"],
)
def test_no_kind_of_token_is_renewed_on_every_run(bed, rancher, setting):
    bed.make()
    rancher.world.settings |= setting
    assert list(bed.converge("kubeconfig_managed")) == [str(bed.file)]


def test_a_recreated_cluster_gets_a_new_kubeconfig(bed, rancher):
    bed.make()
    bed.apply("kubeconfig_managed")
    rancher.world.remove(rancher.clusters["workers"])
    bed.make()
    assert bed.converge("kubeconfig_managed")[str(bed.file)]["old"] == "for an earlier cluster"
    assert rancher.clusters["workers"]["id"] in bed.file.read_text()
    assert list(rancher.tokens) == [bed.token()]


def test_a_loose_mode_is_mended_with_no_new_token(bed):
    bed.make()
    bed.apply("kubeconfig_managed")
    bed.file.chmod(0o644)
    assert bed.converge("kubeconfig_managed") == {f"mode of {bed.file}": {"old": "0644", "new": "0600"}}
    assert (stat.S_IMODE(bed.file.stat().st_mode), len(bed.writes())) == (0o600, 2)


@pytest.mark.parametrize("fault", ["lost_answers", "kubeconfig_unavailable", "forbidden_after_create"])
def test_a_second_try_leaves_one_token(bed, rancher, fault):
    bed.make()
    setattr(rancher.faults, fault, 1)
    assert bed.apply("kubeconfig_managed")
    assert (list(rancher.tokens), getattr(rancher.faults, fault)) == ([bed.token()], 0)


def test_a_kubeconfig_that_cannot_be_saved_leaves_no_token(bed, rancher):
    bed.make()
    bed.file.parent.write_text("a file, where a folder is needed")
    assert "cannot be written" in bed.state("kubeconfig_managed").comment
    assert rancher.tokens == {}


@pytest.mark.parametrize("whose", ["no kubeconfig", "two clusters", "another Rancher", "the API key"])
def test_a_file_that_is_not_ours_is_left_alone(bed, rancher, whose):
    bed.make()
    bed.apply("kubeconfig_managed")
    content = yaml.safe_load(bed.file.read_text())
    if whose == "no kubeconfig":
        content = {"notes": "mine"}
    elif whose == "two clusters":
        content["clusters"].append({"name": "home", "cluster": {"server": "https://home.example:6443"}})
    elif whose == "another Rancher":
        content["clusters"][0]["cluster"]["server"] = "https://other.example/k8s/clusters/c-x7k2p"
    else:
        content["users"][0]["user"]["token"] = "{access_key}:{secret_key}".format_map(rancher.settings)
    bed.file.write_text(text := yaml.safe_dump(content))
    assert "left as it is" in bed.refused("kubeconfig_managed")
    assert bed.file.read_text() == text


@both_apis
def test_an_unchanged_run_is_a_few_requests_over_the_kept_connection(bed, rancher, kind):
    bed.build(kind)
    bed.apply("kubeconfig_managed")
    requests, connections = len(rancher.requests), rancher.connections
    for function in ("cluster_present", "node_registered", "cluster_active", "kubeconfig_managed"):
        assert bed.apply(function) == {}
    assert len(rancher.requests) - requests <= 10
    assert rancher.connections == connections


def old_and_new(changes, prefix):
    return {path.removeprefix(prefix): (sides["old"], sides["new"]) for path, sides in changes.items()}


SELECTOR = {"matchLabels": {"tier": "db"}}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (
            [{"config": {"a": 1}, "machineLabelSelector": SELECTOR}],
            [{"config": {"a": 1}}],
            {"[0].machineLabelSelector.matchLabels.tier": ("db", None)},
        ),
        ([{"config": {"a": 1, "b": False}}], [{"config": {"a": 1}}], {"[0].config.b": (False, None)}),
        ([{"config": {"a": "true"}}], [{"config": {"a": True}}], {"[0].config.a": ("true", True)}),
        ([{"config": {"a": ["x", "y"]}}], [{"config": {"a": ["y"]}}], {"[0].config.a[0]": ("x", None)}),
        (
            [{"config": {"a": 1}}, {"machineLabelSelector": SELECTOR}],
            [{"machineLabelSelector": SELECTOR}],
            {"[0].config.a": (1, None)},
        ),
        ([{"config": {"a": 1}}], [], {"[0].config.a": (1, None)}),
        (
            [{"config": {"a": 1}}, {"config": {"a": 2}}],
            [{"config": {"a": 2}}, {"config": {"a": 1}}],
            {"[0].config.a": (1, None), "[1].config.a": (None, 1)},
        ),
    ],
    ids=["field", "false", "type", "inner item", "first item", "last item", "order"],
)
def test_a_list_is_replaced_whole_and_what_goes_is_named(bed, before, after, expected):
    bed.make("rke2", settings={"rkeConfig": {"machineSelectorConfig": before}})
    bed.cluster["settings"] = {"rkeConfig": {"machineSelectorConfig": after}}
    assert old_and_new(bed.converge("cluster_present"), "spec.rkeConfig.machineSelectorConfig") == expected
    stored = bed.stored("rke2")["spec"]["rkeConfig"]["machineSelectorConfig"]
    assert stored == [{"config": None, **item} for item in after]


def test_an_rke1_list_loses_a_field_but_not_for_what_rancher_adds_or_hides(bed):
    registry = {"url": "r.example", "user": "ops", "password": "hush-hush", "isDefault": True}
    bed.make(settings={RKE: {"privateRegistries": [registry]}})
    assert bed.apply("cluster_present") == {}
    del registry["isDefault"]
    changes = bed.converge("cluster_present")
    assert old_and_new(changes, f"{RKE}.privateRegistries") == {"[0].isDefault": (True, None)}
    assert bed.stored("rke1")[RKE]["privateRegistries"][0]["isDefault"] is False


def test_false_is_sent_for_a_switch_that_is_on_when_left_out(bed):
    bed.make("rke2")
    options = {"ignoreDaemonSets": False}
    bed.cluster["settings"] = {"rkeConfig": {"upgradeStrategy": {"workerDrainOptions": options}}}
    bed.converge("cluster_present")
    assert bed.stored("rke2")["spec"]["rkeConfig"]["upgradeStrategy"]["workerDrainOptions"] == options


def secret_settings(secret):
    """Return settings that hold ``secret`` in each way that Rancher users write one."""
    manifest = f"kind: Secret\nstringData:\n  config: {secret}-8\n"
    return {
        "agentEnvVars": [
            {"name": "HTTPS_PROXY", "value": f"http://me:{secret}/1@proxy.example:3128"},
            {"name": "VAULT_TOKEN", "value": f"{secret}-2"},
        ],
        "rkeConfig": {
            "machineGlobalConfig": {
                "etcd-s3-secret-key": f"{secret}-3",
                "agent-token": f"{secret}-4",
                "datastore-endpoint": f"mysql://k3s:{secret}-5@tcp(db.example:3306)/k3s",
                "kube-apiserver-arg": [f"oidc-client-secret={secret}-6"],
            },
            "chartValues": {"rancher-vsphere-cpi": {"vCenter": {"password": f"{secret}-7"}}},
            "additionalManifest": manifest,
        },
    }


def test_no_secret_shows_as_it_comes_changes_or_goes(bed):
    bed.make("rke2")
    bed.cluster["settings"] = secret_settings("hush-first")
    added = bed.converge("cluster_present")
    assert added["spec.agentEnvVars[0].value"]["new"] == f"http://me:{MASK}@proxy.example:3128"
    command = bed.call("node_command", "workers")
    bed.cluster["settings"] = secret_settings("hush-second")
    changed = bed.converge("cluster_present")
    assert len(changed) == 8
    bed.cluster["settings"] = {"agentEnvVars": [], "rkeConfig": {"machineGlobalConfig": None}}
    del bed.cluster["network_plugin"]
    del bed.stored("rke2")["spec"]["rkeConfig"]["machineGlobalConfig"]["cni"]
    removed = bed.converge("cluster_present")
    assert removed["spec.agentEnvVars[1].name"] == {"old": "VAULT_TOKEN", "new": None}
    assert "hush" not in json.dumps([added, command, changed, removed])


@both_apis
def test_a_value_from_sdb_stays_masked_after_pillar_has_dropped_it(bed, monkeypatch, tmp_path, kind):
    monkeypatch.setenv("NOTE", "hush-first")
    variable = {"name": "NOTE", "value": "sdb://store/NOTE"}
    bed.make(kind, settings={"agentEnvVars": [variable]})
    monkeypatch.setenv("NOTE", "hush-second")
    assert list(bed.converge("cluster_present").values()) == [{"old": MASK, "new": MASK}]
    variable["value"] = "plain"
    assert "hush" not in bed.call("node_command", "workers")
    assert list(bed.converge("cluster_present").values()) == [{"old": MASK, "new": MASK}]
    variable["value"] = "other"
    assert list(bed.converge("cluster_present").values()) == [{"old": "plain", "new": "other"}]
    (record,) = (tmp_path / "cache").rglob("sdb-*.json")
    assert "hush" not in record.read_text()


@pytest.mark.parametrize("kind", ["rke1", "rke2"])
def test_a_node_command_that_lags_behind_a_change_is_masked(bed, monkeypatch, kind):
    monkeypatch.setenv("NOTE", "hush-first")
    bed.make(kind, settings={"agentEnvVars": [{"name": "NOTE", "value": "sdb://store/NOTE"}]})
    former = bed.call("node_command", "workers", reveal=True)
    monkeypatch.setenv("NOTE", "hush-second")
    bed.converge("cluster_present")
    monkeypatch.setattr("saltext_estate.rancher.join.tokens.fetch", lambda *_: {"nodeCommand": former})
    assert "hush-first" in former
    assert "hush" not in bed.call("node_command", "workers")


def test_a_refusal_that_quotes_secrets_is_masked(bed, rancher, monkeypatch):
    monkeypatch.setenv("NOTE", 'hush "sdb"')
    bed.make("rke2", settings=secret_settings("hush-first"))
    bed.cluster["settings"] = {"agentEnvVars": [{"name": "NOTE", "value": "sdb://store/NOTE"}]}
    rancher.faults.refusal = r'Invalid value: "hush \"sdb\"", hush-first-3, hush-first/1 and hush-first-6'
    ret = bed.state("cluster_present")
    assert ret.comment.endswith(f'Invalid value: "{MASK}", {MASK}, {MASK} and {MASK}')


def test_a_status_message_that_quotes_a_secret_is_masked(bed, rancher):
    bed.build("rke2")
    rancher.faults.stuck = rancher.nodes[0]["transitioningMessage"] = "S3 refuses hush-first-3"
    bed.cluster["settings"] = secret_settings("hush-first")
    bed.apply("cluster_present")
    bed.await_state("updating")
    bed.pillar["timeouts"]["active"] = 0.1
    messages = [
        bed.state("cluster_active", test=True).comment,
        bed.state("cluster_active").comment,
        bed.call("clusters")["workers"]["message"],
        bed.call("nodes", "workers")["node-1"]["message"],
        *bed.loader.functions["estate.health"]("rancher")["problems"],
    ]
    assert [f"S3 refuses {MASK}" in message for message in messages] == [True] * 5


RESTRICTED = {"node-role.kubernetes.io/ingress": "", "example.k8s.io/tier": "db"}
ALLOWED = {"topology.kubernetes.io/zone": "a", "node.kubernetes.io/pool": "b", "my-k8s.io/rack": "007"}


@every_kind
def test_restricted_labels_are_set_after_the_join(bed, rancher, kind):
    bed.make(kind)
    bed.node["labels"] = RESTRICTED | ALLOWED
    assert set(bed.converge("node_registered")) == {"node", *(f"label {key}" for key in RESTRICTED)}
    (row,) = rancher.nodes
    assert ALLOWED.keys() <= row["customConfig"]["label"].keys()
    assert not RESTRICTED.keys() & row["customConfig"]["label"].keys()
    assert (RESTRICTED | ALLOWED).items() <= row["labels"].items()


def test_restricted_labels_fail_until_the_node_is_up_and_are_set_by_a_rerun(bed, rancher):
    bed.make("rke2")
    bed.node["labels"] = RESTRICTED
    rancher.faults.stuck = "pulling images"
    bed.pillar["timeouts"]["active"] = 0.1
    ret = bed.state("node_registered")
    assert (ret.result, list(ret.changes)) == (False, ["node"])
    assert bed.state("node_registered", test=True).result is None
    rancher.faults.stuck = None
    bed.pillar["timeouts"]["active"] = 20
    assert len(bed.apply("node_registered")) == 2
    assert RESTRICTED.items() <= rancher.nodes[0]["labels"].items()


def test_a_node_that_is_down_still_gets_its_labels(bed, rancher):
    bed.build("rke2")
    rancher.nodes[0]["state"] = "unavailable"
    bed.node["labels"] = {"zone": "b"}
    assert bed.converge("node_registered") == {"label zone": {"old": None, "new": "b"}}


@pytest.mark.parametrize("value", [True, 1.1, None])
def test_a_label_that_is_not_text_is_refused(bed, value):
    bed.node["labels"] = {"zone": value}
    assert "nodes:node-1:labels:zone" in bed.refused("checked")
