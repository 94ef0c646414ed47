"""Let a controller into the cluster, and take any node out of it."""

from __future__ import annotations

import secrets
from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from saltext_estate.core.config.diagnostics import did_you_mean
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.net import node_drain, quorum
from saltext_estate.k8s_bringup import last_config
from saltext_estate.k8s_bringup.cluster import control_plane, join_tokens, nodes
from saltext_estate.k8s_bringup.host import load_balancer
from saltext_estate.k8s_bringup.host.context import Host
from saltext_estate.k8s_bringup.kubeadm import kubeadm_cli, kubeadm_yaml, reset

from . import draining, etcd, snapshots

_REMOVAL = "removal"
_SHARED_KEYS_PATH = "/api/v1/namespaces/kube-system/secrets/kubeadm-certs"


def invite_controller(
    host: Host, minion: str, applicant: Mapping[str, Any], seconds: float
) -> dict[str, Any]:
    """
    Upload the shared keys, encrypted, and return a sealed token along with the key to them.

    What an interrupted join of the ``applicant`` has left in the cluster is removed first.
    """
    name = applicant["node"]
    for member in host.retry_transient(etcd.list_members) if control_plane.has_local_etcd(host) else ():
        if member.name == name or urlsplit(member.peer_url).hostname == applicant["address"]:
            if not applicant["is_stale"]:
                raise EstateError(
                    f"etcd still has the member {member.name or member.peer_url}, with this name or address. "
                    "Remove it with k8s_bringup.remove_node."
                )
            etcd.remove_member(host, name, member.peer_url)
    dead_members = [other for other, health in etcd.read_health(host).items() if not health.is_ready]
    if dead_members:
        raise EstateError(f"etcd takes no new member while {dead_members[0]} is down. Repair or remove it.")
    if applicant["is_stale"]:
        with host.connect_api() as api:
            host.retry_transient(partial(api.delete, nodes.path_of(name)))
    certificate_key = secrets.token_hex(32)
    documents = kubeadm_yaml.for_controller(host)
    documents["InitConfiguration"]["certificateKey"] = certificate_key
    with kubeadm_cli.temporary_config(host, documents, kubeadm_cli.cluster_version(host)) as config_option:
        options = ("--upload-certs", "--skip-certificate-key-print", config_option)
        kubeadm_cli.run(host, "init", "phase", "upload-certs", *options)
    return join_tokens.issue(
        host, {minion: applicant["public_key"]}, seconds, certificate_key=certificate_key
    )


def delete_shared_keys(host: Host) -> None:
    """Delete what ``invite_controller`` has uploaded. Otherwise it would stay for two hours."""
    with host.connect_api() as api:
        host.retry_transient(partial(api.delete, _SHARED_KEYS_PATH))


def check_removal(host: Host, name: str) -> dict[str, Any]:
    """Return how a node stands. Raises EstateError if the cluster lacks it, or cannot spare it."""
    members = etcd.read_health(host)
    entry = host.open_ownership(dry_run=True).entries.get((nodes.KIND, name))
    with host.connect_api() as api:
        existing = host.retry_transient(partial(api.list_objects, "/api/v1/nodes"))
        node = next((item for item in existing if item["metadata"]["name"] == name), None)
        if not node and name not in members:
            hint = did_you_mean(name, [item["metadata"]["name"] for item in existing])
            raise InputError(f"node: the cluster has no node {name}.{hint}")
        quorum.require_removable(members, name)
        needs_drain = bool(node and node_drain.is_ready(node) and draining.read_operation(node) != _REMOVAL)
        warnings = draining.check_drainable(host, api, name) if needs_drain else []
    return {
        "exists": bool(node),
        "needs_drain": needs_drain,
        "is_etcd_member": name in members,
        "minion": entry.details["worker"] if entry else None,
        "warnings": warnings,
    }


def withdraw(host: Host, name: str) -> None:
    """Drain the node if it is alive, and take it out of etcd."""
    standing = check_removal(host, name)
    if standing["needs_drain"]:
        with host.connect_api() as api:
            draining.drain(host, api, name)
            try:
                quorum.require_removable(etcd.read_health(host), name)  # a drain takes minutes
            except EstateError:
                draining.uncordon(host, api, name)
                raise
            draining.set_operation(host, api, name, _REMOVAL)
    if standing["is_etcd_member"]:
        etcd.remove_member(host, name)


def describe_own_node(host: Host) -> dict[str, Any]:
    """Return this host's node name and its cluster's CA, also if its reset was interrupted."""
    interrupted = host.record.get("under_way") if host.record.get("stage") == "leave" else None
    name = control_plane.node_name_from_certificate()
    return interrupted or {"node": name, "ca": name and snapshots.read_ca_fingerprint()}


def reset_host(host: Host) -> None:
    """Undo this host's join. A controller also loses its keys and etcd's data, but keeps its snapshots."""
    own_node = describe_own_node(host)
    if "has_etcd" not in own_node:
        own_node["is_controller"] = bool(control_plane.read_static_pod(control_plane.API_SERVER))
        own_node["has_etcd"] = bool(control_plane.read_static_pod("etcd"))
        host.record.put(stage="leave", under_way=own_node)
    load_balancer.stop()
    pki_files = reset.pki_files(own_node["has_etcd"]) if own_node["is_controller"] else ["ca.crt"]
    reset.run(host, pki_files, remove_etcd=own_node["has_etcd"])
    last_config.completed_flag_path(host).unlink(missing_ok=True)
    host.record.put(stage=None, under_way=None, kubeadm=None, reconfiguring=None, owed=None)


def delete_node(host: Host, name: str) -> None:
    """Delete the node's object, and take it off this controller's record."""
    with host.connect_api() as api:
        host.retry_transient(partial(api.delete, nodes.path_of(name)))
    record = host.open_ownership(dry_run=False)
    record.drop(nodes.KIND, name)
    record.save()
