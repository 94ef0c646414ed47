"""The playbook's seven networks: their ranges, the addresses derived from them, and their validation."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Any, NamedTuple

from saltext_estate.core.config.diagnostics import Diagnostics

from . import BringupConfig
from .fields import bracket_ipv6

# Each network's name, with the least number of addresses in its subnet.
NETWORKS = {
    "pxeboot": 5,
    "management": 5,
    "cluster_host": 5,
    "cluster_pod": 65536,
    "cluster_service": 65536,
    "external_oam": 5,
    "management_multicast": 6,
}
# The roles of the first addresses in a network's range.
_ADDRESS_ROLES = {
    "management": ("floating", "controller_0", "controller_1", "nfs_1", "nfs_2"),
    "cluster_host": ("floating", "controller_0", "controller_1"),
    "pxeboot": ("floating", "controller_0", "controller_1"),
}
# The network, role and label of each address on lo, in the order of adding them.
# Those with a label also get a broadcast address.
_LOOPBACK_ADDRESSES = (
    ("management", "floating", ""),
    ("cluster_host", "controller_0", "lo:5"),
    ("management", "controller_0", "lo:1"),
    ("pxeboot", "floating", ""),
    ("cluster_host", "floating", ""),
    ("management", "nfs_1", ""),
    ("management", "nfs_2", ""),
)
# The name, network and role of each entry in /etc/hosts.
_HOST_NAMES = (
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
_KUBERNETES_NETWORKS = ("cluster_pod", "cluster_service")
# The shortest and longest prefix that kubeadm accepts, by network and IP version. It limits the bits of a
# service address, and the bits that number the nodes' shares of the pod subnet.
_PREFIX_LENGTHS = {
    ("cluster_service", 4): (12, 28),
    ("cluster_service", 6): (108, 124),
    ("cluster_pod", 4): (8, 24),
    ("cluster_pod", 6): (48, 64),
}
_PILLAR_PREFIX = "pillar k8s_bringup:"

Addresses = dict[str, Any]


class AddressRange(NamedTuple):
    """A network's subnet, and the first and last address that it may use."""

    subnet: IPv4Network | IPv6Network
    start: IPv4Address | IPv6Address
    end: IPv4Address | IPv6Address

    @classmethod
    def from_variables(cls, variables: Mapping[str, Any], name: str, start_index: int) -> AddressRange:
        """Return the range of the network ``name`` from the playbook's variables, with its defaults."""
        subnet = ip_network(variables[f"{name}_subnet"], strict=False)
        start = variables.get(f"{name}_start_address")
        end = variables.get(f"{name}_end_address")
        index = min(start_index if name in _ADDRESS_ROLES else 1, subnet.num_addresses - 1)
        last = subnet[max(-2, -subnet.num_addresses)]
        return cls(subnet, ip_address(start) if start else subnet[index], ip_address(end) if end else last)

    @property
    def size(self) -> int:
        """Return the number of addresses from start to end, both included."""
        return int(self.end) - int(self.start) + 1


def _ranges(config: BringupConfig) -> dict[str, AddressRange]:
    return {name: AddressRange.from_variables(dict(config), name, config.start_index) for name in NETWORKS}


def _addresses_by_role(name: str, start: IPv4Address | IPv6Address) -> dict[str, str]:
    return {role: str(start + offset) for offset, role in enumerate(_ADDRESS_ROLES.get(name, ()))}


def loopback_addresses(variables: Mapping[str, Any], start_index: int) -> dict[str, str]:
    """Return the label of each address that belongs on ``lo``, by ``ADDRESS/PREFIX``."""
    ranges = {name: AddressRange.from_variables(variables, name, start_index) for name in _ADDRESS_ROLES}
    return {
        f"{_addresses_by_role(name, ranges[name].start)[role]}/{ranges[name].subnet.prefixlen}": label
        for name, role, label in _LOOPBACK_ADDRESSES
    }


