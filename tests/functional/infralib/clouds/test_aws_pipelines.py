"""Steps in CodePipeline and CodeBuild. Most here are apps steps, whose builds take no time."""

import json
import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from botocore.exceptions import ClientError

from estate_lab.infralib.aws import Aws
from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.infralib import clouds
from saltext_estate.infralib.clouds import polling
from saltext_estate.infralib.clouds.pipelines import Build, GitLogin, Network
from saltext_estate.infralib.config.settings import Settings

BUCKET, ROLE, USER = "t-123456789012-eu-north-1", "t-build-eu-north-1", "t-service-account-eu-north-1"
POLICIES, ADMIN = "arn:aws:iam::123456789012:policy", "arn:aws:iam::aws:policy/AdministratorAccess"
APPS = {"KUBERNETES_CLUSTER_NAME": "main", "ARGOCD_NAMESPACE": "argocd"}
STEP = Build("t-one", True, None, "entigolabs/entigo-infralib-aws", "v1.20.0", APPS)
DESTROY = replace(STEP, destroy=True)
LOGIN = GitLogin("https://git.example/private", "bot", "hunter2-hunter2")
BARRED = ["Destroy", "Approve", "ApplyDestroy"]
PLAN, APPLY = "t-one argocd-plan", "t-one argocd-apply"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Aws(tmp_path_factory.mktemp("aws")) as lab:
        yield lab


