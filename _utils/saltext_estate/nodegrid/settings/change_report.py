"""Edits as the operator reads them, with secrets masked."""

from __future__ import annotations

from typing import Any

from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.redaction import MASK, Redactor
from saltext_estate.nodegrid.settings.text.export import Export

from .desired import DesiredSettings
from .planner import Edit
from .text import fields, masking, syntax


def build_changes(
    planned: list[Edit], left: list[Edit], desired: DesiredSettings, masked: Export
) -> dict[str, Any]:
    """
    Path -> field -> old and new, or old and new of a whole item that is deleted.

    ``left`` is what a read-back found still to do. ``masked`` is an export in which the device
    masked its secrets, which tells us those whose names do not.
    """
    label, undone = masking.PathLabels(), {edit.identity: edit for edit in left}
    redactor = Redactor(_secrets_under_plain_names(desired))
    result: dict[str, Any] = {}
    for edit in planned:

        def shown(name: str, value: str | None, edit: Edit = edit) -> str | None:
            declared = desired.pages.get(edit.declared_path, {}).get(name)
            secret = (declared and declared.is_secret) or masked.pages.get(edit.path, {}).get(name) == MASK
            return value and (
                MASK if secret or redactor.contains_secret(value) else masking.mask_value(name, value)
            )

        rest = undone.get(edit.identity)
        if edit.action == "delete":
            if not rest:
                old = {name: shown(name, value) for name, value in edit.old.items()}
                result[label(edit.declared_path)] = {"old": old or "present", "new": None}
            continue
        page = {}
        for name, wanted in edit.new.items():
            was = edit.old.get(name, "" if edit.action == "change" else None)
            missed = rest is not None and name in rest.new
            now = rest.old.get(name, was and "") if rest and missed else wanted
            if not missed or now != was:
                page[name] = {"old": shown(name, was), "new": shown(name, now)}
        for name in [] if rest else edit.dropped:
            page[name] = {"old": shown(name, edit.old[name]), "new": None}
        if page:
            result[label(edit.declared_path)] = page
    return result


def _secrets_under_plain_names(desired: DesiredSettings) -> list[str]:
    """List the values that are secret only by their origin. One may be the old value of another item."""
    pages = [*desired.pages.values(), *(removal.match for removal in desired.removals)]
    secrets = desired.secrets
    return [
        str(value.value)
        for page in pages
        for name, value in page.items()
        if value.value in secrets and not fields.is_secret(name)
    ]


def format_edit_names(edits: list[Edit]) -> str:
    found = [
        f"{masking.mask_path(edit.declared_path)} {name}".strip()
        for edit in edits
        for name in edit.new or [""]
    ]
    return ", ".join(found[:10]) + (f" and {len(found) - 10} more" if found[10:] else "")


def summarize_edits(edits: list[Edit]) -> str:
    settings = sum(len(edit.new) + len(edit.dropped) for edit in edits)
    deleted = sum(edit.action == "delete" for edit in edits)
    parts = [format_count(settings, "setting")] if settings else []
    if deleted:
        parts.append(f"{format_count(deleted, 'item')} (deleted)")
    careful = sum(len(edit.new) + len(edit.dropped) or 1 for edit in edits if edit.affects_access)
    return " and ".join(parts) + (f", {careful} of them bearing on access" if careful else "")


def make_relative(path: str, changes: dict[str, Any]) -> dict[str, Any]:
    """A report on one declared path: its own fields, or its items by name."""
    base = masking.mask_path(syntax.parse_path(path)) if changes else ""
    return changes.get(base) or {name.removeprefix(f"{base}/"): item for name, item in changes.items()}
