"""
Asks the device what a new firewall or NAT rule would hold, for fields whose default is not in ``fields``.

A rule in a list is declared whole but edited in place, so every field that it leaves out must be reset.
"""

from __future__ import annotations

from contextlib import suppress

from . import fields, reading, show, syntax, values
from .desired import Desired
from .errors import DeviceError
from .export import Export, Page
from .session import Session


def note_defaults(session: Session, current: Export, desired: Desired) -> None:
    """Fill in ``current.leftovers`` and ``current.new_rules``. Sends nothing if every field is known."""
    customised: dict[str, Export] = {}
    for path in desired.pages:
        names = _uncertain_fields(current, desired, path) if desired.is_whole_rule(path) else []
        if not names:
            continue
        chain = syntax.parent(path)
        if chain not in customised:
            customised[chain] = _without_defaults(session, chain, current)
        leftovers = [name for name in names if customised[chain].stored(path, name)]
        if leftovers:
            current.leftovers[path] = leftovers
            current.new_rules[path] = _new_rule(session, current, desired, path)


def _uncertain_fields(current: Export, desired: Desired, path: str) -> list[str]:
    """List the undeclared fields that hold a value, and whose default or controlling field is unknown."""
    page = current.pages.get(path, {})
    names = []
    for name in current.listed.get(path, ()):
        default = fields.neutral(name)
        if (
            name in desired.pages[path]
            or name == fields.POSITION
            or current.stored(path, name) in ("", default)
        ):
            continue
        if default is None or (name not in page and not fields.switched_off_by(name, page)):
            names.append(name)
    return names


def _without_defaults(session: Session, chain: str, current: Export) -> Export:
    try:
        return Export(reading.export_text(session, f"{chain} --no-default --not-enabled"))
    except DeviceError:  # old firmware lacks the options
        return current


def _new_rule(session: Session, current: Export, desired: Desired, path: str) -> Page:
    """Type the declared rule into the chain's ``add`` form, read the form, and cancel it."""
    declared = desired.pages[path]
    try:
        session.run(f"cd {syntax.parent(path)}")
        session.run("add")
        for name in sorted(declared.keys() - {fields.POSITION}, key=fields.rank):
            # A value that cannot be set is reported by the plan or by the import.
            with suppress(ValueError):
                value = values.spell(name, declared[name], current.sample(path, name))
                session.send(syntax.set_line({name: value}))
        return show.page(session.run("show"))
    finally:
        session.reset(thorough=False)
