"""Compares an upgrade of three controllers and a worker with a script, and measures the API's gaps."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measure import elapsed_seconds, report
from estate_lab.k8s import programs, upgradable
from estate_lab.k8s.api_poller import ApiPoller
from estate_lab.k8s.node import KUBEADM_CONFIG
from estate_lab.systems import k8s_controllers as lab
from estate_lab.systems.k8s_bringup import WORKER
from saltext_estate.core.errors import EstateError
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.k8s_bringup.kubeadm import kubeadm_yaml

_TIMEOUT = 1800  # seconds, for one command
_MAX_GAP = 5  # seconds
_VERSION = f"v{programs.VERSION}"
_CONFIG_PATH = "/root/upgrade.yaml"


def _run_runner(cluster: lab.ThreeControllers, function: str, *arguments: str) -> None:
    result = cluster.site.run("salt-run", f"k8s_bringup.{function}", *arguments, timeout=_TIMEOUT)
    if result.returncode:
        raise RuntimeError(result.stdout)


@contextmanager
def _old_cluster(folder: Path) -> Iterator[lab.ThreeControllers]:
    with lab.running(folder, lambda line: None) as cluster:
        _run_runner(cluster, "run")
        yield cluster


def _upgrade_node_by_script(cluster: lab.ThreeControllers, name: str) -> None:
    """Run the commands of kubeadm's guide, and wait until the node is back with the new version."""
    host = cluster.hosts[name]

    def install(*packages: str) -> None:
        pinned = [f"{package}={upgradable.PACKAGES[package]}" for package in packages]
        host.run("apt-get", "install", "--yes", *pinned, timeout=_TIMEOUT)

    def wait_for(*arguments: str) -> None:
        retry_until(Deadline(_TIMEOUT), lambda: cluster.kubectl("wait", *arguments), also_on=(EstateError,))

    command = "apply" if name == lab.CONTROLLERS[0] else "node"
    settings = {"patches": KUBEADM_CONFIG["InitConfiguration"]["patches"], "imagePullPolicy": "Never"}
    if command == "apply":
        settings["kubernetesVersion"] = _VERSION
    host.write(_CONFIG_PATH, kubeadm_yaml.dump({"UpgradeConfiguration": {command: settings}}))
    host.run("apt-get", "update")
    install("kubeadm")
    consent = ["--yes"] if command == "apply" else []
    host.run("kubeadm", "upgrade", command, *consent, f"--config={_CONFIG_PATH}", timeout=_TIMEOUT)
    drain = ["drain", name, "--ignore-daemonsets", "--delete-emptydir-data"]
    cluster.controller.run("kubectl", "--kubeconfig=/etc/kubernetes/admin.conf", *drain, timeout=_TIMEOUT)
    install("kubelet", "kubectl")
    host.run("systemctl", "restart", "kubelet")
    wait_for(f"node/{name}", f"--for=jsonpath={{.status.nodeInfo.kubeletVersion}}={_VERSION}")
    wait_for(f"node/{name}", "--for=condition=Ready")
    if name in lab.CONTROLLERS:
        selectors = ["--selector=tier=control-plane", f"--field-selector=spec.nodeName={name}"]
        wait_for("pods", "--namespace=kube-system", *selectors, "--for=condition=Ready")
    cluster.kubectl("uncordon", name)


def _upgrade_by_script(cluster: lab.ThreeControllers) -> None:
    for name in cluster.names:
        _upgrade_node_by_script(cluster, name)


def _measure_runner(cluster: lab.ThreeControllers, label: str, function: str, *arguments: str) -> float:
    """Report the API's longest gap while a runner works, and return the runner's time."""
    with ApiPoller(cluster.hosts[WORKER], lab.ENDPOINT) as poller:
        seconds = elapsed_seconds(lambda: _run_runner(cluster, function, *arguments))
        gap = poller.longest_gap()
    figures = f"{gap:.1f} s in {seconds:.0f} s"
    report(f"The API's longest gap during {label}", figures, f"under {_MAX_GAP} s", gap < _MAX_GAP)
    return seconds


def run(folder: Path) -> None:
    """Upgrade two new clusters, one with the runner and one with the script. Both are polled."""
    with _old_cluster(folder / "pack") as cluster:
        cluster.declare(kubernetes_version=programs.VERSION, packages=upgradable.PACKAGES)
        upgrade = _measure_runner(cluster, "an upgrade", "upgrade")
        _measure_runner(cluster, "a renewal", "renew_certificates", "force=True")
    with _old_cluster(folder / "baseline") as cluster, ApiPoller(cluster.hosts[WORKER], lab.ENDPOINT):
        baseline = elapsed_seconds(lambda: _upgrade_by_script(cluster))
    figures = f"{upgrade:.0f} s against {baseline:.0f} s: {upgrade / baseline:.2f}x"
    report(
        "Upgrade, against a script of kubeadm and kubectl", figures, "at most 1.2x", upgrade <= 1.2 * baseline
    )
