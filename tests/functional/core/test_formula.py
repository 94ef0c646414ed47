"""``FormulaRun`` on Salt's own states, through the real loader and state engine."""

import json

import pytest

from estate_lab.site import write_yaml
from saltext_estate.core.errors import EstateError, TransientError
from saltext_estate.core.plan import context, enforcement
from saltext_estate.core.plan.changes import to_salt_changes
from saltext_estate.core.plan.recorder import run_unit
from saltext_estate.core.providers.formula import FormulaRun
from tests.contract.local_estate import LocalEstate


@pytest.fixture(scope="module")
def minion(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        estate = LocalEstate(tmp_path_factory.mktemp("formula"), monkeypatch)
    return estate.files, estate.add_minion("web", {})


class Formula:
    """The SLS ``demo``, with the files that it can use as sources."""

    def __init__(self, files, functions):
        self.files = files
        self.functions = functions

    def declare(self, states):
        write_yaml(self.files / "demo.sls", states)

    def run(self, dry_run, plan=None):
        """Run it as a stage's job does, within the result ``plan`` if there is one."""
        with context.activate(context.PlanContext(b"key", plan and allowed_by(plan))):
            return run_unit(lambda dry: FormulaRun(self.functions, "demo", "web", "demo").run(dry), dry_run)


@pytest.fixture
def formula(minion):
    return Formula(*minion)


def allowed_by(plan):
    return context.Allowed(
        frozenset(mark for change in plan.changes for mark in change.fingerprints.values())
    )


def summarise(changes):
    return [(change.action.value, str(change.address), change.fingerprints) for change in changes]


def test_an_apply_makes_the_changes_of_its_dry_run_and_no_other(formula, tmp_path):
    motd, first, second = (tmp_path / name for name in ("motd", "first", "second"))
    (formula.files / "motd").write_text("planned")
    first.touch()
    formula.declare(
        {
            "demo-motd": {"file.managed": [{"name": str(motd)}, {"source": "salt://motd"}]},
            "demo-old": {"file.absent": [{"names": [str(first), str(second)]}]},
        }
    )
    plan = formula.run(dry_run=True)
    assert [entry[:2] for entry in summarise(plan.changes)] == [
        ("update", "demo:web:file:demo-motd"),
        ("delete", "demo:web:file:demo-old"),
    ]

    second.touch()
    (formula.files / "motd").write_text("edited since")
    refused = formula.run(dry_run=False, plan=plan)
    assert (refused.status, refused.changes, motd.exists(), first.exists()) == ("failed", [], False, True)
    assert set(to_salt_changes(refused.unplanned)["old"]) == {f"{second}: removed"}
    assert "update demo:web:file:demo-motd" in refused.comment

    second.unlink()
    (formula.files / "motd").write_text("planned")
    applied = formula.run(dry_run=False, plan=plan)
    assert (applied.status, summarise(applied.changes)) == ("ok", summarise(plan.changes))
    assert (motd.read_text(), first.exists()) == ("planned", False)


def test_arguments_and_a_folders_files_are_bound_and_no_fingerprint_has_them(formula, tmp_path):
    (formula.files / "tree").mkdir()
    (formula.files / "tree/leaf").write_text("planned")
    states = {
        "demo-tree": {"file.recurse": [{"name": str(tmp_path / "tree")}, {"source": "salt://tree"}]},
        "demo-token": {"test.succeed_with_changes": [{"token": "s3cret"}]},
    }
    formula.declare(states)
    plan = formula.run(dry_run=True)
    assert "s3cret" not in json.dumps(plan.to_wire())
    (formula.files / "tree/leaf").write_text("edited since")
    formula.declare(states | {"demo-token": {"test.succeed_with_changes": [{"token": "another"}]}})
    unplanned = enforcement.find_unplanned(formula.run(dry_run=True).changes, allowed_by(plan))
    assert {change.address.name for change in unplanned} == {"demo-tree", "demo-token"}


def test_a_failure_hides_those_that_it_caused_and_states_that_share_an_id_both_show(formula, tmp_path):
    formula.declare(
        {
            "demo-both": {"test.succeed_with_changes": [], "file.directory": [{"name": str(tmp_path / "d")}]},
            "demo-cause": {"test.fail_without_changes": [{"comment": "The cause."}]},
            "demo-effect": {"test.nop": [{"require": ["demo-cause"]}]},
        }
    )
    result = formula.run(dry_run=False)
    assert (result.status, result.comment) == ("failed", "The cause.")
    assert [change.path[0].partition(" (")[1] for change in result.changes] == ["", " ("]


def test_an_sls_that_does_not_render_fails_with_salts_message(formula):
    (formula.files / "demo.sls").write_text("{{ missing.name }}")
    result = formula.run(dry_run=False)
    assert (result.status, "'missing' is undefined" in result.comment) == ("failed", True)


def fake_run(returns, chunks=()):
    """Return a run for states that need a real host."""
    functions = {
        "state.sls": lambda *args, **kwargs: returns,
        "state.show_low_sls": lambda *args, **kwargs: list(chunks),
        "schedule.list": lambda **kwargs: {"old": {}},
        "state.running": lambda: ["state.apply is running"],
    }
    return FormulaRun(functions, "demo", "web", "demo")


@pytest.mark.parametrize(
    ("function", "own_requisites", "other_requisites", "is_disruptive"),
    [
        ("running", {"require": ["conf"]}, {}, False),
        ("running", {"watch": ["conf"]}, {}, True),
        ("running", {}, {"watch_in": [{"service": "web"}]}, True),
        ("dead", {}, {}, True),
    ],
)
def test_a_stop_or_a_possible_restart_is_disruptive(
    function, own_requisites, other_requisites, is_disruptive
):
    state = {"__run_num__": 0, "result": None, "changes": {}, "comment": "It would."}
    chunks = [
        {"state": "service", "__id__": "web", "name": "nginx", **own_requisites},
        {"state": "file", "__id__": "conf", "name": "/conf", **other_requisites},
    ]
    with context.activate(context.PlanContext(b"key")):
        (returned,) = fake_run({f"service_|-web_|-nginx_|-{function}": state}, chunks).run_states(
            dry_run=True
        )
    assert [change.disruptive for change in returned.result.changes] == [is_disruptive]


@pytest.mark.parametrize(
    ("name", "function", "actions"),
    [
        ("old", "absent", ["delete"]),
        ("new", "absent", []),
        ("old", "present", []),
        ("new", "present", ["update"]),
    ],
)
def test_a_schedules_change_shows_although_salts_dry_run_reports_none(name, function, actions):
    state = {"__run_num__": 0, "result": True, "changes": {}, "comment": "A comment."}
    (returned,) = fake_run({f"schedule_|-job_|-{name}_|-{function}": state}).run_states(dry_run=True)
    assert [change.action.value for change in returned.result.changes] == actions


def test_an_excluded_state_does_not_run(formula):
    formula.declare({"kept": {"test.nop": []}, "left-out": {"test.nop": []}})
    run = FormulaRun(formula.functions, "demo", "web", "demo", exclude_ids=["left-out", "missing"])
    assert [state.id for state in run.run_states(dry_run=True)] == ["kept"]


def test_a_branch_leaves_no_states_for_a_cached_highstate(formula):
    formula.declare({"of-the-branch": {"test.nop": []}})
    with context.activate(context.PlanContext(b"key", pillarenv="change")):
        FormulaRun(formula.functions, "demo", "web", "demo").run_states(dry_run=True)
    assert "of-the-branch" not in str(formula.functions["state.highstate"](cache=True, test=True))


def test_another_state_run_and_a_return_without_states_are_errors():
    run = fake_run({"ret": {"unheard": "of"}})
    with pytest.raises(TransientError, match="apply is running"):
        run.require_no_state_run()
    with pytest.raises(EstateError, match="unheard"):
        run.run_states(dry_run=True)
