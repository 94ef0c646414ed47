"""The clients of both clouds, against moto, the Google stand-in and the real OpenTofu."""

import base64
import hashlib
import json
import logging
import os
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import pytest
import requests

from estate_lab.infralib import tofu
from estate_lab.infralib.google.storage import Bucket
from estate_lab.infralib.google.tokens import TokenService
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.plan.changes import to_salt_changes
from saltext_estate.core.waiting import Deadline
from saltext_estate.infralib import clouds
from saltext_estate.infralib.clouds import ABSENT, WriteConflictError
from saltext_estate.infralib.clouds.google.client import api as google_api
from saltext_estate.infralib.config.settings import Settings
from tests.functional.infralib.clouds.helpers import changes_of, new_recorder
from tests.support import eventually

S3_BUCKET = "dev-123456789012-eu-north-1"
GCS_BUCKET = "dev-estate-lab-europe-north1"
ROLE = "arn:aws:iam::210987654321:role/deployer"
PUT = {"aws": "s3 PUT", "google": "storage.objects.insert"}
NO_KEYS = {"aws_access_key_id": None, "aws_secret_access_key": None}


@pytest.fixture(scope="module")
def tofu_path():
    return tofu.ensure(print) / "bin/tofu"


@pytest.fixture
def aws(empty_aws):
    return empty_aws


@pytest.fixture
def google(empty_google):
    return empty_google


@pytest.fixture(params=["aws", "google"])
def lab(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def connections():
    """Keep one client for each cloud, since setting it up takes longer than most tests."""
    return {}


@pytest.fixture
def cloud(lab, connections):
    if lab not in connections:
        connections[lab] = connect(lab)
    ensure_storage(connections[lab])
    return connections[lab]


def connect(lab, **settings):
    return clouds.connect(Settings(**{**lab.settings, **settings}), "dev")


def ensure_storage(cloud, test=False):
    return changes_of(cloud.ensure_storage, test=test)


def run_concurrently(action, count=4):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(action, range(count)))


