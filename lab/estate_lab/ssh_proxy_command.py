"""The script behind the lab's ``ssh`` and ``ping``. It runs for every login, so it imports little."""

import json
import socket
import sys


def main(routes_path: str, action: str, *args: str) -> int:
    """
    Connect ssh to an emulated device, or answer a ping for one, and return the exit status.

    The routes file maps each host to its ports, and each of those to a port on loopback. ssh receives the
    connected socket over this script's stdout, as ``ProxyUseFdpass`` expects.
    """
    with open(routes_path) as file:  # noqa: PTH123 - pathlib is slow to load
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
