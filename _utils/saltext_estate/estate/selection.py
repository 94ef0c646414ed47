"""Works out which stages, hosts and scopes a command is about, and checks their pillar."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from saltext_estate.core.config.diagnostics import Diagnostics, format_count, format_names
from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.output.results import Report
from saltext_estate.core.plan.removals import format_forget_command
from saltext_estate.core.providers.discovery import all_providers, find_provider
from saltext_estate.core.providers.stage import Stage

from .pillar_snapshot import PillarSnapshot
from .rows import PILLAR, Row, build_report
from .stages import arrange_stages, select_stages
from .targets import Targets, Unit

log = logging.getLogger(__name__)

NO_SYSTEMS = "No pillar declares a system of saltext-estate. Check the pillar's top.sls."
NOTHING_SELECTED = "Nothing is selected: no unit is left by target, exclude and the stages or plan together."
_MAY_HIDE_TARGETS = "Its pillar does not render, so any VM, cluster or account that it declares is left out."

UnitFilter = Callable[[str, str], bool]  # takes a system and a scope


@dataclass
class Selection:
    """The stages of a command, in order, each narrowed to its selected scopes."""

    snapshot: PillarSnapshot
    all_stages: list[Stage]  # also those that are not selected, with all their scopes
    stages: list[Stage]
    is_targeted: UnitFilter
    is_partial: bool  # whether stages or targets leave anything out
    stage_errors: dict[str, EstateError] = field(default_factory=dict)  # in their settings, by stage name
    planned_hosts: Collection[str] | None = None  # with a saved plan, the only hosts that matter
    must_have_units: bool = False  # whether the caller's patterns are wrong if they leave no stage

    def check_pillars(self) -> list[Row]:
        """Return a row for each id whose pillar has warnings or errors that concern the selection."""
        diagnostics_by_id = {
            host: self._check_pillar(host, systems) for host, systems in self._systems_to_check().items()
        }
        if self.planned_hosts is None:
            for host in self.snapshot.unrendered_ids:
                diagnostics_by_id.setdefault(host, Diagnostics([], [_MAY_HIDE_TARGETS]))
        for host, warning in [*self.snapshot.warnings(), *self._describe_moved_scopes()]:
            diagnostics_by_id.setdefault(host, Diagnostics()).warnings.append(warning)
        rows = []
        for host, diagnostics in diagnostics_by_id.items():
            row = Row(PILLAR, PILLAR, host, notes=diagnostics.warnings)
            if diagnostics.errors:
                row.status = "failed"
                row.comment = "\n".join(dict.fromkeys(diagnostics.errors))
            if diagnostics.errors or diagnostics.warnings:
                rows.append(row)
        return rows

    def has_pillar_errors(self) -> bool:
        """Return whether ``check_pillars`` finds an error."""
        return any(row.status == "failed" for row in self.check_pillars())

    def _describe_moved_scopes(self) -> Iterator[tuple[str, str]]:
        """Yield a host and a note for each scope that has left it, and that another host may declare."""
        unrendered_ids = self.snapshot.unrendered_ids
        for stage in self.all_stages:
            for host, scopes in self.snapshot.former_scopes.get(stage.system, {}).items():
                for scope in scopes if host in stage.scopes else ():
                    if scope not in stage.scopes[host] and self.is_targeted(stage.system, scope):
                        unit = f"{stage.system}:{scope}"
                        problem = f"{unit} has left this pillar, and stays, since another may declare it."
                        if unrendered_ids:
                            yield host, f"{problem} Correct the pillar of {format_names(unrendered_ids)}."
                        else:
                            yield host, f"{problem} To end this note: {format_forget_command(unit)}"

    def _systems_to_check(self) -> dict[str, Collection[str] | None]:
        """Return the systems whose keys to check, or None for all keys, by id. The master comes first."""
        master_id = self.snapshot.opts["id"]
        if not self.is_partial:
            return dict.fromkeys([master_id, *self.snapshot.pillars])
        systems_by_host: dict[str, set[str]] = {master_id: {stage.system for stage in self.stages}}
        for stage in self.stages:
            for host in stage.hosts:
                systems_by_host.setdefault(host, set()).add(stage.system)
        for host in self.snapshot.unrendered_ids:  # what is missing from its pillar may be what is targeted
            is_planned = self.planned_hosts is None or host in self.planned_hosts
            if is_planned and any(self.is_targeted(system, host) for system in all_providers()):
                systems_by_host.setdefault(host, set(all_providers()))
        return dict(systems_by_host)

    def _check_pillar(self, host: str, systems: Collection[str] | None) -> Diagnostics:
        pillar = self.snapshot.pillars.get(host)
        if pillar is None:
            pillar = self.snapshot.runner_pillar(host) if host == self.snapshot.opts["id"] else {}
        diagnostics = self.snapshot.validate(host, pillar, systems)
        for provider in all_providers().values():
            is_checked = host in self.snapshot.pillars and (systems is None or provider.name in systems)
            if is_checked and provider.has_named_scopes and provider.applies(pillar):
                provider.validate_across_hosts(host, self.snapshot, diagnostics)
        return diagnostics


def arrange(
    snapshot: PillarSnapshot, use_declared: bool = True
) -> tuple[list[Stage], dict[str, EstateError]]:
    """Return every stage with all its hosts and scopes, and the errors in the stages' settings by name."""
    declared_stages = snapshot.estate_config.stages if use_declared else {}
    stages = arrange_stages(declared_stages, snapshot.hosts_by_system, snapshot.unrendered_ids)
    errors = {}
    for stage in stages:
        provider = find_provider(stage.system)
        try:
            if stage.hosts:
                provider.prepare(stage, snapshot)
        except ImportError as error:
            errors[stage.name] = EstateError(
                f"The master needs the Python package {error.name} for {stage.system}. "
                f"Install saltext-estate[{provider.extra or stage.system}] with salt-pip."
            )
        except EstateError as error:
            log_failure(error)
            errors[stage.name] = error
        stage.scopes = {host: provider.scopes(host, snapshot.pillars.get(host, {})) for host in stage.hosts}
    _add_former_scopes(stages, snapshot)
    return stages, errors


