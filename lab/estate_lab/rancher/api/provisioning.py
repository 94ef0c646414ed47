"""Serves the provisioning clusters of ``/v1``, the API that Rancher calls Steve."""

from __future__ import annotations

import re
import uuid

from estate_lab.rancher import rke2
from estate_lab.rancher.controllers import planner
from estate_lab.rancher.store import Store
from estate_lab.rancher.wire import (
    ApiError,
    JsonObject,
    conflict_error,
    forbidden_error,
    namespaced_name,
    not_found_error,
    parse_body,
    random_name,
    timestamp,
)
from estate_lab.web import Request, Response

from . import steve

RESOURCE_TYPE = "clusters.provisioning.cattle.io"
CREATOR_ANNOTATION = "field.cattle.io/creatorId"
SPEC_FIELDS = (
    *("kubernetesVersion", "rkeConfig", "agentEnvVars", "localClusterAuthEndpoint", "enableNetworkPolicy"),
    *(
        "cloudCredentialSecretName",
        "clusterAgentDeploymentCustomization",
        "defaultClusterRoleForProjectMembers",
    ),
    *("defaultPodSecurityAdmissionConfigurationTemplateName", "fleetAgentDeploymentCustomization"),
)


def list_clusters(store: Store, request: Request, namespace: str | None) -> Response:
    """Return one page of the clusters, in one namespace or in all."""
    return steve.collection_page(store, request, store.v1_clusters.values(), namespace)


def _find_cluster(store: Store, resource_id: str) -> JsonObject:
    if resource_id not in store.v1_clusters:
        raise not_found_error(RESOURCE_TYPE, resource_id.partition("/")[2])
    if store.faults.consume("forbidden_after_create"):
        raise forbidden_error(RESOURCE_TYPE, resource_id.partition("/")[2])
    return store.v1_clusters[resource_id]


def read_cluster(store: Store, request: Request, resource_id: str) -> Response:
    """Return one cluster by ``NAMESPACE/NAME``."""
    return Response.json(200, steve.render(store, _find_cluster(store, resource_id)))


def _normalise_spec(body: JsonObject) -> JsonObject:
    """Validate a body, and return its spec as Rancher stores it: silently without unknown fields."""
    steve.check_string_maps(body["metadata"])
    spec = {
        key: value for key, value in body.get("spec", {}).items() if key in SPEC_FIELDS and value is not None
    }
    if "rkeConfig" in spec:
        spec["rkeConfig"] = rke2.normalise_config(spec["rkeConfig"])
        _apply_pod_security_template(body["metadata"]["name"], spec)
    return {"localClusterAuthEndpoint": {}, **spec}


def _apply_pod_security_template(name: str, spec: JsonObject) -> None:
    """Add or remove the argument and the file that Rancher's webhook keeps for a pod security template."""
    rke_config = spec["rkeConfig"]
    distribution = "k3s" if "k3s" in spec.get("kubernetesVersion", "") else "rke2"
    path = f"/etc/rancher/{distribution}/config/rancher-psact.yaml"
    argument = f"admission-control-config-file={path}"
    secret = {
        "name": f"{name}-admission-configuration-psact",
        "items": [{"key": "admission-config-psact", "path": path}],
    }
    file = {
        "machineLabelSelector": {"matchLabels": {"rke.cattle.io/control-plane-role": "true"}},
        "fileSources": [{"secret": secret}],
    }
    config = rke_config["machineGlobalConfig"] or {}
    arguments = config.pop("kube-apiserver-arg", [])
    arguments = [arguments] if isinstance(arguments, str) else arguments
    files = [other for other in rke_config.pop("machineSelectorFiles", None) or () if other != file]
    if spec.get("defaultPodSecurityAdmissionConfigurationTemplateName"):
        arguments = arguments if argument in arguments else [argument, *arguments]
        files.append(file)
    else:
        arguments = [other for other in arguments if other != argument]
    if arguments:
        rke_config["machineGlobalConfig"] = config | {"kube-apiserver-arg": arguments}
    if files:
        rke_config["machineSelectorFiles"] = files


