"""Builds the stand-in ``.deb``."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Literal

from saltext_estate.core.host import commands

# The step that fails, if any. With "scripts" none does: the install edits config.yaml and starts the proxy.
Fault = Literal["", "tick", "status", "install", "scripts"]

_TICK_UNIT = """\
[Service]
Type=oneshot
User=monky-deployd
ExecStart=/usr/bin/monky-deployd tick
StateDirectory=monky-deployd
ProtectSystem=strict
ReadWritePaths=/etc/monky-deployd
UMask=0077
"""
_TIMER_UNIT = """\
[Timer]
OnActiveSec=1h
OnUnitActiveSec=1h
AccuracySec=100ms

[Install]
WantedBy=timers.target
"""
_PROXY_UNIT = """\
[Service]
User=monky-deployd
ExecStart=/usr/bin/monky-deployd proxy

[Install]
WantedBy=multi-user.target
"""
_POSTINST = """\
#!/bin/sh -e
getent passwd monky-deployd >/dev/null || useradd --system --user-group monky-deployd
install -d -m 770 -g monky-deployd /etc/monky-deployd
"""
_POSTINST_ENDINGS = {
    "install": "exit 1\n",
    "scripts": "echo 'packaged: true' >>/etc/monky-deployd/config.yaml\n"
    "systemctl daemon-reload\nsystemctl start monky-deployd-proxy\n",
}


def build(version: str, fault: Fault = "", name: str = "monky-deployd") -> bytes:
    """Return a ``.deb`` of the stand-in agent and its three units, which fails at the step ``fault``."""
    control = (
        f"Package: {name}\nVersion: {version}\nArchitecture: all\nDepends: python3-yaml\n"
        "Maintainer: estate-lab <lab@example.invalid>\nDescription: Stand-in for the pull agent\n"
    )
    texts_by_path = {
        "DEBIAN/control": control,
        "DEBIAN/postinst": _POSTINST + _POSTINST_ENDINGS.get(fault, ""),
        "usr/bin/monky-deployd": f"#!/usr/bin/python3\n{Path(__file__).with_name('agent.py').read_text()}",
        "usr/share/monky-deployd/build.json": json.dumps({"version": version, "fault": fault}),
        "lib/systemd/system/monky-deployd.service": _TICK_UNIT,
        "lib/systemd/system/monky-deployd.timer": _TIMER_UNIT,
        "lib/systemd/system/monky-deployd-proxy.service": _PROXY_UNIT,
    }
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder, "tree")
        deb = Path(folder, "agent.deb")
        for path, text in texts_by_path.items():
            (tree / path).parent.mkdir(parents=True, exist_ok=True)
            (tree / path).write_text(text)
        for entry in (tree, *tree.rglob("*")):
            entry.chmod(0o755 if entry.is_dir() or entry.read_text().startswith("#!") else 0o644)
        commands.run(["dpkg-deb", "--root-owner-group", "-Zgzip", "--build", tree, deb])
        return deb.read_bytes()
