"""An Infralib account as the contract's subject. The witness is the AWS stand-in's own log."""

import json
import re
from contextlib import contextmanager

import pytest
import yaml

from estate_lab.infralib.forge import Forge
from saltext_estate.core.plan.result import Result
from saltext_estate.infralib.backend import account_record, tfstate
from saltext_estate.infralib.stage import minion as stage_job
from tests.contract.contract import Subject, listed
from tests.functional.infralib.testbed import Bed, shared_botocore_loader, terraform_step

UNIT = "infralib:infra"
VARIABLE_TF = 'variable "text" {}\nresource "terraform_data" "edited" {\n  input = var.text\n}\n'


class Account(Subject):
    """One step with a module's resource, which drifts, and with one that takes a variable from pillar."""

    system = "infralib"
    actions = ("update",)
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

    def approve(self, report):
        """Approve each plan that a report waits for."""
        for plan_id in listed(report, "approvals"):
            approved = self.functions["infralib.approve"](plan_id)
            assert approved["status"] == "ok", approved

    def extend_pillar(self, rng):
        """Add steps that each read the one before. Their setting lets any other plan through."""
        steps = self.bed.pillar["steps"]
        extended_steps = list(steps)
        for _ in range(rng.randint(1, self.rounds)):
            inputs = {"value": f"{{{{ .output.{extended_steps[-1]['name']}.a.id }}}}"}
            extended_steps.append(terraform_step(f"s{rng.randrange(10**6)}", inputs, approve="force"))
        self.bed.declare(*extended_steps)
        return lambda: self.bed.declare(*steps)

    def contents(self):
        return {name: self.resources(name) for name in tfstate.list_steps_with_resources(self.bed.cloud, "t")}

    def lose_record(self):
        """``state.yaml`` and the outputs would start a new one."""
        cloud = self.bed.cloud
        cloud.delete(account_record.KEY)
        state = yaml.safe_load(self.bed.stored("state.yaml"))
        for name in set(self.contents()) - {"one"}:
            cloud.delete(f"t-{name}/terraform-output.json")
        cloud.put("state.yaml", yaml.safe_dump({"steps": state["steps"][:1]}).encode())


class ApprovedAccount(Account):
    """An account whose operator approves whatever an apply waits for, and applies again."""

    def apply(self):
        report = super().apply()
        if report.status != "pending":
            return report
        self.approve(report)
        finished = super().apply()
        finished.results[UNIT]["resource_changes"] += listed(report)
        return finished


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
