"""
Builds the import of a whole table, and checks that its other rows are still there afterwards.

The vendor's own code never imports a part of the DHCP ranges, the DHCP hosts or the authentication servers.
So an import is taken to replace such a table, and every row is sent again with the changed ones.
"""

from __future__ import annotations

from collections.abc import Iterable

from saltext_estate.nodegrid.errors import DeviceError
from saltext_estate.nodegrid.settings.planning.edits import Edit
from saltext_estate.nodegrid.settings.text import dependencies, fields, lists, masking, syntax
from saltext_estate.nodegrid.settings.text.export import Export, Page


def is_local_method(page: Page) -> bool:
    """Return whether the page is that of the local authentication method, which no import may name."""
    return page.get("method") == "local"


def format_import(table_path: str, table: Export, edits: list[Edit]) -> list[str] | None:
    """
    Return the lines of the table as ``edits`` leave it, or None if a row cannot be sent again as it is.

    ``table`` is its export without disabled fields. ``edits`` add at most one DHCP host, and delete nothing.
    """
    edits_by_path = {edit.path: edit for edit in edits}
    rows = {}
    for path in table.item_paths(table_path):
        page = table.pages[path]
        if is_local_method(page):
            continue
        edit = edits_by_path.pop(path, None)
        new_values = edit.to_send if edit else {}
        # An empty secret may be one that the device does not export.
        old_values = {
            name: page.get(name, "")
            for name in table.field_names[path]
            if name in page or not fields.is_secret(name)
        }
        row = old_values | new_values
        row = {name: row[name] for name in row if not dependencies.disabling_field(name, row)}
        kept_values = {name: value for name, value in row.items() if name not in new_values}
        if _may_disable_unknown_fields(new_values) or not _can_be_typed_back(kept_values):
            return None
        rows[table.device_path(path)] = {name: row[name] for name in dependencies.controllers_first(row)}
    for path, edit in edits_by_path.items():
        rows[f"{table_path}/{lists.NEW_HOST}" if lists.is_dhcp_host(path) else path] = edit.to_send
    return [
        f"{path} {syntax.format_assignment(name, value)}"
        for path, row in rows.items()
        for name, value in row.items()
    ]


def _may_disable_unknown_fields(new_values: Page) -> bool:
    return any(
        value == "no" and dependencies.may_enable_others(name) and not dependencies.is_known_controller(name)
        for name, value in new_values.items()
    )


def _can_be_typed_back(page: Page) -> bool:
    """Return whether an import would give each field the value that it has. An export may escape quotes."""
    try:
        for name, value in page.items():
            syntax.format_assignment(syntax.parse_field_name(name), value)
    except ValueError:
        return False
    return not any(masking.is_masked(value) or set(value) & set('"\\') for value in page.values())


def check_rows_kept(endpoint: object, before: Export, after: Export, edits: Iterable[Edit]) -> None:
    """
    Raise ``DeviceError`` if a table that ``edits`` change has lost a row, or a value, that they do not touch.

    Rows are compared by content, since deleting a server renumbers the later ones.
    """
    table_edits = [edit for edit in edits if edit.is_in_table]
    edits_by_path = {edit.path: edit for edit in table_edits if edit.old and not is_local_method(edit.old)}
    for table_path in dict.fromkeys(syntax.parent(edit.path) for edit in table_edits):
        expected_rows = {
            path: _untouched_values(page, edits_by_path.get(path))
            for path, page in before.subtree(table_path).items()
            if not is_local_method(page)
        }
        rows = list(after.subtree(table_path).values())
        for path, expected in sorted(expected_rows.items(), key=lambda item: -len(item[1])):
            if not expected:
                continue
            row = next((row for row in rows if expected.items() <= row.items()), None)
            if row is None:
                raise DeviceError(f"{endpoint}: the change made the device lose or alter {path}.")
            rows.remove(row)


def _untouched_values(page: Page, edit: Edit | None) -> Page:
    if edit is None:
        return page
    if edit.action == "delete" or any(map(dependencies.may_enable_others, edit.new)):
        return {}
    return {name: value for name, value in page.items() if name not in edit.new}
