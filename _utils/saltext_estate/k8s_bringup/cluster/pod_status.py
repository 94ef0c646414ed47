"""Waits for pods, and says why one is not Ready."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.errors import EstateError
from saltext_estate.core.net import kube
from saltext_estate.core.net.http import TransientError
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.k8s_bringup.addons import manifests
from saltext_estate.k8s_bringup.config import Selector
from saltext_estate.k8s_bringup.host.context import Host

_CONTROL_PLANE = [f"component=kube-{name}" for name in ("apiserver", "controller-manager", "scheduler")]
# Waited for if a manifest has such pods.
_ADD_ONS = ("k8s-app=calico-node", "k8s-app=calico-kube-controllers", "app=multus", "app=sriov-cni")
# One is enough: in duplex, the second stays Pending until the other controller has joined.
_DNS = Selector(selector="k8s-app=kube-dns")
_PHASES = {"addon/kube-proxy": Selector(selector="k8s-app=kube-proxy"), "addon/coredns": _DNS}

Pod = Mapping[str, Any]


class _NotYet(Exception):
    pass


def qualified_name(pod: Pod) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def is_finished(pod: Pod) -> bool:
    return "deletionTimestamp" in pod["metadata"] or pod["status"].get("phase") == "Succeeded"


def not_ready_reason(pod: Pod) -> str:
    """Nothing, if it is Ready."""
    if kube.get_condition(pod, "Ready").get("status") == "True":
        return ""
    status = pod["status"]
    if (scheduled := kube.get_condition(pod, "PodScheduled")).get("status") == "False":
        return _said(scheduled)
    if status.get("reason"):
        return _said(status)
    containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    reasons = [f"container {one['name']}: {why}" for one in containers if (why := _why_container(one))]
    return "; ".join(reasons) or str(status.get("phase", "Pending"))


def _why_container(status: Mapping[str, Any]) -> str:
    states: dict[str, dict[str, Any]] = status.get("state") or {"waiting": {}}
    kind, state = next(iter(states.items()))
    if status.get("ready") or state.get("reason") == "Completed":
        return ""
    if kind == "running":
        return "running, but not ready"
    return _said({"reason": kind, **state}, in_full=kind == "waiting")


def _said(state: Mapping[str, Any], in_full: bool = True) -> str:
    """The message of a container that has ended is its own output, which is not ours to pass on."""
    more = state.get("message") if in_full else f"exit code {state.get('exitCode')}"
    return f"{state.get('reason')} ({more})" if more else str(state.get("reason"))


def node_not_ready_reason(node: Mapping[str, Any] | None) -> str:
    if node is None:
        return "not registered"
    ready = kube.get_condition(node, "Ready")
    return "" if ready.get("status") == "True" else _said(ready) if ready else "no status yet"


def required_selectors(host: Host) -> list[Selector]:
    skipped = host.config.kubeadm_config.get("InitConfiguration", {}).get("skipPhases") or ()
    found = [Selector(selector=one) for one in _CONTROL_PLANE]
    for phase, one in _PHASES.items():
        if phase not in skipped and "addon" not in skipped:
            found.append(one)
    for content, namespace in manifests.load_objects(host):
        labels = get_nested(content, "spec", "template", "metadata", "labels")
        if content["kind"] in ("DaemonSet", "Deployment") and isinstance(labels, dict):
            place = content["metadata"].get("namespace") or namespace or "kube-system"
            pairs = {f"{key}={value}" for key, value in labels.items()}
            found += [Selector(selector=one, namespace=place) for one in _ADD_ONS if one in pairs]
    return list(dict.fromkeys([*found, *host.config.pod_selectors]))


def _is_another_nodes(pod: Pod, node: str) -> bool:
    """A worker that is down must not fail the controller's run."""
    if not {"DaemonSet", "Node"} & {owner["kind"] for owner in pod["metadata"].get("ownerReferences", ())}:
        return False
    return (node_name(pod) or node) != node


def node_name(pod: Pod) -> str:
    """Return the name of a pod's node. Until a DaemonSet's pod is scheduled, only its affinity names it."""
    required = "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"
    terms = get_nested(pod, *required.split(".")) or ()
    meant = (name for term in terms for field in term.get("matchFields", ()) for name in field["values"])
    return str(pod["spec"].get("nodeName") or next(meant, ""))


def find_faults(api: kube.KubeClient, node: str, wanted: Iterable[Selector]) -> list[str]:
    reason = node_not_ready_reason(api.get(f"/api/v1/nodes/{node}"))
    found = [f"node {node}: {reason}"] if reason else []
    for one in wanted:
        listed = api.list_objects(f"/api/v1/namespaces/{one.namespace}/pods", label_selector=one.selector)
        pods = [pod for pod in listed if not is_finished(pod)]
        pods = [pod for pod in pods if not _is_another_nodes(pod, node)] or pods
        pods = [pod for pod in pods if pod["status"].get("phase") != "Failed"] or pods  # evicted and replaced
        unready = [
            f"pod {qualified_name(pod)}: {reason}" for pod in pods if (reason := not_ready_reason(pod))
        ]
        if not pods:
            found.append(f"no pod in {one.namespace} matches {one.selector}")
        elif one != _DNS or len(unready) == len(pods):
            found += unready
    return found


def wait_until_ready(api: kube.KubeClient, node: str, wanted: list[Selector], deadline: Deadline) -> None:
    wait_until_no_faults(lambda: find_faults(api, node, wanted), deadline)


def wait_until_no_faults(find_faults: Callable[[], list[str]], deadline: Deadline) -> None:
    def ready() -> None:
        remaining = find_faults()
        if remaining:
            raise _NotYet("\n".join(remaining))

    try:
        retry(ready, (_NotYet, TransientError), deadline, longest_pause=0.5)
    except (_NotYet, TransientError) as err:
        raise EstateError(f"Not ready after {deadline.seconds:g} s:\n{err}") from None


def not_ready_reasons(listed: Iterable[Pod]) -> dict[str, str]:
    """The reason, by each pod's name."""
    return {
        qualified_name(pod): reason
        for pod in listed
        if not is_finished(pod) and (reason := not_ready_reason(pod))
    }
