"""Manage the host's name resolution: ``/etc/hosts`` and ``/etc/resolv.conf``."""

from __future__ import annotations

import re
import stat
from pathlib import Path

from saltext_estate.core.errors import InputError
from saltext_estate.core.host import commands, file_io
from saltext_estate.core.plan.file_changes import append_lines, ensure_file, read_or_empty
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup import last_config
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.config.networks import AddressRange

from .context import Host

HOSTS_FILE = Path("/etc/hosts")
RESOLV_CONF = Path("/etc/resolv.conf")
NAME_SERVER_KIND = "nameserver"

_BLOCK_BEGIN = "# BEGIN k8s_bringup"
_BLOCK_END = "# END k8s_bringup"
_STARLINGX_LOCALHOST = "127.0.0.1\tlocalhost\tlocalhost.localdomain localhost4 localhost4.localdomain4\n"


def with_managed_block(text: str, lines: str) -> str:
    """Return the text with ``lines`` between the two markers. Raises InputError if those are damaged."""
    markers = [line.strip() for line in re.findall(rf"(?m)^(?:{_BLOCK_BEGIN}|{_BLOCK_END})[ \t\r]*$", text)]
    block = f"{_BLOCK_BEGIN}\n{lines}{_BLOCK_END}\n"
    if not markers:
        return append_lines(text, block)
    if markers != [_BLOCK_BEGIN, _BLOCK_END]:
        raise InputError(
            f"{HOSTS_FILE}: need one line {_BLOCK_BEGIN} and after it one line {_BLOCK_END}, or neither."
        )
    return re.sub(rf"(?ms)^{_BLOCK_BEGIN}[ \t\r]*$.*^{_BLOCK_END}[ \t\r]*$\n?", lambda _: block, text)


def _managed_lines(host: Host) -> str:
    """Return the pack's lines of ``/etc/hosts``. The derived names need their addresses on the host."""
    identity = control_plane.declared_identity(host)
    controller_address = host.addresses["cluster_host"]["controller_0"]
    has_derived = host.config.manages_loopback or identity["advertise_address"] == controller_address
    address_by_name = dict(host.addresses["hosts"]) if has_derived else {}
    if not host.config.manages_loopback or identity["node_name"] not in address_by_name:
        address_by_name[identity["node_name"]] = identity["advertise_address"]
    return "".join(f"{address}\t{name}\n" for name, address in address_by_name.items())


def _render_hosts_file(host: Host, lines: str) -> str:
    if not host.config.is_starlingx:
        return with_managed_block(read_or_empty(HOSTS_FILE) or "127.0.0.1\tlocalhost\n", lines)
    ipv6_localhost = "".join(re.findall(r"(?m)^::1\s.*\n", read_or_empty(HOSTS_FILE) + "\n"))
    return _STARLINGX_LOCALHOST + lines + ipv6_localhost


def hosts(host: Host, recorder: Recorder) -> None:
    """Write the node's name and the derived names to ``/etc/hosts``, and on StarlingX to its copy."""
    lines = _managed_lines(host)
    text = _render_hosts_file(host, lines)
    is_changed = ensure_file(recorder, HOSTS_FILE, text, desired=lines)
    if is_changed and not recorder.dry_run and commands.find_program("nscd"):
        commands.run(["nscd", "-i", "hosts"], check=False)  # fails if it is not running, and so has no cache
    if host.config.is_starlingx:
        ensure_file(recorder, host.permanent_dir / "hosts", text, 0o644, desired=lines)


def _parse_name_server(line: str) -> str | None:
    match = re.match(r"nameserver\s+([^\s#;]+)", line)
    return match[1] if match else None


def has_name_server(address: str) -> bool:
    """Return whether ``/etc/resolv.conf`` lists a name server."""
    return address in map(_parse_name_server, read_or_empty(RESOLV_CONF).splitlines())


def delete_name_server(address: str) -> None:
    """Take a name server out of ``/etc/resolv.conf``, and keep its other lines."""
    lines = read_or_empty(RESOLV_CONF).splitlines(keepends=True)
    text = "".join(line for line in lines if _parse_name_server(line) != address)
    file_stat = RESOLV_CONF.stat()
    owner = (file_stat.st_uid, file_stat.st_gid)
    content = text.encode(errors="surrogateescape")
    file_io.rewrite_system_file(RESOLV_CONF, content, stat.S_IMODE(file_stat.st_mode), owner)


def _previous_name_servers(host: Host) -> list[str]:
    """Return the name servers that the last run added: from the record, or else the playbook's inputs."""
    recorded = host.record.get("nameservers")
    if recorded is not None:
        return list(recorded)
    last_run = last_config.load(host) if host.config.is_starlingx else None
    if not last_run:
        return []
    inputs, start_index = last_run
    return [str(AddressRange.from_variables(inputs, "management", start_index).start)]


def resolver(host: Host, recorder: Recorder) -> None:
    """Put the management floating address first among the name servers, in place of the last run's."""
    name_server = host.addresses["management"]["floating"]
    host.track_only(recorder.dry_run, NAME_SERVER_KIND, {name_server: has_name_server(name_server)})
    lines = read_or_empty(RESOLV_CONF).splitlines(keepends=True)
    stale = set(_previous_name_servers(host)) - {name_server}
    lines = [line for line in lines if _parse_name_server(line) not in stale]
    if name_server not in map(_parse_name_server, lines):
        lines.insert(0, f"nameserver {name_server}\n")
    if not recorder.dry_run:
        host.record.put(nameservers=sorted({*stale, name_server}))
    if ensure_file(recorder, RESOLV_CONF, "".join(lines), desired=name_server) and RESOLV_CONF.is_symlink():
        recorder.warnings.append(
            f"{RESOLV_CONF} is a link to {RESOLV_CONF.resolve()}. Whatever manages that may undo this change."
        )
    if not recorder.dry_run:
        host.record.put(nameservers=[name_server])
