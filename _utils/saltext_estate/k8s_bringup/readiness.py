"""The last check of a run: the node, its pods, and every rollout that has not been seen to finish."""

from __future__ import annotations

from ..core import kube
from ..core.edits import Edits
from ..core.waiting import Deadline
from . import cluster, manifests, pods, rollouts
from .helm import objects
from .host import Host

_COREDNS = "Deployment kube-system/coredns"
_KUBE_PROXY = "DaemonSet kube-system/kube-proxy"
_WOULD_WAIT = "Would wait for the node and its pods."


class _Rollouts:
    """
    The workloads of kubeadm, the manifests and the Helm releases.

    A generation is recorded once it has rolled out, so one that failed or was cut short is judged again.
    """

    def __init__(self, host: Host, api: kube.Kube) -> None:
        self._api = api
        self._is_duplex = host.wanted.system_mode != "simplex"
        self._labels = {_COREDNS, _KUBE_PROXY, *(item.label for item in manifests.load(host))}
        self._releases = {
            f"{release.namespace}/{name}" for name, release in host.wanted.helm.releases.items()
        }
        self._recorded = host.workloads.get("rolled_out", [])
        self.finished: list[str] = []
        self.waiting_for_nodes: list[str] = []

    def faults(self) -> list[str]:
        self.finished = []
        self.waiting_for_nodes = []
        nodes = self._api.items("/api/v1/nodes")
        faults = []
        for workload in rollouts.workloads(self._api):
            label = kube.label(workload)
            generation = f"{workload['metadata']['uid']}/{workload['metadata']['generation']}"
            if label not in self._labels and objects.release_of(workload) not in self._releases:
                continue
            if generation in self._recorded:
                self.finished.append(generation)
                continue
            progress = rollouts.progress(self._api, workload, nodes)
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
    if edits.test and cluster.is_to_come(host):
        return _WOULD_WAIT
    node = cluster.declared(host)["node_name"]
    selectors = pods.selectors(host)
    with host.api() as api:
        changed = _Rollouts(host, api)

        def faults() -> list[str]:
            return list(dict.fromkeys([*changed.faults(), *pods.faults(api, node, selectors)]))

        if edits.test:
            edits.warnings += host.patiently(faults)
            return _WOULD_WAIT if edits.warnings else f"{node} and its pods are Ready."
        pods.wait_until_none(faults, Deadline(host.wanted.pods_wait_time))
    host.workloads.put(rolled_out=sorted(changed.finished))
    waiting = [f"Waiting for a node that has not joined: {reason}" for reason in changed.waiting_for_nodes]
    return "\n".join([f"{node} and its pods are Ready.", *waiting])
