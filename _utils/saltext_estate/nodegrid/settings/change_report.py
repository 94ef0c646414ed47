"""Turns edits into typed changes and into the comment of a state, with secrets masked."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.plan.changes import Action, Change, Diff, describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.redaction import MASK, Redactor
from saltext_estate.nodegrid import addresses

from .desired import DesiredSettings
from .planning.edits import Edit
from .text import fields, lists, masking, syntax
from .text.export import Export, Page

_ACTIONS = {"create": Action.CREATE, "change": Action.UPDATE, "delete": Action.DELETE}
# The device alters these by itself when another item changes, so they say nothing about which item this is.
_DERIVED_FIELDS = (fields.RULE_NUMBER, fields.PRIMARY)
_DERIVED_LIST = "members"  # of a group


def describe_edits(
    recorder: Recorder,
    planned: Iterable[Edit],
    remaining: Iterable[Edit],
    desired: DesiredSettings,
    masked_export: Export,
    *,
    bind_old_values: bool = False,
    name_of: Callable[[str], str] | None = None,
) -> list[Change]:
    """
    Return a change for each edit, without what has left pillar. ``name_of`` names a path in an address.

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

    changes = []
    for edit in filter(None, map(_without_removals, planned)):
        attributes = _build_attributes(edit, remaining_by_identity.get(edit.identity), partial(mask, edit))
        if not attributes:
            continue
        masked_path = label(edit.declared_path)
        values = _values_to_bind(edit, desired)
        if bind_old_values:
            values = {name: [edit.old.get(name), value] for name, value in values.items()}
        # The fingerprints are of the unmasked path, which alone tells two SNMP communities apart.
        change = recorder.describe(
            _ACTIONS[edit.action],
            addresses.SETTING,
            edit.declared_path,
            attributes,
            desired=values,
            identity=_identify_deleted_item(edit),
            path=[desired.written_paths.get(edit.declared_path, masked_path)],
            disruptive=edit.affects_access,
        )
        address = change.address._replace(name=name_of(edit.declared_path) if name_of else masked_path)
        changes.append(dataclasses.replace(change, address=address))
    return changes


def _without_removals(edit: Edit) -> Edit | None:
    """Return the part of an edit that pillar declares, if any."""
    new = {name: value for name, value in edit.new.items() if name not in edit.restored}
    if edit.is_removal or (edit.restored and not new):
        return None
    return dataclasses.replace(edit, new=new)


def describe_removal(
    recorder: Recorder, edit: Edit, desired: DesiredSettings, masked_export: Export, name: str
) -> Change:
    """Return the change for the part of an edit that has left pillar, under its ``name`` on record."""
    dropped = [] if _without_removals(edit) else edit.dropped
    part = dataclasses.replace(edit, new=edit.restored, dropped=dropped, restored={}, is_removal=False)
    [change] = describe_edits(recorder, [part], (), desired, masked_export, name_of=lambda path: name)
    return dataclasses.replace(change, path=(name,))


def _build_attributes(
    edit: Edit, remaining_edit: Edit | None, mask: Callable[[str, str | None], str | None]
) -> dict[str, Diff]:
    """
    Return the masked old and new values of an edit, without those that ``remaining_edit`` still has.

    A deleted item has one old and new value for all its fields.
    """
    if edit.action == "delete":
        old_page = {name: mask(name, value) for name, value in edit.old.items()}
        return {} if remaining_edit else {"": describe_change(old_page or "present", None)}
    if not edit.new:  # a new item whose declared fields are all empty
        return {} if remaining_edit else {"": describe_change(None, "present")}
    attributes = {}
    for name, desired_value in edit.new.items():
        old = edit.old.get(name, "" if edit.action == "change" else None)
        new: str | None = desired_value
        if remaining_edit and name in remaining_edit.new:  # report what the device has instead
            new = remaining_edit.old.get(name, old and "")
            if new == old:
                continue
        attributes[name] = describe_change(mask(name, old), mask(name, new))
    for name in [] if remaining_edit else edit.dropped:
        attributes[name] = describe_change(mask(name, edit.old[name]), None)
    return attributes


def _values_to_bind(edit: Edit, desired: DesiredSettings) -> dict[str, Any]:
    """
    Return the unmasked values that an edit sets.

    In a numbered list, another item may move to the edit's position. So the fields that stay are bound too.
    """
    values: dict[str, Any] = {**edit.new, **dict.fromkeys(edit.dropped)}
    if edit.action == "change" and lists.first_position(syntax.parent(edit.path)) is not None:
        managed_names = {*values, *desired.pages[edit.declared_path]}
        values["(item)"] = {
            name: value
            for name, value in _without_derived_fields(edit.old).items()
            if name not in managed_names and value != fields.rule_default(name)
        }
    return values


def _identify_deleted_item(edit: Edit) -> dict[str, Page]:
    """Return the fields that tell a deleted item from a later one with the same name or position."""
    return {
        path: _without_derived_fields(page)
        for path, page in edit.deleted_pages.items()
        if _DERIVED_LIST not in path.removeprefix(edit.path).split("/")
    }


def _without_derived_fields(page: Page) -> Page:
    return {name: value for name, value in page.items() if name not in _DERIVED_FIELDS}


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
    base = masking.mask_path(syntax.parse_settings_path(path)) if changes else ""
    return changes.get(base) or {name.removeprefix(f"{base}/"): item for name, item in changes.items()}
