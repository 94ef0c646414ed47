"""Parses a plan from the log of a cloud pipeline, which is the only form in which it is available."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from saltext_estate.core.plan.changes import Action, Diff, describe_change

from .base import ChangeCounts, PlannedChange

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# Matched only at the start of a line, where a resource's own values cannot appear.
_TOTALS_LINE = re.compile(r"(?:Plan|ArgoCD Applications): (\d+ (?:to|has) .*)")
_COUNT_FIELDS = {
    "to add": "add",
    "to change": "change",
    "has changed": "change",
    "to destroy": "destroy",
    "to forget": "destroy",
    "has RequiredPruning": "destroy",
    "to import": "imports",
}
_NO_CHANGES_LINES = ("No changes. Your infrastructure", "No changes. No objects need")
_OUTPUTS_ONLY_LINE = "You can apply this plan to save these new output values"
_RESOURCE_LINE = re.compile(
    r"  ?# (\S.*?)(?: is tainted, so(?: it)?)? "
    r"(?:(?:will|must) be (created|updated|destroyed|replaced|imported)"
    r"|has (moved)|will no longer be managed|will be removed from the)"
)
_ACTIONS_BY_WORD = {
    "created": Action.CREATE,
    "updated": Action.UPDATE,
    "destroyed": Action.DELETE,
    "replaced": Action.REPLACE,
}
_DEPOSED_SUFFIX = re.compile(r" \(deposed object \w+\)$")
_OUTPUTS_KEY = "outputs"
_TOTALS_KEY = "plan"
_MAX_ERRORS = 20


def parse_entries(entries: Mapping[str, Diff]) -> list[PlannedChange]:
    """Return the changes for the log's word on each resource, which is also what a pending plan stores."""
    planned_changes = []
    for key, sides in entries.items():
        action = None if key == _OUTPUTS_KEY else _ACTIONS_BY_WORD.get(sides["new"])
        planned = PlannedChange(
            action or Action.UPDATE,
            (key,),
            {"": sides},
            importing=sides["new"] == "imported",
            resource=_DEPOSED_SUFFIX.sub("", key) if action else "",
        )
        planned_changes.append(planned)
    return planned_changes


class PlanLogParser:
    """Collects a plan's counts, changed resources and errors as the lines of its log arrive."""

    def __init__(self) -> None:
        self.counts: ChangeCounts | None = None  # until the log has given its totals
        self.changes: dict[str, Any] = {}
        self.errors: list[str] = []
        self._forgotten_addresses: set[str] = set()

    @property
    def planned_changes(self) -> list[PlannedChange]:
        """The typed changes. If the totals destroy more than the log names, they count as a deletion."""
        planned_changes = parse_entries(self.changes)
        named_count = sum(planned.action.is_destructive for planned in planned_changes)
        if not self.counts or self.counts.destroy <= named_count + len(self._forgotten_addresses):
            return planned_changes
        totals = {"": describe_change(None, str(self.counts))}
        deletion = PlannedChange(Action.DELETE, (_TOTALS_KEY,), totals, identity=self.counts)
        return [*(planned for planned in planned_changes if planned.path != deletion.path), deletion]

    def feed(self, text: str) -> None:
        """Parse one or more further lines."""
        for line in _COLOUR.sub("", text).splitlines():
            totals = _TOTALS_LINE.match(line)
            resource = _RESOURCE_LINE.match(line)
            if totals:
                self._parse_totals(totals[1], is_terraform=line.startswith("Plan"))
            elif line.startswith((*_NO_CHANGES_LINES, _OUTPUTS_ONLY_LINE)):
                self.counts = self.counts or ChangeCounts()
                if line.startswith(_OUTPUTS_ONLY_LINE):
                    self.changes[_OUTPUTS_KEY] = describe_change("present", "updated")
            elif resource:
                address = resource[1]
                action = resource[2] or resource[3] or "forgotten"
                if action == "forgotten":
                    self._forgotten_addresses.add(address)
                old = None if action in ("created", "imported") else "present"
                self.changes[address] = describe_change(old, action)
            elif line.lstrip("│ ").startswith("Error: ") and len(self.errors) < _MAX_ERRORS:
                self.errors.append(line.lstrip("│ "))

    def _parse_totals(self, text: str, is_terraform: bool) -> None:
        """Take the counts from a totals line, unless it has an unknown action, which must not be approved."""
        phrases = re.findall(r"(\d+) (\w+ \w+)", text)
        if not all(phrase in _COUNT_FIELDS for _, phrase in phrases):
            return
        totals = dict.fromkeys(ChangeCounts._fields, 0)
        for count, phrase in phrases:
            totals[_COUNT_FIELDS[phrase]] += int(count)
        if "to forget" not in text:  # unlike OpenTofu, Terraform leaves these out of its totals
            totals["destroy"] += len(self._forgotten_addresses)
        self.counts = ChangeCounts(*map(max, totals.values(), self.counts or ChangeCounts()))
        # Terraform prints totals of zero when it only moves resources.
        if not self.changes and (is_terraform or any(totals.values())):
            self.changes[_TOTALS_KEY] = describe_change(None, str(self.counts) or "moves")