def oam_addresses(variables: Mapping[str, Any]) -> dict[str, str]:
    """Return the OAM addresses by role. By default the two nodes follow the floating address."""
    floating = ip_address(variables["external_oam_floating_address"])
    highest = 2**floating.max_prefixlen - 1
    first, second = (str(type(floating)(min(int(floating) + step, highest))) for step in (1, 2))
    return {
        "gateway": variables["external_oam_gateway_address"],
        "floating": str(floating),
        "node_0": variables["external_oam_node_0_address"] or first,
        "node_1": variables["external_oam_node_1_address"] or second,
    }


def derive_addresses(config: BringupConfig) -> Addresses:
    """Return each network's addresses by role, along with ``hosts``, ``loopback`` and ``no_proxy``."""
    by_network: Addresses = {
        name: {"subnet": str(subnet), "start": str(start), "end": str(end), **_addresses_by_role(name, start)}
        for name, (subnet, start, end) in _ranges(config).items()
    }
    management = by_network["management"]
    oam = by_network["external_oam"]
    oam.update(oam_addresses(dict(config)))
    no_proxy = ["localhost", "127.0.0.1", "registry.local"]
    no_proxy += [management["floating"], management["controller_0"], oam["floating"], oam["node_0"]]
    if config.system_mode != "simplex":
        no_proxy += [management["controller_1"], oam["node_1"]]
    return by_network | {
        "hosts": {host_name: by_network[name][role] for host_name, name, role in _HOST_NAMES},
        "loopback": list(loopback_addresses(dict(config), config.start_index)),
        "no_proxy": list(dict.fromkeys(map(bracket_ipv6, [*no_proxy, *config.docker_no_proxy]))),
    }


def network_of_key(key: str) -> str | None:
    """Return the network that a pillar key configures, or None for any other key."""
    if not key.endswith(("_subnet", "_address")):
        return None
    return max((name for name in NETWORKS if key.startswith(f"{name}_")), key=len, default=None)


def networks_in_use(config: BringupConfig) -> list[str]:
    """
    Return the networks to validate: all on StarlingX, and otherwise those that are used or set in pillar.

    The default subnet of an unused network must not clash with the ones that the user chose.
    """
    used = {*_KUBERNETES_NETWORKS, *map(network_of_key, config.model_fields_set)}
    if config.manages_loopback:
        used.update(_ADDRESS_ROLES)
    if config.manages_resolver:
        used.add("management")
    return [name for name in NETWORKS if config.is_starlingx or name in used]


def check(config: BringupConfig, diagnostics: Diagnostics, invalid_keys: Collection[str]) -> None:
    """
    Report every fault in the subnets and their ranges.

    The networks of ``invalid_keys`` are skipped: those keys were reported already, and hold their defaults.
    """
    to_check = set(networks_in_use(config)) - set(map(network_of_key, invalid_keys))
    ranges = {name: address_range for name, address_range in _ranges(config).items() if name in to_check}
    for name, address_range in ranges.items():
        with diagnostics.catch_at(f"{_PILLAR_PREFIX}{name}_subnet"):
            _check_subnet(config, name, ranges, diagnostics)
            for key, message in _range_faults(config, name, address_range):
                diagnostics.error(f"{_PILLAR_PREFIX}{name}_{key}", message)
    for (first_name, first), (second_name, second) in itertools.combinations(ranges.items(), 2):
        if first.subnet.version == second.subnet.version and first.subnet.overlaps(second.subnet):
            diagnostics.error(
                f"{_PILLAR_PREFIX}{first_name}_subnet",
                f"{first.subnet} overlaps {second_name}_subnet {second.subnet}.",
            )
    if "external_oam" in ranges:
        _check_oam(config, ranges["external_oam"].subnet, diagnostics)


