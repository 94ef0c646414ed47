"""The StarlingX profile on one real node, whose ``system`` and flock services are stand-ins. In order."""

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
from estate_lab.site import write_yaml
from saltext_estate.k8s_bringup import last_config
from saltext_estate.loader import sls_dir

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]

LAST_CONFIG, COMPLETED = f"{PERMANENT_DIR}/last_bootstrap_config.yml", f"{PERMANENT_DIR}/.bootstrap_completed"
MOVED = {"management_subnet": "192.168.210.0/24"}
REBUILT = {**MOVED, "cluster_host_subnet": "192.168.208.0/24"}


class Controller:
    """A host with a masterless minion."""

    def __init__(self, host):
        self.host, self.run, self.path = host, host.run, host.path
        roots = {"file_roots": {"base": [str(sls_dir())]}, "pillar_roots": {"base": ["/srv/pillar"]}}
        quiet = {"enable_fqdns_grains": False, "metadata_server_grains": False}
        write_yaml(host.path("/etc/salt/minion"), {"id": host.name, "file_client": "local", **roots, **quiet})
        write_yaml(host.path("/srv/pillar/top.sls"), {"base": {"*": ["k8s"]}})
        host.write("/srv/calico.yaml", node.CALICO_MANIFEST)

    def declare(self, **more):
        wanted = {
            "profile": "starlingx",
            "docker_images_archive_source": "/srv/images",
            "kubeadm_config": controller.KUBEADM_CONFIG,
            "manifests": ["/srv/calico.yaml"],
            "timeouts": {"control_plane": 180, "online": 20},
        }
        write_yaml(self.path("/srv/pillar/k8s.sls"), {"k8s_bringup": wanted | more})

    def call(self, *args):
        salt_call = Path(sysconfig.get_path("scripts"), "salt-call")
        done = self.run(salt_call, "--out=json", "-lquiet", *args, check=False, timeout=600)
        assert done.stdout, done.stderr
        assert not [secret for secret in (controller.PASSWORD, "PRIVATE KEY") if secret in done.stdout]
        return json.loads(done.stdout)["local"]

    def apply(self, *args):
        ret = self.call("state.apply", "k8s_bringup", *args)
        assert isinstance(ret, dict), ret
        return SimpleNamespace(
            changes={one["__id__"]: one["changes"] for one in ret.values() if one["changes"]},
            failures="\n".join(one["comment"] for one in ret.values() if one["result"] is False),
            comments="\n".join(one["comment"] for one in ret.values()),
        )

    def text(self, name):
        return self.path(name).read_text() if self.path(name).exists() else ""

    def mode(self, name):
        found = self.path(name).stat()
        return stat.S_IMODE(found.st_mode), found.st_uid, found.st_gid

    def kubectl(self, *args, check=True):
        return self.run("kubectl", "--kubeconfig=/etc/kubernetes/admin.conf", *args, check=check)

    def on_lo(self):
        (link,) = json.loads(self.run("ip", "-json", "-4", "address", "show", "lo").out)
        return {f"{one['local']}/{one['prefixlen']}" for one in link["addr_info"]} - {"127.0.0.1/8"}

    def listening(self):
        """The address of each flock service that runs."""
        sockets = [line.split()[3].rpartition(":") for line in self.run("ss", "-Hltn").out.splitlines()]
        return {
            name: at for name, own in services.PORTS.items() for at, _, port in sockets if port == str(own)
        }

    def witness(self):
        """Whatever a run could change, apart from the cluster's objects."""
        folders = "/etc /opt/platform /www /var/lib/saltext-estate"
        script = (
            f"find {folders} -path /etc/salt -prune -o -path /etc/cni -prune "
            "-o ! -type d -printf '%p %i %T@ %m %U %G\\n' -o -print;"
            "ls -d /sys/fs/cgroup/k8s-infra /sys/fs/cgroup/*/k8s-infra; grep helm_charts /proc/mounts;"
            "systemctl show --property=MainPID kubelet lighttpd etcd openstack-barbican-api"
        )
        lines = set(self.run("sh", "-c", script).out.splitlines())
        return lines, self.on_lo(), self.text(services.CALLS_LOG), controller.inventory(self.host)


