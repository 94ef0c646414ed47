"""Judges a workload by the pods of its current template, never by those that it is replacing."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timezone

from ..core import kube
from ..core.documents import at
from . import pods

KINDS = {"DaemonSet": "daemonsets", "Deployment": "deployments", "StatefulSet": "statefulsets"}

_REVISION = "deployment.kubernetes.io/revision"
_HASH = "controller-revision-hash"
# A container without a readiness probe is Ready from its start until the kubelet sees it exit.
_SETTLE_SECONDS = 5


@dataclass
class Progress:
    faults: list[str] = field(default_factory=list)
    unscheduled: list[str] = field(default_factory=list)  # new pods that no node can take
    outdated: list[str] = field(default_factory=list)  # pods of a former template
    unreachable: list[str] = field(default_factory=list)  # nodes that are down, and so were not judged
    scheduled: int = 0  # new pods that have a node


def workloads(api: kube.Kube) -> list[kube.Object]:
    """Return every DaemonSet, Deployment and StatefulSet of the cluster."""
    return [
        {**item, "kind": kind}
        for kind, plural in KINDS.items()
        for item in api.items(f"/apis/apps/v1/{plural}")
    ]


def progress(api: kube.Kube, workload: kube.Object, nodes: Iterable[kube.Object]) -> Progress:
    """Return what keeps a workload's rollout from being finished."""
    result = Progress()
    label = kube.label(workload)
    status = workload.get("status", {})
    current_hash = _current_hash(api, workload)
    if status.get("observedGeneration", 0) < workload["metadata"]["generation"]:
        result.faults.append(f"{label}: its controller has not yet seen the change")
        return result

    is_daemon_set = workload["kind"] == "DaemonSet"
    down = {
        node["metadata"]["name"] for node in nodes if kube.condition(node, "Ready").get("status") == "Unknown"
    }
    present = 0
    for pod in _pods(api, workload):
        node = pods.node_of(pod)
        name = f"pod {pods.name_of(pod)}"
        labels = pod["metadata"].get("labels", {})
        is_current = (
            labels.get("pod-template-hash" if workload["kind"] == "Deployment" else _HASH) == current_hash
        )
        if is_daemon_set and node in down:
            present += 1
            result.unreachable += [] if is_current and not pods.why_not_ready(pod) else [node]
            continue
        if pods.is_over(pod) or pod["status"].get("phase") == "Failed":
            continue
        present += 1
        if not is_current and _replaces_pods(workload):
            result.outdated.append(f"{name}: not yet replaced")
        elif is_current and kube.condition(pod, "PodScheduled").get("status") == "False":
            result.unscheduled.append(f"{name}: {pods.why_not_ready(pod)}")
        elif is_current:
            result.scheduled += 1
            reason = pods.why_not_ready(pod) or ("only just started" if _is_fresh(pod) else "")
            result.faults += [f"{name}: {reason}"] if reason else []

    desired = status.get("desiredNumberScheduled", 0) if is_daemon_set else workload["spec"]["replicas"]
    if present < desired and not result.unscheduled:  # a StatefulSet makes no pod after one that waits
        cause = kube.condition(workload, "ReplicaFailure").get("message")
        result.faults.append(f"{label}: {present} of {desired} pods exist" + (f" ({cause})" if cause else ""))
    return result


def _children(api: kube.Kube, workload: kube.Object, plural: str, owners: set[str]) -> list[kube.Object]:
    base = "/api/v1" if plural == "pods" else "/apis/apps/v1"
    labels = workload["spec"]["selector"].get("matchLabels", {})
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    listed = api.items(
        f"{base}/namespaces/{workload['metadata']['namespace']}/{plural}", label_selector=selector
    )
    return [
        item
        for item in listed
        if any(owner["uid"] in owners for owner in item["metadata"].get("ownerReferences", ()))
    ]


def _pods(api: kube.Kube, workload: kube.Object) -> list[kube.Object]:
    owners = {workload["metadata"]["uid"]}
    if workload["kind"] == "Deployment":
        owners = {item["metadata"]["uid"] for item in _children(api, workload, "replicasets", owners)}
    return _children(api, workload, "pods", owners)


def _current_hash(api: kube.Kube, workload: kube.Object) -> str | None:
    """Return the hash that labels the pods of the newest template."""
    owners = {workload["metadata"]["uid"]}
    if workload["kind"] == "StatefulSet":
        return at(workload, "status", "updateRevision") or None
    if workload["kind"] == "DaemonSet":
        revisions = _children(api, workload, "controllerrevisions", owners)
        newest = max(revisions, key=lambda item: int(item["revision"]), default=None)
        return at(newest, "metadata", "labels", _HASH) or None
    replica_sets = _children(api, workload, "replicasets", owners)
    newest = max(
        replica_sets, key=lambda item: int(at(item, "metadata", "annotations", _REVISION) or 0), default=None
    )
    return at(newest, "metadata", "labels", "pod-template-hash") or None


def _replaces_pods(workload: kube.Object) -> bool:
    """Return false where the workload itself says that former pods are to stay."""
    strategy = workload["spec"].get("updateStrategy", {})
    is_manual = strategy.get("type") == "OnDelete" or at(strategy, "rollingUpdate", "partition")
    return not (is_manual or workload["spec"].get("paused"))


def _is_fresh(pod: kube.Object) -> bool:
    now = datetime.now(timezone.utc)
    for container in pod["status"].get("containerStatuses", ()):
        started = at(container, "state", "running", "startedAt")
        age = now - datetime.fromisoformat(started.replace("Z", "+00:00")) if started else None
        if age is not None and abs(age.total_seconds()) < _SETTLE_SECONDS:
            return True
    return False
