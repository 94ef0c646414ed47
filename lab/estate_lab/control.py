"""Carries the actions of ``estate-lab device`` to the running lab, over a Unix socket in its folder."""

from __future__ import annotations

import json
import logging
import os
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from saltext_estate.core.errors import EstateError

log = logging.getLogger(__name__)

# Each action, and what is printed after the device's id once it has been applied.
ACTION_OUTCOMES = {
    "off": "has no power",
    "on": "has power",
    "fail-upgrade": "will come back from its next upgrade on its old firmware",
    "replace": "is now a new unit, factory fresh",
}


@contextmanager
def _socket_path(root: Path) -> Iterator[str]:
    """Yield a path to the socket through ``/proc``, since ``root`` may be too long for a socket's path."""
    root_fd = os.open(root, os.O_PATH)
    try:
        yield f"/proc/self/fd/{root_fd}/control"
    finally:
        os.close(root_fd)


@contextmanager
def serving_actions(root: Path, apply_action: Callable[[str, str], str]) -> Iterator[None]:
    """
    Listen for actions until the block ends.

    ``apply_action`` takes a device's id and an action. It returns an error message, or "" on success.
    """

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            device_id, action = json.loads(self.rfile.readline())
            error_message = apply_action(device_id, action)
            self.wfile.write(json.dumps(error_message).encode())

    with _socket_path(root) as path, socketserver.UnixStreamServer(path, Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def send_action(root: Path, device_id: str, action: str) -> None:
    """Have the lab in ``root`` apply an action to a device. Raises EstateError if it cannot."""
    log.debug("Sending the action %s for %s to the lab in %s", action, device_id, root)
    with _socket_path(root) as path, socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(60)
        if connection.connect_ex(path):
            raise EstateError("This lab has no fleet. Start one with: estate-lab up --devices 200")
        connection.sendall(json.dumps([device_id, action]).encode() + b"\n")
        error_message = json.load(connection.makefile())
        if error_message:
            raise EstateError(error_message)
