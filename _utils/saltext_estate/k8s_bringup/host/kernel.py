"""Set the sysctls that Kubernetes networking needs, and record the values that they replace."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from saltext_estate.core.errors import EstateError, PlanExceededError, log_failure
from saltext_estate.core.host import commands
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.file_changes import ensure_file, read_or_empty, track_file
from saltext_estate.core.plan.ownership import OwnershipRecord
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup.config import BringupConfig

from .context import Host

KIND = "sysctl"
MODULES_FILE = Path("/etc/modules-load.d/k8s-bringup.conf")

_SYSCTL_FILE = Path("/etc/sysctl.d/k8s.conf")
_PROC_DIR = Path("/proc/sys")
_BRIDGE_MODULE = "br_netfilter"
_BRIDGE_PREFIX = "net.bridge."
_BRIDGE_SYSCTL = "net.bridge.bridge-nf-call-iptables"  # it exists once the module is loaded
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


def bridge_sysctls(config: BringupConfig) -> list[str]:
    """Return the keys of the desired sysctls that need the module ``br_netfilter``."""
    return [key for key in desired_sysctls(config) if key.startswith(_BRIDGE_PREFIX)]


def _proc_path(key: str) -> Path:
    return _PROC_DIR / key.replace(".", "/")


def read_sysctl(key: str) -> str | None:
    """Return a sysctl's value with single spaces, or None if this kernel has no such key."""
    return " ".join(_proc_path(key).read_text().split()) if _proc_path(key).exists() else None


def write_sysctl(key: str, value: str) -> None:
    """Set a sysctl of the running kernel, and read it back."""
    try:
        _proc_path(key).write_text(f"{value}\n")  # without the newline, an empty value would not be written
    except OSError as error:
        raise EstateError(f"{key} cannot be set to {value}: {error.strerror}.") from error
    if read_sysctl(key) != value:
        raise EstateError(f"The kernel has {key} at {read_sysctl(key)}, after it was set to {value}.")


def _load_bridge_module(recorder: Recorder, record: OwnershipRecord) -> None:
    """Load ``br_netfilter``, now and at boot. Until it is loaded, its sysctls cannot be read."""
    track_file(record, MODULES_FILE, is_marked=True)
    ensure_file(recorder, MODULES_FILE, f"{_BRIDGE_MODULE}\n", 0o644)
    if _proc_path(_BRIDGE_SYSCTL).exists() or not commands.find_program("modprobe"):
        return
    probe = commands.run(["modprobe", "--dry-run", "--first-time", _BRIDGE_MODULE], check=False)
    if probe.status:  # this kernel lacks it, or has it already
        return
    attributes = {"": describe_change(None, "loaded")}
    try:
        recorder.update(
            "module", _BRIDGE_MODULE, attributes, lambda: commands.run(["modprobe", _BRIDGE_MODULE])
        )
    except PlanExceededError:
        raise
    except EstateError as error:  # as in a container. Each sysctl that needs it gets a warning.
        log_failure(error)
    recorder.defer(f"The module {_BRIDGE_MODULE} is not loaded yet.", KIND, _BRIDGE_PREFIX)


def _track_sysctl(record: OwnershipRecord, key: str, value: str) -> None:
    """Record a sysctl's first value. That is not known if an earlier run, without a record, has saved it."""
    if (KIND, key) in record.entries:
        return
    if any(line.startswith(f"{key} = ") for line in read_or_empty(_SYSCTL_FILE).splitlines()):
        record.track(KIND, key, "fields", secrets=[""])
    else:
        record.track(KIND, key, "fields", {"": value})
    record.save()


def sysctls(host: Host, recorder: Recorder) -> None:
    """
    Set each sysctl now, and save them for the next boot.

    They are written one by one, since ``sysctl --system`` would also apply every other file on the host.
    """
    record = host.open_ownership(recorder.dry_run)
    desired = {key: " ".join(value.split()) for key, value in desired_sysctls(host.config).items()}
    bridge_keys = bridge_sysctls(host.config)
    if bridge_keys:
        _load_bridge_module(recorder, record)
    for key, value in desired.items():
        current = read_sysctl(key)
        if current is None:
            hint = f" It needs the module {_BRIDGE_MODULE}." if key in bridge_keys else ""
            recorder.warnings.append(f"This kernel has no {key}.{hint}")
            continue
        _track_sysctl(record, key, current)
        if current != value:
            recorder.update(
                KIND, key, {"": describe_change(current, value)}, partial(write_sysctl, key, value)
            )
    # Last, so that a value which the kernel refuses is not saved for the next boot.
    ensure_file(
        recorder, _SYSCTL_FILE, "".join(f"{key} = {value}\n" for key, value in desired.items()), 0o644
    )
