"""Reads Terraform's JSON plan. Pure."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ...core import diff, digests
from ...core.errors import EstateError
from ...core.results import change
from ...core.secrets import MASK
from .. import hiding
from . import Counts, Outputs, Plan

UNKNOWN = "(known after apply)"

_LONGEST = 200
_WORDS = {"create": "created", "delete": "destroyed", "forget": "forgotten"}


def _with_unknown(value: Any, marks: Any) -> Any:
    """``marks`` has the shape of ``value``, with true where it is not known yet."""
    if isinstance(marks, dict) and isinstance(value, dict):
        return {key: _with_unknown(value.get(key), marks.get(key)) for key in {**value, **marks}}
    if isinstance(marks, list) and isinstance(value, list):
        return [_with_unknown(item, marks[at] if at < len(marks) else None) for at, item in enumerate(value)]
    return UNKNOWN if marks is True else value


def _marked(value: Any, marks: Any) -> Iterator[Any]:
    if marks is True:
        yield value
    elif isinstance(marks, dict) and isinstance(value, dict):
        for key in marks:
            yield from _marked(value.get(key), marks[key])
    elif isinstance(marks, list) and isinstance(value, list):
        for pair in zip(value, marks, strict=False):
            yield from _marked(*pair)


def sensitive(plan: Mapping[str, Any]) -> set[str]:
    """A resource may repeat a sensitive argument in an attribute that is not marked."""
    changes = [one["change"] for one in plan.get("resource_changes") or ()]
    return hiding.forms(
        value
        for one in (*changes, *(plan.get("output_changes") or {}).values())
        for side in ("before", "after")
        for value in _marked(one.get(side), one.get(f"{side}_sensitive"))
    )


def _difference(one: Mapping[str, Any], hidden: set[str], mask: bool) -> dict[str, Any]:
    """What is sensitive on either side is hidden on both."""
    after = _with_unknown(one.get("after"), one.get("after_unknown"))
    marks = [
        path
        for side in ("before", "after")
        for path, mark in diff.leaves({"_": one.get(f"{side}_sensitive")})
        if mark is True
    ]
    found, pairs = {}, diff.differences({"_": one.get("before")}, {"_": after})
    unknown = tuple(path + step for path, pair in pairs.items() if pair["new"] == UNKNOWN for step in ".[")
    for path, pair in pairs.items():
        if path.startswith(unknown) or pair == change(None, None):
            continue
        mark = next(
            (mark for mark in marks if path == mark or path.startswith((f"{mark}.", f"{mark}["))), None
        )
        shown = {side: _shown(value, hidden, mask or bool(mark)) for side, value in pair.items()}
        found[(mark or path)[1:].lstrip(".")] = shown
    return found


def _shown(value: Any, hidden: set[str], mask: bool) -> Any:
    if mask and value not in (None, UNKNOWN):
        return MASK
    value = hiding.scrubbed(value, hidden)
    return f"{value[:_LONGEST]}..." if isinstance(value, str) and len(value) > _LONGEST else value


def _outputs(plan: Mapping[str, Any]) -> Outputs:
    """Terraform does not store an output that is null."""
    unknown = {
        name
        for name, one in (plan.get("output_changes") or {}).items()
        if any(mark is True for _, mark in diff.leaves([one.get("after_unknown")]))
    }
    planned = (plan.get("planned_values") or {}).get("outputs") or {}
    return {name: one for name, one in planned.items() if one.get("value") is not None} | {
        name: {"sensitive": False} for name in unknown
    }


def _address(resource: Mapping[str, Any]) -> str:
    address: str = resource["address"]
    return f"{address} ({resource['deposed']})" if "deposed" in resource else address


def read(plan: Mapping[str, Any], mask: bool) -> Plan:
    """With ``mask``, no value is shown. A plan that we cannot read never counts as one of no changes."""
    if not str(plan.get("format_version")).startswith("1.") or plan.get("errored"):
        raise EstateError("Terraform's JSON plan is in a form that cannot be read, so nothing was approved.")
    hidden, changes, totals, doing = sensitive(plan), dict[str, Any](), [0, 0, 0, 0], []
    for resource in plan.get("resource_changes") or ():
        one, address = resource["change"], _address(resource)
        actions = [action for action in one["actions"] if action not in ("no-op", "read")]
        if unknown := set(actions) - {"update", *_WORDS}:
            raise EstateError(f"The plan would {unknown.pop()} {address}, which no approval rule covers.")
        counted = (
            "create" in actions,
            "update" in actions,
            "delete" in actions or "forget" in actions,
            "importing" in one,
        )
        totals = [total + more for total, more in zip(totals, counted, strict=True)]
        if actions == ["update"] and "importing" not in one:
            changes[address] = _difference(one, hidden, mask) or change("present", "updated")
        elif actions or "importing" in one:
            word = (
                "imported" if "importing" in one else _WORDS[actions[0]] if len(actions) == 1 else "replaced"
            )
            changes[address] = change(None if word in ("created", "imported") else "present", word)
        elif resource.get("previous_address"):
            changes[address] = change(resource["previous_address"], "moved")
        if address in changes:
            doing.append([address, one])
    for name, one in (plan.get("output_changes") or {}).items():
        is_null = one.get("before") is None and one.get("after") is None and not one.get("after_unknown")
        if one["actions"] != ["no-op"] and not is_null:
            found = _difference(one, hidden, mask)
            changes[f"output {name}"] = (
                found.get("") if set(found) == {""} else found or change("present", "updated")
            )
            doing.append([name, one])
    return Plan(Counts(*totals), changes, digests.of_json(doing), outputs=_outputs(plan))
