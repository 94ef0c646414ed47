"""The Infralib lab: a master, a minion with OpenTofu, an emulated AWS account and a git server."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from estate_lab import PrintLine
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
    """A running Infralib lab, with methods to release modules, write pillar and read Terraform's state."""

    site: Site
    aws: Aws
    forge: Forge
    settings: dict[str, Any]  # the pillar keys that point Infralib at the emulated AWS and at OpenTofu

    def __post_init__(self) -> None:
        self.url = self.release("v1.0.0")
        self.config = self.site.root / "files/infralib/config.yaml"
        (self.config.parent / "ca-certificates").mkdir(parents=True)
        (self.config.parent / "ca-certificates/git.pem").write_text(self.forge.authority.pem)
        self.config.write_text(CONFIG.replace("URL", self.url))
        self.declare(config="salt://infralib/config.yaml")

    def release(self, tag: str) -> str:
        """Publish a release of the sample modules on the git server, and return the repository's URL."""
        return self.forge.release("modules", tag, modules.RELEASES[tag])

    def declare(self, **overrides: Any) -> None:
        """Write the minion's ``infralib`` pillar: ``settings`` with ``overrides``."""
        write_yaml(self.site.pillar / "infralib.sls", {"infralib": self.settings | overrides})
        self.site.assign_pillar(MINION, "infralib")

    def state_checksums(self) -> dict[str, str]:
        """Return the checksum of each Terraform state file in the account, by its key in the bucket."""
        s3 = self.aws.client("s3")
        return {
            s3_object["Key"]: s3_object["ETag"]
            for bucket in s3.list_buckets()["Buckets"]
            for s3_object in s3.list_objects_v2(Bucket=bucket["Name"]).get("Contents", ())
            if s3_object["Key"].endswith(".tfstate")
        }

    def resources(self, step: str, prefix: str = "demo") -> list[dict[str, Any]]:
        """Return the attributes of each resource of a step, from Terraform's state in the bucket."""
        s3 = self.aws.client("s3")
        bucket_names = [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]
        (bucket_name,) = (name for name in bucket_names if name.startswith(f"{prefix}-"))
        state = json.load(s3.get_object(Bucket=bucket_name, Key=f"{prefix}-{step}/terraform.tfstate")["Body"])
        return [
            instance["attributes"] for resource in state["resources"] for instance in resource["instances"]
        ]


@contextmanager
def add_to_site(site: Site, print_line: PrintLine) -> Iterator[InfralibLab]:
    """Start the stand-ins and write their pillar. Start the minion afterwards, as it needs ``site.env``."""
    with Aws(site.root / "aws") as aws, Forge(site.root / "git") as forge:
        site.env |= aws.environ
        yield InfralibLab(site, aws, forge, {**aws.settings, **tofu.pillar_settings(site.root, print_line)})


@contextmanager
def running(
    root: Path, print_line: PrintLine, *, options: Mapping[str, Any] | None = None
) -> Iterator[InfralibLab]:
    """Start the lab in ``root``, and yield it once its minion answers. ``options`` go to every daemon."""
    with Site(root, options=options) as site, add_to_site(site, print_line) as lab:
        print_line(f"Starting a master, the minion {MINION}, an emulated AWS and a git server ...")
        site.start_master()
        site.start_local_minion(MINION)
        site.wait_for([MINION])
        yield lab


def _require_in_state(passed: bool, description: str) -> None:
    """Raise EstateError unless a check of Terraform's state has passed."""
    if not passed:
        raise EstateError(f"Terraform's state does not show that {description}.")


def run_demo(lab: InfralibLab, print_line: PrintLine) -> None:
    """Show a first run, an update and an approval, checking each against Terraform's state in the bucket."""
    show = partial(run_and_show, lab.site, print_line)
    run_command = "salt-run infralib.run"
    show("Apply three steps to an empty account", run_command)
    show("The step web has the address that data put out", "salt-run infralib.outputs steps=data,web")
    database_address = lab.resources("web")[0]["input"]["value"]
    _require_in_state(database_address == "demo-data-db.internal", "the output was passed")
    show("A second run changes nothing", run_command)

    lab.release("v1.1.0")
    lab.release("v1.2.0")
    show("Two releases have come out", "salt-run infralib.update")
    _require_in_state(lab.resources("data")[0]["input"]["value"]["engine"] == 17, "the update was applied")

    lab.config.write_text(lab.config.read_text().replace("replicas: 2", "replicas: 1"))
    output = show("One replica fewer needs a person", run_command, 4)
    (approval_id,) = set(re.findall(r"web-[0-9a-f]{10}", output))
    _require_in_state(len(lab.resources("web")) == 2, "the replica was kept")
    show("", f"salt-run infralib.approve {approval_id}")
    _require_in_state(len(lab.resources("web")) == 1, "the replica is gone")
