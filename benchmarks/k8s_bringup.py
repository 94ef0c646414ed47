"""Compares a first bring-up with plain kubeadm, and an unchanged rerun with the first run."""

from __future__ import annotations

import json
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.measure import column_medians, elapsed_seconds, report
from estate_lab.k8s.workloads import CALICO_MANIFEST
from estate_lab.systems import k8s_bringup as k8s_lab
from saltext_estate.core.errors import TransientError
from saltext_estate.core.waiting import Deadline, retry_until

_ROUNDS = 3
_KUBEADM_CONFIG_PATH = "/etc/kubernetes/kubeadm.yaml"
# A label value of each pod that must be ready before a bring-up counts as finished.
_REQUIRED_POD_LABELS = {
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kube-proxy",
    "calico-node",
    "kube-dns",
}


@contextmanager
def _fresh_controller(folder: Path) -> Iterator[k8s_lab.Cluster]:
    """Yield a lab with one new host. Its images are preloaded: that would take both sides equally long."""
    with k8s_lab.running(folder, lambda line: None, names=[k8s_lab.CONTROLLER]) as cluster:
        cluster.controller.run(
            "sh", "-ec", 'for f in /srv/images/*.tar; do ctr -n k8s.io i import "$f"; done'
        )
        cluster.declare(docker_images_archive_source=None, helm=None)
        yield cluster


def _apply_formula(cluster: k8s_lab.Cluster, expect_changes: bool) -> None:
    result = cluster.site.run("salt", k8s_lab.CONTROLLER, "state.apply", "k8s_bringup")
    if result.returncode or ("(changed=" in result.stdout) != expect_changes:
        raise RuntimeError(result.stdout)


def _bring_up_with_kubeadm(cluster: k8s_lab.Cluster, kubeadm_config: str) -> None:
    """Run the baseline: ``kubeadm init``, the same CNI manifest, and a wait for the same pods."""

    def require_pods_ready() -> None:
        pods = json.loads(cluster.kubectl("get", "pods", "--namespace=kube-system", "--output=json"))["items"]
        ready_labels = {
            label
            for pod in pods
            for condition in pod["status"].get("conditions", ())
            if (condition["type"], condition["status"]) == ("Ready", "True")
            for label in pod["metadata"]["labels"].values()
        }
        not_ready = _REQUIRED_POD_LABELS - ready_labels
        if not_ready:
            raise TransientError(f"These pods are not ready: {', '.join(sorted(not_ready))}.")

    cluster.controller.write(_KUBEADM_CONFIG_PATH, kubeadm_config)
    cluster.controller.write("/root/calico.yaml", CALICO_MANIFEST)
    cluster.controller.run("sysctl", "net.ipv4.ip_forward=1")
    cluster.controller.run("kubeadm", "init", f"--config={_KUBEADM_CONFIG_PATH}", timeout=600)
    cluster.kubectl("apply", "--filename=/root/calico.yaml")
    retry_until(Deadline(300), require_pods_ready, longest_pause=0.5)


def _measure_round(folder: Path) -> tuple[float, float, float]:
    """Return the seconds of a first run, of an unchanged rerun, and of the baseline on another host."""
    with _fresh_controller(folder / "pack") as cluster:
        apply = partial(_apply_formula, cluster)
        first_run = elapsed_seconds(lambda: apply(expect_changes=True))
        rerun = statistics.median(elapsed_seconds(lambda: apply(expect_changes=False)) for _ in range(3))
        kubeadm_config = cluster.controller.path(_KUBEADM_CONFIG_PATH).read_text()
    with _fresh_controller(folder / "baseline") as cluster:
        baseline = elapsed_seconds(lambda: _bring_up_with_kubeadm(cluster, kubeadm_config))
    return first_run, rerun, baseline


def run(folder: Path) -> None:
    """Report the medians of several rounds, each on new hosts."""
    rounds = [_measure_round(folder / str(number)) for number in range(_ROUNDS)]
    first_run, rerun, baseline = column_medians(rounds)
    figures = f"{first_run:.1f} s against {baseline:.1f} s: {first_run / baseline:.2f}x"
    is_met = first_run <= 1.3 * baseline
    report("First bring-up, against kubeadm init and its pods", figures, "at most 1.3x", is_met)
    figures = f"{rerun:.1f} s against {first_run:.1f} s: {rerun / first_run:.0%}"
    report("Unchanged rerun, against the first run", figures, "at most 15%", rerun <= 0.15 * first_run)
