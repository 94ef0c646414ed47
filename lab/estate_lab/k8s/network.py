"""A switch between hosts: a bridge in a network namespace of its own."""

from __future__ import annotations

import itertools
import subprocess
from pathlib import Path

from estate_lab.hosts.host import Host
from saltext_estate.core.errors import TransientError
from saltext_estate.core.host import commands
from saltext_estate.core.waiting import Deadline, retry_until


class Network:
    """A context manager that keeps the switch's namespace alive with a sleeping process."""

    def __enter__(self) -> Network:
        self._port_numbers = itertools.count()
        argv = ["setpriv", "--pdeathsig", "KILL", "unshare", "--net", "sleep", "infinity"]
        self._sleeper = subprocess.Popen(argv, stdin=subprocess.DEVNULL, start_new_session=True)
        try:
            retry_until(Deadline(10), self._check_isolated, longest_pause=0.1)
            self._ip_link("add", "switch", "up", "type", "bridge")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._sleeper.kill()
        self._sleeper.wait(30)

    def _check_isolated(self) -> None:
        """Raise until the process has become ``sleep``. Before that, it may not have its own namespace."""
        if Path(f"/proc/{self._sleeper.pid}/comm").read_text() != "sleep\n":
            raise TransientError("No network namespace could be made for the switch.")

    def _ip_link(self, *argv: str) -> None:
        commands.run(["nsenter", f"--target={self._sleeper.pid}", "--net", "ip", "link", *argv])

    def attach(self, host: Host) -> None:
        """Give the host an ``eth0`` on the switch, which is up and has no address."""
        port = f"port{next(self._port_numbers)}"
        self._ip_link("add", port, "type", "veth", "peer", "name", "eth0", "netns", str(host.pid))
        self._ip_link("set", port, "master", "switch", "up")
        host.run("ip", "link", "set", "eth0", "up")
