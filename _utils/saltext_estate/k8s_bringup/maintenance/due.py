"""The step ``maintenance_noted``: show the work that pillar or time implies, and that only a runner does."""

from __future__ import annotations

from saltext_estate.core.plan.changes import Action, describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.host.context import Host
from saltext_estate.k8s_bringup.kubeadm import kubeadm_cli

from . import certificates, upgrade


def note(host: Host, recorder: Recorder) -> str | None:
    """List an upgrade or a renewal in a plan, as something to approve. Any other run gets a warning."""
    if control_plane.needs_join(host) and not host.is_rolling:
        recorder.warnings.append(
            "This controller has not joined. Use salt-run k8s_bringup.run, or a saved plan."
        )
    if not (host.config.is_starlingx or control_plane.will_be_created(host)):
        _note_upgrade(host, recorder)
        renewal = certificates.describe_renewal(host, recorder)
        if renewal:
            advice = "The certificates are due for renewal. Run salt-run k8s_bringup.renew_certificates."
            recorder.hold_back(renewal, advice)
    return "Some maintenance is due. See the warnings." if recorder.warnings else None


def _note_upgrade(host: Host, recorder: Recorder) -> None:
    running = kubeadm_cli.cluster_version(host)
    declared = upgrade.declared_version(host) or running
    is_unfinished = bool(host.record.get("upgrade"))
    if is_unfinished or kubeadm_cli.parse_version(declared) > kubeadm_cli.parse_version(running):
        attributes = {
            "kubernetes_version": describe_change("partly upgraded" if is_unfinished else running, declared)
        }
        change = recorder.describe(Action.UPDATE, "upgrade", control_plane.NAME, attributes, disruptive=True)
        recorder.hold_back(change, f"To upgrade the cluster to {declared}, run salt-run k8s_bringup.upgrade.")
