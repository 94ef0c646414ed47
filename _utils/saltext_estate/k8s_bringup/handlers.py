"""
The minion's side of ``salt-run k8s_bringup.run``: a handler for each request to ``k8s_bringup.duty``.

The handlers' names and the keys of their arguments and responses go over the wire. ``goal`` is a digest of
the host's pillar, and ``cluster`` is the controller's ``join_tokens.describe_cluster``.
"""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from saltext_estate.core import hashing
from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.plan import edits
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.runtime import rpc
from saltext_estate.core.runtime.rpc import Arguments, Response
from saltext_estate.core.runtime.sealing import SealedReceiver
from saltext_estate.core.waiting import Deadline

from . import pillar, steps
from .cluster import join_tokens, pod_status, scheduling
from .config import extra_args, kubelet_labels
from .host.context import Host
from .kubeadm import join, version_skew

log = logging.getLogger(__name__)


def handle(host: Host, name: str, arguments: Arguments) -> Response:
    """Run the named handler. It fails if the host's pillar has changed since the runner surveyed it."""
    if name not in _HANDLERS:
        raise InputError(f"duty: need one of {', '.join(_HANDLERS)}.")
    log.debug("Handling the runner's request %s", name)
    if arguments.get("cluster") and not pillar.applies(host.pillar):  # a worker needs no pillar of its own
        host = dataclasses.replace(host, pillar={**host.pillar, pillar.KEY: {"role": "worker"}})

    def run() -> Response:
        digest = _pillar_digest(host)
        if arguments.get("goal", digest) != digest:
            raise EstateError("This host's pillar has changed since the run began. Run again.")
        return _HANDLERS[name](host, arguments)

    return rpc.run_handler(run)


def _pillar_digest(host: Host) -> str:
    """Return a digest of the host's ``k8s_bringup`` pillar, without the runner's settings."""
    section = dict(pillar.require_key(host.pillar)[pillar.KEY] or {})
    settings = {key: value for key, value in section.items() if key != "run"}
    return hashing.sha256_of_json(settings, sort_keys=False)


def _run_all_steps(host: Host, test: bool) -> dict[str, Any]:
    """Run every step, and return the changes by step. An error carries the changes made before it."""
    changes: dict[str, Any] = {}
    for name in steps.names_for(host):
        try:
            outcome = steps.run(host, name, test)
        except EstateError as error:
            error_class = InputError if name == "checked" else EstateError
            changes_so_far = {**changes, name: error.changes} if error.changes else changes
            raise error_class(str(error), changes=changes_so_far) from error
        if outcome["changes"]:
            changes[name] = outcome["changes"]
    return changes


def _survey(host: Host, arguments: Arguments) -> Response:
    """Report what a run would change. The controller is asked first, and the workers get its ``cluster``."""
    response = {"goal": _pillar_digest(host), "steps": steps.names_for(host)}
    cluster = arguments.get("cluster")
    if response["steps"] != ["checked"] and host.is_worker != bool(cluster):
        needed_role = "worker" if cluster else "controller"
        actual_role = "controller" if cluster else "worker"
        raise InputError(
            f"pillar {pillar.KEY}:role: the run needs a {needed_role}, and this host is a {actual_role}."
        )
    if cluster:
        return response | _survey_worker(host, cluster)
    changes: dict[str, Any] = {}
    try:
        changes = _run_all_steps(host, True)
        cluster = join_tokens.describe_cluster(host)
    except InputError:
        raise
    except EstateError as error:  # such as an API server that is down, which the real steps may repair
        if arguments.get("test") and host.is_api_ready():  # the cluster itself refuses, so a plan must fail
            raise
        log_failure(error)
        repair = describe_change(str(error), "brought up")
        return response | {"changes": {**changes, **error.changes, "state": repair}}
    if not changes and not host.is_unlocked:
        faults = steps.run(host, "pods_ready", True)["warnings"]
        if faults:
            changes = {"pods_ready": describe_change(faults, "Ready")}
    return response | {"changes": changes, "cluster": cluster}


