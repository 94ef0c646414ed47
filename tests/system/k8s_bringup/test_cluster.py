"""One cluster's life, in order, on two hosts with real containerd, kubelet, kubeadm and Helm."""

import base64
import hashlib
import json
import re
import tarfile

import pytest
import yaml

from estate_lab.k8s.workloads import CALICO_MANIFEST, build_chart
from estate_lab.systems import k8s_bringup as lab
from estate_lab.systems.k8s_bringup import CONTROLLER, WORKER
from estate_lab.web import CertificateAuthority, Response, Server
from saltext_estate.core.plan import diff
from tests.contract.contract import (
    ProviderContract,
    RemovalContract,
    actions_by_address,
    assert_apply_equals_plan,
    assert_converged,
    comments,
    listed,
    outside,
)
from tests.support import eventually
from tests.system.conftest import Operator, events_recorded
from tests.system.k8s_bringup.subject import (
    RECORDS_DIR,
    Nodes,
    NodesWithEveryAction,
    NodesWithLeftovers,
    declare_worker,
    has_worker_joined,
    kill_when,
    lose_records,
)

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]

STATE_DIR = "/var/lib/saltext-estate/k8s_bringup"
CLUSTER_ADDRESS = f"k8s_bringup:{CONTROLLER}:cluster:kubernetes"
OIDC = {"client_id": "a: b #c", "issuer_url": "https://127.0.0.1:9", "username_claim": "email"}
CA = CertificateAuthority("users-ca")
INITIALIZED = "k8s-bringup-initialized"
HELM_DEPLOYED = "k8s-bringup-helm-deployed"
INGRESS_LABEL = "node-role.kubernetes.io/ingress"  # a kubelet does not start with it
LABEL_CONFIG = {"nodeRegistration": {"kubeletExtraArgs": {"node-labels": f"{INGRESS_LABEL}=,rack=a1"}}}
PASSWORDS = {"proxy": "pr0xy-s3cret", "repository": "rep0-s3cret", "value": "va1ue-s3cret"}


@pytest.fixture(scope="module")
def cluster(hosts_can_run, tmp_path_factory):
    with lab.running(
        tmp_path_factory.mktemp("k8s"), print, options={"log_level_logfile": "debug"}
    ) as cluster:
        cluster.controller.write("/root/ca.crt", CA.pem)
        cluster.controller.write("/root/ca.key", CA.key_pem, 0o600)
        cluster.base_pillar = {
            "k8s_root_ca_cert": "/root/ca.crt",
            "k8s_root_ca_key": "/root/ca.key",
            "docker_http_proxy": f"http://me:{PASSWORDS['proxy']}@127.0.0.1:9",
            "admin_password": "of another role",
            "kubeadm_config": {"InitConfiguration": LABEL_CONFIG, "JoinConfiguration": LABEL_CONFIG},
        }
        cluster.declare(**cluster.base_pillar)
        declare_worker(cluster)
        with events_recorded(cluster.site):
            yield cluster


@pytest.fixture(scope="module")
def operator(cluster):
    return Operator(cluster.site)


@pytest.fixture
def declare(cluster):
    """A function that merges its arguments into pillar. With ``keep``, later tests get them too."""

    def write(keep=False, **overrides):
        pillar = diff.deep_merge(cluster.base_pillar, overrides)
        cluster.base_pillar = pillar if keep else cluster.base_pillar
        cluster.declare(**pillar)

    write()
    return write


@pytest.fixture
def built(cluster, operator, declare):
    """A running cluster. It is built here only if the test that builds it from a plan was not selected."""
    if not has_worker_joined(cluster):
        assert operator.runner("k8s_bringup.run").code == 0
    if "made-earlier" not in cluster.kubectl("get", "configmaps"):
        cluster.kubectl("create", "configmap", "made-earlier")


@pytest.fixture
def both_hosts(cluster, built):
    """A subject whose plans select the controller and the worker. What earlier tests left is not in them."""
    lose_records(cluster)
    subject = Nodes(cluster)
    subject.selects_all = True
    return subject


