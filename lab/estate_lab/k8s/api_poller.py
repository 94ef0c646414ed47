"""A client that reads from a cluster's API five times a second, and tells how long it had to wait."""

from __future__ import annotations

import sys
from itertools import pairwise

from estate_lab.hosts.host import Host

_UNIT = "api-poller"
_LOG = "/root/api-poller.log"
# It reads an object that needs no login but comes from etcd, over a new connection each time.
_SCRIPT = f"""
import ssl, sys, time, urllib.request

context = ssl.create_default_context(cafile="/etc/kubernetes/pki/ca.crt")
url = sys.argv[1] + "/api/v1/namespaces/kube-public/configmaps/cluster-info"
with open("{_LOG}", "w", buffering=1) as log:
    while True:
        try:
            urllib.request.urlopen(url, timeout=1, context=context).close()
            print(time.monotonic(), "ok", file=log)
        except OSError:
            print(time.monotonic(), "failed", file=log)
        time.sleep(0.2)
"""


class ApiPoller:
    """A context manager that polls ``endpoint`` from a node."""

    def __init__(self, host: Host, endpoint: str) -> None:
        self._host = host
        self._endpoint = endpoint

    def __enter__(self) -> ApiPoller:
        self._host.write(_LOG, "")
        self._host.write("/root/api-poller.py", _SCRIPT)
        self._host.run(
            "systemd-run", f"--unit={_UNIT}", sys.executable, "/root/api-poller.py", self._endpoint
        )
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._host.run("systemctl", "stop", _UNIT)

    def read_attempts(self) -> list[tuple[float, bool]]:
        """Return the time of each attempt so far, and whether it succeeded."""
        lines = self._host.path(_LOG).read_text().split("\n")[:-1]
        return [(float(time), outcome == "ok") for time, outcome in map(str.split, lines)]

    def longest_gap(self) -> float:
        """Return the longest time without an answer, in seconds."""
        attempts = self.read_attempts()
        times = [attempts[0][0], *(time for time, is_ok in attempts if is_ok), attempts[-1][0]]
        return max(later - earlier for earlier, later in pairwise(times))
