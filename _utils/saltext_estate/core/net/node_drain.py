"""Drains a Kubernetes node as ``kubectl drain --ignore-daemonsets --delete-emptydir-data`` does."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import TransientError
from saltext_estate.core.waiting import Deadline, retry_until

log = logging.getLogger(__name__)

KubeObject = dict[str, Any]


class KubeApi(Protocol):
    """A client for one cluster. It raises TransientError during an outage, and for the status 429."""

    def list_objects(self, path: str, **selectors: str) -> list[KubeObject]:
        """Return all the objects of a collection."""

    def patch(self, path: str, body: Mapping[str, Any]) -> None:
        """Change an object with a JSON merge patch."""

    def evict(self, path: str, eviction: Mapping[str, Any]) -> None:
        """Post an eviction. It is no error if the pod is already gone."""


def is_ready(node: Mapping[str, Any]) -> bool:
    """Return whether a node's condition ``Ready`` is true."""
    conditions = node.get("status", {}).get("conditions") or ()
    return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)


def set_cordon(api: KubeApi, node_name: str, is_cordoned: bool) -> None:
    """Keep new pods off a node, or let them on again."""
    api.patch(f"/api/v1/nodes/{node_name}", {"spec": {"unschedulable": is_cordoned or None}})


def describe_unevictable(api: KubeApi, node_name: str) -> str:
    """Return a message if the node runs a pod that nothing would start again, or an empty string."""
    names = [
        _full_name(pod)
        for pod in _list_pods_to_evict(api, node_name)
        if _is_running(pod) and not _controller_kind(pod)
    ]
    if not names:
        return ""
    return (
        f"{node_name} cannot be drained: no controller would replace the pod {format_names(names)}. "
        "Delete it, or give it one."
    )


def describe_blocking_budgets(api: KubeApi, node_name: str) -> str:
    """Return a sentence that names the budgets which now keep a pod on the node, or an empty string."""
    pods = list(filter(_is_running, _list_pods_to_evict(api, node_name)))
    budgets = api.list_objects("/apis/policy/v1/poddisruptionbudgets") if pods else []
    names = [
        _full_name(budget)
        for budget in budgets
        if not budget.get("status", {}).get("disruptionsAllowed")
        and any(_covers(budget, pod) for pod in pods)
    ]
    return f"The PodDisruptionBudget {format_names(names)} allows no eviction." if names else ""


def evict_pods(api: KubeApi, node_name: str, deadline: Deadline) -> None:
    """Evict the pods of a cordoned node, and wait until they have ended. The error names what kept them."""

    def evict_remaining() -> None:
        pods = _list_pods_to_evict(api, node_name)
        if not pods:
            return
        refusals = [_try_eviction(api, pod) for pod in pods if not pod["metadata"].get("deletionTimestamp")]
        reason = next(filter(None, refusals), "")
        if reason:
            reason = describe_blocking_budgets(api, node_name) or reason
        names = format_names(list(map(_full_name, pods)))
        raise TransientError(
            f"{node_name} was not drained in {deadline.seconds:g} s: it still has {names}. {reason}".rstrip()
        )

    retry_until(deadline, evict_remaining)


def _try_eviction(api: KubeApi, pod: KubeObject) -> str:
    """Return why the server did not evict the pod for now, or an empty string."""
    metadata = pod["metadata"]
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": metadata["name"], "namespace": metadata["namespace"]},
        # A StatefulSet's next pod has the same name, on another node.
        "deleteOptions": {"preconditions": {"uid": metadata["uid"]}},
    }
    try:
        api.evict(f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}/eviction", eviction)
    except TransientError as error:
        log.debug("The pod %s was not evicted", _full_name(pod))
        return str(error)
    return ""


def _list_pods_to_evict(api: KubeApi, node_name: str) -> list[KubeObject]:
    """Leave out what belongs to the node itself: the pods of DaemonSets, and static pods."""
    return [
        pod
        for pod in api.list_objects("/api/v1/pods", field_selector=f"spec.nodeName={node_name}")
        if _controller_kind(pod) not in ("DaemonSet", "Node")
        and "kubernetes.io/config.mirror" not in (pod["metadata"].get("annotations") or {})
    ]


def _is_running(pod: KubeObject) -> bool:
    has_ended = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
    return not has_ended and not pod["metadata"].get("deletionTimestamp")


def _controller_kind(pod: KubeObject) -> str | None:
    owners = pod["metadata"].get("ownerReferences") or ()
    return next((owner["kind"] for owner in owners if owner.get("controller")), None)


def _full_name(kube_object: KubeObject) -> str:
    return "{namespace}/{name}".format_map(kube_object["metadata"])


def _covers(budget: KubeObject, pod: KubeObject) -> bool:
    """Return whether a budget selects a pod. An empty selector takes every pod, and a missing one none."""
    selector = budget["spec"].get("selector")
    if selector is None or budget["metadata"]["namespace"] != pod["metadata"]["namespace"]:
        return False
    labels = pod["metadata"].get("labels") or {}
    has_labels = (selector.get("matchLabels") or {}).items() <= labels.items()
    return has_labels and _matches_expressions(selector.get("matchExpressions") or (), labels)


def _matches_expressions(expressions: Iterable[Mapping[str, Any]], labels: Mapping[str, str]) -> bool:
    for expression in expressions:
        key = expression["key"]
        has_value = labels.get(key) in (expression.get("values") or ())
        outcomes = {"In": has_value, "NotIn": not has_value, "Exists": key in labels}
        if not outcomes.get(expression["operator"], key not in labels):
            return False
    return True
