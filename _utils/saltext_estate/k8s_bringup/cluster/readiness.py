"""The last check of a run: the node, its pods, and every rollout that has not been seen to finish."""

from __future__ import annotations

from saltext_estate.core.net import kube
from saltext_estate.core.plan.edits import Edits
from saltext_estate.core.waiting import Deadline
from saltext_estate.k8s_bringup.addons import manifests
from saltext_estate.k8s_bringup.addons.helm import release_objects
from saltext_estate.k8s_bringup.host.context import Host

from . import control_plane, pod_status, rollouts

_COREDNS = "Deployment kube-system/coredns"
_KUBE_PROXY = "DaemonSet kube-system/kube-proxy"
_WOULD_WAIT = "Would wait for the node and its pods."


class _Rollouts:
    """
    The workloads of kubeadm, the manifests and the Helm releases.

    A generation is recorded once it has rolled out, so one that failed or was cut short is judged again.
    """

    def __init__(self, host: Host, api: kube.KubeClient) -> None:
        self._api = api
        self._is_duplex = host.config.system_mode != "simplex"
        self._labels = {_COREDNS, _KUBE_PROXY, *(item.label for item in manifests.load_objects(host))}
        self._releases = {
            f"{release.namespace}/{name}" for name, release in host.config.helm.releases.items()
        }
        self._recorded = host.workload_record.get("rolled_out", [])
        self.finished: list[str] = []
        self.waiting_for_nodes: list[str] = []

    def faults(self) -> list[str]:
        self.finished = []
        self.waiting_for_nodes = []
        nodes = self._api.list_objects("/api/v1/nodes")
        faults = []
        for workload in rollouts.list_workloads(self._api):
            label = kube.display_name(workload)
            generation = f"{workload['metadata']['uid']}/{workload['metadata']['generation']}"
            if label not in self._labels and release_objects.owning_release(workload) not in self._releases:
                continue
            if generation in self._recorded:
                self.finished.append(generation)
                continue
            progress = rollouts.read_progress(self._api, workload, nodes)
            faults += progress.faults
            earlier = [entry for entry in self._recorded if entry.startswith(workload["metadata"]["uid"])]
            is_down = bool(earlier) and not progress.scheduled  # it ran before this change
            # Workers join only after this step, and duplex has a CoreDNS for a controller yet to come.
            may_wait = workload["kind"] != "DaemonSet" and not (progress.outdated or is_down)
            awaits_controller = label == _COREDNS and self._is_duplex
            if progress.unscheduled and (awaits_controller or (may_wait and len(nodes) == 1)):
                self.waiting_for_nodes += progress.unscheduled
            else:
                faults += [*progress.unscheduled, *progress.outdated]
            is_judged = not progress.unreachable and (awaits_controller or not progress.unscheduled)
            self.finished += [generation] if is_judged else earlier
        return faults


def check(host: Host, edits: Edits) -> str:
    if edits.test and control_plane.will_be_created(host):
        return _WOULD_WAIT
    node = control_plane.declared_identity(host)["node_name"]
    selectors = pod_status.required_selectors(host)
    with host.connect_api() as api:
        changed = _Rollouts(host, api)

        def faults() -> list[str]:
            return list(dict.fromkeys([*changed.faults(), *pod_status.find_faults(api, node, selectors)]))

        if edits.test:
            edits.warnings += host.retry_transient(faults)
            return _WOULD_WAIT if edits.warnings else f"{node} and its pods are Ready."
        pod_status.wait_until_no_faults(faults, Deadline(host.config.pods_wait_time))
    host.workload_record.put(rolled_out=sorted(changed.finished))
    waiting = [f"Waiting for a node that has not joined: {reason}" for reason in changed.waiting_for_nodes]
    return "\n".join([f"{node} and its pods are Ready.", *waiting])
