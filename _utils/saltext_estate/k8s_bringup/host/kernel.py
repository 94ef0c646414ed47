"""Set the sysctls that Kubernetes networking needs."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.file_changes import ensure_file
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup.config import BringupConfig

from .context import Host

_SYSCTL_FILE = Path("/etc/sysctl.d/k8s.conf")
_MODULES_FILE = Path("/etc/modules-load.d/k8s-bringup.conf")
_IPV6_FORWARDING = "net.ipv6.conf.all.forwarding"
_DEFAULT_SYSCTLS = {
    "net.bridge.bridge-nf-call-ip6tables": "1",
    "net.bridge.bridge-nf-call-iptables": "1",
    "net.ipv4.ip_forward": "1",
    "net.ipv4.conf.default.rp_filter": "0",
    "net.ipv4.conf.all.rp_filter": "0",
    _IPV6_FORWARDING: "1",
}


def desired_sysctls(config: BringupConfig) -> dict[str, str]:
    """
    Return the default sysctls, with pillar's merged over them.

    IPv6 forwarding is on only where it is needed: it makes a host ignore router advertisements,
    which can cost it its route.
    """
    needs_ipv6_forwarding = config.is_starlingx or ":" in config.cluster_pod_subnet
    unneeded = {} if needs_ipv6_forwarding else {_IPV6_FORWARDING: None}
    merged = {**_DEFAULT_SYSCTLS, **unneeded, **config.sysctls}
    return {key: value for key, value in merged.items() if value is not None}


def _proc_path(key: str) -> Path:
    return Path("/proc/sys", key.replace(".", "/"))


def _read_sysctl(key: str) -> str:
    return " ".join(_proc_path(key).read_text().split())


def _write_sysctl(key: str, value: str) -> None:
    try:
        _proc_path(key).write_text(value)
    except OSError as error:
        raise EstateError(f"{key} cannot be set to {value}: {error.strerror}.") from error
    if _read_sysctl(key) != value:
        raise EstateError(f"The kernel has {key} at {_read_sysctl(key)}, after it was set to {value}.")


def _load_bridge_module(recorder: Recorder, bridge_key: str) -> None:
    """Load ``br_netfilter``, now and at boot. Until it is loaded, its sysctls cannot be read."""
    is_new = ensure_file(recorder, _MODULES_FILE, "br_netfilter\n", 0o644)
    if _proc_path(bridge_key).exists() or not commands.find_program("modprobe"):
        return
    if not recorder.dry_run:
        commands.run(["modprobe", "br_netfilter"], check=False)
    elif is_new:
        recorder.defer("The module br_netfilter is not loaded yet.", "sysctl", "net.bridge.")


def sysctls(host: Host, recorder: Recorder) -> None:
    """
    Set each sysctl now, and save them for the next boot.

    They are written one by one, since ``sysctl --system`` would also apply every other file on the host.
    """
    desired = {key: " ".join(value.split()) for key, value in desired_sysctls(host.config).items()}
    bridge_keys = [key for key in desired if key.startswith("net.bridge.")]
    if bridge_keys:
        _load_bridge_module(recorder, bridge_keys[0])
    for key, value in desired.items():
        if not _proc_path(key).exists():
            hint = " It needs the module br_netfilter." if key in bridge_keys else ""
            recorder.warnings.append(f"This kernel has no {key}.{hint}")
        elif _read_sysctl(key) != value:
            attributes = {"": describe_change(_read_sysctl(key), value)}
            recorder.update("sysctl", key, attributes, partial(_write_sysctl, key, value))
    # Last, so that a value which the kernel refuses is not saved for the next boot.
    ensure_file(
        recorder, _SYSCTL_FILE, "".join(f"{key} = {value}\n" for key, value in desired.items()), 0o644
    )
