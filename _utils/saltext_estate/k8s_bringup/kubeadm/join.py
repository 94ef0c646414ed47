"""A worker's part in a join."""

from __future__ import annotations

import base64
import json
import socket
from collections.abc import Mapping
from typing import Any, Literal

from ...core import systemd
from ...core.edits import Edits
from ...core.errors import EstateError, InputError
from ...core.sealed import Mailbox
from .. import cluster, interfaces, invitations, pki
from ..fields import split_port
from ..host import KUBERNETES, Host
from . import documents, program, reset

# A stale node has what is left of a killed join, or of a cluster that has since been rebuilt.
Standing = Literal["member", "stale", "absent"]


def name(host: Host) -> str:
    return host.wanted.node_name or cluster.kubelet_name() or host.default_name


def _mark() -> str | None:
    for path in (cluster.KUBELET_CONF, KUBERNETES / "bootstrap-kubelet.conf"):
        if entries := cluster.read(path).get("clusters"):
            pem = base64.b64decode(entries[0]["cluster"].get("certificate-authority-data", ""))
            return f"{cluster.server_of(path)} {pki.fingerprint(pki.certificate(pem, path)) if pem else ''}"
    return None


def standing(host: Host, described: Mapping[str, Any]) -> Standing:
    """``described`` is from ``invitations.describe``."""
    mark, own, begun = _mark(), name(host), host.record.get("stage") == "join"
    if mark and mark != described["mark"] and mark not in described["former"]:
        raise InputError(
            f"This host is a node of another cluster, at {mark.split()[0]}. Run kubeadm reset on it first."
        )
    if (running := cluster.kubelet_name()) and mark == described["mark"] and running in described["nodes"]:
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
    return host.wanted.advertise_address or interfaces.towards(str(target))


def run(host: Host, edits: Edits, described: Mapping[str, Any], sealed: str) -> None:
    given = json.loads(Mailbox(host.opts["cachedir"]).open(sealed, invitations.PURPOSE))
    host.wait_for_leftover(host.wanted.timeouts.control_plane)
    token = {"apiServerEndpoint": given["endpoint"], "token": given["token"], "caCertHashes": [given["ca"]]}
    own, was = name(host), standing(host, described)
    goal = documents.worker(host, own, _address(host, given["endpoint"]), {"bootstrapToken": token})
    goal["JoinConfiguration"].setdefault("timeouts", {}).setdefault(
        "discovery", f"{host.wanted.timeouts.api:.0f}s"
    )
    systemd.enable(edits, "kubelet")
    with program.draft(host, documents.text(goal)) as config:
        program.run(host, "config", "validate", config)
        if was != "absent":
            host.record.put(stage="join", under_way={"node_name": own})
            edits.do("former membership", "stale", None, lambda: reset.run(host, ["ca.crt"]))
        # The stage permits a reset, so it is set only when kubeadm has found the host to be free.
        edits.warnings += program.run(host, "join", "phase", "preflight", config)
        host.record.put(stage="join", under_way={"node_name": own})
        edits.do(f"node {own}", None, "joined", lambda: program.run(host, "join", config))
    host.record.put(stage=None, under_way=None)
