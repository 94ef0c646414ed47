"""
The StarlingX profile on one real node, whose ``system`` command and flock services are stand-ins.

The tests share the node and must run in order.
"""

import json
import stat
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from estate_lab.k8s import node
from estate_lab.k8s.starlingx import controller, services, system
from estate_lab.k8s.starlingx.controller import PERMANENT_DIR
from estate_lab.k8s.workloads import CALICO_MANIFEST, build_chart
from estate_lab.site import write_yaml
from saltext_estate.core.plan.result import Result
from saltext_estate.core.providers import job_terms
from saltext_estate.k8s_bringup import last_config
from saltext_estate.loader import sls_dir
from tests.unit.k8s_bringup.hosts import actions, allowed_by

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]

LAST_CONFIG = f"{PERMANENT_DIR}/last_bootstrap_config.yml"
COMPLETED_FLAG = f"{PERMANENT_DIR}/.bootstrap_completed"
NEW_MANAGEMENT_SUBNET = {"management_subnet": "192.168.210.0/24"}
REBUILD_PILLAR = {**NEW_MANAGEMENT_SUBNET, "cluster_host_subnet": "192.168.208.0/24"}


class Controller:
    """A StarlingX test host, driven through a masterless minion."""

    def __init__(self, host):
        self.host = host
        self.run = host.run
        self.path = host.path
        roots = {"file_roots": {"base": [str(sls_dir())]}, "pillar_roots": {"base": ["/srv/pillar"]}}
        quiet = {"enable_fqdns_grains": False, "metadata_server_grains": False}
        write_yaml(host.path("/etc/salt/minion"), {"id": host.name, "file_client": "local", **roots, **quiet})
        write_yaml(host.path("/srv/pillar/top.sls"), {"base": {"*": ["k8s"]}})
        host.write("/srv/calico.yaml", CALICO_MANIFEST)

    def declare(self, **overrides):
        pillar = {
            "profile": "starlingx",
            "docker_images_archive_source": "/srv/images",
            "kubeadm_config": controller.KUBEADM_CONFIG,
            "manifests": ["/srv/calico.yaml"],
            "timeouts": {"control_plane": 180, "online": 20},
        }
        write_yaml(self.path("/srv/pillar/k8s.sls"), {"k8s_bringup": pillar | overrides})

    def call(self, *args):
        salt_call = Path(sysconfig.get_path("scripts"), "salt-call")
        process = self.run(salt_call, "--out=json", "-lquiet", *args, check=False, timeout=600)
        assert process.stdout, process.stderr
        assert not [secret for secret in (controller.PASSWORD, "PRIVATE KEY") if secret in process.stdout]
        return json.loads(process.stdout)["local"]

    def apply(self, *args):
        state_returns = self.call("state.apply", "k8s_bringup", *args)
        assert isinstance(state_returns, dict), state_returns
        return SimpleNamespace(
            changes={
                state["__id__"]: state["changes"] for state in state_returns.values() if state["changes"]
            },
            failures="\n".join(
                state["comment"] for state in state_returns.values() if state["result"] is False
            ),
            comments="\n".join(state["comment"] for state in state_returns.values()),
        )

    def converge(self, dry_run, allowed=None):
        """Run the job that a stage sends to a host which is in no wave."""
        name = self.host.name
        request = {
            "system": "k8s_bringup",
            "stage": "k8s_bringup",
            "operation": "converge",
            "arguments": {"scopes": {name: [name]}, "dry_run": dry_run},
            "terms": {name: job_terms.build(allowed, None)},
            "queue_seconds": 0,
        }
        response = self.call("estate.run_provider", f"request={json.dumps(request)}")
        return Result.from_wire(response["scopes"][name])

    def plan(self):
        plan = self.converge(dry_run=True)
        assert plan.ok, plan.comment
        return plan

    def apply_plan(self, plan):
        return self.converge(dry_run=False, allowed=allowed_by(plan))

    def read_text(self, name):
        """Return the text of a file on the host, or an empty string if it does not exist."""
        return self.path(name).read_text() if self.path(name).exists() else ""

    def mode_and_owner(self, name):
        file_stat = self.path(name).stat()
        return stat.S_IMODE(file_stat.st_mode), file_stat.st_uid, file_stat.st_gid

    def kubectl(self, *args, check=True):
        return self.run("kubectl", "--kubeconfig=/etc/kubernetes/admin.conf", *args, check=check)

    def loopback_addresses(self):
        (link,) = json.loads(self.run("ip", "-json", "-4", "address", "show", "lo").stdout)
        return {f"{entry['local']}/{entry['prefixlen']}" for entry in link["addr_info"]} - {"127.0.0.1/8"}

    def listening_addresses(self):
        """Return the address on which each running flock service listens."""
        sockets = [line.split()[3].rpartition(":") for line in self.run("ss", "-Hltn").stdout.splitlines()]
        return {
            name: address
            for name, service_port in services.PORTS.items()
            for address, _, port in sockets
            if port == str(service_port)
        }

    def snapshot(self):
        """Return everything that a run could change, apart from the cluster's objects."""
        folders = "/etc /opt/platform /www /var/lib/saltext-estate"
        script = (
            f"find {folders} -path /etc/salt -prune -o -path /etc/cni -prune "
            "-o ! -type d -printf '%p %i %T@ %m %U %G\\n' -o -print;"
            "ls -d /sys/fs/cgroup/k8s-infra /sys/fs/cgroup/*/k8s-infra; grep helm_charts /proc/mounts;"
            "systemctl show --property=MainPID kubelet lighttpd etcd openstack-barbican-api"
        )
        lines = set(self.run("sh", "-c", script).stdout.splitlines())
        return (
            lines,
            self.loopback_addresses(),
            self.read_text(services.CALLS_LOG),
            controller.inventory(self.host),
        )


