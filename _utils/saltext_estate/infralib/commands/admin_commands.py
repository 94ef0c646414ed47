"""Implements ``backend``, ``reject``, ``unlock`` and ``pull``, which need neither git nor Terraform."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.backend import mirror, pending_plans
from saltext_estate.infralib.backend.account_record import AccountRecord
from saltext_estate.infralib.backend.agent_state import AgentState
from saltext_estate.infralib.backend.pending_plans import DecidedBy
from saltext_estate.infralib.clouds.resource_changes import CloudResource
from saltext_estate.infralib.engine.reports import build_report


def ensure_backend(account: Account, dry_run: bool) -> dict[str, Any]:
    """Ensure the bucket, on AWS the lock table, and what the cloud's pipelines share if they are used."""
    # The config is loaded first, so that a bad one, or a mistyped prefix that has none, creates no bucket.
    prefix = account.definition.prefix
    recorder = account.new_recorder(dry_run)
    account.ensure_backend(recorder)
    return build_report({}, recorder.changes, dry_run, f"The bucket of {prefix} is {account.cloud.bucket}.")


def _restore_applications(account: Account, step_name: str, recorder: Recorder) -> None:
    """Put back the former spec of each of a step's Applications that has a new one, and was not synced."""
    # Imported here because the Kubernetes client is slow to load.
    from saltext_estate.infralib.executors.argocd import connection, objects
    from saltext_estate.infralib.executors.argocd.apps import former_spec

    references = AccountRecord(account.cloud, dry_run=True).list_objects(step_name)
    applications = {name: item for name, item in references.items() if item.object_kind == "Application"}
    for cluster_name in {reference.cluster for reference in applications.values()}:
        with connection.connect(
            account.settings, account.cloud, account.folder, cluster_name, account.redactor
        ) as cluster:
            for name, reference in applications.items():
                live_app = objects.find(cluster, reference) if reference.cluster == cluster_name else None
                if live_app and former_spec.is_saved(live_app):
                    restore = partial(cluster.call, partial(former_spec.restore, live_app))
                    CloudResource(recorder, "step", name, name).update(
                        restore, "new spec", "as before the plan"
                    )


def reject_plan(account: Account, plan_id: str, decided_by: DecidedBy, dry_run: bool) -> dict[str, Any]:
    """Drop a plan that waits for approval, record who rejected it, and take its specs out of the cluster."""
    cloud = account.cloud
    if pending_plans.get_awaiting_approval(cloud, plan_id).get_phase(cloud) in ("applying", "applied"):
        raise InputError(
            f"{plan_id} has been approved in the cloud's console. Use infralib.run to record that."
        )

    def reject() -> None:
        pending_plans.record_decision(cloud, plan, "rejected", decided_by)
        pending_plans.drop_plans(cloud, lambda stored: stored.id == plan_id)

    recorder = account.new_recorder(dry_run)
    summary = f"{plan_id} {'would be' if dry_run else 'is'} rejected"
    with nullcontext() if dry_run else account.hold_lock("reject"):
        plan = pending_plans.get_awaiting_approval(cloud, plan_id)
        CloudResource(recorder, "plan", plan_id).update(reject, "pending", "rejected")
        try:
            if plan.is_apps and not plan.execution:
                _restore_applications(account, plan.step, recorder)
        except EstateError as error:
            raise EstateError(
                f"{summary}, but a new spec may still be in the cluster. "
                f"Run again, and reject that plan. {error}"
            ) from error
    return build_report({}, recorder.changes, dry_run, summary)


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
