"""Words what a command does for the config's chats, and has its destinations follow the steps' files."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from saltext_estate.core.errors import EstateError
from saltext_estate.infralib import layout
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.backend import mirror, pending_plans
from saltext_estate.infralib.backend.pending_plans import PendingPlan
from saltext_estate.infralib.config.reporting import MessageType
from saltext_estate.infralib.sources.catalog import Catalog

from . import destinations
from .chats import Chats

Report = dict[str, Any]


def _first_line(text: object) -> str:
    """Return only the first line of an error, since later ones quote a program's output."""
    return str(text).partition("\n")[0]


class Reporter:
    """Reports on one command. A dry run reports nothing, and a problem is only a warning."""

    def __init__(self, account: Account, dry_run: bool) -> None:
        self._account = account
        self._dry_run = dry_run
        self._chats = Chats(account)
        self._push_lock = threading.Lock()  # steps that run at once share the branches

    def _send(self, message_type: MessageType, headline: str, lines: Sequence[str] = ()) -> None:
        if not self._dry_run:
            self._chats.send(message_type, headline, lines)

    def report_command(self, command: str, work: Callable[[], Report]) -> Report:
        """Call ``work``, and tell of its start and its end. One that waits for approval has told of that."""
        self._send("started", f"{command} has started")
        try:
            report = work()
        except EstateError as error:
            self._send("failure", f"{command} has failed", [_first_line(error)])
            raise
        if report["status"] == "failed":
            steps = report["steps"].items()
            lines = [
                f"{name}: {_first_line(step['comment'])}"
                for name, step in steps
                if step["status"] == "failed"
            ]
            self._send("failure", f"{command} has failed", lines)
        elif report["status"] == "ok":
            self._send("success", f"{command} has succeeded", [report["summary"]])
        return report

    def report_config(self, catalog: Catalog) -> None:
        """Tell of the steps' modules, and of each source's release."""
        steps = self._account.definition.config.steps
        lines = [f"{step.name}.{module.name}: {module.source}" for step in steps for module in step.modules]
        self._send("modules", "its modules", lines)
        if self._chats.wants("sources"):
            lines = [
                f"{repository.source.url}: {catalog.get_source_release(repository, 0)}"
                for repository in catalog.repositories
            ]
            self._send("sources", "its sources", lines)

    def report_schedule(self) -> None:
        """Tell if the config that is about to be stored has another ``update_cron`` than the bucket's."""
        account = self._account
        if self._chats.wants("schedule"):
            new_cron = account.definition.config.schedule.update_cron
            if mirror.read_update_cron(account.cloud) != new_cron:
                self._send(
                    "schedule",
                    f"updates are scheduled at {new_cron}" if new_cron else "updates are unscheduled",
                )

    def report_step(self, step_name: str, status: str, comment: str) -> None:
        """Tell of a step's start or end."""
        self._send("progress", f"step {step_name}: {status}", [_first_line(comment)] if comment else [])

    def report_waiting(self, plan: PendingPlan) -> None:
        """Tell of a new plan that needs approval."""
        lines = [plan.summary, pending_plans.advise_approval(plan.id)]
        if plan.execution:
            lines.append(self._account.cloud.pipelines.get_console_url(plan.name))
        self._send("approvals", f"step {plan.step} waits for approval", lines)

    def report_approved(self, plan: PendingPlan, approver: str) -> None:
        """Tell who has approved a plan."""
        self._send(
            "approvals", f"step {plan.step} was approved", [f"{approver} approved {plan.id}: {plan.summary}"]
        )

    def push_files(
        self, branch: Literal["plan", "apply"], step_name: str, render: Callable[[], Mapping[str, bytes]]
    ) -> None:
        """Push the files that ``render`` returns to each destination."""
        account = self._account
        folder = layout.step_folder(f"{account.prefix}-{step_name}")
        for destination in [] if self._dry_run else account.definition.config.destinations:
            try:
                with self._push_lock:
                    destinations.push_files(account, destination.git, branch, folder, render())
            except EstateError as error:
                account.log_masked_failure(error)
                account.warnings.append(f"destination {destination.name}: {branch} was not pushed. {error}")
