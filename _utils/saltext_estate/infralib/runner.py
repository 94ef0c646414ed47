"""The master's part: one command on every account of some minions, with a line for each step."""

from __future__ import annotations

import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.errors import InputError
from saltext_estate.core.output import progress
from saltext_estate.core.output.results import Report, Status
from saltext_estate.core.runtime import salt_jobs
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.core.waiting import Deadline

PROGRESS = "estate/infralib/progress/"

AccountTarget = tuple[str, str | None]  # a minion, and one of its accounts
Row = dict[str, Any]

_ORDER: tuple[Status, ...] = ("failed", "pending", "changes", "ok")
_QUICK = 120  # seconds


def _label(target: AccountTarget) -> str:
    return ":".join(filter(None, target))


@dataclass
class AccountRunner:
    opts: Mapping[str, Any]
    tgt: Any
    tgt_type: str
    account: str | None
    wait: float = 86400

    def _targets(self) -> tuple[list[AccountTarget], dict[str, Row]]:
        """With rows for the minions that failed to say. Of all, only those with the pillar count."""
        if self.tgt is None:
            minions = salt_jobs.expand_target(self.opts, "infralib:*", "pillar")
        else:
            minions = salt_jobs.expand_target(self.opts, self.tgt, self.tgt_type)
        replies = salt_jobs.JobClient(self.opts).run(minions, "infralib.accounts", Deadline(_QUICK))
        targets, rows = [], {}
        for minion, (data, error) in replies.items():
            if error:
                rows[minion] = {"result": False, "status": "failed", "comment": error}
            targets += [(minion, name) for name in data.get("accounts", ()) if self.account in (None, name)]
        if not targets and not rows:
            which = (
                "had pillar infralib at its last saltutil.refresh_pillar"
                if self.tgt is None
                else f"matches {self.tgt}"
            )
            if self.account:
                which += f" and has the account {self.account}"
            raise InputError(f"No minion {which}.")
        return targets, rows

    def call_accounts(
        self, targets: list[AccountTarget], command: str, told: bool, given: Mapping[str, Any]
    ) -> dict[AccountTarget, Reply]:
        """Minions work at once, and each takes its accounts in turn. A silent one is waited for only once."""
        by_account, found = defaultdict(list), dict[AccountTarget, Reply]()
        for minion, name in targets:
            by_account[name].append(minion)
        silent: dict[str, Reply] = {}
        deadline = Deadline(validation.parse_argument("wait", float, self.wait))
        with progress.progress_reporter(self.opts, f"infralib.{command}") as tell:
            for name, minions in by_account.items():

                def heard(minion: str, data: Mapping[str, Any], name: str | None = name) -> None:
                    line = f"{_label((minion, name))}: {data['step']} {data['status']}. {data['comment']}"
                    tell("step", line.partition("\n")[0].rstrip(), {"target": _label((minion, name)), **data})

                tag = PROGRESS + uuid.uuid4().hex
                arguments = {**given, "account": name} | ({"progress": tag} if told else {})
                with progress.relay_minion_events(self.opts, tag, heard) as meanwhile:
                    due = [minion for minion in minions if minion not in silent]
                    replies = silent | salt_jobs.JobClient(self.opts, meanwhile).run(
                        due, f"infralib.{command}", deadline, **arguments
                    )
                silent = {
                    minion: reply for minion, reply in replies.items() if reply.error == salt_jobs.NO_ANSWER
                }
                found |= {(minion, name): replies[minion] for minion in minions}
        return found

    def _report(
        self, replies: Mapping[AccountTarget, Reply], rows: dict[str, Row], shape: Callable[[Row], Row]
    ) -> Report:
        for target, (data, error) in replies.items():
            row = shape(data) if data else {"status": "failed", "comment": error}
            row = {"status": "ok", **row, "warnings": data.get("warnings", [])}
            rows[_label(target)] = {"result": row["status"] in ("ok", "changes"), **row}
        words = Counter(row["status"] for row in rows.values())
        summary = ", ".join(
            f"{format_count(words[word], 'account')} {word}" for word in _ORDER if words[word]
        )
        failed = [name for name, row in rows.items() if row["status"] == "failed"]
        return Report(
            next(word for word in _ORDER if words[word]),
            summary.replace(" changes", " with changes"),
            rows,
            failed,
        )

    def change(self, command: str, **given: Any) -> Report:
        targets, rows = self._targets()
        return self._report(
            self.call_accounts(targets, command, command in ("plan", "run", "update"), given), rows, _changed
        )

    def decide(self, command: str, approval: str, **given: Any) -> Report:
        """Goes to the one account where that plan waits."""
        targets, rows = self._targets()
        replies = self.call_accounts(targets, "pending", False, {})
        holders = [target for target, reply in replies.items() if approval in reply.data.get("pending", ())]
        if not holders:
            errors = [f"{_label(target)}: {reply.error}" for target, reply in replies.items() if reply.error]
            errors += [f"{name}: {row['comment']}" for name, row in rows.items()]
            raise InputError(
                "\n".join([f"No plan {approval} waits for approval. See infralib.pending.", *errors])
            )
        return self._report(
            self.call_accounts(holders[:1], command, command == "approve", {"approval": approval, **given}),
            {},
            _changed,
        )

    def remove(self, command: str, **given: Any) -> Report:
        """Accounts may share a prefix, so one confirmation is for one account."""
        targets, rows = self._targets()
        if len(targets) + len(rows) > 1:
            raise InputError(
                f"{command} takes one account, and this names {', '.join([*map(_label, targets), *rows])}."
            )
        return self._report(self.call_accounts(targets, command, command == "destroy", given), rows, _changed)

    def look(self, command: str, **given: Any) -> Report:
        targets, rows = self._targets()
        return self._report(
            self.call_accounts(targets, command, False, given), rows, _SHAPES.get(command, dict)
        )


def _changed(data: Row) -> Row:
    steps = data["steps"]
    return {
        "status": data["status"],
        "comment": data["summary"],
        "steps": {
            name: ": ".join(filter(None, (one["status"], one["comment"]))) for name, one in steps.items()
        },
        "changes": {name: one["changes"] for name, one in steps.items() if one["changes"]},
        "planned": {name: one["planned"] for name, one in steps.items() if one["planned"]},
        "approvals": [one["approval"] for one in steps.values() if one["approval"]],
        "backend": data["backend"],
    }


_SHAPES: dict[str, Callable[[Row], Row]] = {
    "validate": lambda data: {**data, "status": "ok" if data["result"] else "failed"},
    "pending": lambda data: {**data, "status": "pending" if data["pending"] else "ok"},
}
