"""Steps in CodePipeline and CodeBuild. Most of them are argocd-apps steps, whose builds take no time."""

import json
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from botocore.exceptions import ClientError

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.changes import to_salt_changes
from saltext_estate.infralib import clouds
from saltext_estate.infralib.clouds import polling
from saltext_estate.infralib.clouds.aws.pipelines import executions
from saltext_estate.infralib.clouds.pipelines import Build, GitLogin, IdentityOptions, Network
from saltext_estate.infralib.config.settings import Settings
from tests.functional.infralib.clouds.helpers import changes_of, new_recorder
from tests.support import eventually

BUCKET = "t-123456789012-eu-north-1"
ROLE = "t-build-eu-north-1"
USER = "t-service-account-eu-north-1"
POLICIES = "arn:aws:iam::123456789012:policy"
ADMIN = "arn:aws:iam::aws:policy/AdministratorAccess"
APPS = {"KUBERNETES_CLUSTER_NAME": "main", "ARGOCD_NAMESPACE": "argocd"}
STEP = Build("t-one", True, None, "entigolabs/entigo-infralib-aws", "v1.20.0", APPS)
DESTROY = replace(STEP, destroy=True)
LOGIN = GitLogin("https://git.example/private", "bot", "hunter2-hunter2")
DESTROY_STAGES = ["Destroy", "Approve", "ApplyDestroy"]
PLAN = "t-one argocd-plan"
APPLY = "t-one argocd-apply"


@pytest.fixture
def aws(empty_aws, monkeypatch):
    monkeypatch.setattr(polling, "poll_interval", lambda elapsed: 0.02)
    return empty_aws


@pytest.fixture(scope="module")
def connections():
    """Keep one signed-in client for the module, since setting it up takes longer than most tests."""
    return {}


@pytest.fixture
def empty_cloud(aws, connections):
    """Return a client for an account that has not been bootstrapped."""
    if not connections:
        connections["t"] = connect(aws)
    return next_run(connections["t"])


@pytest.fixture
def cloud(empty_cloud):
    return bootstrap(empty_cloud)


@pytest.fixture
def pipelines(cloud):
    return cloud.pipelines


def connect(aws, prefix="t", **overrides):
    settings = {"timeouts": {"command": 30}, **aws.settings, **overrides}
    return clouds.connect(Settings.model_validate(settings), prefix)


def next_run(cloud, prefix="t"):
    """Return a client that remembers nothing of ``cloud``'s run, but shares its session."""
    return type(cloud)(cloud.api, "aws", cloud.account, prefix)


def bootstrap(cloud, step="t-one"):
    changes_of(cloud.ensure_storage)
    changes_of(cloud.pipelines.ensure_shared_resources)
    cloud.put(f"steps/{step}/app.yaml", b"kind: Application")
    return cloud


def plan(pipelines, build=STEP, lines=None):
    """Ensure the step, run its plan, and return the execution's id. The log goes into ``lines``."""
    lines = [] if lines is None else lines
    changes_of(pipelines.ensure_step, build)
    return pipelines.plan(build, lines.append, lambda: any(" to add, " in line for line in lines))


def execution_statuses(aws, name="t-one"):
    pages = aws.client("codepipeline").get_paginator("list_pipeline_executions").paginate(pipelineName=name)
    return [summary["status"] for summary in pages.search("pipelineExecutionSummaries")][::-1]


def disabled_stages(aws, name="t-one-destroy"):
    stages = aws.client("codepipeline").get_pipeline_state(name=name)["stageStates"]
    return [stage["stageName"] for stage in stages if not stage["inboundTransitionState"]["enabled"]]


def attached_policies(aws):
    policies = aws.client("iam").list_attached_role_policies(RoleName=ROLE)["AttachedPolicies"]
    return {policy["PolicyName"] for policy in policies}


def policy_document(action, resource="*"):
    statement = {"Effect": "Allow", "Action": action, "Resource": resource}
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


def test_a_real_plan_and_apply_use_the_execution_that_creating_the_pipeline_started(aws, cloud):
    build = replace(STEP, is_apps=False, variables={})
    lines = []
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
    assert (aws.commands, execution_statuses(aws)) == (["t-one plan", "t-one apply"], ["Succeeded"])
    assert aws.builds[0]["image"] == "public.ecr.aws/entigolabs/entigo-infralib-aws:v1.20.0"


