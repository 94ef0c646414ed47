"""The real programs, unpacked once from conda-forge and from this machine's apt mirror. None is installed."""

from __future__ import annotations

import platform
import shutil
from collections.abc import Callable
from pathlib import Path

from estate_lab.downloads import build_cached, install_from_conda
from estate_lab.hosts.image import cache_dir
from saltext_estate.core.host import commands

VERSION = "1.34.3"
_CONDA = (
    *(f"kubernetes-{part}=={VERSION}" for part in ("server", "node", "client")),
    "kubernetes-helm==4.2.0",
    "coredns==1.8.4",
)
_DEBIAN = "busybox-static containerd containernetworking-plugins etcd-client etcd-server runc"
_ON_HOSTS = "busybox containerd containerd-shim-runc-v2 ctr helm kubeadm kubectl kubelet runc"
_IN_PODS = "coredns etcd etcdctl kube-apiserver kube-controller-manager kube-proxy kube-scheduler"


def _from_debian(work: Path) -> None:
    commands.run(["env", f"--chdir={work}", "apt-get", "download", *_DEBIAN.split()], 900)
    for package in work.glob("*.deb"):
        commands.run(["dpkg-deb", "-x", package, work / "debian"], 300)


def ensure_downloaded(say: Callable[[str], None]) -> Path:
    """``bin`` holds every program, and ``host`` is a layer with those that a node has."""

    def build(draft: Path) -> None:
        say(f"Downloading Kubernetes {VERSION} to {cache_dir()}, which takes a minute the first time ...")
        work, on_host = draft / "work", draft / "host/usr/bin"
        for folder in (work, on_host, draft / "bin", draft / "host/opt/cni"):
            folder.mkdir(parents=True)
        _from_debian(work)
        install_from_conda(_CONDA, work)
        places = ("conda/bin", "debian/usr/bin", "debian/usr/sbin", "debian/bin")
        found = {file.name: file for place in places for file in (work / place).glob("*")}
        for name in f"{_ON_HOSTS} {_IN_PODS}".split():
            (draft / "bin" / name).hardlink_to(found[name].resolve())
        for name in _ON_HOSTS.split():
            (on_host / name).hardlink_to(draft / "bin" / name)
        (work / "debian/usr/lib/cni").rename(draft / "host/opt/cni/bin")
        shutil.rmtree(work)

    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    return build_cached("k8s-programs", (suite, _CONDA, _DEBIAN, _ON_HOSTS, _IN_PODS), build)