class TestBothClouds:
    def test_an_empty_account_can_be_read_and_only_a_real_run_fills_it(self, lab):
        cloud = connect(lab)
        assert (cloud.account, cloud.region) == (lab.account, lab.region)
        assert cloud.bucket == f"dev-{lab.account}-{lab.region}"
        assert (cloud.get("a"), cloud.list_objects(""), cloud.get_parameter("/a")) == (None, {}, None)
        assert not changes_of(cloud.unlock_state, "dev-net")
        planned = ensure_storage(cloud, test=True)
        assert planned
        assert lab.writes == []
        assert ensure_storage(cloud) == planned
        writes = list(lab.writes)
        assert ensure_storage(cloud) == {}
        assert lab.writes == writes

    def test_racing_runs_both_succeed(self, lab):
        cloud = connect(lab)
        assert any(run_concurrently(lambda _: ensure_storage(cloud)))
        assert ensure_storage(cloud) == {}

    @pytest.mark.parametrize(("key", "data"), [("a/b.tf", b"\0\xff\r\n"), ("ä b/+%2F?#&.yaml", b"")])
    def test_an_object_comes_back_as_stored(self, cloud, key, data):
        version = cloud.put(key, data)
        assert cloud.get(key)[:2] == (data, version)
        assert cloud.list_objects(key[0]) == {key: hashlib.md5(data).hexdigest()}
        assert cloud.list_objects("other/") == {}
        cloud.delete(key)
        cloud.delete(key)
        assert (cloud.get(key), cloud.list_objects("")) == (None, {})

    def test_a_conditional_write_needs_the_current_version(self, cloud):
        first = cloud.put("lock", b"1", ABSENT)
        second = cloud.put("lock", b"2", first)
        for stale, data in [(ABSENT, b"3"), (first, b"3"), (first, b"2")]:
            with pytest.raises(WriteConflictError):
                cloud.put("lock", data, stale)
        assert cloud.get("lock").data == b"2"
        cloud.delete("lock")
        with pytest.raises(WriteConflictError):
            cloud.put("lock", b"4", second)
        assert cloud.put("lock", b"5", ABSENT) == cloud.get("lock").version

    def test_one_of_many_writers_wins(self, cloud):
        def take_lock(number):
            try:
                return cloud.put("lock", b"%d" % number, ABSENT)
            except WriteConflictError:
                return None

        assert list(filter(None, run_concurrently(take_lock, 8))) == [cloud.get("lock").version]

    def test_a_write_whose_answer_was_lost_is_no_conflict(self, lab, cloud):
        lab.fail(PUT[cloud.name], 500, "InternalError", takes_effect=True)
        assert cloud.put("lock", b"mine", ABSENT) == cloud.get("lock").version
        lab.fail(PUT[cloud.name], 500, "InternalError")
        with pytest.raises(WriteConflictError):
            cloud.put("lock", b"another's", ABSENT)

    def test_a_write_that_is_told_to_wait_is_retried(self, lab, cloud):
        busy = {"aws": (409, "ConditionalRequestConflict"), "google": (429, "rateLimitExceeded")}
        lab.fail(PUT[cloud.name], *busy[cloud.name], times=2)
        cloud.put("state.yaml", b"1", ABSENT)
        assert cloud.get("state.yaml").data == b"1"

    def test_a_refusal_names_the_object_and_the_reason(self, lab, cloud, caplog):
        caplog.set_level(logging.DEBUG)
        lab.fail(PUT[cloud.name], 403, "AccessDenied")
        with pytest.raises(EstateError, match=f"{cloud.bucket}/a: .*AccessDenied: The lab says no"):
            cloud.put("a", b"1")
        outcome = {"aws": "AccessDenied", "google": "403"}[cloud.name]
        assert any(message.endswith(f"{cloud.bucket}/a: {outcome}") for message in caplog.messages)

    def test_an_object_ages(self, cloud):
        clock = Deadline(0)
        cloud.put("a", b"1")
        eventually(lambda: cloud.get("a").age >= 1)
        assert cloud.get("a").age <= clock.elapsed + 1

    def test_a_listing_has_every_page(self, lab, cloud):
        keys = [f"steps/{number}" for number in range(1005)]
        lab.fill(cloud.bucket, keys)
        assert sorted(cloud.list_objects("steps/")) == sorted(keys)

    def test_a_secret_can_be_replaced_and_never_reaches_a_debug_log(self, lab, caplog):
        caplog.set_level(logging.DEBUG)
        cloud = connect(lab)
        name = "/entigo-infralib/dev/config-password"
        changes_of(cloud.ensure_prerequisites)
        ensure_storage(cloud)
        for value in ("hunter2-first", "hunter2 ä\n>>>???"):
            cloud.put_secret(name, value)
            assert cloud.get_parameter(name).value == value
        assert cloud.get_parameter(name).is_secret
        cloud.put("outputs.json", b"hunter2")
        assert cloud.get("outputs.json").data == b"hunter2"
        assert any(record.levelno == logging.DEBUG for record in caplog.records)
        upload = {"aws": "AWS s3 put_object of s3", "google": "Google Cloud storage.objects.insert of gs"}
        assert f"{upload[cloud.name]}://{cloud.bucket}/outputs.json: ok" in caplog.messages
        for secret in ("hunter2", "aHVudGVy", "Signature", "lab-secret", "lab-token", "PRIVATE KEY"):
            assert secret not in caplog.text


@contextmanager
def opentofu(tofu_path, cloud, folder):
    """Yield a function that runs OpenTofu in a step with one resource and the cloud's backend."""
    kind, settings = cloud.backend_config("dev-net")
    (folder / "backend.conf").write_text("".join(f'{key}="{value}"\n' for key, value in settings.items()))
    (folder / "main.tf").write_text(
        f'terraform {{\n  backend "{kind}" {{}}\n}}\n'
        'variable "command" { default = "true" }\n'
        'resource "terraform_data" "one" {\n  triggers_replace = var.command\n'
        '  provisioner "local-exec" { command = var.command }\n}\n'
    )
    foreign_credentials = dict.fromkeys(
        ["AWS_PROFILE", "AWS_SESSION_TOKEN", "GOOGLE_OAUTH_ACCESS_TOKEN"], "stray"
    )
    with cloud.program_environment(folder / "it's private") as access:
        merged = {**os.environ, **foreign_credentials, "CHECKPOINT_DISABLE": "1", "TF_INPUT": "0", **access}
        env = {name: value for name, value in merged.items() if value is not None}

        def run(*arguments):
            argv = [tofu_path, *arguments, "-no-color"]
            return subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True, timeout=60)

        init = run("init", "-backend-config=backend.conf")
        assert init.returncode == 0, init.stderr
        yield run