def expected_addresses(management, cluster_host):
    subnet, length = management.split("0/")
    return {
        *(f"{subnet}{last_octet}/{length}" for last_octet in (2, 3, 5, 6)),
        *(f"{cluster_host}.{last_octet}/24" for last_octet in (2, 3)),
        "169.254.202.2/24",
    }


def flock_addresses(subnet):
    return dict.fromkeys(services.PORTS, f"{subnet}.2") | {"mtcClient": f"{subnet}.3"}


@pytest.fixture(scope="module")
def starlingx(hosts_can_run, tmp_path_factory):
    with node.running_node("controller-0", tmp_path_factory.mktemp("starlingx"), print) as host:
        controller.prepare(host, print)
        yield Controller(host)


@pytest.fixture(scope="module")
def first_run(starlingx):
    starlingx.declare()
    before = starlingx.snapshot()
    plan = starlingx.plan()
    after = starlingx.snapshot()
    real_run = starlingx.apply_plan(plan)
    assert real_run.ok, real_run.comment
    return SimpleNamespace(before=before, plan=plan, after=after, real_run=real_run)


@pytest.fixture
def bootstrapped(starlingx, first_run):
    """The controller after its first run."""
    return starlingx


# Before there is a cluster


def test_all_that_the_host_lacks_is_reported_together(starlingx):
    starlingx.declare(
        distributed_cloud_role="systemcontroller",
        management_start_address="192.168.204.2",
        management_end_address="192.168.204.10",
    )
    missing_files = ["/etc/init.d/fminit", "/etc/fm/fm.conf", "/usr/bin/system"]
    for name in missing_files:
        starlingx.run("mv", name, f"{name}.aside")
    starlingx.run("groupmod", "--new-name", "others", "sys_protected")
    try:
        result = starlingx.apply()
    finally:
        starlingx.run("groupmod", "--new-name", "sys_protected", "others")
        for name in missing_files:
            starlingx.run("mv", f"{name}.aside", name)
    assert result.changes == {}
    for expected_text in (
        *missing_files[:2],
        "the program system",
        "the group sys_protected",
        "cannot be a systemcontroller",
    ):
        assert expected_text in result.failures


