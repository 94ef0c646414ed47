"""Checks changes against what a saved plan allows."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Iterable, Sequence

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import PlanExceededError

from . import context, fingerprints
from .changes import Action, Address, Change, merge_by_address
from .context import Allowed

log = logging.getLogger(__name__)

UNTOUCHED = "Nothing was changed here."


def _is_deferred(address: Address, allowed: Allowed) -> bool:
    return any(
        address.unit == prefix.unit
        and prefix.kind in ("", address.kind)
        and address.name.startswith(prefix.name)
        for prefix in allowed.deferred
    )


def find_unplanned(changes: Iterable[Change], allowed: Allowed) -> list[Change]:
    """Return the changes that the plan does not allow. An update keeps only the attributes in question."""
    unplanned = []
    for change in changes:
        extra_names = [
            name
            for name, fingerprint in change.fingerprints.items()
            if not fingerprints.is_among(fingerprint, allowed.fingerprints)
        ]
        if change.fingerprints and not extra_names:
            continue
        if _is_deferred(change.address, allowed) and not change.is_destructive:
            continue
        extra_attributes = {
            name: change.attributes[name] for name in extra_names if name in change.attributes
        }
        if change.action is Action.UPDATE and extra_attributes:
            change = dataclasses.replace(change, attributes=extra_attributes)
        unplanned.append(change)
    return unplanned


def _format_changes(changes: Sequence[Change]) -> str:
    names = []
    for change in merge_by_address(changes):
        attributes = [name for name in change.attributes if name and change.action is Action.UPDATE]
        suffix = f" ({format_names(attributes)})" if attributes else ""
        names.append(f"{change.action.value} {change.address}{suffix}")
    return format_names(names, 10)


def check(changes: Iterable[Change], allowed: Allowed, state_now: str = UNTOUCHED) -> None:
    """Raise PlanExceededError unless the plan allows every change. ``state_now`` goes into its message."""
    unplanned = find_unplanned(changes, allowed)
    if not unplanned:
        return
    log.debug("%d changes of %s are not in the plan", len(unplanned), unplanned[0].address.unit)
    is_deferred = all(_is_deferred(change.address, allowed) for change in unplanned)
    problem = "Deferred work is destructive" if is_deferred else "Not in the plan"
    message = f"{problem}: {_format_changes(unplanned)}. {state_now} Save a new plan, and review it."
    raise PlanExceededError(message, unplanned, is_pending=is_deferred)


def require_planned(changes: Iterable[Change], state_now: str = UNTOUCHED) -> None:
    """
    Call ``check`` if a saved plan limits the current job. Call it with all of a unit's changes at once.

    Without a saved plan, it refuses only the changes that undo what left pillar.
    """
    allowed = context.current_allowed()
    if allowed is None:
        check([change for change in changes if change.left_pillar], Allowed(), state_now)
    else:
        check(changes, allowed, state_now)
