"""Destroy the cluster if pillar needs a new one and allows that. The later steps build the new one."""

from __future__ import annotations

import logging
from ipaddress import ip_address, ip_network
from pathlib import Path

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import commands
from saltext_estate.core.plan import enforcement
from saltext_estate.core.plan.changes import KNOWN_AFTER_APPLY, Action, describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup import plan
from saltext_estate.k8s_bringup.host import interfaces
from saltext_estate.k8s_bringup.host.context import Host
from saltext_estate.k8s_bringup.kubeadm import reset
from saltext_estate.k8s_bringup.starlingx import teardown

from . import backup, control_plane

log = logging.getLogger(__name__)


def check(host: Host) -> None:
    """Raise InputError if pillar needs a rebuild that is not possible or not allowed."""
    control_plane.check_static_pods_present(host)
    reasons = control_plane.rebuild_reasons(host)
    if not reasons:
        return
    log.debug("A rebuild is needed to change %s", list(reasons))
    has_local_etcd = control_plane.observed_identity(host).get("etcd", "local").startswith("local")
    if not host.config.is_starlingx and not has_local_etcd:
        raise InputError(
            f"Changing {', '.join(reasons)} needs a new cluster, but k8s_bringup does not empty an external "
            "etcd. Back it up, empty it and run kubeadm reset."
        )
    if not control_plane.is_rebuild_allowed(host, reasons):
        raise InputError(plan.rebuild_refusal(reasons))


def require_no_pending_rebuild(host: Host) -> None:
    """Raise if a rebuild is due. This guards the steps that would break the old cluster if run alone."""
    check(host)
    if control_plane.is_rebuild_due(host):
        raise EstateError("The cluster must be rebuilt first. Apply the whole k8s_bringup formula.")


def converge(host: Host, recorder: Recorder) -> str | None:
    """Back up and destroy the cluster if a rebuild is due, or finish a destruction that was interrupted."""
    if host.record.get("stage") == "reset" and not recorder.dry_run:
        host.wait_for_orphaned_program(host.config.timeouts.control_plane)
        host.record.put(stage=control_plane.interrupted_stage(host))
    check(host)
    reasons = control_plane.rebuild_reasons(host)
    if not reasons and control_plane.interrupted_stage(host) != "reset":
        return "No rebuild is needed."
    old_state = "running" if reasons else "half destroyed"
    destruction = recorder.describe(
        Action.REPLACE,
        control_plane.KIND,
        control_plane.NAME,
        {"cluster": describe_change(old_state, "destroyed")},
        desired={},  # the step that builds the new cluster binds its settings
        identity=_read_authorities(host) if reasons else host.record.get("under_way").get("authorities"),
    )
    if reasons and not recorder.dry_run:
        enforcement.require_planned([destruction], "The cluster was not destroyed.")
        _back_up_and_record_reset(host)
    backup_dir = KNOWN_AFTER_APPLY if reasons and recorder.dry_run else host.record.get("under_way")["backup"]
    log.debug("The cluster to destroy is %s; its backup: %s", old_state, backup_dir)
    recorder.update(
        control_plane.KIND, control_plane.NAME, {"backup": describe_change(None, backup_dir)}, desired={}
    )
    recorder.apply(destruction, lambda: _destroy(host))
    if reasons:
        recorder.update(control_plane.KIND, control_plane.NAME, reasons, desired={})
    if recorder.dry_run:
        return "Would save etcd and the PKI, and then destroy the cluster."
    return f"Destroyed the cluster. Its etcd and PKI are in {backup_dir}."


def _read_authorities(host: Host) -> str:
    """Return the public marks of the cluster's CAs, which tell it from any cluster that is built later."""
    root_ca = control_plane.observed_identity(host).get("k8s_root_ca_cert")
    return f"{root_ca} {control_plane.front_proxy_ca_serial()}"


def _back_up_and_record_reset(host: Host) -> None:
    """Save the backup, and record what the next run needs to finish the reset if this one is killed."""
    identity = control_plane.observed_identity(host)
    has_local_etcd = bool(control_plane.read_static_pod("etcd")) or not host.config.is_starlingx
    data_dir = control_plane.etcd_data_dir() if has_local_etcd else teardown.etcd_data_dir()
    under_way = {
        "backup": str(backup.save(host, data_dir)),
        "authorities": _read_authorities(host),
        "local_etcd": str(data_dir) if has_local_etcd else None,
        "pod_subnet": identity.get("cluster_pod_subnet"),
    }
    former_ids = [
        *host.record.get("former_clusters", ()),
        *filter(None, [control_plane.cluster_id(identity)]),
    ]
    host.record.put(stage="reset", under_way=under_way, former_clusters=former_ids)


def _destroy(host: Host) -> None:
    under_way = host.record.get("under_way")
    has_local_etcd = bool(under_way["local_etcd"])
    if host.config.is_starlingx:
        teardown.before_reset(host)
    reset.run(host, reset.pki_files(has_local_etcd), remove_etcd=has_local_etcd)
    if has_local_etcd and Path(under_way["local_etcd"], "member").exists():
        raise EstateError(f"kubeadm reset has left etcd's data in {under_way['local_etcd']}. Delete it.")
    if not has_local_etcd:  # then it is StarlingX's etcd, whose data is in the backup
        teardown.after_reset(host)
    _remove_pod_addresses(under_way["pod_subnet"])
    host.record.put(stage=None, under_way=None, kubeadm=None, reconfiguring=None, charts=None)


def _remove_pod_addresses(pod_subnet: str | None) -> None:
    """Remove the host's addresses in the old pod subnet. A CNI's bridge that keeps one refuses a new one."""
    if not pod_subnet:
        return
    for entry in interfaces.list_addresses():
        if any(ip_address(entry.address) in ip_network(subnet) for subnet in pod_subnet.split(",")):
            commands.run(["ip", "address", "delete", str(entry), "dev", entry.device], check=False)