def _add_former_scopes(stages: list[Stage], snapshot: PillarSnapshot) -> None:
    """Add the scopes that have left pillar. One that another host declares, or may, has only moved."""
    if snapshot.unrendered_ids:
        return
    declared_units = set(list_units(stages))
    for stage in stages:
        for host, scopes in stage.scopes.items():
            former_scopes = snapshot.former_scopes.get(stage.system, {}).get(host, ())
            scopes += [scope for scope in former_scopes if (stage.system, scope) not in declared_units]


def list_units(stages: Iterable[Stage]) -> list[Unit]:
    """Return the system and the name of each scope of these stages."""
    return [(stage.system, scope) for stage in stages for scopes in stage.scopes.values() for scope in scopes]


def select(
    snapshot: PillarSnapshot,
    stage_names: Collection[str],
    targets: Collection[Targets],
    must_match: Targets | None = None,
    use_declared: bool = True,
) -> Selection:
    """Return the units of the named stages, or of all, that each of ``targets`` selects."""
    all_stages, errors = arrange(snapshot, use_declared)
    if must_match:
        must_match.require_matches(set(list_units(all_stages)), snapshot.unrendered_ids)

    def is_targeted(system: str, scope: str) -> bool:
        return all(patterns.selects(system, scope) for patterns in targets)

    has_patterns = not all(patterns.selects_all for patterns in targets)
    stages = select_stages(all_stages, stage_names)
    if has_patterns:
        for stage in stages:
            _narrow_to_targets(stage, is_targeted)
        names_with_hosts = [stage.name for stage in stages if stage.hosts]
        stages = select_stages(stages, names_with_hosts) if names_with_hosts else []
    for stage in stages:
        log.debug(
            "Stage %s: %s on %d hosts, after %s", stage.name, stage.system, len(stage.hosts), stage.after
        )
    errors = {stage.name: errors[stage.name] for stage in stages if stage.name in errors}
    is_partial = has_patterns or bool(stage_names)
    must_have_units = must_match is not None and not must_match.selects_all
    return Selection(snapshot, all_stages, stages, is_targeted, is_partial, errors, None, must_have_units)


def _narrow_to_targets(stage: Stage, is_targeted: UnitFilter) -> None:
    narrow(stage, lambda host, scope: is_targeted(stage.system, scope))


def narrow(stage: Stage, keep: Callable[[str, str], bool]) -> None:
    """Drop each scope for which ``keep(host, scope)`` is false, and the hosts that are left without one."""
    kept = {host: [scope for scope in scopes if keep(host, scope)] for host, scopes in stage.scopes.items()}
    stage.scopes = {host: scopes for host, scopes in kept.items() if scopes}
    stage.hosts = list(stage.scopes)


def run_checked(
    snapshot: PillarSnapshot,
    make_selection: Callable[[], Selection],
    work: Callable[[Selection, list[Row]], Report],
) -> Report:
    """
    Call ``work`` with the selection and the rows of its pillar's warnings, and return its report.

    If that pillar has an error, report that instead, before any host is contacted.
    """
    try:
        selection = make_selection()
    except InputError:  # an error in pillar may be the cause, so any such error is reported first
        pillar_rows = Selection(snapshot, [], [], lambda system, scope: True, False).check_pillars()
        master_rows = [row for row in pillar_rows if row.host == snapshot.opts["id"]]
        if not any(row.status == "failed" for row in master_rows):
            raise
        return _report_pillar_errors(pillar_rows)
    pillar_rows = selection.check_pillars()
    if any(row.status == "failed" for row in pillar_rows):
        return _report_pillar_errors(pillar_rows)
    if not snapshot.hosts_by_system:
        raise InputError(NO_SYSTEMS)
    for error in selection.stage_errors.values():
        raise error
    if selection.must_have_units and not selection.stages:
        raise InputError(NOTHING_SELECTED)
    return work(selection, pillar_rows)


def _report_pillar_errors(rows: list[Row]) -> Report:
    report = build_report(rows, dry_run=True)
    id_count = format_count(len(report.failed), "id")
    return report._replace(summary=f"the pillar of {id_count} has errors, so no host was asked")


def list_stages(snapshot: PillarSnapshot) -> Report:
    """Return the report of ``estate.stages``: each stage's system, its hosts, and what it waits for."""

    def build_listing(selection: Selection, pillar_rows: list[Row]) -> Report:
        results = {}
        for stage in selection.stages:
            provider = find_provider(stage.system)
            results[stage.name] = {
                "result": True,
                "system": stage.system,
                "after": stage.after,
                "hosts": stage.hosts,
                "deletes": any(
                    provider.absent_scopes(snapshot.pillars.get(host, {})) for host in stage.hosts
                ),
            }
        return Report("ok", format_count(len(results), "stage"), results, [])

    return run_checked(snapshot, lambda: select(snapshot, [], []), build_listing)
