"""Renew the certificates that kubeadm has issued on this controller, and restart the pods that use them."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.changes import Action, Change, describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup.cluster import control_plane, health, pki
from saltext_estate.k8s_bringup.host.context import KUBERNETES_DIR, PKI_DIR, Host
from saltext_estate.k8s_bringup.kubeadm import kubeadm_cli, kubeadm_yaml, reset, static_pods

from . import etcd

_KUBECONFIGS = ("admin.conf", "super-admin.conf", "controller-manager.conf", "scheduler.conf")
_PENDING_RENEWAL = "renewal of the certificates"  # stored in the node's record


def read_first_expiry(host: Host) -> datetime | None:
    """Return when the first of the certificates that kubeadm renews will expire. It renews no CA."""
    paths = {PKI_DIR / name for name in reset.pki_files(control_plane.has_local_etcd(host))}
    paths |= {KUBERNETES_DIR / name for name in _KUBECONFIGS}
    certificates = [
        pki.parse_certificate(pem, path) for path, pem in health.iter_certificates() if path in paths
    ]
    return min((item.not_valid_after_utc for item in certificates if not pki.is_ca(item)), default=None)


def has_expired(host: Host) -> bool:
    """Return whether any of those certificates has expired."""
    expiry = read_first_expiry(host)
    return bool(expiry and expiry <= datetime.now(timezone.utc))


def is_unfinished(host: Host) -> bool:
    """Return whether a renewal has begun here, and its control plane has not been seen Ready since."""
    return host.record.is_pending(_PENDING_RENEWAL)


def describe_renewal(host: Host, recorder: Recorder, force: bool = False) -> Change | None:
    """Return the renewal, if it is due, unfinished or forced."""
    expiry = read_first_expiry(host)
    if not expiry:
        return None
    is_due = expiry - datetime.now(timezone.utc) < timedelta(days=host.config.renew_days)
    if not (is_due or force or is_unfinished(host)):
        return None
    attributes = {
        "certificates": describe_change(f"valid until {expiry:%Y-%m-%d}", "renewed"),
        "control plane": describe_change("running", "restarted"),
    }
    return recorder.describe(Action.UPDATE, "certificates", "kubeadm", attributes, disruptive=True)


def renew(host: Host, recorder: Recorder, force: bool, checks_quorum: bool) -> str | None:
    """Renew them if ``describe_renewal`` says so, and restart the control plane. ``finish`` waits for it."""
    change = describe_renewal(host, recorder, force)
    if not change:
        return f"The certificates are valid until {read_first_expiry(host):%Y-%m-%d}."
    authorities = ["ca", "front-proxy-ca", *(["etcd/ca"] if control_plane.has_local_etcd(host) else [])]
    for key_file in (PKI_DIR / f"{name}.key" for name in authorities):
        if not key_file.exists():
            raise EstateError(f"There is no {key_file}. An external CA must sign these certificates.")
    if checks_quorum and not (is_unfinished(host) or has_expired(host)):  # then it cannot ask its etcd
        etcd.require_restartable(host)

    def write() -> None:
        host.record.set_pending(_PENDING_RENEWAL)
        documents = kubeadm_yaml.for_controller(host)
        with kubeadm_cli.temporary_config(
            host, documents, kubeadm_cli.cluster_version(host)
        ) as config_option:
            kubeadm_cli.run(host, "certs", "renew", "all", config_option)
        static_pods.restart_all()

    recorder.apply(change, write)
    if recorder.dry_run:
        return None
    return f"They are now valid until {read_first_expiry(host):%Y-%m-%d}. Replace any copy of admin.conf."


def finish(host: Host) -> None:
    """Wait until the control plane is Ready with the new certificates, and end the renewal."""
    static_pods.wait_for_all(host)
    host.record.set_pending(_PENDING_RENEWAL, False)
