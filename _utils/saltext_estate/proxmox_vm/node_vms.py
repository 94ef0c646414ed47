"""Refuses to delete the Proxmox VM of a host that pillar still declares as a cluster's node."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.config.validation import wrap_in_list
from saltext_estate.core.runtime.pillar_loader import Pillar


class _Node(NamedTuple):
    possible_vm_names: set[str]  # in lower case
    declared_at: str  # a pillar path, for messages


def check(pillar: Pillar, diagnostics: Diagnostics) -> None:
    """Report each VM that is to be absent while the same pillar declares it as a Rancher node."""
    nodes = list(_rancher_nodes(pillar))
    if nodes:
        _report_conflicts(declared_vms(pillar, "absent"), declared_vms(pillar, "present"), nodes, diagnostics)


def refuse_deleting_nodes(pillar: Pillar, deleting: str | None = None) -> None:
    """Raise the errors of ``check``. Also check the VM named ``deleting``, which pillar need not declare."""
    diagnostics = Diagnostics()
    check(pillar, diagnostics)
    nodes = list(_rancher_nodes(pillar))
    if deleting and nodes and not diagnostics.errors:
        _report_conflicts([deleting], declared_vms(pillar, "present"), nodes, diagnostics)
    diagnostics.raise_errors()


def check_across_minions(pillars: Mapping[str, Pillar], minion: str, diagnostics: Diagnostics) -> None:
    """Report each VM that ``minion`` is to delete while another minion's pillar declares it as a node."""
    absent_vms = declared_vms(pillars[minion], "absent")
    if not absent_vms:
        return
    nodes: list[_Node] = []
    present_vms = []
    for host, pillar in pillars.items():
        present_vms += declared_vms(pillar, "present")
        if host != minion:
            nodes += _rancher_nodes(pillar, path_suffix=f" of {host}")
        if set(_as_mapping(pillar.get("k8s_bringup"))) - {"run"}:  # run alone is the runner's settings
            nodes.append(_Node(_possible_vm_names(host), f"pillar k8s_bringup of {host}"))
    _report_conflicts(absent_vms, present_vms, nodes, diagnostics, path_suffix=f" of {minion}")


def _report_conflicts(
    absent_vms: Collection[str],
    present_vms: Collection[str],
    nodes: list[_Node],
    diagnostics: Diagnostics,
    path_suffix: str = "",
) -> None:
    """Report each absent VM that is a node. A node that also has a present VM is moving, which is allowed."""
    present_names = {name.lower() for name in present_vms}
    for name in absent_vms:
        for node in nodes:
            if name.lower() in node.possible_vm_names and not node.possible_vm_names & present_names:
                diagnostics.error(
                    f"pillar proxmox_vm:vms:{name}{path_suffix}",
                    f"this VM is to be deleted, but {node.declared_at} still declares it as a node. "
                    "Remove the node from its cluster and from pillar first.",
                )


def declared_vms(pillar: Pillar, ensure: str) -> list[str]:
    """Return the names of the VMs whose ``ensure`` is ``present``, or is ``absent``."""
    settings = _as_mapping(pillar.get("proxmox_vm"))
    default_ensure = _as_mapping(settings.get("defaults")).get("ensure")
    return [
        str(name)
        for name, vm in _as_mapping(settings.get("vms")).items()
        if (_as_mapping(vm).get("ensure", default_ensure) or "present") == ensure
    ]


def _rancher_nodes(pillar: Pillar, path_suffix: str = "") -> Iterator[_Node]:
    """
    Yield the nodes of each Rancher cluster that is not about to be deleted.

    They are read without the model, so that they stay protected while another key of ``rancher`` is wrong.
    """
    settings = _as_mapping(pillar.get("rancher"))
    allow_delete = wrap_in_list(settings.get("allow_delete"))
    deletable_clusters = [str(name) for name in allow_delete] if isinstance(allow_delete, list) else []
    for cluster_name, cluster in _as_mapping(settings.get("clusters")).items():
        if _as_mapping(cluster).get("ensure") == "absent" and str(cluster_name) in deletable_clusters:
            continue
        for name, node in _as_mapping(_as_mapping(cluster).get("nodes")).items():
            minion = _as_mapping(node).get("minion") or name
            declared_at = f"pillar rancher:clusters:{cluster_name}:nodes:{name}{path_suffix}"
            yield _Node(_possible_vm_names(str(name)) | _possible_vm_names(str(minion)), declared_at)


def _possible_vm_names(host: str) -> set[str]:
    """Return the names that a host's VM can have: the host's own, with or without its domain."""
    return {host.lower(), host.lower().partition(".")[0]}


def _as_mapping(value: Any) -> Mapping[Any, Any]:
    return value if isinstance(value, Mapping) else {}
