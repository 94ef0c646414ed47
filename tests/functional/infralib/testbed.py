"""The infralib functions and states through Salt's real loader, with real git and OpenTofu."""

import copy
import json
from types import SimpleNamespace

import pytest
import salt.config
import salt.loader
import yaml

from estate_lab.infralib import modules, tofu
from estate_lab.infralib.aws import Aws
from estate_lab.infralib.forge import Forge
from saltext_estate.core.runtime import pillar_loader
from saltext_estate.infralib import clouds
from saltext_estate.infralib.config.settings import Settings

# One resource, which is updated when ``value`` changes and replaced when ``generation`` does.
THING = """\
variable "value" { default = "" }
variable "generation" { default = 0 }
variable "fails" { default = false }
resource "terraform_data" "it" {
  input            = var.value
  triggers_replace = var.generation
  lifecycle {
    postcondition {
      condition     = self.output == null ? true : !var.fails
      error_message = "It was told to fail."
    }
  }
}
"""


def thing_module(source="demo/thing", defaults=""):
    outputs = {"value": "var.value", "id": "terraform_data.it.id", "secret": '"hush-hush-${var.prefix}"'}
    return modules.module_files(source, THING, outputs, defaults)


def terraform_step(name, *inputs, source="demo/thing", **more):
    """With a module for each mapping of inputs, named a, b and so on."""
    listed = [
        {"name": chr(97 + at), "source": source, "inputs": one} for at, one in enumerate(inputs or [{}])
    ]
    return {"name": name, "type": "terraform", "modules": listed, **more}


@pytest.fixture(scope="session")
def aws(tmp_path_factory):
    with Aws(tmp_path_factory.mktemp("aws")) as server:
        yield server


@pytest.fixture(scope="session")
def salt_loader(tmp_path_factory):
    root = tmp_path_factory.mktemp("minion")
    opts = salt.config.minion_config(None) | {
        "id": "infra",
        "cachedir": str(root / "cache"),
        "extension_modules": str(root / "extmods"),
        "file_client": "local",
        "file_roots": {"base": [str(root / "files")]},
        "fileserver_list_cache_time": 0,
        "grains": {"id": "infra", "os": "Debian", "os_family": "Debian", "kernel": "Linux"},
        "pillar": {},
        "store": {"driver": "env"},
    }
    (root / "files").mkdir()
    utils = salt.loader.utils(opts)
    functions = salt.loader.minion_mods(opts, utils=utils)
    return SimpleNamespace(
        root=root, functions=functions, states=salt.loader.states(opts, functions, utils, None)
    )


class Bed:
    """``bed.run()`` is ``infralib.run``. ``pillar`` is that of infralib, and may be edited between calls."""

    def __init__(self, loader, server, forge, folder):
        self.loader, self.server, self.forge, self.folder = loader, server, forge, folder
        self.url = self.release("v1.0.0", {"providers/base.tf": modules.BASE_TF, **thing_module()})
        self.write("ca-certificates/git.pem", forge.authority.pem)
        self.calls = folder / "calls"
        self.calls.touch()
        real = tofu.pillar_settings(folder, print)
        (spy := folder / "tofu").write_text(
            f'#!/bin/sh\necho "$TF_VAR_prefix $1" >>{self.calls}\nexec {real["tool"]} "$@"\n'
        )
        spy.chmod(0o755)
        self.pillar = {
            **server.settings,
            **real,
            "tool": str(spy),
            "prefix": "t",
            "config_root": str(folder / "root"),
        }
        self.pillar |= {"sources": [self.source(self.url)], "steps": [terraform_step("one")]}
        self.cloud = clouds.connect(Settings.model_validate(server.settings), "t")

    def source(self, url, **more):
        return {"url": url, "ca_file": "git.pem", **more}

    def release(self, tag, files=None, name="modules"):
        return self.forge.release(name, tag, files or {})

    def write(self, path, text):
        (file := self.folder / "root" / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return file

    def declare(self, *steps, **more):
        self.pillar |= {"steps": list(steps), **more}

    def __getattr__(self, name):
        return self.loader.functions[f"infralib.{name}"]

    def state(self, function, test=False, **arguments):
        states = self.loader.states
        states.pack["__pillar__"], states.opts["test"] = {"infralib": copy.deepcopy(self.pillar)}, test
        states.inject_globals = {"__env__": "base"}
        return SimpleNamespace(**states[f"infralib.{function}"]("infralib", **arguments))

    def started(self):
        """Each Terraform command since the last look, as ``t-STEP COMMAND``."""
        lines = self.calls.read_text().splitlines()
        self.calls.write_text("")
        return lines

    def stored(self, key):
        return found.data.decode() if (found := self.cloud.get(key)) else None

    def things(self, name):
        """The value of each module's resource, from Terraform's state."""
        resources = json.loads(self.stored(self.cloud.state_key(f"t-{name}")) or "{}").get("resources", ())
        return {
            one["module"][len("module.") :]: one["instances"][0]["attributes"]["input"]["value"]
            for one in resources
        }

    def versions(self, name):
        (entry,) = (one for one in yaml.safe_load(self.stored("state.yaml"))["steps"] if one["name"] == name)
        return {one["name"]: one.get("applied_version") for one in entry["modules"]}


@pytest.fixture
def make_bed(salt_loader, tmp_path, monkeypatch):
    def make(server):
        server.reset()
        for name, value in server.environ.items():
            monkeypatch.setenv(name, value)
        made = Bed(salt_loader, server, forge, tmp_path)
        monkeypatch.setattr(
            pillar_loader, "render_pillar", lambda *_: {"infralib": copy.deepcopy(made.pillar)}
        )
        return made

    with Forge(tmp_path / "git") as forge:
        yield make


@pytest.fixture
def bed(make_bed, aws):
    return make_bed(aws)


def step_statuses(answer):
    return {name: one["status"] for name, one in answer["steps"].items()}