def changes_by_address(report):
    return {change["address"]: change for change in listed(report)}


def file_checksums(host):
    files = f"/etc /var/lib/saltext-estate -path {RECORDS_DIR} -prune -o -type f"
    listing = f"find {files} -exec sha256sum {{}} + | sort"
    return host.run("sh", "-c", listing).stdout


def container_id(cluster, component):
    """Return the container id of a control plane component, which changes when it restarts."""
    jsonpath = "jsonpath={.status.containerStatuses[0].containerID}"
    return cluster.kubectl("-n", "kube-system", "get", "pod", f"{component}-{CONTROLLER}", "-o", jsonpath)


def node_labels(cluster, node):
    return json.loads(cluster.kubectl("get", "node", node, "-o", "jsonpath={.metadata.labels}"))


def recorded_stage(host):
    return json.loads(host.path(f"{STATE_DIR}/record.json").read_text()).get("stage")


def test_all_errors_are_reported_together_and_nothing_changes(cluster, operator, declare):
    before = file_checksums(cluster.controller)
    declare(
        cluster_pod_subnet="10.100.0.0/16", k8s_root_ca_key="/root/ca.crt", manifests=["salt://none.yaml"]
    )
    result = operator.apply(CONTROLLER, "k8s_bringup")
    comment = result.states["k8s-bringup-checked"]["comment"]
    assert (result.code, result.changes) == (1, {})
    assert all(key in comment for key in ("cluster_service_subnet", "k8s_root_ca_key", "manifests:0"))
    declare(kubeadm_config={"ClusterConfiguration": {"apiSerber": {}}})
    assert "apiSerber" in operator.apply(CONTROLLER, "k8s_bringup").failures
    assert file_checksums(cluster.controller) == before


def test_a_worker_that_does_not_fit_is_refused_and_no_host_changes(cluster, operator, declare):
    worker = cluster.hosts[WORKER]
    before = [file_checksums(host) for host in cluster.hosts.values()]
    worker.write("/usr/local/bin/kubeadm", "#!/bin/sh\necho v1.33.4\n", 0o755)
    worker.write("/usr/local/bin/kubelet", "#!/bin/sh\necho Kubernetes v1.35.0\n", 0o755)
    report = operator.runner("k8s_bringup.run")
    worker.run("rm", "/usr/local/bin/kubeadm", "/usr/local/bin/kubelet")
    assert (report.code, report.failed) == (1, [WORKER])
    assert re.search(r"kubeadm is v1.33.4.*\n.*kubelet is v1.35.0", report.results[WORKER]["comment"])
    declare(node_name=CONTROLLER)
    report = operator.runner("k8s_bringup.run", "test=True")
    assert "another node named" in report.results[WORKER]["comment"]
    assert report.results[CONTROLLER]["changes"]["initialized"]["cluster"]["old"] is None
    assert operator.call(CONTROLLER, "k8s_bringup.plan").data["cost"] == "first_run"
    assert [file_checksums(host) for host in cluster.hosts.values()] == before


def test_the_apply_of_a_saved_plan_builds_the_cluster_as_the_plan_shows(cluster, declare):
    subject = Nodes(cluster)
    plan = assert_apply_equals_plan(subject)
    attributes = changes_by_address(plan)[CLUSTER_ADDRESS]["attributes"]
    assert attributes.pop("cluster")["new"].startswith("v1.")
    assert {name: values["new"] for name, values in attributes.items()} == {
        "CNI and add-ons": "salt://calico.yaml, salt://hello-0.1.0.tgz",
        "roles": "control-plane, etcd, worker",
    }
    assert set(actions_by_address(plan).values()) == {"create", "update"}
    assert CLUSTER_ADDRESS in subject.writes()
    assert_converged(subject)


class TestContract(ProviderContract):
    subject_class = Nodes
    test_from_empty_the_apply_makes_the_plans_changes = None  # the test above has built the only cluster
    # The long tests have these.
    test_an_extra_change_is_refused_with_nothing_written = None
    test_after_a_kill_at_each_change_a_rerun_converges_within_the_plan = None

    @pytest.fixture
    def subject(self, cluster, built):
        return Nodes(cluster)


