"""Infralib accounts, as by ``infralib.plan`` and ``infralib.run``, and their update schedules."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.core.waiting import Deadline
from saltext_estate.estate.rows import ChangePath
from saltext_estate.infralib import pillar
from saltext_estate.infralib.engine.reports import FILES_ONLY
from saltext_estate.infralib.runner import AccountRunner, AccountTarget

from .base import Driver
from .formula import Formula

_LATER = "estate.apply will save its plan, and give the id to approve."


class Accounts(Driver):
    @property
    def held(self) -> Collection[str]:
        """Each account has a lease in its bucket instead."""
        return ()

    def destroys(self, path: ChangePath, old: Any, new: Any) -> bool:
        """Argo CD's prunes stand under their application."""
        return old == "present" and new in ("destroyed", "replaced", "pruned")

    def converge(self, approved: list[str]) -> None:
        fleet = AccountRunner(self.opts, self.hosts, "list", None)
        targets = [
            (host, name) for host in self.hosts for name in pillar.list_accounts(self.census.pillars[host])
        ]
        replies = fleet.call_accounts(targets, "plan" if self.dry else "run", not self.dry, {})
        steps = [step for data, _ in replies.values() for step in data.get("steps", {}).values()]
        is_held = self.dry and any(one.get("needs") for one in steps)
        waiting = fleet.call_accounts(targets, "pending", False, {}) if is_held else {}
        for target, reply in replies.items():
            self._take(target, reply, waiting.get(target, Reply({})).data.get("pending", {}))
        self._schedules()

    def _take(self, target: AccountTarget, reply: Reply, waiting: Mapping[str, Any]) -> None:
        host, account = target
        row, prefix = self.row(host), f"{account}: " if account else ""
        if reply.error:
            row.set_status("failed", prefix + reply.error)
            return
        row.notes += [prefix + warning for warning in reply.data["warnings"]]
        self.add(host, reply.data["backend"], f"{prefix}backend")
        for name, step in reply.data["steps"].items():
            label, said = prefix + name, f"{prefix}{name}: {step['comment']}"
            self.add(host, step["changes"] | (step["planned"] if self.dry else {}), label)
            if step["status"] == "failed":
                row.set_status("failed", said)
            elif step["approval"] or step.get("needs"):
                # What infralib.update has left waiting is another plan than the one that is shown here.
                own = (key for key, one in waiting.items() if (one["step"], one["command"]) == (name, "run"))
                stored = step["approval"] or next(own, "")
                how = f"To approve: salt-run infralib.approve {stored}" if stored else _LATER
                row.approvals[stored or label] = f"{step['comment']}\n{how}"
                if not self.dry:
                    row.set_status("pending")
            elif step["status"] == "waiting" or (step["comment"] and not step["changes"]):
                row.notes.append(said)
            if step["changes"] and step["comment"].startswith(FILES_ONLY):
                row.notes.append(f"{label}: {FILES_ONLY}, so what its pipeline would destroy is not known.")

    def _schedules(self) -> None:
        hosts = [
            host
            for host in self.hosts
            if self.row(host).status != "failed"
            and any(
                "schedule" in one
                for one in pillar.get_formula_settings(self.census.pillars[host])["accounts"]
            )
        ]
        replies = Formula(self.opts, "infralib.schedule").run(hosts, Deadline(3600), self.dry)
        for host, (data, error) in replies.items():
            self.add(host, data.get("changes", {}))
            if error:
                self.row(host).set_status("failed", error)


DRIVER = Accounts
