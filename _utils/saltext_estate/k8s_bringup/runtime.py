"""The container runtime's proxies, and a registry that it is not to verify."""

from __future__ import annotations

import json
from pathlib import Path

from ..core import systemd
from ..core.edits import Edits, text_of
from ..core.errors import InputError
from .host import Host

_DAEMON_JSON = Path("/etc/docker/daemon.json")
_VARIABLES = Path("/etc/default/k8s-bringup-proxy")
_RESTART = "restart of the runtime"


def certs_folder(host: Host, registry: str) -> Path:
    return Path("/etc", host.wanted.container_runtime, "certs.d", registry)


def socket(host: Host) -> str:
    docker = host.wanted.container_runtime == "docker"
    return "unix:///run/cri-dockerd.sock" if docker else "unix:///run/containerd/containerd.sock"


def proxy_variables(host: Host, *direct: str) -> dict[str, str]:
    """The runtime reaches its pods and services directly too."""
    subnets = (host.wanted.cluster_pod_subnet, host.wanted.cluster_service_subnet)
    entries = (
        one.removeprefix("[").removesuffix("]") if one.endswith("]") else one
        for one in host.addresses["no_proxy"]
    )
    return {**host.proxies, "NO_PROXY": ",".join([*entries, *subnets, *direct])} if host.proxies else {}


def docker_settings() -> dict[str, list[str]]:
    try:
        return dict(json.loads(text_of(_DAEMON_JSON).strip() or "{}"))
    except (ValueError, TypeError):
        raise InputError(f"{_DAEMON_JSON} is not a JSON object.") from None


def _files(host: Host, edits: Edits) -> bool:
    """Whether the runtime needs a restart for them. Anybody can read a unit, so it only names the file."""
    unit = f"{host.wanted.container_runtime}.service"
    lines = "".join(f'{name}="{value}"\n' for name, value in proxy_variables(host).items())
    drop_in = f"[Service]\nEnvironmentFile=-{_VARIABLES}\n" if lines else None
    changed = edits.file(_VARIABLES, lines or None, 0o600, show=False)
    changed |= edits.file(Path(f"/etc/systemd/system/{unit}.d/k8s-bringup-proxy.conf"), drop_in, 0o644)
    new = host.wanted.insecure_registry
    former = [one for one in host.record.get("insecure", ()) if one != new]
    if host.wanted.container_runtime == "docker":
        settings = docker_settings()
        listed = settings.get("insecure-registries", [])
        goal = list(dict.fromkeys(one for one in (*listed, new) if one and one not in former))
        if goal != listed:  # its other lines may hold a password
            text = json.dumps({**settings, "insecure-registries": goal}, indent=2) + "\n"
            changed |= edits.file(_DAEMON_JSON, text, show=False)
            edits.do("insecure-registries", listed, goal)
        return changed
    for one in former:
        edits.file(certs_folder(host, one) / "hosts.toml", None)
    if new:
        text = f'[host."https://{new}"]\nskip_verify = true\n\n[host."http://{new}"]\n'
        edits.file(certs_folder(host, new) / "hosts.toml", text, 0o644)
        if "certs.d" not in text_of(Path("/etc/containerd/config.toml")):
            edits.warnings.append(
                f"containerd ignores {new}'s settings unless its config_path is /etc/containerd/certs.d."
            )
    return changed


def converge(host: Host, edits: Edits) -> None:
    record, unit, new = host.record, host.wanted.container_runtime, host.wanted.insecure_registry
    due = record.owes(_RESTART) or _files(host, Edits(test=True))
    if not edits.test:
        record.owe(_RESTART, due)
        record.put(insecure=sorted({*record.get("insecure", ()), *[new] * bool(new)}))
    _files(host, edits)
    state = systemd.show(unit)[0]["ActiveState"]
    if due or state != "active":
        edits.do(unit, state, "restarted", lambda: systemd.restart(unit))
    if not edits.test:
        record.owe(_RESTART, False)
        record.put(insecure=[new] * bool(new))
