"""The joining node's side: find out whether it is a member, and run ``kubeadm join``."""

from __future__ import annotations

import base64
import json
import logging
import socket
from collections.abc import Mapping
from typing import Any, Literal

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import systemd
from saltext_estate.core.plan.changes import KNOWN_AFTER_APPLY, Action, Change, describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.runtime.sealing import SealedReceiver
from saltext_estate.k8s_bringup.cluster import control_plane, join_tokens, nodes, pki
from saltext_estate.k8s_bringup.config.fields import split_port
from saltext_estate.k8s_bringup.host import interfaces
from saltext_estate.k8s_bringup.host.context import KUBERNETES_DIR, Host

from . import kubeadm_cli, kubeadm_yaml, reset

log = logging.getLogger(__name__)

# A stale node has the remains of a killed join, or of a cluster that has since been rebuilt.
Membership = Literal["member", "stale", "absent"]


def node_name(host: Host) -> str:
    """Return the worker's node name: from pillar, or else the one that it joined with, or its host name."""
    is_joining = host.record.get("stage") == "join"
    interrupted_name = host.record.get("under_way", {}).get("node_name") if is_joining else None
    joined_name = control_plane.node_name_from_certificate() or interrupted_name
    return host.config.node_name or joined_name or host.default_node_name


def _joined_cluster_id(host: Host) -> str | None:
    """Return the id of the cluster that the kubelet is configured for, if any."""
    for path in (control_plane.KUBELET_CONF, KUBERNETES_DIR / "bootstrap-kubelet.conf"):
        clusters = control_plane.read_yaml(path).get("clusters")
        if clusters:
            ca_pem = base64.b64decode(clusters[0]["cluster"].get("certificate-authority-data", ""))
            ca_fingerprint = pki.fingerprint(pki.parse_certificate(ca_pem, path)) if ca_pem else ""
            server = str(control_plane.kubeconfig_server(path))
            if host.has_peers:  # from kubeadm 1.33 on, a controller's kubelet uses its own API server
                identity = control_plane.declared_identity(host)
                if split_port(server)[0] == identity["advertise_address"]:
                    server = identity["control_plane_endpoint"]
            return f"{server} {ca_fingerprint}"
    return None


def membership(host: Host, cluster: Mapping[str, Any]) -> Membership:
    """
    Return whether this host is a node of ``cluster``, which comes from ``join_tokens.describe_cluster``.

    Raises InputError if the host belongs to another cluster, or its name is taken or would change.
    """
    joined_id = _joined_cluster_id(host)
    name = node_name(host)
    was_interrupted = host.record.get("stage") == "join"
    if joined_id and joined_id != cluster["mark"] and joined_id not in cluster["former"]:
        raise InputError(
            f"This host is a node of another cluster, at {joined_id.split()[0]}. "
            "Run kubeadm reset on it first."
        )
    joined_name = control_plane.node_name_from_certificate()
    is_half_joined_controller = was_interrupted and host.has_peers  # its kubelet starts before its etcd
    if not is_half_joined_controller and joined_id == cluster["mark"] and joined_name in cluster["nodes"]:
        if joined_name != name:
            raise InputError(
                f"pillar k8s_bringup:node_name: this node joined as {joined_name}. "
                "To rename it, first delete that node from the cluster."
            )
        return "member"
    is_own_registration = was_interrupted and host.record.get("under_way") == {"node_name": name}
    if name in cluster["nodes"] and not is_own_registration:
        raise InputError(
            f"The cluster has another node named {name}. Remove that with k8s_bringup.remove_node, "
            "or set k8s_bringup:node_name here."
        )
    return "stale" if joined_id or was_interrupted else "absent"


def _choose_node_address(host: Host, endpoint: str) -> str | None:
    """Return the address that reaches the controller. The kubelet would look only at the default route."""
    try:
        controller_address = socket.getaddrinfo(*split_port(endpoint))[0][4][0]
    except OSError as error:
        raise EstateError(
            f"The controller's name, {endpoint}, cannot be resolved: {error.strerror}."
        ) from error
    return host.config.advertise_address or interfaces.towards(str(controller_address))


