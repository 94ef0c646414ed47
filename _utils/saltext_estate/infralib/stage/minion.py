"""A minion's side of an ``estate`` stage: runs one account and sets its schedule, with a typed result."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

from saltext_estate.core.errors import EstateError, describe_os_error
from saltext_estate.core.plan.changes import Change
from saltext_estate.core.plan.recorder import run_unit
from saltext_estate.core.plan.result import Result
from saltext_estate.core.providers.formula import FormulaRun
from saltext_estate.core.providers.minion import Minion
from saltext_estate.core.redaction import Redactor
from saltext_estate.infralib import layout, pillar, salt_calls
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.backend import pending_plans
from saltext_estate.infralib.commands import update_schedule
from saltext_estate.infralib.engine import step_recorder
from saltext_estate.infralib.engine.plan_apply import Engine
from saltext_estate.infralib.engine.reports import StepResult
from saltext_estate.infralib.provider import SCHEDULE_SLS


def _open_account(minion: Minion, name: str | None) -> Account:
    return Account(minion.pillar, name, minion.opts, minion.functions, minion.opts.get("saltenv") or "base")


def run_account(minion: Minion, name: str | None, dry_run: bool, event_tag: str | None) -> Result:
    """Do an ``infralib.run`` of one account, and unless that fails, set its update schedule."""
    account = _open_account(minion, name)
    result = _mask(_run_steps(account, dry_run, event_tag), account.redactor)
    if name:
        result = result.under(name)
    if result.status == "failed":
        return result
    return Result.combine([result, _set_schedule(minion, account, dry_run)])


def forget_in_account(minion: Minion, scope: str, patterns: Collection[str], dry_run: bool) -> Result:
    """Take what the patterns match off the record in an account's bucket."""
    account = _open_account(minion, scope if scope in pillar.list_accounts(minion.pillar) else None)

    def forget() -> Result:
        changes = Engine(account, dry_run=True).forget(patterns)
        if changes and not dry_run:  # only then is there sure to be a bucket, which has the lock
            changes = Engine(account, dry_run=False).forget(patterns)
        return Result(changes=changes)

    try:
        return _mask(forget(), account.redactor)
    except EstateError as error:
        account.log_masked_failure(error)
        return _mask(error.to_result(), account.redactor)


def _set_schedule(minion: Minion, account: Account, dry_run: bool) -> Result:
    if update_schedule.is_unscheduled(account):  # a state run takes about a second, even with nothing to do
        return Result()
    other_ids = [
        layout.schedule_name(name) for name in pillar.list_accounts(minion.pillar) if name != account.name
    ]
    formula = FormulaRun(minion.functions, pillar.KEY, account.scope, SCHEDULE_SLS, exclude_ids=other_ids)
    return run_unit(formula.run, dry_run)


def _run_steps(account: Account, dry_run: bool, event_tag: str | None) -> Result:
    """Return the unmasked result for the backend and the steps. After an error, it has what was done."""
    engine = None
    results = []
    try:
        engine = Engine(account, dry_run, salt_calls.make_progress_callback(account, event_tag))
        engine.converge("run", ())
        waiting_ids = _find_waiting_plans(engine)
    except (EstateError, OSError) as error:
        account.log_masked_failure(error)
        results.append(
            error.to_result() if isinstance(error, EstateError) else Result.failure(describe_os_error(error))
        )
        waiting_ids = {}
    if engine:
        results.append(Result(changes=engine.backend_recorder.changes).under("backend"))
        results += [
            _convert_step(account, step.name, engine.results[step.name], dry_run, waiting_ids.get(step.name))
            for step in account.definition.config.steps
            if step.name in engine.results
        ]
        results.append(engine.removal_result)
    return Result.combine([Result(warnings=account.warnings), *results])


def _find_waiting_plans(engine: Engine) -> dict[str, str]:
    """Return the id of the stored plan of each step. One that ``update`` has left is another plan."""
    if not any(result.needs for result in engine.results.values()):
        return {}
    plans = pending_plans.list_awaiting_approval(engine.account.cloud)
    return {plan.step: plan_id for plan_id, plan in plans.items() if plan.command == "run"}


def _convert_step(
    account: Account, name: str, step: StepResult, dry_run: bool, waiting_id: str | None
) -> Result:
    """Return a step's result in the common form. ``waiting_id`` is that of a plan from an earlier run."""
    result = Result(
        changes=step.resource_changes, unplanned=step.unplanned, input_fingerprints=step.input_fingerprints
    ).under(name)
    message = f"{name}: {step.comment}"
    if step.deferral:
        result.deferred.append(step_recorder.defer_step(account, name, step.deferral))
    if step.status == "failed":
        result.status = "failed"
        result.comment = message
    elif step.approval or step.needs:
        plan_id = step.approval or waiting_id
        advice = pending_plans.advise_approval(plan_id)
        label = f"{account.name}: {name}" if account.name else name
        result.approvals[plan_id or label] = f"{step.comment}\n{advice}"
        result.status = "ok" if dry_run else "pending"
    elif step.comment and not (step.changes or step.deferral):
        result.warnings.append(message)
    return result


def _mask(result: Result, redactor: Redactor) -> Result:
    """Return the result without the account's secrets in any text."""
    mask = redactor.mask_known_secrets

    def mask_change(change: Change) -> Change:
        return dataclasses.replace(
            change, attributes=mask(change.attributes), path=tuple(map(mask, change.path))
        )

    return dataclasses.replace(
        result,
        comment=mask(result.comment),
        changes=list(map(mask_change, result.changes)),
        warnings=mask(result.warnings),
        unplanned=list(map(mask_change, result.unplanned)),
        approvals={name: mask(reason) for name, reason in result.approvals.items()},
    )