def test_a_last_config_file_of_the_2019_playbook_is_understood(starlingx):
    starlingx.declare(
        management_subnet="192.168.210.0/24", docker_registries={"quay.io": {"url": "quay.test:5000"}}
    )
    address_keys = [key for key in last_config.KEYS if key.endswith("_address")]
    previous_inputs = dict.fromkeys(address_keys, "derived") | {
        "system_mode": "simplex",
        "timezone": "UTC",
        "distributed_cloud_role": "none",
        "management_dynamic_address_allocation": True,
        "cluster_host_dynamic_address_allocation": True,
        "pxeboot_subnet": "169.254.202.0/24",
        "management_subnet": "192.168.204.0/28",
        "cluster_host_subnet": "192.168.206.0/24",
        "cluster_pod_subnet": "172.16.0.0/16",
        "cluster_service_subnet": "10.96.0.0/12",
        "external_oam_subnet": "10.10.10.0/24",
        "external_oam_gateway_address": "10.10.10.1",
        "external_oam_floating_address": "10.10.10.2",
        "management_multicast_subnet": "239.1.1.0/28",
        "dns_servers": "8.8.8.8,8.8.4.4",
        "docker_http_proxy": "undef",
        "docker_https_proxy": "undef",
        "docker_no_proxy": "",
        "apiserver_cert_sans": "[]\n",
        "k8s_root_ca_cert": "",
        "k8s_root_ca_key": "",
        "apiserver_oidc": "{}\n",
        "docker_registries": "\ndocker.io: {url: null}\ngcr.io: {url: null}\nk8s.gcr.io: {url: null}\n"
        "quay.io: {url: 'quay.test:5000'}\n",
    }
    assert len(previous_inputs) == 39
    starlingx.host.write(
        LAST_CONFIG, "".join(f"prev_{key}: {value}\n" for key, value in previous_inputs.items())
    )
    starlingx.host.write(COMPLETED_FLAG, "")
    try:
        plan = starlingx.call("k8s_bringup.plan")
    finally:
        starlingx.run("rm", LAST_CONFIG, COMPLETED_FLAG)
    assert (plan["cost"], plan["last_run"]) == ("in_place", "complete")
    assert plan["changes"] == {
        "management_subnet": {"old": "192.168.204.0/28", "new": "192.168.210.0/24", "cost": "in_place"}
    }


# The first run


def test_a_plan_changes_nothing_and_predicts_the_changes(first_run):
    assert first_run.after == first_run.before
    assert actions(first_run.plan) == actions(first_run.real_run)


def test_the_first_run_sets_up_the_addresses_and_names(bootstrapped):
    inventory = controller.inventory(bootstrapped.host)
    assert inventory["interfaces"]["lo"] == "platform"
    assert inventory["networks"] == {"mgmt": "lo", "cluster-host": "lo"}
    assert bootstrapped.loopback_addresses() == expected_addresses("192.168.204.0/28", "192.168.206")
    assert "192.168.204.3\tcontroller-0\n" in bootstrapped.read_text("/etc/hosts")
    assert bootstrapped.read_text(f"{PERMANENT_DIR}/hosts") == bootstrapped.read_text("/etc/hosts")
    assert bootstrapped.read_text("/etc/resolv.conf").startswith("nameserver 192.168.204.2\n")


def test_the_first_run_builds_a_cluster_on_the_platforms_etcd_and_cgroup(bootstrapped):
    (node_object,) = json.loads(bootstrapped.kubectl("get", "nodes", "-ojson").stdout)["items"]
    assert {"type": "InternalIP", "address": "192.168.206.3"} in node_object["status"]["addresses"]
    assert (node_object["metadata"]["name"], node_object["spec"].get("taints")) == ("controller-0", None)
    pods = json.loads(bootstrapped.kubectl("get", "pods", "-A", "-ojson").stdout)["items"]
    live_pods = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
    assert len(live_pods) == 6  # three of the control plane, kube-proxy, Calico and one CoreDNS
    assert all(container["ready"] for pod in live_pods for container in pod["status"]["containerStatuses"])
    assert "--etcd-servers=http://192.168.206.2:2379" in bootstrapped.read_text(
        "/etc/kubernetes/manifests/kube-apiserver.yaml"
    )
    pid = bootstrapped.run("pidof", "kube-apiserver").stdout.strip()
    assert ":/k8s-infra/kubepods/" in bootstrapped.run("cat", f"/proc/{pid}/cgroup").stdout


