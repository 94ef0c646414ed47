"""What leaves an Infralib config or pillar. Argo CD's cases are in ``test_argocd.py``."""

import json

import pytest

from estate_lab.infralib.google import Google
from saltext_estate.infralib.backend import account_record, tfstate
from saltext_estate.infralib.engine.tracker import merge_order
from tests.contract.contract import actions_by_address, assert_converged, comments, listed, removals_in
from tests.contract.infralib_account import UNIT, Account, new_account
from tests.functional.infralib.testbed import terraform_step

pytestmark = pytest.mark.xdist_group("removals of infralib")

TWO = f"{UNIT}:step:two"


@pytest.fixture
def account(request, estate, tmp_path):
    def start(server):
        with new_account(Account, estate, server) as account:
            account.bed.write("config/one/include/edited.tf", "")
            yield account

    if getattr(request, "param", "aws") == "aws":
        yield from start(request.getfixturevalue("aws"))
    else:
        with Google(tmp_path / "google") as server:
            yield from start(server)


def apply_and_drop(account, *steps):
    """Apply more steps, and take them out of the config again."""
    first_step = account.bed.pillar["steps"][0]
    account.bed.declare(first_step, *steps)
    applied = account.apply_without_plan()
    assert applied.status == "ok", comments(applied)
    account.bed.declare(first_step)


def approvals(report):
    return report.results[UNIT]["approvals"]


def store_state(account, step_name, *resource_ids):
    instances = [{"index_key": name, "attributes": {"id": name}} for name in resource_ids]
    resource = {"mode": "managed", "type": "aws_vpc", "name": "it", "instances": instances}
    cloud = account.bed.cloud
    cloud.put(cloud.state_key(f"t-{step_name}"), json.dumps({"resources": [resource]}).encode())


@pytest.mark.parametrize(
    ("recorded", "declared", "expected"),
    [("abc", "ac", "abc"), ("abc", "cd", "abcd"), ("abc", "xay", "xabcy"), ("abcd", "ca", "cdab")],
)
def test_a_step_that_has_left_keeps_its_place(recorded, declared, expected):
    assert merge_order(list(recorded), list(declared)) == list(expected)


def test_a_state_that_cannot_be_read_is_never_taken_for_an_empty_one():
    first, second = (tfstate.list_resources(state) for state in (b'{"encrypted_data": "a"}', b"damaged"))
    assert (len(first), first != second, tfstate.list_resources(b"")) == (1, True, [])


@pytest.mark.long
def test_steps_are_destroyed_only_after_their_approvals_and_the_last_first(account):
    bed = account.bed
    three = terraform_step("three", {"value": "{{ .output.two.a.secret }}"}, approve="force")
    apply_and_drop(account, terraform_step("two", {}, {}, approve="force"), three)
    plan = account.plan()
    assert [(change["address"], len(change["attributes"])) for change in removals_in(plan)] == [
        (f"{UNIT}:step:three", 1),
        (TWO, 2),
    ]
    three_id, two_id = approvals(account.apply())
    account.functions["infralib.approve"](two_id)
    assert list(approvals(account.apply())) == [three_id]
    account.functions["infralib.approve"](three_id)
    assert account.functions["infralib.run"]()["status"] == "ok"
    assert set(account.contents()) == {"one", "two", "three"}
    bed.started()
    assert account.apply_killed(2)  # the first write is for the unchanged step
    assert set(account.contents()) == {"one", "two"}
    assert account.apply().status == "ok"
    assert [line for line in bed.started() if line.endswith("apply")] == ["t-three apply", "t-two apply"]
    assert (set(account.contents()), bed.cloud.list_objects("saltext-estate/pending/")) == ({"one"}, {})
    assert ("two" in bed.stored("state.yaml"), bed.cloud.list_objects("steps/t-two/")) == (False, {})
    assert "hush-hush" not in account.estate.job_cache() + bed.stored(account_record.KEY)


