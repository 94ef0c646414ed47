"""The last check of a run: the node, its pods, and every rollout that has not been seen to finish."""

from __future__ import annotations

import logging

from saltext_estate.core.net import kube
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.waiting import Deadline
from saltext_estate.k8s_bringup.addons import manifests
from saltext_estate.k8s_bringup.addons.helm import release_objects
from saltext_estate.k8s_bringup.host.context import Host

from . import control_plane, pod_status, rollouts
from .scheduling import COREDNS

log = logging.getLogger(__name__)

_KUBE_PROXY = "DaemonSet kube-system/kube-proxy"
_WOULD_WAIT_COMMENT = "Would wait for the node and its pods."


class _RolloutTracker:
    """
    Track the rollouts of the workloads from kubeadm, the manifests and the Helm releases.

    A generation is recorded only once it has rolled out, so a failed or interrupted one is checked again.
    """

    def __init__(self, host: Host, api: kube.KubeClient) -> None:
        self._api = api
        self._is_duplex = host.config.system_mode != "simplex"
        self._managed_names = {
            COREDNS,
            _KUBE_PROXY,
            *(item.display_name for item in manifests.load_objects(host)),
        }
        self._managed_releases = {
            f"{release.namespace}/{name}" for name, release in host.config.helm.releases.items()
        }
        self._recorded_generations = host.workload_record.get("rolled_out", [])
        self.finished_generations: list[str] = []  # each as UID/GENERATION
        self.pods_waiting_for_nodes: list[str] = []

    def find_faults(self) -> list[str]:
        """Return what keeps the rollouts from being finished, and refresh the two public lists."""
        self.finished_generations = []
        self.pods_waiting_for_nodes = []
        nodes = self._api.list_objects("/api/v1/nodes")
        faults = []
        for workload in rollouts.list_workloads(self._api):
            name = kube.display_name(workload)
            uid = workload["metadata"]["uid"]
            generation = f"{uid}/{workload['metadata']['generation']}"
            release = release_objects.owning_release(workload)
            if name not in self._managed_names and release not in self._managed_releases:
                continue
            if generation in self._recorded_generations:
                self.finished_generations.append(generation)
                continue
            progress = rollouts.read_progress(self._api, workload, nodes)
            faults += progress.faults
            earlier_generations = [entry for entry in self._recorded_generations if entry.startswith(uid)]
            is_down = bool(earlier_generations) and not progress.scheduled  # it ran before this change
            # Workers join only after this step, and duplex has a CoreDNS pod for the second controller.
            may_wait = workload["kind"] != "DaemonSet" and not (progress.outdated or is_down)
            awaits_controller = name == COREDNS and self._is_duplex
            if progress.unscheduled and (awaits_controller or (may_wait and len(nodes) == 1)):
                self.pods_waiting_for_nodes += progress.unscheduled
            else:
                faults += [*progress.unscheduled, *progress.outdated]
            is_fully_checked = not progress.unreachable and (awaits_controller or not progress.unscheduled)
            self.finished_generations += [generation] if is_fully_checked else earlier_generations
        return faults


def check(host: Host, recorder: Recorder) -> str:
    """Wait until the node, its pods and the rollouts are ready. A dry run only warns of what is not."""
    if recorder.dry_run and control_plane.will_be_created(host):
        return _WOULD_WAIT_COMMENT
    node = control_plane.declared_identity(host)["node_name"]
    selectors = pod_status.required_selectors(host)
    log.debug("Checking node %s, the rollouts and %d pod selectors", node, len(selectors))
    with host.connect_api() as api:
        tracker = _RolloutTracker(host, api)

        def list_faults() -> list[str]:
            faults = [*tracker.find_faults(), *pod_status.find_faults(api, node, selectors)]
            return list(dict.fromkeys(faults))

        if recorder.dry_run:
            recorder.warnings += host.retry_transient(list_faults)
            return _WOULD_WAIT_COMMENT if recorder.warnings else f"{node} and its pods are Ready."
        pod_status.wait_until_no_faults(list_faults, Deadline(host.config.pods_wait_time))
    host.workload_record.put(rolled_out=sorted(tracker.finished_generations))
    waiting = [
        f"Waiting for a node that has not joined: {reason}" for reason in tracker.pods_waiting_for_nodes
    ]
    return "\n".join([f"{node} and its pods are Ready.", *waiting])
