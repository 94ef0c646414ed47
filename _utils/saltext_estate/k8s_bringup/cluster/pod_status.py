"""Wait for a node and its pods, and explain why a pod or a node is not Ready."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.errors import DeadlineError, EstateError, TransientError
from saltext_estate.core.net import kube
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.k8s_bringup.addons import manifests
from saltext_estate.k8s_bringup.config import Selector
from saltext_estate.k8s_bringup.host.context import Host

_CONTROL_PLANE_LABELS = [
    f"component=kube-{name}" for name in ("apiserver", "controller-manager", "scheduler")
]
# These are waited for if a manifest has pods with them.
_ADDON_LABELS = ("k8s-app=calico-node", "k8s-app=calico-kube-controllers", "app=multus", "app=sriov-cni")
# One Ready pod is enough: in duplex, the second stays Pending until the other controller has joined.
_COREDNS_SELECTOR = Selector(selector="k8s-app=kube-dns")
_SELECTORS_BY_KUBEADM_PHASE = {
    "addon/kube-proxy": Selector(selector="k8s-app=kube-proxy"),
    "addon/coredns": _COREDNS_SELECTOR,
}

Pod = Mapping[str, Any]


def qualified_name(pod: Pod) -> str:
    """Return a pod's ``NAMESPACE/NAME``."""
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def is_finished(pod: Pod) -> bool:
    """Return whether a pod has succeeded or is being deleted, and so need not be Ready."""
    return "deletionTimestamp" in pod["metadata"] or pod["status"].get("phase") == "Succeeded"


def not_ready_reason(pod: Pod) -> str:
    """Return why a pod is not Ready, or an empty string if it is."""
    if kube.get_condition(pod, "Ready").get("status") == "True":
        return ""
    status = pod["status"]
    scheduled = kube.get_condition(pod, "PodScheduled")
    if scheduled.get("status") == "False":
        return _format_reason(scheduled)
    if status.get("reason"):
        return _format_reason(status)
    reasons = []
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        reason = _container_not_ready_reason(container)
        if reason:
            reasons.append(f"container {container['name']}: {reason}")
    return "; ".join(reasons) or str(status.get("phase", "Pending"))


def _container_not_ready_reason(status: Mapping[str, Any]) -> str:
    states: dict[str, dict[str, Any]] = status.get("state") or {"waiting": {}}
    state_name, state = next(iter(states.items()))
    if status.get("ready") or state.get("reason") == "Completed":
        return ""
    if state_name == "running":
        return "running, but not ready"
    # A terminated container's message is its own output, which may hold secrets.
    return _format_reason({"reason": state_name, **state}, with_message=state_name == "waiting")


def _format_reason(state: Mapping[str, Any], with_message: bool = True) -> str:
    """Return a state's reason, followed by its message or else by its exit code."""
    detail = state.get("message") if with_message else f"exit code {state.get('exitCode')}"
    return f"{state.get('reason')} ({detail})" if detail else str(state.get("reason"))


def node_not_ready_reason(node: Mapping[str, Any] | None) -> str:
    """Return why a node is not Ready, or an empty string if it is."""
    if node is None:
        return "not registered"
    ready = kube.get_condition(node, "Ready")
    if ready.get("status") == "True":
        return ""
    return _format_reason(ready) if ready else "no status yet"


def required_selectors(host: Host) -> list[Selector]:
    """Return the selectors of the pods that a run waits for: kubeadm's, known add-ons and pillar's own."""
    skipped_phases = host.config.kubeadm_config.get("InitConfiguration", {}).get("skipPhases") or ()
    selectors = [Selector(selector=label) for label in _CONTROL_PLANE_LABELS]
    for phase, selector in _SELECTORS_BY_KUBEADM_PHASE.items():
        if phase not in skipped_phases and "addon" not in skipped_phases:
            selectors.append(selector)
    for content, default_namespace in manifests.load_objects(host):
        labels = get_nested(content, "spec", "template", "metadata", "labels")
        if content["kind"] in ("DaemonSet", "Deployment") and isinstance(labels, dict):
            namespace = content["metadata"].get("namespace") or default_namespace or "kube-system"
            pod_labels = {f"{key}={value}" for key, value in labels.items()}
            selectors += [
                Selector(selector=label, namespace=namespace)
                for label in _ADDON_LABELS
                if label in pod_labels
            ]
    return list(dict.fromkeys([*selectors, *host.config.pod_selectors]))


def _is_bound_to_other_node(pod: Pod, node: str) -> bool:
    """Return whether this is a static or DaemonSet pod of another node."""
    if not {"DaemonSet", "Node"} & {owner["kind"] for owner in pod["metadata"].get("ownerReferences", ())}:
        return False
    return (node_name(pod) or node) != node


def node_name(pod: Pod) -> str:
    """Return the name of a pod's node. Until a DaemonSet's pod is scheduled, only its affinity names it."""
    terms_path = "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"
    terms = get_nested(pod, *terms_path.split(".")) or ()
    targets = (name for term in terms for field in term.get("matchFields", ()) for name in field["values"])
    return str(pod["spec"].get("nodeName") or next(targets, ""))


def find_faults(api: kube.KubeClient, node: str, selectors: Iterable[Selector]) -> list[str]:
    """Return a line for the node and for each selected pod that is not Ready, or for an empty selection."""
    node_reason = node_not_ready_reason(api.get(f"/api/v1/nodes/{node}"))
    faults = [f"node {node}: {node_reason}"] if node_reason else []
    for selector in selectors:
        path = f"/api/v1/namespaces/{selector.namespace}/pods"
        pods = [
            pod for pod in api.list_objects(path, label_selector=selector.selector) if not is_finished(pod)
        ]
        # A worker that is down must not fail the controller's run.
        pods = [pod for pod in pods if not _is_bound_to_other_node(pod, node)] or pods
        pods = [pod for pod in pods if pod["status"].get("phase") != "Failed"] or pods  # evicted and replaced
        unready = [f"pod {name}: {reason}" for name, reason in not_ready_reasons(pods).items()]
        if not pods:
            faults.append(f"no pod in {selector.namespace} matches {selector.selector}")
        elif selector != _COREDNS_SELECTOR or len(unready) == len(pods):
            faults += unready
    return faults


def wait_until_ready(api: kube.KubeClient, node: str, selectors: list[Selector], deadline: Deadline) -> None:
    """Wait until the node and the selected pods are Ready, or raise with the reason for each."""
    wait_until_no_faults(lambda: find_faults(api, node, selectors), deadline)


def wait_until_no_faults(list_faults: Callable[[], list[str]], deadline: Deadline) -> None:
    """Call ``list_faults`` until it returns none. At the deadline, raise with the last ones."""

    def check() -> None:
        faults = list_faults()
        if faults:
            raise TransientError("\n".join(faults))

    try:
        retry_until(deadline, check, longest_pause=0.5)
    except DeadlineError as error:
        raise EstateError(f"Not ready after {deadline.seconds:g} s:\n{error}") from error


def not_ready_reasons(pods: Iterable[Pod]) -> dict[str, str]:
    """Return why each unfinished pod is not Ready, by ``NAMESPACE/NAME``. Ready pods are left out."""
    reasons = {qualified_name(pod): not_ready_reason(pod) for pod in pods if not is_finished(pod)}
    return {name: reason for name, reason in reasons.items() if reason}
