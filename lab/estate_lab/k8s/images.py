"""Build one-layer OCI archives of the real programs, under the image names that kubeadm asks for."""

from __future__ import annotations

import hashlib
import io
import json
import platform
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from estate_lab import PrintLine
from estate_lab.downloads import build_cached
from estate_lab.hosts import image

from . import programs

REPOSITORY = "images.test"
ETCD_TAG = "3.4.23-0"  # kubeadm picks etcd's flags by the tag, and later releases know these too
PAUSE = f"{REPOSITORY}/pause:3.10.1"
BUSYBOX = f"{REPOSITORY}/busybox:1"

# The Kubernetes programs need the loader although ldd calls them static.
_LIBC = "ld-linux*.so.? libc.so.6 libdl.so.2 libm.so.6 libpthread.so.0 libresolv.so.2 librt.so.1"
_IPTABLES = (
    "libmnl.so.? libnetfilter_conntrack.so.? libnfnetlink.so.? libnftnl.so.?? libxtables.so.?? xtables/*"
)
# This CoreDNS is too old for the Corefile that kubeadm passes it.
_COREFILE = b""".:53 {
    errors
    health
    ready
    kubernetes cluster.local in-addr.arpa ip6.arpa
}
"""
_OCI = "application/vnd.oci.image"

Files = Mapping[str, Path | bytes | str]  # a file to copy, the content, or the target of a link


class _Image(NamedTuple):
    files: Files
    entry_point: Sequence[str] = ()


class Tags(NamedTuple):
    """The tags that one version of kubeadm asks for."""

    kubernetes: str
    etcd: str
    coredns: str
    pause: str


def build_tar(files: Files) -> bytes:
    """Return a tar archive of the files, all of them executable."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, source in files.items():
            entry = tarfile.TarInfo(name)
            entry.mode = 0o755
            if isinstance(source, str):
                entry.type = tarfile.SYMTYPE
                entry.linkname = source
                archive.addfile(entry)
            else:
                data = source if isinstance(source, bytes) else source.read_bytes()
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def _build_oci_archive(name: str, content: _Image) -> bytes:
    files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}

    def add_blob(kind: str, value: object) -> dict[str, Any]:
        """Add a blob to the archive, and return its descriptor."""
        data = value if isinstance(value, bytes) else json.dumps(value).encode()
        digest = hashlib.sha256(data).hexdigest()
        files[f"blobs/sha256/{digest}"] = data
        return {"mediaType": f"{_OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

    layer = add_blob("layer.v1.tar", build_tar(content.files))
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Env": ["PATH=/usr/local/bin:/usr/sbin:/bin"], "Entrypoint": content.entry_point},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    }
    parts = {"config": add_blob("config.v1+json", config), "layers": [layer]}
    manifest = add_blob(
        "manifest.v1+json", {"schemaVersion": 2, "mediaType": f"{_OCI}.manifest.v1+json", **parts}
    )
    manifest["annotations"] = {"io.containerd.image.name": name}
    files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": [manifest]}).encode()
    return build_tar(files)


def _describe_images(bin_dir: Path, host_root: Path, tags: Tags) -> dict[str, _Image]:
    """Return each image's content by name. Libraries and iptables come from the hosts' file system."""
    lib_dir = host_root / f"usr/lib/{platform.machine()}-linux-gnu"

    def libraries(patterns: str) -> Files:
        matches = (file for pattern in patterns.split() for file in sorted(lib_dir.glob(pattern)))
        return {str(file.relative_to(host_root)): file for file in matches}

    def with_libc(*names: str) -> Files:
        loader = next(lib_dir.glob("ld-linux*.so.?"))
        binaries = {f"usr/local/bin/{name}": bin_dir / name for name in names}
        links = {
            f"{folder}/{loader.name}": f"/{loader.relative_to(host_root)}" for folder in ("lib", "lib64")
        }
        return {**libraries(_LIBC), **links, **binaries}

    shell: Files = {"bin/busybox": bin_dir / "busybox", "bin/sh": "busybox", "bin/sleep": "busybox"}
    iptables: Files = {
        **libraries(_IPTABLES),
        "usr/sbin/xtables-nft-multi": host_root / "usr/sbin/xtables-nft-multi",
        "etc/protocols": b"ip 0\nicmp 1\ntcp 6\nudp 17\nipv6-icmp 58\nsctp 132\n",
        **{
            f"usr/sbin/{family}tables{verb}": "xtables-nft-multi"
            for family in ("ip", "ip6")
            for verb in ("", "-save", "-restore")
        },
    }
    tag = tags.kubernetes
    return {
        **{
            f"{REPOSITORY}/{name}:{tag}": _Image(with_libc(name))
            for name in ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
        },
        f"{REPOSITORY}/kube-proxy:{tag}": _Image({**with_libc("kube-proxy"), **iptables}),
        f"{REPOSITORY}/etcd:{tags.etcd}": _Image(with_libc("etcd", "etcdctl")),
        f"{REPOSITORY}/coredns:{tags.coredns}": _Image(
            {**with_libc("coredns"), **shell, "Corefile": _COREFILE},
            ["sh", "-c", "exec coredns -conf /Corefile", "coredns"],
        ),
        # PID 1 receives only the signals that it has a handler for. kubeadm upgrade runs it with -v.
        f"{REPOSITORY}/pause:{tags.pause}": _Image(
            shell, ["sh", "-c", "[ $# = 0 ] || exit 0; trap exit TERM INT; sleep 2147483647 & wait", "pause"]
        ),
        BUSYBOX: _Image(shell, ["sh"]),
    }


def write_archives(folder: Path, bin_dir: Path, host_root: Path, tags: Tags) -> None:
    """Write an archive of each image, with the programs in ``bin_dir``."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in _describe_images(bin_dir, host_root, tags).items():
        file_name = name.partition("/")[2].replace(":", "-")
        (folder / f"{file_name}.tar").write_bytes(_build_oci_archive(name, content))


def ensure_built(print_line: PrintLine) -> Path:
    """Build the archives once, and return a host layer that has them in ``srv/images``."""
    tags = Tags(f"v{programs.VERSION}", ETCD_TAG, "v1.12.1", PAUSE.rpartition(":")[2])
    bin_dir = programs.ensure_downloaded(print_line) / "bin"
    images = _describe_images(bin_dir, image.ensure_built(print_line), tags)

    def build(build_dir: Path) -> None:
        print_line("Building the container images ...")
        (build_dir / "srv/images").mkdir(parents=True)
        for name, content in images.items():
            short_name = name.partition("/")[2].partition(":")[0]
            (build_dir / f"srv/images/{short_name}.tar").write_bytes(_build_oci_archive(name, content))

    return build_cached("k8s-images", images, build)
