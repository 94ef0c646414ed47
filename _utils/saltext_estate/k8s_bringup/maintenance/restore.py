"""
The steps of a restore on one controller.

One controller restores the file as a cluster of one, and the others join that as learners. So a snapshot
never travels through Salt. Every step can be repeated, and the former data is kept.
"""

from __future__ import annotations

import json
import shutil
import socket
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from saltext_estate.core.errors import EstateError, TransientError
from saltext_estate.core.host import commands, file_io, systemd
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.host.context import Host
from saltext_estate.k8s_bringup.kubeadm import kubeadm_cli, static_pods
from saltext_estate.k8s_bringup.kubeadm.reset import STATIC_PODS

from . import etcd, snapshots

# A restore moves the revision up to the present time in these units. That is above any revision that a client
# has seen, also after an earlier restore, and so every client notices that its cache is stale.
_REVISIONS_PER_SECOND = 10_000
_MIN_REVISION_BUMP = 1_000_000_000
_DEFAULT_PORTS = {"kube-apiserver": 6443, "kube-controller-manager": 10257, "kube-scheduler": 10259}
_FORMER_DATA_PREFIX = "member-until-"


def _timestamp() -> str:
    return f"{datetime.now(timezone.utc):%Y%m%dT%H%M%SZ}"


def _saved_manifests_dir(host: Host) -> Path:
    return Path(host.config.state_dir, "restore")


def _read_pod(host: Host, component: str) -> dict[str, Any]:
    """Return a static pod, also while it is stopped for the restore."""
    return control_plane.read_static_pod(component) or control_plane.read_static_pod(
        component, _saved_manifests_dir(host)
    )


def _etcd_flags(host: Host) -> dict[str, str]:
    return control_plane.pod_flags(_read_pod(host, "etcd"))


def describe_member(host: Host) -> dict[str, str]:
    """Return the name and the peer URL of this controller's etcd."""
    flags = _etcd_flags(host)
    if not flags:
        raise EstateError("This controller runs no etcd. Restore an external one with its own tools.")
    peer_url = flags["initial-advertise-peer-urls"]
    return {"name": flags["name"], "peer_url": peer_url}


def check_member(host: Host, nodes: Collection[str]) -> dict[str, str]:
    """Like ``describe_member``. Also refuse to leave a running member out, which would keep the old data."""
    member = describe_member(host)
    units = ("kubelet", host.config.container_runtime)
    for unit, properties in zip(units, systemd.unit_properties(*units), strict=True):
        if properties["ActiveState"] != "active":
            raise EstateError(
                f"{unit} is not running. Start it, or take this controller out of k8s_bringup:run."
            )
    with suppress(TransientError):
        for other in etcd.list_members():
            if other.name not in (*nodes, member["name"]) and etcd.is_healthy(other):
                raise EstateError(
                    f"etcd also runs on {other.name}. List every controller in k8s_bringup:run."
                )
    return member


def check(host: Host, name: str) -> dict[str, Any]:
    """Return the snapshot's description. Raises EstateError unless this controller can restore it."""
    snapshots.verify(host, name)
    description = snapshots.read_all(host)[name]
    if description["ca"] != snapshots.read_ca_fingerprint():
        raise EstateError(f"{name} is of a cluster with another CA. Build this one with the snapshot's PKI.")
    running = control_plane.image_tag(_read_pod(host, control_plane.API_SERVER))
    taken_with = description["kubernetes_version"]
    if kubeadm_cli.major_minor(running)[1] - kubeadm_cli.major_minor(taken_with)[1] not in (0, 1):
        raise EstateError(f"{name} is of Kubernetes {taken_with}, which {running} cannot read safely.")
    help_text = (
        commands.find_program("etcdutl") and commands.run(["etcdutl", "snapshot", "restore", "--help"]).stdout
    )
    if "--bump-revision" not in (help_text or ""):
        raise EstateError(
            "Install etcdutl of the cluster's etcd version, 3.5.10 or later, on this controller."
        )
    file = snapshots.folder_of(host, name) / snapshots.DATA_FILE
    _read_revision(file)
    data_dir = _etcd_flags(host)["data-dir"]
    needed_bytes = 2 * file.stat().st_size
    if shutil.disk_usage(data_dir).free < needed_bytes:
        raise EstateError(f"{data_dir} needs {needed_bytes / 2**20:,.0f} MiB of free space for the restore.")
    return description


def _read_revision(file: Path) -> int:
    """Return a snapshot's revision. Raises EstateError if etcdutl cannot read it."""
    status = commands.run(["etcdutl", "snapshot", "status", "--write-out=json", file], 600)
    return int(json.loads(status.stdout)["revision"])


