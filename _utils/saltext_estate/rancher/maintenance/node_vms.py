"""Tells the system that manages the VMs which of them are nodes, and which a replacement is working on."""

from __future__ import annotations

from typing import NamedTuple

from saltext_estate.core.plan import ownership
from saltext_estate.core.providers.base import get_mapping
from saltext_estate.rancher.lookup import find_cluster
from saltext_estate.rancher.manager import Manager
from saltext_estate.rancher.members import fetch_all_members
from saltext_estate.rancher.pillar import KEY
from saltext_estate.rancher.removal.tracking import CLUSTER, NODE

from . import replacement_record


class RegisteredHost(NamedTuple):
    """The name or the minion id of a node that Rancher has."""

    host: str
    node: str
    cluster: str


def fetch_registered(manager: Manager) -> list[RegisteredHost]:
    """Return the nodes of the clusters that are declared, or that the pack made."""
    declared = set(map(str, get_mapping(get_mapping(manager.pillar, KEY), "clusters")))
    registered = []
    for name in sorted({*declared, *ownership.scopes_with_files(manager.opts, KEY)}):
        entries = manager.open_ownership(name, dry_run=True).entries
        was_created = (CLUSTER, name) in entries and entries[CLUSTER, name].origin == "created"
        cluster = find_cluster(manager.client, name) if name in declared or was_created else None
        for node in fetch_all_members(manager.client, cluster) if cluster else ():
            minion = entries[NODE, node].details["minion"] if (NODE, node) in entries else node
            registered += [RegisteredHost(host, node, name) for host in sorted({node, minion})]
    return registered


def find_being_replaced(manager: Manager) -> set[str]:
    """Return the temporary VMs, and the VMs that a replacement has begun to delete and pillar still wants."""
    clusters = get_mapping(get_mapping(manager.pillar, KEY), "clusters")
    names = set()
    for cluster_name in ownership.scopes_with_files(manager.opts, KEY):
        declared_nodes = get_mapping(get_mapping(clusters, cluster_name), "nodes")
        for node, entry in replacement_record.read_all(manager.open_ownership(cluster_name, True)).items():
            names.add(replacement_record.to_temporary(entry.vm))
            if node in declared_nodes and entry.phase in ("removing", "adding"):
                names.add(entry.vm)
    return names
