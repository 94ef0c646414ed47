"""What a change of a running cluster's Kubernetes version needs: ready nodes, draining, and a saved plan."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan import context
from saltext_estate.core.plan.ownership import OwnershipRecord
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.rancher.client import JsonObject
from saltext_estate.rancher.lookup import LiveCluster
from saltext_estate.rancher.members import Member
from saltext_estate.rancher.removal.tracking import CLUSTER
from saltext_estate.rancher.settings import fields, specs, versions


def is_held_back(
    cluster: LiveCluster, version: str | None, record: OwnershipRecord, recorder: Recorder
) -> bool:
    """Return whether the cluster has gone back from the declared ``version``, and this run must leave it."""
    live_version = specs.get_kubernetes_version(cluster.resource)
    has_had_it = record.entries[CLUSTER, cluster.name].details.get("version") == version
    if not (version and live_version and has_had_it and versions.is_older(live_version, version)):
        return False
    warning = (
        f"{cluster.name} has gone back from {version} to {live_version}, as after a restore. Only a saved "
        f"plan upgrades it again. To stay, set kubernetes_version to {live_version}."
    )
    must_stay = not context.is_for_saved_plan(recorder.dry_run)
    if (must_stay or recorder.dry_run) and warning not in recorder.warnings:
        recorder.warnings.append(warning)
    return must_stay


def is_upgrade(version: str | None, members: Mapping[str, Member]) -> bool:
    """Return whether giving the cluster ``version`` changes what a node runs."""
    running = filter(None, (member.version for member in members.values()))
    return version is not None and not all(versions.is_same_release(version, other) for other in running)


def require_ready_nodes(name: str, members: Mapping[str, Member]) -> None:
    """Refuse an upgrade that would stop at a dead node."""
    dead_nodes = sorted(node for node, member in members.items() if member.is_dead)
    if dead_nodes:
        raise EstateError(
            f"{name} is not upgraded while {format_names(dead_nodes)} is not ready. "
            "Repair that node, or remove it. Nothing was changed."
        )


def build_drain_patch(cluster: LiveCluster, desired: Mapping[str, Any], seconds: float) -> JsonObject:
    """Return the fields that turn draining on, where it is off and ``desired`` does not decide it."""
    # A grace period of -1 gives each pod its own. Rancher would take a missing one as 0.
    options = {"gracePeriod": -1, "ignoreDaemonSets": True, "timeout": int(seconds)}
    patches: list[JsonObject]
    if cluster.kind == "rke1":
        switches = [[specs.RKE_CONFIG, "upgradeStrategy", "drain"]]
        strategy = {"drain": True, "nodeDrainInput": options | {"deleteLocalData": True}}
        patches = [{specs.RKE_CONFIG: {"upgradeStrategy": strategy}}]
    else:
        tiers = ("controlPlaneDrainOptions", "workerDrainOptions")
        switches = [["spec", "rkeConfig", "upgradeStrategy", tier, "enabled"] for tier in tiers]
        options |= {"enabled": True, "deleteEmptyDirData": True}
        patches = [{"spec": {"rkeConfig": {"upgradeStrategy": {tier: options}}}} for tier in tiers]
    values = [
        (keys, fields.read(patch, keys))
        for switch, patch in zip(switches, patches, strict=True)
        if not fields.read(cluster.resource, switch) and fields.read(desired, switch) is None
        for keys in fields.find_keys(patch).values()
        if fields.read(desired, keys) is None
    ]
    return fields.nest(values)