def _listening_address(host: Host, component: str) -> tuple[str, int]:
    flags = control_plane.pod_flags(_read_pod(host, component))
    if component == "etcd":
        url = urlsplit(flags["initial-advertise-peer-urls"])
        return str(url.hostname), url.port or 2380
    address = flags.get("advertise-address") or flags.get("bind-address", "127.0.0.1")
    return address, int(flags.get("secure-port", _DEFAULT_PORTS[component]))


def stop(host: Host) -> None:
    """Stop the control plane, and move etcd's data aside. From now on, the formula refuses to run."""
    if not host.record.get("restore"):
        host.record.put(restore=_timestamp())
    for component in reversed(STATIC_PODS):  # the API server ends faster while etcd is there
        manifest = static_pods.manifest_path(component)
        if manifest.exists():
            file_io.write_atomic(_saved_manifests_dir(host) / manifest.name, manifest.read_bytes())
            manifest.unlink()

    def check_stopped() -> None:
        for component in STATIC_PODS:
            with suppress(ConnectionError), socket.create_connection(_listening_address(host, component), 5):
                raise TransientError(f"The kubelet has not stopped {component}.")

    retry_until(Deadline(host.config.timeouts.control_plane), check_stopped, longest_pause=0.5)
    data = Path(_etcd_flags(host)["data-dir"], "member")
    if data.exists():  # also that of an interrupted restore, on which the cluster may have run since
        data.rename(data.with_name(f"{_FORMER_DATA_PREFIX}{_timestamp()}"))


def _list_former_data(host: Host) -> list[str]:
    """Return the folders that this restore has moved etcd's data to."""
    folders = Path(_etcd_flags(host)["data-dir"]).glob(f"{_FORMER_DATA_PREFIX}*")
    first_name = _FORMER_DATA_PREFIX + host.record.get("restore", "")
    return sorted(str(folder) for folder in folders if folder.name >= first_name)


def start_from_snapshot(host: Host, name: str) -> None:
    """Restore the snapshot as a cluster of one member, and start the control plane on it."""
    flags = _etcd_flags(host)
    member = describe_member(host)
    temp_dir = Path(flags["data-dir"], "restoring")
    host.wait_for_orphaned_program(host.config.timeouts.control_plane)
    shutil.rmtree(temp_dir, ignore_errors=True)
    file = snapshots.folder_of(host, name) / snapshots.DATA_FILE
    bump = max(int(time.time() * _REVISIONS_PER_SECOND) - _read_revision(file), _MIN_REVISION_BUMP)
    options = [
        f"--data-dir={temp_dir}",
        f"--name={member['name']}",
        f"--initial-cluster={member['name']}={member['peer_url']}",
        f"--initial-cluster-token=restore-{host.record.get('restore')}",
        f"--initial-advertise-peer-urls={member['peer_url']}",
        f"--bump-revision={bump}",
        "--mark-compacted",
    ]
    host.run_exclusively(
        ["etcdutl", "snapshot", "restore", file, *options], host.config.timeouts.control_plane
    )
    (temp_dir / "member").rename(temp_dir.parent / "member")
    shutil.rmtree(temp_dir)
    start_pods(host)


def start_learner(host: Host, peer_urls: Mapping[str, str]) -> None:
    """Start this controller's etcd without data, as a new member beside those in ``peer_urls``."""
    member = describe_member(host)
    members = {**peer_urls, member["name"]: member["peer_url"]}
    pod = _read_pod(host, "etcd")
    container = pod["spec"]["containers"][0]
    container["command"] = [
        *(
            word
            for word in container["command"]
            if not word.startswith(("--initial-cluster=", "--initial-cluster-state="))
        ),
        "--initial-cluster=" + ",".join(f"{name}={url}" for name, url in members.items()),
        "--initial-cluster-state=existing",
    ]
    static_pods.write_manifest("etcd", pod)


def start_pods(host: Host) -> None:
    """Start the pods that are still stopped. Each gets a new revision, unlike its status in the snapshot."""
    for component in STATIC_PODS:
        if not static_pods.manifest_path(component).exists():
            static_pods.write_manifest(component, _read_pod(host, component))


def finish(host: Host, is_source: bool) -> list[str]:
    """Wait until the control plane is Ready, and end the restore. Return the folders of the former data."""
    retry_until(Deadline(host.config.timeouts.control_plane), etcd.list_members, longest_pause=1)
    systemd.restart("kubelet")
    static_pods.wait_for_all(host)
    if is_source:  # the snapshot has the settings and the version of its own time
        version = kubeadm_cli.cluster_version(host)
        with kubeadm_cli.temporary_config(host, host.record.get("kubeadm"), version) as config_option:
            kubeadm_cli.run(host, "init", "phase", "upload-config", "all", config_option)
    folders = _list_former_data(host)
    host.record.put(restore=None)
    shutil.rmtree(_saved_manifests_dir(host), ignore_errors=True)
    return folders
