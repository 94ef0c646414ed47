"""Asks, from the master, which VMs are nodes of the clusters that other minions manage."""

from __future__ import annotations

from collections.abc import Collection

from saltext_estate.core.providers.base import LIST_NODES
from saltext_estate.core.providers.stage_run import StageRun
from saltext_estate.core.waiting import Deadline

_SYSTEM = "rancher"
_TIMEOUT_SECONDS = 300


def fetch_clusters(run: StageRun, minion: str, deleted_vms: Collection[str]) -> dict[str, str]:
    """
    Return the cluster of each of their nodes, by host name, if ``minion`` is about to delete VMs.

    If a manager does not answer, any of those VMs may be its node. A plan orders the deletions instead.
    """
    managers = [host for host, pillar in run.snapshot.pillars.items() if host != minion and _SYSTEM in pillar]
    if not managers or not deleted_vms or (run.dry_run and run.lists_removals):
        return {}
    clusters: dict[str, str] = {}
    responses = run.call(managers, LIST_NODES, Deadline(_TIMEOUT_SECONDS), {}, system=_SYSTEM)
    for manager, response in responses.items():
        unknown = f"a cluster of {manager}, or may be: that minion could not list its nodes"
        clusters |= response["nodes"] if response["result"] else dict.fromkeys(deleted_vms, unknown)
    return clusters
