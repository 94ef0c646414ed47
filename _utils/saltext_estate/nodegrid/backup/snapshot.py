"""All of a device's settings, masked and free of noise, so that two equal devices give equal snapshots."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from saltext_estate.core.config.secrets import MASK
from saltext_estate.nodegrid.errors import DeviceError
from saltext_estate.nodegrid.settings import open_transactions
from saltext_estate.nodegrid.settings.pillar_secrets import PillarSecrets
from saltext_estate.nodegrid.settings.text import fields, masking, syntax
from saltext_estate.nodegrid.settings.text.export import Export, Page
from saltext_estate.nodegrid.transport import queries
from saltext_estate.nodegrid.transport.connection import Connection
from saltext_estate.nodegrid.transport.session import Session

Pages = dict[str, Page]

LICENSE_SECTION = "/settings/license"  # its paths may hold the keys


def take_snapshot(connection: Connection) -> Pages:
    """Path -> field -> value, for every field in effect. One that holds nothing is ``""``."""
    return open_transactions.read_confirmed(connection, _take)


def list_sections(session: Session) -> list[str]:
    names = [name.removesuffix("/") for name in session.run("ls /settings").split()]
    return [f"/settings/{name}" for name in names if syntax.is_path_part(name)]


def _take(session: Session) -> Pages:
    whole = _export(session, "/settings")
    if not whole:
        raise DeviceError(f"{session.endpoint}: the export of its settings was empty.")
    # Nothing marks an export's end. So ask again for the section that it ended in, and those that it lacks.
    seen = list(dict.fromkeys(map(syntax.section, whole)))
    for section in [
        seen[-1],
        *(one for one in list_sections(session) if one not in (*seen, LICENSE_SECTION)),
    ]:
        again: Pages = {}
        with suppress(DeviceError):  # not every section can be exported
            again = _export(session, section)
        if any(whole.get(path) != page for path, page in again.items()):
            raise DeviceError(f"{session.endpoint}: the export was cut short at {section}, or it changed.")
    return _labelled(whole)


def _export(session: Session, path: str) -> Pages:
    """The device masks what it knows to be secret, so no password crosses the wire."""
    try:
        held = Export(queries.read_export_text(session, f"{path} --include-empty"), allow_spaces=True)
    except DeviceError:  # old firmware lacks the option
        held = Export(queries.read_export_text(session, path), allow_spaces=True)
    return {
        place: masked_page(held, place) for place in held.pages if syntax.section(place) != LICENSE_SECTION
    }


def masked_page(held: Export, path: str) -> Page:
    """Masked, and without the clock's readings or a rule's position. A restore needs the device's order."""
    values = {
        name: held.pages[path].get(name, "")
        for name in held.field_names[path]
        if (path, name) not in held.disabled_values
        and not fields.sent_along_with(path, name)
        and name != fields.RULE_NUMBER
    }
    return {name: MASK if fields.is_hash(text) else text for name, text in masking.mask_page(values).items()}


def is_masked(value: str) -> bool:
    return value == MASK or f"{MASK}@" in value


def is_community(path: str, page: Page) -> bool:
    return path.startswith(f"{fields.SNMP}/") and page.get("username") != syntax.leaf(path)


def _labelled(pages: Pages) -> Pages:
    """Communities are numbered by their other fields, since their own order would tell of the secret."""
    result = {path: page for path, page in pages.items() if not is_community(path, page)}
    for page in sorted((page for path, page in pages.items() if path not in result), key=str):
        source = re.sub(r"\s", "_", page.get("source") or "default")
        label, number = f"{fields.SNMP}/{MASK}_{source}", 1
        path = label
        while path in result:
            number += 1
            path = f"{label}~{number}"
        result[path] = page
    return {path: result[path] for path in sorted(result, key=_natural)}


def _natural(path: str) -> list[list[str]]:
    """ttyS2 before ttyS10, and an item just before its pages."""
    return [[re.sub(r"\d+", lambda digits: digits[0].zfill(12), part), part] for part in path.split("/")]


def mask_declared_secrets(pages: Pages, source: Mapping[str, Any]) -> Pages:
    """Also mask what the pillar ``source`` takes from ``sdb://``, whatever the field is called."""
    declared = PillarSecrets(source)
    return {path: declared.mask_page(path, page) for path, page in pages.items()}
