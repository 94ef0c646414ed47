"""What a new account lacks, custom parameters, and the keys of a ``kms`` module."""

import json
import os

import pytest
from botocore.exceptions import ClientError
from salt.exceptions import CommandExecutionError

from estate_lab.infralib import modules
from saltext_estate.core.errors import InputError
from saltext_estate.core.redaction import MASK
from saltext_estate.core.runtime import caller
from saltext_estate.infralib.commands import custom_values
from tests.functional.infralib.testbed import step_statuses, terraform_step

AUTOSCALING_ROLE = "role/aws-service-role/autoscaling.amazonaws.com/AWSServiceRoleForAutoScaling"


def test_a_new_google_project_is_planned_and_gets_its_apis_before_a_local_step(google_bed):
    bed = google_bed
    bed.declare(terraform_step("one"), terraform_step("two", {"value": "{{ .optout.one.a.absent }}"}))
    assert "secretmanager" not in bed.server.serviceusage.enabled
    planned = bed.plan()
    assert (planned["status"], bed.server.writes) == ("changes", [])
    applied = bed.run()
    assert (applied["status"], set(applied["backend"])) == ("ok", set(planned["backend"]))
    assert {"secretmanager", "compute", "container", "dns"} <= bed.server.serviceusage.enabled


def test_a_new_aws_account_gets_the_role_that_a_key_policy_names(bed):
    principal = {"AWS": f"arn:aws:iam::{bed.cloud.account}:{AUTOSCALING_ROLE}"}
    policy = json.dumps({"Statement": [{"Effect": "Allow", "Action": "kms:*", "Principal": principal}]})
    kms = bed.server.client("kms")
    with pytest.raises(ClientError, match="MalformedPolicyDocument"):
        kms.create_key(Policy=policy)
    assert "AutoScaling" in str(bed.plan()["backend"])
    bed.run()
    assert kms.create_key(Policy=policy)["KeyMetadata"]["Enabled"]


def test_a_custom_parameters_life(any_bed, caplog):
    caplog.set_level("DEBUG")
    bed = any_bed
    file = str(bed.write("value", "\ufeffhush-1st\r\n"))
    returns = [bed.add_custom("app/token", file, test=True)]
    assert (returns[0]["status"], bed.server.writes, bed.list_custom()["parameters"]) == ("changes", [], [])
    returns += [bed.add_custom("app/token", file), bed.add_custom("app/token", file)]
    assert [bool(result["backend"]) for result in returns] == [True, True, False]
    assert bed.list_custom()["parameters"] in (["app/token"], ["app-token"])
    bed.declare(terraform_step("one", {"value": "{{ .output-custom.app/token }}"}))
    returns.append(bed.run())
    assert bed.things("one") == {"a": "hush-1st"}

    bed.write("value", "hush-2nd\nand more\n")
    with pytest.raises(CommandExecutionError, match="overwrite=True"):
        bed.add_custom("app/token", file)
    returns.append(bed.add_custom("app/token", file, overwrite=True))
    assert bed.get_custom("app/token")["value"] == MASK
    assert bed.get_custom("app/token", reveal=True)["value"] == "hush-2nd\nand more\n"

    assert bed.delete_custom("app/token", test=True)["status"] == "changes"
    returns += [bed.delete_custom("app/token"), bed.delete_custom("app/token")]
    assert (bool(returns[-2]["backend"]), returns[-1]["backend"]) == (True, {})
    assert bed.list_custom()["parameters"] == []
    assert [word for word in ("hush-1st", "hush-2nd") if word in f"{returns} {caplog.text}"] == []


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.b", b"x", "name: need letters"),
        ("a", b" \n", "is empty"),
        ("a", b"caf\xe9", "not in UTF-8"),
        ("a", b"x" * 70_000, "larger than 64 KiB"),
    ],
    ids=["name", "empty", "encoding", "size"],
)
def test_a_bad_parameter_is_refused(bed, name, content, message):
    with pytest.raises(CommandExecutionError, match=message):
        bed.add_custom(name, str(bed.write("value", content)))
    assert bed.server.writes == []


def test_a_remote_caller_reads_no_secret_of_the_master(tmp_path):
    (tmp_path / "master.pem").write_text("hush")
    (tmp_path / "output").mkdir()
    (tmp_path / "output/token").write_text("mine")
    opts = {"estate_output_dir": str(tmp_path / "output")}
    with caller.restrict_output(opts, "alice", "salt/run/1"):
        assert custom_values.read(str(tmp_path / "output/token"), None) == "mine"
        with pytest.raises(InputError, match="may read only below"):
            custom_values.read(str(tmp_path / "master.pem"), None)
        with pytest.raises(InputError, match="only salt-run on the master"):
            custom_values.read("sdb://vault/root", lambda address: "hush")


def test_a_pipe_is_refused_without_waiting_for_a_writer(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="not a regular file"):
        custom_values.read(str(tmp_path / "pipe"), None)


def test_the_tag_in_a_password_is_no_secret(bed):
    bed.pillar["sources"][0] |= {"username": "me", "password": "{{ .output-custom.login }}"}
    with pytest.raises(CommandExecutionError, match=r"no parameter login. Store it with infralib.add_custom"):
        bed.plan()
    assert "{{ .output-custom.login }}" in bed.add_custom("login", str(bed.write("value", "x")))["summary"]


def test_a_value_is_never_an_argument_and_a_strangers_parameter_stays(bed):
    with pytest.raises(CommandExecutionError, match="If you gave the value itself") as caught:
        bed.add_custom("token", "hush-hush")
    assert "hush-hush" not in str(caught.value)
    bed.server.client("ssm").put_parameter(Name="theirs", Value="x", Type="String")
    with pytest.raises(CommandExecutionError, match="did not store theirs"):
        bed.delete_custom("theirs")
    assert bed.cloud.get_parameter("theirs")


@pytest.mark.parametrize("pipeline_type", ["local", pytest.param("cloud", marks=pytest.mark.system)])
def test_the_keys_of_a_kms_module_encrypt_what_is_stored_later(bed, pipeline_type):
    kms = bed.server.client("kms")
    config_key, log_key = (kms.create_key()["KeyMetadata"]["Arn"] for _ in range(2))
    outputs = {"config_alias_arn": json.dumps(config_key), "telemetry_alias_arn": json.dumps(log_key)}
    bed.release("v1.0.0", modules.module_files("aws/kms", "", outputs))
    bed.declare(terraform_step("keys", source="aws/kms"), pipeline_type=pipeline_type)
    planned = bed.plan()["backend"]
    applied = bed.run()
    assert (step_statuses(applied), set(applied["backend"])) == ({"keys": "applied"}, set(planned))

    bed.forge.logins["modules"] = ("me", "s0urce-pass")
    bed.pillar["sources"] = [bed.source(bed.url, username="me", password="s0urce-pass")]
    bed.run()
    bed.add_custom("token", str(bed.write("value", "x")))
    bed.service_account()
    parameters = bed.server.client("ssm").describe_parameters()["Parameters"]
    assert [parameter["KeyId"] for parameter in parameters] == [config_key] * 4
    if pipeline_type == "cloud":
        secrets = bed.server.client("secretsmanager").list_secrets()["SecretList"]
        assert {secret["KmsKeyId"] for secret in secrets} == {config_key}
        (group,) = bed.server.client("logs").describe_log_groups()["logGroups"]
        assert group["kmsKeyId"] == log_key
    assert bed.run()["backend"] == {}
