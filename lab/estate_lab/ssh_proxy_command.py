"""The script behind the lab's ``ssh`` and ``ping``. It runs for every login, so it imports little."""

import json
import socket
import sys


def main(table: str, action: str, *args: str) -> int:
    """The table maps a host to its ports, and each to a port on loopback."""
    with open(table) as file:  # noqa: PTH123 - pathlib is slow to load
        routes = json.load(file)
    if action == "ping":
        return 0 if args[-1].lower() in routes else 1
    host, port = args
    if port not in routes.get(host.lower(), {}):
        print(f"estate-lab: no emulated device at {host} port {port}", file=sys.stderr)
        return 1
    with socket.create_connection(("127.0.0.1", routes[host.lower()][port])) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        socket.send_fds(socket.socket(fileno=1), [b"\0"], [connection.fileno()])
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
