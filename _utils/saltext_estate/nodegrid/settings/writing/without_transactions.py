"""Writes settings on firmware without transactions, where the only way back is to write the old values."""

from __future__ import annotations

import logging

from saltext_estate.core.cancellation import shielded
from saltext_estate.core.errors import EstateError, describe_for_log, log_failure
from saltext_estate.core.waiting import Deadline
from saltext_estate.nodegrid.errors import ConnectionLostError, DeviceError
from saltext_estate.nodegrid.settings import planner
from saltext_estate.nodegrid.settings.desired import DeclaredValue, DesiredSettings, Removal
from saltext_estate.nodegrid.settings.planning.edits import Edit
from saltext_estate.nodegrid.settings.text import fields, lists, syntax
from saltext_estate.nodegrid.settings.text.export import Export
from saltext_estate.nodegrid.transport import queries
from saltext_estate.nodegrid.transport.connection import Connection
from saltext_estate.nodegrid.transport.session import Session

from . import tables
from .cli_steps import Step, build_steps, send_steps
from .lockout import AccessRoute

log = logging.getLogger(__name__)


@shielded()
def write(connection: Connection, steps: list[Step], route: AccessRoute | None, before: Export) -> None:
    """Send the steps. If one fails, or a new login on ``route`` does, try to restore ``before``."""
    session = connection.get_write_session()
    timeouts = connection.config.timeouts
    edits = [edit for step in steps for edit in step.edits]
    log.debug("%s: writing %d edits without a transaction", session.endpoint, len(edits))
    try:
        # A device that has left its address goes silent, so a change of access gets the shorter wait.
        send_steps(session, steps, lambda timeout: min(timeout, timeouts.command) if route else timeout)
        sections = dict.fromkeys(syntax.section(edit.path) for edit in edits if edit.is_in_table)
        tables.check_rows_kept(session.endpoint, before, queries.read_settings(session, sections), edits)
    except ConnectionLostError as error:
        if not route:
            raise
        log_failure(error)  # the new login will show whether the device has moved
    except DeviceError as error:
        raise type(error)(f"{error}\n{_undo(session, edits, before)}") from error
    if route:
        try:
            new_session = route.probe_login(Deadline(timeouts.connect))
        except EstateError as error:
            raise EstateError(f"{error}\n{_undo(session, edits, before)}") from error
        connection.clear_login_failures()
        connection.replace_session(new_session)


def _undo(session: Session, edits: list[Edit], before: Export) -> str:
    """Write the old values back, and return a sentence that says whether that worked."""
    log.debug("%s: writing back the old values of %d edits", session.endpoint, len(edits))
    desired = _settings_to_restore(edits, before)
    try:
        session.reset(thorough=True)
        current = queries.read_settings(session, desired.sections)
        send_steps(session, build_steps(planner.make_plan(desired, current, session.config.username).edits))
    except EstateError as error:
        # The error's message may quote an old secret, which nothing masks, so it is not logged.
        log.debug("%s: writing back failed with %s", session.endpoint, describe_for_log(error))
        return "This firmware has no transactions, and the old values could not be put back."
    return "The old values were put back."


def _settings_to_restore(edits: list[Edit], before: Export) -> DesiredSettings:
    """Declare everything that ``edits`` touched to be as it was ``before``."""
    desired = DesiredSettings()

    def declare_page(path: str, fields_to_clear: list[str]) -> None:
        page = dict.fromkeys(fields_to_clear, "") | before.pages[path]
        if syntax.parent(path) == fields.ACCOUNTS:
            page["hash_format_password"] = "yes"  # the export has the old password's hash
        desired.pages[path] = {name: DeclaredValue(value, path) for name, value in page.items()}

    for edit in edits:
        parent = syntax.parent(edit.path)
        if edit.is_in_table:  # its import may have cost other rows
            for item in before.subtree(parent).keys() - desired.pages.keys():
                declare_page(item, [])
        if lists.first_position(parent) is not None:
            desired.list_lengths[parent] = len(before.item_paths(parent))
            desired.pruned_lists.add(parent)
            for item in before.item_paths(parent):
                names = before.field_names[item]
                declare_page(item, [name for name in names if (item, name) not in before.disabled_values])
        elif edit.action == "create":
            new_items = [item for item in lists.enclosing_items(edit.path) if not before.exists(item)]
            desired.removals.append(Removal([*new_items, edit.path][0], {}, edit.path))
        else:
            for path in before.pages:
                if f"{path}/".startswith(f"{edit.path}/"):
                    declare_page(path, list(edit.new) if path == edit.path else [])
    return desired
