"""Implements ``backend``, ``reject``, ``unlock`` and ``pull``, which need neither git nor Terraform."""

from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.errors import InputError
from saltext_estate.infralib.backend import mirror, pending_plans
from saltext_estate.infralib.backend.agent_state import AgentState
from saltext_estate.infralib.backend.pending_plans import DecidedBy
from saltext_estate.infralib.clouds.resource_changes import CloudResource
from saltext_estate.infralib.engine.reports import build_report

from .account import Account


def ensure_backend(account: Account, dry_run: bool) -> dict[str, Any]:
    """Ensure the bucket, on AWS the lock table, and what the cloud's pipelines share if they are used."""
    # The config is loaded first, so that a bad one, or a mistyped prefix that has none, creates no bucket.
    prefix = account.definition.prefix
    recorder = account.new_recorder(dry_run)
    account.cloud.ensure_storage(recorder)
    if account.runs_in_cloud:
        account.cloud.pipelines.ensure_shared_resources(recorder)
    return build_report({}, recorder.changes, dry_run, f"The bucket of {prefix} is {account.cloud.bucket}.")


def reject_plan(account: Account, plan_id: str, decided_by: DecidedBy, dry_run: bool) -> dict[str, Any]:
    """Drop a plan that waits for approval, and record who rejected it."""
    cloud = account.cloud
    if pending_plans.get_awaiting_approval(cloud, plan_id).get_phase(cloud) in ("applying", "applied"):
        raise InputError(
            f"{plan_id} has been approved in the cloud's console. Use infralib.run to record that."
        )

    def reject() -> None:
        with account.hold_lock("reject"):
            plan = pending_plans.get_awaiting_approval(cloud, plan_id)
            pending_plans.record_decision(cloud, plan, "rejected", decided_by)
            pending_plans.drop_plans(cloud, lambda stored: stored.id == plan_id)

    recorder = account.new_recorder(dry_run)
    CloudResource(recorder, "plan", plan_id).update(reject, "pending", "rejected")
    return build_report(
        {}, recorder.changes, dry_run, f"{plan_id} {'would be' if dry_run else 'is'} rejected"
    )


def unlock_state(account: Account, step_name: str, dry_run: bool) -> dict[str, Any]:
    """Remove Terraform's lock on a step's state. The account is locked, so no live run can be its holder."""
    if step_name not in AgentState(account.cloud, dry_run=True).step_names:
        account.definition.select_steps([step_name])  # raises if the config has no such step either
    recorder = account.new_recorder(dry_run)
    with nullcontext() if dry_run else account.hold_lock("unlock"):
        account.cloud.unlock_state(f"{account.prefix}-{step_name}", recorder)
    lock_status = "locked" if recorder.changes else "not locked"
    return build_report({}, recorder.changes, dry_run, f"the state of {step_name} was {lock_status}")


def pull_config(account: Account, folder: str, force: Any, dry_run: bool) -> dict[str, Any]:
    """Write the bucket's config and its files into a folder on the minion."""
    if not str(folder).startswith("/"):
        raise InputError("folder: need an absolute path on the minion.")
    recorder = account.new_recorder(dry_run)
    mirror.pull_config(
        account.cloud,
        Path(folder),
        validation.parse_argument("force", validation.parse_flag, force),
        recorder,
    )
    return build_report(
        {}, recorder.changes, dry_run, f"{format_count(len(recorder.changes), 'file')} for {folder}"
    )
