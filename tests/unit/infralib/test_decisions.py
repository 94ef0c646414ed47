"""The pure decisions: approval rules, reading a JSON plan, choosing releases, and ordering steps."""

import threading
from types import SimpleNamespace

import pytest

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.plan.changes import KNOWN_AFTER_APPLY
from saltext_estate.infralib.config import versions
from saltext_estate.infralib.config.schema import Config, Step
from saltext_estate.infralib.engine import approval_rules, scheduler
from saltext_estate.infralib.engine.scheduler import Dependencies
from saltext_estate.infralib.executors import plan_json
from saltext_estate.infralib.executors.base import ChangeCounts, JobSecrets
from saltext_estate.infralib.sources.catalog import Catalog

PLANS = (
    ChangeCounts(),
    ChangeCounts(add=1),
    ChangeCounts(change=1),
    ChangeCounts(destroy=1),
    ChangeCounts(imports=1),
)
EXTERNAL = [{"name": "x", "source": "git::https://git.example.org/x.git//a/b", "version": "main"}]


# A letter for each of PLANS: auto or manual.
@pytest.mark.parametrize(
    ("keys", "command", "version_change", "row"),
    [
        ({}, "run", (None, "v1.0.0"), "aammm"),
        ({"approve": "always"}, "update", ("v1.0.0", "v1.0.0"), "aammm"),
        ({"approve": "minor"}, "update", ("v1.0.0", "v1.0.1"), "aaamm"),
        ({"approve": "minor"}, "update", ("v1.0.9", "v1.1.0"), "aammm"),
        ({"approve": "minor"}, "update", ("v1.9.0", "v2.0.0"), "aammm"),
        ({"approve": "minor"}, "run", (None, "v2.0.0"), "aaamm"),
        ({"approve": "major"}, "update", ("v1.0.0", "v1.1.0"), "aaamm"),
        ({"approve": "major"}, "update", ("v1.9.0", "v2.0.0"), "aammm"),
        ({"approve": "never"}, "update", ("v1.9.0", "v2.0.0"), "aaamm"),
        ({"approve": "major"}, "run", ("main", "v1.0.0"), "aammm"),
        ({"approve": "force"}, "run", (None, "v1"), "aaaaa"),
        ({"manual_approve_run": "never"}, "run", (None, "v1"), "aaaaa"),
        ({"manual_approve_run": "always"}, "run", (None, "v1"), "ammmm"),
        ({"manual_approve_run": "changes"}, "run", (None, "v1"), "aammm"),
        ({"manual_approve_run": "removes"}, "run", (None, "v1"), "aaamm"),
        ({"manual_approve_run": "never"}, "update", (None, "v1"), "aaamm"),
        ({"manual_approve_update": "never"}, "run", (None, "v1"), "aammm"),
        *(
            ({"approve": word, "modules": EXTERNAL}, "run", (None, "v1"), "aammm")
            for word in ("never", "major", "minor")
        ),
        ({"approve": "force", "modules": EXTERNAL}, "run", (None, "v1"), "aaaaa"),
        ({"manual_approve_run": "never", "modules": EXTERNAL}, "run", (None, "v1"), "aaaaa"),
    ],
)
def test_the_approval_table(keys, command, version_change, row):
    step = Step(name="s", type="terraform", **keys)
    assert (
        "".join(
            "m" if approval_rules.get_approval_reason(step, command, counts, [version_change]) else "a"
            for counts in PLANS
        )
        == row
    )


def test_an_external_modules_type_is_its_last_folder():
    assert Step(name="s", type="terraform", modules=EXTERNAL).modules[0].type == "b"


def resource(*actions, **extra):
    return {"address": "a.b", "change": {"actions": list(actions), **extra.pop("change", {})}, **extra}


