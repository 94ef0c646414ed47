"""Let a controller into the cluster, and take any node out of it."""

from __future__ import annotations

import secrets
import socket
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from saltext_estate.core.config.diagnostics import did_you_mean
from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.net import kube, node_drain, quorum
from saltext_estate.core.plan.file_changes import read_or_empty
from saltext_estate.k8s_bringup import last_config
from saltext_estate.k8s_bringup.cluster import control_plane, join_tokens, nodes, pod_status
from saltext_estate.k8s_bringup.config.fields import split_port
from saltext_estate.k8s_bringup.host import load_balancer
from saltext_estate.k8s_bringup.host.context import Host
from saltext_estate.k8s_bringup.kubeadm import kubeadm_cli, kubeadm_yaml, reset

from . import draining, etcd, snapshots

_REMOVAL = "removal"
_CLUSTER_WIDE_KINDS = ("ClusterConfiguration", "KubeletConfiguration")
_SYSTEM_PODS_PATH = "/api/v1/namespaces/kube-system/pods"
_SHARED_KEYS_PATH = "/api/v1/namespaces/kube-system/secrets/kubeadm-certs"


def invite_controller(
    host: Host, minion: str, joining_node: Mapping[str, Any], seconds: float
) -> dict[str, Any]:
    """
    Upload the shared keys, encrypted, and return a sealed token along with the key to them.

    What an interrupted join of the ``joining_node`` has left in the cluster is removed first.
    """
    name = joining_node["node"]
    for member in etcd.read_members(host):
        is_same_host = member.name == name or urlsplit(member.peer_url).hostname == joining_node["address"]
        if is_same_host and not (joining_node["is_stale"] or member.is_learner):
            raise EstateError(
                f"etcd still has the member {member.name or member.peer_url}, with this name or address. "
                "Remove it with k8s_bringup.remove_node."
            )
        if is_same_host or member.is_learner:  # a learner is left from a join, and would block any other
            etcd.remove_member(host, member.peer_url)
    dead_members = [other for other, health in etcd.read_health(host).items() if not health.is_ready]
    if dead_members:
        raise EstateError(f"etcd takes no new member while {dead_members[0]} is down. Repair or remove it.")
    if joining_node["is_stale"]:
        with host.connect_api() as api:
            host.retry_transient(partial(api.delete, nodes.path_of(name)))
    certificate_key = secrets.token_hex(32)
    documents = kubeadm_yaml.for_controller(host)
    # kubeadm joins with the settings in force. If pillar is ahead of them, the new node has yet to catch up.
    older_settings = {
        kind: settings
        for kind, settings in host.record.get("kubeadm", {}).items()
        if kind in _CLUSTER_WIDE_KINDS and settings != documents.get(kind)
    }
    documents["InitConfiguration"]["certificateKey"] = certificate_key
    with kubeadm_cli.temporary_config(host, documents, kubeadm_cli.cluster_version(host)) as config_option:
        options = ("--upload-certs", "--skip-certificate-key-print", config_option)
        kubeadm_cli.run(host, "init", "phase", "upload-certs", *options)
    return join_tokens.issue(
        host,
        {minion: joining_node["public_key"]},
        seconds,
        certificate_key=certificate_key,
        older_settings=older_settings,
    )


def delete_shared_keys(host: Host) -> None:
    """Delete what ``invite_controller`` has uploaded. Otherwise it would stay for two hours."""
    with host.connect_api() as api:
        host.retry_transient(partial(api.delete, _SHARED_KEYS_PATH))


def _require_other_api_server(host: Host, api: kube.KubeClient, node: kube.KubeObject) -> None:
    """Raise EstateError if the cluster's API would end with this node."""
    name = node["metadata"]["name"]
    list_pods = partial(
        api.list_objects, _SYSTEM_PODS_PATH, label_selector=f"component={control_plane.API_SERVER}"
    )
    api_servers = {
        pod_status.node_name(pod): quorum.NodeHealth(["controller"], not pod_status.not_ready_reason(pod))
        for pod in host.retry_transient(list_pods)
    }
    quorum.require_removable(api_servers, name)
    endpoint = control_plane.observed_identity(host)["control_plane_endpoint"]
    with suppress(OSError):
        endpoint_addresses = {entry[4][0] for entry in socket.getaddrinfo(*split_port(endpoint))}
        if endpoint_addresses <= {entry["address"] for entry in node["status"].get("addresses", ())}:
            raise EstateError(
                f"{name} is not removed, because the cluster's endpoint, {endpoint}, is its address."
            )


