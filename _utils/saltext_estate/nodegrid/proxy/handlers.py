"""A proxy's side of a stage: it applies the formula to its device."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from functools import partial

from saltext_estate.core.plan.recorder import result_of, run_unit
from saltext_estate.core.plan.result import Result
from saltext_estate.core.providers.formula import FormulaRun
from saltext_estate.core.providers.minion import Minion
from saltext_estate.nodegrid.provider import DEVICES

APPLY = "apply"  # the operation that follows a survey


def run_formula(minion: Minion, dry_run: bool) -> Result:
    """Apply the formula. The changes' paths lose the state's name, so rows are the same with any route."""
    formula = FormulaRun(minion.functions, DEVICES.name, minion.id, DEVICES.formula, has_salt_states=False)
    result = formula.run(dry_run)
    result.changes = [dataclasses.replace(change, path=change.path[1:]) for change in result.changes]
    return result


def apply(minion: Minion, preview_first: Collection[str]) -> Result:
    """
    Change a device that has been surveyed.

    Each state checks all its own changes against a saved plan before it writes. So only the devices in
    ``preview_first``, on which several states have work, need another dry run to be checked as a whole.
    """
    if minion.id in preview_first:
        return run_unit(partial(run_formula, minion), dry_run=False)
    return result_of(partial(run_formula, minion, dry_run=False))
