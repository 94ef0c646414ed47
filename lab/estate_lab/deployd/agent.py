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

CONFIG_DIR = Path("/etc/monky-deployd")
DATA_DIR = Path("/var/lib/monky-deployd")
BUILD_FILE = Path("/usr/share/monky-deployd/build.json")  # has the version, and the fault to simulate


def _append_line(name: str, line: str) -> None:
    with (DATA_DIR / name).open("a") as file:
        print(line, file=file)


def _redeem(grant_file: Path) -> None:
    """Exchange the grant for a token. Errors quote the grant on purpose, as a careless program might."""
    grant = grant_file.read_text().strip()
    spent_file = DATA_DIR / "spent"
    if spent_file.exists() and grant in spent_file.read_text().split():
        sys.exit(f"tenancy refused {grant}: already used")
    try:
        expires = json.loads(base64.urlsafe_b64decode(grant.split(".")[1] + "=="))["exp"]
    except (ValueError, LookupError):
        sys.exit(f"tenancy refused {grant}: malformed")
    if expires < time.time():
        sys.exit(f"tenancy refused {grant}: expired")
    _append_line("spent", grant)
    (DATA_DIR / "token").write_text(f"token-{grant[-16:][::-1]}")
    grant_file.unlink()


def tick(build: dict[str, Any]) -> None:
    """Run once: read the configuration and its files, redeem any grant, and check in."""
    _append_line("ticks", build["version"])
    if build["fault"] == "tick":
        sys.exit("panic: this release cannot start")
    config = yaml.safe_load((CONFIG_DIR / "config.yaml").read_text())
    time.sleep(config.get("tick_seconds", 0))
    for path in (config["identity"], *config.get("bao", {}).values()):
        Path(path).read_bytes()  # fails if the agent's user cannot read it
    if config["transport"] == "sdk" and config["tenancy"]["port"] != 443:
        sys.exit("ziti: service not available\nTypeError: 'NoneType' object is not subscriptable")
    if (CONFIG_DIR / "bootstrap.jwt").exists():
        _redeem(CONFIG_DIR / "bootstrap.jwt")
    if not (DATA_DIR / "token").exists():
        sys.exit("no token and no grant")
    (DATA_DIR / "checked-in").write_text(f"{config['env_id']} at {config['site']}")
    print("checked in")


def status(build: dict[str, Any]) -> None:
    """Exit 0 if the agent has checked in. A test makes it fail by creating the file ``sick``."""
    if build["fault"] == "status" or (DATA_DIR / "sick").exists() or not (DATA_DIR / "checked-in").exists():
        sys.exit(f"monky-deployd {build['version']}: not checked in")
    print(f"monky-deployd {build['version']}: checked in as {(DATA_DIR / 'checked-in').read_text()}")


def proxy(build: dict[str, Any]) -> None:
    """Wait for a signal, so that the proxy unit stays active."""
    signal.pause()


if __name__ == "__main__":
    subcommands = {"tick": tick, "status": status, "proxy": proxy}
    subcommands[sys.argv[1]](json.loads(BUILD_FILE.read_text()))