def test_the_first_run_hands_the_kubelet_and_the_keys_to_the_platform(bootstrapped):
    assert bootstrapped.run("systemctl", "show", "--property=Restart", "kubelet").stdout == "Restart=no\n"
    assert "subfunction = last-config\n" in bootstrapped.read_text("/etc/pmon.d/kubelet.conf")
    assert bootstrapped.read_text("/etc/default/kubelet") == "KUBELET_EXTRA_ARGS=--node-ip=192.168.206.3\n"
    assert bootstrapped.mode_and_owner("/etc/kubernetes/admin.conf") == (0o640, 0, 345)
    assert bootstrapped.mode_and_owner(f"{PERMANENT_DIR}/kubernetes/pki") == (0o700, 0, 0)
    for name in ("ca.crt", "ca.key", "sa.pub", "sa.key"):
        saved_copy = bootstrapped.path(f"{PERMANENT_DIR}/kubernetes/pki/{name}").read_text()
        assert saved_copy == bootstrapped.read_text(f"/etc/kubernetes/pki/{name}")
        assert bootstrapped.mode_and_owner(f"{PERMANENT_DIR}/kubernetes/pki/{name}") == (0o600, 0, 0)
    for name in ("registry-cert.crt", "registry-cert.key", "registry-cert-pkcs1.key"):
        saved_copy = bootstrapped.path(f"{PERMANENT_DIR}/{name}").read_text()
        assert saved_copy == bootstrapped.read_text(f"/etc/ssl/private/{name}")
    assert bootstrapped.path("/etc/platform/.initial_k8s_config_complete").exists()


def test_the_first_run_serves_the_charts_that_are_put_in_the_repositories(bootstrapped):
    folder = "/opt/platform/helm_charts/stx-platform"
    assert bootstrapped.mode_and_owner(f"{folder}/index.yaml")[1] == 1877
    bootstrapped.path(f"{folder}/hello-1.0.0.tgz").write_bytes(build_chart("1.0.0"))
    bootstrapped.run("runuser", "-u", "www", "--", "helm", "repo", "index", folder)
    bootstrapped.run("helm", "repo", "update", "starlingx", "stx-platform")
    assert "version: 1.0.0" in bootstrapped.run("helm", "show", "chart", "stx-platform/hello").stdout


def test_the_first_run_brings_the_host_online_and_sets_the_completed_flag(bootstrapped):
    assert bootstrapped.listening_addresses() == flock_addresses("192.168.204")
    assert controller.inventory(bootstrapped.host)["hosts"] == {"controller-0": "online"}
    assert bootstrapped.mode_and_owner("/etc/fm/fm.conf") == (0o640, 0, 0)
    assert bootstrapped.path(f"{PERMANENT_DIR}/dnsmasq.leases").exists()
    assert len(yaml.safe_load(bootstrapped.read_text(LAST_CONFIG))) == 39
    assert bootstrapped.path(COMPLETED_FLAG).exists()


# Replays


def test_a_second_run_changes_nothing(bootstrapped):
    bootstrapped.host.write(f"{PERMANENT_DIR}/dnsmasq.leases", "a lease\n")
    bootstrapped.host.write(system.CALLS_LOG, "")
    before = bootstrapped.snapshot()
    result = bootstrapped.apply()
    assert (result.failures, result.changes) == ("", {})
    assert bootstrapped.snapshot() == before
    assert all(
        line.split()[0].endswith("-list") for line in bootstrapped.read_text(system.CALLS_LOG).splitlines()
    )


@pytest.mark.parametrize("command", ["interface-network-list", "interface-network-assign"])
def test_system_exiting_0_with_no_output_is_a_failure(bootstrapped, command):
    controller.inventory(bootstrapped.host, silent=[command], networks={"mgmt": "lo"})
    try:
        result = bootstrapped.apply()
    finally:
        controller.inventory(bootstrapped.host, silent=[])
    assert f"system {command} controller-0" in result.failures
    assert "exited 0 with no output" in result.failures


def test_missing_inventory_and_stopped_services_are_repaired(bootstrapped):
    controller.inventory(bootstrapped.host, networks={"mgmt": "lo"}, hosts={"controller-0": "offline"})
    bootstrapped.run("systemctl", "stop", "kubelet", "lighttpd")
    bootstrapped.run("umount", "/www/pages/helm_charts")
    assert bootstrapped.apply().failures == ""
    inventory = controller.inventory(bootstrapped.host)
    assert (inventory["networks"]["cluster-host"], inventory["hosts"]) == ("lo", {"controller-0": "online"})
    assert bootstrapped.run("systemctl", "is-active", "kubelet").stdout == "active\n"
    assert "Successfully got" in bootstrapped.run("helm", "repo", "update", "starlingx").stdout
    assert bootstrapped.path(COMPLETED_FLAG).exists()


