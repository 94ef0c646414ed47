"""The seven networks: their ranges, the addresses derived from them, and the rules that they must meet."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Any, NamedTuple

from saltext_estate.core.config.diagnostics import Diagnostics

from . import BringupConfig
from .fields import bracket_ipv6

# With the least size of the subnet.
NETWORKS = {
    "pxeboot": 5,
    "management": 5,
    "cluster_host": 5,
    "cluster_pod": 65536,
    "cluster_service": 65536,
    "external_oam": 5,
    "management_multicast": 6,
}
# The addresses at the start of a range.
_DERIVED = {
    "management": ("floating", "controller_0", "controller_1", "nfs_1", "nfs_2"),
    "cluster_host": ("floating", "controller_0", "controller_1"),
    "pxeboot": ("floating", "controller_0", "controller_1"),
}
# In the order in which they go on lo, with a label where they also have a broadcast address.
_ON_LOOPBACK = (
    ("management", "floating", ""),
    ("cluster_host", "controller_0", "lo:5"),
    ("management", "controller_0", "lo:1"),
    ("pxeboot", "floating", ""),
    ("cluster_host", "floating", ""),
    ("management", "nfs_1", ""),
    ("management", "nfs_2", ""),
)
_NAMES = (
    ("controller", "management", "floating"),
    ("controller-0-infra", "cluster_host", "controller_0"),
    ("pxecontroller", "pxeboot", "floating"),
    ("oamcontroller", "external_oam", "floating"),
    ("controller-platform-nfs", "management", "nfs_1"),
    ("controller-1", "management", "controller_1"),
    ("controller-0", "management", "controller_0"),
    ("controller-1-infra", "cluster_host", "controller_1"),
    ("controller-nfs", "management", "nfs_2"),
)
_KUBERNETES = ("cluster_pod", "cluster_service")
# kubeadm's limits, by IP version: the bits of a service address, and those that number the nodes' shares.
_PREFIX_LENGTHS = {
    ("cluster_service", 4): (12, 28),
    ("cluster_service", 6): (108, 124),
    ("cluster_pod", 4): (8, 24),
    ("cluster_pod", 6): (48, 64),
}
_KEY = "pillar k8s_bringup:"

Addresses = dict[str, Any]


class AddressRange(NamedTuple):
    subnet: IPv4Network | IPv6Network
    start: IPv4Address | IPv6Address
    end: IPv4Address | IPv6Address

    @classmethod
    def from_variables(cls, values: Mapping[str, Any], name: str, start_index: int) -> AddressRange:
        """``values`` are by the playbook's names."""
        subnet = ip_network(values[f"{name}_subnet"], strict=False)
        start, end = (values.get(f"{name}_{edge}_address") for edge in ("start", "end"))
        index = min(start_index if name in _DERIVED else 1, subnet.num_addresses - 1)
        last = subnet[max(-2, -subnet.num_addresses)]
        return cls(subnet, ip_address(start) if start else subnet[index], ip_address(end) if end else last)

    @property
    def size(self) -> int:
        return int(self.end) - int(self.start) + 1


def _ranges(wanted: BringupConfig) -> dict[str, AddressRange]:
    return {name: AddressRange.from_variables(dict(wanted), name, wanted.start_index) for name in NETWORKS}


def _derive(name: str, start: IPv4Address | IPv6Address) -> dict[str, str]:
    return {role: str(start + offset) for offset, role in enumerate(_DERIVED.get(name, ()))}


def loopback_addresses(values: Mapping[str, Any], start_index: int) -> dict[str, str]:
    """Each address with its prefix length, and its label."""
    ranges = {name: AddressRange.from_variables(values, name, start_index) for name in _DERIVED}
    return {
        f"{_derive(name, ranges[name].start)[role]}/{ranges[name].subnet.prefixlen}": label
        for name, role, label in _ON_LOOPBACK
    }


def oam_addresses(values: Mapping[str, Any]) -> dict[str, str]:
    floating = ip_address(values["external_oam_floating_address"])
    last = 2**floating.max_prefixlen - 1
    first, second = (str(type(floating)(min(int(floating) + step, last))) for step in (1, 2))
    return {
        "gateway": values["external_oam_gateway_address"],
        "floating": str(floating),
        "node_0": values["external_oam_node_0_address"] or first,
        "node_1": values["external_oam_node_1_address"] or second,
    }


def derive_addresses(wanted: BringupConfig) -> Addresses:
    found: Addresses = {
        name: {"subnet": str(subnet), "start": str(start), "end": str(end), **_derive(name, start)}
        for name, (subnet, start, end) in _ranges(wanted).items()
    }
    management, oam = found["management"], found["external_oam"]
    oam.update(oam_addresses(dict(wanted)))
    direct = ["localhost", "127.0.0.1", "registry.local", management["floating"], management["controller_0"]]
    direct += [oam["floating"], oam["node_0"]]
    if wanted.system_mode != "simplex":
        direct += [management["controller_1"], oam["node_1"]]
    return found | {
        "hosts": {host: found[name][role] for host, name, role in _NAMES},
        "loopback": list(loopback_addresses(dict(wanted), wanted.start_index)),
        "no_proxy": list(dict.fromkeys(map(bracket_ipv6, [*direct, *wanted.docker_no_proxy]))),
    }


