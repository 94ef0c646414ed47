"""One cluster's life, in order, on two hosts with real containerd, kubelet, kubeadm and Helm."""

import base64
import hashlib
import json
import re
import subprocess
import tarfile

import pytest
import yaml

from estate_lab.k8s.workloads import CALICO_MANIFEST, build_chart
from estate_lab.systems import k8s_bringup as lab
from estate_lab.systems.k8s_bringup import CONTROLLER, WORKER
from estate_lab.web import CertificateAuthority, Response, Server
from saltext_estate.core.plan import diff
from tests.support import eventually
from tests.system.conftest import Operator, events_recorded

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]

STATE_DIR = "/var/lib/saltext-estate/k8s_bringup"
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


def file_checksums(host):
    listing = "find /etc /var/lib/saltext-estate -type f -exec sha256sum {} + | sort"
    return host.run("sh", "-c", listing).stdout


def container_id(cluster, component):
    """Return the container id of a control plane component, which changes when it restarts."""
    jsonpath = "jsonpath={.status.containerStatuses[0].containerID}"
    return cluster.kubectl("-n", "kube-system", "get", "pod", f"{component}-{CONTROLLER}", "-o", jsonpath)


def kill_when(cluster, minion, condition, *command):
    """
    Start ``command``, kill the minion's service once ``condition`` holds, and start the service again.

    As in a crash, every program that the minion has started is killed too.
    """
    with subprocess.Popen(command, env=cluster.site.env, stdout=subprocess.DEVNULL) as job:
        eventually(condition, 180)
        cluster.hosts[minion].run("systemctl", "kill", "--signal=KILL", "salt-minion")
        job.kill()
    cluster.hosts[minion].run("systemctl", "restart", "salt-minion")
    cluster.site.wait_for([minion])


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


def test_a_dry_run_changes_nothing(cluster, operator, declare):
    before = file_checksums(cluster.controller)
    result = operator.apply(CONTROLLER, "test=True")
    assert (result.failures, result.changes[INITIALIZED]["cluster"]["old"]) == ("", None)
    assert operator.call(CONTROLLER, "k8s_bringup.plan").data["cost"] == "first_run"
    assert operator.runner("k8s_bringup.run", "test=True").summary == "2 would change"
    assert file_checksums(cluster.controller) == before


def test_a_highstate_brings_up_the_controller(cluster, operator, declare):
    operator.converge(CONTROLLER)
    assert re.search(rf"{CONTROLLER} +Ready", cluster.kubectl("get", "nodes"))
    assert re.search(r"hello-\S+ +1/1 +Running", cluster.kubectl("-n", "demo", "get", "pods"))
    assert "10.96.0.1" in cluster.look_up("kubernetes.default.svc.cluster.local")
    assert cluster.controller.path("/etc/kubernetes/pki/ca.crt").read_text() == CA.pem
    assert operator.call(CONTROLLER, "k8s_bringup.plan").data["cost"] == "nothing"
    assert (
        operator.call(CONTROLLER, "k8s_bringup.addresses").data["cluster_host"]["floating"] == "192.168.206.2"
    )
    status = operator.call(CONTROLLER, "k8s_bringup.status")
    assert (status.code, status.data["certificates"]["/etc/kubernetes/admin.conf"]["days_left"]) == (0, 364)
    assert node_labels(cluster, CONTROLLER).items() >= {INGRESS_LABEL: "", "rack": "a1"}.items()
    cluster.kubectl("create", "configmap", "made-earlier")


def test_loopback_and_resolver_are_left_alone_by_default(cluster):
    assert "192.168" not in cluster.controller.run("ip", "address", "show", "lo").stdout
    assert cluster.controller.path("/etc/resolv.conf").read_text() == "nameserver 127.0.0.1\n"