@pytest.mark.long
@pytest.mark.timeout(2400)
class TestContractInFull(ProviderContract):
    subject_class = NodesWithEveryAction
    test_from_empty_the_apply_makes_the_plans_changes = None

    @pytest.fixture
    def subject(self, cluster, built):
        return NodesWithEveryAction(cluster)


@pytest.mark.long
class TestRemovals(RemovalContract):
    @pytest.fixture
    def subject(self, cluster, built):
        declare_worker(cluster)
        return NodesWithLeftovers(cluster)


def test_the_cluster_works(cluster, operator, built):
    nodes = cluster.kubectl("get", "nodes", "-owide")
    assert re.search(rf"{CONTROLLER} +Ready", nodes)
    assert re.search(rf"{WORKER} +Ready .* 192.168.206.11", nodes)
    assert re.search(r"hello-\S+ +1/1 +Running", cluster.kubectl("-n", "demo", "get", "pods"))
    for name in cluster.hosts:
        assert "10.96.0.1" in cluster.look_up("kubernetes.default.svc.cluster.local", name)
        assert node_labels(cluster, name).items() >= {INGRESS_LABEL: "", "rack": "a1"}.items()
    assert cluster.controller.path("/etc/kubernetes/pki/ca.crt").read_text() == CA.pem
    assert "minion" not in cluster.controller.run("kubeadm", "token", "list").stdout
    assert operator.call(CONTROLLER, "k8s_bringup.plan").data["cost"] == "nothing"
    assert (
        operator.call(CONTROLLER, "k8s_bringup.addresses").data["cluster_host"]["floating"] == "192.168.206.2"
    )
    status = operator.call(CONTROLLER, "k8s_bringup.status")
    assert (status.code, status.data["certificates"]["/etc/kubernetes/admin.conf"]["days_left"]) == (0, 364)
    highstate = operator.apply(WORKER)
    assert (highstate.code, highstate.changes) == (0, {})


def test_loopback_and_resolver_are_left_alone_by_default(cluster, built):
    assert "192.168" not in cluster.controller.run("ip", "address", "show", "lo").stdout
    assert cluster.controller.path("/etc/resolv.conf").read_text() == "nameserver 127.0.0.1\n"


def test_a_workers_labels_change_after_its_gate(cluster, operator, declare, built):
    declare(run={"waves": [{"name": "workers", "hosts": [WORKER], "gate": True}]})
    registration = {"nodeRegistration": {"kubeletExtraArgs": {"node-labels": "rack=b2"}}}
    declare_worker(cluster, kubeadm_config={"JoinConfiguration": registration})
    assert operator.runner("k8s_bringup.run").code == 4
    assert node_labels(cluster, WORKER)["rack"] == "a1"
    report = operator.runner("k8s_bringup.run", "approve=workers")
    assert (report.code, report.summary) == (0, "1 unchanged, 1 changed")
    changes = report.results[WORKER]["changes"][f"labels of {WORKER}"]
    assert changes == {"rack": {"old": "a1", "new": "b2"}, INGRESS_LABEL: {"old": "", "new": None}}
    assert INGRESS_LABEL not in node_labels(cluster, WORKER)
    assert node_labels(cluster, WORKER)["rack"] == "b2"


