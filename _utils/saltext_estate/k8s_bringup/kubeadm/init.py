"""Builds the control plane, or finishes one that was begun."""

from __future__ import annotations

from pathlib import Path

from saltext_estate.core.host import file_io, systemd
from saltext_estate.core.plan.edits import Edits
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.host.context import ADMIN_CONF, PKI_DIR, Host

from . import apiserver_certificate, kubeadm_cli, kubeadm_yaml, reconfigure, reset

_PROFILE = Path("/etc/profile.d/kubeconfig.sh")
_EXPORT = f"""\
case $- in *i*)
    if [ -z "${{KUBECONFIG-}}" ] && [ -r {ADMIN_CONF} ]; then export KUBECONFIG={ADMIN_CONF}; fi
esac
"""


def converge(host: Host, edits: Edits) -> None:
    systemd.enable(edits, "kubelet")
    if control_plane.will_be_created(host):
        stage, version = control_plane.interrupted_stage(host), kubeadm_cli.cluster_version(host)
        edits.do("cluster", "half built" if stage == "init" else None, version, lambda: _build(host, edits))
    else:
        state = systemd.unit_properties("kubelet")[0]["ActiveState"]
        if state in ("inactive", "failed") and not host.config.starlingx:  # there it has a step of its own
            edits.do("kubelet.service", state, "started", lambda: systemd.restart("kubelet"))
        reconfigure.converge(host, edits)
    edits.file(_PROFILE, _EXPORT, 0o644)


def _build(host: Host, edits: Edits) -> None:
    record, goal = host.record, kubeadm_yaml.for_controller(host)
    if control_plane.interrupted_stage(host) == "init":
        host.wait_for_orphaned_program(host.config.timeouts.control_plane)
        if not control_plane.exists(host):  # kubeadm would keep certificates for addresses that were wrong
            reset.run(host, record.get("under_way")["new_certificates"])
            record.put(stage=None, under_way=None)
    version, config = kubeadm_cli.cluster_version(host), f"--config={kubeadm_cli.CONFIG_FILE}"
    file_io.write_atomic(kubeadm_cli.CONFIG_FILE, kubeadm_yaml.dump(goal, version).encode())
    if not control_plane.interrupted_stage(host):
        # The stage permits a reset, so it is set only when kubeadm has found the host to be free.
        if not kubeadm_yaml.skips_phase(goal, "preflight"):
            edits.warnings += kubeadm_cli.run(host, "init", "phase", "preflight", config)
        names = reset.pki_files("external" not in control_plane.etcd_config(host))
        absent = [name for name in names if not (PKI_DIR / name).exists()]
        file_io.write_atomic(control_plane.INIT_MARKER, b"")
        record.put(stage="init", under_way={"new_certificates": absent})
    _place_ca(host)
    skipped = ",".join(["preflight", *(goal["InitConfiguration"].get("skipPhases") or ())])
    kubeadm_cli.run(host, "init", config, f"--skip-phases={skipped}", "--skip-token-print")
    apiserver_certificate.converge(host, edits, goal)  # one from an earlier try may lack names
    record.put(stage=None, under_way=None, kubeadm=goal)
    control_plane.INIT_MARKER.unlink()


def _place_ca(host: Host) -> None:
    wanted = host.config
    if wanted.k8s_root_ca_cert and wanted.k8s_root_ca_key:
        file_io.write_atomic(PKI_DIR / "ca.key", host.sources.read_text(wanted.k8s_root_ca_key).encode())
        file_io.write_atomic(
            PKI_DIR / "ca.crt", host.sources.read_text(wanted.k8s_root_ca_cert).encode(), 0o644
        )
