"""Which handler answers which request."""

from __future__ import annotations

from collections.abc import Callable

from estate_lab.rancher.api import (
    clusters,
    etcd,
    kubernetes,
    machines,
    nodes,
    provisioning,
    registration_tokens,
    schemas,
    tokens,
)
from estate_lab.rancher.programs import installer
from estate_lab.web import Request, Response

from .store import Store
from .wire import not_found_error


def _read_setting(store: Store, request: Request, name: str) -> Response:
    if name not in store.settings:
        raise not_found_error("settings.management.cattle.io", name)
    return Response.json(200, {"type": "setting", "id": name, "name": name, "value": store.settings[name]})


def _list_releases(store: Store, request: Request, kind: str) -> Response:
    data = [{"id": version, "type": "release", "version": version} for version in store.releases[kind]]
    return Response.json(200, {"type": "collection", "data": data})


_PROXY = "/k8s/clusters/([^/]+)"
_NAMESPACE = "/namespaces/([^/]+)"
# Handlers by path pattern and method. Each gets the store, the request and the pattern's groups.
Routes = dict[str, dict[str, Callable[..., Response]]]
PUBLIC_ROUTES: Routes = {
    "/ping": {"GET": lambda *_: Response(200, b"pong")},
    "/cacerts": {"GET": lambda store, _: Response(200, f"{store.settings['cacerts']}\n".encode())},
    "/v3/settings/(cacerts)": {"GET": _read_setting},
    "/system-agent-install.sh": {"GET": lambda *_: Response(200, installer.render_script().encode())},
    "/v3/connect/register": {"GET": nodes.register_rke1},
    "/v3/connect/agent": {"GET": nodes.register_machine},
}
AUTHENTICATED_ROUTES: Routes = {
    "/(v1|v3)": {"GET": schemas.read_root},
    "/(v1|v3)/schemas": {"GET": schemas.list_all},
    "/v3/settings/([^/]+)": {"GET": _read_setting},
    "/v1-(rke2|k3s)-release/releases": {"GET": _list_releases},
    "/v3/clusters": {"GET": clusters.list_all, "POST": clusters.create},
    "/v3/clusters/([^/]+)": {
        "GET": clusters.read,
        "PUT": clusters.update,
        "DELETE": clusters.delete,
        "POST": clusters.run_action,
    },
    "/v3/clusterregistrationtokens": {
        "GET": registration_tokens.list_all,
        "POST": registration_tokens.create,
    },
    "/v3/clusterregistrationtokens/([^/]+)": {"GET": registration_tokens.read},
    "/v3/nodes": {"GET": nodes.list_all},
    "/v3/nodes/([^/]+)": {"GET": nodes.read, "PUT": nodes.update, "DELETE": nodes.delete},
    "/v3/tokens": {"GET": tokens.list_all},
    "/v3/tokens/([^/]+)": {"GET": tokens.read, "DELETE": tokens.delete},
    "/v1/provisioning.cattle.io.clusters?(?:/([^/]+))?": {
        "GET": provisioning.list_clusters,
        "POST": lambda store, request, _: provisioning.create_cluster(store, request),
    },
    "/v1/provisioning.cattle.io.clusters?/([^/]+/[^/]+)": {
        "GET": provisioning.read_cluster,
        "PUT": provisioning.update_cluster,
        "DELETE": provisioning.delete_cluster,
    },
    "/v1/cluster.x-k8s.io.machines?(?:/([^/]+))?": {"GET": machines.list_all},
    "/v1/cluster.x-k8s.io.machines?/([^/]+/[^/]+)": {
        "GET": machines.read,
        "PUT": machines.update,
        "DELETE": machines.delete,
    },
    "/v1/rke.cattle.io.rkecontrolplanes?/([^/]+/[^/]+)": {"GET": etcd.read_control_plane},
    "/v1/rke.cattle.io.etcdsnapshots?(?:/([^/]+))?": {"GET": etcd.list_snapshots},
    "/v1/rke.cattle.io.etcdsnapshots?/([^/]+/[^/]+)": {"GET": etcd.read_snapshot},
    "/v3/etcdbackups": {"GET": etcd.list_backups},
    "/v3/etcdbackups/([^/]+)": {"GET": etcd.read_backup},
    f"{_PROXY}/version": {"GET": kubernetes.read_version},
    f"{_PROXY}/api/v1/nodes": {"GET": kubernetes.list_nodes},
    f"{_PROXY}/api/v1/nodes/([^/]+)": {"GET": kubernetes.read_node, "PATCH": kubernetes.patch_node},
    f"{_PROXY}/api/v1(?:{_NAMESPACE})?/pods": {"GET": kubernetes.list_pods},
    f"{_PROXY}/api/v1{_NAMESPACE}/pods/([^/]+)": {"GET": kubernetes.read_pod},
    f"{_PROXY}/api/v1{_NAMESPACE}/pods/([^/]+)/eviction": {"POST": kubernetes.evict_pod},
    f"{_PROXY}/apis/policy/v1(?:{_NAMESPACE})?/poddisruptionbudgets": {"GET": kubernetes.list_budgets},
}