def test_a_highstate_adds_a_name_and_a_release_and_restores_what_was_deleted(
    cluster, operator, declare, built, repository
):
    before = container_id(cluster, "kube-apiserver")
    cluster.kubectl("-n", "demo", "delete", "deployment/hello")
    cluster.kubectl("-n", "kube-system", "delete", "daemonset/calico-node")
    assert set(operator.runner("k8s_bringup.status").failed) == {
        "Deployment hello of release demo/hello",
        "DaemonSet kube-system/calico-node",
    }
    assert not cluster.serves("api.example.org")
    declare(keep=True, apiserver_cert_sans=["api.example.org", "fd00:0::7"])
    release = {"chart": "ours/hello", "values": {"password": PASSWORDS["value"]}}
    declare(helm={"repositories": repository[0], "releases": {"first": release}})
    assert operator.call(CONTROLLER, "k8s_bringup.plan").data["cost"] == "in_place"
    names = operator.converge(CONTROLLER)[INITIALIZED]["API server's names"]
    assert set(names["new"]) - set(names["old"]) == {"api.example.org", "fd00::7"}
    assert cluster.serves("api.example.org")
    assert container_id(cluster, "kube-apiserver") == before
    assert revisions(cluster, "first") == [("hello-1.0.0", "deployed")]
    assert re.search(r"hello-\S+ +1/1 +Running", cluster.kubectl("-n", "demo", "get", "pods"))
    assert operator.runner("k8s_bringup.status").code == 0


@pytest.mark.long
def test_oidc_restarts_only_the_api_server(cluster, operator, declare, built):
    etcd = container_id(cluster, "etcd")
    declare(keep=True, apiserver_oidc=OIDC | {"client_id": "other"})
    changes = operator.converge(CONTROLLER, "k8s_bringup")[INITIALIZED]
    assert [name for name in changes if "." not in name] == ["kube-apiserver", "kubeadm-config"]
    assert container_id(cluster, "etcd") == etcd


@pytest.mark.usefixtures("built")
@pytest.mark.parametrize(
    ("kubeadm_config", "patch", "message"),
    [
        pytest.param(
            {"ClusterConfiguration": {"apiServer": {"extraArgs": {"no-such-flag": 1}}}},
            {},
            "no-such-flag",
            marks=pytest.mark.long,
        ),
        ({"KubeletConfiguration": {"imageGCLowThresholdPercent": 101}}, {}, "kubelet is not healthy"),
        # In pillar this typo is refused. In a patch it is not seen, and the kubelet starts healthy.
        pytest.param(
            {"KubeletConfiguration": {"maxPods": 99}},
            {"staticPodPath": "/etc/kubernetes/manifest"},
            "kubelet does not run the manifests",
            marks=pytest.mark.long,
        ),
    ],
)
def test_settings_that_do_not_work_are_rolled_back(
    cluster, operator, declare, kubeadm_config, patch, message
):
    declare(kubeadm_config=kubeadm_config, timeouts={"api": 15})
    patch_file = cluster.controller.path("/srv/kubeadm-patches/kubeletconfiguration.json")
    patch_file.write_text(json.dumps(patch))
    failures = operator.apply(CONTROLLER, "k8s_bringup").failures
    patch_file.unlink()
    assert message in failures
    assert "put back, and work" in failures
    assert "made-earlier" in cluster.kubectl("get", "configmaps")
    assert operator.call(CONTROLLER, "k8s_bringup.plan").data["last_run"] == "incomplete"
    declare()
    assert operator.apply(CONTROLLER, "k8s_bringup").failures == ""


@pytest.mark.long
def test_a_cni_whose_image_does_not_exist_fails_until_it_is_corrected(cluster, operator, declare, built):
    manifest = cluster.files / "calico.yaml"
    manifest.write_text(CALICO_MANIFEST.replace("busybox:1", "busybox:none"))
    declare(pods_wait_time=3)
    failures = [operator.apply(CONTROLLER, "k8s_bringup").failures for _ in range(2)]
    manifest.write_text(CALICO_MANIFEST)
    assert all("calico-node" in text for text in failures)
    declare()
    assert operator.apply(CONTROLLER, "k8s_bringup").failures == ""