class TestOpenTofu:
    def test_the_backend_keeps_state_and_a_lock_left_by_a_kill_can_be_removed(
        self, tofu_path, lab, cloud, tmp_path
    ):
        with opentofu(tofu_path, cloud, tmp_path) as run:
            assert run("apply", "-auto-approve", "-var=command=kill -9 $PPID").returncode == -9
            for test in (True, False):
                assert "Error acquiring the state lock" in run("plan").stderr
                assert len(changes_of(cloud.unlock_state, "dev-net", test=test)) == 1
            applied = run("apply", "-auto-approve")
        assert applied.returncode == 0, applied.stderr
        state = json.loads(cloud.get(cloud.state_key("dev-net")).data)
        assert [resource["type"] for resource in state["resources"]] == ["terraform_data"]
        assert not list((tmp_path / "it's private").glob("*.json"))

    def test_an_assumed_role_outlasts_its_credentials(self, tofu_path, aws, tmp_path):
        seconds = 2
        aws.set_role_lifetime(seconds)
        cloud = connect(aws, role_arn=ROLE, account_id="210987654321")
        ensure_storage(cloud)
        with opentofu(tofu_path, cloud, tmp_path) as run:
            keys = tmp_path / "it's private/aws-credentials.json"
            assert stat.S_IMODE(keys.stat().st_mode) == 0o600
            first = json.loads(keys.read_text())
            # The apply goes on until whatever keys it began with have expired.
            applied = run("apply", "-auto-approve", f"-var=command=sleep {seconds}")
        assert applied.returncode == 0, applied.stderr
        assert not keys.exists()
        assert b"terraform_data" in cloud.get(cloud.state_key("dev-net")).data
        response = requests.get(aws.url, headers={"X-Amz-Security-Token": first["SessionToken"]}, timeout=10)
        assert "ExpiredToken" in response.text


