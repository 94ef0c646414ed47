#!/usr/bin/python3
"""
A stand-in for each flock service's script, by the name that it is called by.

A daemon only holds the port that its configuration names. It keeps its output open, as a careless one would.
"""

from __future__ import annotations

import configparser
import fcntl
import json
import os
import select
import signal
import socket
import sys
from pathlib import Path

CALLS_LOG = "/var/log/flock-calls.log"
PORTS = {"barbican-api": 9311, "fm-api": 18002, "fminit": 8001, "mtcAgent": 2101, "mtcClient": 2118}

_INVENTORY = Path("/var/lib/sysinv/inventory.json")


def _option(path: str, section: str, key: str) -> str:
    parser = configparser.ConfigParser(interpolation=None)
    parser.read(path)
    return parser[section][key]


def _address(name: str) -> str:
    if name == "barbican-api":
        given = _option("/etc/barbican/barbican.conf", "DEFAULT", "bind_host")
        if (":" in given) != given.startswith("["):
            sys.exit(f"bind_host {given}: IPv6, and only that, goes in brackets.")
        return given.strip("[]")
    if name == "fm-api":
        if "authtoken" in _option("/etc/fm/api-paste.ini", "pipeline:fm-api", "pipeline"):
            sys.exit("fm-api cannot authenticate before the unlock.")
        return _option("/etc/fm/fm.conf", "api", "bind_host")
    return "controller-0" if name == "mtcClient" else "controller"


def _pid(name: str) -> int | None:
    """A running daemon holds a lock on its file."""
    with Path(f"/run/{name}.pid").open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.seek(0)
            return int(file.read())
    return None


def _start(name: str) -> None:
    if _pid(name):
        return
    try:
        family, _, _, _, address = socket.getaddrinfo(_address(name), PORTS[name])[0]
        listener = socket.create_server(address, family=family)
    except OSError as err:
        sys.exit(f"{name} cannot listen on {_address(name)}: {err}")
    with listener, Path(f"/run/{name}.pid").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if not (pid := os.fork()):
            os.setsid()
            signal.pause()
        file.write(str(pid))
    inventory = json.loads(_INVENTORY.read_text())
    if name == "mtcClient" and _pid("mtcAgent") and "mgmt" in inventory["networks"]:
        inventory["hosts"]["controller-0"] = "reported"
        _INVENTORY.write_text(json.dumps(inventory))


def _stop(name: str) -> None:
    if pid := _pid(name):
        process = os.pidfd_open(pid)  # its lock may go before its socket does
        os.kill(pid, signal.SIGTERM)
        if not select.select([process], [], [], 30)[0]:
            sys.exit(f"{name} does not stop.")


def main(name: str, words: list[str]) -> None:
    with Path(CALLS_LOG).open("a") as log:
        print(name, *words, file=log)
    ocf = (os.environ.get("OCF_ROOT"), os.environ.get("OCF_RESKEY_state"))  # noqa: SIM112
    if name == "mtcAgent" and ocf != ("/usr/lib/ocf", "active"):
        sys.exit("mtcAgent needs OCF_ROOT and OCF_RESKEY_state.")
    if words not in (["start"], ["stop"], *[["restart"]] * (name != "mtcAgent")):
        sys.exit(f"The stand-in does not know: {name} {' '.join(words)}")
    if words != ["start"]:
        _stop(name)
    if words != ["stop"]:
        _start(name)


if __name__ == "__main__":
    main(Path(sys.argv[0]).name, sys.argv[1:])
