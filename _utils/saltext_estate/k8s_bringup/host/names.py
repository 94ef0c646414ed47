"""How the host looks names up: ``/etc/hosts`` and the resolver."""

from __future__ import annotations

import re
from pathlib import Path

from saltext_estate.core.errors import InputError
from saltext_estate.core.host import commands
from saltext_estate.core.plan.edits import Edits, appended, text_of
from saltext_estate.k8s_bringup import last_config
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.config.networks import AddressRange

from .context import Host

HOSTS_FILE = Path("/etc/hosts")
RESOLV_CONF = Path("/etc/resolv.conf")

_BEGIN, _END = "# BEGIN k8s_bringup", "# END k8s_bringup"
_LOCALHOST = "127.0.0.1\tlocalhost\tlocalhost.localdomain localhost4 localhost4.localdomain4\n"


def with_managed_block(text: str, block: str) -> str:
    marks = [mark.strip() for mark in re.findall(rf"(?m)^(?:{_BEGIN}|{_END})[ \t\r]*$", text)]
    whole = f"{_BEGIN}\n{block}{_END}\n"
    if not marks:
        return appended(text, whole)
    if marks != [_BEGIN, _END]:
        raise InputError(f"{HOSTS_FILE}: need one line {_BEGIN} and after it one line {_END}, or neither.")
    return re.sub(rf"(?ms)^{_BEGIN}[ \t\r]*$.*^{_END}[ \t\r]*$\n?", lambda _: whole, text)


def render_hosts_file(host: Host) -> str:
    """The platform's names are left out on a host that does not have its addresses."""
    goal = control_plane.declared_identity(host)
    derived = host.addresses["cluster_host"]["controller_0"]
    has_them = host.config.loopback or goal["advertise_address"] == derived
    names = dict(host.addresses["hosts"]) if has_them else {}
    if not host.config.loopback or goal["node_name"] not in names:
        names[goal["node_name"]] = goal["advertise_address"]
    lines = "".join(f"{address}\t{name}\n" for name, address in names.items())
    if not host.config.starlingx:
        return with_managed_block(text_of(HOSTS_FILE) or "127.0.0.1\tlocalhost\n", lines)
    return _LOCALHOST + lines + "".join(re.findall(r"(?m)^::1\s.*\n", text_of(HOSTS_FILE) + "\n"))


def hosts(host: Host, edits: Edits) -> None:
    text = render_hosts_file(host)
    if edits.file(HOSTS_FILE, text) and not edits.test and commands.find_program("nscd"):
        commands.run(["nscd", "-i", "hosts"], check=False)  # fails if it is not running, and so has no cache
    if host.config.starlingx:
        edits.file(host.permanent_dir / "hosts", text, 0o644)


def _name_server(line: str) -> str | None:
    return match[1] if (match := re.match(r"nameserver\s+([^\s#;]+)", line)) else None


def _ours_before(host: Host) -> list[str]:
    """Only after a run of the playbook must it be worked out from its inputs."""
    if (recorded := host.record.get("nameservers")) is not None:
        return list(recorded)
    last = last_config.load(host) if host.config.starlingx else None
    return [str(AddressRange.from_variables(last[0], "management", last[1]).start)] if last else []


def resolver(host: Host, edits: Edits) -> None:
    own, lines = host.addresses["management"]["floating"], text_of(RESOLV_CONF).splitlines(keepends=True)
    former = set(_ours_before(host)) - {own}
    lines = [line for line in lines if _name_server(line) not in former]
    if own not in map(_name_server, lines):
        lines.insert(0, f"nameserver {own}\n")
    if not edits.test:
        host.record.put(nameservers=sorted({*former, own}))
    if edits.file(RESOLV_CONF, "".join(lines)) and RESOLV_CONF.is_symlink():
        edits.warnings.append(f"{RESOLV_CONF} leads to {RESOLV_CONF.resolve()}, whose owner may undo this.")
    if not edits.test:
        host.record.put(nameservers=[own])
