"""What a minion does when ``salt-run k8s_bringup.run`` asks."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

from saltext_estate.core import hashing
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.output.results import describe_change
from saltext_estate.core.plan import edits
from saltext_estate.core.runtime import rpc
from saltext_estate.core.runtime.rpc import Arguments, Response
from saltext_estate.core.runtime.sealing import SealedReceiver
from saltext_estate.core.waiting import Deadline
from saltext_estate.k8s_bringup.host.context import Host

from . import pillar, steps
from .cluster import join_tokens, pod_status, scheduling
from .config import extra_args, kubelet_labels
from .kubeadm import join, version_skew


def handle(host: Host, duty: str, given: Arguments) -> Response:
    if duty not in _DUTIES:
        raise InputError(f"duty: need one of {', '.join(_DUTIES)}.")
    if given.get("cluster") and not pillar.applies(host.pillar):  # a worker needs no pillar of its own
        host = dataclasses.replace(host, pillar={**host.pillar, pillar.KEY: {"role": "worker"}})

    def work() -> Response:
        goal = _goal(host)
        if given.get("goal", goal) != goal:
            raise EstateError("This host's pillar has changed since the run began. Run again.")
        return _DUTIES[duty](host, given)

    return rpc.run_handler(work)


def _goal(host: Host) -> str:
    own = {
        key: value
        for key, value in dict(pillar.require_key(host.pillar)[pillar.KEY] or {}).items()
        if key != "run"
    }
    return hashing.sha256_of_json(own, sort_keys=False)


def _all_steps(host: Host, test: bool) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name in steps.names_for(host):
        try:
            done = steps.run(host, name, test)
        except EstateError as err:
            kind = InputError if name == "checked" else EstateError
            raise kind(str(err), changes={**found, name: err.changes} if err.changes else found) from None
        if done["changes"]:
            found[name] = done["changes"]
    return found


def _survey(host: Host, given: Arguments) -> Response:
    """The controller is asked first, and the workers get its ``cluster``."""
    answer = {"goal": _goal(host), "steps": steps.names_for(host)}
    described = given.get("cluster")
    if answer["steps"] != ["checked"] and host.is_worker != bool(described):
        need, has = ("worker", "controller") if described else ("controller", "worker")
        raise InputError(f"pillar {pillar.KEY}:role: the run needs a {need}, and this host is a {has}.")
    if described:
        return answer | _survey_worker(host, described)
    changes: dict[str, Any] = {}
    try:
        changes = _all_steps(host, True)
        described = join_tokens.describe_cluster(host)
    except InputError:
        raise
    except EstateError as err:  # an API server that is down, say, which the steps may well mend
        if given.get("test") and host.is_api_ready():  # the cluster itself refuses, so a plan must fail
            raise
        return answer | {
            "changes": {**changes, **err.changes, "state": describe_change(str(err), "brought up")}
        }
    if not changes and not host.is_unlocked and (faults := steps.run(host, "pods_ready", True)["warnings"]):
        changes = {"pods_ready": describe_change(faults, "Ready")}
    return answer | {"changes": changes, "cluster": described}


def _survey_worker(host: Host, described: Arguments) -> Response:
    changes, name = _all_steps(host, True), join.node_name(host)
    declared = _labels(host)
    if (standing := join.membership(host, described)) != "member":
        version_skew.check_worker(described)
        changes[f"node {name}"] = describe_change("stale" if standing == "stale" else None, "joined")
    elif reason := described["nodes"][name]:
        changes[f"node {name}"] = describe_change(reason, "Ready")
    current = described["labels"][name] if standing == "member" else kubelet_labels.NEW_NODE
    label_changes = kubelet_labels.differences(current, declared)
    if label_changes:
        changes[f"labels of {name}"] = label_changes
    return {"changes": changes, "node": name}


def _labels(host: Host) -> kubelet_labels.Labels:
    return extra_args.declared_node_labels(host.config.kubeadm_config, "JoinConfiguration")


def _prepare(host: Host, given: Arguments) -> Response:
    """A killed join that got as far as registering is finished, if its kubelet has its certificate."""
    is_member = join.membership(host, given["cluster"]) == "member"
    if not is_member:
        version_skew.check_worker(given["cluster"])
    answer: Response = {
        "changes": _all_steps(host, False),
        "node": join.node_name(host),
        "labels": _labels(host),
    }
    if is_member:
        host.record.put(stage=None, under_way=None)
    return (
        answer
        if is_member
        else answer | {"public_key": SealedReceiver(host.opts["cachedir"]).new_public_key()}
    )


def _join(host: Host, given: Arguments) -> Response:
    sealed = given["sealed"][host.opts["id"]]
    with steps.lock_host(host):
        return dict(edits.converge(lambda made: join.run(host, made, given["cluster"], sealed), False))


def _revoke(host: Host, given: Arguments) -> Response:
    join_tokens.revoke(host, given["ids"])
    return {}


def _label_nodes(host: Host, given: Arguments) -> Response:
    """Answer for each node, so that one failure does not hide the others' changes."""

    def label(name: str, declared: kubelet_labels.Labels) -> Response:
        changes = scheduling.label_node(host, name, declared, False)
        return {"changes": {f"labels of {name}": changes} if changes else {}}

    return {
        "nodes": {
            name: rpc.run_handler(partial(label, name, declared))
            for name, declared in given["labels"].items()
        }
    }


def _await_nodes(host: Host, given: Arguments) -> Response:
    deadline, faults = Deadline(host.config.pods_wait_time), {}
    with host.connect_api() as api:
        for name in given["nodes"]:
            try:
                pod_status.wait_until_ready(api, name, [], deadline)
            except EstateError as err:
                faults[name] = " ".join(str(err).splitlines())
    return {"faults": faults}


_DUTIES: dict[str, Callable[[Host, Arguments], Response]] = {
    "survey": _survey,
    "step": lambda host, given: dict(steps.run(host, given["name"], False)),
    "describe": lambda host, given: {"cluster": join_tokens.describe_cluster(host)},
    "prepare": _prepare,
    "invite": lambda host, given: join_tokens.issue(host, given["public_keys"], given["seconds"]),
    "join": _join,
    "revoke": _revoke,
    "label_nodes": _label_nodes,
    "await_nodes": _await_nodes,
}