def _check_subnet(
    config: BringupConfig, name: str, ranges: Mapping[str, AddressRange], diagnostics: Diagnostics
) -> None:
    """Raise ValueError if a subnet has the wrong IP version, kind or size."""
    subnet = ranges[name].subnet
    reference_name = next((network for network in ranges if network != "pxeboot"), name)
    ip_version = ranges[reference_name].subnet.version
    if name == "pxeboot" and subnet.version != 4:
        raise ValueError("pxeboot is always IPv4.")
    if name != "pxeboot" and subnet.version != ip_version:
        raise ValueError(f"{subnet} is IPv{subnet.version}, but {reference_name}_subnet is IPv{ip_version}.")
    if subnet.is_multicast != (name == "management_multicast"):
        raise ValueError(f"{subnet} is {'a' if subnet.is_multicast else 'not a'} multicast subnet.")
    if name == "management" and subnet.version == 6 and subnet.prefixlen < 64:
        raise ValueError("need a prefix length of 64 or more.")
    shortest, longest = _PREFIX_LENGTHS.get((name, subnet.version), (0, 128))
    if not shortest <= subnet.prefixlen <= longest:
        raise ValueError(f"kubeadm needs a prefix length from {shortest} to {longest}.")
    if subnet.num_addresses < NETWORKS[name]:
        message = f"{subnet} has {subnet.num_addresses} addresses, and StarlingX needs {NETWORKS[name]}."
        if config.is_starlingx or name not in _KUBERNETES_NETWORKS:
            raise ValueError(message)
        diagnostics.warn(f"{_PILLAR_PREFIX}{name}_subnet", message)


def _is_usable(address: IPv4Address | IPv6Address, subnet: IPv4Network | IPv6Network) -> bool:
    """Return whether an address is in the subnet, and is not IPv4's network or broadcast address."""
    return address in subnet and not (subnet.version == 4 and address in (subnet[0], subnet[-1]))


def _range_faults(config: BringupConfig, name: str, address_range: AddressRange) -> Iterator[tuple[str, str]]:
    """Yield the suffix of the key to blame, and a message, for each fault in a network's range."""
    subnet, start, end = address_range
    size = address_range.size
    bounds = {"start_address": start, "end_address": end}
    declared = {key: bound for key, bound in bounds.items() if getattr(config, f"{name}_{key}")}
    outside = {
        key: bound
        for key, bound in declared.items()
        if not (_is_usable(bound, subnet) if name in _ADDRESS_ROLES else bound in subnet)
    }
    for key, bound in outside.items():
        yield key, f"{bound} is not a usable address of {subnet}."
    if outside:
        return
    blamed_key = next(iter(declared), "subnet")
    needed = max(len(_ADDRESS_ROLES.get(name, ())), min(NETWORKS[name], subnet.num_addresses) - 2)
    has_room = len(declared) == 2 and size < subnet.num_addresses - 2
    if size < 2:
        yield blamed_key, f"the range starts at {start}, which is not before its end, {end}."
    elif size < needed:
        yield blamed_key, f"{start} to {end} are {size} addresses, and {needed} are needed."
    elif name == "management" and config.distributed_cloud_role == "systemcontroller" and not has_room:
        yield "start_address", "a systemcontroller needs a start and an end that leave room for gateways."


def _check_oam(config: BringupConfig, subnet: IPv4Network | IPv6Network, diagnostics: Diagnostics) -> None:
    """Report each OAM address that is outside the subnet, or is used twice."""
    key_by_address: dict[str, str] = {}
    for role, address in oam_addresses(dict(config)).items():
        key = f"external_oam_{role}_address"
        if config.system_mode == "simplex" and not getattr(config, key):
            continue
        if not _is_usable(ip_address(address), subnet):
            diagnostics.error(
                _PILLAR_PREFIX + key, f"{address} is not a usable address of external_oam_subnet {subnet}."
            )
        elif address in key_by_address:
            diagnostics.error(_PILLAR_PREFIX + key, f"{address} is also {key_by_address[address]}.")
        key_by_address[address] = key