@pytest.mark.long
def test_a_plan_and_its_approval_cover_fewer_resources_and_never_others(account):
    apply_and_drop(account, terraform_step("two"))
    store_state(account, "two", "a", "b")
    account.plan()
    (plan_id,) = approvals(account.apply())
    store_state(account, "two", "b")
    assert list(approvals(account.apply())) == [plan_id]
    account.functions["infralib.approve"](plan_id)
    store_state(account, "two", "b", "c")
    assert actions_by_address(account.apply(), "unplanned") == {TWO: "delete"}
    account.plan()
    account.bed.started()
    (new_id,) = approvals(account.apply())
    assert (new_id != plan_id, "t-two plan" in account.bed.started()) == (True, False)


@pytest.mark.long
def test_an_approval_ends_when_its_step_comes_back(account):
    two = terraform_step("two")
    apply_and_drop(account, two)
    account.plan()
    account.approve(account.apply())
    apply_and_drop(account, two)
    account.plan()
    assert (account.apply().status, "two" in account.contents()) == ("pending", True)


@pytest.mark.long
def test_a_limited_run_and_a_broken_config_remove_nothing(account):
    bed = account.bed
    apply_and_drop(account, terraform_step("two"))
    account.plan()
    account.approve(account.apply())
    assert account.functions["infralib.run"](steps="one")["warnings"] == []
    broken_file = bed.write("config/one/include/broken.tf", "{{ no.such.tag }}")
    assert account.apply().retcode == 1
    assert ("two" in account.contents(), "two" in bed.stored("state.yaml")) == (True, True)
    broken_file.unlink()
    assert (account.apply().status, "two" in account.contents()) == ("ok", False)


@pytest.mark.long
def test_a_step_stays_while_something_needs_it_and_so_do_the_earlier_ones(account):
    bed = account.bed
    apply_and_drop(account, terraform_step("early"), terraform_step("two"))
    inputs = bed.pillar["steps"][0]["modules"][0]["inputs"]
    inputs["value"] = '{{ .optout.two.a.value | "x" }}'
    reasons = approvals(account.plan())
    assert "still refers to it, in step one, module a, input value" in reasons[TWO]
    assert "the later step two" in reasons[f"{UNIT}:step:early"]
    assert (account.apply().status, bed.cloud.list_objects("saltext-estate/pending/")) == ("pending", {})
    inputs["value"] = "x"
    account.plan()
    state_key = bed.cloud.state_key("t-two")
    outputs = bed.stored("t-two/terraform-output.json")
    bed.cloud.put("t-two/terraform-output.json", b'{"a__config_alias_arn": {"value": "key"}}')
    refused = account.apply()
    assert (refused.retcode, "may encrypt the bucket" in str(comments(refused))) == (1, True)
    bed.cloud.put("t-two/terraform-output.json", outputs.encode())
    bed.cloud.put(state_key, bed.stored(bed.cloud.state_key("t-one")).encode())
    assert "Step one manages module.a.terraform_data.it too" in approvals(account.plan())[TWO]


@pytest.mark.system
def test_without_a_record_the_bucket_must_prove_a_step_and_forgetting_ends_it(account):
    cloud = account.bed.cloud
    apply_and_drop(account, terraform_step("two"))
    cloud.delete(account_record.KEY)
    store_state(account, "stranger", "a")
    store_state(account, "dropped", "b")
    cloud.put("t-dropped/terraform-output.json", b"{}")
    contents = account.contents()
    plan = account.plan()
    assert {change["address"]: "needs_consent" in change for change in removals_in(plan)} == {
        TWO: False,
        f"{UNIT}:step:dropped": True,
    }
    assert "infralib.destroy infra steps=dropped confirm=t" in approvals(plan)[f"{UNIT}:step:dropped"]
    assert account.estate.run("estate.forget", address=[TWO, f"{UNIT}:step:dropped"]).status == "ok"
    assert (removals_in(account.plan()), account.contents()) == ([], contents)


