"""Runs an Infralib command from the master on every account of some minions, and reports on each."""

from __future__ import annotations

import logging
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import salt.utils.sdb

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.errors import InputError
from saltext_estate.core.output import change_log, progress
from saltext_estate.core.output.change_log import LoggedChange
from saltext_estate.core.output.results import Report, Status
from saltext_estate.core.runtime import run_history, salt_jobs, sealing
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.core.waiting import Deadline
from saltext_estate.infralib.commands import custom_values

log = logging.getLogger(__name__)

PROGRESS_TAG_PREFIX = "estate/infralib/progress/"
RUN_TIMEOUT = 86400  # seconds

AccountTarget = tuple[str, str | None]  # a minion, and the name of one of its accounts
Row = dict[str, Any]

_STATUSES_WORST_FIRST: tuple[Status, ...] = ("failed", "pending", "changes", "ok")
_LIST_ACCOUNTS_TIMEOUT = 120  # seconds
_ACTIONS_BY_WORD = {"created": "create", "updated": "update", "replaced": "replace", "destroyed": "delete"}


def _format_target(target: AccountTarget) -> str:
    return ":".join(filter(None, target))


def _format_unit(target: AccountTarget) -> str:
    minion, account = target
    return f"infralib:{account or minion}"


def _list_changes(unit: str, data: Row) -> list[LoggedChange]:
    """Return the changes in an account's return. It words an action only for a resource as a whole."""
    changes = [LoggedChange(unit)] if data.get("backend") else []
    for step_name, step in data.get("steps", {}).items():
        for name, diff in step["changes"].items():
            action = _ACTIONS_BY_WORD.get(str(diff.get("new")), change_log.ANY_ACTION)
            changes.append(LoggedChange(f"{unit}:step:{step_name}/{name}", action))
    return changes


@contextmanager
def relay_step_events(
    opts: Mapping[str, Any], emit: progress.ProgressCallback, account: str | None
) -> Iterator[tuple[str, Callable[[], None]]]:
    """Yield a new tag for an account's job to report its steps under, and a function that passes them on."""

    def relay(minion: str, data: Mapping[str, Any]) -> None:
        label = _format_target((minion, account))
        line = f"{label}: {data['step']} {data['status']}. {data['comment']}"
        emit("step", line.partition("\n")[0].rstrip(), {"target": label, **data})

    event_tag = PROGRESS_TAG_PREFIX + uuid.uuid4().hex
    with progress.relay_minion_events(opts, event_tag, relay) as poll_events:
        yield event_tag, poll_events


