"""The pods and disruption budgets of a built cluster, with the scheduler and the eviction rules."""

from __future__ import annotations

import uuid
from collections import Counter
from collections.abc import Callable, Mapping

from estate_lab.rancher.wire import JsonObject, StatusError, namespaced_name, random_name, timestamp

WORKER_LABEL = "node-role.kubernetes.io/worker"
NODE_BOUND_OWNERS = ("DaemonSet", "Node")  # their pods never move, so a drain leaves them
_START_STEPS = 2
_TERMINATION_STEPS = 2


def is_ready(resource: JsonObject) -> bool:
    """Return whether a node or a pod has the condition Ready."""
    conditions = resource["status"].get("conditions", ())
    return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)


def is_deleting(resource: JsonObject) -> bool:
    """Return whether an object's deletion has begun."""
    return "deletionTimestamp" in resource["metadata"]


def controller_kind(pod: JsonObject) -> str | None:
    """Return the kind of a pod's controller, or None if it has none."""
    return next((owner["kind"] for owner in pod["metadata"].get("ownerReferences", ())), None)


def _set_ready(pod: JsonObject, status: str) -> None:
    pod["status"]["conditions"] = [{"type": "Ready", "status": status}]


def _covers(budget: JsonObject, pod: JsonObject) -> bool:
    return bool(
        pod["metadata"]["namespace"] == budget["metadata"]["namespace"]
        and budget["spec"]["selector"]["matchLabels"].items() <= pod["metadata"].get("labels", {}).items()
    )


