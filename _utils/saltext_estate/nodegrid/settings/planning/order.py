"""Decides in which order the edits of a plan are made."""

from __future__ import annotations

from saltext_estate.nodegrid.settings.text import fields, lists, syntax
from saltext_estate.nodegrid.settings.text.export import Export

from .edits import Edit

_DISCOVERY = "/settings/auto_discovery"  # its rules and scans name a device to copy


def edit_order(edit: Edit, current: Export) -> tuple[int, int]:
    """
    Return a sort key: groups before their members, rules before a policy, and what may cut us off last.

    What has left pillar goes first where it can, since a renamed item may need its port or address.
    """
    if edit.is_rename:
        return -2, 0  # the other edits use the new names
    section = syntax.section(edit.path)
    is_numbered = lists.is_numbered(edit.path)
    may_be_referred_to = syntax.parent(edit.path) == fields.GROUPS or lists.first_position(edit.path) == 0
    frees_addresses = edit.action == "delete" and section == fields.DHCP
    if frees_addresses or (edit.is_removal and not is_numbered and not may_be_referred_to):
        return -1, -edit.path.count("/")
    if edit.action == "delete" and lists.is_grant(edit.path):
        return 4, 0  # before its device
    if edit.action == "delete":
        phase = {fields.GROUPS: 5, fields.CONNECTIONS: 8}.get(section, 4)
        position = syntax.leaf(edit.path)
        return phase, -int(position) if position.isdecimal() else 1  # last first, because a delete renumbers
    if section == fields.CONNECTIONS:
        return (0 if edit.action == "create" else 7), edit.changes_address
    if section == fields.SERVICES and edit.affects_access:
        return 6, 0
    if edit.path.endswith("/policy"):
        return (0 if "DROP" not in edit.new.values() else 3), 0
    if edit.action == "create" and _needs_new_item(edit.path, current):
        return 2, 1
    if edit.action == "create" and lists.is_grant(edit.path):
        return 1, 1  # after the page that creates its group
    return (1 if section == fields.GROUPS else 2), -1 if edit.restored and not is_numbered else 0


def _needs_new_item(path: str, current: Export) -> bool:
    """Return whether a new page may belong or refer to an item that another edit creates."""
    if lists.is_grant(path):
        return not current.exists(f"{fields.DEVICES}/{syntax.leaf(path)}")
    section = syntax.section(path)
    naming_page = lists.naming_page(section)
    item = "/".join(path.split("/")[:4])
    is_further_page = bool(naming_page) and path != f"{item}/{naming_page}"
    return section == _DISCOVERY or (is_further_page and not current.exists(item))
