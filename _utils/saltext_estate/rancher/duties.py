"""What the managing minion and the nodes do when ``salt-run rancher.provision`` asks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ..core import edits, node_labels, pillars
from ..core.duties import Answer, Given, answer
from ..core.errors import EstateError, InputError
from ..core.findings import suggestion
from ..core.sealed import Mailbox, seal
from . import clusters, joining, kubeconfig, nodes, pillar, tokens
from .manager import Manager


def do(manager: Manager, duty: str, given: Given) -> Answer:
    if duty not in _DUTIES:
        raise InputError(f"name: need one of {', '.join(_DUTIES)}.")
    return answer(partial(_DUTIES[duty], manager, given))


def _describe(manager: Manager, given: Given) -> Answer:
    """With a dry run of each cluster, so that what Rancher would refuse is known before any VM is made."""
    wanted = pillar.load(manager.pillar, manager.resolve)
    present = {name: one for name, one in wanted.clusters.items() if one.ensure == "present"}
    for name in given["clusters"]:
        if name not in present:
            hint = suggestion(name, present)
            raise InputError(f"clusters: pillar has no {name} that is to be present.{hint}")
    found = {}
    for name in given["clusters"] or present:
        foreseen = edits.converge(partial(clusters.present, manager, name), test=True)
        one = present[name]
        listed = {node.minion or own: own for own, node in one.nodes.items()}
        found[name] = {
            "changes": foreseen["changes"],
            "nodes": listed,
            "kind": one.kind,
            "kubeconfig": bool(one.kubeconfig),
            "install_docker": one.install_docker,
            "restricted_labels": any(node_labels.restricted(node.labels) for node in one.nodes.values()),
        }
    has_vms = "proxmox_vm" in pillars.whole(manager.pillar)
    return {"clusters": found, "has_vms": has_vms, "timeouts": wanted.timeouts.model_dump()}


def _converge(
    step: Callable[[Manager, Given, edits.Edits], str | None],
) -> Callable[[Manager, Given], Answer]:
    return lambda manager, given: dict(edits.converge(partial(step, manager, given), given["test"]))


def _standing(manager: Manager, given: Given) -> Answer:
    """``facts`` are by the node's name."""
    server, name = manager.server, given["cluster"]
    found = clusters.find(server, name)
    known, wanted = nodes.members(server, found) if found else {}, manager.declared(name).nodes

    def judge(node: str, facts: Given) -> Answer:
        if nodes.must_join(node, wanted[node], found, known, facts):
            if not manager.declared(name).install_docker:
                joining.must_have_docker(facts)
            return {"join": True, "changes": {"node": {"old": None, "new": ", ".join(wanted[node].roles)}}}
        nodes.mark(server, node, wanted[node], known[node], dry := edits.Edits(test=True))
        return {"join": False, "changes": dry.changes}

    return {"nodes": {node: answer(partial(judge, node, facts)) for node, facts in given["facts"].items()}}


def _invite(manager: Manager, given: Given) -> Answer:
    """``keys`` are by the node's name."""
    server, wanted = manager.server, manager.declared(given["cluster"]).nodes
    secret = tokens.invitation(manager, clusters.need(server, given["cluster"]))
    return {
        "invitations": {
            wanted[name].minion or name: {
                "name": name,
                "node": nodes.registration(wanted[name]),
                "sealed": seal(key, secret, joining.PURPOSE),
            }
            for name, key in given["keys"].items()
        }
    }


def _confirm(manager: Manager, given: Given) -> Answer:
    server, name = manager.server, given["cluster"]
    found, wanted = clusters.need(server, name), manager.declared(name).nodes
    missing, known = nodes.await_members(server, found, given["nodes"]), nodes.members(server, found)

    def settle(node: str) -> Answer:
        if node in missing or node not in known:
            raise EstateError(nodes.late(server))
        nodes.mark(server, node, wanted[node], known[node], edits.Edits(test=False))
        return {}

    return {"nodes": {node: answer(partial(settle, node)) for node in given["nodes"]}}


def _labels(manager: Manager, given: Given) -> Answer:
    """Set each node's restricted labels, and answer by the node's name."""
    server = manager.server
    name = given["cluster"]
    cluster = clusters.find(server, name) if given["test"] else clusters.need(server, name)
    answers = {}
    for node, wanted in manager.declared(name).nodes.items():
        step = partial(nodes.set_restricted_labels, server, cluster, node, wanted)
        answers[node] = answer(partial(edits.converge, step, given["test"]))
    return {"nodes": answers}


def _join(manager: Manager, given: Given) -> Answer:
    own = given["invitations"][manager.opts["id"]]
    secret = Mailbox(manager.opts["cachedir"]).open(own["sealed"], joining.PURPOSE)
    joining.Node(manager.opts).join(secret, own["name"], own["node"])
    return {}


_DUTIES: dict[str, Callable[[Manager, Given], Answer]] = {
    "describe": _describe,
    "cluster": _converge(lambda manager, given, made: clusters.present(manager, given["cluster"], made)),
    "absent": _converge(lambda manager, given, made: clusters.absent(manager, given["cluster"], made)),
    "standing": _standing,
    "invite": _invite,
    "confirm": _confirm,
    "active": _converge(
        lambda manager, given, made: clusters.active(manager, given["cluster"], made, given["is_moving"])
    ),
    "labels": _labels,
    "kubeconfig": _converge(
        lambda manager, given, made: kubeconfig.managed(manager, given["cluster"], None, made)
    ),
    # A node's, which need no pillar.
    "facts": lambda manager, given: {"facts": joining.Node(manager.opts).facts(given["kind"])},
    "key": lambda manager, given: {"key": Mailbox(manager.opts["cachedir"]).new_key()},
    "join": _join,
}
