"""
Routes ``ssh``, ``scp`` and ``ping`` to emulators, whatever address they are given.

Wrappers with those names go in the site's ``bin``. They run ``ssh_proxy_command.py``, which connects only
to the routes in ``routes.json``, so a rehearsal of real pillar cannot reach a real device.
"""

from __future__ import annotations

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

# Shell code that removes the caller's -F and -i options, which are meant for real devices. They cannot be
# overridden, since ssh uses the last -F and every -i.
_DROP_CALLER_FILES = """\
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


def install_wrappers(root: Path) -> None:
    """Write the wrappers, and a key for them to log in with, to the site in ``root``."""
    proxy_command = [
        sys.executable,
        "-I",
        "-S",
        str(Path(__file__).with_name("ssh_proxy_command.py")),
        str(root / "routes.json"),
    ]
    # ssh keeps the first value of each option, so these win over the caller's.
    options = [
        "-F/dev/null",
        f"-i{root / 'ssh_key'}",
        "-oIdentityAgent=none",
        f"-oProxyCommand={shlex.join([*proxy_command, 'connect', '%h', '%p'])}",
        "-oProxyUseFdpass=yes",
        f'-oUserKnownHostsFile="{root / "known_hosts"}"',
        "-oStrictHostKeyChecking=accept-new",
    ]
    ssh_commands = {name: [shutil.which(name) or name, *options] for name in ("ssh", "scp")}
    (root / "bin").mkdir(parents=True, exist_ok=True)
    keygen_argv = ["ssh-keygen", "-q", "-ted25519", "-N", "", "-f", str(root / "ssh_key")]
    subprocess.run(keygen_argv, check=True, timeout=30, stdin=subprocess.DEVNULL)
    for name, argv in {**ssh_commands, "ping": [*proxy_command, "ping"]}.items():
        # ssh runs ProxyCommand through $SHELL with a socket as stdin, which can make bash read ~/.bashrc.
        wrapper = f'#!/bin/sh\n{_DROP_CALLER_FILES}SHELL=/bin/sh exec {shlex.join(argv)} "$@"\n'
        (root / "bin" / name).write_text(wrapper)
        (root / "bin" / name).chmod(0o755)
