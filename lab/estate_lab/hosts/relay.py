"""Makes a loopback port of this machine appear on a host's own loopback, so no address is added to it."""

from __future__ import annotations

import ctypes
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from estate_lab.port_forward import forward_connection

_CLONE_NEWNET = 0x40000000


def _listen_in(pid: int, port: int) -> socket.socket:
    """A socket stays in the namespace where it was made. Only this thread moves there."""
    with Path(f"/proc/{pid}/ns/net").open() as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return socket.create_server(("127.0.0.1", port))


class Relay:
    def __init__(self, pid: int, port: int) -> None:
        with ThreadPoolExecutor(1) as visitor:
            self._server, self._port = visitor.submit(_listen_in, pid, port).result(), port
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with suppress(OSError), self._server:
            while True:
                inner = self._server.accept()[0]
                threading.Thread(target=forward_connection, args=(inner, self._port), daemon=True).start()

    def close(self) -> None:
        with suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)
