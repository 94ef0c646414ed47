"""What the managing minion and the nodes do when ``salt-run rancher.provision`` asks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from saltext_estate.core.config.diagnostics import did_you_mean
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.net import node_labels
from saltext_estate.core.plan import edits
from saltext_estate.core.runtime import pillar_loader
from saltext_estate.core.runtime.rpc import Arguments, Response, run_handler
from saltext_estate.core.runtime.sealing import SealedReceiver, seal

from . import clusters, kubeconfig, nodes, pillar
from .join import agent, tokens
from .manager import Manager


def do(manager: Manager, duty: str, given: Arguments) -> Response:
    if duty not in _DUTIES:
        raise InputError(f"name: need one of {', '.join(_DUTIES)}.")
    return run_handler(partial(_DUTIES[duty], manager, given))


def _describe(manager: Manager, given: Arguments) -> Response:
    """With a dry run of each cluster, so that what Rancher would refuse is known before any VM is made."""
    wanted = pillar.load(manager.pillar, manager.resolve)
    present = {name: one for name, one in wanted.clusters.items() if one.ensure == "present"}
    for name in given["clusters"]:
        if name not in present:
            hint = did_you_mean(name, present)
            raise InputError(f"clusters: pillar has no {name} that is to be present.{hint}")
    found = {}
    for name in given["clusters"] or present:
        foreseen = edits.converge(partial(clusters.ensure_present, manager, name), test=True)
        one = present[name]
        listed = {node.minion or own: own for own, node in one.nodes.items()}
        found[name] = {
            "changes": foreseen["changes"],
            "nodes": listed,
            "kind": one.kind,
            "kubeconfig": bool(one.kubeconfig),
            "install_docker": one.install_docker,
            "restricted_labels": any(
                node_labels.restricted_labels(node.labels) for node in one.nodes.values()
            ),
        }
    has_vms = "proxmox_vm" in pillar_loader.require_rendered(manager.pillar)
    return {"clusters": found, "has_vms": has_vms, "timeouts": wanted.timeouts.model_dump()}


def _converge(
    step: Callable[[Manager, Arguments, edits.Edits], str | None],
) -> Callable[[Manager, Arguments], Response]:
    return lambda manager, given: dict(edits.converge(partial(step, manager, given), given["test"]))


def _standing(manager: Manager, given: Arguments) -> Response:
    """``facts`` are by the node's name."""
    server, name = manager.client, given["cluster"]
    found = clusters.find(server, name)
    known, wanted = nodes.members(server, found) if found else {}, manager.declared(name).nodes

    def judge(node: str, facts: Arguments) -> Response:
        if nodes.must_join(node, wanted[node], found, known, facts):
            if not manager.declared(name).install_docker:
                agent.must_have_docker(facts)
            return {"join": True, "changes": {"node": {"old": None, "new": ", ".join(wanted[node].roles)}}}
        nodes.mark(server, node, wanted[node], known[node], dry := edits.Edits(test=True))
        return {"join": False, "changes": dry.changes}

    return {
        "nodes": {node: run_handler(partial(judge, node, facts)) for node, facts in given["facts"].items()}
    }


def _invite(manager: Manager, given: Arguments) -> Response:
    """``keys`` are by the node's name."""
    server, wanted = manager.client, manager.declared(given["cluster"]).nodes
    secret = tokens.invitation(manager, clusters.need(server, given["cluster"]))
    return {
        "invitations": {
            wanted[name].minion or name: {
                "name": name,
                "node": nodes.registration(wanted[name]),
                "sealed": seal(key, secret, agent.PURPOSE),
            }
            for name, key in given["keys"].items()
        }
    }


def _confirm(manager: Manager, given: Arguments) -> Response:
    server, name = manager.client, given["cluster"]
    found, wanted = clusters.need(server, name), manager.declared(name).nodes
    missing, known = nodes.await_members(server, found, given["nodes"]), nodes.members(server, found)

    def settle(node: str) -> Response:
        if node in missing or node not in known:
            raise EstateError(nodes.late(server))
        nodes.mark(server, node, wanted[node], known[node], edits.Edits(test=False))
        return {}

    return {"nodes": {node: run_handler(partial(settle, node)) for node in given["nodes"]}}


def _labels(manager: Manager, given: Arguments) -> Response:
    """Set each node's restricted labels, and answer by the node's name."""
    server = manager.client
    name = given["cluster"]
    cluster = clusters.find(server, name) if given["test"] else clusters.need(server, name)
    answers = {}
    for node, wanted in manager.declared(name).nodes.items():
        step = partial(nodes.set_restricted_labels, server, cluster, node, wanted)
        answers[node] = run_handler(partial(edits.converge, step, given["test"]))
    return {"nodes": answers}


def _join(manager: Manager, given: Arguments) -> Response:
    own = given["invitations"][manager.opts["id"]]
    secret = SealedReceiver(manager.opts["cachedir"]).unseal(own["sealed"], agent.PURPOSE)
    agent.Node(manager.opts).join(secret, own["name"], own["node"])
    return {}


_DUTIES: dict[str, Callable[[Manager, Arguments], Response]] = {
    "describe": _describe,
    "cluster": _converge(
        lambda manager, given, made: clusters.ensure_present(manager, given["cluster"], made)
    ),
    "absent": _converge(lambda manager, given, made: clusters.ensure_absent(manager, given["cluster"], made)),
    "standing": _standing,
    "invite": _invite,
    "confirm": _confirm,
    "active": _converge(
        lambda manager, given, made: clusters.wait_until_active(
            manager, given["cluster"], made, given["is_moving"]
        )
    ),
    "labels": _labels,
    "kubeconfig": _converge(
        lambda manager, given, made: kubeconfig.managed(manager, given["cluster"], None, made)
    ),
    # A node's, which need no pillar.
    "facts": lambda manager, given: {"facts": agent.Node(manager.opts).facts(given["kind"])},
    "key": lambda manager, given: {"key": SealedReceiver(manager.opts["cachedir"]).new_public_key()},
    "join": _join,
}
