"""Finds the deletions that must wait for others, such as a VM's for its cluster's."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Iterable, Mapping
from typing import Any

from saltext_estate.core.providers.discovery import find_provider
from saltext_estate.core.providers.stage import Stage
from saltext_estate.core.providers.stage_run import StageRun
from saltext_estate.estate.plan import dry_run
from saltext_estate.estate.plan.saved_plan import Deletions, SavedPlan, find_deletions
from saltext_estate.estate.removal import former_scopes
from saltext_estate.estate.rows import Row
from saltext_estate.estate.selection import Selection, narrow

from .plan_journal import PlanJournal
from .request import ApplyRequest

log = logging.getLogger(__name__)

WaitingUnits = dict[str, list[str]]  # for each SYSTEM:SCOPE that waits, those that are deleted before it


def _only_absent(stages: Iterable[Stage], selection: Selection) -> list[Stage]:
    """Return the stages that have scopes which are absent or have left pillar, narrowed to those."""
    narrowed = []
    for stage in stages:
        provider = find_provider(stage.system)
        scopes = {}
        for host, host_scopes in stage.scopes.items():
            absent_scopes = [
                *provider.absent_scopes(selection.snapshot.pillars.get(host, {})),
                *selection.snapshot.former_scopes.get(stage.system, {}).get(host, ()),
            ]
            if set(absent_scopes) & set(host_scopes):
                scopes[host] = [scope for scope in host_scopes if scope in absent_scopes]
        if scopes:
            narrowed.append(dataclasses.replace(stage, hosts=list(scopes), scopes=scopes))
    return narrowed


def _only_unplanned(stage: Stage, plan: SavedPlan | None) -> Stage:
    """Return a copy of the stage without the scopes that a saved plan covers."""
    copy = dataclasses.replace(stage)
    narrow(copy, lambda host, scope: not (plan and plan.has_scope(stage.system, host, scope)))
    return copy


def _plan_deletions(selection: Selection, plan: SavedPlan | None) -> list[Deletions]:
    """
    Return the deletions that a dry run finds outside any saved plan, if more than one system has some.

    What cannot be planned counts as depending on every other system's deletions.
    """
    stages = _only_absent(selection.all_stages, selection)
    if plan:  # a cluster that stays may have lost a node
        stages = former_scopes.add_dependent_stages(stages, selection)
    if len({stage.system for stage in stages}) < 2 or not _only_absent(selection.stages, selection):
        return []
    results = dry_run.plan_stages(
        StageRun(_only_unplanned(stage, plan), selection.snapshot, dry_run=True, lists_removals=bool(plan))
        for stage in stages
    )
    deletions = []
    for stage in stages:
        earlier_systems = find_provider(stage.system).after
        possible_needs = [
            f"{other.system}:{scope}"
            for other in stages
            if other.system in earlier_systems
            for scopes in other.scopes.values()
            for scope in scopes
        ]
        for results_by_scope in results[stage.name].values():
            for scope, result in results_by_scope.items():
                unknown = {f"{stage.system}:{scope}": possible_needs}
                deletions.append(find_deletions(result.changes) if result.ok else unknown)
    return deletions


def find_waiting_units(selection: Selection, plan: SavedPlan | None) -> WaitingUnits:
    """Return the selected units whose deletion has to wait for another, even one that is not selected."""
    deletions = [planned.deletions for planned in plan.scopes] if plan else []
    deletions += _plan_deletions(selection, plan)
    deleted_units = {unit for entry in deletions for unit in entry}
    selected_units = {
        f"{stage.system}:{scope}"
        for stage in selection.stages
        for scopes in stage.scopes.values()
        for scope in scopes
    }
    candidates: dict[str, list[str]] = {}  # by their name in lower case, as host names have no case
    for unit in deleted_units & selected_units:
        candidates.setdefault(unit.lower(), []).append(unit)
    waiting: WaitingUnits = {}
    for entry in deletions:
        for unit, needed_units in entry.items():
            for needed_unit in {match for name in needed_units for match in candidates.get(name.lower(), ())}:
                waiting.setdefault(needed_unit, []).append(unit)
    log.debug("Deletions that wait for others: %s", waiting)
    return waiting


def find_finished_units(opts: Mapping[str, Any], plan: SavedPlan) -> set[str]:
    """Return the units that earlier applies of the plan have finished, with every deletion made."""
    system_by_stage = {planned.stage: planned.system for planned in plan.scopes}
    finished_units = {
        f"{system}:{scope}"
        for stage_name, system in system_by_stage.items()
        for _, scope in PlanJournal(opts, plan.id, stage_name).finished
    }
    return finished_units - {
        f"{planned.system}:{planned.scope}" for planned in plan.scopes if planned.missing_consent
    }


def find_done_units(request: ApplyRequest, selection: Selection, rows: Iterable[Row]) -> set[str]:
    """Return the units that are as declared, after the first pass of an apply has returned ``rows``."""
    if request.plan:
        return find_finished_units(request.opts, request.plan)
    succeeded = {(row.stage, row.host) for row in rows if row.status in ("changed", "unchanged")}
    return {
        f"{stage.system}:{scope}"
        for stage in selection.stages
        for host, scopes in stage.scopes.items()
        if (stage.name, host) in succeeded
        for scope in scopes
    }
