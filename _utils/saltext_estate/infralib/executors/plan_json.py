"""Reads Terraform's JSON plan. Pure."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from saltext_estate.core import hashing
from saltext_estate.core.errors import EstateError
from saltext_estate.core.output.results import describe_change
from saltext_estate.core.plan import diff
from saltext_estate.core.redaction import MASK, is_secret_name
from saltext_estate.infralib import secret_values

from .base import Counts, Outputs, Plan, Secrets

UNKNOWN = "(known after apply)"

_LONGEST = 200
_SHORTEST_SENSITIVE = 4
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
    values = [
        value
        for one in (*changes, *(plan.get("output_changes") or {}).values())
        for side in ("before", "after")
        for value in _marked(one.get(side), one.get(f"{side}_sensitive"))
    ]
    texts = [leaf for _, leaf in diff.iter_leaves(values) if isinstance(leaf, str)]
    return secret_values.parts(text for text in texts if len(text) >= _SHORTEST_SENSITIVE)


def _difference(one: Mapping[str, Any], secrets: Secrets, name: str = "") -> dict[str, Any]:
    """What is sensitive on either side is hidden on both. ``name`` is that of an output."""
    after = _with_unknown(one.get("after"), one.get("after_unknown"))
    marks = [
        path
        for side in ("before", "after")
        for path, mark in diff.iter_leaves({"_": one.get(f"{side}_sensitive")})
        if mark is True
    ]
    documents = ({"_": one.get("before")}, {"_": after})
    found, pairs = {}, diff.compare(*documents)
    masked = secrets.masked(pairs, *documents)
    unknown = tuple(path + step for path, pair in pairs.items() if pair["new"] == UNKNOWN for step in ".[")
    for path, pair in pairs.items():
        if path.startswith(unknown) or pair == describe_change(None, None):
            continue
        mark = next(
            (mark for mark in marks if path == mark or path.startswith((f"{mark}.", f"{mark}["))), None
        )
        is_secret = bool(mark) or is_secret_name(name)
        shown = {
            side: _shown(value, MASK if is_secret else masked[path][side]) for side, value in pair.items()
        }
        found[secrets.redactor.mask_known_secrets((mark or path)[1:].lstrip("."))] = shown
    return found


def _shown(value: Any, masked: Any) -> Any:
    if value in (None, UNKNOWN):
        return value
    return f"{masked[:_LONGEST]}..." if isinstance(masked, str) and len(masked) > _LONGEST else masked


def _outputs(plan: Mapping[str, Any]) -> Outputs:
    """Terraform does not store an output that is null."""
    unknown = {
        name
        for name, one in (plan.get("output_changes") or {}).items()
        if any(mark is True for _, mark in diff.iter_leaves([one.get("after_unknown")]))
    }
    planned = (plan.get("planned_values") or {}).get("outputs") or {}
    return {name: one for name, one in planned.items() if one.get("value") is not None} | {
        name: {"sensitive": False} for name in unknown
    }


def _address(resource: Mapping[str, Any]) -> str:
    address: str = resource["address"]
    return f"{address} ({resource['deposed']})" if "deposed" in resource else address


def read(plan: Mapping[str, Any], secrets: Secrets) -> Plan:
    """Return a plan that is fit to show. A plan that we cannot read never counts as one of no changes."""
    if not str(plan.get("format_version")).startswith("1.") or plan.get("errored"):
        raise EstateError("Terraform's JSON plan is in a form that cannot be read, so nothing was approved.")
    secrets = replace(secrets, redactor=secrets.redactor.with_secrets(*sensitive(plan)))
    changes, totals, doing = dict[str, Any](), [0, 0, 0, 0], []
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
            changes[address] = _difference(one, secrets) or describe_change("present", "updated")
        elif actions or "importing" in one:
            word = (
                "imported" if "importing" in one else _WORDS[actions[0]] if len(actions) == 1 else "replaced"
            )
            changes[address] = describe_change(None if word in ("created", "imported") else "present", word)
        elif resource.get("previous_address"):
            changes[address] = describe_change(resource["previous_address"], "moved")
        if address in changes:
            doing.append([address, one])
    for name, one in (plan.get("output_changes") or {}).items():
        is_null = one.get("before") is None and one.get("after") is None and not one.get("after_unknown")
        if one["actions"] != ["no-op"] and not is_null:
            found = _difference(one, secrets, name.split("__", 1)[-1])
            changes[f"output {name}"] = (
                found.get("") if set(found) == {""} else found or describe_change("present", "updated")
            )
            doing.append([name, one])
    return Plan(Counts(*totals), changes, hashing.sha256_of_json(doing), outputs=_outputs(plan))
