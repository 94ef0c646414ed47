"""Takes a stand-in off the network and back. It keeps its port and its state."""

from __future__ import annotations

import socket
import socketserver
import threading
import time
from contextlib import suppress
from typing import Any, TypeVar

P = TypeVar("P", bound="InterruptibleServer")


def _copy(source: socket.socket, sink: socket.socket, latency: float = 0) -> None:
    with suppress(OSError):
        while data := source.recv(2**16):
            time.sleep(latency)
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def forward_connection(near: socket.socket, port: int, latency: float = 0) -> None:
    """Join a connection to a port on loopback, until either side closes."""
    with suppress(OSError), near, socket.create_connection(("127.0.0.1", port)) as far:
        for end in (near, far):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        back = threading.Thread(target=_copy, args=(far, near), daemon=True)
        back.start()
        _copy(near, far, latency)
        back.join()


class InterruptibleServer(socketserver.ThreadingTCPServer):
    """Serves on loopback from entering until leaving."""

    daemon_threads = True
    request_queue_size = 128
    latency = 0.0  # seconds before each request is served

    def __init__(self, handler: type[socketserver.BaseRequestHandler]) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.port = self.server_address[1]
        self._plugged, self._open, self._guard = True, set[socket.socket](), threading.Lock()

    def __enter__(self: P) -> P:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exc: object) -> None:
        self.shutdown()
        self.server_close()

    def go_offline(self) -> None:
        """Drop the open connections, and each new one at once. A request that has arrived still counts."""
        with self._guard:
            self._plugged = False
            for connection in self._open:
                with suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)  # below any TLS

    def go_online(self) -> None:
        self._plugged = True

    def verify_request(self, request: Any, client_address: Any) -> bool:
        with self._guard:
            self._open.add(request)
            return self._plugged

    def shutdown_request(self, request: Any) -> None:
        with self._guard:
            self._open.discard(request)
        super().shutdown_request(request)


class PortForward(InterruptibleServer):
    """Leads to a stand-in that runs in a process of its own."""

    def __init__(self, port: int) -> None:
        cable = self

        class Handler(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                forward_connection(self.request, port, cable.latency)

        super().__init__(Handler)
