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
from estate_lab.infralib.aws import Aws
from estate_lab.infralib.google import Google
from estate_lab.infralib.google.storage import Bucket
from estate_lab.infralib.google.tokens import Tokens
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.infralib import clouds
from saltext_estate.infralib.clouds import ABSENT, WriteConflictError
from saltext_estate.infralib.clouds.google.client import api as google_api
from saltext_estate.infralib.config.settings import Settings

S3_BUCKET, GCS_BUCKET = "dev-123456789012-eu-north-1", "dev-estate-lab-europe-north1"
ROLE = "arn:aws:iam::210987654321:role/deployer"
PUT = {"aws": "s3 PUT", "google": "storage.objects.insert"}
NO_KEYS = {"aws_access_key_id": None, "aws_secret_access_key": None}


@pytest.fixture(scope="module")
def aws_server(tmp_path_factory):
    with Aws(tmp_path_factory.mktemp("aws")) as lab:
        yield lab


@pytest.fixture(scope="module")
def google_server(tmp_path_factory):
    with Google(tmp_path_factory.mktemp("google")) as lab:
        yield lab


@pytest.fixture(scope="module")
def program():
    return tofu.ensure(print) / "bin/tofu"


def prepared(lab, monkeypatch, home):
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "CLOUDSDK_"))]:
        monkeypatch.delenv(name)
    for name, value in {**lab.environ, "HOME": str(home)}.items():
        monkeypatch.setenv(name, value)
    lab.reset()
    return lab


@pytest.fixture
def aws(aws_server, monkeypatch, tmp_path):
    return prepared(aws_server, monkeypatch, tmp_path)


@pytest.fixture
def google(google_server, monkeypatch, tmp_path):
    yield prepared(google_server, monkeypatch, tmp_path)
    assert google_server.violations == []


@pytest.fixture(params=["aws", "google"])
def lab(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def connections():
    """Setting up a client takes longer than most tests."""
    return {}


@pytest.fixture
def cloud(lab, connections):
    if lab not in connections:
        connections[lab] = connect(lab)
    converge(connections[lab])
    return connections[lab]


def connect(lab, **settings):
    return clouds.connect(Settings(**{**lab.settings, **settings}), "dev")


def converge(cloud, test=False):
    cloud.ensure_storage(edits := Edits(test))
    return edits.changes


def eventually(check):
    def attempt():
        assert check()

    retry(attempt, AssertionError, Deadline(30), longest_pause=0.1)


def at_once(action, count=4):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(action, range(count)))


class TestBothClouds:
    def test_an_empty_account_can_be_read_and_only_a_real_run_fills_it(self, lab):
        cloud = connect(lab)
        assert (cloud.account, cloud.region) == (lab.account, lab.region)
        assert cloud.bucket == f"dev-{lab.account}-{lab.region}"
        assert (cloud.get("a"), cloud.list_objects(""), cloud.get_parameter("/a")) == (None, {}, None)
        cloud.unlock_state("dev-net", edits := Edits(False))
        assert not edits.changes
        planned = converge(cloud, test=True)
        assert planned
        assert lab.writes == []
        assert converge(cloud) == planned
        writes = list(lab.writes)
        assert converge(cloud) == {}
        assert lab.writes == writes

    def test_racing_runs_both_succeed(self, lab):
        cloud = connect(lab)
        assert any(at_once(lambda _: converge(cloud)))
        assert converge(cloud) == {}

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
        def take(number):
            try:
                return cloud.put("lock", b"%d" % number, ABSENT)
            except WriteConflictError:
                return None

        assert list(filter(None, at_once(take, 8))) == [cloud.get("lock").version]

    def test_a_write_whose_answer_was_lost_is_not_overtaken(self, lab, cloud):
        lab.fail(PUT[cloud.name], 500, "InternalError", lands=True)
        assert cloud.put("lock", b"mine", ABSENT) == cloud.get("lock").version
        lab.fail(PUT[cloud.name], 500, "InternalError")
        with pytest.raises(WriteConflictError):
            cloud.put("lock", b"another's", ABSENT)

    def test_a_write_that_is_told_to_wait_is_repeated(self, lab, cloud):
        busy = {"aws": (409, "ConditionalRequestConflict"), "google": (429, "rateLimitExceeded")}
        lab.fail(PUT[cloud.name], *busy[cloud.name], times=2)
        cloud.put("state.yaml", b"1", ABSENT)
        assert cloud.get("state.yaml").data == b"1"

    def test_a_refusal_names_the_object_and_the_reason(self, lab, cloud):
        lab.fail(PUT[cloud.name], 403, "AccessDenied")
        with pytest.raises(EstateError, match=f"{cloud.bucket}/a: .*AccessDenied: The lab says no"):
            cloud.put("a", b"1")

    def test_an_object_ages(self, cloud):
        clock = Deadline(0)
        cloud.put("a", b"1")
        eventually(lambda: cloud.get("a").age >= 1)
        assert cloud.get("a").age <= clock.elapsed + 1

    def test_a_listing_has_every_page(self, lab, cloud):
        lab.fill(cloud.bucket, keys := [f"steps/{number}" for number in range(1005)])
        assert sorted(cloud.list_objects("steps/")) == sorted(keys)

    def test_a_secret_can_be_replaced_and_never_reaches_a_debug_log(self, lab, caplog):
        caplog.set_level(logging.DEBUG)
        cloud, name = connect(lab), "/entigo-infralib/dev/config-password"
        converge(cloud)
        for value in ("hunter2-first", "hunter2 ä\n>>>???"):
            cloud.put_secret(name, value)
            assert cloud.get_parameter(name).value == value
        assert cloud.get_parameter(name).is_secret
        cloud.put("outputs.json", b"hunter2")
        assert cloud.get("outputs.json").data == b"hunter2"
        assert any(record.levelno == logging.DEBUG for record in caplog.records)
        for secret in ("hunter2", "aHVudGVy", "Signature", "lab-secret", "lab-token", "PRIVATE KEY"):
            assert secret not in caplog.text


