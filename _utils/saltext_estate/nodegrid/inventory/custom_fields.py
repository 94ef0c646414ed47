"""
Check a NetBox device against the ``cf_`` filters, because NetBox does not apply them reliably.

NetBox ignores the filter of a JSON field or of a field whose filter logic is disabled. It also ignores most
spellings of a boolean, and by default matches text by substring. It reads only the last value of a boolean's
filter, and refuses "null" for a number, a date or a related object.
"""

from __future__ import annotations

from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

from saltext_estate.core.errors import InputError

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def lists_booleans(filter_name: str, filter_values: list[str]) -> bool:
    """Return whether this is a ``cf_`` filter with several booleans. NetBox would apply only the last."""
    words = [value.lower() for value in filter_values]
    if not filter_name.startswith("cf_") or len(words) < 2:
        return False
    return words[-1] in ("true", "false") and set(words) <= {*_BOOLEANS, "null"}


def selects_unset(filter_name: str, filter_values: list[str]) -> bool:
    """Return whether this is a ``cf_`` filter that matches a field without a value."""
    return filter_name.startswith("cf_") and "null" in filter_values


def matches_filters(record: Mapping[str, Any], filters: Mapping[str, list[str]]) -> bool:
    """Return whether each filtered custom field of the device has one of the filter's values."""
    custom_fields = record.get("custom_fields") or {}
    # Every filter is checked, even after a mismatch, so that a wrong filter is always reported.
    filter_results = []
    for filter_name, filter_values in filters.items():
        if not filter_name.startswith("cf_"):
            continue
        field = filter_name.removeprefix("cf_")
        if field not in custom_fields:
            raise InputError(f"NetBox has no custom field {field}, so it ignored the filter {filter_name}.")
        filter_results.append(
            any(
                _matches_value(custom_fields[field], filter_value, filter_name)
                for filter_value in filter_values
            )
        )
    return all(filter_results)


def _matches_value(value: Any, filter_value: str, filter_name: str) -> bool:
    """Return whether a custom field's value, of any type, equals the text of a filter."""
    if value is None:
        return filter_value == "null"
    if isinstance(value, list):
        return any(_matches_value(item, filter_value, filter_name) for item in value)
    if isinstance(value, dict):
        if value.keys() == {"value", "label"}:  # a selection, since NetBox 4.7
            return _matches_value(value["value"], filter_value, filter_name)
        if "id" not in value:  # a related object would have one
            raise InputError(
                f"NetBox filter {filter_name}: this field holds a JSON object. Filter by another."
            )
        return _matches_value(value["id"], filter_value, filter_name)
    if isinstance(value, bool):
        if filter_value.lower() not in (*_BOOLEANS, "null"):
            raise InputError(f"NetBox filter {filter_name}: this field is a boolean. Write true or false.")
        return value is _BOOLEANS.get(filter_value.lower())
    if isinstance(value, str):
        return value.casefold() == filter_value.strip().casefold()
    try:
        return Decimal(str(value)) == Decimal(filter_value)
    except InvalidOperation:
        return False