def test_a_dry_run_names_what_a_real_run_makes_and_a_second_run_makes_nothing(aws, empty_cloud):
    def ensure_everything(recorder):
        empty_cloud.ensure_storage(recorder)
        empty_cloud.pipelines.ensure_shared_resources(recorder)
        empty_cloud.pipelines.ensure_step(replace(STEP, logins=(LOGIN,)), recorder)
        empty_cloud.pipelines.ensure_agent_jobs("v1.12.3", recorder)
        empty_cloud.pipelines.ensure_service_account(IdentityOptions(), recorder)

    planned = changes_of(ensure_everything, test=True)
    assert (aws.leftovers(), aws.writes) == ([], [])
    assert changes_of(ensure_everything) == planned
    assert changes_of(ensure_everything) == {}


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
    assert (aws.commands, execution_statuses(aws)) == ([PLAN, PLAN], ["Stopped", "Stopped"])


@pytest.mark.parametrize(
    "call", ["CreatePipeline", "DisableStageTransition", "StopPipelineExecution", "UpdatePipeline"]
)
def test_a_new_destroy_pipeline_runs_nothing_wherever_its_creation_is_interrupted(aws, cloud, call):
    aws.fail(call, 400, "Crash", takes_effect=True)
    with pytest.raises(EstateError, match="Crash"):
        changes_of(cloud.pipelines.ensure_step, STEP)
    while aws.awaits_approval("t-one"):
        aws.approve_in_console("t-one")
    assert aws.builds == []
    plan(next_run(cloud).pipelines)
    assert (aws.commands, disabled_stages(aws)) == ([PLAN], DESTROY_STAGES)
    assert "InProgress" not in execution_statuses(aws, "t-one-destroy")
    assert changes_of(next_run(cloud).pipelines.ensure_step, STEP) == {}


def test_a_destroy_enables_the_transitions_for_its_own_execution_only(aws, pipelines):
    changes_of(pipelines.ensure_step, DESTROY)
    aws.client("codepipeline").start_pipeline_execution(name="t-one-destroy")
    execution = plan(pipelines, DESTROY)
    assert disabled_stages(aws) == DESTROY_STAGES
    aws.approve_in_console("t-one")
    assert pipelines.get_phase(DESTROY, execution) == "approved"
    pipelines.apply(DESTROY, execution, print)
    assert aws.commands == [f"{PLAN}-destroy", f"{APPLY}-destroy"]
    assert (execution_statuses(aws, "t-one-destroy"), disabled_stages(aws)) == (
        ["Stopped", "Stopped", "Succeeded"],
        DESTROY_STAGES,
    )


def test_a_failed_destroy_plan_is_reported_and_leaves_the_transitions_disabled(aws, cloud):
    cloud.delete("steps/t-one/app.yaml")
    lines = []
    with pytest.raises(EstateError, match=r"ended as Failed before its approval: .* exit status 5\. Its log"):
        plan(cloud.pipelines, DESTROY, lines)
    assert "There is no folder steps/t-one/." in lines
    assert disabled_stages(aws) == DESTROY_STAGES


def test_an_old_execution_that_waits_is_stopped(aws, pipelines):
    old = plan(pipelines)
    new = plan(pipelines)
    assert [pipelines.get_phase(STEP, execution) for execution in (old, new)] == ["ended", "waiting"]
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
        next_plan = pool.submit(plan, next_run(cloud).pipelines, next_build)
        eventually(lambda: aws.calls.count("codepipeline GetPipelineState") > before + 5)
        builds_while_applying = len(aws.builds)
        aws.hold_applies(False)
        next_plan.result(20)
    assert (builds_while_applying, cloud.pipelines.get_phase(STEP, old)) == (2, "applied")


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
    assert aws.awaits_approval("t-one")


