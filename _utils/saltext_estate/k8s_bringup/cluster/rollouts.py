"""Measure a workload's rollout by the pods of its current template, never by those that it replaces."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timezone

from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.net import kube

from . import pod_status

_PLURAL_BY_KIND = {"DaemonSet": "daemonsets", "Deployment": "deployments", "StatefulSet": "statefulsets"}
_REVISION_ANNOTATION = "deployment.kubernetes.io/revision"
_REVISION_HASH_LABEL = "controller-revision-hash"
# A container without a readiness probe is Ready from its start until the kubelet sees it exit.
_SETTLE_SECONDS = 5


@dataclass
class RolloutProgress:
    """What a rollout is still waiting for. ``faults``, ``unscheduled`` and ``outdated`` hold messages."""

    faults: list[str] = field(default_factory=list)
    unscheduled: list[str] = field(default_factory=list)  # new pods that no node can take
    outdated: list[str] = field(default_factory=list)  # pods of a former template
    unreachable: list[str] = field(default_factory=list)  # nodes that are down, and so were not checked
    scheduled: int = 0  # new pods that have a node


def list_workloads(api: kube.KubeClient) -> list[kube.KubeObject]:
    """Return every DaemonSet, Deployment and StatefulSet of the cluster."""
    return [
        {**item, "kind": kind}
        for kind, plural in _PLURAL_BY_KIND.items()
        for item in api.list_objects(f"/apis/apps/v1/{plural}")
    ]


def read_progress(
    api: kube.KubeClient, workload: kube.KubeObject, nodes: Iterable[kube.KubeObject]
) -> RolloutProgress:
    """Return what keeps a workload's rollout from being finished."""
    progress = RolloutProgress()
    workload_name = kube.display_name(workload)
    status = workload.get("status", {})
    current_hash = _current_template_hash(api, workload)
    if status.get("observedGeneration", 0) < workload["metadata"]["generation"]:
        progress.faults.append(f"{workload_name}: its controller has not yet seen the change")
        return progress

    is_daemon_set = workload["kind"] == "DaemonSet"
    hash_label = "pod-template-hash" if workload["kind"] == "Deployment" else _REVISION_HASH_LABEL
    down_nodes = {
        node["metadata"]["name"]
        for node in nodes
        if kube.get_condition(node, "Ready").get("status") == "Unknown"
    }
    pod_count = 0
    for pod in _list_pods(api, workload):
        node = pod_status.node_name(pod)
        pod_name = f"pod {pod_status.qualified_name(pod)}"
        is_current = pod["metadata"].get("labels", {}).get(hash_label) == current_hash
        if is_daemon_set and node in down_nodes:
            pod_count += 1
            if not is_current or pod_status.not_ready_reason(pod):
                progress.unreachable.append(node)
            continue
        if pod_status.is_finished(pod) or pod["status"].get("phase") == "Failed":
            continue
        pod_count += 1
        if not is_current and _replaces_old_pods(workload):
            progress.outdated.append(f"{pod_name}: not yet replaced")
        elif is_current and kube.get_condition(pod, "PodScheduled").get("status") == "False":
            progress.unscheduled.append(f"{pod_name}: {pod_status.not_ready_reason(pod)}")
        elif is_current:
            progress.scheduled += 1
            reason = pod_status.not_ready_reason(pod) or ("only just started" if _just_started(pod) else "")
            if reason:
                progress.faults.append(f"{pod_name}: {reason}")

    desired = status.get("desiredNumberScheduled", 0) if is_daemon_set else workload["spec"]["replicas"]
    if pod_count < desired and not progress.unscheduled:  # a StatefulSet makes no pod after one that waits
        cause = kube.get_condition(workload, "ReplicaFailure").get("message")
        progress.faults.append(
            f"{workload_name}: {pod_count} of {desired} pods exist" + (f" ({cause})" if cause else "")
        )
    return progress


def _list_owned(
    api: kube.KubeClient, workload: kube.KubeObject, plural: str, owner_uids: set[str]
) -> list[kube.KubeObject]:
    """Return the objects of one resource that match the workload's selector and have one of the owners."""
    base = "/api/v1" if plural == "pods" else "/apis/apps/v1"
    labels = workload["spec"]["selector"].get("matchLabels", {})
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    matching = api.list_objects(
        f"{base}/namespaces/{workload['metadata']['namespace']}/{plural}", label_selector=selector
    )
    return [
        item
        for item in matching
        if any(owner["uid"] in owner_uids for owner in item["metadata"].get("ownerReferences", ()))
    ]


def _list_pods(api: kube.KubeClient, workload: kube.KubeObject) -> list[kube.KubeObject]:
    owner_uids = {workload["metadata"]["uid"]}
    if workload["kind"] == "Deployment":
        owner_uids = {
            item["metadata"]["uid"] for item in _list_owned(api, workload, "replicasets", owner_uids)
        }
    return _list_owned(api, workload, "pods", owner_uids)


def _current_template_hash(api: kube.KubeClient, workload: kube.KubeObject) -> str | None:
    """Return the hash that labels the pods of the newest template."""
    owner_uids = {workload["metadata"]["uid"]}
    if workload["kind"] == "StatefulSet":
        return get_nested(workload, "status", "updateRevision") or None
    if workload["kind"] == "DaemonSet":
        revisions = _list_owned(api, workload, "controllerrevisions", owner_uids)
        newest = max(revisions, key=lambda item: int(item["revision"]), default=None)
        return get_nested(newest, "metadata", "labels", _REVISION_HASH_LABEL) or None
    replica_sets = _list_owned(api, workload, "replicasets", owner_uids)
    newest = max(
        replica_sets,
        key=lambda item: int(get_nested(item, "metadata", "annotations", _REVISION_ANNOTATION) or 0),
        default=None,
    )
    return get_nested(newest, "metadata", "labels", "pod-template-hash") or None


def _replaces_old_pods(workload: kube.KubeObject) -> bool:
    """Return False if the workload's own strategy lets the pods of a former template stay."""
    strategy = workload["spec"].get("updateStrategy", {})
    is_manual = strategy.get("type") == "OnDelete" or get_nested(strategy, "rollingUpdate", "partition")
    return not (is_manual or workload["spec"].get("paused"))


def _just_started(pod: kube.KubeObject) -> bool:
    """Return whether a container of the pod has run too briefly to show that it stays up."""
    now = datetime.now(timezone.utc)
    for container in pod["status"].get("containerStatuses", ()):
        started = get_nested(container, "state", "running", "startedAt")
        age = now - datetime.fromisoformat(started.replace("Z", "+00:00")) if started else None
        if age is not None and abs(age.total_seconds()) < _SETTLE_SECONDS:
            return True
    return False
