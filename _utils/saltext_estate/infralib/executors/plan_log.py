"""Reads a plan from a cloud job's log. Pure."""

from __future__ import annotations

import re
from typing import Any

from saltext_estate.core.output.results import describe_change

from .base import Counts

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# Only at the start of a line, where no value of a resource can stand.
_TOTALS = re.compile(r"(?:Plan|ArgoCD Applications): (\d+ (?:to|has) .*)")
_WORDS = {
    "to add": 0,
    "to change": 1,
    "has changed": 1,
    "to destroy": 2,
    "to forget": 2,
    "has RequiredPruning": 2,
    "to import": 3,
}
_NOTHING = ("No changes. Your infrastructure", "No changes. No objects need")
_OUTPUTS = "You can apply this plan to save these new output values"
_RESOURCE = re.compile(
    r"  ?# (\S.*?)(?: is tainted, so(?: it)?)? "
    r"(?:(?:will|must) be (created|updated|destroyed|replaced|imported)"
    r"|has (moved)|will no longer be managed|will be removed from the)"
)
_MOST_ERRORS = 20


class Log:
    def __init__(self) -> None:
        self.counts: Counts | None = None  # until a line has said
        self.changes: dict[str, Any] = {}
        self.errors: list[str] = []
        self._forgotten: set[str] = set()

    def read(self, text: str) -> None:
        for line in _COLOUR.sub("", text).splitlines():
            if totals := _TOTALS.match(line):
                self._count(totals[1], is_terraform=line.startswith("Plan"))
            elif line.startswith((*_NOTHING, _OUTPUTS)):
                self.counts = self.counts or Counts()
                self.changes |= (
                    {"outputs": describe_change("present", "updated")} if line.startswith(_OUTPUTS) else {}
                )
            elif found := _RESOURCE.match(line):
                word = found[2] or found[3] or "forgotten"
                if word == "forgotten":
                    self._forgotten.add(found[1])
                self.changes[found[1]] = describe_change(
                    None if word in ("created", "imported") else "present", word
                )
            elif line.lstrip("│ ").startswith("Error: ") and len(self.errors) < _MOST_ERRORS:
                self.errors.append(line.lstrip("│ "))

    def _count(self, text: str, is_terraform: bool) -> None:
        """Unknown words leave the plan unread. Terraform prints zeros when it only moves things."""
        parts = re.findall(r"(\d+) (\w+ \w+)", text)
        if all(words in _WORDS for _, words in parts):
            sums = [sum(int(number) for number, words in parts if _WORDS[words] == at) for at in range(4)]
            if "to forget" not in text:  # unlike OpenTofu, Terraform leaves these out of its totals
                sums[_WORDS["to forget"]] += len(self._forgotten)
            self.counts = Counts(*map(max, sums, self.counts or Counts()))
            if not self.changes and (is_terraform or any(sums)):
                self.changes["plan"] = describe_change(None, str(self.counts) or "moves")
