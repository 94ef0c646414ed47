"""The arguments of ``estate.apply`` and ``estate.stage``, parsed, and the work that they select."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import did_you_mean, format_names
from saltext_estate.core.errors import InputError
from saltext_estate.core.output import output_files
from saltext_estate.core.output.results import Report
from saltext_estate.core.plan.fingerprints import load_or_create_key
from saltext_estate.core.plan.result import Result
from saltext_estate.core.providers.stage import Stage
from saltext_estate.core.providers.stage_run import StageResults, StageRun
from saltext_estate.core.runtime import run_history
from saltext_estate.estate.commands import format_apply_command, format_runner_command
from saltext_estate.estate.pillar_snapshot import PillarSnapshot
from saltext_estate.estate.plan import pins, plan_file
from saltext_estate.estate.plan.plan_file import PLAN_AGAIN
from saltext_estate.estate.plan.saved_plan import SavedPlan
from saltext_estate.estate.removal import former_scopes
from saltext_estate.estate.rows import Row
from saltext_estate.estate.selection import Selection, narrow, run_checked, select
from saltext_estate.estate.targets import Targets

from . import signatures
from .signatures import Signature

_NOT_PLANNED = Result("Left alone, since the plan does not cover it.", status="skipped")
_NO_KEY_YET = Result(
    "Its work was deferred, and its key is not accepted yet. Accept it, and apply the same plan again.",
    status="pending",
)


@dataclass
class ApplyRequest:
    """What to apply. ``stage_names`` is empty for all stages."""

    opts: Mapping[str, Any]
    stage_names: list[str]
    targets: Targets
    plan: SavedPlan | None
    gates_to_pass: list[str]  # each as STAGE/WAVE
    dry_run: bool
    signatures: list[Signature]
    approvers: list[str]  # those who have signed the plan

    def __post_init__(self) -> None:
        self._left_alone: dict[str, StageResults] = {}  # by stage name

    @classmethod
    def parse(
        cls, opts: Mapping[str, Any], stage_names: list[str], arguments: Mapping[str, Any]
    ) -> ApplyRequest:
        """Return the request for a runner's arguments. Raises InputError if it lacks a required approval."""
        dry_run = validation.parse_argument("test", validation.parse_flag, arguments["test"])
        plan = None
        plan_data = b""  # read once, so that the signatures are checked against the plan that is applied
        if arguments["plan"] is not None:
            path = validation.parse_argument("plan", output_files.parse_path, arguments["plan"])
            plan_data = plan_file.read_bytes(path)
            plan = plan_file.parse(path, plan_data, load_or_create_key(opts["cachedir"]))
            if not plan.id:
                raise InputError(f"{path} was saved by an earlier release of saltext-estate. {PLAN_AGAIN}")
        plan_signatures = signatures.parse(arguments["signatures"])
        approvers = []
        if plan_signatures or not dry_run:
            approvers = signatures.require_approval(opts, plan_data, plan_signatures)
        return cls(
            opts,
            stage_names,
            Targets.parse(arguments["target"], arguments["exclude"]),
            plan,
            validation.parse_argument("approve", validation.parse_names, arguments["approve"]),
            dry_run,
            plan_signatures,
            approvers,
        )

    def run_checked(
        self,
        work: Callable[[Selection, list[Row]], Report],
        must_match: bool = True,
        finds_former_scopes: bool = True,
    ) -> Report:
        """Render and check pillar, check the gates' names and the plan's pins, and call ``work``."""
        # Only a stage of a running apply need not match, and that apply has fetched.
        snapshot = PillarSnapshot(self.opts, self.plan.new_minions if self.plan else (), fetch=must_match)
        if must_match:
            run_history.record_commit(self.opts)
        if self.plan:
            snapshot.planned_hosts = self.plan.hosts_by_system
            snapshot.former_scopes = self.plan.former_scopes

        def check_and_work(selection: Selection, pillar_rows: list[Row]) -> Report:
            self._require_gates(selection)
            if self.plan:
                planned_stages = {planned.stage for planned in self.plan.scopes}
                pins.require_current(self.plan, snapshot, self.stage_names or planned_stages)
            return work(selection, pillar_rows)

        return run_checked(
            snapshot, lambda: self._select(snapshot, must_match, finds_former_scopes), check_and_work
        )

    def _select(self, snapshot: PillarSnapshot, must_match: bool, finds_former_scopes: bool) -> Selection:
        targets_to_match = self.targets if must_match else None
        if not self.plan:
            if finds_former_scopes:  # they get a note that they have left pillar
                former_scopes.discover(snapshot, self.stage_names, self.targets)
            return select(snapshot, self.stage_names, [self.targets], targets_to_match)
        stage_names = self.stage_names or self.plan.stages
        selection = select(snapshot, stage_names, [self.plan.targets, self.targets], targets_to_match)
        _require_same_stages(self.plan, selection)
        for stage in selection.stages:
            reason = partial(_reason_to_leave_alone, self.plan, snapshot, stage.system)
            set_aside(stage, self._left_alone.setdefault(stage.name, {}), reason)
        selection.planned_hosts = {planned.host for planned in self.plan.scopes}
        selection.is_partial = True
        return selection

    def record_in_history(self) -> None:
        """Record which plan is applied, who made it and who has signed it."""
        plan = self.plan
        if plan:
            origin = {"by": plan.by, "made": plan.made, "pillarenv": plan.pillarenv, "commit": plan.commit}
            run_history.record_plan({"id": plan.id, **origin})
        for approver in self.approvers:
            run_history.record_approval("the plan", approver)

    def _require_gates(self, selection: Selection) -> None:
        gates = [f"{stage.name}/{wave}" for stage in selection.stages for wave in stage.gates]
        for gate in self.gates_to_pass:
            if gate not in gates:
                hint = did_you_mean(gate, gates) or " For an Infralib plan, use infralib.approve."
                raise InputError(f"approve: {gate} is not the STAGE/WAVE of a gate.{hint}")

    def approved_waves(self, stage_name: str) -> list[str]:
        """Return the waves of a stage whose gates may pass."""
        prefix = f"{stage_name}/"
        return [gate.removeprefix(prefix) for gate in self.gates_to_pass if gate.startswith(prefix)]

    def new_stage_run(self, selection: Selection, stage: Stage) -> StageRun:
        """Return the run of one selected stage, with the results of what is left alone already in it."""
        command = format_apply_command(None, self.stage_names, self.targets)
        if self.plan:
            patterns = {name: value or None for name, value in self.targets._asdict().items()}
            arguments = {"plan": self.plan.path, "signatures": "FILES" if self.signatures else None}
            command = format_runner_command("estate.apply", {**arguments, **patterns})
        return StageRun(
            stage,
            selection.snapshot,
            self.dry_run,
            self.approved_waves(stage.name),
            self.plan.allowed_by_host if self.plan else None,
            self.plan.changed_units_by_host if self.plan else {},
            selection.stages if self.dry_run else (),
            selection.is_targeted,
            command,
            results=self._left_alone.get(stage.name, {}),
        )


