"""A master, a minion with OpenTofu, an emulated AWS account and a git server with three releases."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from estate_lab.infralib import modules, tofu
from estate_lab.infralib.aws import Aws
from estate_lab.infralib.forge import Forge
from estate_lab.site import Site, write_yaml
from saltext_estate.core.errors import EstateError

from .story import run_and_show

MINION = "infra"
CONFIG = """\
prefix: demo
sources:
  - url: URL
    ca_file: git.pem
steps:
  - name: net
    type: terraform
    modules:
      - name: main
        source: demo/network
        inputs:
          cidr: 10.0.0.0/16
  - name: data
    type: terraform
    approve: never
    modules:
      - name: db
        source: demo/database
  - name: web
    type: terraform
    modules:
      - name: site
        source: demo/site
        inputs:
          database: "{{ .toutput.database.address }}"
          replicas: 2
"""


@dataclass
class InfralibLab:
    site: Site
    aws: Aws
    forge: Forge
    settings: dict[str, Any]  # the pillar keys that reach the cloud and OpenTofu

    def __post_init__(self) -> None:
        self.url = self.release("v1.0.0")
        self.config = self.site.root / "files/infralib/config.yaml"
        (self.config.parent / "ca-certificates").mkdir(parents=True)
        (self.config.parent / "ca-certificates/git.pem").write_text(self.forge.authority.pem)
        self.config.write_text(CONFIG.replace("URL", self.url))
        self.declare(config="salt://infralib/config.yaml")

    def release(self, tag: str) -> str:
        return self.forge.release("modules", tag, modules.RELEASES[tag])

    def declare(self, **more: Any) -> None:
        write_yaml(self.site.pillar / "infralib.sls", {"infralib": self.settings | more})
        self.site.assign_pillar(MINION, "infralib")

    def states(self) -> dict[str, str]:
        """The checksum of each of Terraform's states in the account."""
        s3 = self.aws.client("s3")
        return {
            one["Key"]: one["ETag"]
            for bucket in s3.list_buckets()["Buckets"]
            for one in s3.list_objects_v2(Bucket=bucket["Name"]).get("Contents", ())
            if one["Key"].endswith(".tfstate")
        }

    def resources(self, step: str, prefix: str = "demo") -> list[dict[str, Any]]:
        """The attributes of each, from Terraform's state in the bucket."""
        s3 = self.aws.client("s3")
        (bucket,) = (
            one["Name"] for one in s3.list_buckets()["Buckets"] if one["Name"].startswith(f"{prefix}-")
        )
        state = json.load(s3.get_object(Bucket=bucket, Key=f"{prefix}-{step}/terraform.tfstate")["Body"])
        return [instance["attributes"] for one in state["resources"] for instance in one["instances"]]


@contextmanager
def add_to_site(site: Site, say: Callable[[str], None]) -> Iterator[InfralibLab]:
    """The stand-ins and their pillar. The caller starts the minion, afterwards."""
    with Aws(site.root / "aws") as aws, Forge(site.root / "git") as forge:
        site.env |= aws.environ
        yield InfralibLab(site, aws, forge, {**aws.settings, **tofu.pillar_settings(site.root, say)})


@contextmanager
def running(
    root: Path, say: Callable[[str], None], *, options: Mapping[str, Any] | None = None
) -> Iterator[InfralibLab]:
    with Site(root, options=options) as site, add_to_site(site, say) as estate:
        say(f"Starting a master, the minion {MINION}, an emulated AWS and a git server ...")
        site.start_master()
        site.start_local_minion(MINION)
        site.wait_for([MINION])
        yield estate


def _witness(is_so: bool, what: str) -> None:
    if not is_so:
        raise EstateError(f"Terraform's state does not show that {what}.")


def run_demo(estate: InfralibLab, say: Callable[[str], None]) -> None:
    """Terraform's state in the bucket is the witness."""
    site, run = estate.site, "salt-run infralib.run"
    run_and_show(site, say, "Apply three steps to an empty account", run)
    run_and_show(
        site,
        say,
        "The step web has the address that data put out",
        "salt-run infralib.outputs steps=data,web",
    )
    _witness(estate.resources("web")[0]["input"]["value"] == "demo-data-db.internal", "the output was passed")
    run_and_show(site, say, "A second run changes nothing", run)
    estate.release("v1.1.0")
    estate.release("v1.2.0")
    run_and_show(site, say, "Two releases have come out", "salt-run infralib.update")
    _witness(estate.resources("data")[0]["input"]["value"]["engine"] == 17, "the update was applied")
    estate.config.write_text(estate.config.read_text().replace("replicas: 2", "replicas: 1"))
    (approval,) = set(
        re.findall(r"web-[0-9a-f]{10}", run_and_show(site, say, "One replica fewer needs a person", run, 4))
    )
    _witness(len(estate.resources("web")) == 2, "the replica was kept")
    run_and_show(site, say, "", f"salt-run infralib.approve {approval}")
    _witness(len(estate.resources("web")) == 1, "the replica is gone")