def network_of_key(key: str) -> str | None:
    if not key.endswith(("_subnet", "_address")):
        return None
    return max((name for name in NETWORKS if key.startswith(f"{name}_")), key=len, default=None)


def networks_in_use(wanted: BringupConfig) -> list[str]:
    """On a plain host, a network that nothing uses and nobody named must not stand in the way of others."""
    used = {*_KUBERNETES, *map(network_of_key, wanted.model_fields_set)}
    if wanted.loopback:
        used.update(_DERIVED)
    if wanted.resolver:
        used.add("management")
    return [name for name in NETWORKS if wanted.starlingx or name in used]


def check(wanted: BringupConfig, findings: Diagnostics, unreadable: Collection[str]) -> None:
    """``unreadable`` keys have been reported already, and hold their defaults."""
    checked = set(networks_in_use(wanted)) - set(map(network_of_key, unreadable))
    ranges = {name: one for name, one in _ranges(wanted).items() if name in checked}
    for name, one in ranges.items():
        with findings.catch_at(f"{_KEY}{name}_subnet"):
            _check_subnet(wanted, name, ranges, findings)
            for key, message in _range_faults(wanted, name, one):
                findings.error(f"{_KEY}{name}_{key}", message)
    for (first, one), (second, other) in itertools.combinations(ranges.items(), 2):
        if one.subnet.version == other.subnet.version and one.subnet.overlaps(other.subnet):
            findings.error(f"{_KEY}{first}_subnet", f"{one.subnet} overlaps {second}_subnet {other.subnet}.")
    if "external_oam" in ranges:
        _check_oam(wanted, ranges["external_oam"].subnet, findings)


def _check_subnet(
    wanted: BringupConfig, name: str, ranges: Mapping[str, AddressRange], findings: Diagnostics
) -> None:
    subnet = ranges[name].subnet
    leader = next((one for one in ranges if one != "pxeboot"), name)
    if name == "pxeboot" and subnet.version != 4:
        raise ValueError("pxeboot is always IPv4.")
    if name != "pxeboot" and subnet.version != (version := ranges[leader].subnet.version):
        raise ValueError(f"{subnet} is IPv{subnet.version}, but {leader}_subnet is IPv{version}.")
    if subnet.is_multicast != (name == "management_multicast"):
        raise ValueError(f"{subnet} is {'a' if subnet.is_multicast else 'not a'} multicast subnet.")
    if name == "management" and subnet.version == 6 and subnet.prefixlen < 64:
        raise ValueError("need a prefix length of 64 or more.")
    shortest, longest = _PREFIX_LENGTHS.get((name, subnet.version), (0, 128))
    if not shortest <= subnet.prefixlen <= longest:
        raise ValueError(f"kubeadm needs a prefix length from {shortest} to {longest}.")
    if subnet.num_addresses < NETWORKS[name]:
        small = f"{subnet} has {subnet.num_addresses} addresses, and StarlingX needs {NETWORKS[name]}."
        if wanted.starlingx or name not in _KUBERNETES:
            raise ValueError(small)
        findings.warn(f"{_KEY}{name}_subnet", small)


def _is_usable(address: IPv4Address | IPv6Address, subnet: IPv4Network | IPv6Network) -> bool:
    return address in subnet and not (subnet.version == 4 and address in (subnet[0], subnet[-1]))


def _range_faults(wanted: BringupConfig, name: str, one: AddressRange) -> Iterator[tuple[str, str]]:
    edges = {"start_address": one.start, "end_address": one.end}
    given = {key: edge for key, edge in edges.items() if getattr(wanted, f"{name}_{key}")}
    outside = {
        key: edge
        for key, edge in given.items()
        if not (_is_usable(edge, one.subnet) if name in _DERIVED else edge in one.subnet)
    }
    for key, edge in outside.items():
        yield key, f"{edge} is not a usable address of {one.subnet}."
    if outside:
        return
    blamed = next(iter(given), "subnet")
    needed = max(len(_DERIVED.get(name, ())), min(NETWORKS[name], one.subnet.num_addresses) - 2)
    has_room = len(given) == 2 and one.size < one.subnet.num_addresses - 2
    if one.size < 2:
        yield blamed, f"the range starts at {one.start}, which is not before its end, {one.end}."
    elif one.size < needed:
        yield blamed, f"{one.start} to {one.end} are {one.size} addresses, and {needed} are needed."
    elif name == "management" and wanted.distributed_cloud_role == "systemcontroller" and not has_room:
        yield "start_address", "a systemcontroller needs a start and an end that leave room for gateways."


def _check_oam(wanted: BringupConfig, subnet: IPv4Network | IPv6Network, findings: Diagnostics) -> None:
    seen: dict[str, str] = {}
    for role, value in oam_addresses(dict(wanted)).items():
        key = f"external_oam_{role}_address"
        if wanted.system_mode == "simplex" and not getattr(wanted, key):
            continue
        if not _is_usable(ip_address(value), subnet):
            findings.error(_KEY + key, f"{value} is not a usable address of external_oam_subnet {subnet}.")
        elif value in seen:
            findings.error(_KEY + key, f"{value} is also {seen[value]}.")
        seen[value] = key
