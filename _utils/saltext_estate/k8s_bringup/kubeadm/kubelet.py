"""Gives the controller's running kubelet new settings."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from ...core import systemd
from ...core.errors import EstateError
from ...core.waiting import Deadline, retry
from .. import cluster
from ..host import Host
from . import program, static_pods, undo

CONFIG = Path("/var/lib/kubelet/config.yaml")


def reconfigure(host: Host, config: str) -> None:
    timeouts = host.wanted.timeouts
    # A control plane that has to start first needs longer than one that only gets a new pod.
    pickup_seconds = timeouts.api if _api_answers(host) else timeouts.control_plane

    def change() -> None:
        _restart(host, lambda: program.run(host, "init", "phase", "kubelet-start", config), pickup_seconds)

    def recover() -> None:
        _restart(host, lambda: systemd.restart("kubelet"), timeouts.control_plane)

    undo.attempt(host, [CONFIG, CONFIG.with_name("kubeadm-flags.env")], change, recover)


def _restart(host: Host, start: Callable[[], object], pickup_seconds: float) -> None:
    """
    Restart the kubelet, and have it start a new pod. The status of those that run is the former kubelet's.

    The manifest changes while no kubelet runs: one that has just started can take two minutes to swap a pod.
    """
    systemd.systemctl("stop", "kubelet")
    static_pods.renew_canary()
    start()
    _wait(host)
    static_pods.wait_for_canary(host, Deadline(pickup_seconds))


def _api_answers(host: Host) -> bool:
    with suppress(EstateError), host.api() as api:
        return bool(api.request("GET", "/readyz"))
    return False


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
