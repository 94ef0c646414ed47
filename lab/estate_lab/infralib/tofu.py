"""The real OpenTofu, and one small provider in a mirror, so that no registry is asked."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from estate_lab.downloads import build_cached, install_from_conda

VERSION = "1.11.5"
_CONDA = (f"opentofu=={VERSION}", "terraform-provider-null")


def _default_host(program: Path, work: Path) -> str:
    """Where OpenTofu looks for a provider whose source names none."""
    (work / "main.tf").write_text('provider "null" {}\n')
    said = subprocess.run(
        [program, "providers"], cwd=work, capture_output=True, text=True, check=True, timeout=60
    )
    return said.stdout.partition("provider[")[2].partition("/")[0]


def ensure(say: Callable[[str], None]) -> Path:
    """``bin/tofu`` is the program, and ``mirror`` has the provider."""

    def build(draft: Path) -> None:
        say(f"Downloading OpenTofu {VERSION}, which takes a moment the first time ...")
        (work := draft / "work").mkdir()
        install_from_conda(_CONDA, work)
        (draft / "bin").mkdir()
        program = Path(shutil.copy(work / "conda/bin/tofu", draft / "bin"))
        (providers,) = work.glob("conda/plugins/*/hashicorp")
        shutil.copytree(providers, draft / "mirror" / _default_host(program, work) / "hashicorp")
        shutil.rmtree(work)

    return build_cached("opentofu", _CONDA, build)


def pillar_settings(folder: Path, say: Callable[[str], None]) -> dict[str, object]:
    """The pillar keys for it. ``folder`` gets its configuration."""
    home, file = ensure(say), folder / "tofurc"
    file.write_text(
        f'provider_installation {{\n  filesystem_mirror {{\n    path = "{home}/mirror"\n  }}\n}}\n'
    )
    return {"tool": str(home / "bin/tofu"), "env": {"TF_CLI_CONFIG_FILE": str(file)}}
