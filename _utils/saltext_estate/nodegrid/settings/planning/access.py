"""Tells the edits that could lock the proxy out from the others."""

from __future__ import annotations

from saltext_estate.nodegrid.settings.text import fields, syntax
from saltext_estate.nodegrid.settings.text.export import Export

from .edits import Edit


def affects_access(edit: Edit, current: Export, own_account: str) -> bool:
    """Return whether the edit could lock out the account at the path ``own_account``."""
    section = syntax.section(edit.path)
    if section == fields.ACCOUNTS:
        return edit.path == own_account
    if section == fields.GROUPS:
        group_path = "/".join(edit.path.split("/")[:4])
        own_groups = current.pages.get(own_account, {}).get("user_group")
        # Only a remote server knows the groups of an account that is not local, so any group may be ours.
        may_be_member = own_groups is None or syntax.leaf(group_path) in own_groups.split(",")
        return current.exists(group_path) and may_be_member
    return any(fields.affects_access(syntax.leaf(section), name) for name in edit.new or [""])
