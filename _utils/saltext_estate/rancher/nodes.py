"""Which nodes Rancher has. Only it can tell, since a node's files outlive its cluster."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from saltext_estate.core.config.diagnostics import did_you_mean
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.net import node_labels
from saltext_estate.core.net.rest_api import ApiError, UnknownOutcomeError
from saltext_estate.core.plan.edits import Edits

from . import clusters
from .client import Late, NotYet, Object, RancherClient, wait
from .clusters import Found
from .config import ROLES, Node
from .join import agent, tokens
from .manager import Manager
from .specs import NAMESPACE

_FIELDS = {"etcd": "etcd", "controlplane": "controlPlane", "worker": "worker"}
_LABELS = {"etcd": "etcd-role", "controlplane": "control-plane-role", "worker": "worker-role"}
_IN_KUBERNETES = ("active", "cordoned", "draining", "drained", "unavailable")
_PLACEHOLDER = "pending"


class Member(NamedTuple):
    roles: list[str]
    machine_id: str | None  # RKE2 and K3s only
    row: Object  # of /v3/nodes, which may lack a machine until Kubernetes runs on it


def members(server: RancherClient, found: Found) -> dict[str, Member]:
    rows = {
        str(row.get("requestedHostname") or row.get("nodeName") or row.get("hostname")): row
        for row in (server.rows("/v3/nodes", clusterId=found.id) if found.id else ())
        if row.get("clusterId") == found.id and not row.get("removed")
    }
    if found.kind == "rke1":
        return {
            name: Member([role for role, key in _FIELDS.items() if row.get(key)], None, row)
            for name, row in rows.items()
        }
    known, path = {}, f"/v1/cluster.x-k8s.io.machines/{NAMESPACE}"
    for machine in server.rows(path, labelSelector=f"cluster.x-k8s.io/cluster-name={found.name}"):
        if machine["spec"]["clusterName"] == found.name and not machine["metadata"].get("deletionTimestamp"):
            labels = {
                key.removeprefix("rke.cattle.io/"): value
                for key, value in machine["metadata"].get("labels", {}).items()
                if key.startswith("rke.cattle.io/")  # the node's own labels are here too
            }
            name = labels.get("node-name") or ((machine.get("status") or {}).get("nodeRef") or {}).get("name")
            roles = [role for role, key in _LABELS.items() if labels.get(key) == "true"]
            known[name or machine["metadata"]["name"]] = Member(
                roles, labels.get("machine-id"), rows.get(str(name), {})
            )
    return known


def list_nodes(manager: Manager, name: str) -> dict[str, Object]:
    return {
        node: {
            "roles": one.roles,
            "state": one.row.get("state", "registering"),
            "message": manager.client.mask(name, one.row.get("transitioningMessage")),
            "address": one.row.get("ipAddress"),
        }
        for node, one in sorted(members(manager.client, clusters.need(manager.client, name)).items())
    }


def must_join(
    name: str, wanted: Node, found: Found | None, known: Mapping[str, Member], facts: Mapping[str, Any]
) -> bool:
    """``facts`` are the node's own. Raises where a registration would harm something."""
    member, own = known.get(name), facts["machine_id"]
    is_ours = bool(found and facts["cluster"] == found.id)
    if member:
        _check_roles(name, wanted, member)
        if member.machine_id and member.machine_id != own:
            raise InputError(
                f"Rancher has another machine named {name}. If it is gone, delete that in Rancher."
            )
        return is_ours and facts["is_unfinished"] and bool(member.machine_id)
    if twin := next((other for other, one in known.items() if own and one.machine_id == own), None):
        raise InputError(
            f"This host has the agent id of the node {twin}. Was its template made after joining?"
        )
    if (own and not is_ours) or (facts["cluster"] and not is_ours):
        raise InputError(
            "This host has been a node of another cluster. Rebuild it, or clean it as Rancher's manual says "
            "and delete estate/rancher in its minion's cache."
        )
    if is_ours and not facts["is_unfinished"] and own:
        raise InputError(f"{name} has been deleted in Rancher. Rebuild the host, or take it out of pillar.")
    return True


def _check_roles(name: str, wanted: Node, member: Member) -> None:
    if set(member.roles) != set(wanted.roles):
        raise InputError(
            f"{name} has the roles {', '.join(member.roles)}, and pillar says {', '.join(wanted.roles)}. "
            "Roles change only by deleting the node in Rancher and rebuilding its host."
        )


def await_members(server: RancherClient, found: Found, names: list[str]) -> list[str]:
    """Those that have not registered in time."""
    missing = list(names)

    def look() -> None:
        missing[:] = sorted(set(names) - set(members(server, found)))
        if missing:
            raise NotYet("")

    with suppress(Late):
        wait(look, server.access.timeouts.join)
    return missing


def _taint(text: str) -> Object:
    pair, _, effect = text.rpartition(":")
    key, _, value = pair.partition("=")
    return {"key": key, "value": value, "effect": effect}