def set_aside(stage: Stage, results: StageResults, reason: Callable[[str, str], Result | None]) -> None:
    """Take out of a stage each scope for which ``reason(host, scope)`` has a result, and add that result."""
    for host, scopes in stage.scopes.items():
        for scope in scopes:
            result = reason(host, scope)
            if result:
                results.setdefault(host, {})[scope] = result
    narrow(stage, lambda host, scope: scope not in results.get(host, ()))


def _reason_to_leave_alone(
    plan: SavedPlan, snapshot: PillarSnapshot, system: str, host: str, scope: str
) -> Result | None:
    """Return the result of a scope that the plan does not cover, or whose new minion has no key yet."""
    if not plan.has_scope(system, host, scope):
        return _NOT_PLANNED
    return _NO_KEY_YET if host in plan.new_minions and host not in snapshot.accepted_minions else None


def _require_same_stages(plan: SavedPlan, selection: Selection) -> None:
    """Raise InputError if a planned host is in another stage now, as that would change the order of work."""
    stage_by_row = {
        (stage.system, host): stage.name for stage in selection.all_stages for host in stage.hosts
    }
    moved_hosts = [
        planned.host
        for planned in plan.scopes
        if stage_by_row.get((planned.system, planned.host), planned.stage) != planned.stage
    ]
    if moved_hosts:
        hosts = format_names(sorted(set(moved_hosts)))
        raise InputError(f"Since {plan.path} was made, the stage of {hosts} has changed. {PLAN_AGAIN}")
