"""Record the restart of a service."""

from __future__ import annotations

from saltext_estate.core.plan.changes import Diff
from saltext_estate.core.plan.recorder import Recorder, Write

KIND = "service"

# What every start and restart binds, whatever its cause. So a plan's restart still covers the one that a
# killed run has left pending, or the start of a service that it has left stopped.
RESTARTED = {"restarted": True}


def restart(recorder: Recorder, unit: str, attribute: str, diff: Diff, write: Write) -> None:
    """Start or restart a service by calling ``write``, as a disruptive change."""
    recorder.update(KIND, unit, {attribute: diff}, write, desired=RESTARTED, disruptive=True)