def _marks(wanted: Node, row: Object) -> tuple[dict[str, tuple[Any, str]], Object]:
    """What differs, old and new, and the update. One without the taints would remove them all."""
    labels = row.get("labels") or {}
    taints = {(one["key"], one["effect"]): one for one in row.get("taints") or ()}
    found = {
        f"label {key}": (labels.get(key), new) for key, new in wanted.labels.items() if labels.get(key) != new
    }
    for new in map(_taint, wanted.taints):
        old = taints.get(key := (new["key"], new["effect"]))
        if old is None or old.get("value", "") != new["value"]:
            found[f"taint {':'.join(key)}"] = (old and old.get("value", ""), new["value"])
            taints[key] = new
    return found, {"labels": labels | wanted.labels, "taints": list(taints.values())}


def _put_marks(server: RancherClient, name: str, wanted: Node, path: str) -> None:
    """Rancher answers first, and changes the node later."""
    sent: list[Object] = []

    def attempt() -> None:
        row = server.call("GET", path)
        left, body = _marks(wanted, row)
        if not left:
            return
        # Rancher takes a missing label for an empty one, so a new empty label needs a value first.
        for key, value in wanted.labels.items():
            if not value and key not in (row.get("labels") or {}):
                body["labels"][key] = _PLACEHOLDER
        if body not in sent:
            try:
                server.call("PUT", path, json=body)
            except ApiError as err:
                raise NotYet(str(err)) if err.status == 409 else err from None
            sent.append(body)
        raise NotYet(f"{name} still lacks its {', '.join(left)}.")

    wait(attempt, server.access.timeouts.api, UnknownOutcomeError)


def mark(server: RancherClient, name: str, wanted: Node, member: Member, edits: Edits) -> None:
    """Labels and taints. Until Kubernetes has the node, those of its registration stand."""
    if member.row.get("state") not in _IN_KUBERNETES:
        return
    found, _ = _marks(wanted, member.row)
    if found and not edits.test:
        _put_marks(server, name, wanted, f"/v3/nodes/{member.row['id']}")
    for what, (old, new) in found.items():
        edits.do(what, old, new)


def registration(wanted: Node) -> Object:
    """Return a node's pillar as its agent gets it, without the labels that would stop its kubelet."""
    allowed = {key: value for key, value in wanted.labels.items() if not node_labels.is_restricted(key)}
    return wanted.model_dump() | {"labels": allowed}


def set_restricted_labels(
    server: RancherClient, cluster: Found | None, name: str, wanted: Node, edits: Edits
) -> None:
    """Set the labels that ``registration`` leaves out, waiting until Kubernetes has the node."""
    restricted = node_labels.restricted_labels(wanted.labels)
    if not restricted:
        return
    if cluster and not edits.test:
        mark(server, name, wanted, _await_kubernetes(server, cluster, name), edits)
        return
    member = members(server, cluster).get(name) if cluster else None
    current = (member.row.get("labels") if member else None) or {}
    for key, value in restricted.items():
        if current.get(key) != value:
            edits.do(f"label {key}", current.get(key), value)


def _await_kubernetes(server: RancherClient, cluster: Found, name: str) -> Member:
    """Return the node once Kubernetes has it. Rancher builds nothing while a role is missing."""

    def look() -> Member:
        known = members(server, cluster)
        if name in known and known[name].row.get("state") in _IN_KUBERNETES:
            return known[name]
        missing = set(ROLES).difference(*(member.roles for member in known.values()))
        if missing:
            raise EstateError(
                f"{name} cannot get its labels until a node with the role {' and '.join(sorted(missing))} "
                "has registered. Use salt-run rancher.provision."
            )
        raise NotYet(f"{name} cannot get its labels, as Kubernetes does not have it yet.")

    return wait(look, server.access.timeouts.active)


def declared(manager: Manager, cluster: str, name: str) -> Node:
    if name not in (known := manager.declared(cluster).nodes):
        raise InputError(
            f"pillar rancher:clusters:{cluster}:nodes: there is no {name}.{did_you_mean(name, known)}"
        )
    return known[name]


def ensure_registered(manager: Manager, cluster: str, name: str, edits: Edits) -> None:
    """A state runs on one minion, so it can register only that one."""
    server, wanted = manager.client, declared(manager, cluster, name)
    found = clusters.find(server, cluster) if edits.test else clusters.need(server, cluster)
    known = members(server, found) if found else {}
    if (wanted.minion or name) == manager.opts["id"]:
        own = agent.Node(manager.opts)
        if must_join(name, wanted, found, known, facts := own.facts(manager.declared(cluster).kind)):
            agent.must_have_docker(facts)
            edits.do(
                "node", None, ", ".join(wanted.roles), lambda: _join(manager, own, cluster, name, wanted)
            )
            set_restricted_labels(server, found, name, wanted, edits)
            return
    if name not in known:
        raise EstateError(f"{name} has not registered with {cluster}. Use salt-run rancher.provision.")
    _check_roles(name, wanted, known[name])
    mark(server, name, wanted, known[name], edits)
    if known[name].row.get("state") not in _IN_KUBERNETES:
        set_restricted_labels(server, found, name, wanted, edits)


def _join(manager: Manager, own: agent.Node, cluster: str, name: str, wanted: Node) -> None:
    server = manager.client
    found = clusters.need(server, cluster)
    own.join(tokens.invitation(manager, found), name, registration(wanted))
    if await_members(server, found, [name]):
        raise EstateError(late(server))


def late(server: RancherClient) -> str:
    return (
        f"Its agent was started, but has not registered after {server.access.timeouts.join:g} s. See its log."
    )
