"""TCP servers and port forwards that a test can take offline. They keep their port and their state."""

from __future__ import annotations

import socket
import socketserver
import threading
import time
from contextlib import suppress
from typing import Any, TypeVar

ServerT = TypeVar("ServerT", bound="InterruptibleServer")


def _copy_until_closed(source: socket.socket, destination: socket.socket, latency: float = 0) -> None:
    with suppress(OSError):
        while chunk := source.recv(2**16):
            time.sleep(latency)
            destination.sendall(chunk)
    with suppress(OSError):
        destination.shutdown(socket.SHUT_RDWR)


def forward_connection(client: socket.socket, port: int, latency: float = 0) -> None:
    """
    Forward a connection to a port on loopback, until either side closes.

    Each chunk that the client sends is delayed by ``latency`` seconds.
    """
    with suppress(OSError), client, socket.create_connection(("127.0.0.1", port)) as upstream:
        for connection in (client, upstream):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        reply_thread = threading.Thread(target=_copy_until_closed, args=(upstream, client), daemon=True)
        reply_thread.start()
        _copy_until_closed(client, upstream, latency)
        reply_thread.join()


class InterruptibleServer(socketserver.ThreadingTCPServer):
    """A server on a free loopback port that can go offline and come back. It serves inside ``with``."""

    daemon_threads = True
    request_queue_size = 128
    latency = 0.0  # seconds before each request is served

    def __init__(self, handler: type[socketserver.BaseRequestHandler]) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.port = self.server_address[1]
        self._is_online = True
        self._open_connections: set[socket.socket] = set()
        self._connections_lock = threading.Lock()

    def __enter__(self: ServerT) -> ServerT:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.shutdown()
        self.server_close()

    def go_offline(self) -> None:
        """Drop the open connections and every new one. A request that has already arrived still runs."""
        with self._connections_lock:
            self._is_online = False
            for connection in self._open_connections:
                with suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)  # the TCP socket, below any TLS

    def go_online(self) -> None:
        """Accept connections again after ``go_offline``."""
        self._is_online = True

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Track a new connection, and tell ``socketserver`` to drop it if the server is offline."""
        with self._connections_lock:
            self._open_connections.add(request)
            return self._is_online

    def shutdown_request(self, request: Any) -> None:
        """Stop tracking a connection, and close it."""
        with self._connections_lock:
            self._open_connections.discard(request)
        super().shutdown_request(request)


class PortForward(InterruptibleServer):
    """Forwards to a stand-in that runs in another process, so that it too can be taken offline."""

    def __init__(self, port: int) -> None:
        port_forward = self

        class Handler(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                forward_connection(self.request, port, port_forward.latency)

        super().__init__(Handler)
