"""
Asks the device what a new firewall or NAT rule would hold, for fields whose default is not in ``fields``.

A rule in a list is declared whole but edited in place, so every field that it leaves out must be reset.
"""

from __future__ import annotations

import logging
from contextlib import suppress

from saltext_estate.nodegrid.errors import DeviceError
from saltext_estate.nodegrid.transport import queries
from saltext_estate.nodegrid.transport.session import Session

from . import comparison
from .desired import DesiredSettings
from .text import dependencies, fields, show_output, syntax
from .text.export import Export, Page

log = logging.getLogger(__name__)


def add_rule_defaults(session: Session, current: Export, desired: DesiredSettings) -> None:
    """Fill in ``leftover_rule_fields`` and ``new_rule_values``. Nothing is sent if every field is known."""
    non_defaults_by_chain: dict[str, Export] = {}
    for path in desired.pages:
        names = _uncertain_fields(current, desired, path) if desired.is_fully_declared_rule(path) else []
        if not names:
            continue
        chain = syntax.parent(path)
        if chain not in non_defaults_by_chain:
            non_defaults_by_chain[chain] = _export_non_defaults(session, chain, current)
        leftovers = [name for name in names if non_defaults_by_chain[chain].stored_value(path, name)]
        if leftovers:
            log.debug("%s: reading the defaults of %s for %s", session.endpoint, ", ".join(leftovers), path)
            current.leftover_rule_fields[path] = leftovers
            current.new_rule_values[path] = _preview_new_rule(session, current, desired, path)


def _uncertain_fields(current: Export, desired: DesiredSettings, path: str) -> list[str]:
    """Return the undeclared fields that hold a value, and whose default or controlling field is unknown."""
    page = current.pages.get(path, {})
    names = []
    for name in current.field_names.get(path, ()):
        default = fields.rule_default(name)
        if (
            name in desired.pages[path]
            or name == fields.RULE_NUMBER
            or current.stored_value(path, name) in ("", default)
        ):
            continue
        if default is None or (name not in page and not dependencies.disabling_field(name, page)):
            names.append(name)
    return names


def _export_non_defaults(session: Session, chain: str, current: Export) -> Export:
    """Export the chain's fields that are not at their default. Old firmware cannot, so there all count."""
    try:
        return Export(queries.read_export_text(session, f"{chain} --no-default --not-enabled"))
    except DeviceError:
        log.debug("%s: the export of %s without its defaults was refused", session.endpoint, chain)
        return current


def _preview_new_rule(session: Session, current: Export, desired: DesiredSettings, path: str) -> Page:
    """Type the declared rule into the chain's ``add`` form, read the form, and cancel it."""
    declared = desired.pages[path]
    try:
        session.run(f"cd {syntax.parent(path)}")
        session.run("add")
        for name in dependencies.guess_order(name for name in declared if name != fields.RULE_NUMBER):
            # A value that cannot be set is reported by the plan or by the import.
            with suppress(ValueError):
                value = comparison.spell_value(name, declared[name], current.sample_value(path, name))
                session.send(syntax.format_set_line({name: value}))
        return show_output.parse_page(session.run("show"))
    finally:
        session.reset(thorough=False)
