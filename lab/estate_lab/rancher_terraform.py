"""Runs Rancher's own Terraform provider under OpenTofu, to check the stand-in with an outside client."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from estate_lab import PrintLine
from estate_lab.downloads import build_cached, install_from_conda
from estate_lab.infralib import tofu
from estate_lab.rancher.wire import JsonObject

PROVIDER_VERSION = "13.1.4"
_CONDA_PACKAGES = (f"terraform-provider-rancher2=={PROVIDER_VERSION}",)
_MIRROR_HOST = "mirror.invalid"  # a provider's address needs a host, and this one is never looked up


def ensure_mirror(print_line: PrintLine) -> Path:
    """Return a cached filesystem mirror that holds the provider. Download it if needed."""

    def build(build_dir: Path) -> None:
        print_line(f"Downloading Rancher's Terraform provider {PROVIDER_VERSION} ...")
        work_dir = build_dir / "work"
        work_dir.mkdir()
        install_from_conda(_CONDA_PACKAGES, work_dir)
        (provider,) = work_dir.glob("conda/plugins/*/*/rancher2")
        shutil.copytree(provider, build_dir / _MIRROR_HOST / "rancher/rancher2")
        shutil.rmtree(work_dir)

    return build_cached("terraform-rancher2", _CONDA_PACKAGES, build)


class Workspace:
    """A root module in ``folder``. ``settings`` are those of the stand-in that its provider reaches."""

    def __init__(self, folder: Path, settings: Mapping[str, str], print_line: PrintLine) -> None:
        self._folder = folder
        self._program = tofu.ensure(print_line) / "bin/tofu"
        folder.mkdir(parents=True)
        mirror = json.dumps(str(ensure_mirror(print_line)))
        (folder / "tofurc").write_text(
            f"provider_installation {{\n  filesystem_mirror {{\n    path = {mirror}\n  }}\n}}\n"
        )
        self._environment = {
            "PATH": os.defpath,
            "HOME": str(folder),
            "CHECKPOINT_DISABLE": "1",
            "TF_CLI_CONFIG_FILE": str(folder / "tofurc"),
            "TF_INPUT": "0",
            "RANCHER_ACCESS_KEY": settings["access_key"],
            "RANCHER_SECRET_KEY": settings["secret_key"],
        }
        provider = {
            "api_url": settings["url"],
            "ca_certs": Path(settings["ca_file"]).read_text(),
            "timeout": "20s",
        }
        requirement = {"source": f"{_MIRROR_HOST}/rancher/rancher2", "version": PROVIDER_VERSION}
        self._write(
            "provider",
            {
                "terraform": {"required_providers": {"rancher2": requirement}},
                "provider": {"rancher2": provider},
            },
        )

    def _write(self, name: str, blocks: JsonObject) -> None:
        (self._folder / f"{name}.tf.json").write_text(json.dumps(blocks))

    def declare_cluster(self, arguments: JsonObject) -> None:
        """Make a ``rancher2_cluster_v2`` with these arguments the module's only resource."""
        self._write("cluster", {"resource": {"rancher2_cluster_v2": {"main": arguments}}})

    def run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Run ``tofu``. Its errors are part of ``stdout``."""
        return subprocess.run(
            [self._program, *arguments, "-no-color"],
            cwd=self._folder,
            env=self._environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=180,
            check=False,
        )
