"""Gives the controller's running kubelet new settings."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

from saltext_estate.core import redaction
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import systemd
from saltext_estate.core.plan import diff
from saltext_estate.core.plan.edits import text_of
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.host.context import Host

from . import kubeadm_cli, rollback, static_pods

CONFIG_FILE = Path("/var/lib/kubelet/config.yaml")
_FLAGS = CONFIG_FILE.with_name("kubeadm-flags.env")


def differences(host: Host, config: str) -> dict[str, Any]:
    """Return what a new configuration changes in the kubelet's files, which it replaces whole."""
    with kubeadm_cli.dry_run(host, "kubelet-start", config) as folder:
        new = _settings(next(folder.rglob(CONFIG_FILE.name)).parent)
    return redaction.Redactor().mask_changes(diff.compare(_settings(CONFIG_FILE.parent), new))


def _settings(folder: Path) -> dict[str, Any]:
    flags = re.findall(r'--([\w-]+)=?([^\s"]*)', text_of(folder / _FLAGS.name))
    return {**control_plane.read_yaml(folder / CONFIG_FILE.name), "flags": dict(flags)}


def reconfigure(host: Host, config: str) -> None:
    timeouts = host.config.timeouts
    # A control plane that has to start first needs longer than one that only gets a new pod.
    pickup_seconds = timeouts.api if host.is_api_ready() else timeouts.control_plane

    def change() -> None:
        _restart(
            host, lambda: kubeadm_cli.run(host, "init", "phase", "kubelet-start", config), pickup_seconds
        )

    def recover() -> None:
        _restart(host, lambda: systemd.restart("kubelet"), timeouts.control_plane)

    rollback.change_or_restore(host, [CONFIG_FILE, _FLAGS], change, recover)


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


def _wait(host: Host) -> None:
    settings, deadline = control_plane.read_yaml(CONFIG_FILE), Deadline(host.config.timeouts.api)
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
