"""A first bring-up beside bare kubeadm, and a replay beside the first run."""

from __future__ import annotations

import json
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measure import report
from estate_lab.k8s.workloads import CALICO_MANIFEST
from estate_lab.systems import k8s_bringup as lab
from saltext_estate.core.waiting import Deadline, retry

_ROUNDS = 3
_CONFIG = "/etc/kubernetes/kubeadm.yaml"
_PODS = {
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kube-proxy",
    "calico-node",
    "kube-dns",
}


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


@contextmanager
def _prepared(folder: Path) -> Iterator[lab.Cluster]:
    """With its images loaded, which takes both sides the same time."""
    with lab.running(folder, lambda line: None, names=[lab.CONTROLLER]) as cluster:
        cluster.controller.run(
            "sh", "-ec", 'for f in /srv/images/*.tar; do ctr -n k8s.io i import "$f"; done'
        )
        cluster.declare(docker_images_archive_source=None, helm=None)
        yield cluster


def _apply(cluster: lab.Cluster, changes: bool) -> None:
    done = cluster.site.run("salt", lab.CONTROLLER, "state.apply", "k8s_bringup")
    if done.returncode or ("(changed=" in done.stdout) != changes:
        raise RuntimeError(done.stdout)


def _bare(cluster: lab.Cluster, config: str) -> None:
    def ready() -> None:
        pods = json.loads(cluster.kubectl("get", "pods", "--namespace=kube-system", "--output=json"))["items"]
        labels = {
            label
            for pod in pods
            for one in pod["status"].get("conditions", ())
            if (one["type"], one["status"]) == ("Ready", "True")
            for label in pod["metadata"]["labels"].values()
        }
        if not labels >= _PODS:
            raise TimeoutError(_PODS - labels)

    cluster.controller.write(_CONFIG, config)
    cluster.controller.write("/root/calico.yaml", CALICO_MANIFEST)
    cluster.controller.run("sysctl", "net.ipv4.ip_forward=1")
    cluster.controller.run("kubeadm", "init", f"--config={_CONFIG}", timeout=600)
    cluster.kubectl("apply", "--filename=/root/calico.yaml")
    retry(ready, TimeoutError, Deadline(300), longest_pause=0.5)


def _round(folder: Path) -> tuple[float, float, float]:
    with _prepared(folder / "ours") as cluster:
        first = _seconds(lambda: _apply(cluster, True))
        replay = statistics.median(_seconds(lambda: _apply(cluster, False)) for _ in range(3))
        config = cluster.controller.path(_CONFIG).read_text()
    with _prepared(folder / "bare") as cluster:
        return first, replay, _seconds(lambda: _bare(cluster, config))


def run(folder: Path) -> None:
    rounds = [_round(folder / str(number)) for number in range(_ROUNDS)]
    first, replay, bare = (statistics.median(column) for column in zip(*rounds, strict=True))
    figures = f"{first:.1f} s against {bare:.1f} s: {first / bare:.2f}x"
    report("First bring-up, against kubeadm init and its pods", figures, "at most 1.3x", first <= 1.3 * bare)
    figures = f"{replay:.1f} s against {first:.1f} s: {replay / first:.0%}"
    report("Unchanged replay, against the first run", figures, "at most 15%", replay <= 0.15 * first)
