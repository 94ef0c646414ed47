"""Finds a cluster by name. RKE1 clusters live in the ``/v3`` API, and RKE2 and K3s clusters in ``/v1``."""

from __future__ import annotations

import logging
from typing import NamedTuple

from saltext_estate.core.errors import EstateError, InputError, TransientError

from . import pillar
from .client import FORBIDDEN_OR_NOT_FOUND, JsonObject, RancherClient, poll
from .settings.specs import NAMESPACE, RKE_CONFIG

log = logging.getLogger(__name__)

V1_CLUSTERS_PATH = "/v1/provisioning.cattle.io.clusters"

_NOT_CUSTOM = "not a custom cluster"


class LiveCluster(NamedTuple):
    """A cluster as it was read from Rancher."""

    name: str
    kind: str  # "rke1", "rke2", "k3s" or "not a custom cluster"
    id: str | None  # its id in /v3, which a new cluster of /v1 gets only later
    resource: JsonObject
    is_being_removed: bool

    @property
    def path(self) -> str:
        """Return the path at which the cluster is updated and deleted."""
        if self.kind == "rke1":
            return f"/v3/clusters/{self.id}"
        return f"{V1_CLUSTERS_PATH}/{NAMESPACE}/{self.name}"


def get_uid(resource: JsonObject) -> str:
    """Return what tells a cluster of either API from a later one of the same name."""
    return str(resource.get("metadata", {}).get("uid") or resource.get("uuid") or resource.get("id"))


def find_cluster(client: RancherClient, name: str) -> LiveCluster | None:
    """Return the cluster with this name from either API, or None."""
    try:
        pillar.check_cluster_name(name)
    except ValueError as error:
        raise InputError(f"{name}: {error}") from error
    cluster = _find_in_v1(client, name) or _find_in_v3(client, name)
    if cluster:
        log.debug(
            "Cluster %s: %s, id %s, being removed: %s",
            name,
            cluster.kind,
            cluster.id,
            cluster.is_being_removed,
        )
    else:
        log.debug("Rancher shows no cluster %s", name)
    return cluster


def require_cluster(client: RancherClient, name: str) -> LiveCluster:
    """Return the cluster once Rancher has given it an id. Raise EstateError if it does not exist."""

    def find_with_id() -> LiveCluster:
        cluster = find_cluster(client, name)
        if not cluster or cluster.is_being_removed:
            raise EstateError(f"Rancher has no cluster {name}.")
        if not cluster.id:
            raise TransientError(f"Rancher has not given {name} an id.")
        return cluster

    return poll(find_with_id, client.access.timeouts.api)


def _find_in_v1(client: RancherClient, name: str) -> LiveCluster | None:
    resource = client.get(f"{V1_CLUSTERS_PATH}/{NAMESPACE}/{name}", FORBIDDEN_OR_NOT_FOUND)
    if not resource:
        return None
    rke_config = resource["spec"].get("rkeConfig")
    kind = "k3s" if "+k3s" in resource["spec"].get("kubernetesVersion", "") else "rke2"
    if rke_config is None or rke_config.get("machinePools"):
        kind = _NOT_CUSTOM
    cluster_id = (resource.get("status") or {}).get("clusterName")
    return LiveCluster(name, kind, cluster_id, resource, bool(resource["metadata"].get("deletionTimestamp")))


def _find_in_v3(client: RancherClient, name: str) -> LiveCluster | None:
    """Prefer a cluster that is not being removed, because one that is has already freed its name."""
    candidates = [
        resource
        for resource in client.iter_collection("/v3/clusters", name=name)
        if str(resource.get("name")).lower() == name
    ]
    resource = min(candidates, key=lambda candidate: bool(candidate.get("removed")), default=None)
    if not resource:
        return None
    kind = "rke1" if resource.get(RKE_CONFIG) is not None else _NOT_CUSTOM
    return LiveCluster(name, kind, resource["id"], resource, bool(resource.get("removed")))
