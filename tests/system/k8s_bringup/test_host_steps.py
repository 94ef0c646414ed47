"""The steps that change a host, run on a test host with a real kernel, systemd and containerd."""

import json
import sys
from pathlib import Path

import pytest

from estate_lab.k8s.images import PAUSE
from estate_lab.k8s.node import running_node
from saltext_estate.core.errors import EstateError
from tests.unit.k8s_bringup.hosts import IPV6

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]

LOOPBACK_UNIT = "k8s-bringup-loopback.service"
# The cluster-host and PXE boot addresses, which do not depend on the management subnet.
FIXED_ADDRESSES = {"192.168.206.2/24", "192.168.206.3/24", "169.254.202.2/24"}


@pytest.fixture(scope="module")
def booted_host(hosts_can_run, tmp_path_factory):
    with running_node("steps", tmp_path_factory.mktemp("hosts"), print) as node:
        node.write("/srv/step.py", Path(__file__).with_name("run_step.py").read_text())
        yield node


@pytest.fixture
def host(booted_host):
    booted_host.run("rm", "-rf", "/var/lib/saltext-estate", "/opt/platform")
    clear_loopback(booted_host)
    return booted_host


def clear_loopback(host):
    for address in loopback_addresses(host):
        host.run("ip", "address", "delete", address, "dev", "lo", check=False)


def loopback_addresses(host):
    """Return the details of each address on ``lo`` except localhost, by ``ADDRESS/LENGTH``."""
    (link,) = json.loads(host.run("ip", "-json", "address", "show", "dev", "lo").stdout)
    addresses = {f"{details['local']}/{details['prefixlen']}": details for details in link["addr_info"]}
    return {
        address: details
        for address, details in addresses.items()
        if address not in ("127.0.0.1/8", "::1/128")
    }


def management_addresses(prefix, length):
    return {f"{prefix}{index}/{length}" for index in (2, 3, 5, 6)}


def converge(host, step, pillar=(), **overrides):
    """Run a step and return its changes. Check that a dry run predicts them and a second run has none."""
    process = host.run(sys.executable, "/srv/step.py", step, json.dumps(dict(pillar) | overrides))
    dry_run, real_run, second_run = json.loads(process.stdout)
    assert (list(dry_run["changes"]), second_run["changes"]) == (list(real_run["changes"]), {})
    return real_run["changes"]


def test_a_changed_management_subnet_leaves_exactly_the_new_addresses(host):
    converge(host, "loopback.converge", manage_loopback=True)
    addresses = loopback_addresses(host)
    assert set(addresses) == FIXED_ADDRESSES | management_addresses("192.168.204.", 28)
    assert {details["scope"] for details in addresses.values()} == {"host"}
    assert {
        details["label"]: details["broadcast"] for details in addresses.values() if "broadcast" in details
    } == {
        "lo:1": "192.168.204.15",
        "lo:5": "192.168.206.255",
    }
    for prefix, length in (("192.168.204.", 24), ("192.168.10.", 24)):
        converge(host, "loopback.converge", manage_loopback=True, management_subnet=f"{prefix}0/{length}")
        assert set(loopback_addresses(host)) == FIXED_ADDRESSES | management_addresses(prefix, length)
    converge(host, "loopback.converge", IPV6, manage_loopback=True)
    assert set(loopback_addresses(host)) == {
        "169.254.202.2/24",
        "fd02::2/64",
        "fd02::3/64",
        *management_addresses("fd01::", 64),
    }


@pytest.mark.parametrize("pillar", [{}, IPV6], ids=["ipv4", "ipv6"])
def test_the_addresses_come_back_at_boot(host, pillar):
    converge(host, "loopback.converge", pillar, manage_loopback=True)
    before = loopback_addresses(host)
    clear_loopback(host)
    host.run("systemctl", "daemon-reload")
    host.run("systemctl", "restart", LOOPBACK_UNIT)
    assert loopback_addresses(host) == before
    assert host.run("systemctl", "is-enabled", LOOPBACK_UNIT).stdout == "enabled\n"


def test_addresses_and_sysctls_that_left_pillar_are_undone(host):
    ports = "net.ipv4.ip_local_reserved_ports"  # it is empty at first
    sysctls = {f"net.bridge.bridge-nf-call-{name}": None for name in ("iptables", "ip6tables")}
    host.run("ip", "address", "add", "169.254.202.2/24", "dev", "lo")
    converge(host, "loopback.converge", manage_loopback=True)
    converge(host, "kernel.sysctls", sysctls=sysctls | {ports: "8080", "net.ipv4.ip_forward": None})
    converge(host, "leftovers", advertise_address="192.0.2.10")
    assert set(loopback_addresses(host)) == {"169.254.202.2/24"}
    assert not list(host.path("/etc/systemd/system").rglob(LOOPBACK_UNIT))
    assert host.run("sysctl", "--values", ports).stdout.strip() == ""


