"""Decides which plans need a person's approval, by the agent's rules."""

from __future__ import annotations

from collections.abc import Iterable

from saltext_estate.infralib.config import versions
from saltext_estate.infralib.config.schema import Command, Step
from saltext_estate.infralib.executors.base import ChangeCounts

VersionChange = tuple[str | None, str]  # a module's applied version, if it has one, and its planned version


def describe_rule(step: Step, command: Command) -> str:
    """Return the step's approval setting for a command as the config spells it: ``approve: always``."""
    if not (step.manual_approve_run or step.manual_approve_update):
        return f"approve: {step.approve or 'always'}"
    if command == "run":
        return f"manual_approve_run: {step.manual_approve_run or 'changes'}"
    return f"manual_approve_update: {step.manual_approve_update or 'removes'}"


def is_rejected(step: Step, command: Command) -> bool:
    """Return whether the step's setting is ``reject``, which fails it after its plan."""
    return describe_rule(step, command).endswith("reject")


def _any_version_rises(version_changes: Iterable[VersionChange], part_count: int) -> bool:
    """Return whether a version rises in its first ``part_count`` parts. A branch counts as a rise."""
    pairs = [
        (versions.parse(old), versions.parse(new)) for old, new in version_changes if old not in (None, new)
    ]
    return any(not (old and new) or new.numbers[:part_count] > old.numbers[:part_count] for old, new in pairs)


def get_approval_reason(
    step: Step, command: Command, counts: ChangeCounts, version_changes: Iterable[VersionChange]
) -> str:
    """Return why a plan needs approval, or an empty string if it may be applied at once."""
    rule = describe_rule(step, command)
    key, _, value = rule.partition(": ")
    removals = counts.destroy or counts.imports  # the agent treats an import as it does a destroy
    never_asks = value == ("force" if key == "approve" else "never")
    if never_asks:
        return ""
    if (counts.change or removals) and any(module.is_external for module in step.modules):
        return "it has an external module"
    if key == "approve":
        part_count = {"minor": 2, "major": 1}.get(value)
        covers_changes = _any_version_rises(version_changes, part_count) if part_count else value == "always"
        needs_approval = removals or (counts.change and covers_changes)
    else:
        by_setting = {"always": any(counts), "changes": counts.change or removals, "removes": removals}
        needs_approval = by_setting.get(value, False)
    return rule if needs_approval else ""
