"""Lists and takes a cluster's etcd snapshots."""

from __future__ import annotations

import base64
import gzip
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from saltext_estate.core.errors import DeadlineError, EstateError, TransientError
from saltext_estate.core.net.rest_api import ApiError, UnknownOutcomeError
from saltext_estate.core.plan import diff
from saltext_estate.core.plan.changes import Action, describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.rancher.client import JsonObject, RancherClient, poll
from saltext_estate.rancher.lookup import LiveCluster, require_cluster
from saltext_estate.rancher.members import Member
from saltext_estate.rancher.settings.specs import NAMESPACE

SNAPSHOT = "snapshot"  # the kind in an address

_CREATE = "etcdSnapshotCreate"
_LISTING_SECONDS = 10  # for Rancher to list a file, once its action has ended


class Snapshot(NamedTuple):
    """One snapshot file. The field names are keys of the return of ``rancher.snapshots``."""

    created: str
    kubernetes_version: str | None
    node: str | None  # the node that has the file, if it is on one node only
    status: str  # "successful" once it can be restored
    message: str


def fetch_snapshots(client: RancherClient, cluster: LiveCluster) -> dict[str, Snapshot]:
    """Return the cluster's snapshots by name, the oldest first."""
    if cluster.kind == "rke1":
        backups = client.iter_collection("/v3/etcdbackups", clusterId=str(cluster.id))
        snapshots = {
            backup["id"].partition(":")[2]: _read_rke1_backup(backup)
            for backup in backups
            if backup.get("clusterId") == cluster.id
        }
    else:
        resources = client.iter_collection(
            f"/v1/rke.cattle.io.etcdsnapshots/{NAMESPACE}",
            labelSelector=f"rke.cattle.io/cluster-name={cluster.name}",
        )
        snapshots = {
            resource["metadata"]["name"]: _read_snapshot(resource)
            for resource in resources
            if resource["spec"].get("clusterName") == cluster.name
        }
    return {
        name: snapshot._replace(message=client.mask_message(cluster.name, snapshot.message))
        for name, snapshot in sorted(snapshots.items(), key=lambda item: item[1].created)
    }


def _read_rke1_backup(backup: JsonObject) -> Snapshot:
    status = "successful" if backup.get("state") == "active" else str(backup.get("state"))
    if backup.get("transitioning") == "error":
        status = "failed"
    version = (backup.get("status") or {}).get("kubernetesVersion")
    return Snapshot(backup["created"], version, None, status, backup.get("transitioningMessage") or "")


def _read_snapshot(resource: JsonObject) -> Snapshot:
    file = resource["snapshotFile"]
    version = None
    with suppress(ValueError, LookupError, OSError):  # a file that Rancher did not make has no spec
        packed_spec = json.loads(base64.b64decode(file["metadata"]))["provisioning-cluster-spec"]
        version = json.loads(gzip.decompress(base64.b64decode(packed_spec)))["kubernetesVersion"]
    status = "missing" if (resource.get("status") or {}).get("missing") else file.get("status", "unknown")
    node = None if file.get("s3") else file.get("nodeName")
    return Snapshot(file.get("createdAt") or "", version, node, status, file.get("message") or "")


def take(
    client: RancherClient, cluster: LiveCluster, members: Mapping[str, Member], recorder: Recorder
) -> list[str]:
    """Take a snapshot on every etcd node, and return the names of the files. A dry run has none."""
    etcd_members = {name: member for name, member in members.items() if "etcd" in member.roles}
    if not any(member.is_in_kubernetes for member in etcd_members.values()):
        raise EstateError(f"{cluster.name} has not been built yet, so it has no etcd to take a snapshot of.")
    for name, member in etcd_members.items():
        if not member.is_ready:
            raise EstateError(f"A snapshot needs every etcd node, and {name} is not ready.")
    names: list[str] = []
    attributes = {"": describe_change(None, "a snapshot of etcd")}
    change = recorder.describe(Action.CREATE, SNAPSHOT, cluster.name, attributes, path=[SNAPSHOT])
    recorder.apply(change, lambda: names.extend(_request_and_wait(client, cluster)))
    return names


def _request_and_wait(client: RancherClient, cluster: LiveCluster) -> list[str]:
    earlier = fetch_snapshots(client, cluster)

    def read_new_names() -> list[str]:
        snapshots = {
            name: item for name, item in fetch_snapshots(client, cluster).items() if name not in earlier
        }
        for snapshot in snapshots.values():
            if snapshot.status == "failed":
                raise EstateError(f"The snapshot of {cluster.name} failed. {snapshot.message}".rstrip())
        names = [name for name, snapshot in snapshots.items() if snapshot.status == "successful"]
        if not names:
            raise TransientError(f"Rancher does not list the new snapshot of {cluster.name}.")
        return names

    if cluster.kind == "rke1":
        client.request("POST", cluster.path, params={"action": "backupEtcd"})
    else:
        request = start_action(client, cluster, _CREATE, {})
        try:
            wait_for_action(client, cluster, _CREATE, request, "snapshot")
        except EstateError:
            with suppress(DeadlineError):
                poll(read_new_names, _LISTING_SECONDS)  # a failed file has the cause
            raise
    return poll(read_new_names, client.access.timeouts.active)


def start_action(client: RancherClient, cluster: LiveCluster, key: str, fields: JsonObject) -> JsonObject:
    """Have Rancher act once, by raising the generation under this key of ``rkeConfig``. Return its value."""
    request: JsonObject = {}

    def attempt() -> None:
        live = require_cluster(client, cluster.name).resource
        current = live["spec"]["rkeConfig"].get(key) or {}
        if request and request.items() <= current.items():  # the answer to an earlier attempt was lost
            return
        request.update(fields, generation=current.get("generation", 0) + 1)
        try:
            client.request(
                "PUT", cluster.path, json=diff.deep_merge(live, {"spec": {"rkeConfig": {key: request}}})
            )
        except ApiError as error:
            message = client.mask_message(cluster.name, str(error))
            raise (TransientError if error.status == 409 else EstateError)(message) from None

    poll(attempt, client.access.timeouts.api, also_on=(UnknownOutcomeError,))
    return request


def read_phase(client: RancherClient, cluster: LiveCluster, key: str, request: JsonObject) -> tuple[str, str]:
    """Return how far the action of ``start_action`` has come, and Rancher's message."""
    control_plane = client.get(f"/v1/rke.cattle.io.rkecontrolplanes/{NAMESPACE}/{cluster.name}") or {}
    status = control_plane.get("status") or {}
    if (status.get(key) or {}).get("generation") != request["generation"]:
        return "Requested", ""
    messages = (item.get("message") for item in status.get("conditions") or () if item["type"] == "Ready")
    return str(status.get(f"{key}Phase")), client.mask_message(cluster.name, next(messages, ""))


def wait_for_action(
    client: RancherClient, cluster: LiveCluster, key: str, request: JsonObject, label: str
) -> None:
    """Wait until the action of ``start_action`` has finished. ``label`` names it in errors."""

    def check_finished() -> None:
        phase, message = read_phase(client, cluster, key, request)
        if phase == "Failed":
            raise EstateError(f"The {label} of {cluster.name} failed. {message}".rstrip())
        if phase != "Finished":
            raise TransientError(f"the {label} of {cluster.name} is in the phase {phase}. {message}".rstrip())

    poll(check_finished, client.access.timeouts.active)
