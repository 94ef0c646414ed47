"""The keys that version 2 of a plan's file has gained are optional."""

import json

from saltext_estate.core.output.results import Report
from saltext_estate.core.plan.result import Result
from saltext_estate.estate.plan import plan_file
from saltext_estate.estate.plan.saved_plan import PlannedScope, SavedPlan
from saltext_estate.estate.targets import Targets


def test_a_plan_from_before_removals_and_branches_opens(tmp_path):
    path = tmp_path / "plan.json"
    scopes = [PlannedScope.from_result("deployd", "deployd", "web", "web", Result())]
    report = Report("ok", "", {}, [])
    plan_file.write(SavedPlan(path, report, "", "", [], Targets.parse(None, None), scopes), b"key")
    document = json.loads(path.read_text())
    for key in ("mac", "nonce", "pillarenv", "commit", "former_scopes"):
        del document[key]
    del document["scopes"][0]["missing_consent"]
    path.write_text(json.dumps({**document, "mac": plan_file._authenticate(b"key", document)}))
    plan = plan_file.read(path, b"key")
    assert (plan.scopes, plan.former_scopes, plan.pillarenv) == (scopes, {}, None)
