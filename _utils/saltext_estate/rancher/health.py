"""Checks the health of a manager's clusters, for ``estate.status``."""

from __future__ import annotations

from saltext_estate.core.net import certificates
from saltext_estate.core.providers.base import Health
from saltext_estate.core.providers.health import with_short_api_timeout
from saltext_estate.core.providers.minion import Minion

from . import clusters, pillar
from .manager import Manager
from .members import fetch_kubernetes_nodes


def check_health(minion: Minion, health: Health) -> None:
    """Add the server's certificate, each declared cluster's version, and what is not active or ready."""
    pillar_data = with_short_api_timeout(minion.pillar, pillar.KEY)
    config = pillar.load(pillar_data, None)
    health.certificates = certificates.read_server_expiry(config.url)
    client = Manager(pillar_data, minion.opts, minion.functions, {}).client
    existing_clusters = clusters.list_clusters(client)
    for name, declared_cluster in config.clusters.items():
        if declared_cluster.ensure != "present":
            continue
        cluster = existing_clusters.get(name, {"state": "missing", "message": "", "kubernetes_version": None})
        if cluster["kubernetes_version"]:
            health.versions.append(cluster["kubernetes_version"])
        members = fetch_kubernetes_nodes(client, cluster.get("id"))
        health.problems += [
            f"The node {node} of {name} is not ready." for node, member in members.items() if member.is_dead
        ]
        if cluster["state"] != "active":
            health.problems.append(f"Cluster {name} is {cluster['state']}. {cluster['message']}".strip())
        else:
            missing = [node for node in declared_cluster.nodes if node not in members]
            health.problems += [f"The node {node} has not joined {name}." for node in missing]
