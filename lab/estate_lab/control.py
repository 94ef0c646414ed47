"""Lets ``estate-lab device`` reach into the running lab, by a socket in its folder."""

from __future__ import annotations

import json
import os
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from saltext_estate.core.errors import EstateError

ACTIONS = {
    "off": "has no power",
    "on": "has power",
    "fail-upgrade": "will come back from its next upgrade on its old firmware",
    "replace": "is now a new unit, factory fresh",
}


@contextmanager
def _address(root: Path) -> Iterator[str]:
    """A socket's path must be short, and the lab's folder need not be."""
    folder = os.open(root, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/control"
    finally:
        os.close(folder)


@contextmanager
def serving(root: Path, act: Callable[[str, str], str]) -> Iterator[None]:
    """``act`` gets an id and an action, and returns what is wrong with them, if anything."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            self.wfile.write(json.dumps(act(*json.loads(self.rfile.readline()))).encode())

    with _address(root) as address, socketserver.UnixStreamServer(address, Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def ask(root: Path, device: str, action: str) -> None:
    with _address(root) as address, socket.socket(socket.AF_UNIX) as lab:
        lab.settimeout(60)
        if lab.connect_ex(address):
            raise EstateError("This lab has no fleet. Start one with: estate-lab up --devices 200")
        lab.sendall(json.dumps([device, action]).encode() + b"\n")
        if problem := json.load(lab.makefile()):
            raise EstateError(problem)