class Workloads:
    """``pods`` and ``budgets`` hold Kubernetes objects by ``NAMESPACE/NAME``."""

    def __init__(
        self,
        nodes: Mapping[str, JsonObject],
        is_host_up: Callable[[str], bool],
        schedule: Callable[[Callable[[], object], int], None],
        record_event: Callable[[str, str], None],
    ) -> None:
        self.pods: dict[str, JsonObject] = {}
        self.budgets: dict[str, JsonObject] = {}
        self._nodes = nodes
        self._is_host_up = is_host_up
        self._schedule = schedule
        self._record_event = record_event

    def add_pod(
        self, node_name: str, name: str, namespace: str, labels: Mapping[str, str], owner_kind: str | None
    ) -> None:
        """Add a pod that already runs on a node."""
        metadata: JsonObject = {"name": name, "namespace": namespace}
        if labels:
            metadata["labels"] = dict(labels)
        if owner_kind:
            owner = {"apiVersion": "apps/v1", "kind": owner_kind, "name": name, "uid": str(uuid.uuid4())}
            metadata["ownerReferences"] = [owner | {"controller": True}]
        if owner_kind == "Node":
            metadata["ownerReferences"][0] |= {"apiVersion": "v1", "name": node_name}
            metadata["annotations"] = {"kubernetes.io/config.mirror": uuid.uuid4().hex}
        is_node_ready = is_ready(self._nodes[node_name])
        pod = self._create_pod(metadata)
        pod["spec"]["nodeName"] = node_name
        pod["status"]["phase"] = "Running"
        _set_ready(pod, str(is_node_ready))

    def add_budget(
        self, name: str, namespace: str, match_labels: Mapping[str, str], min_available: int
    ) -> None:
        """Add a PodDisruptionBudget."""
        self.budgets[f"{namespace}/{name}"] = {
            "metadata": {"name": name, "namespace": namespace, "uid": str(uuid.uuid4()), "generation": 1},
            "spec": {"minAvailable": min_available, "selector": {"matchLabels": dict(match_labels)}},
        }

    def pods_on(self, node_name: str) -> list[JsonObject]:
        """Return the pods that are bound to a node."""
        return [pod for pod in self.pods.values() if pod["spec"].get("nodeName") == node_name]

    def budget_status(self, budget: JsonObject) -> JsonObject:
        """Return a budget's ``status``, counted from the pods as they are now."""
        pods = [pod for pod in self.pods.values() if _covers(budget, pod)]
        healthy = sum(is_ready(pod) and not is_deleting(pod) for pod in pods)
        desired = budget["spec"]["minAvailable"]
        return {
            "observedGeneration": 1,
            "expectedPods": len(pods),
            "currentHealthy": healthy,
            "desiredHealthy": desired,
            "disruptionsAllowed": max(healthy - desired, 0),
        }

    def evict(self, pod: JsonObject) -> None:
        """Start to end a pod, or raise the StatusError with which its budget refuses."""
        if pod["status"]["phase"] == "Running" and not is_deleting(pod):
            self._check_budgets(pod)
        self.delete(pod)

    def _check_budgets(self, pod: JsonObject) -> None:
        budgets = [budget for budget in self.budgets.values() if _covers(budget, pod)]
        if not budgets:
            return
        if len(budgets) > 1:
            message = "This pod has more than one PodDisruptionBudget, which the eviction subresource "
            raise StatusError(500, "", message + "does not support.")
        status = self.budget_status(budgets[0])
        # An unready pod uses up no disruption, but may go only while the budget is met.
        if status["currentHealthy"] - is_ready(pod) >= status["desiredHealthy"]:
            return
        cause = (
            f"The disruption budget {budgets[0]['metadata']['name']} needs {status['desiredHealthy']} "
            f"healthy pods and has {status['currentHealthy']} currently"
        )
        raise StatusError(
            429,
            "TooManyRequests",
            "Cannot evict pod as it would violate the pod's disruption budget.",
            {"causes": [{"reason": "DisruptionBudget", "message": cause}]},
        )

    def delete(self, pod: JsonObject) -> None:
        """Start to end a pod, whatever its budget says. Its controller replaces it at once."""
        if is_deleting(pod):
            return
        self._record_event("evicted", pod["metadata"]["name"])
        self._replace(pod)
        pod["metadata"] |= {"deletionTimestamp": timestamp(0.5), "deletionGracePeriodSeconds": 30}
        self._schedule(lambda: self._run_kubelet(pod), _TERMINATION_STEPS)

    def settle(self) -> None:
        """Bring the pods in line with the nodes, after a node has come, gone or changed."""
        for pod in list(self.pods.values()):
            node_name = pod["spec"].get("nodeName")
            if not node_name:
                self._bind(pod)
            elif node_name not in self._nodes:
                del self.pods[namespaced_name(pod)]
                if not is_deleting(pod) and controller_kind(pod) not in NODE_BOUND_OWNERS:
                    self._replace(pod)
            elif not is_ready(self._nodes[node_name]):
                _set_ready(pod, "False")
            elif is_deleting(pod) or not is_ready(pod):
                self._start_later(pod)

    def _create_pod(self, metadata: JsonObject) -> JsonObject:
        pod = {
            "metadata": metadata | {"uid": str(uuid.uuid4()), "creationTimestamp": timestamp()},
            "spec": {"containers": [{"name": "main", "image": "pause"}], "terminationGracePeriodSeconds": 30},
            "status": {"phase": "Pending"},
        }
        self.pods[namespaced_name(pod)] = pod
        return pod

    def _replace(self, pod: JsonObject) -> None:
        """Create a pod's successor. That of a mirror pod has the same name, and takes its place."""
        kind = controller_kind(pod)
        if not kind:
            return
        metadata = dict(pod["metadata"])
        if kind != "Node":
            metadata["name"] = f"{metadata['ownerReferences'][0]['name']}-{random_name(5)}"
        successor = self._create_pod(metadata)
        if kind in NODE_BOUND_OWNERS:
            successor["spec"]["nodeName"] = pod["spec"]["nodeName"]
            self._start_later(successor)
        else:
            self._bind(successor, avoided_node=pod["spec"].get("nodeName"))

    def _bind(self, pod: JsonObject, avoided_node: str | None = None) -> None:
        """Give a pod to the emptiest worker that is ready and schedulable, if there is one."""
        workers = [
            name
            for name, node in self._nodes.items()
            if WORKER_LABEL in node["metadata"]["labels"]
            and is_ready(node)
            and not node["spec"].get("unschedulable")
        ]
        if not workers or is_deleting(pod):
            return
        pod_counts = Counter(other["spec"].get("nodeName") for other in self.pods.values())
        pod["spec"]["nodeName"] = min(workers, key=lambda name: (name == avoided_node, pod_counts[name]))
        self._start_later(pod)

    def _start_later(self, pod: JsonObject) -> None:
        self._schedule(lambda: self._run_kubelet(pod), _START_STEPS)

    def _run_kubelet(self, pod: JsonObject) -> None:
        """Start or end a pod. On a host that is down nothing happens, until ``settle`` tries again."""
        node_name = pod["spec"].get("nodeName")
        if self.pods.get(namespaced_name(pod)) is not pod or (node_name and not self._is_host_up(node_name)):
            return
        if is_deleting(pod):
            del self.pods[namespaced_name(pod)]
        else:
            pod["status"]["phase"] = "Running"
            _set_ready(pod, "True")
