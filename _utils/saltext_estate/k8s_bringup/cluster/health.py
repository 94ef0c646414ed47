"""Report the cluster's health for ``k8s_bringup.status``: nodes, pods, objects and certificate expiry."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.net import kube
from saltext_estate.k8s_bringup.addons import manifests
from saltext_estate.k8s_bringup.addons.helm import history
from saltext_estate.k8s_bringup.addons.helm.release_objects import ReleaseObjects
from saltext_estate.k8s_bringup.host import registry_certificate
from saltext_estate.k8s_bringup.host.context import ADMIN_CONF, KUBERNETES_DIR, PKI_DIR, Host
from saltext_estate.k8s_bringup.maintenance import snapshots
from saltext_estate.k8s_bringup.provider import PROVIDER

from . import control_plane, pki, pod_status

_EXPIRY_WARNING_DAYS = 30


def iter_certificates() -> Iterator[tuple[Path, bytes]]:
    """Yield the file and the PEM of each certificate on this host, including those inside kubeconfigs."""
    for path in [
        *sorted(PKI_DIR.rglob("*.crt")),
        control_plane.KUBELET_CERTIFICATE,
        registry_certificate.CERTIFICATE,
    ]:
        if path.exists():
            yield path, path.read_bytes()
    for path in sorted(KUBERNETES_DIR.glob("*.conf")):
        for user in control_plane.read_yaml(path).get("users") or ():
            encoded = user["user"].get("client-certificate-data")
            if encoded:
                yield path, base64.b64decode(encoded)


def _describe_expiry(path: Path, pem: bytes) -> dict[str, Any]:
    certificate = pki.parse_certificate(pem, path)
    days_left = pki.days_left(certificate)
    return {
        "expires": f"{certificate.not_valid_after_utc:%Y-%m-%dT%H:%M:%SZ}",
        "days_left": days_left,
        "expiring": days_left < _EXPIRY_WARNING_DAYS,
    }


def _describe_node(node: Mapping[str, Any]) -> dict[str, Any]:
    reason = pod_status.node_not_ready_reason(node)
    status = node.get("status") or {}
    addresses = [entry["address"] for entry in status.get("addresses", ()) if entry["type"] == "InternalIP"]
    is_controller = "node-role.kubernetes.io/control-plane" in node["metadata"].get("labels", {})
    return {
        "ready": not reason,
        "reason": reason,
        "role": "controller" if is_controller else "worker",
        "address": next(iter(addresses), None),
        "version": status.get("nodeInfo", {}).get("kubeletVersion"),
    }


def read_nodes(host: Host) -> dict[str, dict[str, Any]]:
    """Return each node's readiness, role, address and version, by name."""
    with host.connect_api() as api:
        return {node["metadata"]["name"]: _describe_node(node) for node in api.list_objects("/api/v1/nodes")}


def find_controllers(host: Host) -> set[str]:
    """Return the nodes that have the control plane role, or that run an API server or etcd."""
    with host.connect_api() as api:
        static_pods = api.list_objects(
            "/api/v1/namespaces/kube-system/pods",
            label_selector="tier=control-plane,component in (kube-apiserver,etcd)",
        )
    by_role = {name for name, node in read_nodes(host).items() if node["role"] == "controller"}
    return by_role | set(map(pod_status.node_name, static_pods))


def _release_faults(api: kube.KubeClient) -> dict[str, str]:
    """Return the state of each Helm release that is not deployed, and of each missing object of the rest."""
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
    missing = manifests.find_missing(host, api) if PROVIDER.applies(host.pillar) else []
    return {kube.display_name(item): "missing" for item in missing if not kube.is_self_deleting(item)}


def build_report(host: Host) -> dict[str, Any]:
    """
    Return the result of ``k8s_bringup.status``.

    Certificates are read from disk, since an expired one is a likely reason for an API server not to answer.
    """
    nodes = {}
    unready_pods = {}
    problems = []
    snapshot_problems = []
    object_faults: dict[str, str] = {}
    certificates = {str(path): _describe_expiry(path, pem) for path, pem in iter_certificates()}
    try:
        if not ADMIN_CONF.exists():
            raise EstateError(f"This host is not a controller: it has no {ADMIN_CONF}.")
        nodes = read_nodes(host)
        with host.connect_api() as api:
            unready_pods = pod_status.not_ready_reasons(api.list_objects("/api/v1/pods"))
            object_faults |= _release_faults(api)
            object_faults |= _manifest_faults(host, api)
    except EstateError as error:
        log_failure(error)
        problems.append(str(error))
    if PROVIDER.applies(host.pillar) and ADMIN_CONF.exists():
        with suppress(InputError):  # a problem above has named the error in pillar
            snapshot_problems = snapshots.find_problems(host)
    problems += snapshot_problems
    problems += [f"node {name}: {node['reason']}" for name, node in nodes.items() if not node["ready"]]
    problems += [f"pod {name}: {reason}" for name, reason in unready_pods.items()]
    problems += [f"{name}: {state}" for name, state in object_faults.items()]
    problems += [
        f"{path} expires {expiry['expires']}" for path, expiry in certificates.items() if expiry["expiring"]
    ]
    return {
        "result": not problems,
        "nodes": nodes,
        "pods_not_ready": unready_pods,
        "objects": object_faults,
        "certificates": certificates,
        "snapshot_problems": snapshot_problems,
        "problems": problems,
    }