def _describe_reset(host: Host, recorder: Recorder, cluster: Mapping[str, Any]) -> Change:
    """
    Return the ``kubeadm reset`` of a stale node, which replaces the node.

    Clearing away an interrupted join to this cluster loses nothing, and is a part of the node's creation.
    """
    joined_id = _joined_cluster_id(host)
    is_half_joined = host.record.get("stage") == "join" and joined_id in (None, cluster["mark"])
    return recorder.describe(
        Action.CREATE if is_half_joined else Action.REPLACE,
        nodes.KIND,
        node_name(host),
        {"former membership": describe_change("stale", "removed by kubeadm reset")},
        desired={},
        identity=joined_id,
    )


def _describe_join(host: Host, recorder: Recorder, cluster: Mapping[str, Any], is_stale: bool) -> Change:
    name = node_name(host)
    desired = {
        "cluster": cluster["mark"] or KNOWN_AFTER_APPLY,
        "settings": kubeadm_yaml.for_joining_controller(host, {}, "")
        if host.has_peers
        else kubeadm_yaml.for_worker(host, name, host.config.advertise_address, {}),
    }
    new_state = "joined as a controller" if host.has_peers else "joined"
    attributes = {f"node {name}": describe_change("stale" if is_stale else None, new_state)}
    return recorder.describe(Action.CREATE, nodes.KIND, name, attributes, desired=desired)


def preview(host: Host, recorder: Recorder, cluster: Mapping[str, Any]) -> None:
    """Record what ``run`` would change, which needs no token."""
    is_stale = membership(host, cluster) == "stale"
    systemd.enable(recorder, "kubelet")
    if is_stale:
        recorder.apply(_describe_reset(host, recorder, cluster))
    recorder.apply(_describe_join(host, recorder, cluster, is_stale))


def run(host: Host, recorder: Recorder, cluster: Mapping[str, Any], sealed_token: str) -> None:
    """Join the cluster with the token that the controller sealed, after resetting any stale membership."""
    grant = json.loads(
        SealedReceiver(host.opts["cachedir"]).unseal(sealed_token, join_tokens.SEALING_PURPOSE)
    )
    host.wait_for_orphaned_program(host.config.timeouts.control_plane)
    discovery = {
        "bootstrapToken": {
            "apiServerEndpoint": grant["endpoint"],
            "token": grant["token"],
            "caCertHashes": [grant["ca"]],
        }
    }
    name = node_name(host)
    old_membership = membership(host, cluster)
    log.debug("Joining as node %s; membership so far: %s", name, old_membership)
    if host.has_peers:
        documents = kubeadm_yaml.for_joining_controller(host, discovery, grant["certificate_key"])
    else:
        documents = kubeadm_yaml.for_worker(
            host, name, _choose_node_address(host, grant["endpoint"]), discovery
        )
    timeouts = documents["JoinConfiguration"].setdefault("timeouts", {})
    timeouts.setdefault("discovery", f"{host.config.timeouts.api:.0f}s")
    is_stale = old_membership != "absent"
    # Described before any reset, which deletes the name that the node joined with.
    joining = _describe_join(host, recorder, cluster, is_stale)

    def reset_node() -> None:
        host.record.put(stage="join", under_way={"node_name": name})
        reset.undo_join(host, host.has_peers, host.has_peers and control_plane.has_local_etcd(host))

    def join_node() -> None:
        # A recorded stage permits a reset, so it is set only after kubeadm has found the host unused.
        recorder.warnings += kubeadm_cli.run(host, "join", "phase", "preflight", config_option)
        host.record.put(stage="join", under_way={"node_name": name})
        kubeadm_cli.run(host, "join", config_option)
        settings = kubeadm_yaml.for_controller(host) | grant["older_settings"] if host.has_peers else None
        host.record.put(stage=None, under_way=None, kubeadm=settings)

    systemd.enable(recorder, "kubelet")
    with kubeadm_cli.temporary_config(host, documents) as config_option:
        kubeadm_cli.run(host, "config", "validate", config_option)
        if is_stale:
            recorder.apply(_describe_reset(host, recorder, cluster), reset_node)
        recorder.apply(joining, join_node)
