"""
Leads ``ssh``, ``scp`` and ``ping`` to emulators, whatever address they are given.

``install`` puts programs of those names in the site's ``bin``. They run ``ssh_proxy_command.py``, which
knows only the table of routes, so a rehearsal of real pillar cannot reach a real device.
"""

from __future__ import annotations

import shlex
import shutil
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
    script = [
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
        # ssh runs its ProxyCommand by $SHELL, on a socket, where bash may read ~/.bashrc at each login.
        text = f'#!/bin/sh\n{_WITHOUT_OWN_FILES}SHELL=/bin/sh exec {shlex.join(argv)} "$@"\n'
        (root / "bin" / name).write_text(text)
        (root / "bin" / name).chmod(0o755)