def test_a_late_log_with_empty_pages_is_read_once_and_in_order(aws, pipelines):
    aws.set_delays(logs=0.4)
    lines = []
    plan(pipelines, lines=lines)
    assert lines[0].endswith("Entering phase BUILD")
    assert lines[1] == "ArgoCD Applications: 1 to add, 0 to change, 0 to destroy."
    assert len(lines) == len(set(lines))


def test_a_log_without_a_plan_line_is_awaited_only_to_its_end(aws, pipelines):
    changes_of(pipelines.ensure_step, STEP)
    start = time.monotonic()
    execution = pipelines.plan(STEP, print, lambda: False)
    assert time.monotonic() - start < 20
    assert (pipelines.get_phase(STEP, execution), aws.commands) == ("waiting", [PLAN])


def test_new_roles_are_tried_until_they_work(aws, empty_cloud):
    aws.set_delays(roles=0.6, policies=1.5)
    plan(bootstrap(empty_cloud).pipelines)
    assert aws.calls.count("codebuild CreateProject") > 1
    assert (aws.commands, execution_statuses(aws)[-1]) == ([PLAN], "InProgress")


def test_the_network_and_the_image_follow_the_config(aws, pipelines):
    in_vpc = replace(STEP, network=Network("vpc-1", ("subnet-b", "subnet-a"), ("sg-1",)))
    plan(pipelines, in_vpc)
    reordered = replace(STEP, network=in_vpc.network._replace(subnets=("subnet-a", "subnet-b")))
    assert changes_of(pipelines.ensure_step, reordered) == {}
    plan(pipelines, replace(STEP, image="registry.example/own", tag="7"))
    assert aws.builds[0]["network"]["vpcId"] == "vpc-1"
    assert (aws.builds[1]["network"], aws.builds[1]["image"]) == (None, "registry.example/own:7")


def test_us_east_1_works(aws):
    pipelines = bootstrap(connect(aws, region="us-east-1")).pipelines
    pipelines.apply(STEP, plan(pipelines), print)
    assert [build["variables"]["AWS_REGION"] for build in aws.builds] == ["us-east-1"] * 2


@pytest.mark.parametrize("count", [1, 5])
def test_logins_reach_a_build_only_by_reference(aws, pipelines, caplog, count):
    caplog.set_level(logging.DEBUG)
    logins = tuple(replace(LOGIN, url=f"{LOGIN.url}{number}") for number in range(count))
    build = replace(STEP, logins=logins)
    changes = changes_of(pipelines.ensure_step, build)
    plan(pipelines, build)
    variables = aws.builds[0]["variables"]
    assert [variables[f"GIT_AUTH_PASSWORD_{login.url_hash}"] for login in logins] == [LOGIN.password] * count
    jobs = [
        aws.client("codepipeline").get_pipeline(name="t-one"),
        aws.client("codebuild").batch_get_projects(names=["t-one"]),
    ]
    assert LOGIN.password not in f"{changes} {jobs} {caplog.text}"
    assert changes_of(pipelines.ensure_step, build) == {}
    plan(pipelines)
    assert not [name for name in aws.builds[1]["variables"] if name.startswith("GIT_AUTH")]


def test_a_login_that_the_agent_deleted_is_restored_with_the_new_password(aws, pipelines):
    store = aws.client("secretsmanager")
    name = f"entigo-infralib-source-{LOGIN.url_hash}-password"
    store.create_secret(Name=name, SecretString="old")
    store.delete_secret(SecretId=name)
    changes_of(pipelines.ensure_step, replace(STEP, logins=(LOGIN,)))
    assert store.get_secret_value(SecretId=name)["SecretString"] == LOGIN.password


def edit_pipelines(aws, extra_variables, **fields):
    """Rewrite the step's two pipelines as the agent would have them: more variables, in another order."""
    client = aws.client("codepipeline")
    for name in ("t-one", "t-one-destroy"):
        pipeline = client.get_pipeline(name=name)["pipeline"] | fields
        for stage in (1, 3):
            configuration = pipeline["stages"][stage]["actions"][0]["configuration"]
            variables = [{"name": key, "value": value} for key, value in extra_variables.items()]
            variables += json.loads(configuration["EnvironmentVariables"])[::-1]
            configuration["EnvironmentVariables"] = json.dumps(variables)
        client.update_pipeline(pipeline=pipeline)


