"""A host to be joined, as a folder and a few variables."""

from __future__ import annotations

import json
import os
import shlex
import sys
from pathlib import Path

from .wire import Object


def environment(folder: Path) -> dict[str, str]:
    """The variables under which the installer and ``docker`` keep to ``folder``."""
    for name in ("bin", "docker/containers"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    command = shlex.join([sys.executable, "-m", "estate_lab.rancher.programs.docker", str(folder / "docker")])
    (docker := folder / "bin/docker").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    docker.chmod(0o755)
    return {
        "CATTLE_AGENT_CONFIG_DIR": str(folder / "etc"),
        "CATTLE_AGENT_VAR_DIR": str(folder / "var"),
        "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
    }


def stop_docker(folder: Path) -> None:
    (folder / "docker/stopped").touch()


def containers(folder: Path) -> list[Object]:
    return [json.loads(file.read_text()) for file in sorted(folder.glob("docker/containers/*.json"))]


def command_lines(folder: Path) -> list[str]:
    """Every command line that ``docker`` or the installer was given."""
    return [line for file in sorted(folder.glob("*/argv")) for line in file.read_text().splitlines()]