def test_a_new_management_subnet_leaves_exactly_the_new_addresses_and_keeps_the_cluster(bootstrapped):
    bootstrapped.kubectl("create", "configmap", "earlier")
    bootstrapped.declare(**NEW_MANAGEMENT_SUBNET)
    bootstrapped.run("chmod", "0", "/usr/libexec/barbican-api")
    failed_run = bootstrapped.apply()
    bootstrapped.run("chmod", "755", "/usr/libexec/barbican-api")
    assert "barbican-api" in failed_run.failures
    assert not bootstrapped.path(COMPLETED_FLAG).exists()

    assert bootstrapped.apply().failures == ""  # the files are right by now, and the restart is still pending
    assert bootstrapped.loopback_addresses() == expected_addresses("192.168.210.0/24", "192.168.206")
    assert bootstrapped.listening_addresses() == flock_addresses("192.168.210")
    assert '"192.168.210.0/24"' in bootstrapped.read_text("/etc/lighttpd/lighttpd-inc.conf")
    assert bootstrapped.read_text("/etc/resolv.conf") == "nameserver 192.168.210.2\nnameserver 127.0.0.1\n"
    assert bootstrapped.kubectl("get", "configmap", "earlier", "-oname").stdout == "configmap/earlier\n"


def test_a_rebuild_needs_permission_and_an_aborted_one_is_finished_within_its_plan(bootstrapped):
    bootstrapped.kubectl("create", "configmap", "doomed")
    old_ca = bootstrapped.read_text("/etc/kubernetes/pki/ca.crt")
    before = bootstrapped.snapshot()
    bootstrapped.declare(**REBUILD_PILLAR)
    assert "allow_rebuild" in bootstrapped.apply().failures
    assert bootstrapped.snapshot() == before

    allowed = {**REBUILD_PILLAR, "allow_rebuild": bootstrapped.call("k8s_bringup.plan")["rebuild_id"]}
    bootstrapped.declare(**allowed, timeouts={"api": 5})
    bootstrapped.host.write(services.CALLS_LOG, "")
    plan = bootstrapped.plan()
    bootstrapped.run("chmod", "0", "/usr/bin/etcd")
    failed_run = bootstrapped.apply_plan(plan)
    bootstrapped.run("chmod", "755", "/usr/bin/etcd")
    assert "etcd.service" in failed_run.comment
    assert bootstrapped.read_text(services.CALLS_LOG).splitlines() == [
        "mtcAgent stop",
        "fminit stop",
        "fm-api stop",
    ]

    bootstrapped.declare(**allowed)
    rerun = bootstrapped.apply_plan(plan)
    assert rerun.ok, rerun.comment
    assert bootstrapped.listening_addresses() == flock_addresses("192.168.210")
    assert "NotFound" in bootstrapped.kubectl("get", "configmap", "doomed", check=False).stderr
    assert bootstrapped.loopback_addresses() == expected_addresses("192.168.210.0/24", "192.168.208")
    assert "192.168.208.3" in bootstrapped.kubectl("get", "nodes", "-owide").stdout
    assert (
        old_ca
        != bootstrapped.read_text(f"{PERMANENT_DIR}/kubernetes/pki/ca.crt")
        == bootstrapped.read_text("/etc/kubernetes/pki/ca.crt")
    )
    assert bootstrapped.run("grep", "-rl", "doomed", "/var/lib/saltext-estate/k8s_bringup").stdout


def test_an_unlocked_host_is_left_alone(bootstrapped):
    bootstrapped.host.write("/etc/platform/.initial_config_complete", "")
    bootstrapped.declare(cluster_pod_subnet="172.20.0.0/16", allow_rebuild=True)
    before = bootstrapped.snapshot()
    system_calls = bootstrapped.read_text(system.CALLS_LOG)
    result = bootstrapped.apply()
    assert (result.failures, result.changes) == ("", {})
    assert "unlocked" in result.comments
    assert (bootstrapped.snapshot(), bootstrapped.read_text(system.CALLS_LOG)) == (before, system_calls)
