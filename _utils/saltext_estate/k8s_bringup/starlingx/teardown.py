"""StarlingX's part of a rebuild, before and after ``kubeadm reset``. Both parts are safe to repeat."""

from __future__ import annotations

import shutil
from pathlib import Path

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import systemd
from saltext_estate.k8s_bringup.host.context import Host

from . import facts, flock, kubelet

ETCD_UNIT = "etcd.service"


def etcd_data_dir() -> Path:
    """Return the data folder of StarlingX's etcd."""
    return Path("/opt/etcd", facts.release(), "controller.etcd")


def before_reset(host: Host) -> None:
    """Stop the flock services."""
    flock.stop(host)


def after_reset(host: Host) -> None:
    """Empty StarlingX's etcd and start it again. Its folder stays, with the owner that Puppet gave it."""
    systemd.systemctl("stop", "--", ETCD_UNIT)
    data_dir = etcd_data_dir()
    for entry in data_dir.iterdir() if data_dir.is_dir() else ():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
    host.retry_transient(_start_etcd, also_on=(EstateError,))
    # Otherwise the new kubelet would start with the old address.
    kubelet.ensure_node_ip(host, host.new_recorder(dry_run=False))


def _start_etcd() -> None:
    systemd.systemctl("reset-failed", "--", ETCD_UNIT, check=False)
    systemd.systemctl("start", "--", ETCD_UNIT)
