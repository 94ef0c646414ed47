"""Implements ``bootstrap``, ``service_account`` and ``delete``, which manage Infralib's own resources."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.errors import InputError
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.backend import mirror, pending_plans, tfstate
from saltext_estate.infralib.backend.account_record import AccountRecord
from saltext_estate.infralib.clouds.pipelines import IdentityOptions
from saltext_estate.infralib.engine.removal import retained
from saltext_estate.infralib.engine.reports import build_report


def bootstrap(account: Account, dry_run: bool) -> dict[str, Any]:
    """Ensure the backend, the stored config, and any pipeline resources and agent jobs that are asked for."""
    definition = account.definition
    cloud = account.cloud
    wants_agent_jobs = account.settings.agent_jobs
    recorder = account.new_recorder(dry_run)
    cloud.ensure_prerequisites(recorder)
    cloud.ensure_storage(recorder)
    account.encrypt_new_secrets()
    with nullcontext() if dry_run else account.hold_lock("bootstrap"):
        record = AccountRecord(cloud, dry_run)
        retained.track(account, record)
        record.save()
        if wants_agent_jobs or account.runs_in_cloud:
            cloud.pipelines.ensure_shared_resources(recorder)
        mirror.upload_config(cloud, definition, recorder)
    if wants_agent_jobs:
        cloud.pipelines.ensure_agent_jobs(definition.config.agent_version or "latest", recorder)
    else:
        schedule = cloud.pipelines.find_agent_schedule()
        if schedule:
            recorder.warnings.append(
                f"The schedule {schedule} starts the agent, which takes no lock. Turn it off."
            )
    location = "in the cloud" if account.runs_in_cloud else "on this minion"
    return build_report({}, recorder.changes, dry_run, f"the steps of {account.prefix} will run {location}")


def parse_identity_options(trust_role: Any, rotate_credentials: Any, remove_user: Any) -> IdentityOptions:
    """Return the options of ``service_account`` from its arguments, as Salt has parsed them."""
    parse = validation.parse_argument
    options = IdentityOptions(
        None if trust_role is None else parse("trust_role", validation.parse_text, trust_role),
        parse("rotate_credentials", validation.parse_flag, rotate_credentials),
        parse("remove_user", validation.parse_flag, remove_user),
    )
    if options.remove_user and not options.trust_role:
        raise InputError("remove_user: this needs trust_role, or nobody could use the identity.")
    return options


def ensure_service_account(account: Account, options: IdentityOptions, dry_run: bool) -> dict[str, Any]:
    """Ensure the CI/CD identity, and report where its key is stored, or who may use it."""
    recorder = account.new_recorder(dry_run)
    account.encrypt_new_secrets()
    usage = account.cloud.pipelines.ensure_service_account(options, recorder)
    return build_report({}, recorder.changes, dry_run, usage)


def delete(
    account: Account,
    confirm: str | None,
    delete_bucket: bool,
    delete_service_account: bool,
    force: bool,
    dry_run: bool,
) -> dict[str, Any]:
    """Delete the prefix's pipelines, roles and logs, and if asked its bucket and its CI/CD identity."""
    account.require_confirmation(confirm, dry_run, "delete the pipelines and roles")
    cloud = account.cloud
    recorder = account.new_recorder(dry_run)
    has_bucket = bool(cloud.list_objects(""))
    with account.hold_lock("delete") if has_bucket and not dry_run else nullcontext():
        plans = pending_plans.list_plans(cloud).values()
        applying_steps = [plan.step for plan in plans if plan.get_phase(cloud) in ("approved", "applying")]
        if applying_steps and not force:
            raise InputError(
                f"{format_names(applying_steps)} is being applied. Use infralib.run to finish that first."
            )
        steps_with_resources = tfstate.list_steps_with_resources(cloud, account.prefix)
        if steps_with_resources and not force:
            raise InputError(
                f"The state of {format_names(steps_with_resources)} still holds resources. "
                "Use infralib.destroy first, or pass force=True to leave them unmanaged."
            )
        errors = cloud.pipelines.remove_resources(delete_service_account, recorder)
    if delete_bucket and errors:
        errors.append(f"The bucket {cloud.bucket} was kept, because of the errors above.")
    elif delete_bucket:
        errors = cloud.pipelines.remove_bucket(recorder)
    note = f"{format_count(len(recorder.changes), 'resource')} {'would be deleted' if dry_run else 'deleted'}"
    report = build_report({}, recorder.changes, dry_run, "\n".join([note, *errors]))
    return report | {"result": False, "status": "failed"} if errors else report
