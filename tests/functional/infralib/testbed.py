"""The infralib functions and states through Salt's real loader, with real git and OpenTofu."""

import copy
import functools
import json
import shutil
from types import SimpleNamespace

import botocore.loaders
import pytest
import salt.config
import salt.loader
import yaml

from estate_lab.infralib import modules, tofu
from estate_lab.infralib.aws import Aws
from estate_lab.infralib.forge import Forge
from estate_lab.infralib.google import Google
from saltext_estate.core.runtime import pillar_loader
from saltext_estate.infralib import clouds
from saltext_estate.infralib.config.settings import Settings

# One resource, which is updated when ``value`` changes and replaced when ``generation`` does.
THING_MAIN_TF = """\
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

# Each Salt call makes a new boto3 session, which would parse the same megabytes of API models again.
shared_botocore_loader = functools.cache(botocore.loaders.create_loader)


def thing_module(source="demo/thing", defaults=""):
    outputs = {"value": "var.value", "id": "terraform_data.it.id", "secret": '"hush-hush-${var.prefix}"'}
    return modules.module_files(source, THING_MAIN_TF, outputs, defaults)


def apps_step(*module_configs, **extra):
    return {
        "name": "apps",
        "type": "argocd-apps",
        "kubernetes_cluster_name": "main",
        "modules": list(module_configs),
        **extra,
    }


def terraform_step(name, *inputs, source="demo/thing", **extra):
    """Return a step with a module for each mapping of inputs, named a, b and so on."""
    module_configs = [
        {"name": chr(97 + index), "source": source, "inputs": module_inputs}
        for index, module_inputs in enumerate(inputs or [{}])
    ]
    return {"name": name, "type": "terraform", "modules": module_configs, **extra}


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
        "pki_dir": str(root / "pki"),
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
        self.loader = loader
        self.server = server
        self.forge = forge
        self.folder = folder
        self.url = self.release("v1.0.0", {"providers/base.tf": modules.BASE_TF, **thing_module()})
        self.write("ca-certificates/git.pem", forge.authority.pem)
        self.calls = folder / "calls"
        self.calls.touch()
        tofu_settings = tofu.pillar_settings(folder, print)
        spy = folder / "tofu"
        spy.write_text(
            f'#!/bin/sh\necho "$TF_VAR_prefix $1" >>{self.calls}\nexec {tofu_settings["tool"]} "$@"\n'
        )
        spy.chmod(0o755)
        self.pillar = {
            **server.settings,
            **tofu_settings,
            "tool": str(spy),
            "prefix": "t",
            "config_root": str(folder / "root"),
        }
        self.pillar |= {"sources": [self.source(self.url)], "steps": [terraform_step("one")]}
        self.cloud = clouds.connect(Settings.model_validate(server.settings), "t")

    def source(self, url, **extra):
        return {"url": url, "ca_file": "git.pem", **extra}

    def release(self, tag, files=None, name="modules"):
        return self.forge.release(name, tag, files or {})

    def write(self, path, text):
        file = self.folder / "root" / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return file

    def declare(self, *steps, **extra):
        self.pillar |= {"steps": list(steps), **extra}

    def __getattr__(self, name):
        return self.loader.functions[f"infralib.{name}"]

    def state(self, function, test=False, **arguments):
        states = self.loader.states
        states.pack["__pillar__"] = {"infralib": copy.deepcopy(self.pillar)}
        states.opts["test"] = test
        states.inject_globals = {"__env__": "base"}
        return SimpleNamespace(**states[f"infralib.{function}"]("infralib", **arguments))

    def started(self):
        """Return each Terraform command since the last call, as ``t-STEP COMMAND``."""
        lines = self.calls.read_text().splitlines()
        self.calls.write_text("")
        return lines

    def stored(self, key):
        stored_object = self.cloud.get(key)
        return stored_object.data.decode() if stored_object else None

    def things(self, name):
        """Return the value of each module's resource, from Terraform's state."""
        resources = json.loads(self.stored(self.cloud.state_key(f"t-{name}")) or "{}").get("resources", ())
        return {
            resource["module"][len("module.") :]: resource["instances"][0]["attributes"]["input"]["value"]
            for resource in resources
        }

    def rendered(self, step_name, path):
        return self.render(steps=step_name)["steps"][step_name]["files"][path]

    def application_source(self, module_name):
        """Return the source of a module's Application in the step ``apps``, with its values parsed."""
        (source,) = yaml.safe_load(self.rendered("apps", f"{module_name}.yaml"))["spec"]["sources"]
        return source | {"values": yaml.safe_load(source["helm"]["values"])}

    def use_bucket_config(self):
        """Leave the bucket as the agent would have, and pillar as for a takeover."""
        for key in self.cloud.list_objects("saltext-estate/"):
            self.cloud.delete(key)
        for key in ("steps", "sources", "config_root"):
            del self.pillar[key]

    def versions(self, name):
        (entry,) = (
            step for step in yaml.safe_load(self.stored("state.yaml"))["steps"] if step["name"] == name
        )
        return {module["name"]: module.get("applied_version") for module in entry["modules"]}


@pytest.fixture
def make_bed(salt_loader, tmp_path, monkeypatch):
    """A function that resets a cloud's stand-in, and returns a Bed on it."""
    monkeypatch.setattr("botocore.session.create_loader", shared_botocore_loader)

    def make(server):
        server.reset()
        shutil.rmtree(salt_loader.root / "pki/estate", ignore_errors=True)
        for name, value in server.environ.items():
            monkeypatch.setenv(name, value)
        bed = Bed(salt_loader, server, forge, tmp_path)
        monkeypatch.setattr(
            pillar_loader, "render_pillar", lambda *_: {"infralib": copy.deepcopy(bed.pillar)}
        )
        return bed

    with Forge(tmp_path / "git") as forge:
        yield make


@pytest.fixture
def bed(make_bed, aws):
    return make_bed(aws)


@pytest.fixture
def google_bed(make_bed, tmp_path):
    with Google(tmp_path / "google") as server:
        yield make_bed(server)


@pytest.fixture(params=["bed", "google_bed"], ids=["aws", "google"])
def any_bed(request):
    return request.getfixturevalue(request.param)


def step_statuses(result):
    return {name: step["status"] for name, step in result["steps"].items()}