@pytest.mark.parametrize(
    ("planned_resource", "counts", "word"),
    [
        (resource("delete", "create"), ChangeCounts(1, 0, 1), "replaced"),
        (resource("forget"), ChangeCounts(destroy=1), "forgotten"),
        (resource("no-op", change={"importing": {"id": "x"}}), ChangeCounts(imports=1), "imported"),
        (resource("no-op", previous_address="a.c"), ChangeCounts(), "moved"),
        (resource("read"), ChangeCounts(), None),
    ],
)
def test_a_plan_is_counted_from_its_json(planned_resource, counts, word):
    plan = plan_json.parse_plan(
        {"format_version": "1.2", "resource_changes": [planned_resource]}, JobSecrets()
    )
    assert (plan.counts, plan.changes.get("a.b", {}).get("new")) == (counts, word)


@pytest.mark.parametrize(
    "content",
    [{}, {"format_version": "2.0"}, {"format_version": "1.2", "resource_changes": [resource("melt")]}],
)
def test_a_plan_that_is_not_understood_is_never_approved(content):
    with pytest.raises(EstateError):
        plan_json.parse_plan(content, JobSecrets())


@pytest.mark.parametrize(
    ("actions", "action"),
    [(["no-op"], "update"), (["update"], "update"), (["delete", "create"], "replace")],
)
def test_an_import_keeps_its_action_and_binds_unmasked_values(actions, action):
    change = {
        "importing": {"id": "x"},
        "before": {"id": "x", "password": "first-secret"},
        "after": {"password": "second-secret", "rules": [{"port": 1}]},
        "after_unknown": {"rules": [{"id": True}]},
    }
    content = {"format_version": "1.2", "resource_changes": [resource(*actions, change=change)]}
    (planned,) = plan_json.parse_plan(content, JobSecrets()).planned_changes
    assert (planned.action, planned.importing, planned.identity) == (action, True, "x")
    assert "-secret" not in str(planned)
    if actions != ["no-op"]:
        assert (planned.desired["password"], planned.desired["rules"]) == ("second-secret", KNOWN_AFTER_APPLY)


def test_a_plan_shows_nothing_sensitive():
    change = {
        "before": {"key": {"a": "first-secret"}, "echo": "first-secret", "size": 1, "id": "x"},
        "after": {"key": {"b": "second-secret"}, "echo": "other", "size": 2},
        "before_sensitive": {"key": True},
        "after_unknown": {"id": True},
    }
    plan = plan_json.parse_plan(
        {"format_version": "1.2", "resource_changes": [resource("update", change=change)]}, JobSecrets()
    )
    assert "secret" not in str(plan.changes)
    assert plan.changes["a.b"]["size"] == {"old": 1, "new": 2}
    assert plan.changes["a.b"]["id"] == {"old": "x", "new": KNOWN_AFTER_APPLY}


def test_a_map_that_is_not_known_yet_is_not_shown_as_emptied():
    change = {
        "before": {"map": {"a": 1}, "list": None},
        "after": {"list": [1]},
        "after_unknown": {"map": True},
    }
    plan = plan_json.parse_plan(
        {"format_version": "1.2", "resource_changes": [resource("update", change=change)]}, JobSecrets()
    )
    assert {path: sides["new"] for path, sides in plan.changes["a.b"].items()} == {
        "map": KNOWN_AFTER_APPLY,
        "list[0]": 1,
    }


class FakeRepository:
    """A source in which every module exists, but ``late`` only from v1.2."""

    def __init__(self, source, tags):
        self.source = source
        self.releases = [versions.parse(tag) for tag in tags.split()]

    def has_folder(self, ref, folder):
        return not folder.endswith("late") or ref >= "v1.2"