@pytest.mark.parametrize(
    ("variables", "fields"),
    [
        ({f"GIT_AUTH_{part}_OWN": "" for part in ("USERNAME", "PASSWORD")}, {"pipelineType": "V1"}),
        (
            {"CAMPAIGN_ID": "#{variables.CampaignId}"},
            {"pipelineType": "V2", "variables": [{"name": "CampaignId", "defaultValue": "none"}]},
        ),
    ],
)
def test_the_agents_pipelines_need_no_change_and_keep_their_type_and_variables(
    aws, pipelines, variables, fields
):
    plan(pipelines)
    edit_pipelines(aws, variables, **fields)
    assert changes_of(pipelines.ensure_step, STEP) == {}
    plan(pipelines, replace(STEP, variables=APPS | {"TF_TOOL": "tofu"}))
    assert fields.items() <= aws.client("codepipeline").get_pipeline(name="t-one")["pipeline"].items()
    assert {*variables, "TF_TOOL"} <= aws.builds[-1]["variables"].keys()


def test_a_login_that_the_agent_gave_to_a_step_without_need_is_no_change(aws, pipelines):
    plan(pipelines, replace(STEP, logins=(LOGIN,)))
    edit_pipelines(aws, {"CAMPAIGN_ID": "none"})
    assert changes_of(pipelines.ensure_step, STEP) == {}


def test_the_agents_plain_password_and_open_transitions_are_corrected(aws, pipelines):
    plan(pipelines)
    edit_pipelines(aws, {"GIT_AUTH_PASSWORD_OWN": LOGIN.password})
    client = aws.client("codepipeline")
    client.enable_stage_transition(
        pipelineName="t-one-destroy", stageName="Approve", transitionType="Inbound"
    )
    changes = changes_of(pipelines.ensure_step, STEP)
    assert LOGIN.password not in f"{changes} {client.get_pipeline(name='t-one')}"
    assert disabled_stages(aws) == DESTROY_STAGES


@pytest.mark.parametrize("call", ["CreateRole", "AttachRolePolicy", "CreatePolicy", "CreateLogGroup"])
def test_a_half_made_role_or_log_group_is_repaired(aws, empty_cloud, call):
    aws.client("logs").create_log_group(logGroupName="t-log-of-another")
    aws.fail(call, 400, "Crash", takes_effect=True)
    with pytest.raises(EstateError, match="Crash"):
        bootstrap(empty_cloud)
    bootstrap(empty_cloud)
    groups = aws.client("logs").describe_log_groups()["logGroups"]
    assert {group["logGroupName"]: group.get("retentionInDays") for group in groups} == {
        "t-log": 180,
        "t-log-of-another": None,
    }
    assert attached_policies(aws) == {ROLE, "AdministratorAccess"}


def test_a_policy_at_its_version_limit_gains_what_it_lacks_and_keeps_the_owners(aws, pipelines):
    iam = aws.client("iam")
    arn = f"{POLICIES}/{ROLE}"
    iam.create_policy(PolicyName="own", PolicyDocument=policy_document("ec2:*"))
    iam.attach_role_policy(RoleName=ROLE, PolicyArn=f"{POLICIES}/own")
    iam.detach_role_policy(RoleName=ROLE, PolicyArn=ADMIN)
    for _ in range(4):
        iam.create_policy_version(PolicyArn=arn, PolicyDocument=policy_document("s3:*"), SetAsDefault=True)
    assert list(changes_of(pipelines.ensure_shared_resources)) == [f"policy {ROLE}"]
    version = iam.get_policy(PolicyArn=arn)["Policy"]["DefaultVersionId"]
    statements = iam.get_policy_version(PolicyArn=arn, VersionId=version)["PolicyVersion"]["Document"][
        "Statement"
    ]
    assert (statements[0]["Action"], len(statements)) == ("s3:*", 3)
    assert attached_policies(aws) == {ROLE, "own"}


def test_a_user_who_may_only_see_the_roles_gets_warnings(aws, pipelines):
    aws.fail("ListAttachedRolePolicies", 403, "AccessDenied", times=2)
    recorder = new_recorder()
    pipelines.ensure_shared_resources(recorder)
    assert (to_salt_changes(recorder.changes), len(recorder.warnings)) == ({}, 2)


