"""Upgrade this node: its packages, its control plane through ``kubeadm upgrade``, and its kubelet."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from salt.exceptions import CommandExecutionError

from saltext_estate.core.config import safe_yaml
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import file_io, systemd
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.host.context import Host
from saltext_estate.k8s_bringup.kubeadm import kubeadm_cli, kubeadm_yaml
from saltext_estate.k8s_bringup.kubeadm.reset import STATIC_PODS

_KUBEADM_CONFIG_PATH = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config"


def declared_version(host: Host) -> str | None:
    """Return pillar's ``kubernetes_version``, as kubeadm spells it."""
    version = host.config.kubernetes_version
    return version and f"v{version.removeprefix('v')}"


def kubeadm_timeout(host: Host) -> float:
    """Return how long ``kubeadm upgrade`` may take. It restarts each static pod in turn."""
    return len(STATIC_PODS) * host.config.timeouts.control_plane


def _call_package_manager(host: Host, function: str, *arguments: str, **options: Any) -> Any:
    try:
        return host.functions[f"pkg.{function}"](*arguments, **options)
    except CommandExecutionError as error:
        raise EstateError(f"pkg.{function} failed: {error}") from error


def _check_installed(program: str, version: str) -> None:
    installed = kubeadm_cli.kubeadm_version() if program == "kubeadm" else kubeadm_cli.kubelet_version()
    if kubeadm_cli.parse_version(installed) != kubeadm_cli.parse_version(version):
        raise InputError(f"{program} is {installed}. Install {version}, or name it in k8s_bringup:packages.")


def check_programs(host: Host, version: str, dry_run: bool) -> list[str]:
    """
    Raise InputError unless kubeadm and the kubelet of ``version`` are installed, or their packages can be.

    A dry run does not refresh the package lists, so it returns a warning for a package that they lack.
    """
    packages = host.config.packages
    for program in ("kubeadm", "kubelet"):
        if program not in packages:
            _check_installed(program, version)
        elif kubeadm_cli.parse_version(packages[program].rpartition(":")[2]) != kubeadm_cli.parse_version(
            version
        ):
            raise InputError(f"pillar k8s_bringup:packages:{program}: {packages[program]} is not {version}.")
    if not packages:
        return []
    if not dry_run:
        _call_package_manager(host, "refresh_db")
    offered = _call_package_manager(host, "list_repo_pkgs", *packages)
    problems = [
        f"pillar k8s_bringup:packages:{name}: the package lists have no version {package_version}."
        for name, package_version in packages.items()
        if package_version not in offered.get(name, ())
    ]
    if problems and not dry_run:
        raise InputError("\n".join(problems))
    return [f"{problem} The upgrade refreshes them first." for problem in problems]


def _install(host: Host, packages: Mapping[str, str]) -> None:
    if packages:
        _call_package_manager(host, "install", pkgs=[{name: version} for name, version in packages.items()])


def run_kubeadm(host: Host, version: str) -> list[str]:
    """Install kubeadm and run it. The first controller to do so upgrades the cluster's own settings too."""
    _install(host, {name: value for name, value in host.config.packages.items() if name == "kubeadm"})
    _check_installed("kubeadm", version)
    kind = "JoinConfiguration" if host.is_worker else "InitConfiguration"
    declared = host.config.kubeadm_config.get(kind, {})  # type: ignore[call-overload]
    settings = {
        "patches": declared.get("patches"),
        "imagePullPolicy": safe_yaml.get_nested(declared, "nodeRegistration", "imagePullPolicy"),
        "skipPhases": [phase for phase in declared.get("skipPhases") or () if phase.startswith("addon")],
    }
    settings = {key: value for key, value in settings.items() if value}
    if not host.is_worker and _read_configured_version(host) != version:
        arguments = ["apply", "--yes"]
        configuration = {"apply": {**settings, "kubernetesVersion": version}}
    else:
        arguments = ["node"]
        configuration = {"node": settings}
    with kubeadm_cli.temporary_config(host, {"UpgradeConfiguration": configuration}) as option:
        warnings = kubeadm_cli.run(host, "upgrade", *arguments, option, timeout=kubeadm_timeout(host))
    if not host.is_worker:
        if control_plane.running_version() != version:
            raise EstateError(f"kubeadm has left the API server at {control_plane.running_version()}.")
        text = kubeadm_yaml.dump(host.record.get("kubeadm"), version)
        file_io.write_atomic(kubeadm_cli.CONFIG_FILE, text.encode())
    return warnings


def _read_configured_version(host: Host) -> str:
    with host.connect_api() as api:
        config_map = host.retry_transient(lambda: api.request("GET", _KUBEADM_CONFIG_PATH))
    settings = safe_yaml.parse_mapping(config_map["data"]["ClusterConfiguration"], "kubeadm-config")
    return str(settings["kubernetesVersion"])


def restart_kubelet(host: Host, version: str) -> None:
    """Install the other packages, and restart the kubelet. The node has been drained."""
    _install(host, {name: value for name, value in host.config.packages.items() if name != "kubeadm"})
    _check_installed("kubelet", version)
    systemd.restart("kubelet")
