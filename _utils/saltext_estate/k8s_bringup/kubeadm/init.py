"""Builds the control plane, or finishes one that was begun."""

from __future__ import annotations

from pathlib import Path

from ...core import files, systemd
from ...core.edits import Edits
from .. import cluster
from ..host import ADMIN_CONF, PKI, Host
from . import certificate, documents, program, reconfigure, reset

_PROFILE = Path("/etc/profile.d/kubeconfig.sh")
_EXPORT = f"""\
case $- in *i*)
    if [ -z "${{KUBECONFIG-}}" ] && [ -r {ADMIN_CONF} ]; then export KUBECONFIG={ADMIN_CONF}; fi
esac
"""


def converge(host: Host, edits: Edits) -> None:
    systemd.enable(edits, "kubelet")
    if cluster.is_to_come(host):
        stage, version = cluster.stage(host), program.version(host)
        edits.do("cluster", "half built" if stage == "init" else None, version, lambda: _build(host, edits))
    else:
        state = systemd.show("kubelet")[0]["ActiveState"]
        if state in ("inactive", "failed") and not host.wanted.starlingx:  # there it has a step of its own
            edits.do("kubelet.service", state, "started", lambda: systemd.restart("kubelet"))
        reconfigure.converge(host, edits)
    edits.file(_PROFILE, _EXPORT, 0o644)


def _build(host: Host, edits: Edits) -> None:
    record, goal = host.record, documents.controller(host)
    if cluster.stage(host) == "init":
        host.wait_for_leftover(host.wanted.timeouts.control_plane)
        if not cluster.exists(host):  # kubeadm would keep certificates for addresses that were wrong
            reset.run(host, record.get("under_way")["new_certificates"])
            record.put(stage=None, under_way=None)
    version, config = program.version(host), f"--config={program.CONFIG}"
    files.write_atomic(program.CONFIG, documents.text(goal, version).encode())
    if not cluster.stage(host):
        # The stage permits a reset, so it is set only when kubeadm has found the host to be free.
        if not documents.skips(goal, "preflight"):
            edits.warnings += program.run(host, "init", "phase", "preflight", config)
        names = reset.pki_files("external" not in cluster.etcd(host))
        absent = [name for name in names if not (PKI / name).exists()]
        files.write_atomic(cluster.INIT_MARK, b"")
        record.put(stage="init", under_way={"new_certificates": absent})
    _place_ca(host)
    skipped = ",".join(["preflight", *(goal["InitConfiguration"].get("skipPhases") or ())])
    program.run(host, "init", config, f"--skip-phases={skipped}", "--skip-token-print")
    certificate.converge(host, edits, goal)  # one from an earlier try may lack names
    record.put(stage=None, under_way=None, kubeadm=goal)
    cluster.INIT_MARK.unlink()


def _place_ca(host: Host) -> None:
    wanted = host.wanted
    if wanted.k8s_root_ca_cert and wanted.k8s_root_ca_key:
        files.write_atomic(PKI / "ca.key", host.sources.text(wanted.k8s_root_ca_key).encode())
        files.write_atomic(PKI / "ca.crt", host.sources.text(wanted.k8s_root_ca_cert).encode(), 0o644)
