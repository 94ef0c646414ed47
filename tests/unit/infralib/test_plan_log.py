"""Parsing a plan from the log of a cloud pipeline."""

import pytest

from saltext_estate.infralib.clouds.pipelines import GitLogin
from saltext_estate.infralib.executors.base import ChangeCounts
from saltext_estate.infralib.executors.plan_log import PlanLogParser


@pytest.mark.parametrize(
    ("text", "counts", "has_changes"),
    [
        (
            "\x1b[1mPlan:\x1b[0m 1 to import, 2 to add, 3 to change, 4 to destroy.\n",
            ChangeCounts(2, 3, 4, 1),
            True,
        ),
        ("Plan: 0 to add, 0 to change, 0 to destroy.", ChangeCounts(), True),
        ("Plan: 0 to add, 0 to change, 0 to destroy, 1 to forget.", ChangeCounts(destroy=1), True),
        ("No changes. Your infrastructure matches the configuration.", ChangeCounts(), False),
        ("No changes. No objects need to be destroyed.", ChangeCounts(), False),
        ("You can apply this plan to save these new output values to the state", ChangeCounts(), True),
        ("ArgoCD Applications: 0 to add, 0 to change, 0 to destroy.", ChangeCounts(), False),
        (
            "ArgoCD Applications: 2 has changed objects, 1 has RequiredPruning objects",
            ChangeCounts(0, 2, 1),
            True,
        ),
        (
            "Plan: 0 to add, 0 to change, 1 to destroy.\nNo changes. Your infrastructure",
            ChangeCounts(destroy=1),
            True,
        ),
        ("      Plan: 1 to add, 0 to change, 0 to destroy.", None, False),
        ("Plan: 1 to add, 1 to melt.", None, False),
        ("Initializing...", None, False),
    ],
)
def test_a_plan_is_read_from_its_log(text, counts, has_changes):
    parser = PlanLogParser()
    parser.feed(text)
    assert (parser.counts, bool(parser.changes)) == (counts, has_changes)


def test_each_replaced_or_forgotten_resource_is_named():
    parser = PlanLogParser()
    parser.feed(
        "  # a.b is tainted, so must be replaced\n"
        " # a.c will no longer be managed by Terraform, but will not be destroyed\n"
        "  # a.d will be removed from the OpenTofu state but will not be destroyed\n"
    )
    actions = {address: sides["new"] for address, sides in parser.changes.items()}
    assert actions == {"a.b": "replaced", "a.c": "forgotten", "a.d": "forgotten"}


@pytest.mark.parametrize(
    ("action", "totals"),
    [
        ("will no longer be managed by Terraform, but will not be destroyed", "1 to destroy"),
        ("will be removed from the OpenTofu state but will not be destroyed", "1 to destroy, 2 to forget"),
    ],
)
def test_a_forgotten_resource_counts_as_removed_once(action, totals):
    lines = [f" # a.b {action}", f" # a.c {action}", "  # a.d will be destroyed"]
    parser = PlanLogParser()
    for line in [*lines, f"Plan: 0 to add, 0 to change, {totals}."] * 2:
        parser.feed(line)
    assert parser.counts == ChangeCounts(destroy=3)


@pytest.mark.parametrize(
    ("text", "deleted"),
    [
        ("ArgoCD Applications: 2 has changed objects, 1 has RequiredPruning objects", ["plan"]),
        (
            "  # a.b (deposed object 1f) will be destroyed\nPlan: 0 to add, 0 to change, 1 to destroy.",
            ["a.b"],
        ),
        ("  # a.b will be created\nPlan: 1 to add, 0 to change, 1 to destroy.", ["plan"]),
        ("  # a.b will be created\nPlan: 1 to add, 0 to change, 0 to destroy.", []),
    ],
)
def test_whatever_the_totals_destroy_is_a_deletion(text, deleted):
    parser = PlanLogParser()
    parser.feed(text)
    assert [planned.name for planned in parser.planned_changes if planned.action.is_destructive] == deleted


def test_a_login_has_the_agents_hash():
    assert GitLogin("foobar", "", "").url_hash == "bf9cf968"
