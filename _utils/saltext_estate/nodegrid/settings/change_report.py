"""Turns edits into the ``changes`` and the comment of a state, with secrets masked."""

from __future__ import annotations

from typing import Any

from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.redaction import MASK, Redactor

from .desired import DesiredSettings
from .planner import Edit
from .text import fields, masking, syntax
from .text.export import Export


def build_changes(
    planned: list[Edit], remaining: list[Edit], desired: DesiredSettings, masked_export: Export
) -> dict[str, Any]:
    """
    Return path -> field -> old and new. A deleted item has one old and new for all its fields.

    ``remaining`` has the edits that a read-back found still to do, which are not reported as changes.
    In ``masked_export`` the device masked its own secrets, which reveals those with ordinary field names.
    """
    label = masking.PathLabels()
    remaining_by_identity = {edit.identity: edit for edit in remaining}
    redactor = Redactor(_secrets_under_plain_names(desired))

    def mask(edit: Edit, name: str, value: str | None) -> str | None:
        if not value:
            return value
        declared = desired.pages.get(edit.declared_path, {}).get(name)
        is_masked_by_device = masked_export.pages.get(edit.path, {}).get(name) == MASK
        if (declared and declared.is_secret) or is_masked_by_device or redactor.contains_secret(value):
            return MASK
        return masking.mask_value(name, value)

    changes: dict[str, Any] = {}
    for edit in planned:
        remaining_edit = remaining_by_identity.get(edit.identity)
        if edit.action == "delete":
            if not remaining_edit:
                old_page = {name: mask(edit, name, value) for name, value in edit.old.items()}
                changes[label(edit.declared_path)] = {"old": old_page or "present", "new": None}
            continue
        page_changes = {}
        for name, desired_value in edit.new.items():
            old = edit.old.get(name, "" if edit.action == "change" else None)
            new: str | None = desired_value
            if remaining_edit and name in remaining_edit.new:  # report what the device has instead
                new = remaining_edit.old.get(name, old and "")
                if new == old:
                    continue
            page_changes[name] = {"old": mask(edit, name, old), "new": mask(edit, name, new)}
        for name in [] if remaining_edit else edit.dropped:
            page_changes[name] = {"old": mask(edit, name, edit.old[name]), "new": None}
        if page_changes:
            changes[label(edit.declared_path)] = page_changes
    return changes


def _secrets_under_plain_names(desired: DesiredSettings) -> list[str]:
    """Return the values that are secret only by their origin. One may be the old value of another item."""
    pages = [*desired.pages.values(), *(removal.match for removal in desired.removals)]
    secrets = desired.secrets
    return [
        str(declared.value)
        for page in pages
        for name, declared in page.items()
        if declared.value in secrets and not fields.is_secret(name)
    ]


def format_edit_names(edits: list[Edit]) -> str:
    """Return the path and field of the first ten changed settings, for a message."""
    names = [
        f"{masking.mask_path(edit.declared_path)} {name}".strip()
        for edit in edits
        for name in edit.new or [""]
    ]
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if names[10:] else "")


def summarize_edits(edits: list[Edit]) -> str:
    """Return how many settings change, how many items are deleted, and how many of both affect access."""
    setting_count = sum(len(edit.new) + len(edit.dropped) for edit in edits)
    deleted_count = sum(edit.action == "delete" for edit in edits)
    parts = [format_count(setting_count, "setting")] if setting_count else []
    if deleted_count:
        parts.append(f"{format_count(deleted_count, 'item')} (deleted)")
    access_count = sum(len(edit.new) + len(edit.dropped) or 1 for edit in edits if edit.affects_access)
    return " and ".join(parts) + (f", {access_count} of them affecting access" if access_count else "")


def make_relative(path: str, changes: dict[str, Any]) -> dict[str, Any]:
    """Return ``changes`` relative to ``path``: by field for a page, and by item name for a list."""
    base = masking.mask_path(syntax.parse_path(path)) if changes else ""
    return changes.get(base) or {name.removeprefix(f"{base}/"): item for name, item in changes.items()}
