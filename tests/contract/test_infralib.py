"""The contract for Infralib, with real git and OpenTofu. The witness is the AWS stand-in's own log."""

import itertools
import json
import re
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from estate_lab.infralib.forge import Forge
from saltext_estate.core.plan.result import Result
from saltext_estate.infralib import stage_job
from tests.contract.contract import (
    ProviderContract,
    Subject,
    actions_by_address,
    assert_apply_equals_plan,
    assert_converged,
    comments,
    listed,
    plan_without_writing,
)
from tests.functional.infralib.testbed import (
    THING_MAIN_TF,
    Bed,
    shared_botocore_loader,
    terraform_step,
    thing_module,
)

pytestmark = pytest.mark.xdist_group("contract of infralib")

UNIT = "infralib:infra"
VARIABLE_TF = 'variable "text" {}\nresource "terraform_data" "edited" {\n  input = var.text\n}\n'
FOLLOWS_ONE = {"value": "{{ .output.one.a.id }}"}


class Account(Subject):
    """One step with a module's resource, which drifts, and with one that takes a variable from pillar."""

    system = "infralib"
    actions = ("update", "delete")
    rounds = 1

    def __init__(self, estate, bed):
        self.estate = estate
        self.bed = bed
        self.plan_path = estate.folder / "plan.json"
        bed.write("config/one/include/edited.tf", VARIABLE_TF)
        bed.declare(terraform_step("one", {"value": "x"}, approve="force"))
        bed.pillar["env"]["TF_VAR_text"] = "first"
        self.functions = estate.add_minion("infra", {"infralib": bed.pillar}, store={"driver": "env"})
        self._log = []
        self._request_count = 0
        self._resources = {}

    def resources(self, step="one"):
        """Return each resource in a step's Terraform state, by its address in a plan."""
        state = json.loads(self.bed.stored(self.bed.cloud.state_key(f"t-{step}")) or "{}")
        return {
            f"{UNIT}:step:{step}/"
            + ".".join(filter(None, (resource.get("module"), resource["type"], resource["name"]))): [
                instance["attributes"] for instance in resource["instances"]
            ]
            for resource in state.get("resources", ())
        }

    def writes(self):
        """Leave out the locks, and the records that belong to a step."""
        requests = self.bed.server.writes
        for request in requests[self._request_count :]:
            file = re.match(r"s3 \w+ /[^/]+/((config|ca-certificates)[^?]*)", request)
            if file:
                self._log.append(f"{UNIT}:file:{file[1]}")
            elif re.fullmatch(r"s3 PUT /[^/]+", request):
                self._log.append(f"{UNIT}:bucket:{self.bed.cloud.bucket}")
        resources = self.resources()
        self._log += [
            address
            for address in resources | self._resources
            if resources.get(address) != self._resources.get(address)
        ]
        self._request_count = len(requests)
        self._resources = resources
        return list(self._log)

    @contextmanager
    def by_hand(self):
        self.writes()
        yield self.bed.cloud
        self._request_count = len(self.bed.server.writes)
        self._resources = self.resources()

    @contextmanager
    def edited_state(self):
        with self.by_hand() as cloud:
            key = cloud.state_key("t-one")
            state = json.loads(self.bed.stored(key))
            yield state["resources"]
            cloud.put(key, json.dumps(state).encode())
            digest_key = {"LockID": {"S": f"{cloud.bucket}/{key}-md5"}}
            table = cloud.backend_config("t-one")[1]["dynamodb_table"]
            self.bed.server.client("dynamodb").delete_item(TableName=table, Key=digest_key)

    def drift(self, action):
        if action == "delete":
            with self.by_hand() as cloud:
                cloud.put("config/stray.yaml", b"{}")
            return
        with self.edited_state() as resources:
            for resource in [resource for resource in resources if resource.get("module")]:
                instance = resource["instances"][0]
                if action == "create":
                    resources.remove(resource)
                elif action == "replace":
                    instance["status"] = "tainted"
                else:
                    instance["attributes"]["input"]["value"] = "by hand"

    def edit_pillar(self, rng):
        self.bed.pillar["env"]["TF_VAR_text"] = f"text {rng.random()}"

    def start_again(self):
        self.drift("delete")
        self.drift("create")

    def kill_points(self):
        return [1]


class EveryFault(Account):
    actions = ("create", "update", "replace", "delete")
    rounds = 6

    def start_again(self):
        with self.by_hand():
            self.bed.server.reset()

    def kill_points(self):
        return itertools.count(1)


@contextmanager
def new_account(subject_class, estate, aws):
    """The schedule is left out, since it needs a running minion."""
    aws.reset()
    with pytest.MonkeyPatch.context() as monkeypatch, Forge(estate.folder / "git") as forge:
        monkeypatch.setattr("botocore.session.create_loader", shared_botocore_loader)
        monkeypatch.setattr(stage_job, "_set_schedule", lambda *_: Result())
        for name, value in aws.environ.items():
            monkeypatch.setenv(name, value)
        yield subject_class(estate, Bed(None, aws, forge, estate.folder))


@pytest.fixture(scope="class")
def subject(request, class_estate, aws):
    with new_account(request.cls.subject_class, class_estate, aws) as account:
        yield account


@pytest.fixture
def account(estate, aws):
    with new_account(Account, estate, aws) as account:
        yield account


class TestAccount(ProviderContract):
    subject_class = Account


@pytest.mark.long
class TestEveryFault(ProviderContract):
    subject_class = EveryFault


def row(report):
    return SimpleNamespace(**report.results[UNIT])


def deferred(plan):
    return [entry["address"] for entry in listed(plan, "deferred")]


def test_a_new_commit_on_a_branch_is_refused_in_a_deferred_step_too(account):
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


def test_an_approval_between_two_applies_lets_the_same_plan_finish(account):
    bed = account.bed
    bed.declare(terraform_step("one", manual_approve_run="always"), terraform_step("two", FOLLOWS_ONE))
    assert list(row(account.plan()).approvals) == ["one"]
    waiting = account.apply()
    ((plan_id, advice),) = row(waiting).approvals.items()
    assert (waiting.status, account.resources()) == ("pending", {})
    assert advice.endswith(f"salt-run infralib.approve {plan_id}")
    assert account.functions["infralib.approve"](plan_id)["status"] == "ok"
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
