"""Simulates a host that joins a cluster, using only a folder and a few environment variables."""

from __future__ import annotations

import json
import os
import shlex
import sys
from pathlib import Path

from .wire import JsonObject


def environment(folder: Path) -> dict[str, str]:
    """Prepare ``folder``, and return the variables that confine the installer and ``docker`` to it."""
    for name in ("bin", "docker/containers"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    command = shlex.join([sys.executable, "-m", "estate_lab.rancher.programs.docker", str(folder / "docker")])
    docker_wrapper = folder / "bin/docker"
    docker_wrapper.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    docker_wrapper.chmod(0o755)
    return {
        "CATTLE_AGENT_CONFIG_DIR": str(folder / "etc"),
        "CATTLE_AGENT_VAR_DIR": str(folder / "var"),
        "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
    }


def stop_docker(folder: Path) -> None:
    """Make the host's ``docker`` fail as if its daemon were down."""
    (folder / "docker/stopped").touch()


def containers(folder: Path) -> list[JsonObject]:
    """Return the ``image``, ``labels`` and ``env`` of each container on the host."""
    return [json.loads(file.read_text()) for file in sorted(folder.glob("docker/containers/*.json"))]


def command_lines(folder: Path) -> list[str]:
    """Return every command line that ``docker`` or the installer was run with."""
    return [line for file in sorted(folder.glob("*/argv")) for line in file.read_text().splitlines()]
