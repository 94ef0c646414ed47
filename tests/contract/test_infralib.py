"""The contract for Infralib, with real git and OpenTofu."""

import itertools
from types import SimpleNamespace

import pytest

from tests.contract.contract import (
    ProviderContract,
    RemovalContract,
    actions_by_address,
    assert_apply_equals_plan,
    assert_converged,
    comments,
    listed,
    plan_without_writing,
)
from tests.contract.infralib_account import UNIT, Account, ApprovedAccount, new_account
from tests.functional.infralib.testbed import (
    THING_MAIN_TF,
    terraform_step,
    thing_module,
)

pytestmark = pytest.mark.xdist_group("contract of infralib")

FOLLOWS_ONE = {"value": "{{ .output.one.a.id }}"}


class EveryFault(Account):
    actions = ("create", "update", "replace", "delete")
    rounds = 6

    def start_again(self):
        with self.by_hand():
            self.bed.server.reset()

    def kill_points(self):
        return itertools.count(1)


class SeveralSteps(ApprovedAccount):
    rounds = 2


@pytest.fixture(scope="class")
def subject(request, class_estate, aws):
    with new_account(request.cls.subject_class, class_estate, aws) as account:
        yield account


@pytest.fixture
def account(estate, aws):
    with new_account(Account, estate, aws) as account:
        yield account


class TestAccount(RemovalContract, ProviderContract):
    """Each plan and apply takes seconds, so some tests are left to the long classes."""

    subject_class = ApprovedAccount
    test_what_is_forgotten_stays_and_is_no_longer_shown = None
    test_a_lost_record_removes_nothing = None
    test_no_write_is_outside_the_plan_whatever_happens_after_it = None


@pytest.mark.long
class TestEveryFault(ProviderContract):
    subject_class = EveryFault


@pytest.mark.long
class TestRemoval(RemovalContract):
    subject_class = SeveralSteps


def row(report):
    return SimpleNamespace(**report.results[UNIT])


def deferred(plan):
    return [entry["address"] for entry in listed(plan, "deferred")]


def test_a_new_commit_on_a_branch_is_refused_in_a_deferred_step_on_resuming_too(account):
    bed = account.bed
    branch_url = bed.release("first", thing_module("demo/moving"), name="branch")
    two = terraform_step("two", FOLLOWS_ONE, source="demo/moving")
    sources = [bed.source(bed.url), bed.source(branch_url, version="main", force_version=True)]
    bed.declare(bed.pillar["steps"][0], two, sources=sources)
    assert deferred(account.plan()) == [f"{UNIT}:step:two/*"]
    more = 'variable "prefix" {}\n' + THING_MAIN_TF + 'resource "terraform_data" "more" {}\n'
    bed.release("second", {"modules/demo/moving/main.tf": more}, name="branch")
    refused = account.apply()
    assert (
        "two: Since the plan was made, there was a change to the commit of module a." in row(refused).comment
    )
    assert (refused.retcode, len(account.resources("one")), account.resources("two")) == (1, 2, {})
    resumed = account.apply()
    assert (row(resumed).comment, account.resources("two")) == (row(refused).comment, {})


@pytest.mark.system
def test_a_secret_that_changes_after_the_plan_is_refused_and_never_shown(account, monkeypatch):
    account.bed.pillar["env"]["TF_VAR_text"] = "sdb://store/CONTRACT_TEXT"
    account.estate.pillar["infra"]["store"] = {"driver": "env"}
    monkeypatch.setenv("CONTRACT_TEXT", "hush-first")
    plan = account.plan()
    monkeypatch.setenv("CONTRACT_TEXT", "hush-second")
    refused = account.apply()
    assert f"{UNIT}:step:one/terraform_data.edited" in actions_by_address(refused, "unplanned"), comments(
        plan
    )
    assert account.resources() == {}
    assert "hush-" not in account.plan_path.read_text() + account.estate.job_cache()


@pytest.mark.system
def test_after_an_approval_the_same_plan_finishes_unless_a_secret_has_changed(account, monkeypatch):
    bed = account.bed
    bed.pillar["env"]["TF_VAR_other"] = "sdb://store/CONTRACT_TEXT"
    account.estate.pillar["infra"]["store"] = {"driver": "env"}
    monkeypatch.setenv("CONTRACT_TEXT", "hush-first")
    bed.declare(terraform_step("one", manual_approve_run="always"), terraform_step("two", FOLLOWS_ONE))
    assert list(row(account.plan()).approvals) == ["one"]
    waiting = account.apply()
    ((plan_id, advice),) = row(waiting).approvals.items()
    assert (waiting.status, account.resources()) == ("pending", {})
    assert advice.endswith(f"salt-run infralib.approve {plan_id}")
    assert account.functions["infralib.approve"](plan_id)["status"] == "ok"
    monkeypatch.setenv("CONTRACT_TEXT", "hush-second")
    refused = account.apply()
    assert "two: Since the plan was made, there was a change to its config." in row(refused).comment
    assert account.resources("two") == {}
    monkeypatch.setenv("CONTRACT_TEXT", "hush-first")
    finished = account.apply()
    assert (finished.status, len(account.resources("two"))) == ("ok", 1), comments(finished)


@pytest.mark.long
def test_a_replacement_in_a_deferred_step_waits_for_approval(account):
    bed = account.bed
    two = terraform_step("two", {"generation": FOLLOWS_ONE["value"]}, approve="force")
    bed.declare(bed.pillar["steps"][0], two)
    assert_apply_equals_plan(account)
    resources = account.resources("two")
    account.drift("replace")
    account.plan()
    waiting = account.apply()
    assert (waiting.status, account.resources("two")) == ("pending", resources)
    assert list(actions_by_address(waiting, "unplanned").values()) == ["replace"]
    account.functions["infralib.approve"](*row(waiting).approvals)
    assert account.apply().status == "ok"


@pytest.mark.system
def test_a_step_that_only_its_pipeline_can_plan_is_deferred(account):
    bed = account.bed
    step = terraform_step("one", {"value": "x"}, approve="force")
    bed.write("config/one/include/edited.tf", "")
    bed.declare(step, pipeline_type="cloud", tool="/missing/tofu")
    assert deferred(assert_apply_equals_plan(account)) == [f"{UNIT}:step:one/*"]
    assert_converged(account)
    step["modules"][0]["inputs"]["generation"] = 1
    resources = account.resources()
    account.plan()
    waiting = account.apply()
    assert (waiting.status, account.resources()) == ("pending", resources), comments(waiting)
    assert list(actions_by_address(waiting, "unplanned").values()) == ["replace"]
    bed.server.approve_in_console("t-one")
    finished = account.apply()
    assert (finished.status, account.resources() == resources) == ("ok", False), comments(finished)


@pytest.mark.system
def test_a_cloud_step_that_the_minion_can_plan_is_checked_before_its_pipeline_starts(account):
    account.bed.write("config/one/include/edited.tf", "")
    account.bed.pillar["pipeline_type"] = "cloud"
    assert deferred(assert_apply_equals_plan(account)) == []
    plan_without_writing(account)
    account.drift("update")
    commands = account.bed.server.commands
    assert (account.apply().retcode, account.bed.server.commands) == (1, commands)
