"""Configure the container runtime: its proxies, and a registry whose certificate it does not verify."""

from __future__ import annotations

import json
import logging
from contextlib import suppress
from pathlib import Path

from saltext_estate.core.errors import InputError
from saltext_estate.core.host import systemd
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.file_changes import ensure_file, read_or_empty
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.maintenance import etcd

from . import services
from .context import Host

log = logging.getLogger(__name__)

_ETC = Path("/etc")
_DAEMON_JSON = "docker/daemon.json"
_INSECURE_KEY = "insecure-registries"
_PENDING_RESTART = "restart of the runtime"  # stored in the node's record


def certs_dir(host: Host, registry: str) -> Path:
    """Return the folder in which the runtime looks for a registry's certificates and settings."""
    return _ETC / host.config.container_runtime / "certs.d" / registry


def cri_socket(host: Host) -> str:
    """Return the URL of the socket on which the kubelet reaches the runtime."""
    is_docker = host.config.container_runtime == "docker"
    return "unix:///run/cri-dockerd.sock" if is_docker else "unix:///run/containerd/containerd.sock"


def proxy_variables(host: Host) -> dict[str, str]:
    """Return the proxy variables, if any proxy is set. ``NO_PROXY`` includes the pod and service subnets."""
    if not host.proxies:
        return {}
    subnets = (host.config.cluster_pod_subnet, host.config.cluster_service_subnet)
    direct_hosts = [entry[1:-1] if entry.endswith("]") else entry for entry in host.addresses["no_proxy"]]
    return {**host.proxies, "NO_PROXY": ",".join([*direct_hosts, *subnets])}


def read_docker_settings() -> dict[str, list[str]]:
    """Return the content of Docker's ``daemon.json``. Raises InputError if it cannot be edited safely."""
    with suppress(ValueError):
        settings = json.loads(read_or_empty(_ETC / _DAEMON_JSON).strip() or "{}")
        if isinstance(settings, dict) and isinstance(settings.get(_INSECURE_KEY) or [], list):
            return settings
    raise InputError(f"{_ETC / _DAEMON_JSON}: need a JSON object, in which any {_INSECURE_KEY} are a list.")


def _write_files(host: Host, recorder: Recorder) -> bool:
    """Write the runtime's files, and return whether it needs a restart to read them."""
    proxies_changed = _write_proxy_files(host, recorder)
    insecure_registry = host.config.insecure_registry
    stale = [registry for registry in host.record.get("insecure", ()) if registry != insecure_registry]
    if host.config.container_runtime == "docker":
        return _write_docker_registries(recorder, stale, insecure_registry) or proxies_changed
    # containerd rereads these files at each pull, so they need no restart.
    _write_containerd_registries(host, recorder, stale, insecure_registry)
    return proxies_changed


def _write_proxy_files(host: Host, recorder: Recorder) -> bool:
    """Write the proxy variables to a private file. Anybody can read a unit, so it only names that file."""
    environment_file = _ETC / "default/k8s-bringup-proxy"
    drop_in = _ETC / f"systemd/system/{host.config.container_runtime}.service.d/k8s-bringup-proxy.conf"
    lines = "".join(f'{name}="{value}"\n' for name, value in proxy_variables(host).items())
    variables_changed = ensure_file(recorder, environment_file, lines or None, 0o600, show=False)
    drop_in_text = f"[Service]\nEnvironmentFile=-{environment_file}\n" if lines else None
    return ensure_file(recorder, drop_in, drop_in_text, 0o644) or variables_changed


def _write_docker_registries(recorder: Recorder, stale: list[str], insecure_registry: str | None) -> bool:
    settings = read_docker_settings()
    old = settings.get(_INSECURE_KEY) or []
    new = [registry for registry in old if registry not in stale]
    if insecure_registry and insecure_registry not in new:
        new.append(insecure_registry)
    if new != old:
        text = json.dumps({**settings, _INSECURE_KEY: new}, indent=2) + "\n"
        path = _ETC / _DAEMON_JSON
        desired = {_INSECURE_KEY: insecure_registry}
        ensure_file(recorder, path, text, show=False, desired=desired)  # its other lines may hold a password
        recorder.update("file", str(path), {_INSECURE_KEY: describe_change(old, new)}, desired=desired)
    return new != old


def _write_containerd_registries(
    host: Host, recorder: Recorder, stale: list[str], insecure_registry: str | None
) -> None:
    for registry in stale:
        ensure_file(recorder, certs_dir(host, registry) / "hosts.toml", None)
    if not insecure_registry:
        return
    folder = certs_dir(host, insecure_registry)
    text = (
        f'[host."https://{insecure_registry}"]\nskip_verify = true\n\n[host."http://{insecure_registry}"]\n'
    )
    ensure_file(recorder, folder / "hosts.toml", text, 0o644)
    if "certs.d" not in read_or_empty(_ETC / "containerd/config.toml"):
        recorder.warnings.append(
            f"containerd ignores {insecure_registry}'s settings unless its config_path is {folder.parent}."
        )


def converge(host: Host, recorder: Recorder) -> None:
    """
    Write the runtime's files, and restart it if they changed or it is not running.

    The restart is recorded before the files are written, so a killed run cannot lose it.
    """
    record = host.record
    unit = host.config.container_runtime
    insecure_registry = host.config.insecure_registry
    insecure_registries = [insecure_registry] if insecure_registry else []
    needs_restart = record.is_pending(_PENDING_RESTART) or _write_files(host, host.new_recorder(dry_run=True))
    if not recorder.dry_run:
        record.set_pending(_PENDING_RESTART, needs_restart)
        record.put(insecure=sorted({*record.get("insecure", ()), *insecure_registries}))
    _write_files(host, recorder)
    state = systemd.unit_properties(unit)[0]["ActiveState"]
    log.debug("%s is %s; its files need a restart: %s", unit, state, needs_restart)
    # Unlike containerd, Docker stops its containers when it restarts.
    stops_etcd = unit == "docker" and state == "active" and host.has_peers and control_plane.exists(host)
    if needs_restart and stops_etcd and not host.is_rolling:
        recorder.warnings.append(
            "New settings need a restart of Docker. So that only one controller does that at a time, apply "
            "them with salt-run k8s_bringup.run, or with a saved plan."
        )
        return
    if needs_restart and stops_etcd and not recorder.dry_run:
        etcd.require_restartable(host)
    if needs_restart or state != "active":
        services.restart(
            recorder, unit, "", describe_change(state, "restarted"), lambda: systemd.restart(unit)
        )
    if not recorder.dry_run:
        record.set_pending(_PENDING_RESTART, False)
        record.put(insecure=insecure_registries)
