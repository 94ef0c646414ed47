"""What is on record about the replacement of a node, from before its first step until after its last."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Literal

from saltext_estate.core.plan.changes import Diff
from saltext_estate.core.plan.ownership import OwnershipRecord

REPLACEMENT = "replacement"  # the kind of its entry

# In order: the temporary node is added, the old one removed, the new one added, the temporary one removed.
Phase = Literal["preparing", "removing", "adding", "cleaning"]
PHASE_DESCRIPTIONS: dict[Phase, str] = {
    "preparing": "The old node is still there.",
    "removing": "The old node is drained, and its removal has begun.",
    "adding": "The old node and its VM are gone. The new node has yet to join.",
    "cleaning": "The new node has joined. Only the temporary one has yet to go.",
}


def to_temporary(host: str) -> str:
    """Return the name that the temporary node has in place of a node's, a VM's or a minion's."""
    short_name, dot, domain = host.partition(".")
    return f"{short_name}-temp{dot}{domain}"


@dataclass
class Replacement:
    """One node's replacement, with what identified and described the old node and its VM."""

    node: str
    minion: str
    vm: str
    node_uid: str | None  # None if it had not registered
    vm_identity: Any
    node_changes: dict[str, Diff]
    vm_changes: dict[str, Diff]
    has_temporary: bool
    phase: Phase = "preparing"

    def save(self, record: OwnershipRecord, phase: Phase) -> None:
        """Put it on record, as being in this phase."""
        self.phase = phase
        record.track(REPLACEMENT, self.node, "fields", None, (), **asdict(self))
        record.save()


def read_all(record: OwnershipRecord) -> dict[str, Replacement]:
    """Return the unfinished replacements in a cluster's record, by node."""
    return {
        name: Replacement(**entry.details)
        for (kind, name), entry in record.entries.items()
        if kind == REPLACEMENT
    }
