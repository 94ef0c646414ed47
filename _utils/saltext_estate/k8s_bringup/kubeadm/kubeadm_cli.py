"""Run ``kubeadm``, and tell which versions it and the cluster have."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from saltext_estate.core import redaction
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.host.context import EMPTY_PROXY_ENV, KUBERNETES_DIR, Host

from . import kubeadm_yaml

CONFIG_FILE = KUBERNETES_DIR / "kubeadm.yaml"

_BOOTSTRAP_TOKEN = re.compile(r"\b([a-z0-9]{6})\.[a-z0-9]{16}\b")
_UNHELPFUL_LINE = re.compile(r"To see the stack trace|\[preflight\] If you know|[IW]\d{4} ")


def run(
    host: Host, *arguments: str | Path, env: Mapping[str, str] | None = None, timeout: float | None = None
) -> list[str]:
    """Run kubeadm, and return its warnings."""
    result = _run(host, arguments, env, timeout)
    return [f"kubeadm: {line}" for line in _masked_stderr_lines(result) if line.startswith("[WARNING")]


def run_for_output(host: Host, *arguments: str) -> str:
    """Run kubeadm, and return its standard output."""
    return _run(host, arguments, None).stdout


@contextmanager
def dry_run(host: Host, *arguments: str) -> Iterator[Path]:
    """Run a phase of ``kubeadm init`` as a dry run, and yield the folder with the files it would write."""
    with tempfile.TemporaryDirectory(dir=host.scratch_dir) as folder:
        run(host, "init", "phase", *arguments, "--dry-run", env={"KUBEADM_INIT_DRYRUN_DIR": folder})
        yield Path(folder)


def _run(
    host: Host, arguments: Sequence[str | Path], env: Mapping[str, str] | None, timeout: float | None = None
) -> commands.CommandResult:
    """Run kubeadm without the minion's proxy variables, which it would copy into the control plane."""
    timeout = timeout or host.config.timeouts.control_plane
    environment = {**EMPTY_PROXY_ENV, **(env or {})}
    result = host.run_exclusively(["kubeadm", *arguments], timeout, check=False, env=environment)
    if result.status:
        lines = _masked_stderr_lines(result)
        errors = [line for line in lines if not _UNHELPFUL_LINE.match(line)] or lines
        raise EstateError("\n".join([f"kubeadm {arguments[0]} exited {result.status}:", *errors[-15:]]))
    return result


def _masked_stderr_lines(result: commands.CommandResult) -> list[str]:
    text = redaction.mask_urls(_BOOTSTRAP_TOKEN.sub(r"\1.*", result.stderr))
    return [line.strip() for line in text.splitlines() if line.strip()]


@contextmanager
def temporary_config(
    host: Host, documents: kubeadm_yaml.Documents, version: str | None = None
) -> Iterator[str]:
    """Write documents to a temporary file that only root can read, and yield ``--config=FILE``."""
    with tempfile.NamedTemporaryFile("w", dir=host.scratch_dir, suffix=".yaml", encoding="utf-8") as file:
        file.write(kubeadm_yaml.dump(documents, version))
        file.flush()
        yield f"--config={file.name}"


def kubeadm_version() -> str:
    """Return the version of the installed kubeadm, such as ``v1.34.3``."""
    return commands.run(["kubeadm", "version", "--output=short"]).stdout.strip()


def kubelet_version() -> str:
    """Return the version of the installed kubelet, which may be newer than the running one."""
    return commands.run(["kubelet", "--version"]).stdout.split()[-1]


def parse_version(version: str) -> tuple[int, ...]:
    """Return the first three numbers of a version, such as ``(1, 34, 3)``."""
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def major_minor(version: str) -> tuple[int, ...]:
    """Return the first two numbers of a version, such as ``(1, 34)``."""
    return parse_version(version)[:2]


def cluster_version(host: Host) -> str:
    """
    Return the version that the cluster runs, or that a new one will get.

    kubeadm is always given a version, since without one it would ask the internet.
    """
    running = None if control_plane.will_be_created(host) else control_plane.running_version()
    return "v" + (running or host.config.kubernetes_version or kubeadm_version()).removeprefix("v")
