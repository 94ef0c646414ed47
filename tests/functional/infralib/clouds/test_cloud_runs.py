"""Whole runs, approvals and destroys through either cloud's pipelines."""

import threading

import pytest
from salt.exceptions import CommandExecutionError

from estate_lab.infralib import modules
from saltext_estate.core.plan import context
from saltext_estate.core.redaction import MASK
from saltext_estate.infralib.executors import pipeline
from tests.functional.infralib.testbed import step_statuses, terraform_step
from tests.support import eventually

pytestmark = pytest.mark.system


@pytest.fixture(params=["aws_server", "google_server"], ids=["aws", "google"])
def bed(request, make_bed):
    testbed = make_bed(request.getfixturevalue(request.param))
    testbed.pillar["pipeline_type"] = "cloud"
    return testbed


def run_with_value(bed, value):
    """Run the step with this input, and return the id of the approval that it waits for, if any."""
    bed.declare(terraform_step("one", {"value": value}))
    return bed.run()["steps"]["one"]["approval"]


def count_applies(bed):
    return bed.server.commands.count("t-one apply")


def test_the_console_may_approve_or_reject(bed):
    run_with_value(bed, "first")
    approval_id = run_with_value(bed, "second")
    assert (run_with_value(bed, "second"), bed.server.commands.count("t-one plan")) == (approval_id, 2)
    bed.server.reject_in_console("t-one")
    assert "has been stopped" in bed.approve(approval_id)["steps"]["one"]["comment"]
    bed.reject(run_with_value(bed, "second"))
    assert not bed.server.awaits_approval("t-one")
    run_with_value(bed, "second")
    bed.server.approve_in_console("t-one")
    assert (step_statuses(bed.run()), bed.things("one"), count_applies(bed)) == (
        {"one": "applied"},
        {"a": "second"},
        2,
    )
    assert (bed.status()["decisions"][0]["by"], bed.pending()["pending"]) == ("the cloud's console", {})


@pytest.mark.parametrize("bed", ["google_server"], indirect=True)
def test_a_saved_plan_without_the_step_does_not_start_its_approved_apply(bed):
    run_with_value(bed, "first")
    run_with_value(bed, "second")
    bed.server.approve_in_console("t-one")
    with context.activate(context.PlanContext(b"key", context.Allowed())):
        refused = bed.run()["steps"]["one"]
    assert (refused["status"], count_applies(bed)) == ("failed", 1)
    assert refused["comment"].startswith("Not in the plan")


def test_an_output_that_passes_a_secret_through_is_masked_whoever_approves(bed):
    run_with_value(bed, "first")  # in a new Google project, this switches on Secret Manager
    bed.cloud.put_secret("db", "hunter22-db")
    run_with_value(bed, "{{ .output-custom.db }}")
    bed.server.approve_in_console("t-one")
    if bed.cloud.name == "aws":  # on Google Cloud, only the next run starts the apply
        eventually(lambda: "hunter22-db" in bed.stored("t-one/terraform-output.json"), 60)
        assert bed.outputs()["steps"]["one"]["a.value"] == MASK
    assert step_statuses(bed.run()) == {"one": "applied"}
    bed.cloud.put_secret("db", "rotated-db")
    bed.declare(terraform_step("one", {"value": "plain"}))
    assert bed.outputs()["steps"]["one"]["a.value"] == MASK
    assert bed.plan()["steps"]["one"]["changes"]["output a__value"] == {"old": MASK, "new": "plain"}


def test_a_run_attaches_to_the_apply_of_a_killed_one(bed, monkeypatch):
    class Killed(BaseException):
        pass

    def start_apply_and_die(cloud, build, execution):
        threading.Thread(
            target=cloud.pipelines.apply, args=(build, execution, lambda line: None), daemon=True
        ).start()
        eventually(lambda: count_applies(bed) == 1, 60)
        raise Killed

    bed.server.hold_applies(True)
    with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        patch.setattr(pipeline, "finish", start_apply_and_die)
        bed.run()
    assert bed.versions("one") == {"a": None}
    with pytest.raises(CommandExecutionError, match="one is being applied"):
        bed.delete("t")
    threading.Timer(2, bed.server.hold_applies, [False]).start()
    assert (step_statuses(bed.run()), count_applies(bed), bed.versions("one")) == (
        {"one": "applied"},
        1,
        {"a": "v1.0.0"},
    )


def test_destroy_takes_what_only_the_console_has_applied(bed):
    bed.declare(terraform_step("one", manual_approve_run="always"))
    assert bed.run()["status"] == "pending"
    bed.server.approve_in_console("t-one")
    assert (step_statuses(bed.destroy("t")), count_applies(bed), bed.things("one")) == (
        {"one": "destroyed"},
        1,
        {},
    )


