"""/v1: provisioning clusters and their machines."""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlencode

from estate_lab.rancher.store import World, key_of
from estate_lab.rancher.wire import Object, Refusal, body_of, forbidden, missing, random_name, stale, stamp
from estate_lab.web import Request, Response

RESOURCE = "clusters.provisioning.cattle.io"
CREATOR = "field.cattle.io/creatorId"
SPEC = (
    *("kubernetesVersion", "rkeConfig", "agentEnvVars", "localClusterAuthEndpoint", "enableNetworkPolicy"),
    *(
        "cloudCredentialSecretName",
        "clusterAgentDeploymentCustomization",
        "defaultClusterRoleForProjectMembers",
    ),
    *("defaultPodSecurityAdmissionConfigurationTemplateName", "fleetAgentDeploymentCustomization"),
)


def _view(world: World, stored: Object) -> Object:
    kind = f"{stored['apiVersion'].partition('/')[0]}.{stored['kind'].lower()}"
    links = {"self": f"{world.root}/v1/{kind}s/{key_of(stored)}"}
    shown = {key: value for key, value in stored.items() if key != "request"}
    return shown | {"id": key_of(stored), "type": kind, "links": links}


def _matches(stored: Object, query: dict[str, str]) -> bool:
    for term in filter(None, query.get("labelSelector", "").split(",")):
        key, _, value = term.partition("=")
        if stored["metadata"].get("labels", {}).get(key) != value:
            return False
    path, _, part = query.get("filter", "").partition("=")
    found: Any = stored
    for key in path.split("."):
        found = found.get(key, "") if isinstance(found, dict) else ""
    return part in str(found)


def _collection(world: World, request: Request, rows: Iterable[Object], namespace: str | None) -> Response:
    query = request.query
    found = [
        one
        for one in sorted(rows, key=key_of)
        if namespace in (None, one["metadata"]["namespace"])
        and (world.faults.ignore_filters or _matches(one, query))
    ]
    start = int(query.get("continue", 0))
    end = start + min(int(query.get("limit", 100000)), 1000 if world.faults.ignore_filters else 100000)
    body = {
        "type": "collection",
        "count": len(found),
        "data": [_view(world, one) for one in found[start:end]],
    }
    if end < len(found):
        following = f"{world.root}{request.path}?{urlencode(query | {'continue': str(end)})}"
        body |= {"continue": str(end), "pagination": {"partial": True, "next": following}}
    return Response.json(200, body)


def machines(world: World, request: Request, namespace: str | None) -> Response:
    return _collection(world, request, world.machines.values(), namespace)


def machine(world: World, request: Request, key: str) -> Response:
    if key not in world.machines:
        raise missing("machines.cluster.x-k8s.io", key.partition("/")[2])
    return Response.json(200, _view(world, world.machines[key]))


def listing(world: World, request: Request, namespace: str | None) -> Response:
    return _collection(world, request, world.provisioned.values(), namespace)


def _find(world: World, key: str) -> Object:
    if key not in world.provisioned:
        raise missing(RESOURCE, key.partition("/")[2])
    if world.faults.meets("forbidden_after_create"):
        raise forbidden(RESOURCE, key.partition("/")[2])
    return world.provisioned[key]


def read(world: World, request: Request, key: str) -> Response:
    return Response.json(200, _view(world, _find(world, key)))


def _spec(body: Object) -> Object:
    for key in ("labels", "annotations"):
        if not all(isinstance(value, str) for value in (body["metadata"].get(key) or {}).values()):
            raise Refusal(400, "BadRequest", f"cannot unmarshal into metadata.{key} of type string")
    spec = {key: value for key, value in body.get("spec", {}).items() if key in SPEC and value is not None}
    if "rkeConfig" in spec:
        spec["rkeConfig"] = {"chartValues": None, "machineGlobalConfig": None, **spec["rkeConfig"]}
        for item in spec["rkeConfig"].get("machineSelectorConfig") or ():
            item.setdefault("config", None)
    return {"localClusterAuthEndpoint": {}, **spec}


