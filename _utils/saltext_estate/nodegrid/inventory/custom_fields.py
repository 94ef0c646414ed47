"""
Checks a NetBox device against the ``cf_`` filters, which NetBox itself cannot be trusted with.

It ignores the filter of a JSON field or of one whose filter logic is disabled, ignores most spellings of a
boolean, and by default matches text by substring.
"""

from __future__ import annotations

from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

from saltext_estate.core.errors import InputError

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def matches_filters(record: Mapping[str, Any], filters: Mapping[str, list[str]]) -> bool:
    """Return whether each filtered custom field of the device has one of the filter's values."""
    fields = record.get("custom_fields") or {}
    results = []
    for name, values in filters.items():
        if not name.startswith("cf_"):
            continue
        field = name.removeprefix("cf_")
        if field not in fields:
            raise InputError(f"NetBox has no custom field {field}, so it ignored the filter {name}.")
        results.append(any(_equals(fields[field], wanted, name) for wanted in values))
    return all(results)


def _equals(value: Any, wanted: str, name: str) -> bool:
    if value is None:
        return wanted == "null"
    if isinstance(value, list):
        return any(_equals(item, wanted, name) for item in value)
    if isinstance(value, dict):
        if value.keys() == {"value", "label"}:  # a selection, since NetBox 4.7
            return _equals(value["value"], wanted, name)
        if "id" not in value:  # which a related object has
            raise InputError(f"NetBox filter {name}: this field holds a JSON object. Filter by another.")
        return _equals(value["id"], wanted, name)
    if isinstance(value, bool):
        if wanted.lower() not in (*_BOOLEANS, "null"):
            raise InputError(f"NetBox filter {name}: this field is a boolean. Write true or false.")
        return value is _BOOLEANS.get(wanted.lower())
    if isinstance(value, str):
        return value.casefold() == wanted.strip().casefold()
    try:
        return Decimal(str(value)) == Decimal(wanted)
    except InvalidOperation:
        return False
