"""Run ``kubeadm reset``, but keep the files in its folders that kubeadm did not make."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path

from saltext_estate.core.host import file_io
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.host import runtime
from saltext_estate.k8s_bringup.host.context import KUBERNETES_DIR, PKI_DIR, Host

from . import kubeadm_cli

STATIC_PODS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")  # in starting order

_KEY_PAIRS = ("ca", "apiserver", "apiserver-kubelet-client", "front-proxy-ca", "front-proxy-client")
_ETCD_KEY_PAIRS = ("apiserver-etcd-client", "etcd/ca", "etcd/server", "etcd/peer", "etcd/healthcheck-client")


def pki_files(has_local_etcd: bool) -> list[str]:
    """Return the files below the PKI folder that kubeadm creates if they are missing."""
    pairs = [*_KEY_PAIRS, *(_ETCD_KEY_PAIRS if has_local_etcd else ())]
    return ["sa.key", "sa.pub", *(f"{pair}.{suffix}" for pair in pairs for suffix in ("crt", "key"))]


def run(host: Host, pki_files_to_delete: Collection[str], remove_etcd: bool = False) -> None:
    """Reset the node. The user's own static pods are kept, and so is every PKI file that is not named."""
    saved_pods_dir = Path(host.config.state_dir, "static-pods")
    for manifest in control_plane.MANIFESTS_DIR.glob("[!.]*"):
        if manifest.is_file() and manifest.stem not in STATIC_PODS:
            file_io.write_atomic(saved_pods_dir / manifest.name, manifest.read_bytes())
    with tempfile.TemporaryDirectory(dir=host.scratch_dir) as empty_dir:
        # With a kubeconfig, kubeadm would first wait for an API server that may be gone.
        options = (
            f"--cert-dir={empty_dir}",
            f"--kubeconfig={empty_dir}/none",
            f"--cri-socket={runtime.cri_socket(host)}",
        )
        # That phase would empty /var/lib/etcd even on a worker, whoever the data belongs to.
        skip_options = () if remove_etcd else ("--skip-phases=remove-etcd-member",)
        kubeadm_cli.run(host, "reset", "--force", *options, *skip_options)
    for name in pki_files_to_delete:
        (PKI_DIR / name).unlink(missing_ok=True)
    for manifest in saved_pods_dir.glob("[!.]*"):
        file_io.write_atomic(control_plane.MANIFESTS_DIR / manifest.name, manifest.read_bytes())
    shutil.rmtree(saved_pods_dir, ignore_errors=True)


def undo_join(host: Host, is_controller: bool, has_etcd: bool) -> None:
    """Reset a node that has joined, and delete the certificates and the data that it got from the cluster."""
    run(host, pki_files(has_etcd) if is_controller else ["ca.crt"], remove_etcd=has_etcd)
    shutil.rmtree(KUBERNETES_DIR / "tmp", ignore_errors=True)  # kubeadm upgrade leaves copies of etcd there