@contextmanager
def opentofu(program, cloud, folder):
    """Yields a function that runs it in a step with one resource."""
    kind, settings = cloud.backend_config("dev-net")
    (folder / "backend.conf").write_text("".join(f'{key}="{value}"\n' for key, value in settings.items()))
    (folder / "main.tf").write_text(
        f'terraform {{\n  backend "{kind}" {{}}\n}}\n'
        'variable "command" { default = "true" }\n'
        'resource "terraform_data" "one" {\n  triggers_replace = var.command\n'
        '  provisioner "local-exec" { command = var.command }\n}\n'
    )
    strays = dict.fromkeys(["AWS_PROFILE", "AWS_SESSION_TOKEN", "GOOGLE_OAUTH_ACCESS_TOKEN"], "stray")
    with cloud.program_environment(folder / "it's private") as access:
        merged = {**os.environ, **strays, "CHECKPOINT_DISABLE": "1", "TF_INPUT": "0", **access}
        env = {name: value for name, value in merged.items() if value is not None}

        def run(*arguments):
            argv = [program, *arguments, "-no-color"]
            return subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True, timeout=60)

        started = run("init", "-backend-config=backend.conf")
        assert started.returncode == 0, started.stderr
        yield run


class TestOpenTofu:
    def test_the_backend_keeps_state_and_a_lock_left_by_a_kill_can_be_removed(
        self, program, lab, cloud, tmp_path
    ):
        with opentofu(program, cloud, tmp_path) as run:
            assert run("apply", "-auto-approve", "-var=command=kill -9 $PPID").returncode == -9
            for test in (True, False):
                assert "Error acquiring the state lock" in run("plan").stderr
                cloud.unlock_state("dev-net", edits := Edits(test))
                assert len(edits.changes) == 1
            applied = run("apply", "-auto-approve")
        assert applied.returncode == 0, applied.stderr
        state = json.loads(cloud.get(cloud.state_key("dev-net")).data)
        assert [resource["type"] for resource in state["resources"]] == ["terraform_data"]
        assert not list((tmp_path / "it's private").glob("*.json"))

    def test_an_assumed_role_outlasts_its_credentials(self, program, aws, tmp_path):
        aws.limit_roles(seconds := 2)
        cloud = connect(aws, role_arn=ROLE, account_id="210987654321")
        converge(cloud)
        with opentofu(program, cloud, tmp_path) as run:
            keys = tmp_path / "it's private/aws-credentials.json"
            assert stat.S_IMODE(keys.stat().st_mode) == 0o600
            first = json.loads(keys.read_text())
            # The apply goes on until whatever keys it began with have expired.
            applied = run("apply", "-auto-approve", f"-var=command=sleep {seconds}")
        assert applied.returncode == 0, applied.stderr
        assert not keys.exists()
        assert b"terraform_data" in cloud.get(cloud.state_key("dev-net")).data
        ended = requests.get(aws.url, headers={"X-Amz-Security-Token": first["SessionToken"]}, timeout=10)
        assert "ExpiredToken" in ended.text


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
        at, tag = {"Bucket": S3_BUCKET}, {"Key": "team", "Value": "ops"}
        s3.put_bucket_lifecycle_configuration(**at, LifecycleConfiguration={"Rules": [rule]})
        s3.put_bucket_policy(**at, Policy=json.dumps({"Version": "2012-10-17", "Statement": statement}))
        s3.put_bucket_tagging(**at, Tagging={"TagSet": [tag]})
        s3.delete_public_access_block(**at)
        cloud, before = connect(aws), aws.writes
        planned = converge(cloud, test=True)
        assert (len(planned), aws.writes) == (6, before)
        assert converge(cloud) == planned
        theirs, ours = s3.get_bucket_lifecycle_configuration(**at)["Rules"]
        assert theirs == rule
        assert ours["NoncurrentVersionExpiration"] == {"NoncurrentDays": 1, "NewerNoncurrentVersions": 5}
        theirs, ours = json.loads(s3.get_bucket_policy(**at)["Policy"])["Statement"]
        assert theirs == statement
        assert (ours["Effect"], ours["Condition"]) == ("Deny", {"Bool": {"aws:SecureTransport": "false"}})
        assert s3.get_bucket_tagging(**at)["TagSet"] == [
            tag,
            {"Key": "created-by", "Value": "entigo-infralib-agent"},
        ]
        assert s3.get_bucket_versioning(**at)["Status"] == "Enabled"
        assert all(s3.get_public_access_block(**at)["PublicAccessBlockConfiguration"].values())
        assert converge(cloud) == {}

    def test_an_account_as_the_agent_leaves_it_shows_no_change(self, aws, s3):
        at, arn = {"Bucket": S3_BUCKET}, f"arn:aws:s3:::{S3_BUCKET}"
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
        s3.put_bucket_versioning(**at, VersioningConfiguration={"Status": "Enabled"})
        s3.put_bucket_lifecycle_configuration(**at, LifecycleConfiguration={"Rules": [rule]})
        s3.put_bucket_policy(**at, Policy=json.dumps({"Version": "2012-10-17", "Statement": [statement]}))
        aws.client("dynamodb").create_table(
            TableName="dev-123456789012",
            BillingMode="PAY_PER_REQUEST",
            KeySchema=[{"AttributeName": "LockID", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "LockID", "AttributeType": "S"}],
        )
        before = aws.writes
        assert (converge(connect(aws)), aws.writes) == ({}, before)

    def test_a_setting_that_may_not_be_read_is_a_warning(self, aws):
        converge(cloud := connect(aws))
        aws.fail("?policy", 403, "AccessDenied")
        cloud.ensure_storage(edits := Edits(False))
        assert edits.changes == {}
        assert edits.warnings == [f"These credentials may not check the policy of s3://{S3_BUCKET}."]

    def test_us_east_1_takes_no_location_and_a_new_bucket_is_waited_for(self, aws):
        aws.fail("s3 PUT", 409, "OperationAborted")
        aws.fail("s3 PUT /dev-123456789012-us-east-1?versioning", 404, "NoSuchBucket")
        aws.fail("CreateTable", 400, "ResourceInUseException", lands=True)
        converge(cloud := connect(aws, region="us-east-1"))
        assert aws.client("s3").get_bucket_location(Bucket=cloud.bucket)["LocationConstraint"] is None
        assert converge(cloud) == {}

    def test_another_accounts_bucket_is_neither_adopted_nor_used(self, aws):
        aws.client("s3", "us-east-1", account="210987654321").create_bucket(Bucket=S3_BUCKET)
        cloud = connect(aws)
        with pytest.raises(EstateError, match="belongs to another account"):
            converge(cloud)
        for use in (cloud.get, cloud.list_objects, cloud.delete, lambda key: cloud.put(key, b"")):
            with pytest.raises(EstateError, match="AccessDenied"):
                use("config.yaml")

    def test_a_kms_key_is_set_once(self, aws, s3):
        cloud = connect(aws)
        for key, test, changes in [("alias/a", True, 1), ("alias/a", False, 1), ("alias/b", False, 0)]:
            cloud.ensure_encryption(key, edits := Edits(test))
            assert len(edits.changes) == changes
        (rule,) = s3.get_bucket_encryption(Bucket=S3_BUCKET)["ServerSideEncryptionConfiguration"]["Rules"]
        assert rule["ApplyServerSideEncryptionByDefault"]["KMSMasterKeyID"] == "alias/a"

    def test_a_parameter_has_its_type(self, aws):
        cloud, ssm = connect(aws), aws.client("ssm")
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
        made = aws.client("eks").create_cluster(name="main", roleArn=ROLE, resourcesVpcConfig={})["cluster"]
        config = connect(aws).kubeconfig("main")
        assert config["clusters"][0]["cluster"] == {
            "server": made["endpoint"],
            "certificate-authority-data": made["certificateAuthority"]["data"],
        }
        scheme, _, encoded = config["users"][0]["user"]["token"].partition(".")
        query = parse_qs(urlsplit(base64.urlsafe_b64decode(encoded + "==").decode()).query)
        assert (scheme, query["Action"]) == ("k8s-aws-v1", ["GetCallerIdentity"])
        assert query["X-Amz-SignedHeaders"] == ["host;x-k8s-aws-id"]