@pytest.fixture
def repository(cluster):
    """Serve a Helm repository with a password. Yield its pillar, and its list of versions to append to."""
    versions = ["1.0.0"]
    authority = CertificateAuthority()
    authorization = "Basic " + base64.b64encode(f"me:{PASSWORDS['repository']}".encode()).decode()

    def serve_repository(request):
        if request.headers.get("Authorization") != authorization:
            return Response(401)
        if request.path != "/index.yaml":
            return Response(200, build_chart(request.path[len("/hello-") : -len(".tgz")]))
        entries = [
            {"apiVersion": "v2", "name": "hello", "version": version, "urls": [f"hello-{version}.tgz"]}
            for version in versions
        ]
        return Response(200, yaml.safe_dump({"apiVersion": "v1", "entries": {"hello": entries}}).encode())

    with Server(serve_repository, authority) as server:
        cluster.controller.relay(server.port)
        cluster.controller.write("/root/charts.pem", authority.pem)
        entry = {"url": server.url, "username": "me", "password": PASSWORDS["repository"]}
        yield {"ours": {**entry, "ca_file": "/root/charts.pem"}}, versions


def revisions(cluster, name):
    history = cluster.controller.run(
        "helm", "--kubeconfig=/etc/kubernetes/admin.conf", "history", name, "-ojson"
    )
    return [(revision["chart"], revision["status"]) for revision in json.loads(history.stdout)]


@pytest.mark.long
def test_helm_makes_a_revision_only_for_a_change(cluster, operator, declare, built, repository):
    repositories, versions = repository

    def apply_release(**options):
        declare(helm={"repositories": repositories, "releases": {"web": {"chart": "ours/hello", **options}}})
        return operator.converge(CONTROLLER, "k8s_bringup")[HELM_DEPLOYED]["release default/web"]

    apply_release()
    versions.append("1.1.0")
    values = {"replicas": 2, "password": PASSWORDS["value"], "text": "yes: {{ é 🙂", "large": 2**40}
    assert apply_release(values=values)["values"]["replicas"] == {"old": None, "new": 2}
    assert apply_release(values=values, version="1.1.0") == {"version": {"old": "1.0.0", "new": "1.1.0"}}
    assert [name for name, _ in revisions(cluster, "web")] == ["hello-1.0.0", "hello-1.0.0", "hello-1.1.0"]


def declare_slow_release(declare, seconds=600, **values):
    release = {"chart": "salt://hello-0.1.0.tgz", "values": values}
    declare(helm={"releases": {"slow": release}}, timeouts={"helm": seconds})


def test_a_release_that_is_killed_is_finished_later(cluster, operator, declare, built):
    def has_config_map():
        return "slow" in cluster.kubectl("get", "configmaps")

    declare_slow_release(declare, image="none", settings={"added": "by the killed revision"})
    assert kill_when(cluster, CONTROLLER, has_config_map, "salt", CONTROLLER, "state.apply", "k8s_bringup")
    declare_slow_release(declare)
    result = operator.apply(CONTROLLER, "k8s_bringup")
    changes = result.changes[HELM_DEPLOYED]["release default/slow"]
    assert (result.failures, changes["status"]) == ("", {"old": "pending-install", "new": "deployed"})
    assert changes["ConfigMap slow"] == {"old": "present", "new": None}
    assert not has_config_map()
    assert revisions(cluster, "slow")[-1][1] == "deployed"


@pytest.mark.long
def test_an_upgrade_that_fails_or_is_killed_is_finished_later(cluster, operator, declare, built):
    declare_slow_release(declare, 5, image="none")
    assert re.search(
        r"pod default/slow-\S+: .*ErrImageNeverPull", operator.apply(CONTROLLER, "k8s_bringup").failures
    )
    status = operator.runner("k8s_bringup.status")
    assert status.summary == "2 of 2 nodes Ready; 1 pod not Ready; 1 object missing or failed"
    declare_slow_release(declare)
    assert operator.apply(CONTROLLER, "k8s_bringup").failures == ""
    declare_slow_release(declare, image="nor", settings={"added": "by the upgrade"})
    highstate = ("salt", CONTROLLER, "state.apply", "k8s_bringup")
    assert kill_when(cluster, CONTROLLER, lambda: "slow" in cluster.kubectl("get", "configmaps"), *highstate)
    declare_slow_release(declare)
    changes = operator.converge(CONTROLLER, "k8s_bringup")[HELM_DEPLOYED]["release default/slow"]
    assert changes["status"] == {"old": "pending-upgrade", "new": "deployed"}
    statuses = [status for _, status in revisions(cluster, "slow")]
    assert statuses[-4:] == ["failed", "superseded", "failed", "deployed"]


