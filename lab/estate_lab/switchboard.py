"""
Leads ``ssh``, ``scp`` and ``ping`` to emulators, whatever address they are given.

``install`` puts programs of those names in the site's ``bin``. They run this file as a script, which
knows only the table of routes, so a rehearsal of real pillar cannot reach a real device.
"""

from __future__ import annotations

import json
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

# The last -F wins and every -i counts, so the caller's are dropped: they are for real devices.
_WITHOUT_OWN_FILES = """\
skip=
for word; do
    shift
    case "$skip$word" in
        skip:*) skip= ;;
        -F | -i) skip=skip: ;;
        *) set -- "$@" "$word" ;;
    esac
done
"""


def install(root: Path) -> None:
    script = [sys.executable, "-I", "-S", __file__, str(root / "routes.json")]
    # ssh keeps the first value of each option, so these win over the caller's.
    options = [
        "-F/dev/null",
        f"-i{root / 'ssh_key'}",
        "-oIdentityAgent=none",
        f"-oProxyCommand={shlex.join([*script, 'connect', '%h', '%p'])}",
        "-oProxyUseFdpass=yes",
        f'-oUserKnownHostsFile="{root / "known_hosts"}"',
        "-oStrictHostKeyChecking=accept-new",
    ]
    commands = {name: [shutil.which(name) or name, *options] for name in ("ssh", "scp")}
    (root / "bin").mkdir(parents=True, exist_ok=True)
    keygen = ["ssh-keygen", "-q", "-ted25519", "-N", "", "-f", str(root / "ssh_key")]
    subprocess.run(keygen, check=True, timeout=30, stdin=subprocess.DEVNULL)
    for name, argv in {**commands, "ping": [*script, "ping"]}.items():
        (root / "bin" / name).write_text(f'#!/bin/sh\n{_WITHOUT_OWN_FILES}exec {shlex.join(argv)} "$@"\n')
        (root / "bin" / name).chmod(0o755)


def main(table: str, action: str, *args: str) -> int:
    """The table maps a host to its ports, and each to a port on loopback."""
    routes = json.loads(Path(table).read_text())
    if action == "ping":
        return 0 if args[-1].lower() in routes else 1
    host, port = args
    if port not in routes.get(host.lower(), {}):
        print(f"estate-lab: no emulated device at {host} port {port}", file=sys.stderr)
        return 1
    with socket.create_connection(("127.0.0.1", routes[host.lower()][port])) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        socket.send_fds(socket.socket(fileno=1), [b"\0"], [connection.fileno()])
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
