"""The controller's addresses on ``lo``."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from ipaddress import ip_interface
from pathlib import Path

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands, systemd
from saltext_estate.core.plan.edits import Edits
from saltext_estate.k8s_bringup import last_config
from saltext_estate.k8s_bringup.config import networks

from . import interfaces
from .context import Host

_UNIT = Path("/etc/systemd/system/k8s-bringup-loopback.service")
_PROMOTE = Path("/proc/sys/net/ipv4/conf/lo/promote_secondaries")


def _ip(*arguments: str) -> None:
    commands.run(["ip", "address", *arguments])


def _options(address: str, label: str, scope: str) -> list[str]:
    """IPv6 has neither scopes to choose nor labels."""
    if ":" in address:
        return [address, "dev", "lo"]
    return [address, "dev", "lo", "scope", scope, *(["broadcast", "+", "label", label] if label else [])]


def _scope(address: str) -> str:
    """The addresses of a subnet must share one."""
    subnet = ip_interface(address).network
    on_lo = [one for one in interfaces.list_addresses() if one.device == "lo"]
    return next((one.scope for one in on_lo if ip_interface(str(one)).network == subnet), "host")


def _ours_before(host: Host) -> list[str]:
    """Only after a run of the playbook must they be worked out from its inputs."""
    if (recorded := host.record.get("loopback")) is not None:
        return list(recorded)
    last = last_config.load(host) if host.config.starlingx else None
    return list(networks.loopback_addresses(*last)) if last else []


@contextmanager
def _sparing_others() -> Iterator[None]:
    """Deleting a subnet's first address would otherwise take the rest along, whoever owns them."""
    before = _PROMOTE.read_text()
    _PROMOTE.write_text("1")
    try:
        yield
    finally:
        _PROMOTE.write_text(before)


def _delete(address: str) -> None:
    with _sparing_others():
        _ip("delete", address, "dev", "lo")


def _on_lo() -> set[str]:
    return {str(one) for one in interfaces.list_addresses() if one.device == "lo"}


def converge(host: Host, edits: Edits) -> None:
    """This also removes the old floating address."""
    elsewhere = {one.address for one in interfaces.list_addresses() if one.device != "lo"}
    every = networks.loopback_addresses(dict(host.config), host.config.start_index)
    goal = {address: label for address, label in every.items() if address.partition("/")[0] not in elsewhere}
    present, before = _on_lo(), _ours_before(host)
    bare = {address.partition("/")[0] for address in goal}
    stale = sorted(one for one in present - set(goal) if one in before or one.partition("/")[0] in bare)
    if not edits.test:
        host.record.put(loopback=sorted({*goal, *stale}))
    for address in stale:
        edits.do(address, "on lo", None, partial(_delete, address))
    for address, label in goal.items():
        if address not in present:
            edits.do(address, None, "on lo", partial(_add, address, label))
    if not edits.test:
        if wrong := (set(goal) - _on_lo()) | (set(stale) & _on_lo()):
            raise EstateError(f"lo did not keep the change of {', '.join(sorted(wrong))}.")
        host.record.put(loopback=sorted(goal))
    if not host.config.starlingx:  # there, the unlock makes them last
        _keep_over_reboots(edits, goal.items())


def _add(address: str, label: str) -> None:
    _ip("add", *_options(address, label, _scope(address)))


def _keep_over_reboots(edits: Edits, goal: Iterable[tuple[str, str]]) -> None:
    program = commands.find_program("ip") or "ip"
    replace = [program, "address", "replace"]
    lines = [
        f"ExecStart={systemd.format_exec_start([*replace, *_options(address, label, 'host')])}\n"
        for address, label in goal
    ]
    edits.file(
        _UNIT,
        "# Written by saltext-estate.\n[Unit]\nDescription=Addresses of the Kubernetes controller\n"
        f"Before=kubelet.service\n\n[Service]\nType=oneshot\nRemainAfterExit=yes\n{''.join(lines)}\n"
        "[Install]\nWantedBy=multi-user.target\n",
        0o644,
    )
    systemd.enable(edits, _UNIT.name)