@pytest.mark.long
def test_an_account_or_a_bucket_that_leaves_pillar_is_noted_until_it_is_forgotten(account):
    pillar = account.bed.pillar
    pillar["accounts"] = {"dev": {}, "old": {"prefix": "old"}}
    assert account.apply_without_plan().status == "ok"
    pillar["accounts"] = {"dev": {"prefix": "old"}}
    plan = account.plan()
    notes = "\n".join(listed(plan, "notes"))
    bucket = f"infralib:dev:bucket:{account.bed.cloud.bucket}"
    assert (plan.status, account.apply().status) == ("ok", "ok"), comments(plan)
    assert ("estate.forget infralib:old" in notes, f"estate.forget {bucket}" in notes) == (True, True)
    assert account.estate.run("estate.forget", address=["infralib:old", bucket]).status == "ok"
    assert (listed(account.plan(), "notes"), list(account.contents())) == ([], ["one"])


@pytest.mark.long
def test_the_only_account_keeps_its_name_in_a_run_that_leaves_the_name_out(account):
    account.bed.pillar["accounts"] = {"dev": {}}
    account.plan()  # gives the minion its pillar
    assert account.functions["infralib.run"]()["status"] == "ok"
    assert listed(account.plan(), "notes") == []


@pytest.mark.long
def test_a_step_with_only_outputs_keeps_them_until_its_removal_is_approved(account):
    apply_and_drop(account, terraform_step("two"))
    store_state(account, "two")
    assert account.apply_without_plan().status == "ok"
    assert account.bed.stored("t-two/terraform-output.json")
    assert [change["address"] for change in removals_in(account.plan())] == [TWO]
    account.approve(account.apply())
    assert (account.apply().status, account.bed.stored("t-two/terraform-output.json")) == ("ok", None)
    assert_converged(account)


@pytest.mark.long
def test_a_password_that_leaves_the_config_is_shown_once_and_stays(account):
    bed = account.bed
    bed.pillar["sources"] = [bed.source(bed.url, username="me", password="s0urce-pass")]
    account.apply_without_plan()
    bed.pillar["sources"] = [bed.source(bed.url)]
    name = "/entigo-infralib/t/config-sources-0-password"
    assert actions_by_address(account.plan())[f"{UNIT}:parameter:{name}"] == "forget"
    assert (account.apply().status, bed.cloud.get_parameter(name).value) == ("ok", "s0urce-pass")
    assert_converged(account)


@pytest.mark.long
@pytest.mark.parametrize("account", ["aws", "google"], indirect=True)
def test_in_the_cloud_the_destroy_pipeline_takes_a_step_and_an_application_needs_consent(account):
    bed = account.bed
    bed.release("v1.0.0", {"modules/k8s/web/Chart.yaml": ""})
    bed.pillar["pipeline_type"] = "cloud"
    apps = {
        "name": "apps",
        "type": "argocd-apps",
        "kubernetes_cluster_name": "main",
        "vpc": {"attach": False},
    }
    apply_and_drop(account, {**apps, "modules": [{"name": "web", "source": "web"}]}, terraform_step("two"))
    application = f"{UNIT}:step:apps/Application argocd/web"
    assert "A pipeline cannot delete it" in approvals(account.plan())[application]
    assert account.estate.run("estate.forget", address=application).status == "ok"
    assert actions_by_address(account.plan())[f"{UNIT}:pipeline:two"] == "forget"
    account.approve(account.apply())
    applied = account.apply()
    assert (applied.status, list(account.contents())) == ("ok", ["one"]), comments(applied)
    assert bed.server.commands[-1] == "t-two apply-destroy"
    assert_converged(account)


@pytest.mark.long
def test_settings_whose_cloud_resources_stay_are_shown_when_they_leave(account):
    pillar = account.bed.pillar
    pillar |= {"pipeline_type": "cloud", "agent_jobs": True}
    account.plan()  # gives the minion its pillar
    assert account.functions["infralib.bootstrap"]()["status"] == "ok"
    del pillar["pipeline_type"], pillar["agent_jobs"]
    assert {change["address"]: change["action"] for change in removals_in(account.plan())} == {
        f"{UNIT}:setting:pipeline_type": "forget",
        f"{UNIT}:setting:agent_jobs": "forget",
    }
    assert account.apply().status == "ok"
    assert_converged(account)
