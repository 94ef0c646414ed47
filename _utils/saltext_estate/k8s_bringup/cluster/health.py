"""How the cluster is: its nodes, pods and objects, and when its certificates expire."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from saltext_estate.core.errors import EstateError
from saltext_estate.core.net import kube
from saltext_estate.k8s_bringup import pillar
from saltext_estate.k8s_bringup.addons import manifests
from saltext_estate.k8s_bringup.addons.helm import history
from saltext_estate.k8s_bringup.addons.helm.release_objects import ReleaseObjects
from saltext_estate.k8s_bringup.host import registry_certificate
from saltext_estate.k8s_bringup.host.context import ADMIN_CONF, KUBERNETES_DIR, PKI_DIR, Host

from . import control_plane, pki, pod_status

_SOON = 30  # days


def _pems() -> Iterator[tuple[Path, bytes]]:
    for path in [
        *sorted(PKI_DIR.rglob("*.crt")),
        control_plane.KUBELET_CERTIFICATE,
        registry_certificate.CERTIFICATE,
    ]:
        if path.exists():
            yield path, path.read_bytes()
    for path in sorted(KUBERNETES_DIR.glob("*.conf")):
        for user in control_plane.read_yaml(path).get("users") or ():
            if data := user["user"].get("client-certificate-data"):
                yield path, base64.b64decode(data)


def _expiry(path: Path, pem: bytes) -> dict[str, Any]:
    one = pki.parse_certificate(pem, path)
    expires, days = f"{one.not_valid_after_utc:%Y-%m-%dT%H:%M:%SZ}", pki.days_left(one)
    return {"expires": expires, "days_left": days, "expiring": days < _SOON}


def _node(node: Mapping[str, Any]) -> dict[str, Any]:
    reason, status = pod_status.node_not_ready_reason(node), node.get("status") or {}
    addresses = [one["address"] for one in status.get("addresses", ()) if one["type"] == "InternalIP"]
    is_controller = "node-role.kubernetes.io/control-plane" in node["metadata"].get("labels", {})
    return {
        "ready": not reason,
        "reason": reason,
        "role": "controller" if is_controller else "worker",
        "address": next(iter(addresses), None),
        "version": status.get("nodeInfo", {}).get("kubeletVersion"),
    }


def read_nodes(host: Host) -> dict[str, dict[str, Any]]:
    with host.connect_api() as api:
        return {one["metadata"]["name"]: _node(one) for one in api.list_objects("/api/v1/nodes")}


def find_controllers(host: Host) -> set[str]:
    """Return the nodes that have the controller's role, or that run an API server or etcd."""
    with host.connect_api() as api:
        static_pods = api.list_objects(
            "/api/v1/namespaces/kube-system/pods",
            label_selector="tier=control-plane,component in (kube-apiserver,etcd)",
        )
    by_role = {name for name, node in read_nodes(host).items() if node["role"] == "controller"}
    return by_role | set(map(pod_status.node_name, static_pods))


def _release_faults(api: kube.KubeClient) -> dict[str, str]:
    """Return what is wrong with the Helm releases of the cluster, by release or object."""
    faults: dict[str, str] = {}
    for revision in history.read_latest_revisions(api):
        release = f"release {revision.namespace}/{revision.name}"
        if revision.status == "deployed":
            absent = ReleaseObjects(api, revision.namespace, revision.name).find_absent(revision.objects)
            faults |= {
                f"{kube.display_name(item)} of {release}": "missing"
                for item in absent
                if not kube.is_self_deleting(item)
            }
        elif revision.status != "uninstalled":
            faults[release] = revision.status
    return faults


def _manifest_faults(host: Host, api: kube.KubeClient) -> dict[str, str]:
    missing = manifests.find_missing(host, api) if pillar.applies(host.pillar) else []
    return {kube.display_name(item): "missing" for item in missing if not kube.is_self_deleting(item)}


def build_report(host: Host) -> dict[str, Any]:
    """Certificates are read from disk, since an expired one is a likely reason for a silent API server."""
    listed, unready, problems = {}, {}, []
    objects: dict[str, str] = {}
    expiry = {str(path): _expiry(path, pem) for path, pem in _pems()}
    try:
        if not ADMIN_CONF.exists():
            raise EstateError(f"This host is no controller: it has no {ADMIN_CONF}.")
        listed = read_nodes(host)
        with host.connect_api() as api:
            unready = pod_status.not_ready_reasons(api.list_objects("/api/v1/pods"))
            objects |= _release_faults(api)
            objects |= _manifest_faults(host, api)
    except EstateError as err:
        problems.append(str(err))
    problems += [f"node {name}: {one['reason']}" for name, one in listed.items() if not one["ready"]]
    problems += [f"pod {name}: {reason}" for name, reason in unready.items()]
    problems += [f"{name}: {state}" for name, state in objects.items()]
    problems += [f"{path} expires {one['expires']}" for path, one in expiry.items() if one["expiring"]]
    return {
        "result": not problems,
        "nodes": listed,
        "pods_not_ready": unready,
        "objects": objects,
        "certificates": expiry,
        "problems": problems,
    }