def addresses(management, cluster_host):
    subnet, length = management.split("0/")
    return {
        *(f"{subnet}{last}/{length}" for last in (2, 3, 5, 6)),
        *(f"{cluster_host}.{last}/24" for last in (2, 3)),
        "169.254.202.2/24",
    }


def flock_on(subnet):
    return dict.fromkeys(services.PORTS, f"{subnet}.2") | {"mtcClient": f"{subnet}.3"}


@pytest.fixture(scope="module")
def stx(hosts_can_run, tmp_path_factory):
    with node.running_node("controller-0", tmp_path_factory.mktemp("starlingx"), print) as host:
        controller.prepare(host, print)
        yield Controller(host)


@pytest.fixture(scope="module")
def first_run(stx):
    stx.declare()
    before = stx.witness()
    dry = stx.apply("test=True")
    after = stx.witness()
    real = stx.apply()
    assert real.failures == ""
    return SimpleNamespace(before=before, dry=dry, after=after, real=real)


@pytest.fixture
def built(stx, first_run):
    return stx


# Before there is a cluster


def test_all_that_the_host_lacks_is_reported_together(stx):
    stx.declare(
        distributed_cloud_role="systemcontroller",
        management_start_address="192.168.204.2",
        management_end_address="192.168.204.10",
    )
    lost = ["/etc/init.d/fminit", "/etc/fm/fm.conf", "/usr/bin/system"]
    for name in lost:
        stx.run("mv", name, f"{name}.aside")
    stx.run("groupmod", "--new-name", "others", "sys_protected")
    try:
        ret = stx.apply()
    finally:
        stx.run("groupmod", "--new-name", "sys_protected", "others")
        for name in lost:
            stx.run("mv", f"{name}.aside", name)
    assert ret.changes == {}
    for words in (*lost[:2], "the program system", "the group sys_protected", "cannot be a systemcontroller"):
        assert words in ret.failures