def test_only_the_agents_run_job_starts_and_only_after_a_change(aws, pipelines):
    aws.fail("CreatePipeline", 400, "Crash", takes_effect=True)
    with pytest.raises(EstateError, match="Crash"):
        changes_of(pipelines.ensure_agent_jobs, "v1")
    for version in ("v1", "v1", "v2"):
        changes_of(pipelines.ensure_agent_jobs, version)
        eventually(lambda: "InProgress" not in execution_statuses(aws, "t-agent-run"))
    assert [(build["project"], build["image"][-2:]) for build in aws.builds] == [
        ("t-agent-run", "v1"),
        ("t-agent-run", "v2"),
    ]
    assert (disabled_stages(aws, "t-agent-update"), pipelines.exist()) == ([], False)


def create_schedule(aws, state="ENABLED"):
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


@pytest.mark.parametrize(("state", "schedule_name"), [("ENABLED", "t-agent-update"), ("DISABLED", None)])
def test_only_an_enabled_schedule_is_reported(aws, empty_cloud, state, schedule_name):
    assert empty_cloud.pipelines.find_agent_schedule() is None
    create_schedule(aws, state)
    aws.fail("scheduler GET", 403, "AccessDeniedException")
    assert empty_cloud.pipelines.find_agent_schedule() is None
    assert empty_cloud.pipelines.find_agent_schedule() == schedule_name


def access_key_ids(aws):
    return {
        key["AccessKeyId"] for key in aws.client("iam").list_access_keys(UserName=USER)["AccessKeyMetadata"]
    }


@pytest.mark.parametrize(
    ("call", "takes_effect"), [("CreateAccessKey", True), ("PutParameter", True), ("UntagUser", False)]
)
def test_a_key_that_was_never_stored_is_replaced_and_the_owners_is_kept(aws, empty_cloud, call, takes_effect):
    aws.client("iam").create_user(UserName=USER)
    owners_key = aws.client("iam").create_access_key(UserName=USER)["AccessKey"]["AccessKeyId"]
    aws.fail(call, 400, "Crash", takes_effect=takes_effect)
    with pytest.raises(EstateError, match="Crash"):
        changes_of(empty_cloud.pipelines.ensure_service_account, IdentityOptions())
    recorder = new_recorder()
    key_location = empty_cloud.pipelines.ensure_service_account(IdentityOptions(), recorder)
    key = empty_cloud.get_parameter(f"/entigo-infralib/{USER}/access_key_id")
    secret = empty_cloud.get_parameter(f"/entigo-infralib/{USER}/secret_access_key")
    assert access_key_ids(aws) == {owners_key, key.value}
    assert secret.is_secret
    assert secret.value not in f"{key_location} {recorder}"
    assert changes_of(empty_cloud.pipelines.ensure_service_account, IdentityOptions()) == {}


def test_two_keys_that_are_not_ours_are_left_alone(aws, empty_cloud):
    aws.client("iam").create_user(UserName=USER)
    iam = aws.client("iam")
    owners_keys = {iam.create_access_key(UserName=USER)["AccessKey"]["AccessKeyId"] for _ in range(2)}
    with pytest.raises(EstateError, match="IAM's limit"):
        changes_of(empty_cloud.pipelines.ensure_service_account, IdentityOptions())
    assert access_key_ids(aws) == owners_keys


def test_without_permission_to_list_the_pipeline_type_must_be_set(aws, empty_cloud):
    aws.fail("ListPipelines", 400, "AccessDeniedException")
    with pytest.raises(EstateError, match="Set pillar infralib:pipeline_type"):
        empty_cloud.pipelines.exist()


