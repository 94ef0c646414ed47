"""The agent's table of which plans need a person. Pure."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from saltext_estate.infralib.config import versions
from saltext_estate.infralib.config.schema import Step
from saltext_estate.infralib.executors.base import Counts

Command = Literal["run", "update"]


def setting(step: Step, command: Command) -> str:
    """As the config spells it."""
    if not (step.manual_approve_run or step.manual_approve_update):
        return f"approve: {step.approve or 'always'}"
    given = (
        (step.manual_approve_run or "changes")
        if command == "run"
        else (step.manual_approve_update or "removes")
    )
    return f"manual_approve_{command}: {given}"


def rejects(step: Step, command: Command) -> bool:
    return setting(step, command).endswith("reject")


def _rises(moves: Iterable[tuple[str | None, str]], places: int) -> bool:
    """A move to or from a branch could be any."""
    pairs = [(versions.parse(old), versions.parse(new)) for old, new in moves if old not in (None, new)]
    return any(not (old and new) or new.numbers[:places] > old.numbers[:places] for old, new in pairs)


def why_manual(step: Step, command: Command, counts: Counts, moves: Iterable[tuple[str | None, str]]) -> str:
    """Nothing, if the plan may be applied unasked. ``moves`` are each module's applied and coming version."""
    rule = setting(step, command)
    key, _, value = rule.partition(": ")
    removes = counts.destroy or counts.imports
    if (counts.change or removes) and any(module.is_external for module in step.modules):
        return "it has an external module"
    if key == "approve":
        places = {"minor": 2, "major": 1}.get(value)
        holds_changes = _rises(moves, places) if places else value == "always"
        is_manual = value != "force" and (removes or (counts.change and holds_changes))
    else:
        is_manual = {"always": any(counts), "changes": counts.change or removes, "removes": removes}.get(
            value, False
        )
    return rule if is_manual else ""
