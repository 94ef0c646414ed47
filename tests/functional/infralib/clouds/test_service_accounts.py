"""The CI/CD identity: rotating its key, and trusting a principal in the place of one."""

import base64
import json

import pytest
from salt.exceptions import CommandExecutionError

USER = "t-service-account-eu-north-1"
ROLE_ARN = "arn:aws:iam::222222222222:role/ci"
EMAIL = "t-sa-europe-north1@estate-lab.iam.gserviceaccount.com"
SECRET = "entigo-infralib-t-sa-europe-north1-key"
PRINCIPALS = {"aws": ROLE_ARN, "google": "group:ci@example.org"}


def list_keys(bed):
    if bed.cloud.name == "google":
        return list(bed.server.iam.accounts[EMAIL].keys)
    iam = bed.server.client("iam")
    users = iam.list_users()["Users"]
    return [
        key["AccessKeyId"]
        for user in users
        for key in iam.list_access_keys(UserName=user["UserName"])["AccessKeyMetadata"]
    ]


def stored_key(bed):
    is_aws = bed.cloud.name == "aws"
    parameter = bed.cloud.get_parameter(f"/entigo-infralib/{USER}/access_key_id" if is_aws else SECRET)
    return parameter and (
        parameter.value if is_aws else json.loads(base64.b64decode(parameter.value))["private_key_id"]
    )


def test_a_rotation_leaves_only_a_new_stored_key(any_bed):
    bed = any_bed
    bed.service_account()
    first_key = stored_key(bed)
    assert first_key[-4:] in str(bed.service_account(rotate_credentials=True, test=True)["backend"])
    assert list_keys(bed) == [first_key]
    bed.service_account(rotate_credentials=True)
    assert list_keys(bed) == [stored_key(bed)] != [first_key]
    assert bed.service_account()["backend"] == {}


@pytest.mark.parametrize("call", ["CreateAccessKey", "PutParameter", "DeleteAccessKey"])
def test_after_a_failed_rotation_the_next_one_leaves_one_key(bed, call):
    bed.service_account()
    first_key = stored_key(bed)
    bed.server.fail(call, 400, "Crash")
    with pytest.raises(CommandExecutionError, match="Crash"):
        bed.service_account(rotate_credentials=True)
    assert stored_key(bed) in list_keys(bed)
    bed.service_account(rotate_credentials=True)
    assert list_keys(bed) == [stored_key(bed)] != [first_key]


def test_a_trusted_principal_replaces_the_key_only_when_asked(any_bed):
    bed = any_bed
    principal = PRINCIPALS[bed.cloud.name]
    bed.service_account()
    planned = bed.service_account(trust_role=principal, test=True)
    trusted = bed.service_account(trust_role=principal)
    assert set(planned["backend"]) == set(trusted["backend"]) != set()
    assert ("remove_user=True" in str(trusted["warnings"]), len(list_keys(bed))) == (True, 1)
    assert bed.state("service_account_present", trust_role=principal, remove_user=True).changes
    assert (list_keys(bed), stored_key(bed)) == ([], None)
    assert bed.state("service_account_present", trust_role=principal, remove_user=True).changes == {}

    other = principal.replace("ci", "cd")
    with pytest.raises(CommandExecutionError, match=f"trusts {principal}. To replace that"):
        bed.service_account(trust_role=other)
    assert other in str(bed.service_account(trust_role=other, rotate_credentials=True)["backend"])
    assert bed.service_account(trust_role=other)["backend"] == {}
    assert bed.delete("t", delete_service_account=True)["status"] == "ok"
    assert bed.server.leftovers() == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"trust_role": "ci"}, "trust_role: need"), ({"remove_user": True}, "needs trust_role")],
)
def test_bad_options_change_nothing(any_bed, arguments, message):
    with pytest.raises(CommandExecutionError, match=message):
        any_bed.service_account(**arguments)
    assert any_bed.server.writes == []
