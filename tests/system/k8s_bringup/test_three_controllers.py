"""The life of a cluster with three controllers and a worker, in order, with real kubeadm and haproxy."""

import json
import subprocess

import pytest

from estate_lab.k8s import programs, upgradable
from estate_lab.k8s.api_poller import ApiPoller
from estate_lab.systems import k8s_controllers as lab
from estate_lab.systems.k8s_bringup import WORKER
from estate_lab.systems.k8s_controllers import CONTROLLERS
from tests.support import eventually
from tests.system.conftest import Operator
from tests.system.k8s_bringup.subject import kill_when

pytestmark = [pytest.mark.system, pytest.mark.long, pytest.mark.timeout(1800)]

STATE_DIR = "/var/lib/saltext-estate/k8s_bringup"
SNAPSHOTS_DIR = f"{STATE_DIR}/snapshots"
UPGRADED = {"kubernetes_version": programs.VERSION, "packages": upgradable.PACKAGES}


@pytest.fixture(scope="module")
def cluster(hosts_can_run, tmp_path_factory):
    with lab.running(tmp_path_factory.mktemp("k8s"), print) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def operator(cluster):
    return Operator(cluster.site)


def run(operator, function, *arguments, code=0):
    """Run a runner of ours, check its exit code, and return its report."""
    report = operator.runner(f"k8s_bringup.{function}", *arguments)
    assert report.code == code, (report.summary, report.results)
    return report


def approvals(operator):
    rows = operator.runner("estate.plan").results.values()
    return {address: text for row in rows for address, text in row.get("approvals", {}).items()}


def read_nodes(cluster):
    return {
        node["metadata"]["name"]: node
        for node in json.loads(cluster.kubectl("get", "nodes", "-ojson"))["items"]
    }


def read_uid(cluster, *name):
    return cluster.kubectl("get", *name, "-ojsonpath={.metadata.uid}")


def poll_api(cluster):
    return ApiPoller(cluster.hosts[WORKER], lab.ENDPOINT)


def shorten_certificates(host, period):
    settings = host.path("/etc/kubernetes/kubeadm.yaml").read_text()
    kind = "kind: ClusterConfiguration"
    host.write("/root/short.yaml", settings.replace(kind, f"{kind}\ncertificateValidityPeriod: {period}"))
    host.run("kubeadm", "certs", "renew", "all", "--config=/root/short.yaml")


def test_highstate_builds_nothing_and_the_runner_brings_all_up(cluster, operator):
    assert "This controller has not joined" in operator.apply(CONTROLLERS[0], "k8s_bringup").text
    assert not cluster.controller.path("/etc/kubernetes/admin.conf").exists()
    run(operator, "run")
    assert sorted(read_nodes(cluster)) == [*CONTROLLERS, WORKER]
    assert "kubeadm-certs" not in cluster.kubectl("get", "secrets", "-nkube-system")
    assert operator.runner("estate.plan").code == 0


def test_the_api_survives_a_lost_controller_which_is_then_replaced(cluster, operator):
    uid = read_uid(cluster, "deployment", "hello", "-ndemo")
    (lost,) = [
        name
        for name in CONTROLLERS
        if lab.FLOATING_ADDRESS in cluster.hosts[name].run("ip", "address").stdout
    ]
    survivor = next(name for name in CONTROLLERS if name != lost)
    cluster.destroy(lost)
    with poll_api(cluster) as poller:
        eventually(lambda: [is_ok for _, is_ok in poller.read_attempts()[-10:]] == [True] * 10, 60)
    cluster.boot(lost)
    cluster.site.wait_for([lost])
    assert "etcd would lose its quorum" in run(operator, "remove_node", survivor, code=1).summary
    assert "k8s_bringup.remove_node" in run(operator, "run", "test=True", code=1).results[lost]["comment"]
    eventually(lambda: operator.runner("k8s_bringup.remove_node", lost, "test=True").code == 3, 120)
    assert "Its host is not reset" in run(operator, "remove_node", lost).results[lost]["comment"]
    etcd_manifest = cluster.hosts[lost].path("/etc/kubernetes/manifests/etcd.yaml")
    assert kill_when(cluster, lost, etcd_manifest.exists, "salt-run", "k8s_bringup.run")
    run(operator, "run")
    assert (sorted(read_nodes(cluster)), read_uid(cluster, "deployment", "hello", "-ndemo")) == (
        [*CONTROLLERS, WORKER],
        uid,
    )


