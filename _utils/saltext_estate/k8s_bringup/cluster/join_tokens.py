"""The controller's side of a join: describe the cluster, and issue a sealed token for each node."""

from __future__ import annotations

import json
import logging
import secrets
import string
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta, timezone
from functools import partial
from typing import Any

from saltext_estate.core.errors import TransientError
from saltext_estate.core.net import kube
from saltext_estate.core.runtime.sealing import seal
from saltext_estate.k8s_bringup.config import kubelet_labels
from saltext_estate.k8s_bringup.host.context import Host
from saltext_estate.k8s_bringup.kubeadm import kubeadm_cli

from . import control_plane, pod_status

log = logging.getLogger(__name__)

SEALING_PURPOSE = "join token"

_SECRETS_PATH = "/api/v1/namespaces/kube-system/secrets"
_CLUSTER_INFO_PATH = "/api/v1/namespaces/kube-public/configmaps/cluster-info"


def describe_cluster(host: Host) -> dict[str, Any]:
    """
    Return what a worker needs to tell whether it is a member. None of it is secret.

    ``mark`` is the cluster's id, and ``former`` lists the ids of the clusters that rebuilds replaced.
    ``nodes`` gives the reason why each node is not Ready, which is empty if it is.
    """
    cluster_id = control_plane.cluster_id(control_plane.observed_identity(host))
    former_ids = host.record.get("former_clusters", [])
    versions = {"version": kubeadm_cli.cluster_version(host), "kubeadm": kubeadm_cli.kubeadm_version()}
    if control_plane.will_be_created(host):
        future_nodes = {control_plane.declared_identity(host)["node_name"]: "to be built"}
        former_ids = [*former_ids, *filter(None, [cluster_id])]
        return {"mark": None, "former": former_ids, "nodes": future_nodes, "labels": {}, **versions}
    with host.connect_api() as api:
        nodes = {
            node["metadata"]["name"]: node
            for node in host.retry_transient(lambda: api.list_objects("/api/v1/nodes"))
        }
    return {
        "mark": cluster_id,
        "former": former_ids,
        "nodes": {name: pod_status.node_not_ready_reason(node) for name, node in nodes.items()},
        "labels": {name: kubelet_labels.read_from_node(node) for name, node in nodes.items()},
        **versions,
    }


def _random_text(length: int) -> str:
    return "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(length))


def _build_token_secret(token: str, minion: str, ttl_seconds: float) -> kube.KubeObject:
    token_id, _, token_secret = token.partition(".")
    expiration = datetime.now(timezone.utc) + timedelta(seconds=ttl_seconds)
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "bootstrap.kubernetes.io/token",
        "metadata": {"name": f"bootstrap-token-{token_id}", "namespace": "kube-system"},
        "stringData": {
            "description": f"For the join of minion {minion}.",
            "token-id": token_id,
            "token-secret": token_secret,
            "expiration": f"{expiration:%Y-%m-%dT%H:%M:%SZ}",
            "usage-bootstrap-authentication": "true",
            "usage-bootstrap-signing": "true",
            "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
        },
    }


def issue(
    host: Host, public_keys: Mapping[str, str], ttl_seconds: float, **other_secrets: Any
) -> dict[str, Any]:
    """
    Create a bootstrap token for each minion in ``public_keys``.

    Return the tokens under ``sealed``, each encrypted to its minion's key along with ``other_secrets``, and
    their public ``ids``.
    """
    identity = control_plane.observed_identity(host)
    tokens = {minion: f"{_random_text(6)}.{_random_text(16)}" for minion in public_keys}
    discovery = {"endpoint": identity["control_plane_endpoint"], "ca": identity["k8s_root_ca_cert"]}
    sealed = {
        minion: seal(
            public_keys[minion], json.dumps({**discovery, **other_secrets, "token": token}), SEALING_PURPOSE
        )
        for minion, token in tokens.items()
    }
    token_ids = [token.partition(".")[0] for token in tokens.values()]
    log.debug("Issuing join tokens for %s, valid for %g s", list(tokens), ttl_seconds)

    def check_signed() -> None:  # a node that asks before this waits five seconds to try again
        for token_id in token_ids:
            if f"jws-kubeconfig-{token_id}" not in api.request("GET", _CLUSTER_INFO_PATH)["data"]:
                raise TransientError("The controller manager has not signed cluster-info for the new tokens.")

    with host.connect_api() as api:
        for minion, token in tokens.items():
            host.retry_transient(partial(api.apply, _build_token_secret(token, minion, ttl_seconds), False))
        host.retry_transient(check_signed)
    return {"sealed": sealed, "ids": token_ids}


def revoke(host: Host, token_ids: Iterable[str]) -> None:
    """Delete the bootstrap tokens with these ids."""
    with host.connect_api() as api:
        for token_id in token_ids:
            host.retry_transient(partial(api.delete, f"{_SECRETS_PATH}/bootstrap-token-{token_id}"))
