"""Serves ``/v3/clusters``."""

from __future__ import annotations

from collections.abc import Callable

from estate_lab.rancher import rke
from estate_lab.rancher.controllers import planner
from estate_lab.rancher.rke import RKE_CONFIG
from estate_lab.rancher.store import Store
from estate_lab.rancher.wire import (
    ApiError,
    JsonObject,
    conflict_error,
    forbidden_error,
    not_found_error,
    parse_body,
    random_name,
)
from estate_lab.web import Request, Response

from . import etcd, norman, tokens

RESOURCE_TYPE = "clusters.management.cattle.io"
WRITABLE_FIELDS = (
    *("name", "description", RKE_CONFIG, "dockerRootDir", "enableNetworkPolicy", "localClusterAuthEndpoint"),
    *("agentEnvVars", "agentImageOverride", "fleetWorkspaceName", "windowsPreferedCluster"),
    "defaultPodSecurityAdmissionConfigurationTemplateName",
)


def _actions_of(cluster: JsonObject) -> dict[str, Callable[[Store, Request, JsonObject], Response]]:
    if RKE_CONFIG not in cluster:
        return {"generateKubeconfig": _generate_kubeconfig}
    return {
        "generateKubeconfig": _generate_kubeconfig,
        "backupEtcd": etcd.back_up,
        "restoreFromEtcdBackup": etcd.restore,
    }


def _render(store: Store, cluster: JsonObject) -> JsonObject:
    link = f"{store.link_root}/v3/clusters/{cluster['id']}"
    actions = {name: f"{link}?action={name}" for name in _actions_of(cluster)}
    return cluster | {"links": {"self": link, "update": link, "remove": link}, "actions": actions}


def _find(store: Store, cluster_id: str) -> JsonObject:
    if cluster_id not in store.clusters:
        make_error = forbidden_error if store.faults.forbidden_when_gone else not_found_error
        raise make_error(RESOURCE_TYPE, cluster_id)
    if cluster_id != "local" and store.faults.consume("forbidden_after_create"):
        raise forbidden_error(RESOURCE_TYPE, cluster_id)
    return store.clusters[cluster_id]


def _apply_body(store: Store, current: JsonObject, body: JsonObject) -> JsonObject:
    """Validate the body of a POST or PUT, and return a copy of ``current`` with the body applied."""
    if not body.get("name"):
        raise ApiError(422, "MissingRequired", field="Cluster name")
    name = body["name"].lower()
    if name != current.get("name", "").lower() and any(
        cluster["name"].lower() == name and not cluster.get("removed") for cluster in store.clusters.values()
    ):
        raise ApiError(422, "NotUnique", field="Cluster name")
    # Rancher checks this against the body alone, not against the stored cluster.
    plugin = (body.get(RKE_CONFIG) or {}).get("network", {}).get("plugin")
    if current.get("id") and body.get("enableNetworkPolicy") and plugin != "canal":
        raise ApiError(422, "InvalidOption", "should be false for this plugin", "enableNetworkPolicy")
    fields = {
        key: body[key]
        for key in WRITABLE_FIELDS
        if key in body and (key != RKE_CONFIG or store.supports_rke1)
    }
    updated = rke.merge_update(current, fields)
    for key in ("labels", "annotations"):
        if key in body:
            updated[key] = norman.replace_labels(current[key], body[key] or {})
    if RKE_CONFIG in updated:
        updated[RKE_CONFIG] = rke.normalise_config(updated[RKE_CONFIG], store.settings["k8s-version"])
    return updated


def list_all(store: Store, request: Request) -> Response:
    """Return one page of the clusters."""
    return norman.collection_page(
        store, request, store.clusters.values(), lambda cluster: _render(store, cluster)
    )


def read(store: Store, request: Request, cluster_id: str) -> Response:
    """Return one cluster by its id."""
    return Response.json(200, _render(store, _find(store, cluster_id)))


def create(store: Store, request: Request) -> Response:
    """Create an RKE1 cluster, or an imported one if the body has no RKE configuration."""
    initial = {
        "labels": {"cattle.io/creator": "norman"},
        "annotations": {"authz.management.cattle.io/creator-role-bindings": '{"required":["cluster-owner"]}'},
    }
    cluster = store.add_cluster(f"c-{random_name(5)}", _apply_body(store, initial, parse_body(request)))
    store.mirror_to_v1(cluster)
    if RKE_CONFIG in cluster:
        planner.reconcile(store, cluster["id"])
    else:
        store.set_state(cluster, "pending")
    return Response.json(201, _render(store, cluster))


def update(store: Store, request: Request, cluster_id: str) -> Response:
    """Update a cluster. A change to its RKE configuration provisions it again."""
    cluster = _find(store, cluster_id)
    updated = _apply_body(store, cluster, parse_body(request))
    if store.faults.consume("conflicts"):
        raise conflict_error(RESOURCE_TYPE, cluster_id)
    config_changed = updated.get(RKE_CONFIG) != cluster.get(RKE_CONFIG)
    cluster.clear()
    cluster |= updated
    if config_changed:
        planner.reconcile(store, cluster_id)
    return Response.json(200, _render(store, cluster))


def delete(store: Store, request: Request, cluster_id: str) -> Response:
    """Start to remove a cluster. Older servers remove even ``local``, so the client must protect it."""
    cluster = _find(store, cluster_id)
    store.remove_cluster(cluster)
    return Response.json(200, _render(store, cluster))


def run_action(store: Store, request: Request, cluster_id: str) -> Response:
    """Run one of the actions that the cluster offers, and refuse any other."""
    cluster = _find(store, cluster_id)
    action = _actions_of(cluster).get(request.query.get("action", ""))
    if not action:
        raise ApiError(422, "InvalidAction", f"Invalid action: {request.query.get('action')}")
    return action(store, request, cluster)


def _generate_kubeconfig(store: Store, request: Request, cluster: JsonObject) -> Response:
    if store.faults.consume("kubeconfig_unavailable"):
        raise ApiError(503, "ClusterUnavailable", "cluster not found")
    kubeconfig = tokens.generate_kubeconfig(store, cluster)
    return Response.json(200, {"type": "generateKubeconfigOutput", "config": kubeconfig})
