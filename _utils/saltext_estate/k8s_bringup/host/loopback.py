"""Manage the controller's derived addresses on ``lo``."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from ipaddress import ip_interface
from pathlib import Path

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands, systemd
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.file_changes import ensure_file
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup import last_config
from saltext_estate.k8s_bringup.config import networks

from . import interfaces
from .context import Host

log = logging.getLogger(__name__)

KIND = "address"
UNIT_KIND = "unit"
UNIT_FILE = Path("/etc/systemd/system/k8s-bringup-loopback.service")

_PROMOTE_SECONDARIES = Path("/proc/sys/net/ipv4/conf/lo/promote_secondaries")


def _address_arguments(address: str, label: str, scope: str) -> list[str]:
    """Return the arguments of ``ip address add``. An IPv6 address takes neither a scope nor a label."""
    if ":" in address:
        return [address, "dev", "lo"]
    return [address, "dev", "lo", "scope", scope, *(["broadcast", "+", "label", label] if label else [])]


def _choose_scope(address: str) -> str:
    """Return the scope that the address's subnet already has on ``lo``, since all of it must share one."""
    subnet = ip_interface(address).network
    entries = [entry for entry in interfaces.list_addresses() if entry.device == "lo"]
    return next((entry.scope for entry in entries if ip_interface(str(entry)).network == subnet), "host")


def _previously_managed(host: Host) -> list[str]:
    """Return the addresses of the last run: from the record, or else from the playbook's last inputs."""
    recorded = host.record.get("loopback")
    if recorded is not None:
        return list(recorded)
    last_run = last_config.load(host) if host.config.is_starlingx else None
    return list(networks.loopback_addresses(*last_run)) if last_run else []


@contextmanager
def _promoting_secondaries() -> Iterator[None]:
    """Keep a subnet's other addresses, whoever added them, when its first one is deleted."""
    original = _PROMOTE_SECONDARIES.read_text()
    _PROMOTE_SECONDARIES.write_text("1")
    try:
        yield
    finally:
        _PROMOTE_SECONDARIES.write_text(original)


def _add_address(address: str, label: str) -> None:
    commands.run(["ip", "address", "add", *_address_arguments(address, label, _choose_scope(address))])


def delete_address(address: str) -> None:
    """Take an address off ``lo``."""
    with _promoting_secondaries():
        commands.run(["ip", "address", "delete", address, "dev", "lo"])


def list_addresses() -> set[str]:
    """Return the addresses on ``lo``, each as ``ADDRESS/PREFIX``."""
    return {str(entry) for entry in interfaces.list_addresses() if entry.device == "lo"}


def _without_prefix(address: str) -> str:
    return address.partition("/")[0]


def converge(host: Host, recorder: Recorder) -> None:
    """Add the derived addresses that no other device has, and remove the last run's that are now stale."""
    on_other_devices = {entry.address for entry in interfaces.list_addresses() if entry.device != "lo"}
    derived = networks.loopback_addresses(dict(host.config), host.config.start_index)
    desired = {
        address: label
        for address, label in derived.items()
        if _without_prefix(address) not in on_other_devices
    }
    present = list_addresses()
    previous = _previously_managed(host)
    desired_ips = set(map(_without_prefix, desired))
    stale = sorted(
        address
        for address in present - set(desired)
        if address in previous or _without_prefix(address) in desired_ips
    )
    log.debug("lo has %s; it needs %s, and must lose %s", sorted(present), list(desired), stale)
    host.track_only(recorder.dry_run, KIND, {address: address in present for address in desired})
    if not recorder.dry_run:
        host.record.put(loopback=sorted({*desired, *stale}))
    for address in stale:
        attributes = {"": describe_change("on lo", None)}
        recorder.delete(KIND, address, attributes, partial(delete_address, address), identity=address)
    for address, label in desired.items():
        if address not in present:
            attributes = {"": describe_change(None, "on lo")}
            recorder.create(KIND, address, attributes, partial(_add_address, address, label))
    if not recorder.dry_run:
        actual = list_addresses()
        wrong = (set(desired) - actual) | (set(stale) & actual)
        if wrong:
            raise EstateError(f"lo did not keep the change of {', '.join(sorted(wrong))}.")
        host.record.put(loopback=sorted(desired))
    if not host.config.is_starlingx:  # there, the unlock makes the addresses permanent
        host.track_only(recorder.dry_run, UNIT_KIND, {UNIT_FILE.name: False})  # only the pack uses this name
        _install_boot_unit(recorder, desired)


def _install_boot_unit(recorder: Recorder, labels_by_address: Mapping[str, str]) -> None:
    """Install a systemd unit that adds the addresses at boot, before the kubelet starts."""
    replace_command = [commands.find_program("ip") or "ip", "address", "replace"]
    lines = []
    for address, label in labels_by_address.items():
        argv = [*replace_command, *_address_arguments(address, label, "host")]
        lines.append(f"ExecStart={systemd.format_exec_start(argv)}\n")
    ensure_file(
        recorder,
        UNIT_FILE,
        "# Written by saltext-estate.\n[Unit]\nDescription=Addresses of the Kubernetes controller\n"
        f"Before=kubelet.service\n\n[Service]\nType=oneshot\nRemainAfterExit=yes\n{''.join(lines)}\n"
        "[Install]\nWantedBy=multi-user.target\n",
        0o644,
    )
    systemd.enable(recorder, UNIT_FILE.name)


def delete_unit() -> None:
    """Disable and delete the unit that adds the addresses at boot."""
    systemd.systemctl("disable", "--now", "--", UNIT_FILE.name)
    UNIT_FILE.unlink()
    systemd.systemctl("daemon-reload")
