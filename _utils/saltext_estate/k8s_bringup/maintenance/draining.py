"""Take a node out of service and back. Annotations let a later run, on any controller, finish the work."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from saltext_estate.core.errors import EstateError
from saltext_estate.core.net import kube, node_drain
from saltext_estate.core.waiting import Deadline
from saltext_estate.k8s_bringup.cluster import nodes
from saltext_estate.k8s_bringup.host.context import Host

_OPERATION = "saltext-estate/operation"  # "upgrade" or "removal", until that has ended
_CORDONED = "saltext-estate/cordoned"  # set unless somebody else had cordoned the node


def read_operation(node: kube.KubeObject) -> str | None:
    """Return the unfinished operation on a node."""
    operation: str | None = node["metadata"].get("annotations", {}).get(_OPERATION)
    return operation


def set_operation(host: Host, api: kube.KubeClient, name: str, operation: str | None) -> None:
    """Mark the start of an operation, or with None its end."""
    patch = {"metadata": {"annotations": {_OPERATION: operation}}}
    host.retry_transient(partial(api.patch, nodes.path_of(name), patch))


def check_drainable(host: Host, api: kube.KubeClient, name: str) -> list[str]:
    """Raise EstateError if a drain would lose a pod for good. Return a warning if a budget blocks it now."""
    problem = host.retry_transient(partial(node_drain.describe_unevictable, api, name))
    if problem:
        raise EstateError(problem)
    budgets = host.retry_transient(partial(node_drain.describe_blocking_budgets, api, name))
    return [f"The drain of {name} may time out. {budgets}"] if budgets else []


def drain(host: Host, api: kube.KubeClient, name: str) -> None:
    """Cordon the node and evict its pods. If that fails, it is uncordoned."""
    check_drainable(host, api, name)
    node = host.retry_transient(partial(api.request, "GET", nodes.path_of(name)))
    if not node["spec"].get("unschedulable"):
        patch = {"metadata": {"annotations": {_CORDONED: "true"}}, "spec": {"unschedulable": True}}
        host.retry_transient(partial(api.patch, nodes.path_of(name), patch))
    try:
        node_drain.evict_pods(api, name, Deadline(host.config.timeouts.drain))
    except EstateError:
        with suppress(EstateError):  # the annotation has the next run try again
            uncordon(host, api, name)
        raise


def uncordon(host: Host, api: kube.KubeClient, name: str) -> None:
    """Let pods onto the node again, if the pack had cordoned it."""
    node = host.retry_transient(partial(api.request, "GET", nodes.path_of(name)))
    if _CORDONED in node["metadata"].get("annotations", {}):
        patch = {"metadata": {"annotations": {_CORDONED: None}}, "spec": {"unschedulable": None}}
        host.retry_transient(partial(api.patch, nodes.path_of(name), patch))
