"""Destroys the cluster, where pillar needs that and allows it. The later steps build the new one."""

from __future__ import annotations

from ipaddress import ip_address, ip_network
from pathlib import Path

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import commands
from saltext_estate.core.plan.edits import Edits
from saltext_estate.k8s_bringup import plan
from saltext_estate.k8s_bringup.host import interfaces
from saltext_estate.k8s_bringup.host.context import Host
from saltext_estate.k8s_bringup.kubeadm import reset
from saltext_estate.k8s_bringup.starlingx import teardown

from . import backup, control_plane


def check(host: Host) -> None:
    control_plane.check_static_pods_present(host)
    if not (reasons := control_plane.rebuild_reasons(host)):
        return
    if not host.config.starlingx and not control_plane.observed_identity(host).get(
        "etcd", "local"
    ).startswith("local"):
        raise InputError(
            f"Changing {', '.join(reasons)} needs a new cluster, and this one's etcd is not ours to empty. "
            "Back it up, empty it and run kubeadm reset."
        )
    if not control_plane.is_rebuild_allowed(host, reasons):
        raise InputError(plan.rebuild_refusal(reasons))


def require_no_pending_rebuild(host: Host) -> None:
    """For a step that would cut off the old cluster, if it ran alone."""
    check(host)
    if control_plane.interrupted_stage(host) == "reset" or control_plane.rebuild_reasons(host):
        raise EstateError("The cluster is to be rebuilt first. Apply the whole k8s_bringup formula.")


def converge(host: Host, edits: Edits) -> str | None:
    if host.record.get("stage") == "reset" and not edits.test:
        host.wait_for_orphaned_program(host.config.timeouts.control_plane)
        host.record.put(stage=control_plane.interrupted_stage(host))
    check(host)
    reasons = control_plane.rebuild_reasons(host)
    if not reasons and control_plane.interrupted_stage(host) != "reset":
        return "No rebuild is needed."
    if edits.test:
        edits.changes.update(reasons)
        edits.do("cluster", "running" if reasons else "half destroyed", "destroyed")
        return "Would save etcd and the PKI, and then destroy the cluster."
    if reasons:
        _begin(host)
    saved = host.record.get("under_way")["backup"]
    edits.do("backup", None, saved)
    edits.do("cluster", "running" if reasons else "half destroyed", "destroyed", lambda: _destroy(host))
    edits.changes.update(reasons)
    return f"Destroyed the cluster. Its etcd and PKI are in {saved}."


def _begin(host: Host) -> None:
    now, local = (
        control_plane.observed_identity(host),
        bool(control_plane.read_static_pod("etcd")) or not host.config.starlingx,
    )
    folder = control_plane.etcd_data_dir() if local else teardown.etcd_data_dir()
    under_way = {
        "backup": str(backup.save(host, folder)),
        "local_etcd": str(folder) if local else None,
        "pod_subnet": now.get("cluster_pod_subnet"),
    }
    former = [*host.record.get("former_clusters", ()), *filter(None, [control_plane.cluster_id(now)])]
    host.record.put(stage="reset", under_way=under_way, former_clusters=former)


def _destroy(host: Host) -> None:
    under_way = host.record.get("under_way")
    is_local = bool(under_way["local_etcd"])
    if host.config.starlingx:
        teardown.before_reset(host)
    reset.run(host, reset.pki_files(is_local), etcd_too=is_local)
    if is_local and Path(under_way["local_etcd"], "member").exists():
        raise EstateError(f"kubeadm reset has left etcd's data in {under_way['local_etcd']}. Delete it.")
    if not is_local:  # StarlingX's own, which the backup has
        teardown.after_reset(host)
    release_addresses(under_way["pod_subnet"])
    host.record.put(stage=None, under_way=None, kubeadm=None, reconfiguring=None, charts=None)


def release_addresses(pod_subnet: str | None) -> None:
    """A CNI's bridge that keeps an address of the former pod subnet refuses the new one."""
    for one in interfaces.list_addresses() if pod_subnet else ():
        if any(ip_address(one.address) in ip_network(part) for part in str(pod_subnet).split(",")):
            commands.run(["ip", "address", "delete", str(one), "dev", one.device], check=False)