def test_a_waiting_plan_gives_way_to_a_new_step_and_to_the_local_executor(bed):
    run_with_value(bed, "first")
    run_with_value(bed, "second")
    bed.declare(
        terraform_step("zero", {"value": "third"}),
        terraform_step("one", {"value": "{{ .output.zero.a.value }}"}),
    )
    assert step_statuses(bed.run()) == {"zero": "applied", "one": "pending"}
    bed.pillar["pipeline_type"] = "local"
    bed.approve(bed.run()["steps"]["one"]["approval"])
    assert (bed.things("one"), bed.server.awaits_approval("t-one")) == ({"a": "third"}, False)


@pytest.mark.parametrize("bed", ["aws_server"], indirect=True)
def test_the_cache_of_a_job_can_be_off(bed):
    bed.pillar["terraform_cache"] = False
    bed.run()
    assert {build["variables"]["TERRAFORM_CACHE"] for build in bed.server.builds} == {"false"}


def test_a_log_with_no_plan_line_approves_nothing(bed):
    bed.pillar["timeouts"] = {"command": 15}
    bed.server.mute_plans(True)
    assert "nothing was approved" in bed.run()["steps"]["one"]["comment"]
    assert (count_applies(bed), bed.server.awaits_approval("t-one")) == (0, False)


def test_a_private_source_a_vpc_and_applications(bed):
    outputs = dict.fromkeys(("vpc_id", "vpc_name"), '"vpc-1"')
    outputs |= {"private_subnets": '["subnet-1"]', "pipeline_security_group": '"sg-1"'}
    bed.release("v1.0.0", modules.module_files("demo/vpc", "", outputs) | {"modules/k8s/web/Chart.yaml": ""})
    bed.forge.logins["modules"] = ("me", "s0urce-pass")
    apps = {"name": "apps", "type": "argocd-apps", "kubernetes_cluster_name": "main"}
    bed.declare(
        terraform_step("net", source="demo/vpc"),
        {**apps, "modules": [{"name": "web", "source": "web"}]},
        sources=[bed.source(bed.url, username="me", password="s0urce-pass")],
    )
    assert (step_statuses(bed.plan()), bed.server.writes) == (
        dict.fromkeys(("net", "apps"), "would change"),
        [],
    )
    first = bed.run()
    assert (first["summary"], "t-apps argocd-apply" in bed.server.commands) == ("2 applied", True)
    assert "s0urce-pass" not in str(first) + "".join(
        bed.cloud.get(key).data.decode("latin-1") for key in bed.cloud.list_objects("")
    )
    assert bed.plan()["status"] == "ok"


def test_an_account_as_the_agent_leaves_it_is_taken_over_with_an_empty_plan(bed):
    bed.declare(terraform_step("one", {"value": "x"}))
    bed.run()
    for key in bed.cloud.list_objects("saltext-estate/"):
        bed.cloud.delete(key)
    config = f"prefix: t\nsources:\n    - url: {bed.url}\nsteps:\n    - name: one\n      type: terraform\n"
    bed.cloud.put(
        "config.yaml", f"{config}      modules:\n        - name: a\n          source: demo/thing\n".encode()
    )
    bed.cloud.put("config/one/a.yaml", b"value: x\n")
    state = "steps:\n    - name: one\n      applied_at: 2026-01-05T10:11:12.123456789+02:00\n      modules:\n"
    state += f"        - {{name: a, version: v1.0.0, applied_version: v1.0.0, source: '{bed.url}'}}\n"
    bed.cloud.put("state.yaml", state.encode())
    bed.cloud.put("steps/t-one/.terraform/cached", b"")
    for key in ("steps", "sources", "config_root", "pipeline_type"):
        del bed.pillar[key]
    assert (bed.plan()["status"], bed.status()["pipeline_type"]) == ("ok", "cloud")
    ret = bed.run()
    assert (ret["summary"], ret["backend"], ret["steps"]["one"]["changes"], count_applies(bed)) == (
        "1 unchanged",
        {},
        {},
        1,
    )
    assert (bed.stored("state.yaml"), bed.stored("steps/t-one/.terraform/cached")) == (state, "")


def test_the_states_and_the_agents_jobs(bed):
    bed.pillar["agent_jobs"] = True
    for function in ("bootstrapped", "service_account_present"):
        dry = bed.state(function, test=True)
        real = bed.state(function)
        second = bed.state(function)
        assert (dry.result, real.result, second.result, second.changes) == (None, True, True, {}), (
            real.comment
        )
    bed.pillar["agent_version"] = "v1.12.3"
    assert "v1.12.3" in str(bed.bootstrap()["backend"])
    with pytest.raises(CommandExecutionError, match="confirm=t"):
        bed.delete()
    assert bed.delete("t", delete_bucket=True, delete_service_account=True)["status"] == "ok"
    assert bed.server.leftovers() == []
