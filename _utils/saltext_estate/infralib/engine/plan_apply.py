"""The commands that plan and apply: ``run``, ``update``, ``approve`` and ``destroy``."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib import layout
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.backend import mirror, pending_plans
from saltext_estate.infralib.backend.agent_state import State
from saltext_estate.infralib.config.schema import Step
from saltext_estate.infralib.executors import tofu
from saltext_estate.infralib.executors.base import Job
from saltext_estate.infralib.render.tag_lookup import NotKnownYet, Store
from saltext_estate.infralib.sources.catalog import Catalog

from . import reports, resume, scheduler
from .approval_rules import Command
from .release_pass import Pass, Staged
from .reports import StepResult
from .step_runner import Stepper, held

Tell = Callable[[str, str, str], None]  # a step, its status, and a comment


@dataclass
class Engine:
    account: Account
    dry_run: bool
    tell: Tell = lambda step, status, comment: None
    _results: dict[str, StepResult] = field(default_factory=dict)
    _contents: dict[str, str | None] = field(default_factory=dict)  # of each step, when it was last executed
    _held: dict[str, pending_plans.Pending] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._config = self.account.definition.config
        self._edits = Edits(self.dry_run, warnings=self.account.warnings)
        self._read()

    def _read(self) -> None:
        account = self.account
        self.state, self.store = State(account.cloud, self.dry_run), Store(account.cloud, account.prefix)
        self.catalog = Catalog(self._config, account.repositories, self.state)

    def at(self, index: int) -> Pass:
        return Pass(self.account, self.catalog, self.store, index)

    @contextmanager
    def _stepper(self, command: str) -> Iterator[Stepper]:
        """What was read before the lock may be out of date under it."""
        account = self.account
        if self.dry_run:
            yield Stepper(account, self.state, self.store, None)
            return
        with account.locked(command) as lease:
            self._read()
            yield Stepper(account, self.state, self.store, lease)

    def _check(self, steps: list[Step], index: int) -> None:
        """All that can be known to be wrong, before anything changes."""
        errors = []
        for step in steps:
            try:
                self.at(index).shown(self.at(index).stage(step))
            except InputError as err:
                errors.append(str(err))
        account = self.account
        if (
            account.entry.inline
            and not account.settings.config_root
            and account.cloud.list_objects(layout.FOLDERS[0])
        ):
            errors.append(
                f"pillar {account.entry.key}:config_root: needed, as the bucket has inputs or included "
                "files in config/. Fetch them with infralib.pull, or delete them there."
            )
        if errors:
            raise InputError("\n".join(errors))
        if not (account.is_in_cloud or all(step.is_apps for step in steps)):
            tofu.tool(self.account.settings, self._config.enable_opentofu)

    def _moves(self, steps: list[Step], index: int) -> bool:
        """Whether a pass brings an applied module a newer release. One that lacks a module is to say so."""
        try:
            picks = {step.name: self.at(index).picks(step) for step in steps}
        except InputError:
            return True
        return any(
            pick.repository
            and not pick.repository.source.forced
            and self.state.applied(step).get(name, pick.version) != pick.version
            for step, own in picks.items()
            for name, pick in own.items()
        )

    def converge(self, command: Command, names: Collection[str]) -> dict[str, Any]:
        steps = self.account.definition.chosen(names)
        first = (
            0
            if command == "run"
            else next((one for one in range(1, self.catalog.passes) if self._moves(steps, one)), None)
        )
        if first is None and not self._has_executions():
            return reports.build_report({}, {}, self.dry_run, "there is no newer release to apply")
        self._check(steps, first or 0)
        self.account.cloud.ensure_storage(self._edits)
        if self.account.is_in_cloud:
            self.account.cloud.pipelines.ensure_shared_resources(self._edits)
        with self._stepper(command) as stepper:
            mirror.upload(self.account.cloud, self.account.definition, self._edits)
            self._drop_unconfigured(stepper)
            note = self._passes(stepper, steps, command) if self._resume(stepper, steps) else ""
            self._encrypt()
        return reports.build_report(
            {one.name: self._results[one.name] for one in steps if one.name in self._results},
            self._edits.changes,
            self.dry_run,
            note,
        )

    def _passes(self, stepper: Stepper, steps: list[Step], command: Command) -> str:
        """Returns a note on any that a dry run leaves out."""
        for index in [0] if command == "run" else range(1, self.catalog.passes):
            if command == "update" and not self._moves(steps, index):
                continue
            if self.dry_run and any(one.status == "would change" for one in self._results.values()):
                return f"{format_count(self.catalog.passes - index, 'later release')} not planned"
            if not self._pass(stepper, steps, index, command):
                break
        return ""

    def _has_executions(self) -> bool:
        return any(one.execution for one in pending_plans.listed(self.account.cloud).values())

    def _resume(self, stepper: Stepper, steps: list[Step]) -> bool:
        """Takes up the cloud's executions. A new plan would end one that waits, so its step makes none."""
        cloud, known = self.account.cloud, {step.name: step for step in steps}
        for one in pending_plans.listed(cloud).values():
            if not one.execution or one.step not in known:
                continue
            step, phase = known[one.step], one.phase(cloud)
            planned = self._as_planned(step, one) if phase in ("waiting", "approved") else None
            is_current = bool(planned and stepper.is_current(planned[1], one))
            if phase == "waiting" and is_current and one.reason:
                self._held[step.name] = one
            elif phase in ("applying", "applied") or (phase == "approved" and is_current):
                self.tell(step.name, "started", "attaching to its execution")
                if not self._ended(
                    step.name, stepper.guarded(partial(resume.finish, stepper, self.at(0), step, one))
                ):
                    return False
                self.catalog = Catalog(self._config, self.account.repositories, self.state)
            else:
                resume.give_up(stepper, self.at(0), step, one, phase == "ended")
        return True

    def _drop_unconfigured(self, stepper: Stepper) -> None:
        for name in self.state.unconfigured(self._config):
            stepper.forget(name)
            self._edits.do(f"step {name}", "in the state", None)
            self.account.warnings.append(
                f"step {name} has left the config. What it made is still there: "
                "to remove that, put it back and destroy it."
            )

    def _encrypt(self) -> None:
        """As the agent does, with the key of a ``kms`` module."""
        targets = self.account.definition.directory.typed.get("kms", [])
        for step, module in ([one for one in targets if one.module.default_module] or targets)[:1]:
            if key := self.store.get(step.name).get(f"{module.name}__config_alias_arn", {}).get("value"):
                self.account.cloud.ensure_encryption(key, self._edits)

    def _pass(self, stepper: Stepper, steps: list[Step], index: int, command: Command) -> bool:
        """Whether every step got through."""
        now, settings, staged = self.at(index), self.account.settings, {}
        for step in steps:
            try:
                staged[step.name] = now.stage(step)
            except EstateError as err:
                self._ended(step.name, StepResult("failed", str(err)))
                return False
        needs = {name: now.needs(one) for name, one in staged.items()}
        left = scheduler.run(
            scheduler.prerequisites(needs),
            settings.max_parallel,
            lambda name: stepper.guarded(partial(self._step, stepper, now, staged[name], command)),
            lambda name: self.tell(name, "started", ", ".join(sorted(set(staged[name].versions.values())))),
            self._ended,
        )
        for name, needed in left.items():
            self._ended(
                name,
                StepResult(
                    "waiting", f"It comes after {format_names(sorted(needed))}." if needed else "Not started."
                ),
            )
        return all(self._results[name].status in ("unchanged", "applied", "would change") for name in staged)

    def _step(self, stepper: Stepper, now: Pass, staged: Staged, command: Command) -> StepResult:
        """The first pass of a command executes every step, and a later one only those that differ."""
        if one := self._held.get(staged.step.name):
            return held(one)
        name, content = staged.step.name, now.content(staged) if command == "update" else None
        if content and self._contents.get(name) == content:
            return stepper.advance(staged)
        self._contents[name] = content
        return stepper.execute(now, staged, command)

    def _ended(self, name: str, result: StepResult) -> bool | None:
        self.tell(name, result.status, result.comment)
        self._results[name] = result.after(self._results[name]) if name in self._results else result
        return None if result.status == "failed" else result.status not in ("pending", "waiting")

    def _as_planned(self, step: Step, one: pending_plans.Pending) -> tuple[Staged, Job] | None:
        """Nothing, if no pass gives those files any more. Passes are numbered anew as they are applied."""
        for now in map(self.at, range(self.catalog.passes)):
            if {name: pick.version for name, pick in now.picks(step).items()} == one.versions:
                with suppress(InputError, NotKnownYet):  # it reads something new, which is not there yet
                    job = now.job(staged := now.stage(step), self.dry_run)
                    if now.config(staged, job) == one.config:
                        return staged, job
        return None

    def approve(self, name: str, who: Mapping[str, str | None]) -> dict[str, Any]:
        pending_plans.find(self.account.cloud, name)
        with self._stepper("approve") as stepper:
            one = pending_plans.find(self.account.cloud, name)
            (step,) = self.account.definition.chosen([one.step])
            self.tell(one.step, "started", one.summary)
            if one.phase(self.account.cloud) in ("applying", "applied"):  # the console was first
                work = partial(resume.finish, stepper, self.at(0), step, one)
            else:
                work = partial(lambda: stepper.approve(self._as_planned(step, one), one, who))
            self._ended(one.step, stepper.guarded(work))
        is_applied = self._results[one.step].status == "applied"
        note = "run or update again for whatever waited for it" if is_applied else ""
        return reports.build_report(self._results, {}, self.dry_run, note)

    def destroy(self, confirm: str | None, names: Collection[str]) -> dict[str, Any]:
        self.account.confirm(confirm, self.dry_run, "destroy what the steps have made")
        chosen = self.account.definition.chosen(names)
        if not any(step.name in self.state.names for step in chosen) and not self._has_executions():
            return reports.build_report({}, {}, self.dry_run, "there is nothing to destroy")
        with self._stepper("destroy") as stepper:
            if not self._resume(stepper, self._config.steps):
                return reports.build_report(self._results, {}, self.dry_run)
            now, doomed = self.at(0), {step.name for step in chosen}
            staged = {
                step.name: now.stage(step, self.state.applied(step.name))
                for step in self._config.steps
                if step.name in self.state.names
            }
            for name, one in staged.items():
                if name not in doomed and (needed := doomed & now.reads(one)):
                    raise InputError(
                        f"steps: {name} reads from {format_names(sorted(needed))}, so it must go too."
                    )
            for name in [name for name in reversed(staged) if name in doomed]:
                self.tell(name, "started", "destroy")
                if not self._ended(name, stepper.guarded(partial(stepper.destroy, now, staged[name]))):
                    break
        return reports.build_report(self._results, {}, self.dry_run)