def _needs_drain(node: kube.KubeObject) -> bool:
    is_drained = draining.read_operation(node) == _REMOVAL and node["spec"].get("unschedulable")
    return node_drain.is_ready(node) and not is_drained


def check_removal(host: Host, name: str) -> dict[str, Any]:
    """Return a node's status. Raises EstateError if the cluster lacks it, or cannot spare it."""
    is_etcd_member = any(name in (member.name, member.peer_url) for member in etcd.read_members(host))
    entry = host.open_ownership(dry_run=True).entries.get((nodes.KIND, name))
    with host.connect_api() as api:
        existing = host.retry_transient(partial(api.list_objects, "/api/v1/nodes"))
        node = next((item for item in existing if item["metadata"]["name"] == name), None)
        if not node and not is_etcd_member:
            hint = did_you_mean(name, [item["metadata"]["name"] for item in existing])
            raise InputError(f"node: the cluster has no node {name}.{hint}")
        quorum.require_removable(etcd.read_health(host), name)
        if node:
            _require_other_api_server(host, api, node)
        needs_drain = bool(node and _needs_drain(node))
        warnings = draining.check_drainable(host, api, name) if needs_drain else []
    return {
        "exists": bool(node),
        "machine_id": get_nested(node, "status", "nodeInfo", "machineID"),
        "needs_drain": needs_drain,
        "is_etcd_member": is_etcd_member,
        "minion": entry.details["worker"] if entry else None,
        "warnings": warnings,
    }


def drain_and_leave_etcd(host: Host, name: str) -> None:
    """Drain the node if it is alive, and take it out of etcd."""
    status = check_removal(host, name)
    if status["needs_drain"]:
        with host.connect_api() as api:
            draining.drain(host, api, name)
            try:
                quorum.require_removable(etcd.read_health(host), name)  # a drain takes minutes
            except EstateError:
                draining.uncordon(host, api, name)
                raise
            draining.set_operation(host, api, name, _REMOVAL)
    if status["is_etcd_member"]:
        etcd.remove_member(host, name)


def describe_local_node(host: Host) -> dict[str, Any]:
    """Return this host's node name, machine id and cluster CA, also if its reset was interrupted."""
    interrupted = host.record.get("under_way") if host.record.get("stage") == "leave" else None
    name = control_plane.node_name_from_certificate()
    machine_id = read_or_empty(Path("/etc/machine-id")).strip()
    return interrupted or {
        "node": name,
        "machine_id": machine_id,
        "ca": name and snapshots.read_ca_fingerprint(),
    }


def reset_host(host: Host) -> None:
    """Undo this host's join. A controller also loses its keys and etcd's data, but keeps its snapshots."""
    local_node = describe_local_node(host)
    if "has_etcd" not in local_node:
        local_node["is_controller"] = bool(control_plane.read_static_pod(control_plane.API_SERVER))
        local_node["has_etcd"] = bool(control_plane.read_static_pod("etcd"))
        host.record.put(stage="leave", under_way=local_node)
    load_balancer.stop()
    reset.undo_join(host, local_node["is_controller"], local_node["has_etcd"])
    last_config.completed_flag_path(host).unlink(missing_ok=True)
    host.record.put(stage=None, under_way=None, kubeadm=None, reconfiguring=None, owed=None)


def delete_node(host: Host, name: str) -> None:
    """Delete the node's object, and take it off this controller's record."""
    with host.connect_api() as api:
        host.retry_transient(partial(api.delete, nodes.path_of(name)))
    record = host.open_ownership(dry_run=False)
    record.drop(nodes.KIND, name)
    record.save()
