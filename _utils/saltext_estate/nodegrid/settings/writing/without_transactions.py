"""Writes on firmware that has no transactions, where the only way back is to write the old values."""

from __future__ import annotations

from saltext_estate.core.cancellation import shielded
from saltext_estate.core.errors import EstateError
from saltext_estate.core.waiting import Deadline
from saltext_estate.nodegrid.errors import ConnectionLostError, DeviceError
from saltext_estate.nodegrid.settings import planner
from saltext_estate.nodegrid.settings.desired import DeclaredValue, DesiredSettings, Removal
from saltext_estate.nodegrid.settings.planner import Edit
from saltext_estate.nodegrid.settings.text import fields, syntax
from saltext_estate.nodegrid.settings.text.export import Export
from saltext_estate.nodegrid.transport import queries
from saltext_estate.nodegrid.transport.connection import Connection
from saltext_estate.nodegrid.transport.session import Session

from . import cli_steps
from .lockout import AccessRoute


@shielded()
def write(
    connection: Connection, work: list[cli_steps.Step], route: AccessRoute | None, before: Export
) -> None:
    session, limits = connection.get_write_session(), connection.config.timeouts
    edits = [edit for step in work for edit in step.edits]
    try:
        # A device that has left its address goes silent, so a change of access gets the shorter wait.
        cli_steps.send_steps(session, work, lambda limit: min(limit, limits.command) if route else limit)
    except ConnectionLostError:
        if not route:
            raise
    except DeviceError as err:
        raise type(err)(f"{err}\n{_undo(session, edits, before)}") from None
    if route:
        try:
            probe = route.probe_login(Deadline(limits.connect))
        except EstateError as err:
            raise EstateError(f"{err}\n{_undo(session, edits, before)}") from None
        connection.clear_login_failures()
        connection.replace_session(probe)


def _undo(session: Session, edits: list[Edit], before: Export) -> str:
    desired = _restoring(edits, before)
    try:
        session.reset(thorough=True)
        held = queries.read_settings(session, desired.sections)
        cli_steps.send_steps(
            session, cli_steps.build_steps(planner.make_plan(desired, held, session.config.username).edits)
        )
    except EstateError:
        return "This firmware has no transactions, and the old values could not be put back."
    return "The old values were put back."


def _restoring(edits: list[Edit], before: Export) -> DesiredSettings:
    """Declare everything that ``edits`` touched to be as it was ``before``."""
    desired = DesiredSettings()

    def declare(path: str, cleared: list[str]) -> None:
        page = dict.fromkeys(cleared, "") | before.pages[path]
        if syntax.parent(path) == fields.ACCOUNTS:
            page["hash_format_password"] = "yes"
        desired.pages[path] = {name: DeclaredValue(held, path) for name, held in page.items()}

    for edit in edits:
        parent = syntax.parent(edit.path)
        if fields.first_position(parent) is not None:
            desired.list_lengths[parent] = len(before.item_paths(parent))
            desired.pruned_lists.add(parent)
            for item in before.item_paths(parent):
                listed = before.field_names[item]
                declare(item, [name for name in listed if (item, name) not in before.disabled_values])
        elif edit.action == "create":
            desired.removals.append(Removal(edit.path, {}, edit.path))
        else:
            for path in before.pages:
                if f"{path}/".startswith(f"{edit.path}/"):
                    declare(path, list(edit.new) if path == edit.path else [])
    return desired