@dataclass
class AccountRunner:
    """The accounts that a runner call targets. With no ``tgt``, those of every minion that has the pillar."""

    opts: Mapping[str, Any]
    tgt: Any
    tgt_type: str
    account: str | None
    wait: float = RUN_TIMEOUT

    def _find_targets(self) -> tuple[list[AccountTarget], dict[str, Row]]:
        """Return the targeted accounts, and a failed row for each minion that could not list its accounts."""
        if self.tgt is None:
            minions = salt_jobs.expand_target(self.opts, "infralib:*", "pillar")
        else:
            minions = salt_jobs.expand_target(self.opts, self.tgt, self.tgt_type)
        replies = salt_jobs.JobClient(self.opts).run(
            minions, "infralib.accounts", Deadline(_LIST_ACCOUNTS_TIMEOUT)
        )
        targets = []
        failed_rows = {}
        for minion, (data, error) in replies.items():
            if error:
                failed_rows[minion] = {"result": False, "status": "failed", "comment": error}
            targets += [(minion, name) for name in data.get("accounts", ()) if self.account in (None, name)]
        if not targets and not failed_rows:
            condition = (
                "had pillar infralib at its last saltutil.refresh_pillar"
                if self.tgt is None
                else f"matches {self.tgt}"
            )
            if self.account:
                condition += f" and has the account {self.account}"
            raise InputError(f"No minion {condition}.")
        log.debug("The targeted Infralib accounts are %s", [_format_target(target) for target in targets])
        return targets, failed_rows

    def call_accounts(
        self, targets: list[AccountTarget], command: str, show_progress: bool, arguments: Mapping[str, Any]
    ) -> dict[AccountTarget, Reply]:
        """
        Call ``infralib.<command>`` for each account, and return the replies.

        Minions work in parallel, and each takes its accounts in turn. A silent minion is awaited only once.
        """
        minions_by_account = defaultdict(list)
        for minion, account in targets:
            minions_by_account[account].append(minion)
        replies_by_target: dict[AccountTarget, Reply] = {}
        silent_replies: dict[str, Reply] = {}
        deadline = Deadline(validation.parse_argument("wait", float, self.wait))
        with progress.progress_reporter(self.opts, f"infralib.{command}") as emit:
            for account, minions in minions_by_account.items():
                with relay_step_events(self.opts, emit, account) as (event_tag, poll_events):
                    job_arguments = {**arguments, "account": account}
                    if show_progress:
                        job_arguments["progress"] = event_tag
                    responsive_minions = [minion for minion in minions if minion not in silent_replies]
                    client = salt_jobs.JobClient(self.opts, poll_events)
                    replies = silent_replies | client.run(
                        responsive_minions, f"infralib.{command}", deadline, **job_arguments
                    )
                silent_replies = {
                    minion: reply for minion, reply in replies.items() if reply.error == salt_jobs.NO_ANSWER
                }
                replies_by_target |= {(minion, account): replies[minion] for minion in minions}
        return replies_by_target

    def _change_accounts(
        self, targets: list[AccountTarget], command: str, show_progress: bool, arguments: Mapping[str, Any]
    ) -> dict[AccountTarget, Reply]:
        """Like ``call_accounts``, and log what the command has changed for ``estate.history``."""
        announced = {_format_target(target): [LoggedChange(_format_unit(target))] for target in targets}
        change_log.append(change_log.UNCONFIRMED, announced)
        replies = self.call_accounts(targets, command, show_progress, arguments)
        made = {
            _format_target(target): _list_changes(_format_unit(target), data)
            for target, (data, error) in replies.items()
            if not change_log.is_lost(error)
        }
        change_log.append(change_log.MADE, made)
        return replies

    def run_change(self, command: str, **arguments: Any) -> Report:
        """Run a command that changes something, or plans to, on every targeted account."""
        targets, failed_rows = self._find_targets()
        replies = self._change_accounts(targets, command, command in ("plan", "run", "update"), arguments)
        return _build_report(replies, failed_rows, _make_change_row)

    def run_decision(self, command: str, approval: str, **arguments: Any) -> Report:
        """Run ``approve`` or ``reject`` on the one account where the plan with the id ``approval`` waits."""
        targets, failed_rows = self._find_targets()
        pending_replies = self.call_accounts(targets, "pending", False, {})
        owners = [
            target for target, reply in pending_replies.items() if approval in reply.data.get("pending", ())
        ]
        if not owners:
            errors = [
                f"{_format_target(target)}: {reply.error}"
                for target, reply in pending_replies.items()
                if reply.error
            ]
            errors += [f"{minion}: {row['comment']}" for minion, row in failed_rows.items()]
            raise InputError(
                "\n".join([f"No plan {approval} waits for approval. See infralib.pending.", *errors])
            )
        log.debug("Plan %s waits in %s", approval, _format_target(owners[0]))
        if command == "approve":
            run_history.record_approval(f"Infralib plan {approval}", run_history.current_user())
        replies = self._change_accounts(
            owners[:1], command, command == "approve", {"approval": approval, **arguments}
        )
        return _build_report(replies, {}, _make_change_row)

    def _find_single_target(self, command: str) -> tuple[list[AccountTarget], dict[str, Row]]:
        targets, failed_rows = self._find_targets()
        if len(targets) + len(failed_rows) > 1:
            labels = ", ".join([*map(_format_target, targets), *failed_rows])
            raise InputError(f"{command} takes one account, and this names {labels}.")
        return targets, failed_rows

    def run_removal(self, command: str, **arguments: Any) -> Report:
        """Run a command that deletes on one account only, as several may share a prefix or a name."""
        targets, failed_rows = self._find_single_target(command)
        replies = self._change_accounts(targets, command, command == "destroy", arguments)
        return _build_report(replies, failed_rows, _make_change_row)

    def run_with_secret(self, command: str, source: Any, **arguments: Any) -> Report:
        """Run a command on one account, with the value at ``source`` sealed for its minion."""
        value = custom_values.read(source, partial(salt.utils.sdb.sdb_get, opts=dict(self.opts)))
        targets, failed_rows = self._find_single_target(command)
        replies = self.call_accounts(targets, "public_key", False, {})
        for data, error in list(replies.values()):
            if not error:
                sealed = sealing.seal(data["public_key"], value, custom_values.SEALING_PURPOSE)
                replies = self._change_accounts(targets, command, False, {**arguments, "sealed": sealed})
        return _build_report(replies, failed_rows, _make_change_row)

    def run_query(self, command: str, **arguments: Any) -> Report:
        """Run a command that only reads on every targeted account."""
        targets, failed_rows = self._find_targets()
        replies = self.call_accounts(targets, command, False, arguments)
        return _build_report(replies, failed_rows, _QUERY_ROW_MAKERS.get(command, dict))


def _build_report(
    replies: Mapping[AccountTarget, Reply], failed_rows: dict[str, Row], make_row: Callable[[Row], Row]
) -> Report:
    """Return a report with a row for each account. Its status is the worst of any row."""
    rows = dict(failed_rows)
    for target, (data, error) in replies.items():
        row = make_row(data) if data else {"status": "failed", "comment": error}
        row = {"status": "ok", **row, "warnings": data.get("warnings", [])}
        rows[_format_target(target)] = {"result": row["status"] in ("ok", "changes"), **row}
    counts = Counter(row["status"] for row in rows.values())
    statuses = [status for status in _STATUSES_WORST_FIRST if counts[status]]
    summary = ", ".join(f"{format_count(counts[status], 'account')} {status}" for status in statuses)
    failed = [label for label, row in rows.items() if row["status"] == "failed"]
    return Report(statuses[0], summary.replace(" changes", " with changes"), rows, failed)


def _make_change_row(data: Row) -> Row:
    steps = data["steps"]
    return {
        "status": data["status"],
        "comment": data["summary"],
        "steps": {
            name: ": ".join(filter(None, (step["status"], step["comment"]))) for name, step in steps.items()
        },
        "changes": {name: step["changes"] for name, step in steps.items() if step["changes"]},
        "planned": {name: step["planned"] for name, step in steps.items() if step["planned"]},
        "approvals": [step["approval"] for step in steps.values() if step["approval"]],
        "backend": data["backend"],
    }


_QUERY_ROW_MAKERS: dict[str, Callable[[Row], Row]] = {
    "validate": lambda data: {**data, "status": "ok" if data["result"] else "failed"},
    "pending": lambda data: {**data, "status": "pending" if data["pending"] else "ok"},
}
