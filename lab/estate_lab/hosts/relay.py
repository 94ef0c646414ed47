"""Makes a loopback port of this machine available on a host's loopback, without adding any address."""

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


def _listen_in_namespace(pid: int, port: int) -> socket.socket:
    """
    Return a socket that listens in the network namespace of process ``pid``.

    The calling thread stays in that namespace, so call this in a thread of its own. The socket keeps its
    namespace when other threads use it.
    """
    with Path(f"/proc/{pid}/ns/net").open() as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return socket.create_server(("127.0.0.1", port))


class Relay:
    """Forwards a loopback port on the host of process ``pid`` to the same port on this machine."""

    def __init__(self, pid: int, port: int) -> None:
        with ThreadPoolExecutor(1) as executor:
            self._listener = executor.submit(_listen_in_namespace, pid, port).result()
        self._port = port
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def _accept_connections(self) -> None:
        with suppress(OSError), self._listener:
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=forward_connection, args=(client, self._port), daemon=True).start()

    def close(self) -> None:
        """Stop accepting connections."""
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
