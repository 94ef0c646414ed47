#!/usr/bin/python3
"""
A stand-in for the script of each flock service. The name that it is called by selects the service.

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

_INVENTORY_FILE = Path("/var/lib/sysinv/inventory.json")


def _read_option(path: str, section: str, key: str) -> str:
    parser = configparser.ConfigParser(interpolation=None)
    parser.read(path)
    return parser[section][key]


def _listen_address(name: str) -> str:
    if name == "barbican-api":
        bind_host = _read_option("/etc/barbican/barbican.conf", "DEFAULT", "bind_host")
        if (":" in bind_host) != bind_host.startswith("["):
            sys.exit(f"bind_host {bind_host}: IPv6, and only that, goes in brackets.")
        return bind_host.strip("[]")
    if name == "fm-api":
        if "authtoken" in _read_option("/etc/fm/api-paste.ini", "pipeline:fm-api", "pipeline"):
            sys.exit("fm-api cannot authenticate before the unlock.")
        return _read_option("/etc/fm/fm.conf", "api", "bind_host")
    return "controller-0" if name == "mtcClient" else "controller"


def _running_pid(name: str) -> int | None:
    """Return the daemon's process id if it runs, which it shows by holding a lock on its pid file."""
    with Path(f"/run/{name}.pid").open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.seek(0)
            return int(file.read())
    return None


def _start(name: str) -> None:
    if _running_pid(name):
        return
    try:
        family, _, _, _, address = socket.getaddrinfo(_listen_address(name), PORTS[name])[0]
        listener = socket.create_server(address, family=family)
    except OSError as error:
        sys.exit(f"{name} cannot listen on {_listen_address(name)}: {error}")
    with listener, Path(f"/run/{name}.pid").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        pid = os.fork()
        if not pid:
            os.setsid()
            signal.pause()
        file.write(str(pid))
    inventory = json.loads(_INVENTORY_FILE.read_text())
    if name == "mtcClient" and _running_pid("mtcAgent") and "mgmt" in inventory["networks"]:
        inventory["hosts"]["controller-0"] = "reported"
        _INVENTORY_FILE.write_text(json.dumps(inventory))


def _stop(name: str) -> None:
    pid = _running_pid(name)
    if pid:
        pidfd = os.pidfd_open(pid)  # wait for the exit itself: the lock may be released before the socket
        os.kill(pid, signal.SIGTERM)
        if not select.select([pidfd], [], [], 30)[0]:
            sys.exit(f"{name} does not stop.")


def main(name: str, arguments: list[str]) -> None:
    """Log the call, then start, stop or restart the service ``name``."""
    with Path(CALLS_LOG).open("a") as log:
        print(name, *arguments, file=log)
    ocf_variables = (os.environ.get("OCF_ROOT"), os.environ.get("OCF_RESKEY_state"))  # noqa: SIM112
    if name == "mtcAgent" and ocf_variables != ("/usr/lib/ocf", "active"):
        sys.exit("mtcAgent needs OCF_ROOT and OCF_RESKEY_state.")
    if arguments not in (["start"], ["stop"], *[["restart"]] * (name != "mtcAgent")):
        sys.exit(f"The stand-in does not know: {name} {' '.join(arguments)}")
    if arguments != ["start"]:
        _stop(name)
    if arguments != ["stop"]:
        _start(name)


if __name__ == "__main__":
    main(Path(sys.argv[0]).name, sys.argv[1:])
