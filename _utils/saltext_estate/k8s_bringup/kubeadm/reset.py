"""``kubeadm reset``, sparing the files in its folders that it did not make."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path

from saltext_estate.core.host import file_io
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.host import runtime
from saltext_estate.k8s_bringup.host.context import PKI_DIR, Host

from . import kubeadm_cli

COMPONENTS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")

_PAIRS = ("ca", "apiserver", "apiserver-kubelet-client", "front-proxy-ca", "front-proxy-client")
_ETCD_PAIRS = ("apiserver-etcd-client", "etcd/ca", "etcd/server", "etcd/peer", "etcd/healthcheck-client")


def pki_files(local_etcd: bool) -> list[str]:
    """What kubeadm makes, unless it is there."""
    pairs = [*_PAIRS, *(_ETCD_PAIRS if local_etcd else ())]
    return ["sa.key", "sa.pub", *(f"{pair}.{end}" for pair in pairs for end in ("crt", "key"))]


def run(host: Host, certificates: Collection[str], etcd_too: bool = False) -> None:
    """``certificates`` are the names to delete below the PKI folder."""
    aside = Path(host.config.state_dir, "static-pods")
    for pod in control_plane.MANIFESTS_DIR.glob("[!.]*"):
        if pod.is_file() and pod.stem not in COMPONENTS:
            file_io.write_atomic(aside / pod.name, pod.read_bytes())
    with tempfile.TemporaryDirectory(dir=host.scratch_dir) as empty:
        # With a kubeconfig, it would first wait for an API server that may be gone.
        options = (
            f"--cert-dir={empty}",
            f"--kubeconfig={empty}/none",
            f"--cri-socket={runtime.cri_socket(host)}",
        )
        # That phase would empty /var/lib/etcd even on a worker, whoever's it is.
        skipped = () if etcd_too else ("--skip-phases=remove-etcd-member",)
        kubeadm_cli.run(host, "reset", "--force", *options, *skipped)
    for name in certificates:
        (PKI_DIR / name).unlink(missing_ok=True)
    for pod in aside.glob("[!.]*"):
        file_io.write_atomic(control_plane.MANIFESTS_DIR / pod.name, pod.read_bytes())
    shutil.rmtree(aside, ignore_errors=True)
