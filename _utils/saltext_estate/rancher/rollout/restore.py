"""Restores a cluster's etcd from a snapshot, together with the Kubernetes version of that time."""

from __future__ import annotations

from functools import partial

from saltext_estate.core.config.diagnostics import did_you_mean, format_names
from saltext_estate.core.errors import EstateError, InputError, TransientError
from saltext_estate.core.plan.changes import Action, describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.rancher.client import RancherClient, poll
from saltext_estate.rancher.lookup import LiveCluster, require_cluster
from saltext_estate.rancher.maintenance.kube_proxy import KubeProxy
from saltext_estate.rancher.manager import Manager
from saltext_estate.rancher.members import fetch_members
from saltext_estate.rancher.removal import tracking
from saltext_estate.rancher.settings import fields, specs, versions

from . import readiness, snapshots

_RESTORE = "etcdSnapshotRestore"


def restore(manager: Manager, cluster: LiveCluster, snapshot_name: str, recorder: Recorder) -> None:
    """Restore the snapshot, and wait until the cluster is active. A running restore of it is awaited."""
    client = manager.client
    snapshot = _find_restorable(client, cluster, snapshot_name)
    live_version = str(specs.get_kubernetes_version(cluster.resource))
    declared_version = manager.declared_cluster(cluster.name).kubernetes_version
    version = snapshot.kubernetes_version
    attributes = {"etcd": describe_change("its present data", f"{snapshot_name}, of {snapshot.created}")}
    if version and version != live_version:
        attributes["kubernetes_version"] = describe_change(live_version, version)
    if not version:
        recorder.warnings.append(f"The snapshot does not record its version, so {live_version} is kept.")
    if version and declared_version and versions.is_older(version, declared_version):
        recorder.warnings.append(
            f"Pillar says {declared_version}. Only a saved plan upgrades to that again. "
            f"To stay, set kubernetes_version to {version}."
        )
        tracking.track_version(
            manager.open_ownership(cluster.name, recorder.dry_run), cluster, declared_version
        )
    change = recorder.describe(Action.REPLACE, tracking.CLUSTER, cluster.name, attributes, disruptive=True)
    dead_nodes = [name for name, member in fetch_members(client, cluster).items() if not member.is_ready]
    if dead_nodes and cluster.kind != "rke1" and not _is_under_way(client, cluster, snapshot_name):
        _check_dead_nodes(client, cluster, dead_nodes, recorder)
    write = _restore_rke1 if cluster.kind == "rke1" else _restore_through_spec
    recorder.apply(change, partial(write, client, cluster, snapshot_name, bool(version)))
    if not recorder.dry_run:
        readiness.wait_until_active(
            manager, cluster.name, recorder, recently_changed=True, dead_nodes=dead_nodes
        )


def _check_dead_nodes(
    client: RancherClient, cluster: LiveCluster, names: list[str], recorder: Recorder
) -> None:
    """Refuse a restore that would never end. Without the Kubernetes API, nobody knows if a node is dead."""
    problem = f"A restore stops every node and waits for all of them, and {format_names(names)} is not ready."
    try:
        KubeProxy(client, cluster).read_node(names[0])
    except TransientError:
        recorder.warnings.append(f"{problem} Its host must be up.")
    else:
        raise EstateError(f"{problem} Repair that node, or remove it. Nothing was changed.")


def _find_restorable(client: RancherClient, cluster: LiveCluster, name: str) -> snapshots.Snapshot:
    existing = snapshots.fetch_snapshots(client, cluster)
    if name not in existing:
        hint = did_you_mean(name, existing) or f" See rancher.snapshots {cluster.name}."
        raise InputError(f"snapshot: {cluster.name} has no snapshot {name}.{hint}")
    if existing[name].status != "successful":
        raise InputError(f"snapshot: {name} cannot be restored, as it is {existing[name].status}.")
    return existing[name]


def _is_under_way(client: RancherClient, cluster: LiveCluster, name: str) -> bool:
    """Return whether Rancher is restoring this snapshot. After a failure, only its message changes."""
    request = cluster.resource["spec"]["rkeConfig"].get(_RESTORE) or {}
    if request.get("name") != name or "generation" not in request:
        return False
    phase, message = snapshots.read_phase(client, cluster, _RESTORE, request)
    return phase != "Finished" and "failed" not in message


def _restore_through_spec(client: RancherClient, cluster: LiveCluster, name: str, with_version: bool) -> None:
    if _is_under_way(client, cluster, name):
        request = cluster.resource["spec"]["rkeConfig"][_RESTORE]
    else:
        scope = "kubernetesVersion" if with_version else "none"
        request = snapshots.start_action(client, cluster, _RESTORE, {"name": name, "restoreRKEConfig": scope})
    snapshots.wait_for_action(client, cluster, _RESTORE, request, "restore")


def _restore_rke1(client: RancherClient, cluster: LiveCluster, name: str, with_version: bool) -> None:
    backup_id = f"{cluster.id}:{name}"
    request = fields.read(cluster.resource, [specs.RKE_CONFIG, "restore"]) or {}
    if not (request.get("restore") and request.get("snapshotName") == backup_id):
        body = {"etcdBackupId": backup_id, "restoreRkeConfig": "kubernetesVersion" if with_version else ""}
        client.request("POST", cluster.path, params={"action": "restoreFromEtcdBackup"}, json=body)

    def check_finished() -> None:
        live = require_cluster(client, cluster.name).resource
        if fields.read(live, [specs.RKE_CONFIG, "restore", "restore"]):
            message = client.mask_message(cluster.name, live.get("transitioningMessage"))
            raise TransientError(f"the restore of {cluster.name} has not finished. {message}".rstrip())

    poll(check_finished, client.access.timeouts.active)
