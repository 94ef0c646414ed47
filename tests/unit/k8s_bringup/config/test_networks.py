"""The addresses that are derived from pillar's subnets."""

from ipaddress import ip_address, ip_interface, ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.k8s_bringup import pillar
from saltext_estate.k8s_bringup.config import networks
from tests.unit.k8s_bringup.hosts import IPV6


def addresses(**values):
    return networks.derive_addresses(pillar.load({"k8s_bringup": {"profile": "starlingx", **values}}, None))


@pytest.mark.parametrize("index", [1, 2])
@pytest.mark.parametrize(
    ("values", "mgmt", "cluster", "oam", "mgmt_bits", "cluster_bits"),
    [
        ({}, "192.168.204.", "192.168.206.", "10.10.10.2", 28, 24),
        (IPV6, "fd01::", "fd02::", "fd00::2", 64, 64),
    ],
    ids=["ipv4", "ipv6"],
)
def test_derived_addresses_are_the_playbooks(index, values, mgmt, cluster, oam, mgmt_bits, cluster_bits):
    derived = addresses(start_index=index, **values)
    assert list(derived["hosts"].items()) == [
        ("controller", f"{mgmt}{index}"),
        ("controller-0-infra", f"{cluster}{index + 1}"),
        ("pxecontroller", f"169.254.202.{index}"),
        ("oamcontroller", oam),
        ("controller-platform-nfs", f"{mgmt}{index + 3}"),
        ("controller-1", f"{mgmt}{index + 2}"),
        ("controller-0", f"{mgmt}{index + 1}"),
        ("controller-1-infra", f"{cluster}{index + 2}"),
        ("controller-nfs", f"{mgmt}{index + 4}"),
    ]
    assert derived["loopback"] == [
        f"{mgmt}{index}/{mgmt_bits}",
        f"{cluster}{index + 1}/{cluster_bits}",
        f"{mgmt}{index + 1}/{mgmt_bits}",
        f"169.254.202.{index}/24",
        f"{cluster}{index}/{cluster_bits}",
        f"{mgmt}{index + 3}/{mgmt_bits}",
        f"{mgmt}{index + 4}/{mgmt_bits}",
    ]


def test_default_ranges_end_one_before_the_last_address():
    derived = addresses()
    assert {name: (derived[name]["start"], derived[name]["end"]) for name in networks.NETWORKS} == {
        "pxeboot": ("169.254.202.2", "169.254.202.254"),
        "management": ("192.168.204.2", "192.168.204.14"),
        "cluster_host": ("192.168.206.2", "192.168.206.254"),
        "cluster_pod": ("172.16.0.1", "172.16.255.254"),
        "cluster_service": ("10.96.0.1", "10.111.255.254"),
        "external_oam": ("10.10.10.1", "10.10.10.254"),
        "management_multicast": ("239.1.1.1", "239.1.1.14"),
    }


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, "192.168.204.2 192.168.204.3 10.10.10.2 10.10.10.3"),
        (
            {"system_mode": "duplex", "docker_no_proxy": ["a.example", "10.10.10.2"]},
            "192.168.204.2 192.168.204.3 10.10.10.2 10.10.10.3 192.168.204.4 10.10.10.4 a.example",
        ),
        (
            {"docker_no_proxy": [".Example.org", "198.51.100.0/24", "fd09::/64"]},
            "192.168.204.2 192.168.204.3 10.10.10.2 10.10.10.3 .example.org 198.51.100.0/24 fd09::/64",
        ),
        (
            {**IPV6, "docker_no_proxy": ["FD01::0002", "[fd09::1]:5000"]},
            "[fd01::2] [fd01::3] [fd00::2] [fd00::3] [fd09::1]:5000",
        ),
    ],
)
def test_the_no_proxy_list_has_the_controllers_and_no_duplicates(values, expected):
    assert addresses(**values)["no_proxy"] == ["localhost", "127.0.0.1", "registry.local", *expected.split()]


@given(st.integers(26, 32), *[st.none() | st.integers(0, 70)] * 2, st.sampled_from([1, 2]))
def test_a_range_is_accepted_only_if_it_holds_every_derived_address(prefix, start, end, index):
    subnet = ip_network(f"192.168.204.0/{prefix}")
    diagnostics = Diagnostics()
    values = {
        "management_subnet": str(subnet),
        "management_start_address": None if start is None else f"192.168.204.{start}",
        "management_end_address": None if end is None else f"192.168.204.{end}",
    }
    config = pillar.read({"k8s_bringup": {**values, "start_index": index}}, diagnostics, None)
    first = index if start is None else start
    last = subnet.num_addresses - 2 if end is None else end
    assert (not diagnostics.errors) == (0 < first <= last - 4 and last < subnet.num_addresses - 1)
    if not diagnostics.errors:
        derived = networks.derive_addresses(config)
        assert ip_address(derived["management"]["nfs_2"]) == subnet[first + 4]
        assert sum(ip_interface(address).network == subnet for address in derived["loopback"]) == 4