class TestAws:
    @pytest.fixture
    def s3(self, aws):
        client = aws.client("s3")
        client.create_bucket(Bucket=S3_BUCKET, CreateBucketConfiguration={"LocationConstraint": aws.region})
        return client

    def test_a_half_made_bucket_is_repaired_and_keeps_what_its_owner_set(self, aws, s3):
        rule = {"ID": "logs", "Status": "Enabled", "Filter": {"Prefix": "logs/"}, "Expiration": {"Days": 7}}
        statement = {
            "Effect": "Allow",
            "Principal": {"AWS": ROLE},
            "Action": "s3:GetObject",
            "Resource": f"arn:aws:s3:::{S3_BUCKET}/*",
            "Condition": {"IpAddress": {"aws:SourceIp": "192.0.2.0/24"}},
        }
        bucket_argument = {"Bucket": S3_BUCKET}
        tag = {"Key": "team", "Value": "ops"}
        s3.put_bucket_lifecycle_configuration(**bucket_argument, LifecycleConfiguration={"Rules": [rule]})
        s3.put_bucket_policy(
            **bucket_argument, Policy=json.dumps({"Version": "2012-10-17", "Statement": statement})
        )
        s3.put_bucket_tagging(**bucket_argument, Tagging={"TagSet": [tag]})
        s3.delete_public_access_block(**bucket_argument)
        cloud = connect(aws)
        before = aws.writes
        planned = ensure_storage(cloud, test=True)
        assert (len(planned), aws.writes) == (6, before)
        assert ensure_storage(cloud) == planned
        owners_rule, added_rule = s3.get_bucket_lifecycle_configuration(**bucket_argument)["Rules"]
        assert owners_rule == rule
        assert added_rule["NoncurrentVersionExpiration"] == {
            "NoncurrentDays": 1,
            "NewerNoncurrentVersions": 5,
        }
        owners_statement, added_statement = json.loads(s3.get_bucket_policy(**bucket_argument)["Policy"])[
            "Statement"
        ]
        assert owners_statement == statement
        assert added_statement["Effect"] == "Deny"
        assert added_statement["Condition"] == {"Bool": {"aws:SecureTransport": "false"}}
        assert s3.get_bucket_tagging(**bucket_argument)["TagSet"] == [
            tag,
            {"Key": "created-by", "Value": "entigo-infralib-agent"},
        ]
        assert s3.get_bucket_versioning(**bucket_argument)["Status"] == "Enabled"
        assert all(s3.get_public_access_block(**bucket_argument)["PublicAccessBlockConfiguration"].values())
        assert ensure_storage(cloud) == {}

    def test_an_account_as_the_agent_leaves_it_shows_no_change(self, aws, s3):
        bucket_argument = {"Bucket": S3_BUCKET}
        arn = f"arn:aws:s3:::{S3_BUCKET}"
        expiry = {"NoncurrentVersionExpiration": {"NoncurrentDays": 1, "NewerNoncurrentVersions": 5}}
        rule = {"ID": "DeleteOlderVersions", "Status": "Enabled", "Filter": {}, **expiry}
        statement = {
            "Sid": "AllowSSLRequestsOnly",
            "Effect": "Deny",
            "Principal": "*",
            "Action": ["s3:*"],
            "Resource": [arn, f"{arn}/*"],
            "Condition": {"Bool": {"aws:SecureTransport": "false"}},
        }
        s3.put_bucket_versioning(**bucket_argument, VersioningConfiguration={"Status": "Enabled"})
        s3.put_bucket_lifecycle_configuration(**bucket_argument, LifecycleConfiguration={"Rules": [rule]})
        s3.put_bucket_policy(
            **bucket_argument, Policy=json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        )
        aws.client("dynamodb").create_table(
            TableName="dev-123456789012",
            BillingMode="PAY_PER_REQUEST",
            KeySchema=[{"AttributeName": "LockID", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "LockID", "AttributeType": "S"}],
        )
        before = aws.writes
        assert (ensure_storage(connect(aws)), aws.writes) == ({}, before)

    def test_a_setting_that_may_not_be_read_is_a_warning(self, aws):
        cloud = connect(aws)
        ensure_storage(cloud)
        aws.fail("?policy", 403, "AccessDenied")
        recorder = new_recorder()
        cloud.ensure_storage(recorder)
        assert to_salt_changes(recorder.changes) == {}
        assert recorder.warnings == [f"These credentials may not check the policy of s3://{S3_BUCKET}."]

    def test_us_east_1_takes_no_location_and_a_new_bucket_is_waited_for(self, aws):
        aws.fail("s3 PUT", 409, "OperationAborted")
        aws.fail("s3 PUT /dev-123456789012-us-east-1?versioning", 404, "NoSuchBucket")
        aws.fail("CreateTable", 400, "ResourceInUseException", takes_effect=True)
        cloud = connect(aws, region="us-east-1")
        ensure_storage(cloud)
        assert aws.client("s3").get_bucket_location(Bucket=cloud.bucket)["LocationConstraint"] is None
        assert ensure_storage(cloud) == {}

    def test_another_accounts_bucket_is_neither_adopted_nor_used(self, aws):
        aws.client("s3", "us-east-1", account="210987654321").create_bucket(Bucket=S3_BUCKET)
        cloud = connect(aws)
        with pytest.raises(EstateError, match="belongs to another account"):
            ensure_storage(cloud)
        for operation in (cloud.get, cloud.list_objects, cloud.delete, lambda key: cloud.put(key, b"")):
            with pytest.raises(EstateError, match="AccessDenied"):
                operation("config.yaml")

    def test_a_kms_key_is_set_once(self, aws, s3):
        cloud = connect(aws)
        for key, test, count in [("alias/a", True, 1), ("alias/a", False, 1), ("alias/b", False, 0)]:
            assert len(changes_of(cloud.ensure_encryption, key, test=test)) == count
        (rule,) = s3.get_bucket_encryption(Bucket=S3_BUCKET)["ServerSideEncryptionConfiguration"]["Rules"]
        assert rule["ApplyServerSideEncryptionByDefault"]["KMSMasterKeyID"] == "alias/a"

    def test_a_parameter_has_its_type(self, aws):
        cloud = connect(aws)
        ssm = aws.client("ssm")
        for kind in ("String", "StringList"):
            ssm.put_parameter(Name=f"/{kind}", Value="a,b", Type=kind)
            assert cloud.get_parameter(f"/{kind}") == ("a,b", kind == "StringList", False)

    @pytest.mark.parametrize(
        ("settings", "message"),
        [
            ({"region": None}, "No AWS region is set"),
            (NO_KEYS, "No AWS credentials were found"),
            (NO_KEYS | {"role_arn": ROLE}, "No AWS credentials were found"),
            (NO_KEYS | {"aws_profile": "absent"}, r"profile \(absent\) could not be found"),
            ({"account_id": "210987654321"}, "credentials are for account 123456789012"),
        ],
    )
    def test_wrong_access_is_explained(self, aws, settings, message):
        with pytest.raises(EstateError, match=message):
            connect(aws, **settings)

    def test_a_role_that_is_refused_is_named(self, aws):
        aws.fail("AssumeRole", 403, "AccessDenied")
        with pytest.raises(EstateError, match=f"assume_role of {ROLE}: AccessDenied"):
            connect(aws, role_arn=ROLE)

    def test_a_profile_gives_the_region_and_is_passed_on(self, aws, tmp_path, monkeypatch):
        (tmp_path / ".aws").mkdir()
        lines = [f"{key} = {aws.settings[key]}" for key in ("region", *NO_KEYS)]
        (tmp_path / ".aws/config").write_text("\n".join(["[profile ops]", *lines]))
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"{aws.url}/elsewhere")
        with connect(aws, **NO_KEYS, region=None, aws_profile="ops").program_environment(tmp_path) as access:
            assert (access["AWS_PROFILE"], access["AWS_REGION"]) == ("ops", aws.region)
            assert access["AWS_ACCESS_KEY_ID"] is access["AWS_ENDPOINT_URL_S3"] is None

    def test_a_kubeconfig_has_a_token_that_is_signed_for_the_cluster(self, aws):
        cluster = aws.client("eks").create_cluster(name="main", roleArn=ROLE, resourcesVpcConfig={})[
            "cluster"
        ]
        config = connect(aws).kubeconfig("main")
        assert config["clusters"][0]["cluster"] == {
            "server": cluster["endpoint"],
            "certificate-authority-data": cluster["certificateAuthority"]["data"],
        }
        scheme, _, encoded = config["users"][0]["user"]["token"].partition(".")
        query = parse_qs(urlsplit(base64.urlsafe_b64decode(encoded + "==").decode()).query)
        assert (scheme, query["Action"]) == ("k8s-aws-v1", ["GetCallerIdentity"])
        assert query["X-Amz-SignedHeaders"] == ["host;x-k8s-aws-id"]


