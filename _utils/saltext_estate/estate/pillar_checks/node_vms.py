"""Refuses to delete the Proxmox VM of a host that pillar still declares as a cluster's node."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.config.validation import wrap_in_list
from saltext_estate.core.runtime.pillar_loader import Pillar


class _Node(NamedTuple):
    names: set[str]  # those that its VM can have, in lower case
    declaration: str  # where pillar declares it


def check(pillar: Pillar, findings: Diagnostics) -> None:
    """Report each VM that is to be absent while the same pillar declares it as a Rancher node."""
    nodes = list(_rancher_nodes(pillar, ""))
    if nodes:
        present = _vms(pillar, "present")
        _report(_vms(pillar, "absent"), present, nodes, "", findings)


def refuse_deleting_nodes(pillar: Pillar, deleting: str | None = None) -> None:
    """Raise the errors of ``check``, also for the VM ``deleting``, which pillar need not declare."""
    findings = Diagnostics()
    check(pillar, findings)
    nodes = list(_rancher_nodes(pillar, ""))
    if deleting and nodes and not findings.errors:
        _report([deleting], _vms(pillar, "present"), nodes, "", findings)
    findings.raise_errors()


def deletes_any(pillar: Pillar) -> bool:
    """Return whether pillar declares any VM absent."""
    return bool(_vms(pillar, "absent"))


def check_across_minions(pillars: Mapping[str, Pillar], minion: str, findings: Diagnostics) -> None:
    """Report each VM that ``minion`` is to delete while another minion's pillar declares it as a node."""
    absent = _vms(pillars[minion], "absent")
    if not absent:
        return
    nodes: list[_Node] = []
    present = []
    for other, pillar in pillars.items():
        present += _vms(pillar, "present")
        if other != minion:
            nodes += _rancher_nodes(pillar, f" of {other}")
        if set(_mapping(pillar.get("k8s_bringup"))) - {"run"}:
            nodes.append(_Node(_vm_names(other), f"pillar k8s_bringup of {other}"))
    _report(absent, present, nodes, f" of {minion}", findings)


def _report(
    absent: Collection[str], present: Collection[str], nodes: list[_Node], owner: str, findings: Diagnostics
) -> None:
    """A node that has another VM is only moving, so its old one may go."""
    kept = {name.lower() for name in present}
    for name in absent:
        for node in nodes:
            if name.lower() in node.names and not node.names & kept:
                findings.error(
                    f"pillar proxmox_vm:vms:{name}{owner}",
                    f"this VM is to be deleted, but {node.declaration} still declares it as a node. "
                    "Remove the node from its cluster and from pillar first.",
                )


def _vms(pillar: Pillar, ensure: str) -> list[str]:
    """Return the names of the VMs that are declared ``present``, or ``absent``."""
    source = _mapping(pillar.get("proxmox_vm"))
    default = _mapping(source.get("defaults")).get("ensure")
    vms = _mapping(source.get("vms"))
    return [str(name) for name in vms if (_mapping(vms[name]).get("ensure", default) or "present") == ensure]


def _rancher_nodes(pillar: Pillar, owner: str) -> Iterator[_Node]:
    """Read the nodes without the model, so that an error elsewhere in pillar rancher protects no VM less."""
    source = _mapping(pillar.get("rancher"))
    allowed = wrap_in_list(source.get("allow_delete"))
    deletable = [str(name) for name in allowed] if isinstance(allowed, list) else []
    for cluster_name, cluster in _mapping(source.get("clusters")).items():
        if _mapping(cluster).get("ensure") == "absent" and str(cluster_name) in deletable:
            continue
        for name, node in _mapping(_mapping(cluster).get("nodes")).items():
            minion = _mapping(node).get("minion") or name
            declaration = f"pillar rancher:clusters:{cluster_name}:nodes:{name}{owner}"
            yield _Node(_vm_names(str(name)) | _vm_names(str(minion)), declaration)


def _vm_names(host: str) -> set[str]:
    """Return the names that a host's VM can have: its own, with or without the domain."""
    return {host.lower(), host.lower().partition(".")[0]}


def _mapping(value: Any) -> Mapping[Any, Any]:
    return value if isinstance(value, Mapping) else {}
