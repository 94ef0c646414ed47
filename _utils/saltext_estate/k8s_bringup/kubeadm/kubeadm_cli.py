"""Runs ``kubeadm``."""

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

CONFIG_FILE = KUBERNETES_DIR / "kubeadm.yaml"

_TOKEN = re.compile(r"\b([a-z0-9]{6})\.[a-z0-9]{16}\b")
_NOISE = re.compile(r"To see the stack trace|\[preflight\] If you know|[IW]\d{4} ")


def run(host: Host, *arguments: str | Path, env: Mapping[str, str] | None = None) -> list[str]:
    """Run kubeadm, and return its warnings."""
    done = _run(host, arguments, env)
    return [f"kubeadm: {line}" for line in _messages(done) if line.startswith("[WARNING")]


def run_for_output(host: Host, *arguments: str) -> str:
    """Run kubeadm, and return what it prints."""
    return _run(host, arguments, None).stdout


@contextmanager
def dry_run(host: Host, *arguments: str) -> Iterator[Path]:
    """Run a phase of ``kubeadm init`` dry, and yield the folder with the files that it would write."""
    with tempfile.TemporaryDirectory(dir=host.scratch_dir) as folder:
        run(host, "init", "phase", *arguments, "--dry-run", env={"KUBEADM_INIT_DRYRUN_DIR": folder})
        yield Path(folder)


def _run(
    host: Host, arguments: Sequence[str | Path], env: Mapping[str, str] | None
) -> commands.CommandResult:
    """kubeadm would copy the minion's proxy variables into the control plane, so it gets none."""
    timeout = host.config.timeouts.control_plane
    done = host.run_exclusively(
        ["kubeadm", *arguments], timeout, check=False, env={**EMPTY_PROXY_ENV, **(env or {})}
    )
    if done.status:
        lines = _messages(done)
        errors = [line for line in lines if not _NOISE.match(line)] or lines
        raise EstateError("\n".join([f"kubeadm {arguments[0]} exited {done.status}:", *errors[-15:]]))
    return done


def _messages(done: commands.CommandResult) -> list[str]:
    text = redaction.mask_urls(_TOKEN.sub(r"\1.*", done.stderr))
    return [line.strip() for line in text.splitlines() if line.strip()]


@contextmanager
def temporary_config(host: Host, text: str) -> Iterator[str]:
    """The option that names a file with ``text``, which only root can read."""
    with tempfile.NamedTemporaryFile("w", dir=host.scratch_dir, suffix=".yaml", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        yield f"--config={file.name}"


def kubeadm_version() -> str:
    return commands.run(["kubeadm", "version", "--output=short"]).stdout.strip()


def major_minor(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def cluster_version(host: Host) -> str:
    """Of the cluster. With none in its configuration, kubeadm would ask the internet."""
    running = None if control_plane.will_be_created(host) else control_plane.running_version()
    return "v" + (running or host.config.kubernetes_version or kubeadm_version()).removeprefix("v")