class TestGoogle:
    def test_a_new_bucket_is_as_the_agent_makes_it(self, google):
        ensure_storage(connect(google))
        assert google.storage.buckets[GCS_BUCKET].resource == {
            "name": GCS_BUCKET,
            "location": "EUROPE-NORTH1",
            "versioning": {"enabled": True},
            "iamConfiguration": {
                "publicAccessPrevention": "enforced",
                "uniformBucketLevelAccess": {"enabled": True},
            },
            "softDeletePolicy": {"retentionDurationSeconds": "0"},
            "lifecycle": {"rule": [{"action": {"type": "Delete"}, "condition": {"numNewerVersions": 5}}]},
            "labels": {"created-by": "entigo-infralib-agent"},
        }

    def test_an_existing_bucket_gets_versioning_and_keeps_the_rest(self, google):
        owners_settings = {"name": GCS_BUCKET, "labels": {"team": "ops"}}
        bucket = google.storage.buckets[GCS_BUCKET] = Bucket(google.account, dict(owners_settings))
        cloud = connect(google)
        assert list(ensure_storage(cloud, test=True)) == [f"gs://{GCS_BUCKET} versioning"]
        assert bucket.resource == owners_settings
        ensure_storage(cloud)
        assert bucket.resource == owners_settings | {"versioning": {"enabled": True}}

    @pytest.mark.parametrize("is_public", [True, False])
    def test_another_projects_bucket_is_neither_adopted_nor_used(self, google, is_public):
        google.storage.buckets[GCS_BUCKET] = Bucket("other", {"name": GCS_BUCKET}, is_public=is_public)
        cloud = connect(google)
        for operation in (
            cloud.get,
            cloud.list_objects,
            cloud.delete,
            lambda key: cloud.put(key, b""),
            lambda _: ensure_storage(cloud),
        ):
            with pytest.raises(EstateError, match="belongs to another project"):
                operation("config.yaml")
        assert google.writes == []

    def test_an_object_is_aged_by_the_servers_clock(self, google):
        cloud = connect(google)
        ensure_storage(cloud)
        cloud.put("lock", b"")
        google.storage.buckets[GCS_BUCKET].objects["lock"].written_at = time.time() - 500
        assert 500 <= cloud.get("lock").age < 530

    def test_secrets_have_the_agents_names(self, google):
        google.serviceusage.enabled.add("secretmanager")
        google.secretmanager.secrets |= {"entigo-infralib-dev-net-ids": [b"old", b"a,b"], "binary": [b"\xff"]}
        cloud = connect(google)
        assert cloud.get_parameter("/entigo-infralib/dev-net/ids") == ("a,b", True, True)
        assert cloud.get_parameter("no.such?name") is None
        with pytest.raises(EstateError, match="not UTF-8"):
            cloud.get_parameter("binary")
        with pytest.raises(InputError, match="cannot name a secret"):
            cloud.put_secret("no.such?name", "x")

    def test_a_service_that_stays_down_is_given_up(self, google, monkeypatch):
        monkeypatch.setattr(google_api, "RETRY_SECONDS", 0.2)
        google.fail("access", 503, "UNAVAILABLE", times=100)
        with pytest.raises(EstateError, match=r"versions\.access of a: 503 UNAVAILABLE"):
            connect(google).get_parameter("a")

    def test_a_token_that_has_expired_is_renewed(self, google):
        cloud = connect(google)
        ensure_storage(cloud)
        google.tokens.issued.clear()
        assert cloud.put("a", b"1") == cloud.get("a").version

    @pytest.mark.filterwarnings("ignore:The load_credentials_from_dict")
    @pytest.mark.parametrize("key", ["hunter2", "[]", '{"type": "hunter2"}', '{"type": "service_account"}'])
    def test_a_broken_key_is_not_quoted(self, google, key):
        with pytest.raises(InputError, match="these are not valid credentials") as caught:
            connect(google, google_application_credentials_json=key)
        assert "hunter2" not in str(caught.value)

    def test_a_revoked_key_is_explained(self, google):
        key = TokenService(google.account).key_file_text(f"{google.url}/token")
        with pytest.raises(EstateError, match="signing in failed: invalid_grant"):
            connect(google, google_application_credentials_json=key).get("a")

    def test_the_default_credentials_are_used_without_a_key(self, google, monkeypatch):
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(google.key_file))
        assert ensure_storage(connect(google, google_application_credentials_json=None))
        google.key_file.with_name("empty.json").write_text("{}")
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(google.key_file.with_name("empty.json")))
        with pytest.raises(InputError, match="No usable Google Cloud credentials"):
            connect(google, google_application_credentials_json=None)

    def test_a_kubeconfig_finds_a_cluster_in_the_region_or_the_zone(self, google):
        google.serviceusage.enabled.add("container")
        plain = {"endpoint": "192.0.2.1", "masterAuth": {"clusterCaCertificate": "Y2E="}}
        dns = {"dnsEndpointConfig": {"endpoint": "gke.example", "allowExternalTraffic": True}}
        google.container.clusters[google.zone, "zonal"] = plain
        google.container.clusters[google.region, "named"] = plain | {"controlPlaneEndpointsConfig": dns}
        cloud = connect(google)
        config = cloud.kubeconfig("zonal")
        assert config["clusters"][0]["cluster"] == {
            "server": "https://192.0.2.1",
            "certificate-authority-data": "Y2E=",
        }
        assert config["users"][0]["user"]["token"] in google.tokens.issued
        assert cloud.kubeconfig("named")["clusters"][0]["cluster"] == {"server": "https://gke.example"}
        with pytest.raises(EstateError, match="no GKE cluster absent"):
            cloud.kubeconfig("absent")

    @pytest.mark.parametrize(
        ("path", "body", "status", "message"),
        [
            ("b?project=estate-lab", {"name": "abc"}, 401, "invalid authentication"),
            ("b", {"name": "abc"}, 400, "needs project"),
            ("b?project=estate-lab&colour=red", {}, 400, "no query parameter colour"),
            ("b?project=estate-lab", {"versioning": {"on": True}}, 400, "has no field on"),
            ("b?project=estate-lab", {"versioning": {"enabled": "yes"}}, 400, "is not of the type boolean"),
            ("buckets", {}, 400, "No API has"),
        ],
    )
    def test_the_stand_in_refuses_what_google_would(self, google, path, body, status, message):
        reply = requests.post(f"{google.url}/storage/v1/{path}", json=body, timeout=10)
        assert reply.status_code == status
        assert message in reply.json()["error"]["message"]
        google.violations.clear()
