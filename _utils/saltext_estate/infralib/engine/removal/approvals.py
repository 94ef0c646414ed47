"""Asks for a person's approval of a removal. Approving one only allows a saved plan's apply to make it."""

from __future__ import annotations

import json
from collections.abc import Sequence

from saltext_estate.core import hashing
from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.plan.changes import Change, to_salt_changes
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.backend import pending_plans
from saltext_estate.infralib.backend.pending_plans import REMOVE, PendingPlan
from saltext_estate.infralib.clouds import Cloud

_FINGERPRINTS_FILE = "fingerprints.json"


def _list_fingerprints(changes: Sequence[Change]) -> list[str]:
    return sorted(fingerprint for change in changes for fingerprint in change.fingerprints.values())


def find_plan(cloud: Cloud, step_name: str, changes: Sequence[Change]) -> PendingPlan | None:
    """Return the stored plan, approved or not, that has all these changes. An apply may have made others."""
    for plan in pending_plans.list_plans(cloud).values():
        if (plan.step, plan.command) == (step_name, REMOVE):
            stored_fingerprints = json.loads(pending_plans.read_plan_files(cloud, plan)[_FINGERPRINTS_FILE])
            if set(_list_fingerprints(changes)) <= set(stored_fingerprints):
                return plan
    return None


def make_plan(account: Account, step_name: str, changes: Sequence[Change]) -> PendingPlan:
    """Return the plan that a person has to approve for these deletions."""
    count = sum(len(change.attributes) for change in changes)
    return PendingPlan(
        step=step_name,
        command=REMOVE,
        versions={},
        applied={},
        config="",
        basis="",
        digest=hashing.sha256_of_json(_list_fingerprints(changes)),
        summary=f"{format_count(count, 'resource')} to destroy",
        reason="the rule for what has left the config",
        changes=account.redactor.mask_known_secrets(to_salt_changes(changes)[step_name]),
        saved=[_FINGERPRINTS_FILE],
    )


def save_plan(cloud: Cloud, plan: PendingPlan, changes: Sequence[Change]) -> None:
    """Store a plan in the place of any earlier removal in its step, approved or not."""
    pending_plans.drop_plans(cloud, lambda stored: (stored.step, stored.command) == (plan.step, REMOVE))
    pending_plans.save_plan(
        cloud, plan, {_FINGERPRINTS_FILE: json.dumps(_list_fingerprints(changes)).encode()}
    )
