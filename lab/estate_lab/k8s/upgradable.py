"""A host layer for a cluster's whole life: an older Kubernetes, packages of the newer one, and more."""

from __future__ import annotations

import platform
import shutil
from pathlib import Path

from estate_lab import PrintLine
from estate_lab.downloads import build_cached, install_from_conda
from estate_lab.hosts import image
from saltext_estate.core.host import commands, file_io

from . import images, programs

OLD_VERSION = "1.33.4"
ETCD_TAG = "3.5.16-0"
PACKAGES = dict.fromkeys(("kubeadm", "kubelet", "kubectl"), f"{programs.VERSION}-1")

_OLD_TAGS = images.Tags(f"v{OLD_VERSION}", ETCD_TAG, "v1.12.0", "3.10")
_CONDA_PACKAGES = tuple(f"kubernetes-{part}=={OLD_VERSION}" for part in ("server", "node", "client"))
_ETCD_SUITE = "trixie"  # the first Debian with etcdutl
_BALANCER_PACKAGES = ("haproxy", "keepalived")


def _unpack_packages(download_dir: Path, target: Path) -> None:
    for package in download_dir.glob("*.deb"):
        commands.run(["dpkg-deb", "-x", package, target], 300)


def _download_etcd(work_dir: Path, suite: str) -> Path:
    """Return the folder of etcd's programs. apt works on lists of its own, so the machine's stay."""
    (work_dir / "lists/partial").mkdir(parents=True)
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    sources = work_dir / "sources.list"
    sources.write_text(f"deb [signed-by={keyring}] {image.find_mirror(suite)} {_ETCD_SUITE} main\n")
    settings = {
        "Dir::Etc::SourceList": sources,
        "Dir::Etc::SourceParts": "-",
        "Dir::State::Lists": work_dir / "lists",
        "Dir::Cache": work_dir,
        "APT::Sandbox::User": "root",
    }
    apt = ["env", f"--chdir={work_dir}", "apt-get", *(f"-o{key}={value}" for key, value in settings.items())]
    commands.run([*apt, "update"], 900)
    commands.run([*apt, "download", "etcd-server", "etcd-client"], 900)
    _unpack_packages(work_dir, work_dir / "files")
    return work_dir / "files/usr/bin"


def _add_balancer(layer: Path, work_dir: Path, host_root: Path) -> None:
    """Add haproxy and keepalived, with the libraries that the hosts lack."""
    (work_dir / "partial").mkdir(parents=True)
    options = [f"-oDir::State::status={host_root}/var/lib/dpkg/status", f"-oDir::Cache::archives={work_dir}"]
    options += [
        "-oDir::Cache::pkgcache=",
        "-oDebug::NoLocking=1",
        "--download-only",
        "--no-install-recommends",
    ]
    commands.run(["apt-get", *options, "--yes", "install", *_BALANCER_PACKAGES], 900)
    _unpack_packages(work_dir, work_dir / "files")
    lib_dir = layer / f"usr/lib/{platform.machine()}-linux-gnu"
    for folder in (lib_dir, layer / "usr/sbin"):
        folder.mkdir(parents=True)
    for name in _BALANCER_PACKAGES:
        shutil.copy(work_dir / "files/usr/sbin" / name, layer / "usr/sbin")
    for library in (work_dir / "files").glob(f"**/{lib_dir.name}/*.so*"):
        shutil.copy(library, lib_dir, follow_symlinks=False)


def _add_repository(layer: Path, work_dir: Path, bin_dir: Path) -> None:
    """Add an apt repository on the host's own disk, with a package for each of the newer programs."""
    repository = layer / "srv/packages"
    repository.mkdir(parents=True)
    index = []
    for name, version in PACKAGES.items():
        control = (
            f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: lab\nDescription: {name}\n"
        )
        for folder in ("DEBIAN", "usr/bin"):
            (work_dir / name / folder).mkdir(parents=True)
        (work_dir / name / "DEBIAN/control").write_text(control)
        (work_dir / name / "usr/bin" / name).hardlink_to(bin_dir / name)
        commands.run(["chmod", "-R", "u=rwX,go=rX", work_dir / name])
        package = repository / f"{name}.deb"
        commands.run(["dpkg-deb", "-Znone", "--build", work_dir / name, package], 300)
        checksum = file_io.sha256_of_file(package)
        index.append(
            f"{control}Filename: ./{package.name}\nSize: {package.stat().st_size}\nSHA256: {checksum}\n"
        )
    (repository / "Packages").write_text("\n".join(index))
    (layer / "etc/apt/sources.list.d").mkdir(parents=True)
    (layer / "etc/apt/sources.list.d/kubernetes.list").write_text("deb [trusted=yes] file:/srv/packages ./\n")


def ensure_built(print_line: PrintLine) -> Path:
    """Build the layer once. It also has etcd 3.5 with ``etcdutl``, haproxy and keepalived."""
    new_bin_dir = programs.ensure_downloaded(print_line) / "bin"
    host_root = image.ensure_built(print_line)
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]

    def build(layer: Path) -> None:
        print_line(f"Downloading Kubernetes {OLD_VERSION}, etcd, haproxy and keepalived ...")
        work_dir = layer / "work"
        etcd_bin_dir = _download_etcd(work_dir / "etcd", suite)
        install_from_conda(_CONDA_PACKAGES, work_dir)
        folders = (new_bin_dir, work_dir / "conda/bin", etcd_bin_dir)  # the last one that has a program wins
        file_by_name = {file.name: file for folder in folders for file in folder.iterdir()}
        for folder in (work_dir / "bin", layer / "usr/bin"):
            folder.mkdir(parents=True)
        for name, file in file_by_name.items():
            (work_dir / "bin" / name).hardlink_to(file.resolve())
        for name in (*PACKAGES, "etcdutl"):
            (layer / "usr/bin" / name).hardlink_to(work_dir / "bin" / name)
        images.write_archives(layer / "srv/images", work_dir / "bin", host_root, _OLD_TAGS)
        _add_balancer(layer, work_dir / "balancer", host_root)
        _add_repository(layer, work_dir / "repository", new_bin_dir)
        shutil.rmtree(work_dir)

    return build_cached("k8s-upgradable", (new_bin_dir, host_root, _OLD_TAGS, _BALANCER_PACKAGES), build)
