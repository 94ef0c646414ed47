"""
Read all of a device's settings as a snapshot.

Secrets are masked and values that change by themselves are dropped, so equal settings give equal snapshots.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config.secrets import MASK
from saltext_estate.nodegrid.errors import DeviceError
from saltext_estate.nodegrid.settings import open_transactions
from saltext_estate.nodegrid.settings.pillar_secrets import PillarSecrets
from saltext_estate.nodegrid.settings.text import fields, masking, syntax
from saltext_estate.nodegrid.settings.text.export import Export, Page
from saltext_estate.nodegrid.settings.text.port_table import PortTable
from saltext_estate.nodegrid.transport import queries
from saltext_estate.nodegrid.transport.connection import Connection
from saltext_estate.nodegrid.transport.session import Session

log = logging.getLogger(__name__)

Pages = dict[str, Page]  # path -> field -> value

LICENSE_SECTION = "/settings/license"  # never in a snapshot, because its paths may contain the licence keys


def take_snapshot(connection: Connection) -> Pages:
    """Return every field that is in effect, by path. An empty field has the value ``""``."""
    return open_transactions.read_confirmed(connection, _read_snapshot)


def list_sections(session: Session) -> list[str]:
    """Return the paths directly under ``/settings``."""
    return [
        f"/settings/{name}" for name in queries.list_names(session, "/settings") if syntax.is_path_part(name)
    ]


def _read_snapshot(session: Session) -> Pages:
    pages = _export_pages(session, "/settings")
    if not pages:
        raise DeviceError(f"{session.endpoint}: the export of its settings was empty.")
    # An export has no end marker. To detect a truncated one, export its last section again, and every
    # section that it lacks.
    exported_sections = list(dict.fromkeys(map(syntax.section, pages)))
    absent_sections = [
        section for section in list_sections(session) if section not in (*exported_sections, LICENSE_SECTION)
    ]
    log.debug("%s: exported %d pages; checking %s", session.endpoint, len(pages), absent_sections)
    for section in [exported_sections[-1], *absent_sections]:
        try:
            section_pages = _export_pages(session, section)
        except DeviceError:  # not every section can be exported
            log.debug("%s: the device does not export %s", session.endpoint, section)
            continue
        if any(pages.get(path) != page for path, page in section_pages.items()):
            raise DeviceError(f"{session.endpoint}: the export was cut short at {section}, or it changed.")
    _add_physical_ports(session, pages)
    return _rename_communities_and_sort(pages)


def _add_physical_ports(session: Session, pages: Pages) -> None:
    """Say in ``port_name`` where each renamed port is, if the export does not. A restore needs that."""
    if any("port_name" in page for page in pages.values()):
        return
    for port, name in queries.read_port_table(session).names.items():
        if name != port:
            pages.get(f"{fields.DEVICES}/{name}/access", {})["port_name"] = port


def _export_pages(session: Session, root_path: str) -> Pages:
    """Export a path without ``--plain-password``, so that the device sends no secret that it knows of."""
    try:
        export = Export(queries.read_export_text(session, f"{root_path} --include-empty"))
    except DeviceError:  # old firmware lacks the option
        log.debug("%s: exporting %s again without --include-empty", session.endpoint, root_path)
        export = Export(queries.read_export_text(session, root_path))
    return {
        path: masked_page(export, path) for path in export.pages if syntax.section(path) != LICENSE_SECTION
    }


def masked_page(export: Export, path: str) -> Page:
    """
    Return a page with its secrets masked, and without disabled fields, the current time or a rule's number.

    The fields stay in the device's order, which a restore needs.
    """
    page = {
        name: export.pages[path].get(name, "")
        for name in export.field_names[path]
        if (path, name) not in export.disabled_values
        and not fields.sent_along_with(path, name)
        and name != fields.RULE_NUMBER
    }
    return {name: MASK if fields.is_hash(value) else value for name, value in masking.mask_page(page).items()}


def is_community(path: str, page: Page) -> bool:
    """Return whether the page is an SNMP v1 or v2 community, whose path contains its secret."""
    return path.startswith(f"{fields.SNMP}/") and page.get("username") != syntax.leaf(path)


def _rename_communities_and_sort(pages: Pages) -> Pages:
    """
    Give each SNMP community a path without its secret, and sort all pages by path.

    Communities with the same source are numbered in the order of their other fields. Their original order
    would reveal something about the secrets.
    """
    renamed_pages = {path: page for path, page in pages.items() if not is_community(path, page)}
    communities = [page for path, page in pages.items() if path not in renamed_pages]
    for page in sorted(communities, key=str):
        source = re.sub(r"\s", "_", page.get("source") or "default")
        base_path = f"{fields.SNMP}/{MASK}_{source}"
        path = base_path
        number = 1
        while path in renamed_pages:
            number += 1
            path = f"{base_path}~{number}"
        renamed_pages[path] = page
    return {path: renamed_pages[path] for path in sorted(renamed_pages, key=_natural_sort_key)}


def _natural_sort_key(path: str) -> list[list[str]]:
    """Return a key that sorts ttyS2 before ttyS10, and an item directly before its pages."""
    return [[re.sub(r"\d+", lambda digits: digits[0].zfill(12), part), part] for part in path.split("/")]


def mask_declared_secrets(pages: Pages, pillar: Mapping[str, Any]) -> Pages:
    """Return the pages with every field masked that ``pillar`` takes from ``sdb://``, whatever its name."""
    pillar_secrets = PillarSecrets(pillar)
    ports = PortTable.from_pages(pages)
    return {
        path: pillar_secrets.mask_page(ports.to_port_path(path), pillar_secrets.mask_page(path, page))
        for path, page in pages.items()
    }
