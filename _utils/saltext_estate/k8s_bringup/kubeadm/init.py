"""Build the control plane with ``kubeadm init``, or finish one that an interrupted run began."""

from __future__ import annotations

import logging
from pathlib import Path

from saltext_estate.core.host import file_io, systemd
from saltext_estate.core.plan.changes import Action, Change, describe_change
from saltext_estate.core.plan.file_changes import ensure_file
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup.addons import manifests
from saltext_estate.k8s_bringup.addons.helm import releases
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.host import services
from saltext_estate.k8s_bringup.host.context import ADMIN_CONF, PKI_DIR, Host

from . import apiserver_certificate, kubeadm_cli, kubeadm_yaml, reconfigure, reset

log = logging.getLogger(__name__)

_SHELL_PROFILE = Path("/etc/profile.d/kubeconfig.sh")
_SHELL_PROFILE_TEXT = f"""\
case $- in *i*)
    if [ -z "${{KUBECONFIG-}}" ] && [ -r {ADMIN_CONF} ]; then export KUBECONFIG={ADMIN_CONF}; fi
esac
"""


def converge(host: Host, recorder: Recorder) -> None:
    """Build the cluster if there is none, or else apply pillar's settings to the running one."""
    systemd.enable(recorder, "kubelet")
    if control_plane.will_be_created(host):
        recorder.apply(_describe_creation(host, recorder), lambda: _build(host, recorder))
    else:
        state = systemd.unit_properties("kubelet")[0]["ActiveState"]
        # On StarlingX, the step kubelet_configured starts it.
        if state in ("inactive", "failed") and not host.config.is_starlingx:
            diff = describe_change(state, "started")
            services.restart(recorder, "kubelet", "kubelet.service", diff, lambda: systemd.restart("kubelet"))
        reconfigure.converge(host, recorder)
    ensure_file(recorder, _SHELL_PROFILE, _SHELL_PROFILE_TEXT, 0o644)


def _describe_creation(host: Host, recorder: Recorder) -> Change:
    """Return the creation of the cluster, with its version, the source of its CNI, and the node's roles."""
    config = host.config
    stage = control_plane.interrupted_stage(host)
    version = kubeadm_cli.cluster_version(host)
    log.debug("The cluster will be built at %s; interrupted stage: %s", version, stage)
    addons = [manifest.source for manifest in config.manifests]
    addons += map(releases.format_chart, config.helm.releases.values())
    roles = ["control-plane"]
    if control_plane.has_local_etcd(host):
        roles.append("etcd")
    if config.schedule_on_controller:
        roles.append("worker")
    attributes = {
        "cluster": describe_change("half built" if stage == "init" else None, version),
        "CNI and add-ons": describe_change(None, ", ".join(addons) or "none in pillar"),
        "roles": describe_change(None, ", ".join(roles)),
    }
    desired = {
        "version": version,
        "settings": kubeadm_yaml.for_controller(host),
        "CA": control_plane.declared_identity(host).get("k8s_root_ca_cert"),
    }
    return recorder.describe(
        Action.CREATE, control_plane.KIND, control_plane.NAME, attributes, desired=desired
    )


def _build(host: Host, recorder: Recorder) -> None:
    record = host.record
    documents = kubeadm_yaml.for_controller(host)
    if control_plane.interrupted_stage(host) == "init":
        host.wait_for_orphaned_program(host.config.timeouts.control_plane)
        if not control_plane.exists(host):  # kubeadm would reuse certificates made for wrong addresses
            log.debug("The interrupted kubeadm init left no data; resetting before a new one")
            reset.run(host, record.get("under_way")["new_certificates"])
            record.put(stage=None, under_way=None)
    version = kubeadm_cli.cluster_version(host)
    config_option = f"--config={kubeadm_cli.CONFIG_FILE}"
    file_io.write_atomic(kubeadm_cli.CONFIG_FILE, kubeadm_yaml.dump(documents, version).encode())
    if not control_plane.interrupted_stage(host):
        # A recorded stage permits a reset, so it is set only after kubeadm has found the host unused.
        if not kubeadm_yaml.skips_phase(documents, "preflight"):
            recorder.warnings += kubeadm_cli.run(host, "init", "phase", "preflight", config_option)
        pki_files = reset.pki_files(control_plane.has_local_etcd(host))
        new_files = [name for name in pki_files if not (PKI_DIR / name).exists()]
        file_io.write_atomic(control_plane.INIT_MARKER, b"")
        record.put(stage="init", under_way={"new_certificates": new_files})
    _install_declared_ca(host)
    skipped = ",".join(["preflight", *(documents["InitConfiguration"].get("skipPhases") or ())])
    kubeadm_cli.run(host, "init", config_option, f"--skip-phases={skipped}", "--skip-token-print")
    apiserver_certificate.correct_after_init(host, documents)
    record.set_pending(manifests.PENDING_FIRST_APPLY)
    record.put(stage=None, under_way=None, kubeadm=documents)
    control_plane.INIT_MARKER.unlink()


def _install_declared_ca(host: Host) -> None:
    certificate_source = host.config.k8s_root_ca_cert
    key_source = host.config.k8s_root_ca_key
    if certificate_source and key_source:
        file_io.write_atomic(PKI_DIR / "ca.key", host.sources.read_text(key_source).encode())
        file_io.write_atomic(PKI_DIR / "ca.crt", host.sources.read_text(certificate_source).encode(), 0o644)
