"""Download the real programs from conda-forge and the apt mirror into a cache, without installing any."""

from __future__ import annotations

import platform
import shutil
from pathlib import Path

from estate_lab import PrintLine
from estate_lab.downloads import build_cached, install_from_conda, unpack_debian_packages
from estate_lab.hosts.image import cache_dir

VERSION = "1.34.3"
_CONDA_PACKAGES = (
    *(f"kubernetes-{part}=={VERSION}" for part in ("server", "node", "client")),
    "kubernetes-helm==4.2.0",
    "coredns==1.8.4",
)
_DEBIAN_PACKAGES = "busybox-static containerd containernetworking-plugins etcd-client etcd-server runc"
_HOST_PROGRAMS = "busybox containerd containerd-shim-runc-v2 ctr helm kubeadm kubectl kubelet runc"
_POD_PROGRAMS = "coredns etcd etcdctl kube-apiserver kube-controller-manager kube-proxy kube-scheduler"


def ensure_downloaded(print_line: PrintLine) -> Path:
    """Download the programs once. In the returned folder, ``bin`` has all, and ``host`` is a node's layer."""

    def build(build_dir: Path) -> None:
        print_line(
            f"Downloading Kubernetes {VERSION} to {cache_dir()}, which takes a minute the first time ..."
        )
        work_dir = build_dir / "work"
        host_bin = build_dir / "host/usr/bin"
        for folder in (work_dir, host_bin, build_dir / "bin", build_dir / "host/opt/cni"):
            folder.mkdir(parents=True)
        unpack_debian_packages(_DEBIAN_PACKAGES.split(), work_dir)
        install_from_conda(_CONDA_PACKAGES, work_dir)
        bin_folders = ("conda/bin", "debian/usr/bin", "debian/usr/sbin", "debian/bin")
        file_by_name = {file.name: file for folder in bin_folders for file in (work_dir / folder).glob("*")}
        for name in f"{_HOST_PROGRAMS} {_POD_PROGRAMS}".split():
            (build_dir / "bin" / name).hardlink_to(file_by_name[name].resolve())
        for name in _HOST_PROGRAMS.split():
            (host_bin / name).hardlink_to(build_dir / "bin" / name)
        (work_dir / "debian/usr/lib/cni").rename(build_dir / "host/opt/cni/bin")
        shutil.rmtree(work_dir)

    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    return build_cached(
        "k8s-programs", (suite, _CONDA_PACKAGES, _DEBIAN_PACKAGES, _HOST_PROGRAMS, _POD_PROGRAMS), build
    )
