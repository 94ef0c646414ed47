"""How the cluster is: its nodes, the pods that are not Ready, and when its certificates expire."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..core.errors import EstateError
from . import cluster, pki, pods, registry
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


def report(host: Host) -> dict[str, Any]:
    """Certificates are read from disk, since an expired one is a likely reason for a silent API server."""
    listed, unready, problems = {}, {}, []
    expiry = {str(path): _expiry(path, pem) for path, pem in _pems()}
    try:
        if not ADMIN_CONF.exists():
            raise EstateError(f"This host is no controller: it has no {ADMIN_CONF}.")
        listed = nodes(host)
        with host.api() as api:
            unready = pods.not_ready(api.items("/api/v1/pods"))
    except EstateError as err:
        problems.append(str(err))
    problems += [f"node {name}: {one['reason']}" for name, one in listed.items() if not one["ready"]]
    problems += [f"pod {name}: {reason}" for name, reason in unready.items()]
    problems += [f"{path} expires {one['expires']}" for path, one in expiry.items() if one["expiring"]]
    return {
        "result": not problems,
        "nodes": listed,
        "pods_not_ready": unready,
        "certificates": expiry,
        "problems": problems,
    }
