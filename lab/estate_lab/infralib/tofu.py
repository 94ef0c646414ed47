"""Installs the real OpenTofu, with one provider in a local mirror so that it needs no registry."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from estate_lab.downloads import build_cached, install_from_conda

VERSION = "1.11.5"


def _default_registry_host(program: Path, scratch: Path) -> str:
    """Return the registry host that OpenTofu assumes for a provider whose source names none."""
    (scratch / "main.tf").write_text('provider "null" {}\n')
    process = subprocess.run(
        [program, "providers"], cwd=scratch, capture_output=True, text=True, check=True, timeout=60
    )
    return process.stdout.partition("provider[")[2].partition("/")[0]


def ensure(emit: Callable[[str], None], provider: str = "null") -> Path:
    """Return the cached folder with ``bin/tofu`` and a provider's ``mirror``. Download it if needed."""
    packages = (f"opentofu=={VERSION}", f"terraform-provider-{provider}")

    def build(build_folder: Path) -> None:
        emit(f"Downloading OpenTofu {VERSION} and the provider {provider}, only the first time ...")
        scratch = build_folder / "work"
        scratch.mkdir()
        install_from_conda(packages, scratch)
        (build_folder / "bin").mkdir()
        program = Path(shutil.copy(scratch / "conda/bin/tofu", build_folder / "bin"))
        (providers,) = scratch.glob("conda/plugins/*/hashicorp")
        mirror = build_folder / "mirror" / _default_registry_host(program, scratch) / "hashicorp"
        # OpenTofu does not follow a symbolic link there, and the AWS provider is too large to copy.
        shutil.copytree(
            providers, mirror, copy_function=lambda path, link: os.link(Path(path).resolve(), link)
        )
        shutil.rmtree(scratch)

    return build_cached("opentofu", packages, build)


def pillar_settings(folder: Path, emit: Callable[[str], None], provider: str = "null") -> dict[str, object]:
    """Return the ``infralib`` pillar keys that use this OpenTofu. Its CLI config is written to ``folder``."""
    install_folder = ensure(emit, provider)
    cli_config = folder / "tofurc"
    cli_config.write_text(
        f'provider_installation {{\n  filesystem_mirror {{\n    path = "{install_folder}/mirror"\n  }}\n}}\n'
    )
    return {"tool": str(install_folder / "bin/tofu"), "env": {"TF_CLI_CONFIG_FILE": str(cli_config)}}
