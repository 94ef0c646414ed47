"""Gives the controller's running kubelet new settings."""

from __future__ import annotations

from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from ...core import systemd
from ...core.errors import EstateError
from ...core.waiting import Deadline, retry
from .. import cluster
from ..host import Host
from . import program, undo

CONFIG = Path("/var/lib/kubelet/config.yaml")


def reconfigure(host: Host, config: str) -> None:
    def change() -> None:
        program.run(host, "init", "phase", "kubelet-start", config)
        _wait(host)

    def recover() -> None:
        systemd.restart("kubelet")
        _wait(host)

    undo.attempt(host, [CONFIG, CONFIG.with_name("kubeadm-flags.env")], change, recover)


def _wait(host: Host) -> None:
    settings, deadline = cluster.read(CONFIG), Deadline(host.wanted.timeouts.api)
    address, port = settings.get("healthzBindAddress", "127.0.0.1"), settings.get("healthzPort", 10248)

    def healthy() -> None:
        with closing(HTTPConnection(address, port, timeout=5)) as connection:
            connection.request("GET", "/healthz")
            if connection.getresponse().status != 200:
                raise HTTPException

    try:
        if port:
            retry(healthy, (OSError, HTTPException), deadline, longest_pause=0.5)
    except (OSError, HTTPException):
        raise EstateError(
            f"The kubelet is not healthy after {deadline.seconds:g} s. See journalctl -u kubelet."
        ) from None
