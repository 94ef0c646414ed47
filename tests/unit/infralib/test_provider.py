"""What Infralib's provider pins, calls and reports, without a cloud."""

from types import SimpleNamespace

import pytest

from saltext_estate.core.plan.result import Result
from saltext_estate.core.providers.stage import Stage
from saltext_estate.core.providers.stage_run import StageRun
from saltext_estate.core.runtime.salt_jobs import NO_ANSWER, JobClient, Reply
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.backend import pending_plans
from saltext_estate.infralib.engine.reports import StepResult
from saltext_estate.infralib.provider import InfralibProvider
from saltext_estate.infralib.stage import minion as stage_job
from tests.contract.contract import actions_by_address, comments
from tests.contract.local_estate import LocalEstate

ACCOUNTS = {"dev": {"config": "salt://clouds/dev.yaml?saltenv=lab"}, "prod": {"config": "salt://prod.yaml"}}
PILLAR = {"infralib": {"region": "eu-north-1", "accounts": ACCOUNTS}}
# Stands in for the scheduler of a running minion.
SCHEDULE_MODULE = """
__func_alias__ = {"list_": "list"}

def list_(**kwargs):
    return {"infralib-dev-update": {}, "infralib-prod-update": {}}

def delete(name, **kwargs):
    return {"result": True, "comment": f"{name} would be deleted", "changes": {name: "removed"}}
"""


@pytest.mark.parametrize(
    ("scope", "folders"),
    [
        ("dev", ["salt://clouds/config/?saltenv=lab", "salt://clouds/ca-certificates/?saltenv=lab"]),
        ("prod", ["salt://config/", "salt://ca-certificates/"]),
    ],
)
def test_a_plan_pins_only_its_account_with_the_folders_beside_its_config(scope, folders):
    provider = InfralibProvider()
    pinned = provider.pillar_of(PILLAR, [scope])
    assert pinned == {"infralib": {"region": "eu-north-1", "accounts": {scope: ACCOUNTS[scope]}}}
    assert list(provider.unnamed_files(pinned)) == folders


def test_a_silent_minion_is_waited_for_once_and_fails_each_of_its_accounts(monkeypatch):
    called_minions = []

    def run(self, minions, *args, **kwargs):
        called_minions.extend(minions)
        return dict.fromkeys(minions, Reply({}, NO_ANSWER))

    monkeypatch.setattr(JobClient, "run", run)
    stage = Stage("infralib", "infralib", ["host"], scopes={"host": ["dev", "prod"]})
    results = StageRun(
        stage, SimpleNamespace(opts={}, pillars={"host": PILLAR}, pillarenv=None), dry_run=True
    ).execute()
    assert called_minions == ["host"]
    assert [result.comment for result in results["host"].values()] == [NO_ANSWER, NO_ANSWER]


@pytest.mark.parametrize(("command", "name"), [("run", "1a2b"), ("update", "dev: apps")])
def test_only_the_plan_that_is_shown_is_offered_for_approval(monkeypatch, command, name):
    plans = {"1a2b": SimpleNamespace(step="apps", command=command)}
    monkeypatch.setattr(pending_plans, "list_awaiting_approval", lambda cloud: plans)
    step = StepResult("would change", needs="approve: never")
    engine = SimpleNamespace(results={"apps": step}, account=SimpleNamespace(cloud=None))
    waiting_id = stage_job._find_waiting_plans(engine).get("apps")
    result = stage_job._convert_step(Account(PILLAR, "dev", {}, {}), "apps", step, True, waiting_id)
    assert (result.status, list(result.approvals)) == ("ok", [name])


def test_only_the_selected_accounts_schedule_is_set(monkeypatch, tmp_path):
    estate = LocalEstate(tmp_path, monkeypatch)
    (tmp_path / "modules").mkdir()
    (tmp_path / "modules/schedule.py").write_text(SCHEDULE_MODULE)
    monkeypatch.setattr(stage_job, "_run_steps", lambda *_: Result())
    (tmp_path / "dev.yaml").write_text("prefix: dev")
    accounts = {name: {"config": str(tmp_path / f"{name}.yaml")} for name in ("dev", "prod")}
    estate.add_minion("infra", {"infralib": {"accounts": accounts}}, module_dirs=[str(tmp_path / "modules")])
    plan = estate.run("estate.plan", target="infralib:dev")
    assert actions_by_address(plan) == {"infralib:dev:schedule:infralib-dev-update": "delete"}, comments(plan)
    assert estate.run("estate.plan", target="infralib:prod").status == "failed"  # its config is missing