def create_cluster(store: Store, request: Request) -> Response:
    """Create a cluster. Its counterpart in ``/v3``, and with that its id, follows a little later."""
    body = parse_body(request)
    metadata = body.get("metadata", {})
    name = metadata.get("name", "")
    if not metadata.get("namespace"):
        raise ApiError(422, "InvalidBodyContent", "metadata.namespace is required")
    if not re.fullmatch(r"(?!local$|c-.{5}$)[a-z0-9][-a-z0-9]{0,61}[a-z0-9]", name):
        raise ApiError(
            422, "Invalid", 'cluster name must be 63 characters or fewer, and not "local" or "c-xxxxx"'
        )
    if namespaced_name(body) in store.v1_clusters:
        raise ApiError(409, "AlreadyExists", f'{RESOURCE_TYPE} "{name}" already exists')
    spec = _normalise_spec(body)
    metadata |= {"uid": str(uuid.uuid4()), "generation": 1, "creationTimestamp": timestamp()}
    metadata["annotations"] = {**(metadata.get("annotations") or {}), CREATOR_ANNOTATION: "u-lab"}
    resource = {
        "apiVersion": "provisioning.cattle.io/v1",
        "kind": "Cluster",
        "metadata": metadata,
        "spec": spec,
    }
    store.v1_clusters[namespaced_name(resource)] = resource
    store.bump_resource_version(resource)
    store.schedule(lambda: _sync_to_v3(store, resource))
    return Response.json(201, steve.render(store, resource))


def _v3_fields(resource: JsonObject) -> JsonObject:
    """Return the fields that the cluster's counterpart in ``/v3`` copies from it."""
    return {
        "name": resource["metadata"]["name"],
        "description": resource["metadata"]["annotations"].get("field.cattle.io/description", ""),
        "fleetWorkspaceName": resource["metadata"]["namespace"],
        "agentEnvVars": resource["spec"].get("agentEnvVars"),
        "localClusterAuthEndpoint": {"enabled": False, **resource["spec"]["localClusterAuthEndpoint"]},
    }


def _sync_to_v3(store: Store, resource: JsonObject) -> None:
    """Create the cluster's counterpart in ``/v3``, or bring it up to date."""
    if (
        store.v1_clusters.get(namespaced_name(resource)) is not resource
        or "deletionTimestamp" in resource["metadata"]
    ):
        return
    is_custom = "rkeConfig" in resource["spec"]
    if "status" not in resource:
        annotations = {
            "objectset.rio.cattle.io/owner-gvk": "provisioning.cattle.io/v1, Kind=Cluster",
            "objectset.rio.cattle.io/owner-name": resource["metadata"]["name"],
            "objectset.rio.cattle.io/owner-namespace": resource["metadata"]["namespace"],
        } | ({"provisioning.cattle.io/administrated": "true"} if is_custom else {})
        v3_cluster = store.add_cluster(
            f"c-m-{random_name(8)}", {"driver": "imported", "annotations": annotations}
        )
        resource["status"] = {"clusterName": v3_cluster["id"]}
    cluster = store.clusters[resource["status"]["clusterName"]]
    cluster |= _v3_fields(resource)
    if not is_custom:
        store.set_state(cluster, "pending")
    elif resource["status"].get("observedGeneration") != resource["metadata"]["generation"]:
        planner.reconcile(store, cluster["id"])


def update_cluster(store: Store, request: Request, resource_id: str) -> Response:
    """Replace a cluster's spec, labels and annotations, if the body has the current resource version."""
    resource = _find_cluster(store, resource_id)
    body = parse_body(request)
    current = resource["metadata"]
    metadata = body.get("metadata", {})
    steve.require_resource_version(metadata)
    if store.faults.webhook_refusal:
        raise ApiError(422, "Invalid", store.faults.webhook_refusal)
    if store.faults.consume("conflicts"):
        current["labels"] = {**(current.get("labels") or {}), "written-by": "a-controller"}
        store.bump_resource_version(resource)
    if metadata["resourceVersion"] != current["resourceVersion"]:
        raise conflict_error(RESOURCE_TYPE, current["name"])
    spec = _normalise_spec(body)
    creator = current.get("annotations", {}).get(CREATOR_ANNOTATION)
    if (metadata.get("annotations") or {}).get(CREATOR_ANNOTATION) != creator:
        raise ApiError(422, "Invalid", "creatorID annotation cannot be changed")
    if ("rkeConfig" in spec) != ("rkeConfig" in resource["spec"]):
        raise ApiError(422, "Invalid", "RKEConfig cannot be changed from or to null after cluster creation")
    current |= {name: metadata.get(name) or {} for name in ("labels", "annotations")}
    if resource.get("status", {}).get("clusterName") in store.kube_clusters:
        rke2.fill_drain_options(spec["rkeConfig"])
    if spec != resource["spec"]:
        current["generation"] += 1
    resource["spec"] = spec
    store.bump_resource_version(resource)
    store.schedule(lambda: _sync_to_v3(store, resource))
    return Response.json(200, steve.render(store, resource))


def delete_cluster(store: Store, request: Request, resource_id: str) -> Response:
    """Start to remove a cluster. One that has no counterpart in ``/v3`` yet goes at once."""
    resource = _find_cluster(store, resource_id)
    if "status" not in resource:
        del store.v1_clusters[resource_id]
        return Response(204)
    store.remove_cluster(store.clusters[resource["status"]["clusterName"]])
    return Response.json(200, steve.render(store, resource))
