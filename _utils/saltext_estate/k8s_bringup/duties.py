"""What a minion does when ``salt-run k8s_bringup.run`` asks."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

from ..core import digests, duties, edits
from ..core.duties import Answer, Given
from ..core.errors import EstateError, InputError
from ..core.results import change
from ..core.sealed import Mailbox
from ..core.waiting import Deadline
from . import invitations, labels, pillar, pods, scheduling, steps
from .host import Host
from .kubeadm import arguments, join, skew


def do(host: Host, duty: str, given: Given) -> Answer:
    if duty not in _DUTIES:
        raise InputError(f"duty: need one of {', '.join(_DUTIES)}.")
    if given.get("cluster") and not pillar.applies(host.pillar):  # a worker needs no pillar of its own
        host = dataclasses.replace(host, pillar={**host.pillar, pillar.KEY: {"role": "worker"}})

    def work() -> Answer:
        goal = _goal(host)
        if given.get("goal", goal) != goal:
            raise EstateError("This host's pillar has changed since the run began. Run again.")
        return _DUTIES[duty](host, given)

    return duties.answer(work)


def _goal(host: Host) -> str:
    own = {
        key: value for key, value in dict(pillar.need(host.pillar)[pillar.KEY] or {}).items() if key != "run"
    }
    return digests.of_json(own, sort_keys=False)


def _all_steps(host: Host, test: bool) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name in steps.of(host):
        try:
            done = steps.run(host, name, test)
        except EstateError as err:
            kind = InputError if name == "checked" else EstateError
            raise kind(str(err), changes={**found, name: err.changes} if err.changes else found) from None
        if done["changes"]:
            found[name] = done["changes"]
    return found


def _survey(host: Host, given: Given) -> Answer:
    """The controller is asked first, and the workers get its ``cluster``."""
    answer = {"goal": _goal(host), "steps": steps.of(host)}
    described = given.get("cluster")
    if answer["steps"] != ["checked"] and host.is_worker != bool(described):
        need, has = ("worker", "controller") if described else ("controller", "worker")
        raise InputError(f"pillar {pillar.KEY}:role: the run needs a {need}, and this host is a {has}.")
    if described:
        return answer | _survey_worker(host, described)
    changes: dict[str, Any] = {}
    try:
        changes = _all_steps(host, True)
        described = invitations.describe(host)
    except InputError:
        raise
    except EstateError as err:  # an API server that is down, say, which the steps may well mend
        if given.get("test") and host.api_answers():  # the cluster itself refuses, so a plan must fail
            raise
        return answer | {"changes": {**changes, **err.changes, "state": change(str(err), "brought up")}}
    if not changes and not host.is_unlocked and (faults := steps.run(host, "pods_ready", True)["warnings"]):
        changes = {"pods_ready": change(faults, "Ready")}
    return answer | {"changes": changes, "cluster": described}


def _survey_worker(host: Host, described: Given) -> Answer:
    changes, name = _all_steps(host, True), join.name(host)
    declared = _labels(host)
    if (standing := join.standing(host, described)) != "member":
        skew.check_worker(described)
        changes[f"node {name}"] = change("stale" if standing == "stale" else None, "joined")
    elif reason := described["nodes"][name]:
        changes[f"node {name}"] = change(reason, "Ready")
    current = described["labels"][name] if standing == "member" else labels.NEW_NODE
    label_changes = labels.differences(current, declared)
    if label_changes:
        changes[f"labels of {name}"] = label_changes
    return {"changes": changes, "node": name}


def _labels(host: Host) -> labels.Labels:
    return arguments.node_labels(host.wanted.kubeadm_config, "JoinConfiguration")


def _prepare(host: Host, given: Given) -> Answer:
    """A killed join that got as far as registering is finished, if its kubelet has its certificate."""
    is_member = join.standing(host, given["cluster"]) == "member"
    if not is_member:
        skew.check_worker(given["cluster"])
    answer: Answer = {"changes": _all_steps(host, False), "node": join.name(host), "labels": _labels(host)}
    if is_member:
        host.record.put(stage=None, under_way=None)
    return answer if is_member else answer | {"public_key": Mailbox(host.opts["cachedir"]).new_key()}


def _join(host: Host, given: Given) -> Answer:
    sealed = given["sealed"][host.opts["id"]]
    with steps.alone(host):
        return dict(edits.converge(lambda made: join.run(host, made, given["cluster"], sealed), False))


def _revoke(host: Host, given: Given) -> Answer:
    invitations.revoke(host, given["ids"])
    return {}


def _label_nodes(host: Host, given: Given) -> Answer:
    """Answer for each node, so that one failure does not hide the others' changes."""

    def label(name: str, declared: labels.Labels) -> Answer:
        changes = scheduling.label_node(host, name, declared, False)
        return {"changes": {f"labels of {name}": changes} if changes else {}}

    return {
        "nodes": {
            name: duties.answer(partial(label, name, declared)) for name, declared in given["labels"].items()
        }
    }


def _await_nodes(host: Host, given: Given) -> Answer:
    deadline, faults = Deadline(host.wanted.pods_wait_time), {}
    with host.api() as api:
        for name in given["nodes"]:
            try:
                pods.wait(api, name, [], deadline)
            except EstateError as err:
                faults[name] = " ".join(str(err).splitlines())
    return {"faults": faults}


_DUTIES: dict[str, Callable[[Host, Given], Answer]] = {
    "survey": _survey,
    "step": lambda host, given: dict(steps.run(host, given["name"], False)),
    "describe": lambda host, given: {"cluster": invitations.describe(host)},
    "prepare": _prepare,
    "invite": lambda host, given: invitations.issue(host, given["public_keys"], given["seconds"]),
    "join": _join,
    "revoke": _revoke,
    "label_nodes": _label_nodes,
    "await_nodes": _await_nodes,
}
