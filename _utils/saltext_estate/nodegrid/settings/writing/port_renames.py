"""Renames ports, which no import can do, and makes sure that their grants stay with them."""

from __future__ import annotations

from typing import NamedTuple

from saltext_estate.nodegrid.errors import DeviceError, WriteConflictError
from saltext_estate.nodegrid.settings.planning.edits import Edit
from saltext_estate.nodegrid.settings.text import fields, lists, syntax
from saltext_estate.nodegrid.settings.text.export import Export
from saltext_estate.nodegrid.transport import queries
from saltext_estate.nodegrid.transport.session import Session


class Rename(NamedTuple):
    """One use of the command ``rename``."""

    port: str
    new_name: str


def group_renames(edits: list[Edit]) -> list[list[Edit]]:
    """
    Return the renames in groups, in an order in which each name is free when it is needed.

    A group of several is a cycle: each port takes the name of the next, and the last that of the first.
    """
    groups: list[list[Edit]] = []
    pending = list(edits)

    def find_holder(edit: Edit) -> Edit | None:
        name = edit.new["name"].lower()
        return next(
            (other for other in pending if other is not edit and other.old["name"].lower() == name), None
        )

    while pending:
        chain = [pending[0]]  # each waits for the name of the next
        holder = find_holder(chain[-1])
        while holder and holder not in chain:
            chain.append(holder)
            holder = find_holder(holder)
        groups.append(chain[chain.index(holder) :] if holder else chain[-1:])
        pending = [edit for edit in pending if edit not in groups[-1]]
    return groups


def list_renames(group: list[Edit]) -> list[Rename]:
    """Return the renames for one group. In a cycle, the first port steps aside under a temporary name."""
    renames = [Rename(syntax.leaf(edit.path), edit.new["name"]) for edit in reversed(group)]
    if len(group) > 1:
        renames.insert(0, Rename(renames[-1].port, f"{renames[-1].port}-renaming"))
    return renames


def send(session: Session, renames: list[Rename], timeout: float) -> list[Edit]:
    """
    Rename the ports, and return the edits that give each of them the grants that it had.

    Whether a device moves a grant along with its port is not documented.
    """
    before = queries.read_settings(session, [fields.GROUPS], timeout)
    names = dict(before.ports.names)
    session.run(f"cd {fields.DEVICES}", timeout)
    for port, new_name in renames:
        _open_form(session, port, names[port], timeout)
        for command in (syntax.format_set_line({"new_name": new_name}), "commit"):
            session.run(command, timeout)
            if session.prompt.kind == "question":
                session.run("yes", timeout)
        names[port] = new_name
    session.run("cd /", timeout)
    after = queries.read_settings(session, [fields.GROUPS], timeout)
    for port, name in names.items():
        if after.ports.names.get(port) != name:
            raise DeviceError(f"{session.endpoint}: after the renames, {port} is not called {name}.")
    return _plan_grant_repairs(before, after)


def _open_form(session: Session, port: str, name: str, timeout: float) -> None:
    """Open the form with the physical port, as the vendor does. A renamed port may need its name instead."""
    try:
        session.run(f"rename {port}", timeout)
    except DeviceError as error:
        if name == port or isinstance(error, WriteConflictError) or not syntax.can_be_typed(name):
            raise
        session.run(f"rename {syntax.format_path(name)}", timeout)


def _plan_grant_repairs(before: Export, after: Export) -> list[Edit]:
    edits = [
        Edit(path, path, "delete", page, device_path=after.device_path(path))
        for path, page in after.pages.items()
        if lists.is_grant(path) and path not in before.pages
    ]
    return edits + [
        Edit(path, path, "create", {}, page, page, device_path=after.device_path(path))
        for path, page in before.pages.items()
        if lists.is_grant(path) and after.pages.get(path) != page
    ]
