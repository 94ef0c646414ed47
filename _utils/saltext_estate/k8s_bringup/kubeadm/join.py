"""A worker's part in a join."""

from __future__ import annotations

import base64
import json
import socket
from collections.abc import Mapping
from typing import Any, Literal

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import systemd
from saltext_estate.core.plan.edits import Edits
from saltext_estate.core.runtime.sealing import SealedReceiver
from saltext_estate.k8s_bringup.cluster import control_plane, join_tokens, pki
from saltext_estate.k8s_bringup.config.fields import split_port
from saltext_estate.k8s_bringup.host import interfaces
from saltext_estate.k8s_bringup.host.context import KUBERNETES_DIR, Host

from . import kubeadm_cli, kubeadm_yaml, reset

# A stale node has what is left of a killed join, or of a cluster that has since been rebuilt.
Membership = Literal["member", "stale", "absent"]


def node_name(host: Host) -> str:
    return host.config.node_name or control_plane.node_name_from_certificate() or host.default_node_name


def _mark() -> str | None:
    for path in (control_plane.KUBELET_CONF, KUBERNETES_DIR / "bootstrap-kubelet.conf"):
        if entries := control_plane.read_yaml(path).get("clusters"):
            pem = base64.b64decode(entries[0]["cluster"].get("certificate-authority-data", ""))
            return f"{control_plane.kubeconfig_server(path)} {pki.fingerprint(pki.parse_certificate(pem, path)) if pem else ''}"
    return None


def membership(host: Host, described: Mapping[str, Any]) -> Membership:
    """``described`` is from ``invitations.describe``."""
    mark, own, begun = _mark(), node_name(host), host.record.get("stage") == "join"
    if mark and mark != described["mark"] and mark not in described["former"]:
        raise InputError(
            f"This host is a node of another cluster, at {mark.split()[0]}. Run kubeadm reset on it first."
        )
    if (
        (running := control_plane.node_name_from_certificate())
        and mark == described["mark"]
        and running in described["nodes"]
    ):
        if running != own:
            raise InputError(
                f"pillar k8s_bringup:node_name: this node is {running}. Delete it, to rename it."
            )
        return "member"
    if own in described["nodes"] and not (begun and host.record.get("under_way") == {"node_name": own}):
        raise InputError(
            f"The cluster has another node named {own}. Delete that, or set k8s_bringup:node_name here."
        )
    return "stale" if mark or begun else "absent"


def _address(host: Host, endpoint: str) -> str | None:
    """The one that reaches the controller, since the kubelet would look only at the default route."""
    try:
        target = socket.getaddrinfo(*split_port(endpoint))[0][4][0]
    except OSError as err:
        raise EstateError(f"The controller's name, {endpoint}, cannot be resolved: {err.strerror}.") from None
    return host.config.advertise_address or interfaces.towards(str(target))


def run(host: Host, edits: Edits, described: Mapping[str, Any], sealed: str) -> None:
    given = json.loads(SealedReceiver(host.opts["cachedir"]).unseal(sealed, join_tokens.SEALING_PURPOSE))
    host.wait_for_orphaned_program(host.config.timeouts.control_plane)
    token = {"apiServerEndpoint": given["endpoint"], "token": given["token"], "caCertHashes": [given["ca"]]}
    own, was = node_name(host), membership(host, described)
    goal = kubeadm_yaml.for_worker(host, own, _address(host, given["endpoint"]), {"bootstrapToken": token})
    goal["JoinConfiguration"].setdefault("timeouts", {}).setdefault(
        "discovery", f"{host.config.timeouts.api:.0f}s"
    )
    systemd.enable(edits, "kubelet")
    with kubeadm_cli.temporary_config(host, kubeadm_yaml.dump(goal)) as config:
        kubeadm_cli.run(host, "config", "validate", config)
        if was != "absent":
            host.record.put(stage="join", under_way={"node_name": own})
            edits.do("former membership", "stale", None, lambda: reset.run(host, ["ca.crt"]))
        # The stage permits a reset, so it is set only when kubeadm has found the host to be free.
        edits.warnings += kubeadm_cli.run(host, "join", "phase", "preflight", config)
        host.record.put(stage="join", under_way={"node_name": own})
        edits.do(f"node {own}", None, "joined", lambda: kubeadm_cli.run(host, "join", config))
    host.record.put(stage=None, under_way=None)
