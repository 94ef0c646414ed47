"""The master's side of an ``estate`` stage: one job for each account."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack

from saltext_estate.core.output import progress
from saltext_estate.core.plan.removals import format_forget_command
from saltext_estate.core.plan.result import Result
from saltext_estate.core.providers.base import get_mapping
from saltext_estate.core.providers.stage_run import StageRun
from saltext_estate.core.runtime import rpc, salt_jobs
from saltext_estate.core.waiting import Deadline
from saltext_estate.infralib import layout
from saltext_estate.infralib.provider import RUN_ACCOUNT, InfralibProvider
from saltext_estate.infralib.runner import RUN_TIMEOUT, relay_step_events


def _is_declared(run: StageRun, minion: str, scope: str) -> bool:
    return scope in InfralibProvider().scopes(minion, run.snapshot.pillars.get(minion, {}))


def _group_by_account(run: StageRun) -> dict[str | None, list[str]]:
    """Return the minions that declare each selected account. None stands for an unnamed one."""
    minions_by_account: dict[str | None, list[str]] = {}
    for minion, scopes in run.stage.scopes.items():
        settings = get_mapping(run.snapshot.pillars.get(minion, {}), run.stage.system)
        for scope in scopes:
            if _is_declared(run, minion, scope):
                minions_by_account.setdefault(scope if "accounts" in settings else None, []).append(minion)
    return minions_by_account


def _report_former_accounts(run: StageRun) -> None:
    """Note each account that has left pillar. Its credentials have left with it, so nothing is removed."""
    for minion, scopes in run.stage.scopes.items():
        for scope in scopes:
            if not _is_declared(run, minion, scope):
                schedule = layout.schedule_name(None if scope == minion else scope)
                note = (
                    f"{scope} has left pillar, and is no longer managed. Nothing is removed, nor is any "
                    f"schedule {schedule} on {minion}. "
                    f"End this note with: {format_forget_command(f'{run.stage.system}:{scope}')}"
                )
                run.report({minion: {scope: Result(warnings=[note])}})


def _call(
    run: StageRun, minions: list[str], account: str | None, deadline: Deadline
) -> Mapping[str, rpc.Response]:
    """Run one account on minions. A real run passes on the progress of its steps."""
    arguments = {"account": account, "dry_run": run.dry_run, "progress": None}
    if run.dry_run or not progress.bus_is_up(run.opts):
        return run.call(minions, RUN_ACCOUNT, deadline, arguments)
    with ExitStack() as stack:
        emit = stack.enter_context(progress.progress_reporter(run.opts, "infralib.run"))
        event_tag, poll_events = stack.enter_context(relay_step_events(run.opts, emit, account))
        return run.call(
            minions, RUN_ACCOUNT, deadline, {**arguments, "progress": event_tag}, on_poll=poll_events
        )


def run_accounts(run: StageRun) -> None:
    """Report each selected account. Minions work in parallel, and a silent one is awaited only once."""
    _report_former_accounts(run)
    deadline = Deadline(RUN_TIMEOUT)
    silent_minions: set[str] = set()
    for account, minions in _group_by_account(run).items():
        responsive_minions = [minion for minion in minions if minion not in silent_minions]
        results = {minion: Result.failure(salt_jobs.NO_ANSWER) for minion in minions}
        if responsive_minions:
            responses = _call(run, responsive_minions, account, deadline)
            results |= {minion: Result.from_wire(response) for minion, response in responses.items()}
        silent_minions |= {
            minion for minion, result in results.items() if result.comment == salt_jobs.NO_ANSWER
        }
        run.report({minion: {account or minion: result} for minion, result in results.items()})
