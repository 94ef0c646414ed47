import pytest

from saltext_estate.infralib.clouds.pipelines import GitLogin
from saltext_estate.infralib.executors.base import Counts
from saltext_estate.infralib.executors.plan_log import Log


@pytest.mark.parametrize(
    ("text", "counts", "is_due"),
    [
        ("\x1b[1mPlan:\x1b[0m 1 to import, 2 to add, 3 to change, 4 to destroy.\n", Counts(2, 3, 4, 1), True),
        ("Plan: 0 to add, 0 to change, 0 to destroy.", Counts(), True),
        ("Plan: 0 to add, 0 to change, 0 to destroy, 1 to forget.", Counts(destroy=1), True),
        ("No changes. Your infrastructure matches the configuration.", Counts(), False),
        ("No changes. No objects need to be destroyed.", Counts(), False),
        ("You can apply this plan to save these new output values to the state", Counts(), True),
        ("ArgoCD Applications: 0 to add, 0 to change, 0 to destroy.", Counts(), False),
        ("ArgoCD Applications: 2 has changed objects, 1 has RequiredPruning objects", Counts(0, 2, 1), True),
        (
            "Plan: 0 to add, 0 to change, 1 to destroy.\nNo changes. Your infrastructure",
            Counts(destroy=1),
            True,
        ),
        ("      Plan: 1 to add, 0 to change, 0 to destroy.", None, False),
        ("Plan: 1 to add, 1 to melt.", None, False),
        ("Initializing...", None, False),
    ],
)
def test_a_plan_is_read_from_its_log(text, counts, is_due):
    (log := Log()).read(text)
    assert (log.counts, bool(log.changes)) == (counts, is_due)


def test_each_resource_that_goes_is_named():
    log = Log()
    log.read(
        "  # a.b is tainted, so must be replaced\n"
        " # a.c will no longer be managed by Terraform, but will not be destroyed\n"
        "  # a.d will be removed from the OpenTofu state but will not be destroyed\n"
    )
    words = {address: sides["new"] for address, sides in log.changes.items()}
    assert words == {"a.b": "replaced", "a.c": "forgotten", "a.d": "forgotten"}


@pytest.mark.parametrize(
    ("action", "totals"),
    [
        ("will no longer be managed by Terraform, but will not be destroyed", "1 to destroy"),
        ("will be removed from the OpenTofu state but will not be destroyed", "1 to destroy, 2 to forget"),
    ],
)
def test_a_forgotten_resource_counts_as_removed_once(action, totals):
    lines = [f" # a.b {action}", f" # a.c {action}", "  # a.d will be destroyed"]
    log = Log()
    for line in [*lines, f"Plan: 0 to add, 0 to change, {totals}."] * 2:
        log.read(line)
    assert log.counts == Counts(destroy=3)


def test_a_login_has_the_agents_hash():
    assert GitLogin("foobar", "", "").url_hash == "bf9cf968"
