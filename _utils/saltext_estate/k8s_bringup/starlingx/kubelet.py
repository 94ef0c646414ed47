"""Hand a new control plane to StarlingX: pmon supervises the kubelet, and controller-1 gets the keys."""

from __future__ import annotations

import grp
import logging
import re
from pathlib import Path

from saltext_estate.core.host import systemd
from saltext_estate.core.plan.changes import KNOWN_AFTER_APPLY, describe_change
from saltext_estate.core.plan.file_changes import append_lines, ensure_file, read_or_empty
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.host import services
from saltext_estate.k8s_bringup.host.context import ADMIN_CONF, PKI_DIR, Host

from . import facts, folders

log = logging.getLogger(__name__)

_UNIT = "kubelet.service"
_SHARED_KEYS = ("ca.crt", "ca.key", "sa.pub", "sa.key")
_COMPLETE_FLAG = Path("/etc/platform/.initial_k8s_config_complete")
# These two are stored in the node's record.
_PENDING_RELOAD = "reload of the kubelet's unit"
_PENDING_RESTART = "restart of the StarlingX kubelet"
_NODE_IP_FLAG = re.compile(r"--node-ip[= ]([^\s\"']+)")
_EXTRA_ARGS_LINE = re.compile(r"""(?m)^KUBELET_EXTRA_ARGS=(["']?)(.*?)\1[ \t]*$""")

_DROP_IN_FILE = Path("/etc/systemd/system/kubelet.service.d/kube-stx-override.conf")
_DROP_IN_SECTIONS = {"Unit": {"After": "config.service"}, "Service": {"Restart": "no"}}
_PMON_FILE = Path("/etc/pmon.d/kubelet.conf")
_PMON_OPTIONS = {
    "process": "kubelet",
    "service": "kubelet",
    "pidfile": "/var/run/kubelet.pid",
    "style": "lsb",
    "severity": "critical",
    "restarts": "3",
    "startuptime": "5",
    "interval": "5",
    "debounce": "20",
    "subfunction": "last-config",
}


def _format_ini(sections: dict[str, dict[str, str]], separator: str) -> str:
    return "\n".join(
        f"[{name}]\n" + "".join(f"{key}{separator}{value}\n" for key, value in options.items())
        for name, options in sections.items()
    )


def with_node_ip(text: str, address: str) -> str:
    """Return the kubelet's environment file with ``--node-ip`` set. Other arguments stay."""
    flag = f"--node-ip={address}"
    lines = list(_EXTRA_ARGS_LINE.finditer(text))
    if not lines:
        return append_lines(text, f"KUBELET_EXTRA_ARGS={flag}\n")
    start, end = lines[-1].span(2)
    arguments, replacements = _NODE_IP_FLAG.subn(flag, lines[-1][2])
    return text[:start] + (arguments if replacements else f"{arguments} {flag}".strip()) + text[end:]


def ensure_node_ip(host: Host, recorder: Recorder) -> bool:
    """
    Set the node's address in the kubelet's environment file, which overrides the one from kubeadm.

    Return whether the file had another address, so that the kubelet needs a restart.
    """
    path = Path("/etc/default" if Path("/etc/debian_version").exists() else "/etc/sysconfig", "kubelet")
    address = control_plane.declared_identity(host)["advertise_address"]
    cluster_host = host.addresses["cluster_host"]
    if address == cluster_host["floating"] and not host.config.advertise_address:  # the playbook built it
        address = cluster_host["controller_0"]
    old_text = read_or_empty(path)
    ensure_file(recorder, path, with_node_ip(old_text, address), desired=address)
    return any(
        old_address != address
        for line in _EXTRA_ARGS_LINE.finditer(old_text)
        for old_address in _NODE_IP_FLAG.findall(line[2])
    )


def _configure_service(host: Host, recorder: Recorder) -> None:
    record = host.record
    drop_in_text = _format_ini(_DROP_IN_SECTIONS, "=")
    state = systemd.unit_properties(_UNIT)[0]["ActiveState"]
    # Until the unlock, nothing else restarts a kubelet that is down.
    is_down = state != "active" and not control_plane.will_be_created(host)
    needs_restart = (
        is_down
        or record.is_pending(_PENDING_RESTART)
        or ensure_node_ip(host, host.new_recorder(dry_run=True))
    )
    needs_reload = record.is_pending(_PENDING_RELOAD) or read_or_empty(_DROP_IN_FILE) != drop_in_text
    log.debug("%s is %s; needs a reload: %s, a restart: %s", _UNIT, state, needs_reload, needs_restart)
    if not recorder.dry_run:
        record.set_pending(_PENDING_RESTART, needs_restart)
        record.set_pending(_PENDING_RELOAD, needs_reload)
    ensure_node_ip(host, recorder)
    ensure_file(recorder, _DROP_IN_FILE, drop_in_text, 0o644)
    ensure_file(recorder, _PMON_FILE, _format_ini({"process": _PMON_OPTIONS}, " = "), 0o644)
    if needs_reload:
        attributes = {"": describe_change(None, "reloaded")}
        recorder.update(services.KIND, "systemd", attributes, lambda: systemd.systemctl("daemon-reload"))
    if needs_restart:
        diff = describe_change(state, "restarted")
        services.restart(recorder, "kubelet", f"{_UNIT} state", diff, lambda: systemd.restart(_UNIT))
    systemd.enable(recorder, "kubelet")
    if not recorder.dry_run:
        record.set_pending(_PENDING_RESTART, False)
        record.set_pending(_PENDING_RELOAD, False)


def _share_credentials(host: Host, recorder: Recorder) -> None:
    """Let the administrators read ``admin.conf``, and copy the keys that the second controller needs."""
    shared_dir = host.permanent_dir / "kubernetes/pki"
    admin_gid = grp.getgrnam(facts.ADMIN_GROUP).gr_gid
    folders.ensure(recorder, shared_dir, 0o700)
    is_future_cluster = recorder.dry_run and control_plane.will_be_created(host)
    if is_future_cluster:
        recorder.update("file", str(ADMIN_CONF), {"": describe_change(None, f"0640 0:{admin_gid}")})
        recorder.defer("kubeadm has not written it yet.", "file", str(ADMIN_CONF))
    else:
        ensure_file(recorder, ADMIN_CONF, ADMIN_CONF.read_bytes(), 0o640, owner=(0, admin_gid), show=False)
    for name in _SHARED_KEYS:
        source = PKI_DIR / name
        content = KNOWN_AFTER_APPLY if is_future_cluster else source.read_bytes()
        ensure_file(recorder, shared_dir / name, content, 0o600, show=False, desired=f"a copy of {source}")


def converge(host: Host, recorder: Recorder) -> None:
    """Configure the kubelet's supervision, share the credentials, and flag Kubernetes as configured."""
    _configure_service(host, recorder)
    _share_credentials(host, recorder)
    if not _COMPLETE_FLAG.exists():
        ensure_file(recorder, _COMPLETE_FLAG, "", 0o644)
