"""Finds the VMs that pillar declares as a cluster's nodes, and refuses to delete those."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.config.validation import wrap_in_list
from saltext_estate.core.providers.base import get_mapping
from saltext_estate.core.providers.machines import possible_vm_names
from saltext_estate.core.runtime.pillar_loader import Pillar


class _Node(NamedTuple):
    possible_vm_names: set[str]  # in lower case
    declared_at: str  # a pillar path, for messages


def check(pillar: Pillar, diagnostics: Diagnostics) -> None:
    """Report each VM that is to be absent while the same pillar declares it as a Rancher node."""
    nodes = list(_rancher_nodes(pillar))
    if nodes:
        absent_vms = declared_vms(pillar, "absent")
        _report(_find_conflicts(absent_vms, declared_vms(pillar, "present"), nodes), diagnostics)


def refuse_deleting_nodes(pillar: Pillar, deleting: str | None = None) -> None:
    """Raise the errors of ``check``. Also check the VM named ``deleting``, which pillar need not declare."""
    diagnostics = Diagnostics()
    check(pillar, diagnostics)
    nodes = list(_rancher_nodes(pillar))
    if deleting and nodes and not diagnostics.errors:
        _report(_find_conflicts([deleting], declared_vms(pillar, "present"), nodes), diagnostics)
    diagnostics.raise_errors()


def check_across_minions(pillars: Mapping[str, Pillar], minion: str, diagnostics: Diagnostics) -> None:
    """Report each VM that ``minion`` is to delete while another minion's pillar declares it as a node."""
    absent_vms = declared_vms(pillars[minion], "absent")
    if absent_vms:
        conflicts = _find_conflicts_in_estate(pillars, absent_vms, without_clusters_of=minion)
        _report(conflicts, diagnostics, path_suffix=f" of {minion}")


def find_declarations(pillars: Mapping[str, Pillar], names: Collection[str]) -> dict[str, str]:
    """Return, for each of these VMs, where any minion's pillar declares it as a node, or an empty string."""
    if not names:
        return {}
    return dict.fromkeys(names, "") | dict(_find_conflicts_in_estate(pillars, names))


def find_own_nodes(pillar: Pillar) -> set[str]:
    """Return, in lower case, the names that the VMs of this pillar's Rancher nodes can have."""
    return {name for node in _rancher_nodes(pillar) for name in node.possible_vm_names}


def find_foreign_nodes(pillars: Mapping[str, Pillar], minion: str, names: Iterable[str]) -> dict[str, str]:
    """Return those of a minion's VMs that are nodes which it cannot drain, each with its declaration."""
    declarations = {
        vm_name: node.declared_at
        for node in _nodes_in_estate(pillars, without_clusters_of=minion)
        for vm_name in node.possible_vm_names
    }
    return {name: declarations[name.lower()] for name in names if name.lower() in declarations}


def _nodes_in_estate(pillars: Mapping[str, Pillar], without_clusters_of: str) -> Iterator[_Node]:
    for host, pillar in pillars.items():
        if host != without_clusters_of:
            yield from _rancher_nodes(pillar, path_suffix=f" of {host}")
        if set(get_mapping(pillar, "k8s_bringup")) - {"run"}:  # run alone is the runner's settings
            yield _Node(possible_vm_names([host]), f"pillar k8s_bringup of {host}")


def _find_conflicts_in_estate(
    pillars: Mapping[str, Pillar], names: Collection[str], without_clusters_of: str = ""
) -> Iterator[tuple[str, str]]:
    present_vms = [name for pillar in pillars.values() for name in declared_vms(pillar, "present")]
    return _find_conflicts(names, present_vms, list(_nodes_in_estate(pillars, without_clusters_of)))


def _find_conflicts(
    names: Collection[str], present_vms: Collection[str], nodes: list[_Node]
) -> Iterator[tuple[str, str]]:
    """Yield each VM that is a node, and where that is declared. A node with a present VM is only moving."""
    present_names = {name.lower() for name in present_vms}
    for name in names:
        for node in nodes:
            if name.lower() in node.possible_vm_names and not node.possible_vm_names & present_names:
                yield name, node.declared_at


def _report(conflicts: Iterable[tuple[str, str]], diagnostics: Diagnostics, path_suffix: str = "") -> None:
    for name, declared_at in conflicts:
        diagnostics.error(
            f"pillar proxmox_vm:vms:{name}{path_suffix}",
            f"this VM is to be deleted, but {declared_at} still declares it as a node. "
            "Take the node out of pillar too.",
        )


def declared_vms(pillar: Pillar, ensure: str) -> list[str]:
    """Return the names of the VMs whose ``ensure`` is ``present``, or is ``absent``."""
    settings = get_mapping(pillar, "proxmox_vm")
    default_ensure = get_mapping(settings, "defaults").get("ensure")
    vms = get_mapping(settings, "vms")
    return [
        str(name)
        for name in vms
        if (get_mapping(vms, name).get("ensure", default_ensure) or "present") == ensure
    ]


def _rancher_nodes(pillar: Pillar, path_suffix: str = "") -> Iterator[_Node]:
    """
    Yield the nodes of each Rancher cluster that is not about to be deleted.

    They are read without the model, so that they stay protected while another key of ``rancher`` is wrong.
    """
    settings = get_mapping(pillar, "rancher")
    allow_delete = wrap_in_list(settings.get("allow_delete"))
    deletable_clusters = [str(name) for name in allow_delete] if isinstance(allow_delete, list) else []
    clusters = get_mapping(settings, "clusters")
    for cluster_name in clusters:
        cluster = get_mapping(clusters, cluster_name)
        if cluster.get("ensure") == "absent" and str(cluster_name) in deletable_clusters:
            continue
        nodes = get_mapping(cluster, "nodes")
        for name in nodes:
            minion = get_mapping(nodes, name).get("minion") or name
            declared_at = f"pillar rancher:clusters:{cluster_name}:nodes:{name}{path_suffix}"
            yield _Node(possible_vm_names([str(name), str(minion)]), declared_at)