def test_an_upgrade_is_shown_checked_and_resumed_after_a_kill(cluster, operator):
    cluster.kubectl("create", "configmap", "made-earlier")
    uids = [
        read_uid(cluster, "configmap", "made-earlier"),
        read_uid(cluster, "deployment", "hello", "-ndemo"),
    ]
    cluster.declare(kubernetes_version=programs.VERSION)
    assert "k8s_bringup.upgrade" in approvals(operator)[f"k8s_bringup:{CONTROLLERS[0]}:upgrade:kubernetes"]
    assert (
        f"kubeadm is v{upgradable.OLD_VERSION}" in run(operator, "upgrade", code=1).results[WORKER]["comment"]
    )
    cluster.declare(**UPGRADED)
    run(operator, "upgrade", "test=True", code=3)
    second = cluster.hosts[CONTROLLERS[1]]
    with poll_api(cluster) as poller:
        with subprocess.Popen(["salt-run", "k8s_bringup.upgrade"], env=cluster.site.env) as job:
            eventually(
                lambda: job.poll() is not None or any(second.path("/etc/kubernetes/tmp").glob("*")), 900
            )
            assert job.poll() is None
            job.kill()
        run(operator, "upgrade")
        print(f"The API's longest gap during the upgrade: {poller.longest_gap():.1f} s")
    nodes = read_nodes(cluster).values()
    assert {node["status"]["nodeInfo"]["kubeletVersion"] for node in nodes} == {f"v{programs.VERSION}"}
    assert [node["metadata"]["name"] for node in nodes if node["spec"].get("unschedulable")] == []
    assert [
        read_uid(cluster, "configmap", "made-earlier"),
        read_uid(cluster, "deployment", "hello", "-ndemo"),
    ] == uids
    snapshots = operator.call(CONTROLLERS[2], "k8s_bringup.snapshots").data.values()
    assert [item["kubernetes_version"] for item in snapshots if item["reason"] == "upgrade"] == [
        f"v{upgradable.OLD_VERSION}"
    ]
    assert operator.runner("estate.plan").code == 0


def test_certificates_near_their_end_are_renewed(cluster, operator):
    assert run(operator, "renew_certificates").summary == "no certificate is due"
    for name in CONTROLLERS:
        shorten_certificates(cluster.hosts[name], "1440h")
    assert run(operator, "status").status == "ok"
    assert list(approvals(operator)) == [f"k8s_bringup:{name}:certificates:kubeadm" for name in CONTROLLERS]
    with poll_api(cluster) as poller:
        run(operator, "renew_certificates")
        print(f"The API's longest gap during the renewal: {poller.longest_gap():.1f} s")
    for name in CONTROLLERS:
        certificates = operator.call(name, "k8s_bringup.status").data["certificates"]
        assert min(certificate["days_left"] for certificate in certificates.values()) > 360


def test_a_controller_whose_certificates_have_expired_is_renewed(cluster, operator):
    shorten_certificates(cluster.controller, "1s")
    admin = ("kubectl", "--kubeconfig=/etc/kubernetes/admin.conf", "get", "nodes")
    eventually(lambda: cluster.controller.run(*admin, check=False).status)
    assert run(operator, "renew_certificates").summary == f"the certificates of {CONTROLLERS[0]} were renewed"
    assert len(read_nodes(cluster)) == 4


def test_a_deleted_namespace_comes_back_with_a_restore(cluster, operator):
    cluster.kubectl("create", "namespace", "shop")
    cluster.kubectl("create", "configmap", "orders", "-nshop")
    uid = read_uid(cluster, "configmap", "orders", "-nshop")
    name = run(operator, "snapshot").summary.split()[2]
    cluster.kubectl("delete", "namespace", "shop")
    assert f"confirm={name}" in run(operator, "restore", name, code=1).summary
    cluster.controller.write(f"{SNAPSHOTS_DIR}/{name}/etcd.db", "damaged")
    assert run(operator, "restore", name, "test=True", code=3).summary.endswith(f"from {CONTROLLERS[1]}")
    revision = int(cluster.kubectl("get", "namespace", "demo", "-ojsonpath={.metadata.resourceVersion}"))
    with poll_api(cluster) as poller:
        run(operator, "restore", name, f"confirm={name}")
        eventually(lambda: poller.read_attempts()[-1][1])
        print(f"The API's longest gap during the restore: {poller.longest_gap():.1f} s")
    assert int(cluster.kubectl("create", "cm", "later", "-ojsonpath={.metadata.resourceVersion}")) > revision
    assert read_uid(cluster, "configmap", "orders", "-nshop") == uid
    eventually(lambda: operator.runner("estate.plan").code == 0, 120)


def test_new_settings_roll_over_the_controllers_but_not_in_highstate(cluster, operator):
    scheduler = {"scheduler": {"extraArgs": {"v": "1"}}}
    cluster.declare(**UPGRADED, kubeadm_config={"ClusterConfiguration": scheduler}, snapshots={"keep": 1})
    assert "only one controller does that" in operator.apply(CONTROLLERS[1], "k8s_bringup").text
    manifests = [
        cluster.hosts[name].path("/etc/kubernetes/manifests/kube-scheduler.yaml") for name in CONTROLLERS
    ]
    assert ["--v=1" in manifest.read_text() for manifest in manifests] == [False] * 3
    plan_file = cluster.site.root / "plan.json"
    assert operator.runner("estate.plan", f"save={plan_file}").code == 3
    assert operator.runner("estate.apply", f"plan={plan_file}").code == 0
    assert ["--v=1" in manifest.read_text() for manifest in manifests] == [True] * 3


