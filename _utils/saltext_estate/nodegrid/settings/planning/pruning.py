"""Finds the accounts, groups, grants and SNMP items that a pruned list has besides the declared ones."""

from __future__ import annotations

from fnmatch import fnmatchcase

from saltext_estate.core.config.diagnostics import Diagnostics, format_names
from saltext_estate.nodegrid.settings.desired import DesiredSettings
from saltext_estate.nodegrid.settings.text import fields, lists, masking, syntax
from saltext_estate.nodegrid.settings.text.export import Export, Page
from saltext_estate.nodegrid.settings.text.fields import ACCOUNTS, GROUPS

_BUILT_IN = (f"{ACCOUNTS}/admin", f"{ACCOUNTS}/root", f"{GROUPS}/admin", f"{GROUPS}/user")


def find_undeclared_items(
    desired: DesiredSettings,
    current: Export,
    already_deleted: set[str],
    own_account: str,
    diagnostics: Diagnostics,
) -> list[str]:
    """Return the further paths to delete, and warn of each undeclared item that must stay."""
    declared = {item for path in desired.pages for item in lists.enclosing_items(path)}
    locations = {
        item: location
        for pattern, location in desired.pruned_by_name.items()
        for list_path in _find_lists(pattern, current)
        for item in current.item_paths(list_path)
        if item not in declared and item not in (*_BUILT_IN, own_account, *already_deleted)
    }
    reasons = {
        item: "its name cannot be typed safely" for item in locations if not _can_delete(item, current)
    }
    deleted = already_deleted | (locations.keys() - reasons.keys())
    for item in locations:
        if syntax.parent(item) == GROUPS:
            reasons.setdefault(item, _reason_to_keep_group(item, desired, current, deleted, own_account))
    for item, reason in reasons.items():
        if reason:
            diagnostics.warn(locations[item], f"{masking.mask_path(item)} is kept, because {reason}.")
    items = [item for item in locations if not reasons.get(item)]
    whole_groups = {*items, *already_deleted}
    return [item for item in items if syntax.parent(syntax.parent(item)) not in whole_groups]


def _find_lists(pattern: str, current: Export) -> list[str]:
    """Return the lists that a path in ``prune`` stands for. A pattern leaves out the group ``admin``."""
    if "*" not in pattern:
        return [pattern]
    grant_lists = [f"{group}/devices" for group in current.item_paths(GROUPS) if group != f"{GROUPS}/admin"]
    return [path for path in grant_lists if fnmatchcase(path, pattern)]


def _can_delete(item: str, current: Export) -> bool:
    return syntax.can_be_typed(current.device_path(item))


def _reason_to_keep_group(
    group: str, desired: DesiredSettings, current: Export, deleted: set[str], own_account: str
) -> str:
    """Return why an undeclared group is still needed once the ``deleted`` items are gone, or ""."""
    users = []
    for path in dict.fromkeys([*current.pages, *desired.pages]):
        declared: Page = {name: str(value.value) for name, value in desired.pages.get(path, {}).items()}
        if path not in deleted and syntax.leaf(group) in fields.groups_in(
            current.pages.get(path, {}) | declared
        ):
            users.append(path)
    if users:
        return f"{format_names(users)} uses it"
    may_configure = current.pages.get(f"{group}/profile", {}).get("configure_system") == "yes"
    if may_configure and own_account not in current.pages:
        return f"the remote account {syntax.leaf(own_account)}, which the pack logs in with, may need it"
    return ""
