"""The container runtime's proxies, and a registry that it is not to verify."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

from saltext_estate.core.errors import InputError
from saltext_estate.core.host import systemd
from saltext_estate.core.plan.edits import Edits, text_of

from .context import Host

_ETC = Path("/etc")
_DAEMON_JSON = "docker/daemon.json"
_INSECURE = "insecure-registries"
_RESTART = "restart of the runtime"


def certs_dir(host: Host, registry: str) -> Path:
    return _ETC / host.config.container_runtime / "certs.d" / registry


def cri_socket(host: Host) -> str:
    docker = host.config.container_runtime == "docker"
    return "unix:///run/cri-dockerd.sock" if docker else "unix:///run/containerd/containerd.sock"


def proxy_variables(host: Host, *direct: str) -> dict[str, str]:
    """The runtime reaches its pods and services directly too."""
    subnets = (host.config.cluster_pod_subnet, host.config.cluster_service_subnet)
    entries = [one[1:-1] if one.endswith("]") else one for one in host.addresses["no_proxy"]]
    return {**host.proxies, "NO_PROXY": ",".join([*entries, *subnets, *direct])} if host.proxies else {}


def read_docker_settings() -> dict[str, list[str]]:
    with suppress(ValueError):
        found = json.loads(text_of(_ETC / _DAEMON_JSON).strip() or "{}")
        if isinstance(found, dict) and isinstance(found.get(_INSECURE) or [], list):
            return found
    raise InputError(f"{_ETC / _DAEMON_JSON}: need a JSON object, in which any {_INSECURE} are a list.")


def _files(host: Host, edits: Edits) -> bool:
    """Whether the runtime needs a restart for them. containerd reads a registry's file at each pull."""
    changed, new = _proxy_files(host, edits), host.config.insecure_registry
    former = [one for one in host.record.get("insecure", ()) if one != new]
    if host.config.container_runtime == "docker":
        return _docker_registries(edits, former, new) or changed
    _containerd_registries(host, edits, former, new)
    return changed


def _proxy_files(host: Host, edits: Edits) -> bool:
    """Anybody can read a unit, so it only names the file."""
    variables = _ETC / "default/k8s-bringup-proxy"
    drop_in = _ETC / f"systemd/system/{host.config.container_runtime}.service.d/k8s-bringup-proxy.conf"
    lines = "".join(f'{name}="{value}"\n' for name, value in proxy_variables(host).items())
    changed = edits.file(variables, lines or None, 0o600, show=False)
    return (
        edits.file(drop_in, f"[Service]\nEnvironmentFile=-{variables}\n" if lines else None, 0o644) or changed
    )


def _docker_registries(edits: Edits, former: list[str], new: str | None) -> bool:
    settings = read_docker_settings()
    listed = settings.get(_INSECURE) or []
    goal = [one for one in listed if one not in former]
    if new and new not in goal:
        goal.append(new)
    if goal != listed:  # its other lines may hold a password
        edits.file(
            _ETC / _DAEMON_JSON, json.dumps({**settings, _INSECURE: goal}, indent=2) + "\n", show=False
        )
        edits.do(_INSECURE, listed, goal)
    return goal != listed


def _containerd_registries(host: Host, edits: Edits, former: list[str], new: str | None) -> None:
    for one in former:
        edits.file(certs_dir(host, one) / "hosts.toml", None)
    if new:
        folder = certs_dir(host, new)
        text = f'[host."https://{new}"]\nskip_verify = true\n\n[host."http://{new}"]\n'
        edits.file(folder / "hosts.toml", text, 0o644)
        if "certs.d" not in text_of(_ETC / "containerd/config.toml"):
            edits.warnings.append(
                f"containerd ignores {new}'s settings unless its config_path is {folder.parent}."
            )


def converge(host: Host, edits: Edits) -> None:
    record, unit, new = host.record, host.config.container_runtime, host.config.insecure_registry
    listed = [new] if new else []
    due = record.is_pending(_RESTART) or _files(host, Edits(test=True))
    if not edits.test:
        record.set_pending(_RESTART, due)
        record.put(insecure=sorted({*record.get("insecure", ()), *listed}))
    _files(host, edits)
    state = systemd.unit_properties(unit)[0]["ActiveState"]
    if due or state != "active":
        edits.do(unit, state, "restarted", lambda: systemd.restart(unit))
    if not edits.test:
        record.set_pending(_RESTART, False)
        record.put(insecure=listed)
