"""Apply new settings to the controller's running kubelet, and restore the old ones if it fails."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

from saltext_estate.core import redaction
from saltext_estate.core.errors import DeadlineError, EstateError, TransientError
from saltext_estate.core.host import systemd
from saltext_estate.core.plan import diff
from saltext_estate.core.plan.file_changes import read_or_empty
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.host.context import Host

from . import kubeadm_cli, rollback, static_pods

CONFIG_FILE = Path("/var/lib/kubelet/config.yaml")
_FLAGS_FILE = CONFIG_FILE.with_name("kubeadm-flags.env")


def differences(host: Host, config_option: str) -> dict[str, Any]:
    """Return what a new configuration changes in the kubelet's files, which kubeadm replaces entirely."""
    with kubeadm_cli.dry_run(host, "kubelet-start", config_option) as folder:
        new = _read_settings(next(folder.rglob(CONFIG_FILE.name)).parent)
    return redaction.Redactor().mask_changes(diff.compare(_read_settings(CONFIG_FILE.parent), new))


def read_flags(folder: Path | None = None) -> dict[str, str]:
    """Return the flags that kubeadm gave the kubelet, by name. ``folder`` has the files of a dry run."""
    path = folder / _FLAGS_FILE.name if folder else _FLAGS_FILE
    return dict(re.findall(r'--([\w-]+)=?([^\s"]*)', read_or_empty(path)))


def _read_settings(folder: Path) -> dict[str, Any]:
    return {**control_plane.read_yaml(folder / CONFIG_FILE.name), "flags": read_flags(folder)}


def reconfigure(host: Host, config_option: str) -> None:
    """Have kubeadm rewrite the kubelet's files and start it. Roll back if it then cannot run pods."""
    timeouts = host.config.timeouts
    # A control plane that has to start first needs longer than one that only gets a new pod.
    pickup_seconds = timeouts.api if host.is_api_ready() else timeouts.control_plane

    def start_with_new_files() -> None:
        kubeadm_cli.run(host, "init", "phase", "kubelet-start", config_option)

    def change() -> None:
        _restart(host, start_with_new_files, pickup_seconds)

    def recover() -> None:
        _restart(host, lambda: systemd.restart("kubelet"), timeouts.control_plane)

    rollback.change_or_restore(host, [CONFIG_FILE, _FLAGS_FILE], change, recover)


def _restart(host: Host, start: Callable[[], object], pickup_seconds: float) -> None:
    """
    Restart the kubelet, and test it with a new pod. The status of running pods came from the old kubelet.

    The manifest changes while no kubelet runs: one that has just started can take two minutes to swap a pod.
    """
    systemd.systemctl("stop", "kubelet")
    static_pods.renew_canary()
    start()
    _wait_until_healthy(host)
    static_pods.wait_for_canary(host, Deadline(pickup_seconds))


def _wait_until_healthy(host: Host) -> None:
    settings = control_plane.read_yaml(CONFIG_FILE)
    deadline = Deadline(host.config.timeouts.api)
    address = settings.get("healthzBindAddress", "127.0.0.1")
    port = settings.get("healthzPort", 10248)
    if not port:  # the health endpoint is turned off
        return

    def check_health() -> None:
        with closing(HTTPConnection(address, port, timeout=5)) as connection:
            connection.request("GET", "/healthz")
            status = connection.getresponse().status
        if status != 200:
            raise TransientError(f"The kubelet's /healthz answered {status}.")

    try:
        retry_until(deadline, check_health, also_on=(OSError, HTTPException), longest_pause=0.5)
    except (DeadlineError, OSError, HTTPException) as error:
        raise EstateError(
            f"The kubelet is not healthy after {deadline.seconds:g} s. See journalctl -u kubelet."
        ) from error
