"""The sysctls that Kubernetes networking needs."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands
from saltext_estate.core.plan.edits import Edits
from saltext_estate.k8s_bringup.config import BringupConfig

from .context import Host

_FILE = Path("/etc/sysctl.d/k8s.conf")
_MODULES = Path("/etc/modules-load.d/k8s-bringup.conf")
_IPV6_FORWARDING = "net.ipv6.conf.all.forwarding"
_USUAL = {
    "net.bridge.bridge-nf-call-ip6tables": "1",
    "net.bridge.bridge-nf-call-iptables": "1",
    "net.ipv4.ip_forward": "1",
    "net.ipv4.conf.default.rp_filter": "0",
    "net.ipv4.conf.all.rp_filter": "0",
    _IPV6_FORWARDING: "1",
}


def desired_sysctls(wanted: BringupConfig) -> dict[str, str]:
    """A host that forwards IPv6 ignores router advertisements, and may lose its route by that."""
    spared = {} if wanted.starlingx or ":" in wanted.cluster_pod_subnet else {_IPV6_FORWARDING: None}
    return {key: value for key, value in {**_USUAL, **spared, **wanted.sysctls}.items() if value is not None}


def _path(key: str) -> Path:
    return Path("/proc/sys", key.replace(".", "/"))


def _value(key: str) -> str:
    return " ".join(_path(key).read_text().split())


def _set(key: str, value: str) -> None:
    try:
        _path(key).write_text(value)
    except OSError as err:
        raise EstateError(f"{key} cannot be set to {value}: {err.strerror}.") from None
    if _value(key) != value:
        raise EstateError(f"The kernel has {key} at {_value(key)}, after it was set to {value}.")


def sysctls(host: Host, edits: Edits) -> None:
    """``sysctl --system`` would also apply every other file, which is not ours to do."""
    goal = {key: " ".join(value.split()) for key, value in desired_sysctls(host.config).items()}
    if bridged := [key for key in goal if key.startswith("net.bridge.")]:
        edits.file(_MODULES, "br_netfilter\n", 0o644)
        if not _path(bridged[0]).exists() and not edits.test and commands.find_program("modprobe"):
            commands.run(["modprobe", "br_netfilter"], check=False)
    for key, value in goal.items():
        if not _path(key).exists():
            hint = " It needs the module br_netfilter." if key in bridged else ""
            edits.warnings.append(f"This kernel has no {key}.{hint}")
        elif _value(key) != value:
            edits.do(key, _value(key), value, partial(_set, key, value))
    # Last, so that a value which the kernel refuses is not saved for the next boot.
    edits.file(_FILE, "".join(f"{key} = {value}\n" for key, value in goal.items()), 0o644)
