"""Applies the ``deployd`` SLS inside the job of a stage or a rollout, and makes one result of its states."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from saltext_estate.core.plan.changes import Action
from saltext_estate.core.plan.result import Result
from saltext_estate.core.providers.formula import FormulaRun, StateResult, combine_states

from .changes import PACKAGE, SYSTEM

log = logging.getLogger(__name__)

_RECORD_STATE_ID = "deployd-record"


def new(salt_functions: Mapping[str, Callable[..., Any]], host: str) -> FormulaRun:
    """Return a run of the formula on this host."""
    return FormulaRun(salt_functions, SYSTEM, host, "deployd")


def combine(states: list[StateResult]) -> Result:
    """Return one result, in which each change's path starts with its step of the formula."""
    result = combine_states([_with_step_paths(state, states) for state in states])
    if any(change.address.kind == PACKAGE and change.action is Action.CREATE for change in result.changes):
        # There is nothing to disrupt yet. The fingerprints still allow restarting what the package starts.
        result.changes = [replace(change, disruptive=False) for change in result.changes]
    log.debug("The formula ended as %s, with %d changes", result.status, len(result.changes))
    return replace(result, comment="") if result.ok else result


def _with_step_paths(state: StateResult, states: list[StateResult]) -> StateResult:
    """
    Drop the name of the record's state, whose changes are already by step.

    Most repeat the change of another state. Those keep only their fingerprints, which a resumed run needs.
    """
    if state.id != _RECORD_STATE_ID:
        return state
    changed_steps = {(other.name,) for other in states if other.result.changes}
    changes = [
        replace(change, attributes={}) if change.path in changed_steps else change
        for change in state.result.changes
    ]
    return state._replace(name="", result=replace(state.result, changes=changes))