@pytest.fixture
def aws(server, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {**server.environ, "HOME": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(polling, "pause", lambda elapsed: 0.02)
    server.reset()
    return server


@pytest.fixture(scope="module")
def connections():
    """Setting up a client takes longer than most tests."""
    return {}


@pytest.fixture
def bare(aws, connections):
    if not connections:
        connections["t"] = connect(aws)
    cloud = connections["t"]
    return type(cloud)(cloud.api, "aws", cloud.account, "t")


@pytest.fixture
def cloud(bare):
    return bootstrapped(bare)


@pytest.fixture
def pipelines(cloud):
    return cloud.pipelines


def connect(aws, prefix="t", **more):
    settings = {"timeouts": {"command": 30}, **aws.settings, **more}
    return clouds.connect(Settings.model_validate(settings), prefix)


def anew(cloud, prefix="t"):
    """As the next run would see it."""
    return type(cloud)(cloud.api, "aws", cloud.account, prefix)


def bootstrapped(cloud, step="t-one"):
    changes(cloud.ensure_storage)
    changes(cloud.pipelines.ensure_shared_resources)
    cloud.put(f"steps/{step}/app.yaml", b"kind: Application")
    return cloud


def changes(method, *arguments, test=False):
    method(*arguments, edits := Edits(test))
    return edits.changes


def plan(pipelines, build=STEP, lines=None):
    lines = [] if lines is None else lines
    changes(pipelines.ensure_step, build)
    return pipelines.plan(build, lines.append, lambda: any(" to add, " in line for line in lines))


def until(condition):
    def attempt():
        assert condition()

    retry(attempt, AssertionError, Deadline(20), longest_pause=0.1)


def executions(aws, name="t-one"):
    pages = aws.client("codepipeline").get_paginator("list_pipeline_executions").paginate(pipelineName=name)
    return [one["status"] for one in pages.search("pipelineExecutionSummaries")][::-1]


def barred(aws, name="t-one-destroy"):
    stages = aws.client("codepipeline").get_pipeline_state(name=name)["stageStates"]
    return [stage["stageName"] for stage in stages if not stage["inboundTransitionState"]["enabled"]]


def attached(aws):
    found = aws.client("iam").list_attached_role_policies(RoleName=ROLE)["AttachedPolicies"]
    return {policy["PolicyName"] for policy in found}


def document(action, resource="*"):
    statement = {"Effect": "Allow", "Action": action, "Resource": resource}
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


def test_a_real_plan_and_apply_use_the_execution_that_creating_the_pipeline_started(aws, cloud):
    build, lines = replace(STEP, is_apps=False, variables={}), []
    main = 'terraform {\n  backend "s3" {}\n}\nresource "terraform_data" "it" {}\noutput "a" { value = 7 }\n'
    backend = "".join(f'{key} = "{value}"\n' for key, value in cloud.backend_config("t-one")[1].items())
    cloud.put("steps/t-one/main.tf", main.encode())
    cloud.put("steps/t-one/backend.conf", backend.encode())
    execution = plan(cloud.pipelines, build, lines)
    assert "Plan: 1 to add, 0 to change, 0 to destroy." in lines
    assert cloud.pipelines.get_phase(build, execution) == "waiting"
    cloud.pipelines.apply(build, execution, lines.append)
    assert sum(line.startswith("Apply complete!") for line in lines) == 1
    assert json.loads(cloud.get("t-one/terraform-output.json").data)["a"]["value"] == 7
    assert (aws.commands, executions(aws)) == (["t-one plan", "t-one apply"], ["Succeeded"])
    assert aws.builds[0]["image"] == "public.ecr.aws/entigolabs/entigo-infralib-aws:v1.20.0"


def test_a_dry_run_names_what_a_real_run_makes_and_a_second_run_makes_nothing(aws, bare):
    def everything(edits):
        bare.converge(edits)
        bare.pipelines.ensure_shared_resources(edits)
        bare.pipelines.ensure_step(replace(STEP, logins=(LOGIN,)), edits)
        bare.pipelines.ensure_agent_jobs("v1.12.3", edits)
        bare.pipelines.ensure_service_account(edits)

    foreseen = changes(everything, test=True)
    assert (aws.leftovers(), aws.writes) == ([], [])
    assert changes(everything) == foreseen
    assert changes(everything) == {}


def test_an_unchanged_step_takes_few_calls(aws, pipelines):
    pipelines.abandon("t-one", plan(pipelines))
    before = len(aws.calls)
    pipelines.abandon("t-one", plan(pipelines))
    calls = [call.split()[1] for call in aws.calls[before:]]
    polls = calls.count("GetPipelineExecution") - 1
    assert calls[:7] == [
        *["GetPipeline", "GetPipeline", "BatchGetProjects"],
        *["GetPipelineState"] * 3,
        "StartPipelineExecution",
    ]
    assert calls[-3:] == ["GetPipelineExecution", "ListActionExecutions", "StopPipelineExecution"]
    assert len(calls) <= 10 + 5 * polls + 1
    assert (aws.commands, executions(aws)) == ([PLAN, PLAN], ["Stopped", "Stopped"])


@pytest.mark.parametrize(
    "call", ["CreatePipeline", "DisableStageTransition", "StopPipelineExecution", "UpdatePipeline"]
)
def test_a_new_destroy_pipeline_runs_nothing_wherever_its_making_is_cut_short(aws, cloud, call):
    aws.fail(call, 400, "Crash", lands=True)
    with pytest.raises(EstateError, match="Crash"):
        changes(cloud.pipelines.ensure_step, STEP)
    while aws.waiting("t-one"):
        aws.approve_in_console("t-one")
    assert aws.builds == []
    plan(anew(cloud).pipelines)
    assert (aws.commands, barred(aws)) == ([PLAN], BARRED)
    assert "InProgress" not in executions(aws, "t-one-destroy")
    assert changes(anew(cloud).pipelines.ensure_step, STEP) == {}


def test_a_destroy_opens_the_transitions_for_its_own_execution_only(aws, pipelines):
    changes(pipelines.ensure_step, DESTROY)
    aws.client("codepipeline").start_pipeline_execution(name="t-one-destroy")
    execution = plan(pipelines, DESTROY)
    assert barred(aws) == BARRED
    aws.approve_in_console("t-one")
    assert pipelines.get_phase(DESTROY, execution) == "approved"
    pipelines.apply(DESTROY, execution, print)
    assert aws.commands == [f"{PLAN}-destroy", f"{APPLY}-destroy"]
    assert (executions(aws, "t-one-destroy"), barred(aws)) == (["Stopped", "Stopped", "Succeeded"], BARRED)


def test_a_failed_destroy_plan_is_told_and_leaves_the_transitions_disabled(aws, cloud):
    cloud.delete("steps/t-one/app.yaml")
    with pytest.raises(EstateError, match=r"ended as Failed before its approval: .* exit status 5\. Its log"):
        plan(cloud.pipelines, DESTROY, lines := [])
    assert "There is no folder steps/t-one/." in lines
    assert barred(aws) == BARRED


def test_an_old_execution_that_waits_is_stopped(aws, pipelines):
    old, new = plan(pipelines), plan(pipelines)
    assert [pipelines.get_phase(STEP, one) for one in (old, new)] == ["ended", "waiting"]
    with pytest.raises(EstateError, match="ended as Stopped before its apply"):
        pipelines.apply(STEP, old, print)
    assert aws.commands == [PLAN, PLAN]


@pytest.mark.parametrize("next_build", [STEP, replace(STEP, variables=APPS | {"TF_TOOL": "tofu"}), DESTROY])
def test_an_old_execution_that_applies_is_awaited(aws, cloud, next_build):
    aws.hold_applies(True)
    old = plan(cloud.pipelines)
    aws.approve_in_console("t-one")
    cloud.pipelines.abandon("t-one", old)
    before = aws.calls.count("codepipeline GetPipelineState")
    with ThreadPoolExecutor() as pool:
        later = pool.submit(plan, anew(cloud).pipelines, next_build)
        until(lambda: aws.calls.count("codepipeline GetPipelineState") > before + 5)
        seen = len(aws.builds)
        aws.hold_applies(False)
        later.result(20)
    assert (seen, cloud.pipelines.get_phase(STEP, old)) == (2, "applied")


def test_an_apply_that_outlasts_its_run_is_attached_to_and_never_repeated(aws, cloud):
    aws.hold_applies(True)
    execution = plan(cloud.pipelines)
    with pytest.raises(EstateError, match="has not applied within 1 s"):
        connect(aws, timeouts={"command": 1}).pipelines.apply(STEP, execution, print)
    assert cloud.pipelines.get_phase(STEP, execution) == "applying"
    aws.hold_applies(False)
    for _ in range(2):
        cloud.pipelines.apply(STEP, execution, print)
    assert aws.commands == [PLAN, APPLY]


def test_a_rejected_or_unknown_execution_has_ended(aws, pipelines):
    rejected = plan(pipelines)
    aws.reject_in_console("t-one")
    for execution in (rejected, "0a0a0a0a-0a0a-0a0a-0a0a-0a0a0a0a0a0a", "not-ours"):
        assert pipelines.get_phase(STEP, execution) == "ended"
        pipelines.abandon("t-one", execution)
    assert aws.commands == [PLAN]


def test_a_transition_that_its_owner_disabled_stays_so_and_nothing_is_approved(aws, pipelines):
    execution = plan(pipelines)
    aws.client("codepipeline").disable_stage_transition(
        pipelineName="t-one", stageName="Apply", transitionType="Inbound", reason="Freeze"
    )
    with pytest.raises(EstateError, match="stage Apply of the pipeline t-one is disabled"):
        pipelines.apply(STEP, execution, print)
    assert aws.waiting("t-one")


def test_a_late_log_with_empty_pages_is_read_once_and_in_order(aws, pipelines):
    aws.delay(logs=0.4)
    plan(pipelines, lines=(lines := []))
    assert lines[0].endswith("Entering phase BUILD")
    assert lines[1] == "ArgoCD Applications: 1 to add, 0 to change, 0 to destroy."
    assert len(lines) == len(set(lines))


def test_a_log_without_a_plan_line_is_awaited_only_to_its_end(aws, pipelines):
    changes(pipelines.ensure_step, STEP)
    start = time.monotonic()
    execution = pipelines.plan(STEP, print, lambda: False)
    assert time.monotonic() - start < 20
    assert (pipelines.get_phase(STEP, execution), aws.commands) == ("waiting", [PLAN])


def test_new_roles_are_tried_until_they_work(aws, bare):
    aws.delay(roles=0.6, policies=1.5)
    plan(bootstrapped(bare).pipelines)
    assert aws.calls.count("codebuild CreateProject") > 1
    assert (aws.commands, executions(aws)[-1]) == ([PLAN], "InProgress")


def test_the_network_and_the_image_follow_the_config(aws, pipelines):
    inside = replace(STEP, network=Network("vpc-1", ("subnet-b", "subnet-a"), ("sg-1",)))
    plan(pipelines, inside)
    reordered = replace(STEP, network=inside.network._replace(subnets=("subnet-a", "subnet-b")))
    assert changes(pipelines.ensure_step, reordered) == {}
    plan(pipelines, replace(STEP, image="registry.example/own", tag="7"))
    assert aws.builds[0]["network"]["vpcId"] == "vpc-1"
    assert (aws.builds[1]["network"], aws.builds[1]["image"]) == (None, "registry.example/own:7")


def test_us_east_1_works(aws):
    pipelines = bootstrapped(connect(aws, region="us-east-1")).pipelines
    pipelines.apply(STEP, plan(pipelines), print)
    assert [build["variables"]["AWS_REGION"] for build in aws.builds] == ["us-east-1"] * 2


@pytest.mark.parametrize("count", [1, 5])
def test_logins_reach_a_build_only_by_reference(aws, pipelines, caplog, count):
    caplog.set_level(logging.DEBUG)
    logins = tuple(replace(LOGIN, url=f"{LOGIN.url}{number}") for number in range(count))
    told = changes(pipelines.ensure_step, build := replace(STEP, logins=logins))
    plan(pipelines, build)
    assert [aws.builds[0]["variables"][f"GIT_AUTH_PASSWORD_{one.url_hash}"] for one in logins] == [
        LOGIN.password
    ] * count
    jobs = [
        aws.client("codepipeline").get_pipeline(name="t-one"),
        aws.client("codebuild").batch_get_projects(names=["t-one"]),
    ]
    assert LOGIN.password not in f"{told} {jobs} {caplog.text}"
    assert changes(pipelines.ensure_step, build) == {}
    plan(pipelines)
    assert not [name for name in aws.builds[1]["variables"] if name.startswith("GIT_AUTH")]


def test_a_login_that_the_agent_deleted_is_restored_with_the_new_password(aws, pipelines):
    store, name = aws.client("secretsmanager"), f"entigo-infralib-source-{LOGIN.url_hash}-password"
    store.create_secret(Name=name, SecretString="old")
    store.delete_secret(SecretId=name)
    changes(pipelines.ensure_step, replace(STEP, logins=(LOGIN,)))
    assert store.get_secret_value(SecretId=name)["SecretString"] == LOGIN.password


def edit_pipelines(aws, more_variables, **more):
    client = aws.client("codepipeline")
    for name in ("t-one", "t-one-destroy"):
        found = client.get_pipeline(name=name)["pipeline"] | more
        for stage in (1, 3):
            given = found["stages"][stage]["actions"][0]["configuration"]
            listed = [{"name": key, "value": value} for key, value in more_variables.items()]
            given["EnvironmentVariables"] = json.dumps(
                listed + json.loads(given["EnvironmentVariables"])[::-1]
            )
        client.update_pipeline(pipeline=found)


@pytest.mark.parametrize(
    ("variables", "more"),
    [
        ({f"GIT_AUTH_{part}_OWN": "" for part in ("USERNAME", "PASSWORD")}, {"pipelineType": "V1"}),
        (
            {"CAMPAIGN_ID": "#{variables.CampaignId}"},
            {"pipelineType": "V2", "variables": [{"name": "CampaignId", "defaultValue": "none"}]},
        ),
    ],
)
def test_the_agents_pipelines_need_no_change_and_keep_their_type_and_variables(
    aws, pipelines, variables, more
):
    plan(pipelines)
    edit_pipelines(aws, variables, **more)
    assert changes(pipelines.ensure_step, STEP) == {}
    plan(pipelines, replace(STEP, variables=APPS | {"TF_TOOL": "tofu"}))
    assert more.items() <= aws.client("codepipeline").get_pipeline(name="t-one")["pipeline"].items()
    assert {*variables, "TF_TOOL"} <= aws.builds[-1]["variables"].keys()


def test_a_login_that_the_agent_gave_to_a_step_without_need_is_no_change(aws, pipelines):
    plan(pipelines, replace(STEP, logins=(LOGIN,)))
    edit_pipelines(aws, {"CAMPAIGN_ID": "none"})
    assert changes(pipelines.ensure_step, STEP) == {}


def test_the_agents_plain_password_and_open_transitions_are_corrected(aws, pipelines):
    plan(pipelines)
    edit_pipelines(aws, {"GIT_AUTH_PASSWORD_OWN": LOGIN.password})
    client = aws.client("codepipeline")
    client.enable_stage_transition(
        pipelineName="t-one-destroy", stageName="Approve", transitionType="Inbound"
    )
    told = changes(pipelines.ensure_step, STEP)
    assert LOGIN.password not in f"{told} {client.get_pipeline(name='t-one')}"
    assert barred(aws) == BARRED


@pytest.mark.parametrize("call", ["CreateRole", "AttachRolePolicy", "CreatePolicy", "CreateLogGroup"])
def test_a_half_made_role_or_log_group_is_repaired(aws, bare, call):
    aws.client("logs").create_log_group(logGroupName="t-log-of-another")
    aws.fail(call, 400, "Crash", lands=True)
    with pytest.raises(EstateError, match="Crash"):
        bootstrapped(bare)
    bootstrapped(bare)
    groups = aws.client("logs").describe_log_groups()["logGroups"]
    assert {one["logGroupName"]: one.get("retentionInDays") for one in groups} == {
        "t-log": 180,
        "t-log-of-another": None,
    }
    assert attached(aws) == {ROLE, "AdministratorAccess"}


def test_a_policy_at_its_version_limit_gains_what_it_lacks_and_keeps_the_owners(aws, pipelines):
    iam, arn = aws.client("iam"), f"{POLICIES}/{ROLE}"
    iam.create_policy(PolicyName="own", PolicyDocument=document("ec2:*"))
    iam.attach_role_policy(RoleName=ROLE, PolicyArn=f"{POLICIES}/own")
    iam.detach_role_policy(RoleName=ROLE, PolicyArn=ADMIN)
    for _ in range(4):
        iam.create_policy_version(PolicyArn=arn, PolicyDocument=document("s3:*"), SetAsDefault=True)
    assert list(changes(pipelines.ensure_shared_resources)) == [f"policy {ROLE}"]
    version = iam.get_policy(PolicyArn=arn)["Policy"]["DefaultVersionId"]
    statements = iam.get_policy_version(PolicyArn=arn, VersionId=version)["PolicyVersion"]["Document"][
        "Statement"
    ]
    assert (statements[0]["Action"], len(statements)) == ("s3:*", 3)
    assert attached(aws) == {ROLE, "own"}


def test_a_user_who_may_only_see_the_roles_gets_warnings(aws, pipelines):
    aws.fail("ListAttachedRolePolicies", 403, "AccessDenied", times=2)
    pipelines.ensure_shared_resources(edits := Edits(False))
    assert (edits.changes, len(edits.warnings)) == ({}, 2)


def test_only_the_agents_run_job_starts_and_only_after_a_change(aws, pipelines):
    aws.fail("CreatePipeline", 400, "Crash", lands=True)
    with pytest.raises(EstateError, match="Crash"):
        changes(pipelines.ensure_agent_jobs, "v1")
    for version in ("v1", "v1", "v2"):
        changes(pipelines.ensure_agent_jobs, version)
        until(lambda: "InProgress" not in executions(aws, "t-agent-run"))
    assert [(one["project"], one["image"][-2:]) for one in aws.builds] == [
        ("t-agent-run", "v1"),
        ("t-agent-run", "v2"),
    ]
    assert (barred(aws, "t-agent-update"), pipelines.exist()) == ([], False)


def schedule(aws, state="ENABLED"):
    aws.client("scheduler").create_schedule(
        Name="t-agent-update",
        State=state,
        ScheduleExpression="cron(0 4 * * ? *)",
        FlexibleTimeWindow={"Mode": "OFF"},
        Target={
            "Arn": "arn:aws:codepipeline:eu-north-1:123456789012:t-agent-update",
            "RoleArn": "arn:aws:iam::123456789012:role/s",
        },
    )


@pytest.mark.parametrize(("state", "told"), [("ENABLED", "t-agent-update"), ("DISABLED", None)])
def test_only_a_live_schedule_is_told(aws, bare, state, told):
    assert bare.pipelines.find_agent_schedule() is None
    schedule(aws, state)
    aws.fail("scheduler GET", 403, "AccessDeniedException")
    assert bare.pipelines.find_agent_schedule() is None
    assert bare.pipelines.find_agent_schedule() == told


def keys(aws):
    return {
        key["AccessKeyId"] for key in aws.client("iam").list_access_keys(UserName=USER)["AccessKeyMetadata"]
    }


@pytest.mark.parametrize(
    ("call", "lands"), [("CreateAccessKey", True), ("PutParameter", True), ("UntagUser", False)]
)
def test_a_key_that_was_never_stored_is_replaced_and_the_owners_is_kept(aws, bare, call, lands):
    aws.client("iam").create_user(UserName=USER)
    own = aws.client("iam").create_access_key(UserName=USER)["AccessKey"]["AccessKeyId"]
    aws.fail(call, 400, "Crash", lands=lands)
    with pytest.raises(EstateError, match="Crash"):
        changes(bare.pipelines.ensure_service_account)
    place = bare.pipelines.ensure_service_account(edits := Edits(False))
    key, secret = (
        bare.get_parameter(f"/entigo-infralib/{USER}/{name}")
        for name in ("access_key_id", "secret_access_key")
    )
    assert keys(aws) == {own, key.value}
    assert secret.is_secret
    assert secret.value not in f"{place} {edits}"
    assert changes(bare.pipelines.ensure_service_account) == {}


def test_two_keys_that_are_not_ours_are_left_alone(aws, bare):
    aws.client("iam").create_user(UserName=USER)
    own = {aws.client("iam").create_access_key(UserName=USER)["AccessKey"]["AccessKeyId"] for _ in range(2)}
    with pytest.raises(EstateError, match="IAM's limit"):
        changes(bare.pipelines.ensure_service_account)
    assert keys(aws) == own


def test_without_permission_to_list_the_pipeline_type_must_be_set(aws, bare):
    aws.fail("ListPipelines", 400, "AccessDeniedException")
    with pytest.raises(EstateError, match="Set pillar infralib:pipeline_type"):
        bare.pipelines.exist()


def test_removal_takes_all_of_this_prefix_and_nothing_of_a_longer_one(aws, bare):
    other = bootstrapped(anew(bare, "t-2"), "t-2-one")
    plan(other.pipelines, replace(STEP, name="t-2-one", logins=(LOGIN,)))
    other.put_secret("/entigo-infralib/t-2/config-password", "theirs")
    theirs, pipelines = aws.leftovers(), bootstrapped(bare).pipelines
    assert not pipelines.exist()
    with pytest.raises(EstateError, match="does not belong to the prefix t,"):
        changes(pipelines.ensure_step, replace(STEP, name="t-2-one"))
    plan(pipelines, replace(STEP, logins=(replace(LOGIN, url="https://git.example/dropped"),)))
    plan(pipelines, replace(STEP, logins=(LOGIN,)))
    assert pipelines.exist()
    changes(pipelines.ensure_agent_jobs, "latest")
    changes(pipelines.ensure_service_account)
    until(lambda: executions(aws, "t-agent-run") == ["Succeeded"])
    bare.put_secret("/entigo-infralib/t/config-password", "ours")
    schedule(aws)

    def remove(edits):
        assert anew(bare).pipelines.remove_resources(True, edits) + pipelines.remove_bucket(edits) == []

    foreseen = changes(remove, test=True)
    assert changes(remove) == foreseen
    assert (aws.leftovers(), changes(remove)) == (theirs, {})


def test_removal_goes_on_after_errors_and_tells_each(aws, pipelines):
    plan(pipelines)
    aws.fail("DeleteProject", 400, "AccessDeniedException")
    aws.fail("DeleteTable", 400, "AccessDeniedException")
    errors = pipelines.remove_resources(False, Edits(False))
    assert [error.split()[2] for error in errors] == ["delete_project", "delete_table"]
    assert aws.leftovers() == [f"bucket {BUCKET}", "project t-one", "table t-123456789012"]
    assert (pipelines.remove_resources(False, Edits(False)), aws.leftovers()) == ([], [f"bucket {BUCKET}"])


def test_a_bucket_of_2500_versions_is_deleted_once_no_key_refuses(aws, bare):
    changes(bare.converge)
    aws.fill(BUCKET, [f"file-{number % 500}" for number in range(2500)])
    bare.delete("file-1")
    aws.protect(["file-7"])
    (error,) = bare.pipelines.remove_bucket(edits := Edits(False))
    assert ("AccessDenied for file-7." in error, edits.changes) == (True, {})
    assert list(bare.listing("")) == ["file-7"]
    aws.protect([])
    assert bare.pipelines.remove_bucket(edits) == []
    assert aws.leftovers() == ["table t-123456789012"]


def test_another_accounts_bucket_is_not_deleted(aws, bare):
    theirs = aws.client("s3", account="210987654321")
    theirs.create_bucket(Bucket=BUCKET, CreateBucketConfiguration={"LocationConstraint": aws.region})
    (error,) = bare.pipelines.remove_bucket(Edits(False))
    assert "belongs to another account" in error
    assert theirs.head_bucket(Bucket=BUCKET)


def test_the_lab_refuses_what_the_model_forbids_and_a_role_that_does_not_exist(aws, pipelines):
    plan(pipelines)
    client = aws.client("codepipeline")
    found = client.get_pipeline(name="t-one")["pipeline"]
    with pytest.raises(ClientError, match="not authorized to perform AssumeRole"):
        client.update_pipeline(pipeline=found | {"roleArn": found["roleArn"] + "x"})
    with pytest.raises(ClientError, match="pipelineType is none of"):
        client.update_pipeline(pipeline=found | {"pipelineType": "V3"})
