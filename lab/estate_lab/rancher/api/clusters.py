"""/v3/clusters."""

from __future__ import annotations

from estate_lab.rancher import rke
from estate_lab.rancher.store import World
from estate_lab.rancher.wire import Object, Refusal, body_of, forbidden, missing, random_name, stale
from estate_lab.web import Request, Response

from . import norman, tokens

RESOURCE = "clusters.management.cattle.io"
RKE = "rancherKubernetesEngineConfig"
WRITABLE = (
    *("name", "description", RKE, "dockerRootDir", "enableNetworkPolicy", "localClusterAuthEndpoint"),
    *("agentEnvVars", "agentImageOverride", "fleetWorkspaceName", "windowsPreferedCluster"),
    "defaultPodSecurityAdmissionConfigurationTemplateName",
)


def _view(world: World, cluster: Object) -> Object:
    link = f"{world.root}/v3/clusters/{cluster['id']}"
    actions = {"generateKubeconfig": f"{link}?action=generateKubeconfig"}
    return cluster | {"links": {"self": link, "update": link, "remove": link}, "actions": actions}


def _find(world: World, cluster_id: str) -> Object:
    if cluster_id not in world.clusters:
        raise (forbidden if world.faults.forbidden_when_gone else missing)(RESOURCE, cluster_id)
    if cluster_id != "local" and world.faults.meets("forbidden_after_create"):
        raise forbidden(RESOURCE, cluster_id)
    return world.clusters[cluster_id]


def _written(world: World, current: Object, body: Object) -> Object:
    if not body.get("name"):
        raise Refusal(422, "MissingRequired", field="Cluster name")
    name = body["name"].lower()
    if name != current.get("name", "").lower() and any(
        one["name"].lower() == name and not one.get("removed") for one in world.clusters.values()
    ):
        raise Refusal(422, "NotUnique", field="Cluster name")
    plugin = (body.get(RKE) or {}).get("network", {}).get("plugin")
    if (
        current.get("id") and body.get("enableNetworkPolicy") and plugin != "canal"
    ):  # judged on the body alone
        raise Refusal(422, "InvalidOption", "should be false for this plugin", "enableNetworkPolicy")
    known = {key: body[key] for key in WRITABLE if key in body and (key != RKE or world.has_rke1)}
    result = rke.merged(current, known)
    for key in ("labels", "annotations"):
        if key in body:
            result[key] = norman.relabelled(current[key], body[key] or {})
    if RKE in result:
        result[RKE] = rke.rewritten(result[RKE], world.settings["k8s-version"])
    return result


def listing(world: World, request: Request) -> Response:
    return norman.collection(world, request, world.clusters.values(), lambda one: _view(world, one))


def read(world: World, request: Request, cluster_id: str) -> Response:
    return Response.json(200, _view(world, _find(world, cluster_id)))


def create(world: World, request: Request) -> Response:
    own = {
        "labels": {"cattle.io/creator": "norman"},
        "annotations": {"authz.management.cattle.io/creator-role-bindings": '{"required":["cluster-owner"]}'},
    }
    cluster = world.add_cluster(f"c-{random_name(5)}", _written(world, own, body_of(request)))
    world.mirror(cluster)
    if RKE in cluster:
        world.reconcile(cluster["id"])
    else:
        world.show(cluster, "pending")
    return Response.json(201, _view(world, cluster))


def update(world: World, request: Request, cluster_id: str) -> Response:
    cluster = _find(world, cluster_id)
    result = _written(world, cluster, body_of(request))
    if world.faults.meets("conflicts"):
        raise stale(RESOURCE, cluster_id)
    rebuild = result.get(RKE) != cluster.get(RKE)
    cluster |= result
    if rebuild:
        world.reconcile(cluster_id)
    return Response.json(200, _view(world, cluster))


def delete(world: World, request: Request, cluster_id: str) -> Response:
    """Older servers let ``local`` go too, so it is for the client to spare it."""
    world.remove(cluster := _find(world, cluster_id))
    return Response.json(200, _view(world, cluster))


def act(world: World, request: Request, cluster_id: str) -> Response:
    cluster = _find(world, cluster_id)
    if request.query.get("action") != "generateKubeconfig":
        raise Refusal(422, "InvalidAction", f"Invalid action: {request.query.get('action')}")
    if world.faults.meets("kubeconfig_unavailable"):
        raise Refusal(503, "ClusterUnavailable", "cluster not found")
    config = tokens.kubeconfig(world, cluster)
    return Response.json(200, {"type": "generateKubeconfigOutput", "config": config})