def test_a_new_name_is_served_without_a_restart(cluster, operator, declare):
    before = container_id(cluster, "kube-apiserver")
    assert not cluster.serves("api.example.org")
    declare(keep=True, apiserver_cert_sans=["api.example.org", "fd00:0::7"])
    assert operator.call(CONTROLLER, "k8s_bringup.plan").data["cost"] == "in_place"
    names = operator.converge(CONTROLLER, "k8s_bringup")[INITIALIZED]["API server's names"]
    assert set(names["new"]) - set(names["old"]) == {"api.example.org", "fd00::7"}
    assert cluster.serves("api.example.org")
    assert "made-earlier" in cluster.kubectl("get", "configmaps")
    assert container_id(cluster, "kube-apiserver") == before


def test_oidc_restarts_only_the_api_server(cluster, operator, declare):
    etcd = container_id(cluster, "etcd")
    oidc = {"client_id": "a: b #c", "issuer_url": "https://127.0.0.1:9", "username_claim": "email"}
    declare(keep=True, apiserver_oidc=oidc)
    changes = operator.converge(CONTROLLER, "k8s_bringup")[INITIALIZED]
    assert [name for name in changes if "." not in name] == ["kube-apiserver"]
    pod = cluster.kubectl("-n", "kube-system", "get", "pod", f"kube-apiserver-{CONTROLLER}", "-o", "json")
    assert "--oidc-client-id=a: b #c" in json.loads(pod)["spec"]["containers"][0]["command"]
    assert "oidc-client-id" in cluster.kubectl(
        "-n", "kube-system", "get", "cm", "kubeadm-config", "-o", "json"
    )
    assert container_id(cluster, "etcd") == etcd


