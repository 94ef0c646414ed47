"""Takes and restores the etcd backups of RKE1 clusters. One backup covers all etcd nodes."""

from __future__ import annotations

import copy

from estate_lab.rancher.downstream.kube import KubeCluster
from estate_lab.rancher.rke import RKE_CONFIG
from estate_lab.rancher.store import Store
from estate_lab.rancher.wire import JsonObject, random_name, timestamp

from .snapshots import compress

_BACKUP_STEPS = 3


def start_backup(store: Store, cluster: JsonObject) -> JsonObject:
    """Add a manual backup, which a controller completes a little later, and return it."""
    config = cluster[RKE_CONFIG]
    backup_config = config["services"]["etcd"]["backupConfig"]
    name = f"{cluster['id']}-m{'s' if backup_config.get('s3BackupConfig') else 'l'}-{random_name(5)}"
    backup = {
        "id": f"{cluster['id']}:{name}",
        "type": "etcdBackup",
        "name": name,
        "clusterId": cluster["id"],
        "manual": True,
        "created": timestamp(),
        "backupConfig": copy.deepcopy(backup_config),
        "state": "activating",
        "transitioning": "yes",
        "transitioningMessage": "",
        "status": {
            "kubernetesVersion": config["kubernetesVersion"],
            "clusterObject": compress({"spec": {RKE_CONFIG: config}}),
            "conditions": [{"type": "Created", "status": "True"}, {"type": "Completed", "status": "Unknown"}],
        },
    }
    store.etcd_backups[backup["id"]] = backup
    store.schedule(lambda: _finish_backup(store, backup), _BACKUP_STEPS)
    return backup


def _finish_backup(store: Store, backup: JsonObject) -> None:
    kube = store.kube_clusters.get(backup["clusterId"])
    completed = backup["status"]["conditions"][-1]
    is_reachable = kube and kube.has_quorum and all(member.is_up for member in kube.hosts_with("etcd"))
    if not kube or not is_reachable or store.faults.snapshot_error:
        message = store.faults.snapshot_error or "failed to connect to the following etcd host(s)"
        completed |= {"status": "False", "reason": "Error", "message": message}
        backup |= {"state": "failed", "transitioning": "error", "transitioningMessage": message}
        return
    completed["status"] = "True"
    backup |= {"state": "active", "transitioning": "no", "filename": f"{backup['name']}_{timestamp()}.zip"}
    store.etcd_contents[backup["id"]] = kube.dump()
    kube.record_event("snapshot", backup["name"])


def advance_restore(store: Store, cluster: JsonObject, kube: KubeCluster) -> str | None:
    """Do one step of a requested restore. Return the cluster's status message, or None if none runs."""
    restore = cluster[RKE_CONFIG].get("restore") or {}
    if not restore.get("restore"):
        return None
    backup_id = restore.get("snapshotName", "")
    if backup_id not in store.etcd_contents:
        return f"failed to restore etcd snapshot {backup_id}"
    is_shut_down = all(host.is_restarting for host in kube.hosts.values())
    if is_shut_down and not all(member.is_up for member in kube.hosts_with("etcd")):
        return "failed to connect to the following etcd host(s)"
    for host in kube.hosts.values():
        host.is_restarting = not is_shut_down
    if is_shut_down:
        kube.load(store.etcd_contents[backup_id], store.desired_version(cluster))
        kube.record_event("restored", backup_id.partition(":")[2])
        cluster[RKE_CONFIG]["restore"] = {"restore": False}
    return "restoring etcd snapshot"
