"""How the cluster is: its nodes, pods and objects, and when its certificates expire."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..core import kube
from ..core.errors import EstateError
from . import cluster, manifests, pillar, pki, pods, registry
from .helm import history
from .helm.objects import ReleaseObjects
from .host import ADMIN_CONF, KUBERNETES, PKI, Host

_SOON = 30  # days


def _pems() -> Iterator[tuple[Path, bytes]]:
    for path in [*sorted(PKI.rglob("*.crt")), cluster.KUBELET_CERTIFICATE, registry.CERTIFICATE]:
        if path.exists():
            yield path, path.read_bytes()
    for path in sorted(KUBERNETES.glob("*.conf")):
        for user in cluster.read(path).get("users") or ():
            if data := user["user"].get("client-certificate-data"):
                yield path, base64.b64decode(data)


def _expiry(path: Path, pem: bytes) -> dict[str, Any]:
    one = pki.certificate(pem, path)
    expires, days = f"{one.not_valid_after_utc:%Y-%m-%dT%H:%M:%SZ}", pki.days_left(one)
    return {"expires": expires, "days_left": days, "expiring": days < _SOON}


def _node(node: Mapping[str, Any]) -> dict[str, Any]:
    reason, status = pods.why_node_not_ready(node), node.get("status") or {}
    addresses = [one["address"] for one in status.get("addresses", ()) if one["type"] == "InternalIP"]
    is_controller = "node-role.kubernetes.io/control-plane" in node["metadata"].get("labels", {})
    return {
        "ready": not reason,
        "reason": reason,
        "role": "controller" if is_controller else "worker",
        "address": next(iter(addresses), None),
        "version": status.get("nodeInfo", {}).get("kubeletVersion"),
    }


def nodes(host: Host) -> dict[str, dict[str, Any]]:
    with host.api() as api:
        return {one["metadata"]["name"]: _node(one) for one in api.items("/api/v1/nodes")}


def controllers(host: Host) -> set[str]:
    """Return the nodes that have the controller's role, or that run an API server or etcd."""
    with host.api() as api:
        static_pods = api.items(
            "/api/v1/namespaces/kube-system/pods",
            label_selector="tier=control-plane,component in (kube-apiserver,etcd)",
        )
    by_role = {name for name, node in nodes(host).items() if node["role"] == "controller"}
    return by_role | set(map(pods.node_of, static_pods))


def _release_faults(api: kube.Kube) -> dict[str, str]:
    """Return what is wrong with the Helm releases of the cluster, by release or object."""
    faults: dict[str, str] = {}
    for revision in history.latest_of_all(api):
        release = f"release {revision.namespace}/{revision.name}"
        if revision.status == "deployed":
            absent = ReleaseObjects(api, revision.namespace, revision.name).absent(revision.objects)
            faults |= {
                f"{kube.label(item)} of {release}": "missing" for item in absent if not kube.may_vanish(item)
            }
        elif revision.status != "uninstalled":
            faults[release] = revision.status
    return faults


def _manifest_faults(host: Host, api: kube.Kube) -> dict[str, str]:
    missing = manifests.missing(host, api) if pillar.applies(host.pillar) else []
    return {kube.label(item): "missing" for item in missing if not kube.may_vanish(item)}


def report(host: Host) -> dict[str, Any]:
    """Certificates are read from disk, since an expired one is a likely reason for a silent API server."""
    listed, unready, problems = {}, {}, []
    objects: dict[str, str] = {}
    expiry = {str(path): _expiry(path, pem) for path, pem in _pems()}
    try:
        if not ADMIN_CONF.exists():
            raise EstateError(f"This host is no controller: it has no {ADMIN_CONF}.")
        listed = nodes(host)
        with host.api() as api:
            unready = pods.not_ready(api.items("/api/v1/pods"))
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
