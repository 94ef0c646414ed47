"""The controller's part in a join: a token for each node, which leaves this host only sealed."""

from __future__ import annotations

import json
import secrets
import string
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta, timezone
from functools import partial
from typing import Any

from saltext_estate.core.net import kube
from saltext_estate.core.net.http import TransientError
from saltext_estate.core.runtime.sealing import seal
from saltext_estate.k8s_bringup.config import kubelet_labels
from saltext_estate.k8s_bringup.host.context import Host
from saltext_estate.k8s_bringup.kubeadm import kubeadm_cli

from . import control_plane, pod_status

SEALING_PURPOSE = "join token"

_SECRETS = "/api/v1/namespaces/kube-system/secrets"
_CLUSTER_INFO = "/api/v1/namespaces/kube-public/configmaps/cluster-info"


def describe_cluster(host: Host) -> dict[str, Any]:
    """What a node needs to tell whether it is a member. None of it is secret."""
    mark = control_plane.cluster_id(control_plane.observed_identity(host))
    former = host.record.get("former_clusters", [])
    versions = {"version": kubeadm_cli.cluster_version(host), "kubeadm": kubeadm_cli.kubeadm_version()}
    if control_plane.will_be_created(host):
        nodes = {control_plane.declared_identity(host)["node_name"]: "to be built"}
        former = [*former, *filter(None, [mark])]
        return {"mark": None, "former": former, "nodes": nodes, "labels": {}, **versions}
    with host.connect_api() as api:
        listed = {
            node["metadata"]["name"]: node
            for node in host.retry_transient(lambda: api.list_objects("/api/v1/nodes"))
        }
    return {
        "mark": mark,
        "former": former,
        "nodes": {name: pod_status.node_not_ready_reason(node) for name, node in listed.items()},
        "labels": {name: kubelet_labels.read_from_node(node) for name, node in listed.items()},
        **versions,
    }


def _word(length: int) -> str:
    return "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(length))


def _secret(token: str, minion: str, seconds: float) -> kube.KubeObject:
    public, _, private = token.partition(".")
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "bootstrap.kubernetes.io/token",
        "metadata": {"name": f"bootstrap-token-{public}", "namespace": "kube-system"},
        "stringData": {
            "description": f"For the join of minion {minion}.",
            "token-id": public,
            "token-secret": private,
            "expiration": f"{datetime.now(timezone.utc) + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}",
            "usage-bootstrap-authentication": "true",
            "usage-bootstrap-signing": "true",
            "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
        },
    }


def issue(host: Host, public_keys: Mapping[str, str], seconds: float) -> dict[str, Any]:
    """``ids`` are the tokens' public halves, for ``revoke``."""
    now, tokens = (
        control_plane.observed_identity(host),
        {minion: f"{_word(6)}.{_word(16)}" for minion in public_keys},
    )
    place = {"endpoint": now["control_plane_endpoint"], "ca": now["k8s_root_ca_cert"]}
    sealed = {
        minion: seal(public_keys[minion], json.dumps({**place, "token": token}), SEALING_PURPOSE)
        for minion, token in tokens.items()
    }
    ids = [token.partition(".")[0] for token in tokens.values()]

    def signed() -> None:  # a node that asks too early waits five seconds
        if any(f"jws-kubeconfig-{one}" not in api.request("GET", _CLUSTER_INFO)["data"] for one in ids):
            raise TransientError("The controller manager has not signed cluster-info for the new tokens.")

    with host.connect_api() as api:
        for minion, token in tokens.items():
            host.retry_transient(partial(api.apply, _secret(token, minion, seconds), False))
        host.retry_transient(signed)
    return {"sealed": sealed, "ids": ids}


def revoke(host: Host, ids: Iterable[str]) -> None:
    with host.connect_api() as api:
        for one in ids:
            host.retry_transient(partial(api.delete, f"{_SECRETS}/bootstrap-token-{one}"))
