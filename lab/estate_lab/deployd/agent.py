"""
The stand-in agent. This file becomes ``/usr/bin/monky-deployd`` on a host.

The real agent is not public. This one fails wherever its documented needs are not met, and refuses a
grant that is expired or that it has seen before.
"""

from __future__ import annotations

import base64
import json
import signal
import sys
import time
from pathlib import Path
from typing import Any

import yaml

ETC, DATA = Path("/etc/monky-deployd"), Path("/var/lib/monky-deployd")
BUILD = Path("/usr/share/monky-deployd/build.json")


def _append(name: str, line: str) -> None:
    with (DATA / name).open("a") as file:
        print(line, file=file)


def _redeem(file: Path) -> None:
    grant, spent = file.read_text().strip(), DATA / "spent"
    if spent.exists() and grant in spent.read_text().split():
        sys.exit(f"tenancy refused {grant}: already used")  # as careless as a real program may be
    try:
        expires = json.loads(base64.urlsafe_b64decode(grant.split(".")[1] + "=="))["exp"]
    except (ValueError, LookupError):
        sys.exit(f"tenancy refused {grant}: malformed")
    if expires < time.time():
        sys.exit(f"tenancy refused {grant}: expired")
    _append("spent", grant)
    (DATA / "token").write_text(f"token-{grant[-16:][::-1]}")
    file.unlink()


def tick(build: dict[str, Any]) -> None:
    _append("ticks", build["version"])
    if build["fault"] == "tick":
        sys.exit("panic: this release cannot start")
    config = yaml.safe_load((ETC / "config.yaml").read_text())
    time.sleep(config.get("tick_seconds", 0))
    for name in (config["identity"], *config.get("bao", {}).values()):
        Path(name).read_bytes()
    if config["transport"] == "sdk" and config["tenancy"]["port"] != 443:
        sys.exit("ziti: service not available\nTypeError: 'NoneType' object is not subscriptable")
    if (ETC / "bootstrap.jwt").exists():
        _redeem(ETC / "bootstrap.jwt")
    if not (DATA / "token").exists():
        sys.exit("no token and no grant")
    (DATA / "checked-in").write_text(f"{config['env_id']} at {config['site']}")
    print("checked in")


def status(build: dict[str, Any]) -> None:
    if build["fault"] == "status" or (DATA / "sick").exists() or not (DATA / "checked-in").exists():
        sys.exit(f"monky-deployd {build['version']}: not checked in")
    print(f"monky-deployd {build['version']}: checked in as {(DATA / 'checked-in').read_text()}")


def proxy(build: dict[str, Any]) -> None:
    signal.pause()


if __name__ == "__main__":
    {"tick": tick, "status": status, "proxy": proxy}[sys.argv[1]](json.loads(BUILD.read_text()))
