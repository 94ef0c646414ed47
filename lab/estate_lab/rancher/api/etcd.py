"""Serves etcd snapshots: their objects and phases in ``/v1``, and the backups of RKE1 in ``/v3``."""

from __future__ import annotations

import base64
import gzip
import json

from estate_lab.rancher.controllers import planner, rke_backups
from estate_lab.rancher.rke import RKE_CONFIG
from estate_lab.rancher.store import Store
from estate_lab.rancher.wire import ApiError, JsonObject, not_found_error, parse_body
from estate_lab.web import Request, Response

from . import norman, steve


def read_control_plane(store: Store, request: Request, resource_id: str) -> Response:
    """Return a custom cluster's RKEControlPlane, whose status has the phases of snapshots and restores."""
    v1_cluster = store.v1_clusters.get(resource_id, {})
    namespace, _, name = resource_id.partition("/")
    if "status" not in v1_cluster or "rkeConfig" not in v1_cluster["spec"]:
        raise not_found_error("rkecontrolplanes.rke.cattle.io", name)
    cluster_id = v1_cluster["status"]["clusterName"]
    # The planner reports in the condition Ready, which the cluster shows as Updated.
    conditions = [
        condition | {"type": "Ready"}
        for condition in v1_cluster["status"].get("conditions", ())
        if condition["type"] == "Updated"
    ]
    status = {key: v1_cluster["status"].get(key) for key in ("observedGeneration", "ready")}
    status["conditions"] = conditions
    control_plane = {
        "apiVersion": "rke.cattle.io/v1",
        "kind": "RKEControlPlane",
        "metadata": {"name": name, "namespace": namespace}
        | {key: v1_cluster["metadata"].get(key) for key in ("generation", "resourceVersion", "state")},
        "spec": {
            **v1_cluster["spec"]["rkeConfig"],
            "kubernetesVersion": v1_cluster["spec"].get("kubernetesVersion"),
            "clusterName": name,
            "managementClusterName": cluster_id,
        },
        "status": status | store.control_plane_statuses.get(cluster_id, {}),
    }
    return Response.json(200, steve.render(store, control_plane))


def list_snapshots(store: Store, request: Request, namespace: str | None) -> Response:
    """Return one page of the snapshots of RKE2 and K3s clusters, in one namespace or in all."""
    return steve.collection_page(store, request, store.snapshots.values(), namespace)


def read_snapshot(store: Store, request: Request, snapshot_id: str) -> Response:
    """Return one snapshot by ``NAMESPACE/NAME``."""
    if snapshot_id not in store.snapshots:
        raise not_found_error("etcdsnapshots.rke.cattle.io", snapshot_id.partition("/")[2])
    return Response.json(200, steve.render(store, store.snapshots[snapshot_id]))


def list_backups(store: Store, request: Request) -> Response:
    """Return one page of the backups of RKE1 clusters."""
    return norman.collection_page(store, request, store.etcd_backups.values())


def read_backup(store: Store, request: Request, backup_id: str) -> Response:
    """Return one backup by its id, which is ``CLUSTER_ID:NAME``."""
    if backup_id not in store.etcd_backups:
        raise not_found_error("etcdbackups.management.cattle.io", backup_id.partition(":")[2])
    return Response.json(200, store.etcd_backups[backup_id])


def back_up(store: Store, request: Request, cluster: JsonObject) -> Response:
    """Run the action ``backupEtcd``. It answers with the Kubernetes object, which has no ``id``."""
    backup = rke_backups.start_backup(store, cluster)
    body = {
        "metadata": {"name": backup["name"], "namespace": cluster["id"]},
        "spec": {"clusterId": cluster["id"], "manual": True},
        "status": backup["status"] | {"conditions": None},
    }
    return Response.json(200, body)


def restore(store: Store, request: Request, cluster: JsonObject) -> Response:
    """Run the action ``restoreFromEtcdBackup``, which only sets the trigger in the configuration."""
    body = parse_body(request)
    backup_id = body.get("etcdBackupId", "")
    if ":" not in backup_id:
        raise ApiError(422, "InvalidFormat", f"invalid input id {backup_id}")
    if backup_id not in store.etcd_backups:
        raise ApiError(500, "ServerError", f"failed to get backup config by ID {backup_id}")
    status = store.etcd_backups[backup_id]["status"]
    scope = body.get("restoreRkeConfig", "").lower()
    if scope == "kubernetesversion":
        cluster[RKE_CONFIG]["kubernetesVersion"] = status["kubernetesVersion"]
    elif scope == "all":
        recorded = json.loads(gzip.decompress(base64.b64decode(status["clusterObject"])))
        cluster[RKE_CONFIG] = recorded["spec"][RKE_CONFIG]
    cluster[RKE_CONFIG]["restore"] = {"restore": True, "snapshotName": backup_id}
    planner.reconcile(store, cluster["id"])
    return Response.json(201, {"message": "restoring etcdbackup for the cluster"})
