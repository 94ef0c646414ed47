"""Describes all that pillar declares, for a unit whose present values cannot be read."""

from __future__ import annotations

from typing import Any

from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.redaction import MASK
from saltext_estate.nodegrid.pillar import Declaration

from .desired import DeclaredValue
from .text import fields, lists, masking

_UNKNOWN = "the factory's"


def describe_declaration(declaration: Declaration) -> dict[str, Any]:
    """Return the firmware, licences and settings in the shape of a state's changes, with secrets masked."""
    desired = declaration.desired
    pages = {path: dict(values) for path, values in desired.pages.items()}
    for key, port in desired.ports.items():
        if port.name:
            pages[f"{fields.DEVICES}/{key}"] = {"name": DeclaredValue(port.name, port.location)}
        for name, declared in port.values.items():
            pages.setdefault(f"{fields.DEVICES}/{key}/{fields.usual_port_page(name)}", {})[name] = declared
        for group, grant in port.grants.items():
            pages.setdefault(f"{fields.GROUPS}/{group}/devices/{key}", {}).update(grant.values)
    changes: dict[str, Any] = {}
    if desired.firmware:
        changes["version"] = describe_change(_UNKNOWN, desired.firmware.version)
    for index in range(len(declaration.licenses)):
        changes[f"nodegrid:licenses:{index}"] = describe_change(None, MASK)
    label = masking.PathLabels()
    for path, values in pages.items():
        changes[label(path)] = {
            name: describe_change(_UNKNOWN, _mask(name, declared))
            for name, declared in values.items()
            if not lists.is_name_only_in_path(path, name, declared.value)
        }
    for removal in desired.removals:
        match = {name: _mask(name, declared) for name, declared in removal.match.items()}
        changes.setdefault(label(removal.path), {})[removal.location] = describe_change(
            match or "if present", None
        )
    for path in [*sorted(desired.pruned_lists), *desired.pruned_by_name]:
        changes.setdefault(path, {})["undeclared items"] = describe_change("if present", None)
    return changes


def _mask(name: str, declared: DeclaredValue) -> str | None:
    if isinstance(declared.value, bool):
        return fields.switch_word(declared.value)
    return MASK if declared.is_secret else masking.mask_value(name, declared.value)
