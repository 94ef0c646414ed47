"""Judges a workload by the pods of its current template, never by those that it is replacing."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timezone

from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.net import kube

from . import pod_status

KINDS = {"DaemonSet": "daemonsets", "Deployment": "deployments", "StatefulSet": "statefulsets"}

_REVISION = "deployment.kubernetes.io/revision"
_HASH = "controller-revision-hash"
# A container without a readiness probe is Ready from its start until the kubelet sees it exit.
_SETTLE_SECONDS = 5


@dataclass
class RolloutProgress:
    faults: list[str] = field(default_factory=list)
    unscheduled: list[str] = field(default_factory=list)  # new pods that no node can take
    outdated: list[str] = field(default_factory=list)  # pods of a former template
    unreachable: list[str] = field(default_factory=list)  # nodes that are down, and so were not judged
    scheduled: int = 0  # new pods that have a node


def list_workloads(api: kube.KubeClient) -> list[kube.KubeObject]:
    """Return every DaemonSet, Deployment and StatefulSet of the cluster."""
    return [
        {**item, "kind": kind}
        for kind, plural in KINDS.items()
        for item in api.list_objects(f"/apis/apps/v1/{plural}")
    ]


def read_progress(
    api: kube.KubeClient, workload: kube.KubeObject, nodes: Iterable[kube.KubeObject]
) -> RolloutProgress:
    """Return what keeps a workload's rollout from being finished."""
    result = RolloutProgress()
    label = kube.display_name(workload)
    status = workload.get("status", {})
    current_hash = _current_hash(api, workload)
    if status.get("observedGeneration", 0) < workload["metadata"]["generation"]:
        result.faults.append(f"{label}: its controller has not yet seen the change")
        return result

    is_daemon_set = workload["kind"] == "DaemonSet"
    down = {
        node["metadata"]["name"]
        for node in nodes
        if kube.get_condition(node, "Ready").get("status") == "Unknown"
    }
    present = 0
    for pod in _pods(api, workload):
        node = pod_status.node_name(pod)
        name = f"pod {pod_status.qualified_name(pod)}"
        labels = pod["metadata"].get("labels", {})
        is_current = (
            labels.get("pod-template-hash" if workload["kind"] == "Deployment" else _HASH) == current_hash
        )
        if is_daemon_set and node in down:
            present += 1
            result.unreachable += [] if is_current and not pod_status.not_ready_reason(pod) else [node]
            continue
        if pod_status.is_finished(pod) or pod["status"].get("phase") == "Failed":
            continue
        present += 1
        if not is_current and _replaces_pods(workload):
            result.outdated.append(f"{name}: not yet replaced")
        elif is_current and kube.get_condition(pod, "PodScheduled").get("status") == "False":
            result.unscheduled.append(f"{name}: {pod_status.not_ready_reason(pod)}")
        elif is_current:
            result.scheduled += 1
            reason = pod_status.not_ready_reason(pod) or ("only just started" if _is_fresh(pod) else "")
            result.faults += [f"{name}: {reason}"] if reason else []

    desired = status.get("desiredNumberScheduled", 0) if is_daemon_set else workload["spec"]["replicas"]
    if present < desired and not result.unscheduled:  # a StatefulSet makes no pod after one that waits
        cause = kube.get_condition(workload, "ReplicaFailure").get("message")
        result.faults.append(f"{label}: {present} of {desired} pods exist" + (f" ({cause})" if cause else ""))
    return result


def _children(
    api: kube.KubeClient, workload: kube.KubeObject, plural: str, owners: set[str]
) -> list[kube.KubeObject]:
    base = "/api/v1" if plural == "pods" else "/apis/apps/v1"
    labels = workload["spec"]["selector"].get("matchLabels", {})
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    listed = api.list_objects(
        f"{base}/namespaces/{workload['metadata']['namespace']}/{plural}", label_selector=selector
    )
    return [
        item
        for item in listed
        if any(owner["uid"] in owners for owner in item["metadata"].get("ownerReferences", ()))
    ]


def _pods(api: kube.KubeClient, workload: kube.KubeObject) -> list[kube.KubeObject]:
    owners = {workload["metadata"]["uid"]}
    if workload["kind"] == "Deployment":
        owners = {item["metadata"]["uid"] for item in _children(api, workload, "replicasets", owners)}
    return _children(api, workload, "pods", owners)


def _current_hash(api: kube.KubeClient, workload: kube.KubeObject) -> str | None:
    """Return the hash that labels the pods of the newest template."""
    owners = {workload["metadata"]["uid"]}
    if workload["kind"] == "StatefulSet":
        return get_nested(workload, "status", "updateRevision") or None
    if workload["kind"] == "DaemonSet":
        revisions = _children(api, workload, "controllerrevisions", owners)
        newest = max(revisions, key=lambda item: int(item["revision"]), default=None)
        return get_nested(newest, "metadata", "labels", _HASH) or None
    replica_sets = _children(api, workload, "replicasets", owners)
    newest = max(
        replica_sets,
        key=lambda item: int(get_nested(item, "metadata", "annotations", _REVISION) or 0),
        default=None,
    )
    return get_nested(newest, "metadata", "labels", "pod-template-hash") or None


def _replaces_pods(workload: kube.KubeObject) -> bool:
    """Return false where the workload itself says that former pods are to stay."""
    strategy = workload["spec"].get("updateStrategy", {})
    is_manual = strategy.get("type") == "OnDelete" or get_nested(strategy, "rollingUpdate", "partition")
    return not (is_manual or workload["spec"].get("paused"))


def _is_fresh(pod: kube.KubeObject) -> bool:
    now = datetime.now(timezone.utc)
    for container in pod["status"].get("containerStatuses", ()):
        started = get_nested(container, "state", "running", "startedAt")
        age = now - datetime.fromisoformat(started.replace("Z", "+00:00")) if started else None
        if age is not None and abs(age.total_seconds()) < _SETTLE_SECONDS:
            return True
    return False
