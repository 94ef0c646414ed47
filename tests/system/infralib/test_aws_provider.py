"""The real AWS provider against moto, through a real master and minion. The provider takes 1.3 GB."""

import pytest

from estate_lab.infralib import modules, tofu
from estate_lab.systems import infralib as infralib_lab
from estate_lab.systems.infralib import MINION
from tests.functional.infralib.testbed import terraform_step
from tests.system.conftest import Operator

pytestmark = [pytest.mark.system, pytest.mark.long, pytest.mark.timeout(1800)]

VERSIONS_TF = (
    'terraform {\n  required_providers {\n    aws = {\n      source = "hashicorp/aws"\n    }\n  }\n}\n'
)
OVERRIDE_TF = 'provider "aws" {\n  skip_metadata_api_check = true\n}\n'
# Each step notes which file its provider really is.
WITNESS_TF = """\
resource "terraform_data" "witness" {
  provisioner "local-exec" { command = "readlink -f .terraform/providers/*/*/aws/*/*/terraform-* >>PATHS" }
}
"""
# Its policy names the service-linked role, as that of Infralib's own kms module does.
KEY_TF = """\
data "aws_caller_identity" "current" {}
locals {
  iam   = "arn:aws:iam::${data.aws_caller_identity.current.account_id}"
  role  = "role/aws-service-role/autoscaling.amazonaws.com/AWSServiceRoleForAutoScaling"
  users = ["${local.iam}:root", "${local.iam}:${local.role}"]
}
resource "aws_kms_key" "config" {
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "kms:*", Resource = "*", Principal = { AWS = local.users } }]
  })
}
"""
PARAMETER_TF = """\
variable "key" {}
variable "greeting" {}
resource "aws_ssm_parameter" "it" {
  name        = "/${var.prefix}/greeting"
  type        = "SecureString"
  key_id      = var.key
  value       = "hush-${var.greeting}"
  description = var.greeting
}
"""


def module_files(source, main, outputs, defaults=""):
    return modules.module_files(source, main, outputs, defaults) | {
        f"modules/{source}/versions.tf": VERSIONS_TF
    }


def parameter_module(greeting):
    defaults = f'greeting: {greeting}\nkey: "{{{{ .toutput.kms.config_alias_arn }}}}"\n'
    return module_files("aws/parameter", PARAMETER_TF, {"name": "aws_ssm_parameter.it.name"}, defaults)


def test_plan_run_update_and_destroy(tmp_path):
    with infralib_lab.running(tmp_path, print) as lab:
        operator = Operator(lab.site)
        ssm = lab.aws.client("ssm")
        files = {"providers/base.tf": modules.BASE_TF, "providers/aws.tf": 'provider "aws" {}\n'}
        files |= module_files("aws/kms", KEY_TF, {"config_alias_arn": "aws_kms_key.config.arn"})
        url = lab.forge.release("real", "v1.0.0", files | parameter_module("hello"))
        steps = [terraform_step("keys", source="aws/kms"), terraform_step("app", source="aws/parameter")]
        root = lab.config.parent
        for step in steps:
            included = root / "config" / step["name"] / "include"
            included.mkdir(parents=True)
            (included / "lab_override.tf").write_text(OVERRIDE_TF)
            (included / "witness.tf").write_text(WITNESS_TF.replace("PATHS", str(tmp_path / "paths")))
        settings = tofu.pillar_settings(tmp_path, print, "aws")
        lab.declare(prefix="real", config_root=str(root), sources=[{"url": url}], steps=steps, **settings)

        def run_infralib(function, *arguments, code=0):
            report = operator.runner(f"infralib.{function}", *arguments)
            assert (report.code, "hush-" in str(report)) == (code, False), report
            return report.results[MINION]

        def read_greeting():
            return ssm.get_parameter(Name="/real-app-a/greeting", WithDecryption=True)["Parameter"]["Value"]

        assert "module.a.aws_kms_key.config" in run_infralib("plan", code=3)["changes"]["keys"]
        assert lab.aws.writes == []
        assert (run_infralib("run")["comment"], read_greeting()) == ("2 applied", "hush-hello")
        assert run_infralib("plan")["comment"] == "2 unchanged"

        lab.forge.release("real", "v1.1.0", parameter_module("welcome"))
        (approval,) = run_infralib("update", code=4)["approvals"]
        assert read_greeting() == "hush-hello"
        run_infralib("approve", approval)
        assert read_greeting() == "hush-welcome"

        first_path, second_path = (tmp_path / "paths").read_text().split()
        assert first_path == second_path  # each step has a work folder of its own

        assert run_infralib("destroy", MINION, "confirm=real")["comment"] == "2 destroyed"
        assert ssm.describe_parameters()["Parameters"] == []
