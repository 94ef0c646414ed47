"""Runs ``kubeadm``."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ...core import commands, redaction
from ...core.errors import EstateError
from .. import cluster
from ..host import KUBERNETES, NO_PROXIES, Host

CONFIG = KUBERNETES / "kubeadm.yaml"

_TOKEN = re.compile(r"\b([a-z0-9]{6})\.[a-z0-9]{16}\b")
_NOISE = re.compile(r"To see the stack trace|\[preflight\] If you know|[IW]\d{4} ")


def run(host: Host, *arguments: str | Path, env: Mapping[str, str] | None = None) -> list[str]:
    """Returns its warnings. It would copy the minion's proxy variables into the control plane."""
    timeout = host.wanted.timeouts.control_plane
    done = host.run_alone(["kubeadm", *arguments], timeout, check=False, env={**NO_PROXIES, **(env or {})})
    errors = redaction.mask_urls(_TOKEN.sub(r"\1.*", done.err))
    lines = [line.strip() for line in errors.splitlines() if line.strip()]
    if done.status:
        said = [line for line in lines if not _NOISE.match(line)] or lines
        raise EstateError("\n".join([f"kubeadm {arguments[0]} exited {done.status}:", *said[-15:]]))
    return [f"kubeadm: {line}" for line in lines if line.startswith("[WARNING")]


@contextmanager
def draft(host: Host, text: str) -> Iterator[str]:
    """The option that names a file with ``text``, which only root can read."""
    with tempfile.NamedTemporaryFile("w", dir=host.scratch, suffix=".yaml", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        yield f"--config={file.name}"


def own_version() -> str:
    return commands.run(["kubeadm", "version", "--output=short"]).out.strip()


def minor(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def version(host: Host) -> str:
    """Of the cluster. With none in its configuration, kubeadm would ask the internet."""
    running = None if cluster.is_to_come(host) else cluster.version()
    return "v" + (running or host.wanted.kubernetes_version or own_version()).removeprefix("v")
