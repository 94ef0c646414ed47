"""Takes and restores the etcd snapshots of RKE2 and K3s clusters, one phase at each step."""

from __future__ import annotations

import base64
import copy
import gzip
import json
import re
import time
from datetime import datetime, timezone

from estate_lab.rancher.downstream.kube import Host, KubeCluster
from estate_lab.rancher.store import Store
from estate_lab.rancher.wire import JsonObject, namespaced_name

CREATE = "etcdSnapshotCreate"
RESTORE = "etcdSnapshotRestore"
_SPEC_KEY = "provisioning-cluster-spec"
_TRIGGERS = (CREATE, RESTORE, "rotateCertificates", "rotateEncryptionKeys")
# A restore has no phase Failed: one that goes wrong stays where it is.
_RESTORE_PHASES = (
    *("Started", "Shutdown", "Restore", "PostRestorePodCleanup", "InitialRestartCluster"),
    *("PostRestoreNodeCleanup", "RestartCluster", "Finished"),
)
# What ``restoreRKEConfig: all`` brings back besides the version.
_RESTORED_SPEC_FIELDS = (
    "defaultPodSecurityAdmissionConfigurationTemplateName",
    *("clusterAgentDeploymentCustomization", "fleetAgentDeploymentCustomization"),
)
_RESTORED_CONFIG_FIELDS = (
    *("machineGlobalConfig", "machineSelectorConfig", "chartValues", "registries", "upgradeStrategy"),
    *("additionalManifest", "networking"),
)
_LISTING_STEPS = 4  # from the snapshot to its object, which so appears after the phase Finished


def compress(value: object) -> str:
    """Return a value as Rancher embeds it in another object: JSON, in gzip, in base64."""
    return base64.b64encode(gzip.compress(json.dumps(value).encode())).decode()


def _encode_metadata(spec: JsonObject) -> str:
    return base64.b64encode(json.dumps({_SPEC_KEY: compress(spec)}).encode()).decode()


def _decode_metadata(text: str) -> JsonObject:
    compressed = json.loads(base64.b64decode(text))[_SPEC_KEY]
    return dict(json.loads(gzip.decompress(base64.b64decode(compressed))))


def _follow_trigger(status: JsonObject, key: str, trigger: JsonObject | None) -> bool:
    """Echo a trigger in the status, and return whether it is new. Any difference starts the work again."""
    if trigger is None:
        status.pop(key, None)
        status.pop(f"{key}Phase", None)
        return False
    if status.get(key) == trigger:
        return False
    status |= {key: dict(trigger), f"{key}Phase": "Started"}
    return True


def advance_creation(store: Store, cluster: JsonObject, kube: KubeCluster) -> str | None:
    """Do one step of a requested snapshot. Return the cluster's status message, or None if none runs."""
    status = store.control_plane_statuses.setdefault(cluster["id"], {})
    if _follow_trigger(status, CREATE, store.spec_of(cluster["id"])["rkeConfig"].get(CREATE)):
        return "refreshing etcd create state"
    phase = status.get(f"{CREATE}Phase")
    if phase == "Started":
        for member in kube.hosts_with("etcd"):
            if not member.is_up:
                return f"waiting for etcd snapshot on node {member.name}"
        _take_snapshots(store, cluster, kube)
        status[f"{CREATE}Phase"] = "Failed" if store.faults.snapshot_error else "RestartCluster"
    elif phase == "RestartCluster":
        status[f"{CREATE}Phase"] = "Finished"
    else:
        return None
    return "refreshing etcd create state"


def _take_snapshots(store: Store, cluster: JsonObject, kube: KubeCluster) -> None:
    """Take a snapshot on each etcd node, with a copy in S3 if the cluster has a bucket."""
    spec = copy.deepcopy(store.spec_of(cluster["id"]))
    spec["kubernetesVersion"] = cluster["version"]["gitVersion"]
    for key in _TRIGGERS:
        spec["rkeConfig"].pop(key, None)
    # Names hold the time in seconds, and steps are far shorter than that.
    store.last_snapshot_time = max(int(time.time()), store.last_snapshot_time + 1)
    snapshots = {}
    for member in kube.hosts_with("etcd"):
        for bucket in (None, *filter(None, [spec["rkeConfig"].get("etcd", {}).get("s3")])):
            snapshot = _build_snapshot(store, cluster, member, bucket)
            snapshot["snapshotFile"]["metadata"] = _encode_metadata(spec)
            store.bump_resource_version(snapshot)
            snapshots[namespaced_name(snapshot)] = snapshot
            if not store.faults.snapshot_error:
                store.etcd_contents[namespaced_name(snapshot)] = kube.dump()
                kube.record_event("snapshot", snapshot["metadata"]["name"])

    def list_snapshots() -> None:
        if not cluster.get("removed"):
            store.snapshots |= snapshots

    store.schedule(list_snapshots, _LISTING_STEPS)