def test_values_that_the_cluster_refuses_fail_a_plan(operator, declare, built):
    declare(helm={"releases": {"hello": {"values": {"replicas": -1}}}})
    report = operator.runner("k8s_bringup.run", "test=True")
    assert (report.code, report.failed) == (1, [CONTROLLER])
    assert "spec.replicas: Invalid value" in report.results[CONTROLLER]["comment"]


def test_what_would_mislead_the_rebuild_check_is_refused(cluster, operator, declare, built):
    flags = [{"name": "service-cluster-ip-range", "value": "10.96.0.0/16"}]
    declare(kubeadm_config={"ClusterConfiguration": {"apiServer": {"extraArgs": flags}}})
    assert "service-cluster-ip-range follows from" in operator.apply(CONTROLLER, "k8s_bringup").failures
    declare()
    manifest = cluster.controller.path("/etc/kubernetes/manifests/kube-scheduler.yaml")
    hidden_manifest = manifest.rename(manifest.with_name(".aside"))
    failures = operator.apply(CONTROLLER, "k8s_bringup").failures
    hidden_manifest.rename(manifest)
    assert "lacks kube-scheduler.yaml" in failures


def test_missing_images_fail_the_run_before_any_component_is_stopped(cluster, operator, declare, built):
    before = container_id(cluster, "kube-apiserver")
    declare(kubeadm_config={"ClusterConfiguration": {"imageRepository": "elsewhere.test"}})
    assert "lacks elsewhere.test/etcd" in operator.apply(CONTROLLER, "k8s_bringup").failures
    assert container_id(cluster, "kube-apiserver") == before


def test_a_cluster_that_the_pack_did_not_create_needs_adopt(cluster, operator, declare, built):
    cluster.controller.run("mv", STATE_DIR, "/root/state")
    assert "k8s_bringup:adopt" in operator.apply(CONTROLLER, "k8s_bringup").failures
    second_controller = {"name": "controller-1", "labels": {"node-role.kubernetes.io/control-plane": ""}}
    cluster.controller.write(
        "/root/node.json", json.dumps({"apiVersion": "v1", "kind": "Node", "metadata": second_controller})
    )
    cluster.kubectl("create", "--filename=/root/node.json")
    declare(adopt=True)
    refused = operator.apply(CONTROLLER, "k8s_bringup")
    cluster.kubectl("delete", "node/controller-1")
    cluster.controller.run("sh", "-c", f"rm -rf {STATE_DIR} && mv /root/state {STATE_DIR}")
    assert "other controllers (controller-1)" in refused.failures
    assert refused.changes == {}


@pytest.mark.long
def test_a_plan_adopts_the_cluster_and_changes_its_components_in_place(cluster, declare, both_hosts):
    etcd = container_id(cluster, "etcd")
    cluster.controller.run("rm", "-rf", STATE_DIR)
    taints = [{"key": "own", "effect": "PreferNoSchedule"}]
    kubeadm_config = {
        "KubeletConfiguration": {"maxPods": 77},
        "KubeProxyConfiguration": {"configSyncPeriod": "7m0s"},
        "InitConfiguration": {"nodeRegistration": {"taints": taints}},
    }
    declare(keep=True, adopt=True, apiserver_oidc=OIDC, kubeadm_config=kubeadm_config)
    changes = changes_by_address(assert_apply_equals_plan(both_hosts))
    assert changes[CLUSTER_ADDRESS]["importing"]
    restarted = {
        address.split(":", 2)[2]: change for address, change in changes.items() if "disruptive" in change
    }
    assert restarted.keys() >= {
        "pod:kube-apiserver",
        "pod:kube-scheduler",
        "service:kubelet",
        "addon:kube-proxy",
    }
    assert restarted["service:kubelet"]["attributes"] == {"maxPods": {"old": None, "new": 77}}
    assert container_id(cluster, "etcd") == etcd
    pod = cluster.kubectl("-n", "kube-system", "get", "pod", f"kube-apiserver-{CONTROLLER}", "-o", "json")
    assert "--oidc-client-id=a: b #c" in json.loads(pod)["spec"]["containers"][0]["command"]
    config_maps = cluster.kubectl("-n", "kube-system", "get", "cm", "kubeadm-config", "kube-proxy", "-oyaml")
    assert "oidc-client-id" in config_maps
    assert "7m0s" in config_maps
    assert json.loads(cluster.kubectl("get", "node", CONTROLLER, "-o", "jsonpath={.spec.taints}")) == taints
    capacity = ("get", "node", CONTROLLER, "-o", "jsonpath={.status.capacity.pods}")
    eventually(lambda: cluster.kubectl(*capacity) == "77")
    assert "made-earlier" in cluster.kubectl("get", "configmaps")
    assert_converged(both_hosts)


