"""Defines a small module repository. Its resources exist only in Terraform's state, so it needs no cloud."""

from __future__ import annotations

BASE_TF = """\
terraform {
  backend "TYPE" {}
  required_version = ">= 1.5"
  required_providers {
  }
}
"""
NO_PROVIDERS = "terraform {\n  required_providers {}\n}\n"


def module_files(source: str, main: str, outputs: dict[str, str], defaults: str = "") -> dict[str, str]:
    """Return a Terraform module's files by path. An output whose name ends in ``secret`` is sensitive."""
    blocks = [
        f'output "{name}" {{\n  value = {value}\n  sensitive = {str(name.endswith("secret")).lower()}\n}}\n'
        for name, value in outputs.items()
    ]
    files = {
        "main.tf": f'variable "prefix" {{}}\n{main}',
        "outputs.tf": "".join(blocks),
        "versions.tf": NO_PROVIDERS,
        "agent_input.yaml": defaults,
    }
    return {f"modules/{source}/{name}": text for name, text in files.items()}


_NETWORK = """\
variable "cidr" {}
variable "zones" { default = 2 }

resource "terraform_data" "subnet" {
  count            = var.zones
  triggers_replace = cidrsubnet(var.cidr, 8, count.index)
}
"""
_DATABASE = """\
variable "subnets" {}
variable "engine" {}

resource "terraform_data" "server" {
  input = { engine = var.engine, subnets = var.subnets }
}
"""
_SITE = """\
variable "database" {}
variable "replicas" { default = 2 }

resource "terraform_data" "replica" {
  count = var.replicas
  input = var.database
}
"""


def _database_files(engine: int) -> dict[str, str]:
    outputs = {"address": '"${var.prefix}.internal"', "secret": '"s3cret-of-${var.prefix}"'}
    defaults = f"engine: {engine}\nsubnets: |\n  [{{{{ .toutput.network.subnets }}}}]\n"
    return module_files("demo/database", _DATABASE, outputs, defaults)


# By tag: the files that differ from the previous release.
RELEASES = {
    "v1.0.0": {
        "providers/base.tf": BASE_TF,
        **module_files("demo/network", _NETWORK, {"subnets": "terraform_data.subnet[*].triggers_replace"}),
        **_database_files(15),
        **module_files("demo/site", _SITE, {"database": "var.database"}),
    },
    "v1.1.0": _database_files(16),
    "v1.2.0": _database_files(17),
}