def _build_snapshot(store: Store, cluster: JsonObject, member: Host, bucket: JsonObject | None) -> JsonObject:
    file_name = f"on-demand-{member.name}-{store.last_snapshot_time}"
    created_at = datetime.fromtimestamp(store.last_snapshot_time, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
    storage = "s3" if bucket else "local"
    labels = {"rke.cattle.io/cluster-name": cluster["name"]}
    file: JsonObject = {"name": file_name, "createdAt": created_at}
    if bucket:
        owner = {"kind": "Cluster", "name": cluster["name"]}
        file |= {"nodeName": "s3", "location": f"s3://{bucket.get('bucket')}/{file_name}", "s3": bucket}
    else:
        owner = {"kind": "Machine", "name": member.display_name}
        labels["rke.cattle.io/node-name"] = member.name
        folder = f"/var/lib/rancher/{cluster['provider']}/server/db/snapshots"
        file |= {"nodeName": member.name, "location": f"file://{folder}/{file_name}"}
    if store.faults.snapshot_error:
        file |= {"status": "failed", "message": store.faults.snapshot_error}
    else:
        file |= {"status": "successful", "size": 12_582_944}
    return {
        "apiVersion": "rke.cattle.io/v1",
        "kind": "ETCDSnapshot",
        "metadata": {
            "name": f"{cluster['name']}-{re.sub(r'[^-.a-z0-9]', '-', file_name.lower())}-{storage}",
            "namespace": cluster["fleetWorkspaceName"],
            "creationTimestamp": created_at,
            "labels": labels,
            "annotations": {"etcdsnapshot.rke.io/storage": storage},
            "ownerReferences": [owner],
        },
        "spec": {"clusterName": cluster["name"]},
        "snapshotFile": file,
        "status": {"missing": False},
    }


def advance_restore(store: Store, cluster: JsonObject, kube: KubeCluster) -> str | None:
    """Do one step of a requested restore. Return the cluster's status message, or None if none runs."""
    status = store.control_plane_statuses.setdefault(cluster["id"], {})
    trigger = store.spec_of(cluster["id"])["rkeConfig"].get(RESTORE)
    if not trigger or not trigger.get("name"):
        _follow_trigger(status, RESTORE, None)
        return None
    snapshot_id = f"{cluster['fleetWorkspaceName']}/{trigger['name']}"
    scope = trigger.get("restoreRKEConfig", "none")
    if status.get(RESTORE) != trigger and scope != "none":
        if snapshot_id not in store.snapshots:
            return f"error retrieving etcdsnapshot {snapshot_id}: not found"
        _restore_spec(store, cluster, store.snapshots[snapshot_id], scope)
    if _follow_trigger(status, RESTORE, trigger):
        return "refreshing etcd restore state"
    phase = status[f"{RESTORE}Phase"]
    if phase == "Finished":
        return None
    obstacle = _run_restore_phase(store, cluster, kube, phase, snapshot_id)
    if obstacle:
        return obstacle
    status[f"{RESTORE}Phase"] = _RESTORE_PHASES[_RESTORE_PHASES.index(phase) + 1]
    return "refreshing etcd restore state"


def _run_restore_phase(
    store: Store, cluster: JsonObject, kube: KubeCluster, phase: str, snapshot_id: str
) -> str | None:
    """Do the work of one phase. Return what keeps it from ending, or None."""
    if phase in ("Shutdown", "InitialRestartCluster"):
        for host in kube.hosts.values():
            host.is_restarting = phase == "Shutdown"
        down = next((host for host in kube.hosts.values() if not host.is_up), None)
        return f"waiting for the plan of machine {down.display_name} to be applied" if down else None
    if phase == "Restore":
        if snapshot_id not in store.snapshots or snapshot_id not in store.etcd_contents:
            return "operation etcd restore failed"
        kube.load(store.etcd_contents[snapshot_id], store.desired_version(cluster))
    if phase == "RestartCluster":
        kube.record_event("restored", snapshot_id.partition("/")[2])
    return None


def _restore_spec(store: Store, cluster: JsonObject, snapshot: JsonObject, scope: str) -> None:
    """Write parts of the spec that a snapshot recorded into the cluster, as Rancher does by itself."""
    v1_cluster = store.find_v1_cluster(cluster["id"]) or {}
    recorded = _decode_metadata(snapshot["snapshotFile"]["metadata"])
    spec = copy.deepcopy(v1_cluster["spec"])
    if scope in ("kubernetesVersion", "all"):
        spec["kubernetesVersion"] = recorded["kubernetesVersion"]
    if scope == "all":
        _copy_fields(recorded, spec, _RESTORED_SPEC_FIELDS)
        _copy_fields(recorded["rkeConfig"], spec["rkeConfig"], _RESTORED_CONFIG_FIELDS)
    if spec != v1_cluster["spec"]:
        v1_cluster["spec"] = spec
        v1_cluster["metadata"]["generation"] += 1
        store.bump_resource_version(v1_cluster)


def _copy_fields(source: JsonObject, target: JsonObject, keys: tuple[str, ...]) -> None:
    for key in keys:
        target.pop(key, None)
        if key in source:
            target[key] = source[key]