def test_etcd_changes_its_minor_version_only_if_every_member_can(cluster, operator):
    cluster.declare(
        **UPGRADED, kubeadm_config={"ClusterConfiguration": {"etcd": {"local": {"imageTag": "3.6.5-0"}}}}
    )
    assert "needs 3.5.32 or later" in run(operator, "run", code=1).results[CONTROLLERS[0]]["comment"]


def test_three_controllers_are_adopted(cluster, operator):
    scheduler = {"ClusterConfiguration": {"scheduler": {"extraArgs": {"v": "1"}}}}
    cluster.declare(**UPGRADED, kubeadm_config=scheduler, snapshots={"keep": 1})
    uid = read_uid(cluster, "configmap", "made-earlier")
    for name in CONTROLLERS:
        cluster.hosts[name].run("rm", f"{STATE_DIR}/record.json")
    assert "k8s_bringup:adopt" in run(operator, "snapshot", code=1).summary
    cluster.declare(**UPGRADED, kubeadm_config=scheduler, snapshots={"keep": 1}, adopt=True)
    run(operator, "run")
    assert (operator.runner("estate.plan").code, read_uid(cluster, "configmap", "made-earlier")) == (0, uid)


def test_the_schedule_takes_a_snapshot_when_due_and_keeps_the_newest(cluster, operator):
    def list_scheduled():
        return sorted(cluster.controller.path(SNAPSHOTS_DIR).glob("*-scheduled"))

    operator.call(CONTROLLERS[0], "schedule.run_job", "k8s_bringup-snapshot")
    eventually(list_scheduled)
    assert operator.call(CONTROLLERS[0], "k8s_bringup.snapshot_if_due").data is None
    (first,) = list_scheduled()
    description = json.loads((first / "snapshot.json").read_text())
    (first / "snapshot.json").write_text(json.dumps(description | {"created": "2020-01-01T00:00:00+00:00"}))
    assert "The last scheduled snapshot is" in operator.call(CONTROLLERS[0], "k8s_bringup.status").text
    newest = operator.call(CONTROLLERS[0], "k8s_bringup.snapshot_if_due").data
    assert [folder.name for folder in list_scheduled()] == [newest] != [first.name]


def test_a_budget_blocks_the_removal_of_a_worker_by_name(cluster, operator):
    cluster.declare(**UPGRADED, timeouts={"drain": 5})
    placement = {"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": WORKER}}}}}
    cluster.kubectl("patch", "deployment", "hello", "-ndemo", f"--patch={json.dumps(placement)}")
    cluster.kubectl("rollout", "status", "deployment", "hello", "-ndemo")
    cluster.kubectl("create", "pdb", "hello", "-ndemo", "--selector=app=hello", "--min-available=1")
    assert "PodDisruptionBudget demo/hello" in run(operator, "remove_node", WORKER, code=1).summary
    assert not read_nodes(cluster)[WORKER]["spec"].get("unschedulable")
    cluster.kubectl("delete", "pdb", "hello", "-ndemo")
    cluster.declare(**UPGRADED)
    run(operator, "remove_node", WORKER)
    assert not cluster.hosts[WORKER].path("/etc/kubernetes/kubelet.conf").exists()
    assert sorted(read_nodes(cluster)) == list(CONTROLLERS)


def test_a_running_controller_is_removed_with_its_keys(cluster, operator):
    leaving = cluster.hosts[CONTROLLERS[2]]
    assert "etcd member" in run(operator, "remove_node", leaving.name).results[leaving.name]["changes"]
    assert [
        path for path in ("/etc/kubernetes/pki/ca.key", "/var/lib/etcd/member") if leaving.path(path).exists()
    ] == []
    assert sorted(read_nodes(cluster)) == list(CONTROLLERS[:2])


def test_the_last_controller_stays_and_finishes_a_killed_restore(cluster, operator):
    cluster.declare(**UPGRADED, run={"waves": [], "controllers": [CONTROLLERS[0]]})
    assert "etcd also runs on" in run(operator, "restore", "any", "test=True", code=1).summary
    run(operator, "remove_node", CONTROLLERS[1])
    assert "no other controller" in run(operator, "remove_node", CONTROLLERS[0], code=1).summary
    name = run(operator, "snapshot").summary.split()[2]
    cluster.kubectl("delete", "configmap", "made-earlier")
    data = cluster.controller.path("/var/lib/etcd/member")
    command = ("k8s_bringup.restore", name, f"confirm={name}")
    assert kill_when(cluster, CONTROLLERS[0], lambda: not data.exists(), "salt-run", *command)
    assert "a restore is unfinished" in operator.apply(CONTROLLERS[0], "k8s_bringup").failures
    assert operator.runner(*command).code == 0
    assert "made-earlier" in cluster.kubectl("get", "configmaps")
    assert list(data.parent.glob("member-until-*/snap/db")) != []