@pytest.mark.parametrize(
    ("kubeadm_config", "patch", "message"),
    [
        ({"ClusterConfiguration": {"apiServer": {"extraArgs": {"no-such-flag": 1}}}}, {}, "no-such-flag"),
        ({"KubeletConfiguration": {"imageGCLowThresholdPercent": 101}}, {}, "kubelet is not healthy"),
        # In pillar this typo is refused. In a patch it is not seen, and the kubelet starts healthy.
        (
            {"KubeletConfiguration": {"maxPods": 99}},
            {"staticPodPath": "/etc/kubernetes/manifest"},
            "kubelet does not run the manifests",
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
    assert operator.apply(CONTROLLER, "k8s_bringup").changes == {}


def test_missing_images_fail_the_run_before_any_component_is_stopped(cluster, operator, declare):
    before = container_id(cluster, "kube-apiserver")
    declare(kubeadm_config={"ClusterConfiguration": {"imageRepository": "elsewhere.test"}})
    assert "lacks elsewhere.test/etcd" in operator.apply(CONTROLLER, "k8s_bringup").failures
    assert container_id(cluster, "kube-apiserver") == before


def test_the_kubelet_and_kube_proxy_change_in_place(cluster, operator, declare):
    component_configs = {
        "KubeletConfiguration": {"maxPods": 77},
        "KubeProxyConfiguration": {"configSyncPeriod": "7m0s"},
    }
    taints = [{"key": "own", "effect": "PreferNoSchedule"}]
    declare(
        keep=True,
        kubeadm_config=component_configs | {"InitConfiguration": {"nodeRegistration": {"taints": taints}}},
    )
    changes = operator.converge(CONTROLLER, "k8s_bringup")[INITIALIZED]
    assert changes["KubeletConfiguration.maxPods"] == {"old": None, "new": 77}
    assert "kube-scheduler pod" in changes
    assert json.loads(cluster.kubectl("get", "node", CONTROLLER, "-o", "jsonpath={.spec.taints}")) == taints
    capacity = ("get", "node", CONTROLLER, "-o", "jsonpath={.status.capacity.pods}")
    eventually(lambda: cluster.kubectl(*capacity) == "77")
    assert "7m0s" in cluster.kubectl("-n", "kube-system", "get", "cm", "kube-proxy", "-o", "yaml")


def test_a_cni_whose_image_does_not_exist_fails_until_it_is_corrected(cluster, operator, declare):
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


def test_helm_makes_a_revision_only_for_a_change(cluster, operator, declare, repository):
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


def test_a_release_that_fails_or_is_killed_is_finished_later(cluster, operator, declare):
    def declare_release(seconds=600, **values):
        entry = {"chart": "salt://hello-0.1.0.tgz", "values": values}
        declare(helm={"releases": {"slow": entry}}, timeouts={"helm": seconds})

    def has_config_map():
        return "slow" in cluster.kubectl("get", "configmaps")

    declare_release(5, image="none")
    assert re.search(
        r"pod default/slow-\S+: .*ErrImageNeverPull", operator.apply(CONTROLLER, "k8s_bringup").failures
    )
    status = operator.runner("k8s_bringup.status")
    assert status.code == 1
    assert status.summary == "1 of 1 node Ready; 1 pod not Ready; 1 object missing or failed"
    declare_release()
    assert operator.apply(CONTROLLER, "k8s_bringup").failures == ""
    declare_release(image="nor", settings={"added": "by the upgrade"})
    kill_when(cluster, CONTROLLER, has_config_map, "salt", CONTROLLER, "state.apply", "k8s_bringup")
    declare_release()
    changes = operator.converge(CONTROLLER, "k8s_bringup")[HELM_DEPLOYED]["release default/slow"]
    assert changes["status"] == {"old": "pending-upgrade", "new": "deployed"}
    assert changes["ConfigMap slow"] == {"old": "present", "new": None}
    assert not has_config_map()
    assert [revision_status for _, revision_status in revisions(cluster, "slow")] == [
        "failed",
        "superseded",
        "failed",
        "deployed",
    ]


def test_values_that_the_cluster_refuses_fail_a_plan(operator, declare):
    declare(helm={"releases": {"hello": {"values": {"replicas": -1}}}})
    report = operator.runner("k8s_bringup.run", "test=True")
    assert (report.code, report.failed) == (1, [CONTROLLER])
    assert "spec.replicas: Invalid value" in report.results[CONTROLLER]["comment"]


def test_what_was_deleted_by_hand_fails_the_status_and_comes_back(cluster, operator, declare):
    cluster.kubectl("-n", "demo", "delete", "deployment/hello")
    cluster.kubectl("-n", "kube-system", "delete", "daemonset/calico-node")
    status = operator.runner("k8s_bringup.status")
    assert set(status.failed) == {
        "Deployment hello of release demo/hello",
        "DaemonSet kube-system/calico-node",
    }
    assert operator.apply(CONTROLLER, "k8s_bringup").failures == ""
    assert re.search(r"hello-\S+ +1/1 +Running", cluster.kubectl("-n", "demo", "get", "pods"))
    assert operator.runner("k8s_bringup.status").code == 0


def test_what_would_mislead_the_rebuild_check_is_refused(cluster, operator, declare):
    flags = [{"name": "service-cluster-ip-range", "value": "10.96.0.0/16"}]
    declare(kubeadm_config={"ClusterConfiguration": {"apiServer": {"extraArgs": flags}}})
    assert "service-cluster-ip-range follows from" in operator.apply(CONTROLLER, "k8s_bringup").failures
    declare()
    manifest = cluster.controller.path("/etc/kubernetes/manifests/kube-scheduler.yaml")
    hidden_manifest = manifest.rename(manifest.with_name(".aside"))
    failures = operator.apply(CONTROLLER, "k8s_bringup").failures
    hidden_manifest.rename(manifest)
    assert "lacks kube-scheduler.yaml" in failures


def test_a_cluster_that_the_pack_did_not_create_needs_adopt(cluster, operator, declare):
    before = container_id(cluster, "kube-apiserver")
    cluster.controller.run("rm", "-r", STATE_DIR)
    assert "k8s_bringup:adopt" in operator.apply(CONTROLLER, "k8s_bringup").failures
    second_controller = {"name": "controller-1", "labels": {"node-role.kubernetes.io/control-plane": ""}}
    cluster.controller.write(
        "/root/node.json", json.dumps({"apiVersion": "v1", "kind": "Node", "metadata": second_controller})
    )
    cluster.kubectl("create", "--filename=/root/node.json")
    declare(adopt=True)
    refused = operator.apply(CONTROLLER, "k8s_bringup")
    cluster.kubectl("delete", "node/controller-1")
    assert "other controllers (controller-1)" in refused.failures
    assert refused.changes == {}
    dropped = {
        "KubeletConfiguration": {"maxPods": None},
        "KubeProxyConfiguration": {"configSyncPeriod": None},
    }
    declare(adopt=True, apiserver_oidc=None, kubeadm_config=dropped)
    planned = operator.apply(CONTROLLER, "k8s_bringup", "test=True").changes[INITIALIZED]
    assert planned["kube-apiserver"]["flags.oidc-username-claim"] == {"old": "email", "new": None}
    assert planned["kubelet"] == {"maxPods": {"old": 77, "new": None}}
    assert planned["kube-proxy"] == {"configSyncPeriod": {"old": "7m0s", "new": "0s"}}
    declare(adopt=True)
    operator.converge(CONTROLLER, "k8s_bringup")
    assert container_id(cluster, "kube-apiserver") == before


def test_a_worker_of_another_version_is_refused_untouched(cluster, operator, declare):
    worker = cluster.hosts[WORKER]
    worker.write("/usr/local/bin/kubeadm", "#!/bin/sh\necho v1.33.4\n", 0o755)
    worker.write("/usr/local/bin/kubelet", "#!/bin/sh\necho Kubernetes v1.35.0\n", 0o755)
    report = operator.runner("k8s_bringup.run")
    worker.run("rm", "/usr/local/bin/kubeadm", "/usr/local/bin/kubelet")
    assert (report.code, report.failed) == (1, [WORKER])
    assert re.search(r"kubeadm is v1.33.4.*\n.*kubelet is v1.35.0", report.results[WORKER]["comment"])
    assert not worker.path("/etc/sysctl.d/k8s.conf").exists()


def test_a_worker_joins_after_its_gate(cluster, operator, declare):
    declare(node_name=CONTROLLER)
    assert "another node named" in operator.runner("k8s_bringup.run").results[WORKER]["comment"]
    declare(run={"waves": [{"name": "workers", "hosts": [WORKER], "gate": True}]})
    assert operator.runner("k8s_bringup.run").code == 4
    assert WORKER not in cluster.kubectl("get", "nodes")
    report = operator.runner("k8s_bringup.run", "approve=workers")
    assert (report.code, report.summary) == (0, "1 unchanged, 1 changed")
    assert re.search(rf"{WORKER} +Ready .* 192.168.206.11", cluster.kubectl("get", "nodes", "-owide"))
    assert "10.96.0.1" in cluster.look_up("kubernetes.default.svc.cluster.local", WORKER)
    assert "minion" not in cluster.controller.run("kubeadm", "token", "list").stdout
    assert operator.runner("k8s_bringup.run").summary == "2 unchanged"
    assert (operator.apply(WORKER).code, operator.apply(WORKER).changes) == (0, {})
    assert node_labels(cluster, WORKER).items() >= {INGRESS_LABEL: "", "rack": "a1"}.items()
    registration = {"nodeRegistration": {"kubeletExtraArgs": {"node-labels": "rack=b2"}}}
    declare(keep=True, kubeadm_config={"JoinConfiguration": registration})
    changes = operator.runner("k8s_bringup.run").results[WORKER]["changes"][f"labels of {WORKER}"]
    assert changes == {"rack": {"old": "a1", "new": "b2"}, INGRESS_LABEL: {"old": "", "new": None}}
    assert INGRESS_LABEL not in node_labels(cluster, WORKER)
    assert node_labels(cluster, WORKER)["rack"] == "b2"


def test_a_rebuild_needs_its_id_and_survives_kills(cluster, operator, declare):
    host = cluster.controller
    highstate = ("salt", CONTROLLER, "state.apply", "k8s_bringup")
    host.write("/etc/kubernetes/manifests/mine.txt", "")
    declare(keep=True, cluster_service_subnet="10.96.0.0/16", allow_rebuild="rebuild-0000000000")
    plan = operator.call(CONTROLLER, "k8s_bringup.plan").data
    before = file_checksums(host)
    assert plan["cost"] == "rebuild"
    assert plan["rebuild_id"] in operator.apply(CONTROLLER, "k8s_bringup").failures
    declare(keep=True, allow_rebuild=plan["rebuild_id"])
    assert "k8s-bringup-rebuilt" in operator.apply(CONTROLLER, "k8s_bringup", "test=True").changes
    assert (
        "rebuilt first" in operator.call(CONTROLLER, "state.single", "k8s_bringup.initialized", "alone").text
    )
    assert file_checksums(host) == before

    host.write(
        "/usr/local/bin/kubeadm", '#!/bin/sh\n[ "$1" != reset ] && exec /usr/bin/kubeadm "$@"\n', 0o755
    )
    assert "kubeadm reset exited 1" in operator.apply(CONTROLLER, "k8s_bringup").failures
    host.run("sh", "-c", f"rm -r /usr/local/bin/kubeadm {STATE_DIR}/backups")
    declare(allow_rebuild=False)
    assert "needs a rebuild" in operator.apply(CONTROLLER, "k8s_bringup").failures
    assert "made-earlier" in cluster.kubectl("get", "configmaps")

    declare()
    cluster.hosts[WORKER].write("/var/lib/etcd/member/theirs", "")
    kill_when(cluster, CONTROLLER, lambda: not host.path("/var/lib/etcd/member").exists(), *highstate)
    kill_when(cluster, CONTROLLER, lambda: recorded_stage(host) == "init", *highstate)
    kill_when(cluster, CONTROLLER, host.path("/var/lib/etcd/member").exists, *highstate)
    assert recorded_stage(host) == "init"
    kill_when(
        cluster,
        WORKER,
        lambda: recorded_stage(cluster.hosts[WORKER]) == "join",
        "salt-run",
        "k8s_bringup.run",
    )
    report = operator.runner("k8s_bringup.run")
    assert report.code == 0, report
    assert len(re.findall(" Ready ", cluster.kubectl("get", "nodes"))) == 2
    assert "made-earlier" not in cluster.kubectl("get", "configmaps")
    assert host.path("/etc/kubernetes/manifests/mine.txt").exists()
    assert cluster.hosts[WORKER].path("/var/lib/etcd/member/theirs").exists()

    (backup,) = host.path(f"{STATE_DIR}/backups").iterdir()
    snapshot = (backup / "etcd.db").read_bytes()
    assert b"/registry/configmaps/default/made-earlier" in snapshot
    assert hashlib.sha256(snapshot[:-32]).digest() == snapshot[-32:]
    with tarfile.open(backup / "kubernetes.tar") as archive:
        assert "kubernetes/pki/sa.key" in archive.getnames()
    assert {path.stat().st_mode & 0o077 for path in (backup, *backup.iterdir())} == {0}

    declare(cluster_service_subnet="10.96.0.0/12")
    assert "needs a rebuild" in operator.apply(CONTROLLER, "k8s_bringup").failures


def test_no_secret_has_reached_a_log_an_event_or_the_job_cache(cluster):
    root = cluster.site.root
    files = [root / "events", *(root / "daemons").rglob("jobs/**/*.p")]
    files += [host.path("/var/log/salt/minion") for host in cluster.hosts.values()]
    text = b"\n".join(path.read_bytes() for path in files).decode(errors="replace")
    assert "estate/k8s_bringup/run/step" in text
    assert "sealed1." in text
    assert [secret for secret in (*PASSWORDS.values(), CA.key_pem.splitlines()[1]) if secret in text] == []
    assert re.findall(r"\b[a-z0-9]{6}\.(?=[a-z]*\d)[a-z0-9]{16}\b", text) == []
