"""What StarlingX expects of a new control plane: pmon in charge of the kubelet, and keys for the mate."""

from __future__ import annotations

import grp
import re
from pathlib import Path

from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.host import systemd
from saltext_estate.core.plan.edits import Edits, appended, text_of
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.host.context import ADMIN_CONF, PKI_DIR, Host

from . import facts, folders

_UNIT = "kubelet.service"
_SHARED_KEYS = ("ca.crt", "ca.key", "sa.pub", "sa.key")
_COMPLETE = Path("/etc/platform/.initial_k8s_config_complete")
_RELOAD, _RESTART = "reload of the kubelet's unit", "restart of the StarlingX kubelet"
_NODE_IP = re.compile(r"--node-ip[= ]([^\s\"']+)")
_EXTRA_ARGS = re.compile(r"""(?m)^KUBELET_EXTRA_ARGS=(["']?)(.*?)\1[ \t]*$""")

_DROP_IN = Path("/etc/systemd/system/kubelet.service.d/kube-stx-override.conf")
_OVERRIDE = {"Unit": {"After": "config.service"}, "Service": {"Restart": "no"}}
_PMON_CONF = Path("/etc/pmon.d/kubelet.conf")
_PMON = {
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


def _ini(sections: dict[str, dict[str, str]], equals: str) -> str:
    return "\n".join(
        f"[{name}]\n" + "".join(f"{key}{equals}{value}\n" for key, value in options.items())
        for name, options in sections.items()
    )


def with_node_ip(text: str, address: str) -> str:
    """Other arguments stay."""
    flag = f"--node-ip={address}"
    if not (lines := list(_EXTRA_ARGS.finditer(text))):
        return appended(text, f"KUBELET_EXTRA_ARGS={flag}\n")
    start, end = lines[-1].span(2)
    words, replaced = _NODE_IP.subn(flag, lines[-1][2])
    return text[:start] + (words if replaced else f"{words} {flag}".strip()) + text[end:]


def ensure_node_ip(host: Host, edits: Edits) -> bool:
    """Whether the file named another address, which wins over the one that kubeadm passes."""
    path = Path("/etc/default" if Path("/etc/debian_version").exists() else "/etc/sysconfig", "kubelet")
    address, derived = (
        control_plane.declared_identity(host)["advertise_address"],
        host.addresses["cluster_host"],
    )
    if address == derived["floating"] and not host.config.advertise_address:  # as the playbook built it
        address = derived["controller_0"]
    old = text_of(path)
    edits.file(path, with_node_ip(old, address))
    return any(one != address for line in _EXTRA_ARGS.finditer(old) for one in _NODE_IP.findall(line[2]))


def _service(host: Host, edits: Edits) -> None:
    record, override = host.record, _ini(_OVERRIDE, "=")
    state = systemd.unit_properties(_UNIT)[0]["ActiveState"]
    down = state != "active" and not control_plane.will_be_created(
        host
    )  # until the unlock, nothing else restarts it
    restart = down or record.is_pending(_RESTART) or ensure_node_ip(host, Edits(test=True))
    reload = record.is_pending(_RELOAD) or text_of(_DROP_IN) != override
    if not edits.test:
        record.set_pending(_RESTART, restart)
        record.set_pending(_RELOAD, reload)
    ensure_node_ip(host, edits)
    edits.file(_DROP_IN, override, 0o644)
    edits.file(_PMON_CONF, _ini({"process": _PMON}, " = "), 0o644)
    if reload:
        edits.do("systemd", None, "reloaded", lambda: systemd.systemctl("daemon-reload"))
    if restart:
        edits.do(f"{_UNIT} state", state, "restarted", lambda: systemd.restart(_UNIT))
    systemd.enable(edits, _UNIT)
    if not edits.test:
        record.set_pending(_RESTART, False)
        record.set_pending(_RELOAD, False)


def _keys(host: Host, edits: Edits) -> None:
    shared, group = host.permanent_dir / "kubernetes/pki", grp.getgrnam(facts.ADMIN_GROUP).gr_gid
    folders.ensure(edits, shared, 0o700)
    if edits.test and control_plane.will_be_created(host):
        edits.do(str(ADMIN_CONF), None, f"0640 0:{group}")
        for name in _SHARED_KEYS:
            edits.do(str(shared / name), MASK if (shared / name).exists() else None, MASK)
        return
    edits.file(ADMIN_CONF, ADMIN_CONF.read_bytes(), 0o640, owner=(0, group), show=False)
    for name in _SHARED_KEYS:
        edits.file(shared / name, (PKI_DIR / name).read_bytes(), 0o600, show=False)


def converge(host: Host, edits: Edits) -> None:
    _service(host, edits)
    _keys(host, edits)
    if not _COMPLETE.exists():
        edits.file(_COMPLETE, "", 0o644)