def test_a_moved_range_keeps_an_unmanaged_address_of_its_subnet(host):
    promote_sysctl = "net.ipv4.conf.lo.promote_secondaries"
    host.run("sysctl", f"{promote_sysctl}=0", "net.ipv4.conf.all.promote_secondaries=0")
    converge(host, "loopback.converge", manage_loopback=True)
    host.run("ip", "address", "add", "192.168.204.14/28", "dev", "lo", "scope", "host")
    converge(host, "loopback.converge", manage_loopback=True, management_start_address="192.168.204.3")
    assert set(loopback_addresses(host)) == FIXED_ADDRESSES | {
        f"192.168.204.{index}/28" for index in (3, 4, 6, 7, 14)
    }
    assert host.run("sysctl", "--values", promote_sysctl).stdout == "0\n"


def test_the_addresses_of_a_playbook_run_are_taken_over(host):
    host.write("/etc/build.info", 'SW_VERSION="19.09"\n')
    host.write("/etc/platform/platform.conf", "system_type=All-in-one\n")
    host.write(
        "/opt/platform/config/19.09/last_bootstrap_config.yml", "prev_management_subnet: 10.1.0.0/24\n"
    )
    for address in ("192.168.204.2/28", *sorted(management_addresses("10.1.0.", 24))):
        host.run("ip", "address", "add", address, "dev", "lo")
    converge(host, "loopback.converge", profile="starlingx")
    assert set(loopback_addresses(host)) == FIXED_ADDRESSES | management_addresses("192.168.204.", 28)


def test_hosts_is_rewritten_in_place_if_it_is_a_mount_point(host):
    host.write("/srv/hosts", "192.0.2.1 foreign\n")
    host.run("mount", "--bind", "/srv/hosts", "/etc/hosts")
    converge(host, "names.hosts", manage_loopback=True)
    assert host.run("getent", "hosts", "controller").stdout.split() == ["192.168.204.2", "controller"]
    converge(host, "names.hosts", advertise_address="192.0.2.10")
    block = "# BEGIN k8s_bringup\n192.0.2.10\tsteps\n# END k8s_bringup\n"
    assert host.path("/srv/hosts").read_text() == f"192.0.2.1 foreign\n{block}"


def test_the_default_route_gives_the_nodes_address(host):
    def source_address():
        code = "from saltext_estate.k8s_bringup.host.interfaces import towards; print(towards('192.0.2.99'))"
        return host.run(sys.executable, "-c", code).stdout.strip()

    assert source_address() == "None"
    with pytest.raises(EstateError, match="advertise_address: needed"):
        converge(host, "names.hosts")
    for command in (
        "link add own type veth peer name peer",
        "address add 192.0.2.20/24 dev own",
        "link set own up",
        "route add default via 192.0.2.1",
    ):
        host.run("ip", *command.split())
    converge(host, "names.hosts")
    assert source_address() == "192.0.2.20"
    assert "192.0.2.20\tsteps\n" in host.path("/etc/hosts").read_text()


def test_sysctls_are_set_and_saved(host):
    # Set only sysctls that belong to the test host's own network namespace.
    skipped_sysctls = {f"net.bridge.bridge-nf-call-{name}": None for name in ("iptables", "ip6tables")}
    changes = converge(
        host, "kernel.sysctls", sysctls=skipped_sysctls | {"net.ipv4.ip_local_port_range": "2000  3000"}
    )
    assert changes["net.ipv4.ip_forward"] == {"old": "0", "new": "1"}
    assert host.run("sysctl", "--values", "net.ipv4.ip_local_port_range").stdout.split() == ["2000", "3000"]
    saved = host.path("/etc/sysctl.d/k8s.conf").read_text()
    assert "net.ipv4.ip_forward = 1\n" in saved
    with pytest.raises(EstateError, match=r"net\.ipv4\.ip_forward cannot be set to yes: Invalid argument"):
        converge(host, "kernel.sysctls", sysctls=skipped_sysctls | {"net.ipv4.ip_forward": "yes"})
    assert host.path("/etc/sysctl.d/k8s.conf").read_text() == saved


def test_containerd_gets_the_proxy_as_it_was_typed(host):
    def environment():
        pid = host.run("systemctl", "show", "--property=MainPID", "--value", "containerd").stdout.strip()
        return host.run("cat", f"/proc/{pid}/environ").stdout.split("\0")

    proxy = "http://me:a%40$b'`c@127.0.0.1:3128"
    converge(host, "runtime.converge", docker_http_proxy=proxy)
    assert f"HTTP_PROXY={proxy}" in environment()
    converge(host, "runtime.converge")
    assert "PROXY" not in str(environment())


def test_an_image_is_loaded_where_the_kubelet_looks_and_again_once_it_is_gone(host):
    host.run("sh", "-c", "mkdir /srv/few && cp /srv/images/pause.tar /srv/few")
    for _ in range(2):
        assert list(converge(host, "images.load", docker_images_archive_source="/srv/few")) == [
            "/srv/few/pause.tar"
        ]
        assert host.run("ctr", "--namespace=k8s.io", "images", "remove", PAUSE).stdout.split() == [PAUSE]