@pytest.mark.long
def test_an_adoption_names_each_setting_that_it_would_drop(cluster, operator, declare, built):
    kubeadm_config = {
        "KubeletConfiguration": {"maxPods": 77},
        "KubeProxyConfiguration": {"configSyncPeriod": "7m0s"},
    }
    declare(keep=True, apiserver_oidc=OIDC, kubeadm_config=kubeadm_config)
    assert operator.apply(CONTROLLER, "k8s_bringup").failures == ""
    before = container_id(cluster, "kube-apiserver")
    cluster.controller.run("rm", "-r", STATE_DIR)
    dropped = {kind: dict.fromkeys(settings) for kind, settings in kubeadm_config.items()}
    declare(adopt=True, apiserver_oidc=None, kubeadm_config=dropped)
    planned = operator.apply(CONTROLLER, "k8s_bringup", "test=True").changes[INITIALIZED]
    assert planned["kube-apiserver"]["flags.oidc-username-claim"] == {"old": "email", "new": None}
    assert planned["kubelet"] == {"maxPods": {"old": 77, "new": None}}
    assert planned["kube-proxy"] == {"configSyncPeriod": {"old": "7m0s", "new": "0s"}}
    declare(adopt=True)
    operator.converge(CONTROLLER, "k8s_bringup")
    assert container_id(cluster, "kube-apiserver") == before


@pytest.mark.long
def test_a_rebuild_needs_its_id_and_survives_kills_within_one_plan(cluster, operator, declare, both_hosts):
    host = cluster.controller
    worker = cluster.hosts[WORKER]
    host.write("/etc/kubernetes/manifests/mine.txt", "")
    worker.write("/var/lib/etcd/member/theirs", "")
    declare(keep=True, cluster_service_subnet="10.96.0.0/16", allow_rebuild="rebuild-0000000000")
    cost = operator.call(CONTROLLER, "k8s_bringup.plan").data
    before = file_checksums(host)
    assert cost["cost"] == "rebuild"
    assert cost["rebuild_id"] in operator.apply(CONTROLLER, "k8s_bringup").failures
    declare(keep=True, allow_rebuild=cost["rebuild_id"])
    plan = both_hosts.plan()
    replaced = [address for address, action in actions_by_address(plan).items() if action == "replace"]
    assert replaced == [CLUSTER_ADDRESS, f"k8s_bringup:{WORKER}:node:{WORKER}"], comments(plan)
    assert (
        "rebuilt first" in operator.call(CONTROLLER, "state.single", "k8s_bringup.initialized", "alone").text
    )
    assert file_checksums(host) == before

    apply_plan = ("salt-run", "estate.apply", f"plan={both_hosts.plan_path}")
    etcd_data = host.path("/var/lib/etcd/member")
    assert kill_when(cluster, CONTROLLER, lambda: not etcd_data.exists(), *apply_plan)
    assert kill_when(cluster, CONTROLLER, etcd_data.exists, *apply_plan)
    assert recorded_stage(host) == "init"
    assert kill_when(cluster, WORKER, lambda: recorded_stage(worker) == "join", *apply_plan)
    report = both_hosts.apply()
    assert report.code == 0, comments(report)
    assert outside(actions_by_address(report), plan) == []
    assert_converged(both_hosts)
    assert len(re.findall(" Ready ", cluster.kubectl("get", "nodes"))) == 2
    assert "made-earlier" not in cluster.kubectl("get", "configmaps")
    assert host.path("/etc/kubernetes/manifests/mine.txt").exists()
    assert worker.path("/var/lib/etcd/member/theirs").exists()

    (backup,) = host.path(f"{STATE_DIR}/backups").iterdir()
    snapshot = (backup / "etcd.db").read_bytes()
    assert b"/registry/configmaps/default/made-earlier" in snapshot
    assert hashlib.sha256(snapshot[:-32]).digest() == snapshot[-32:]
    with tarfile.open(backup / "kubernetes.tar") as archive:
        assert "kubernetes/pki/sa.key" in archive.getnames()
    assert {path.stat().st_mode & 0o077 for path in (backup, *backup.iterdir())} == {0}

    declare(cluster_service_subnet="10.96.0.0/12")
    assert "needs a rebuild" in operator.apply(CONTROLLER, "k8s_bringup").failures