class TestGoogle:
    def test_a_new_bucket_is_as_the_agent_makes_it(self, google):
        converge(connect(google))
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
        own = {"name": GCS_BUCKET, "labels": {"team": "ops"}}
        bucket = google.storage.buckets[GCS_BUCKET] = Bucket(google.account, dict(own))
        cloud = connect(google)
        assert list(converge(cloud, test=True)) == [f"gs://{GCS_BUCKET} versioning"]
        assert bucket.resource == own
        converge(cloud)
        assert bucket.resource == own | {"versioning": {"enabled": True}}

    @pytest.mark.parametrize("is_open", [True, False])
    def test_another_projects_bucket_is_neither_adopted_nor_used(self, google, is_open):
        google.storage.buckets[GCS_BUCKET] = Bucket("other", {"name": GCS_BUCKET}, is_open=is_open)
        cloud = connect(google)
        for use in (
            cloud.get,
            cloud.list_objects,
            cloud.delete,
            lambda key: cloud.put(key, b""),
            lambda _: converge(cloud),
        ):
            with pytest.raises(EstateError, match="belongs to another project"):
                use("config.yaml")
        assert google.writes == []

    def test_an_object_is_aged_by_the_servers_clock(self, google):
        converge(cloud := connect(google))
        cloud.put("lock", b"")
        google.storage.buckets[GCS_BUCKET].objects["lock"].written = time.time() - 500
        assert 500 <= cloud.get("lock").age < 530

    def test_secrets_have_the_agents_names(self, google):
        google.secretmanager.secrets |= {"entigo-infralib-dev-net-ids": [b"old", b"a,b"], "binary": [b"\xff"]}
        cloud = connect(google)
        assert cloud.get_parameter("/entigo-infralib/dev-net/ids") == ("a,b", True, True)
        assert cloud.get_parameter("no.such?name") is None
        with pytest.raises(EstateError, match="not UTF-8"):
            cloud.get_parameter("binary")
        with pytest.raises(InputError, match="cannot name a secret"):
            cloud.put_secret("no.such?name", "x")

    def test_a_service_that_stays_down_is_given_up(self, google, monkeypatch):
        monkeypatch.setattr(google_api, "PATIENCE", 0.2)
        google.fail("access", 503, "UNAVAILABLE", times=100)
        with pytest.raises(EstateError, match=r"versions\.access of a: 503 UNAVAILABLE"):
            connect(google).get_parameter("a")

    def test_a_token_that_has_ended_is_renewed(self, google):
        converge(cloud := connect(google))
        google.tokens.issued.clear()
        assert cloud.put("a", b"1") == cloud.get("a").version

    @pytest.mark.filterwarnings("ignore:The load_credentials_from_dict")
    @pytest.mark.parametrize("key", ["hunter2", "[]", '{"type": "hunter2"}', '{"type": "service_account"}'])
    def test_a_broken_key_is_not_quoted(self, google, key):
        with pytest.raises(InputError, match="these are no credentials") as caught:
            connect(google, google_application_credentials_json=key)
        assert "hunter2" not in str(caught.value)

    def test_a_revoked_key_is_explained(self, google):
        key = Tokens(google.account).key_file(f"{google.url}/token")
        with pytest.raises(EstateError, match="signing in failed: invalid_grant"):
            connect(google, google_application_credentials_json=key).get("a")

    def test_the_default_credentials_are_used_without_a_key(self, google, monkeypatch):
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(google.key_file))
        assert converge(connect(google, google_application_credentials_json=None))
        google.key_file.with_name("empty.json").write_text("{}")
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(google.key_file.with_name("empty.json")))
        with pytest.raises(InputError, match="No usable Google Cloud credentials"):
            connect(google, google_application_credentials_json=None)

    def test_a_kubeconfig_finds_a_cluster_in_the_region_or_the_zone(self, google):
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
            ("b?project=estate-lab", {"versioning": {"enabled": "yes"}}, 400, "is no boolean"),
            ("buckets", {}, 400, "No API has"),
        ],
    )
    def test_the_stand_in_refuses_what_google_would(self, google, path, body, status, message):
        reply = requests.post(f"{google.url}/storage/v1/{path}", json=body, timeout=10)
        assert reply.status_code == status
        assert message in reply.json()["error"]["message"]
        google.violations.clear()