def _survey_worker(host: Host, cluster: Arguments) -> Response:
    changes = _run_all_steps(host, True)
    name = join.node_name(host)
    declared_labels = _worker_labels(host)
    membership = join.membership(host, cluster)
    log.debug("Membership of node %s: %s", name, membership)
    if membership != "member":
        version_skew.check_worker(cluster)
        changes[f"node {name}"] = describe_change("stale" if membership == "stale" else None, "joined")
    elif cluster["nodes"][name]:  # the reason why it is not Ready
        changes[f"node {name}"] = describe_change(cluster["nodes"][name], "Ready")
    current_labels = cluster["labels"][name] if membership == "member" else kubelet_labels.NEW_NODE
    label_changes = kubelet_labels.differences(current_labels, declared_labels)
    if label_changes:
        changes[f"labels of {name}"] = label_changes
    return {"changes": changes, "node": name}


def _worker_labels(host: Host) -> kubelet_labels.Labels:
    return extra_args.declared_node_labels(host.config.kubeadm_config, "JoinConfiguration")


def _run_step(host: Host, arguments: Arguments) -> Response:
    return dict(steps.run(host, arguments["name"], False))


def _describe_cluster(host: Host, arguments: Arguments) -> Response:
    return {"cluster": join_tokens.describe_cluster(host)}


def _prepare_worker(host: Host, arguments: Arguments) -> Response:
    """
    Run a worker's steps. If it still has to join, also return a public key for its token.

    A killed join counts as finished if the node is registered and its kubelet has a certificate.
    """
    is_member = join.membership(host, arguments["cluster"]) == "member"
    if not is_member:
        version_skew.check_worker(arguments["cluster"])
    response: Response = {
        "changes": _run_all_steps(host, False),
        "node": join.node_name(host),
        "labels": _worker_labels(host),
    }
    if is_member:
        host.record.put(stage=None, under_way=None)
        return response
    return response | {"public_key": SealedReceiver(host.opts["cachedir"]).new_public_key()}


def _issue_tokens(host: Host, arguments: Arguments) -> Response:
    return join_tokens.issue(host, arguments["public_keys"], arguments["seconds"])


def _join(host: Host, arguments: Arguments) -> Response:
    sealed_token = arguments["sealed"][host.opts["id"]]
    run_join = partial(join.run, host, cluster=arguments["cluster"], sealed_token=sealed_token)
    with steps.lock_host(host):
        return dict(edits.converge(run_join, False))


def _revoke_tokens(host: Host, arguments: Arguments) -> Response:
    join_tokens.revoke(host, arguments["ids"])
    return {}


def _label_nodes(host: Host, arguments: Arguments) -> Response:
    """Label each node, with a response for each, so that one failure does not hide the others' changes."""

    def label_node(name: str, declared: kubelet_labels.Labels) -> Response:
        changes = scheduling.label_node(host, name, declared, False)
        return {"changes": {f"labels of {name}": changes} if changes else {}}

    return {
        "nodes": {
            name: rpc.run_handler(partial(label_node, name, declared))
            for name, declared in arguments["labels"].items()
        }
    }


def _await_nodes(host: Host, arguments: Arguments) -> Response:
    """Wait for the nodes to be Ready, and return the reason for each that is not."""
    deadline = Deadline(host.config.pods_wait_time)
    faults = {}
    with host.connect_api() as api:
        for name in arguments["nodes"]:
            try:
                pod_status.wait_until_ready(api, name, [], deadline)
            except EstateError as error:
                log_failure(error)
                faults[name] = " ".join(str(error).splitlines())
    return {"faults": faults}


_HANDLERS: dict[str, Callable[[Host, Arguments], Response]] = {
    "survey": _survey,
    "step": _run_step,
    "describe": _describe_cluster,
    "prepare": _prepare_worker,
    "invite": _issue_tokens,
    "join": _join,
    "revoke": _revoke_tokens,
    "label_nodes": _label_nodes,
    "await_nodes": _await_nodes,
}
