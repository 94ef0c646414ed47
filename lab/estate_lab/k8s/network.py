"""A switch between hosts: a bridge in a network namespace of its own."""

from __future__ import annotations

import itertools
import subprocess
from pathlib import Path

from estate_lab.hosts.host import Host
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands
from saltext_estate.core.waiting import Deadline, retry


class Network:
    def __enter__(self) -> Network:
        self._ports = itertools.count()
        argv = ["setpriv", "--pdeathsig", "KILL", "unshare", "--net", "sleep", "infinity"]
        self._holder = subprocess.Popen(argv, stdin=subprocess.DEVNULL, start_new_session=True)
        try:
            retry(self._apart, EstateError, Deadline(10), longest_pause=0.1)
            self._link("add", "switch", "up", "type", "bridge")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc: object) -> None:
        self._holder.kill()
        self._holder.wait(30)

    def _apart(self) -> None:
        """Until it has become ``sleep``, the process may still be in this machine's own network."""
        if Path(f"/proc/{self._holder.pid}/comm").read_text() != "sleep\n":
            raise EstateError("No network namespace could be made for the switch.")

    def _link(self, *argv: str) -> None:
        commands.run(["nsenter", f"--target={self._holder.pid}", "--net", "ip", "link", *argv])

    def attach(self, host: Host) -> None:
        """Gives the host an ``eth0`` that is up and has no address."""
        port = f"port{next(self._ports)}"
        self._link("add", port, "type", "veth", "peer", "name", "eth0", "netns", str(host.pid))
        self._link("set", port, "master", "switch", "up")
        host.run("ip", "link", "set", "eth0", "up")