def test_removal_takes_all_of_this_prefix_and_nothing_of_a_longer_one(aws, empty_cloud):
    longer_prefix = bootstrap(next_run(empty_cloud, "t-2"), "t-2-one")
    plan(longer_prefix.pipelines, replace(STEP, name="t-2-one", logins=(LOGIN,)))
    longer_prefix.put_secret("/entigo-infralib/t-2/config-password", "theirs")
    longer_prefix_resources = aws.leftovers()
    pipelines = bootstrap(empty_cloud).pipelines
    assert not pipelines.exist()
    with pytest.raises(EstateError, match="does not belong to the prefix t,"):
        changes_of(pipelines.ensure_step, replace(STEP, name="t-2-one"))
    plan(pipelines, replace(STEP, logins=(replace(LOGIN, url="https://git.example/dropped"),)))
    plan(pipelines, replace(STEP, logins=(LOGIN,)))
    assert pipelines.exist()
    changes_of(pipelines.ensure_agent_jobs, "latest")
    changes_of(pipelines.ensure_service_account, IdentityOptions())
    eventually(lambda: execution_statuses(aws, "t-agent-run") == ["Succeeded"])
    empty_cloud.put_secret("/entigo-infralib/t/config-password", "ours")
    create_schedule(aws)

    def remove(recorder):
        assert (
            next_run(empty_cloud).pipelines.remove_resources(True, recorder)
            + pipelines.remove_bucket(recorder)
            == []
        )

    planned = changes_of(remove, test=True)
    assert changes_of(remove) == planned
    assert (aws.leftovers(), changes_of(remove)) == (longer_prefix_resources, {})


def test_removal_goes_on_after_errors_and_reports_each(aws, pipelines):
    plan(pipelines)
    aws.fail("DeleteProject", 400, "AccessDeniedException")
    aws.fail("DeleteTable", 400, "AccessDeniedException")
    errors = pipelines.remove_resources(False, new_recorder())
    assert [error.split()[2] for error in errors] == ["delete_project", "delete_table"]
    assert aws.leftovers() == [f"bucket {BUCKET}", "project t-one", "table t-123456789012"]
    assert (pipelines.remove_resources(False, new_recorder()), aws.leftovers()) == ([], [f"bucket {BUCKET}"])


def test_a_bucket_of_2500_versions_is_deleted_once_every_key_can_be_deleted(aws, empty_cloud):
    changes_of(empty_cloud.ensure_storage)
    aws.fill(BUCKET, [f"file-{number % 500}" for number in range(2500)])
    empty_cloud.delete("file-1")
    aws.protect_from_deletion(["file-7"])
    recorder = new_recorder()
    (error,) = empty_cloud.pipelines.remove_bucket(recorder)
    assert ("AccessDenied for file-7." in error, to_salt_changes(recorder.changes)) == (True, {})
    assert list(empty_cloud.list_objects("")) == ["file-7"]
    aws.protect_from_deletion([])
    assert empty_cloud.pipelines.remove_bucket(recorder) == []
    assert aws.leftovers() == ["table t-123456789012"]


def test_another_accounts_bucket_is_not_deleted(aws, empty_cloud):
    other_account_s3 = aws.client("s3", account="210987654321")
    other_account_s3.create_bucket(
        Bucket=BUCKET, CreateBucketConfiguration={"LocationConstraint": aws.region}
    )
    (error,) = empty_cloud.pipelines.remove_bucket(new_recorder())
    assert "belongs to another account" in error
    assert other_account_s3.head_bucket(Bucket=BUCKET)


def test_the_lab_refuses_what_the_model_forbids_and_a_role_that_does_not_exist(aws, pipelines):
    plan(pipelines)
    client = aws.client("codepipeline")
    pipeline = client.get_pipeline(name="t-one")["pipeline"]
    with pytest.raises(ClientError, match="not authorized to perform AssumeRole"):
        client.update_pipeline(pipeline=pipeline | {"roleArn": pipeline["roleArn"] + "x"})
    with pytest.raises(ClientError, match="pipelineType is none of"):
        client.update_pipeline(pipeline=pipeline | {"pipelineType": "V3"})


def test_a_throttled_log_does_not_fail_a_healthy_apply(aws, pipelines, monkeypatch):
    execution = plan(pipelines)
    monkeypatch.setattr(executions, "_OTHER_LOG_SECONDS", 0.1)
    aws.fail("GetLogEvents", 400, "ThrottlingException", times=100)
    pipelines.apply(STEP, execution, print)
    assert (pipelines.get_phase(STEP, execution), aws.commands) == ("applied", [PLAN, APPLY])