def test_a_last_config_file_of_the_2019_playbook_is_understood(stx):
    stx.declare(
        management_subnet="192.168.210.0/24", docker_registries={"quay.io": {"url": "quay.test:5000"}}
    )
    saved = dict.fromkeys((key for key in last_config.KEYS if key.endswith("_address")), "derived") | {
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
    assert len(saved) == 39
    stx.host.write(LAST_CONFIG, "".join(f"prev_{key}: {value}\n" for key, value in saved.items()))
    stx.host.write(COMPLETED, "")
    try:
        plan = stx.call("k8s_bringup.plan")
    finally:
        stx.run("rm", LAST_CONFIG, COMPLETED)
    assert (plan["cost"], plan["last_run"]) == ("in_place", "complete")
    assert plan["changes"] == {
        "management_subnet": {"old": "192.168.204.0/28", "new": "192.168.210.0/24", "cost": "in_place"}
    }


# The first run


def test_a_dry_run_changes_nothing_and_foretells_the_steps(first_run):
    assert first_run.dry.failures == ""
    assert first_run.after == first_run.before
    assert set(first_run.dry.changes) == set(first_run.real.changes)


def test_the_first_run_sets_up_the_addresses_and_names(built):
    known = controller.inventory(built.host)
    assert (known["interfaces"]["lo"], known["networks"]) == (
        "platform",
        {"mgmt": "lo", "cluster-host": "lo"},
    )
    assert built.on_lo() == addresses("192.168.204.0/28", "192.168.206")
    assert "192.168.204.3\tcontroller-0\n" in built.text("/etc/hosts")
    assert built.text(f"{PERMANENT_DIR}/hosts") == built.text("/etc/hosts")
    assert built.text("/etc/resolv.conf").startswith("nameserver 192.168.204.2\n")


def test_the_first_run_builds_a_cluster_on_the_platforms_etcd_and_cgroup(built):
    (found,) = json.loads(built.kubectl("get", "nodes", "-ojson").out)["items"]
    assert {"type": "InternalIP", "address": "192.168.206.3"} in found["status"]["addresses"]
    assert (found["metadata"]["name"], found["spec"].get("taints")) == ("controller-0", None)
    pods = json.loads(built.kubectl("get", "pods", "-A", "-ojson").out)["items"]
    live = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
    assert len(live) == 6  # three of the control plane, kube-proxy, Calico and one CoreDNS
    assert all(one["ready"] for pod in live for one in pod["status"]["containerStatuses"])
    assert "--etcd-servers=http://192.168.206.2:2379" in built.text(
        "/etc/kubernetes/manifests/kube-apiserver.yaml"
    )
    pid = built.run("pidof", "kube-apiserver").out.strip()
    assert ":/k8s-infra/kubepods/" in built.run("cat", f"/proc/{pid}/cgroup").out


def test_the_first_run_hands_the_kubelet_and_the_keys_to_the_platform(built):
    assert built.run("systemctl", "show", "--property=Restart", "kubelet").out == "Restart=no\n"
    assert "subfunction = last-config\n" in built.text("/etc/pmon.d/kubelet.conf")
    assert built.text("/etc/default/kubelet") == "KUBELET_EXTRA_ARGS=--node-ip=192.168.206.3\n"
    assert built.mode("/etc/kubernetes/admin.conf") == (0o640, 0, 345)
    assert built.mode(f"{PERMANENT_DIR}/kubernetes/pki") == (0o700, 0, 0)
    for name in ("ca.crt", "ca.key", "sa.pub", "sa.key"):
        assert built.path(f"{PERMANENT_DIR}/kubernetes/pki/{name}").read_text() == built.text(
            f"/etc/kubernetes/pki/{name}"
        )
        assert built.mode(f"{PERMANENT_DIR}/kubernetes/pki/{name}") == (0o600, 0, 0)
    for name in ("registry-cert.crt", "registry-cert.key", "registry-cert-pkcs1.key"):
        assert built.path(f"{PERMANENT_DIR}/{name}").read_text() == built.text(f"/etc/ssl/private/{name}")
    assert built.path("/etc/platform/.initial_k8s_config_complete").exists()


def test_the_first_run_serves_the_charts_that_are_put_in_the_repositories(built):
    folder = "/opt/platform/helm_charts/stx-platform"
    assert built.mode(f"{folder}/index.yaml")[1] == 1877
    built.path(f"{folder}/hello-1.0.0.tgz").write_bytes(node.build_chart("1.0.0"))
    built.run("runuser", "-u", "www", "--", "helm", "repo", "index", folder)
    built.run("helm", "repo", "update", "starlingx", "stx-platform")
    assert "version: 1.0.0" in built.run("helm", "show", "chart", "stx-platform/hello").out


def test_the_first_run_brings_the_host_online_and_says_that_it_is_done(built):
    assert built.listening() == flock_on("192.168.204")
    assert controller.inventory(built.host)["hosts"] == {"controller-0": "online"}
    assert built.mode("/etc/fm/fm.conf") == (0o640, 0, 0)
    assert built.path(f"{PERMANENT_DIR}/dnsmasq.leases").exists()
    assert len(yaml.safe_load(built.text(LAST_CONFIG))) == 39
    assert built.path(COMPLETED).exists()


# Replays


def test_a_second_run_changes_nothing(built):
    built.host.write(f"{PERMANENT_DIR}/dnsmasq.leases", "a lease\n")
    built.host.write(system.CALLS_LOG, "")
    before = built.witness()
    ret = built.apply()
    assert (ret.failures, ret.changes) == ("", {})
    assert built.witness() == before
    assert all(line.split()[0].endswith("-list") for line in built.text(system.CALLS_LOG).splitlines())


@pytest.mark.parametrize("command", ["interface-network-list", "interface-network-assign"])
def test_system_exiting_0_with_no_output_is_a_failure(built, command):
    controller.inventory(built.host, silent=[command], networks={"mgmt": "lo"})
    try:
        ret = built.apply()
    finally:
        controller.inventory(built.host, silent=[])
    assert f"system {command} controller-0" in ret.failures
    assert "exited 0 with no output" in ret.failures


def test_what_is_missing_or_down_is_mended(built):
    controller.inventory(built.host, networks={"mgmt": "lo"}, hosts={"controller-0": "offline"})
    built.run("systemctl", "stop", "kubelet", "lighttpd")
    built.run("umount", "/www/pages/helm_charts")
    assert built.apply().failures == ""
    known = controller.inventory(built.host)
    assert (known["networks"]["cluster-host"], known["hosts"]) == ("lo", {"controller-0": "online"})
    assert built.run("systemctl", "is-active", "kubelet").out == "active\n"
    assert "Successfully got" in built.run("helm", "repo", "update", "starlingx").out
    assert built.path(COMPLETED).exists()


def test_a_new_management_subnet_leaves_exactly_the_new_addresses_and_keeps_the_cluster(built):
    built.kubectl("create", "configmap", "earlier")
    built.declare(**MOVED)
    built.run("chmod", "0", "/usr/libexec/barbican-api")
    broken = built.apply()
    built.run("chmod", "755", "/usr/libexec/barbican-api")
    assert "barbican-api" in broken.failures
    assert not built.path(COMPLETED).exists()

    assert built.apply().failures == ""  # the files are right by now, and the restart is still owed
    assert built.on_lo() == addresses("192.168.210.0/24", "192.168.206")
    assert built.listening() == flock_on("192.168.210")
    assert '"192.168.210.0/24"' in built.text("/etc/lighttpd/lighttpd-inc.conf")
    assert built.text("/etc/resolv.conf") == "nameserver 192.168.210.2\nnameserver 127.0.0.1\n"
    assert built.kubectl("get", "configmap", "earlier", "-oname").out == "configmap/earlier\n"


def test_a_rebuild_needs_permission_and_is_finished_by_the_next_run_if_it_breaks_off(built):
    built.kubectl("create", "configmap", "doomed")
    old_ca, before = built.text("/etc/kubernetes/pki/ca.crt"), built.witness()
    built.declare(**REBUILT)
    assert "allow_rebuild" in built.apply().failures
    assert built.witness() == before

    allowed = {**REBUILT, "allow_rebuild": built.call("k8s_bringup.plan")["rebuild_id"]}
    built.declare(**allowed, timeouts={"api": 5})
    built.host.write(services.CALLS_LOG, "")
    built.run("chmod", "0", "/usr/bin/etcd")
    broken = built.apply()
    built.run("chmod", "755", "/usr/bin/etcd")
    assert "etcd.service" in broken.failures
    assert built.text(services.CALLS_LOG).splitlines() == ["mtcAgent stop", "fminit stop", "fm-api stop"]

    built.declare(**allowed)
    assert built.apply().failures == ""
    assert built.listening() == flock_on("192.168.210")
    assert "NotFound" in built.kubectl("get", "configmap", "doomed", check=False).err
    assert built.on_lo() == addresses("192.168.210.0/24", "192.168.208")
    assert "192.168.208.3" in built.kubectl("get", "nodes", "-owide").out
    assert (
        old_ca
        != built.text(f"{PERMANENT_DIR}/kubernetes/pki/ca.crt")
        == built.text("/etc/kubernetes/pki/ca.crt")
    )
    assert built.run("grep", "-rl", "doomed", "/var/lib/saltext-estate/k8s_bringup").out


def test_an_unlocked_host_is_left_alone(built):
    built.host.write("/etc/platform/.initial_config_complete", "")
    built.declare(cluster_pod_subnet="172.20.0.0/16", allow_rebuild=True)
    before, asked = built.witness(), built.text(system.CALLS_LOG)
    ret = built.apply()
    assert (ret.failures, ret.changes) == ("", {})
    assert "unlocked" in ret.comments
    assert (built.witness(), built.text(system.CALLS_LOG)) == (before, asked)