@pytest.mark.long
def test_a_rebuild_survives_a_failed_reset_and_a_kill_before_etcd_starts(cluster, operator, declare, built):
    host = cluster.controller
    declare(keep=True, cluster_service_subnet="10.96.0.0/17", allow_rebuild=True)
    host.write(
        "/usr/local/bin/kubeadm", '#!/bin/sh\n[ "$1" != reset ] && exec /usr/bin/kubeadm "$@"\n', 0o755
    )
    assert "kubeadm reset exited 1" in operator.apply(CONTROLLER, "k8s_bringup").failures
    host.run("sh", "-c", f"rm -r /usr/local/bin/kubeadm {STATE_DIR}/backups")
    declare(allow_rebuild=False)
    assert "needs a rebuild" in operator.apply(CONTROLLER, "k8s_bringup").failures
    assert "made-earlier" in cluster.kubectl("get", "configmaps")

    declare()
    highstate = ("salt", CONTROLLER, "state.apply", "k8s_bringup")
    assert kill_when(cluster, CONTROLLER, lambda: recorded_stage(host) == "init", *highstate)
    report = operator.runner("k8s_bringup.run")
    assert report.code == 0, report
    assert len(re.findall(" Ready ", cluster.kubectl("get", "nodes"))) == 2


def test_the_runners_that_keep_a_cluster(cluster, operator):
    name = operator.runner("k8s_bringup.snapshot").summary.split()[2]
    assert operator.call(CONTROLLER, "k8s_bringup.snapshots").data[name]["had_leader"] is True
    assert operator.runner("k8s_bringup.renew_certificates").summary == "no certificate is due"
    before = container_id(cluster, "kube-apiserver")
    assert operator.runner("k8s_bringup.renew_certificates", "force=True").code == 0
    assert container_id(cluster, "kube-apiserver") != before
    assert operator.runner("k8s_bringup.remove_node", WORKER).code == 0
    assert WORKER not in cluster.kubectl("get", "nodes")


def test_no_secret_has_reached_a_log_an_event_or_the_job_cache(cluster):
    root = cluster.site.root
    files = [root / "events", *(root / "daemons").rglob("jobs/**/*.p")]
    files += [host.path("/var/log/salt/minion") for host in cluster.hosts.values()]
    text = b"\n".join(path.read_bytes() for path in files).decode(errors="replace")
    assert "estate/k8s_bringup/run/step" in text
    assert "sealed1." in text
    assert [secret for secret in (*PASSWORDS.values(), CA.key_pem.splitlines()[1]) if secret in text] == []
    assert re.findall(r"\b[a-z0-9]{6}\.(?=[a-z]*\d)[a-z0-9]{16}\b", text) == []