def create(world: World, request: Request) -> Response:
    body = body_of(request)
    metadata = body.get("metadata", {})
    name = metadata.get("name", "")
    if not metadata.get("namespace"):
        raise Refusal(422, "InvalidBodyContent", "metadata.namespace is required")
    if not re.fullmatch(r"(?!local$|c-.{5}$)[a-z0-9][-a-z0-9]{0,61}[a-z0-9]", name):
        raise Refusal(
            422, "Invalid", 'cluster name must be 63 characters or fewer, and not "local" or "c-xxxxx"'
        )
    if key_of(body) in world.provisioned:
        raise Refusal(409, "AlreadyExists", f'{RESOURCE} "{name}" already exists')
    spec = _spec(body)
    metadata |= {"uid": str(uuid.uuid4()), "generation": 1, "creationTimestamp": stamp()}
    metadata["annotations"] = {**(metadata.get("annotations") or {}), CREATOR: "u-lab"}
    stored = {
        "apiVersion": "provisioning.cattle.io/v1",
        "kind": "Cluster",
        "metadata": metadata,
        "spec": spec,
    }
    world.provisioned[key_of(stored)] = stored
    world.touch(stored)
    world.later(lambda: _adopt(world, stored))
    return Response.json(201, _view(world, stored))


def _shared(stored: Object) -> Object:
    return {
        "name": stored["metadata"]["name"],
        "description": stored["metadata"]["annotations"].get("field.cattle.io/description", ""),
        "fleetWorkspaceName": stored["metadata"]["namespace"],
        "agentEnvVars": stored["spec"].get("agentEnvVars"),
        "localClusterAuthEndpoint": {"enabled": False, **stored["spec"]["localClusterAuthEndpoint"]},
    }


def _adopt(world: World, stored: Object) -> None:
    """Make the /v3 cluster, or bring it up to date."""
    if world.provisioned.get(key_of(stored)) is not stored or "deletionTimestamp" in stored["metadata"]:
        return
    custom = "rkeConfig" in stored["spec"]
    if "status" not in stored:
        annotations = {
            "objectset.rio.cattle.io/owner-gvk": "provisioning.cattle.io/v1, Kind=Cluster",
            "objectset.rio.cattle.io/owner-name": stored["metadata"]["name"],
            "objectset.rio.cattle.io/owner-namespace": stored["metadata"]["namespace"],
        } | ({"provisioning.cattle.io/administrated": "true"} if custom else {})
        made = world.add_cluster(f"c-m-{random_name(8)}", {"driver": "imported", "annotations": annotations})
        stored["status"] = {"clusterName": made["id"]}
    cluster = world.clusters[stored["status"]["clusterName"]]
    cluster |= _shared(stored)
    if not custom:
        world.show(cluster, "pending")
    elif stored["status"].get("observedGeneration") != stored["metadata"]["generation"]:
        world.reconcile(cluster["id"])


def update(world: World, request: Request, key: str) -> Response:
    stored, body = _find(world, key), body_of(request)
    current, metadata = stored["metadata"], body.get("metadata", {})
    if not metadata.get("resourceVersion"):
        raise Refusal(500, "ServerError", "metadata.resourceVersion is required for update")
    if world.faults.refusal:
        raise Refusal(422, "Invalid", world.faults.refusal)
    if world.faults.meets("conflicts"):
        current["labels"] = {**(current.get("labels") or {}), "written-by": "a-controller"}
        world.touch(stored)
    if metadata["resourceVersion"] != current["resourceVersion"]:
        raise stale(RESOURCE, current["name"])
    spec = _spec(body)
    if (metadata.get("annotations") or {}).get(CREATOR) != current.get("annotations", {}).get(CREATOR):
        raise Refusal(422, "Invalid", "creatorID annotation cannot be changed")
    if ("rkeConfig" in spec) != ("rkeConfig" in stored["spec"]):
        raise Refusal(422, "Invalid", "RKEConfig cannot be changed from or to null after cluster creation")
    current |= {name: metadata.get(name) or {} for name in ("labels", "annotations")}
    current["generation"] += spec != stored["spec"]
    stored["spec"] = spec
    world.touch(stored)
    world.later(lambda: _adopt(world, stored))
    return Response.json(200, _view(world, stored))


def delete(world: World, request: Request, key: str) -> Response:
    stored = _find(world, key)
    if "status" not in stored:
        del world.provisioned[key]
        return Response(204)
    world.remove(world.clusters[stored["status"]["clusterName"]])
    return Response.json(200, _view(world, stored))