def versions_by_pass(modules, applied=(), sources=({},), tags=("v1.0 v1.1 v1.2 v1.3",)):
    """Each module's version in each pass."""
    module_configs = [
        {"name": name, "source": f"x/{name}", "version": version} for name, version in modules.items()
    ]
    config = Config(
        sources=[
            {"url": f"https://git.example.org/{index}", **options} for index, options in enumerate(sources)
        ],
        steps=[{"name": "s", "type": "terraform", "modules": module_configs}],
    )
    state_entries = {
        name: {"version": version, "applied_version": version, "source": f"https://git.example.org/{index}"}
        for name, (index, version) in dict(applied).items()
    }
    repositories = [FakeRepository(source, names) for source, names in zip(config.sources, tags, strict=True)]
    catalog = Catalog(
        config, repositories, SimpleNamespace(get_module=lambda _, name: state_entries.get(name, {}))
    )
    step = config.steps[0]
    return {
        module.name: " ".join(
            catalog.get_module_release(step, module, index).version for index in range(catalog.pass_count)
        )
        for module in step.modules
    }


def test_a_first_run_takes_the_newest_release():
    assert versions_by_pass({"a": None}) == {"a": "v1.3"}


def test_modules_are_updated_together_up_to_their_highest_versions():
    applied = {"a": (0, "v1.0"), "pinned": (0, "v1.0"), "ahead": (0, "v1.2")}
    assert versions_by_pass(
        {"a": None, "pinned": "1.1.0", "ahead": None, "new": None, "late": None}, applied
    ) == {
        "a": "v1.0 v1.1 v1.2 v1.3",
        "pinned": "v1.0 v1.1 v1.1 v1.1",
        "ahead": "v1.2 v1.2 v1.2 v1.3",
        "new": "v1.0 v1.1 v1.2 v1.3",
        "late": "v1.2 v1.2 v1.2 v1.3",
    }


def test_a_module_above_a_lowered_source_version_stays():
    result = versions_by_pass(
        {"a": None, "b": "stable"}, {"a": (0, "v1.2"), "b": (0, "v1.2")}, [{"version": "v1.1"}]
    )
    assert result == {"a": "v1.2 v1.2 v1.2", "b": "v1.2 v1.2 v1.3"}


def test_a_source_with_one_release_waits_for_a_longer_one():
    sources = [{"include": ["x/b"]}, {}]
    tags = ["v7", "v1.0 v1.1 v1.2"]
    assert versions_by_pass({"a": None, "b": None}, {"a": (1, "v1.0"), "b": (0, "v7")}, sources, tags) == {
        "a": "v1.0 v1.1 v1.2",
        "b": "v7 v7 v7",
    }


def test_exclude_and_force_version():
    sources = [{"exclude": ["x/b"]}, {"force_version": True, "version": "main"}]
    assert versions_by_pass({"a": None, "b": "v9"}, (), sources, ["v1", ""]) == {"a": "v1", "b": "main"}


@pytest.mark.parametrize(
    ("pin", "message"), [("v1.0", "cannot be downgraded"), ("v1.7", "has no release v1.7")]
)
def test_a_bad_pin_is_refused(pin, message):
    with pytest.raises(InputError, match=f"step s, module a: .*{message}"):
        versions_by_pass({"a": pin}, {"a": (0, "v1.1")})


def test_a_source_version_that_is_no_release_is_refused():
    with pytest.raises(InputError, match="has no release v9"):
        versions_by_pass({"a": "stable"}, (), [{"version": "v9"}])


def test_steps_wait_as_in_the_configs_order():
    dependencies = {
        "a": Dependencies({"c"}),
        "b": Dependencies(set()),
        "c": Dependencies(set()),
        "d": Dependencies({"b"}),
        "e": Dependencies(set(), True),
    }
    assert scheduler.find_prerequisites(dependencies) == {
        "a": set(),
        "b": set(),
        "c": {"a"},
        "d": {"b"},
        "e": set("abcd"),
    }


def test_independent_steps_run_at_once_and_a_failure_starts_no_more():
    barrier = threading.Barrier(2)
    started = []
    prerequisites = {"a": set(), "b": set(), "c": set(), "d": {"a"}}
    unstarted = scheduler.run_steps(
        prerequisites, 2, lambda name: barrier.wait(10), started.append, lambda name, result: None
    )
    assert (started, unstarted) == (["a", "b"], {"c": set(), "d": {"a"}})
