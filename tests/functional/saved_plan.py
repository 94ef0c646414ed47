"""Runs a state as a plan does, and then as the apply of that plan does, without a master."""

from saltext_estate.core.plan import context
from saltext_estate.core.plan.context import PlanContext
from saltext_estate.core.plan.result import Result
from saltext_estate.estate.plan.saved_plan import PlannedScope

KEY = b"the minion's key"


def plan_and_apply(run_state):
    """Call ``run_state(test=...)`` for both, and return the plan. All that needs no consent must be made."""
    with context.activate(PlanContext(KEY, lists_removals=True)):
        plan = run_state(test=True)
    assert plan.result is not False, plan.comment
    plan.typed = Result.from_wire(plan.estate_result)
    with context.activate(PlanContext(KEY, PlannedScope.from_result("", "", "", "", plan.typed).allowed)):
        applied = run_state(test=False)
    assert applied.result is True, applied.comment
    made_changes = Result.from_wire(applied.estate_result).changes
    assert made_changes == [change for change in plan.typed.changes if not change.needs_consent]
    return plan
