"""Writes on firmware that has no transactions, where the only way back is to write the old values."""

from __future__ import annotations

from ..core.errors import EstateError
from ..core.stopping import uninterrupted
from ..core.waiting import Deadline
from . import fields, plan, reading, steps, syntax
from .access import Route
from .connection import Connection
from .desired import Desired, Removal, Value
from .errors import DeviceError, Lost
from .export import Export
from .plan import Edit
from .session import Session


@uninterrupted()
def write(connection: Connection, work: list[steps.Step], route: Route | None, before: Export) -> None:
    session, limits = connection.writer(), connection.config.timeouts
    edits = [edit for step in work for edit in step.edits]
    try:
        # A device that has left its address goes silent, so a change of access gets the shorter wait.
        steps.perform(session, work, lambda limit: min(limit, limits.command) if route else limit)
    except Lost:
        if not route:
            raise
    except DeviceError as err:
        raise type(err)(f"{err}\n{_undo(session, edits, before)}") from None
    if route:
        try:
            probe = route.probe(Deadline(limits.connect))
        except EstateError as err:
            raise EstateError(f"{err}\n{_undo(session, edits, before)}") from None
        connection.forgive()
        connection.adopt(probe)


def _undo(session: Session, edits: list[Edit], before: Export) -> str:
    desired = _restoring(edits, before)
    try:
        session.reset(thorough=True)
        held = reading.observe(session, desired.sections)
        steps.perform(session, steps.build(plan.make(desired, held, session.config.username).edits))
    except EstateError:
        return "This firmware has no transactions, and the old values could not be put back."
    return "The old values were put back."


def _restoring(edits: list[Edit], before: Export) -> Desired:
    """Declare everything that ``edits`` touched to be as it was ``before``."""
    desired = Desired()

    def declare(path: str, cleared: list[str]) -> None:
        page = dict.fromkeys(cleared, "") | before.pages[path]
        if syntax.parent(path) == fields.ACCOUNTS:
            page["hash_format_password"] = "yes"
        desired.pages[path] = {name: Value(held, path) for name, held in page.items()}

    for edit in edits:
        parent = syntax.parent(edit.path)
        if fields.first_position(parent) is not None:
            desired.whole_lists[parent] = len(before.items(parent))
            desired.prune.add(parent)
            for item in before.items(parent):
                listed = before.listed[item]
                declare(item, [name for name in listed if (item, name) not in before.switched_off])
        elif edit.action == "create":
            desired.removals.append(Removal(edit.path, {}, edit.path))
        else:
            for path in before.pages:
                if f"{path}/".startswith(f"{edit.path}/"):
                    declare(path, list(edit.new) if path == edit.path else [])
    return desired
