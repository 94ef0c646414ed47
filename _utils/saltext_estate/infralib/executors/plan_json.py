"""Converts the JSON of ``terraform show`` into a plan with counts and masked changes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from saltext_estate.core import hashing
from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan import diff
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.redaction import MASK, is_secret_name
from saltext_estate.infralib import secret_values
from saltext_estate.infralib.backend.step_outputs import Outputs

from .base import ChangeCounts, JobSecrets, Plan

UNKNOWN = "(known after apply)"

_MAX_VALUE_LENGTH = 200
_MIN_SENSITIVE_LENGTH = 4
_ACTION_WORDS = {"create": "created", "delete": "destroyed", "forget": "forgotten"}


def _fill_unknown(value: Any, unknown_flags: Any) -> Any:
    """Put UNKNOWN wherever ``unknown_flags``, which has the shape of ``value``, is true."""
    if isinstance(unknown_flags, dict) and isinstance(value, dict):
        return {
            key: _fill_unknown(value.get(key), unknown_flags.get(key)) for key in {**value, **unknown_flags}
        }
    if isinstance(unknown_flags, list) and isinstance(value, list):
        return [
            _fill_unknown(item, unknown_flags[index] if index < len(unknown_flags) else None)
            for index, item in enumerate(value)
        ]
    return UNKNOWN if unknown_flags is True else value


def _iter_flagged(value: Any, flags: Any) -> Iterator[Any]:
    """Yield each part of ``value`` where ``flags``, which has the same shape, is true."""
    if flags is True:
        yield value
    elif isinstance(flags, dict) and isinstance(value, dict):
        for key in flags:
            yield from _iter_flagged(value.get(key), flags[key])
    elif isinstance(flags, list) and isinstance(value, list):
        for item, item_flags in zip(value, flags, strict=False):
            yield from _iter_flagged(item, item_flags)


def find_sensitive_texts(plan_json: Mapping[str, Any]) -> set[str]:
    """Return the strings that the plan marks as sensitive. An unmarked attribute may repeat one of them."""
    resource_changes = [resource["change"] for resource in plan_json.get("resource_changes") or ()]
    values = [
        value
        for change in (*resource_changes, *(plan_json.get("output_changes") or {}).values())
        for side in ("before", "after")
        for value in _iter_flagged(change.get(side), change.get(f"{side}_sensitive"))
    ]
    texts = [leaf for _, leaf in diff.iter_leaves(values) if isinstance(leaf, str)]
    return secret_values.expand_secrets(text for text in texts if len(text) >= _MIN_SENSITIVE_LENGTH)


def _diff_values(change: Mapping[str, Any], secrets: JobSecrets, output_name: str = "") -> dict[str, Any]:
    """Return a resource's or output's changed values by path. One sensitive side masks both sides."""
    after = _fill_unknown(change.get("after"), change.get("after_unknown"))
    # Each side is put under the key "_", so that an output that is a scalar has a path too.
    sensitive_paths = [
        path
        for side in ("before", "after")
        for path, flag in diff.iter_leaves({"_": change.get(f"{side}_sensitive")})
        if flag is True
    ]
    documents = ({"_": change.get("before")}, {"_": after})
    differences = diff.compare(*documents)
    masked_differences = secrets.mask_changes(differences, *documents)
    unknown_prefixes = tuple(
        path + separator
        for path, sides in differences.items()
        if sides["new"] == UNKNOWN
        for separator in ".["
    )
    changes = {}
    for path, sides in differences.items():
        if path.startswith(unknown_prefixes) or sides == describe_change(None, None):
            continue
        sensitive_path = next(
            (
                parent
                for parent in sensitive_paths
                if path == parent or path.startswith((f"{parent}.", f"{parent}["))
            ),
            None,
        )
        is_secret = bool(sensitive_path) or is_secret_name(output_name)
        display_path = secrets.redactor.mask_known_secrets((sensitive_path or path)[1:].lstrip("."))
        changes[display_path] = {
            side: _display_value(value, MASK if is_secret else masked_differences[path][side])
            for side, value in sides.items()
        }
    return changes


def _display_value(value: Any, masked_value: Any) -> Any:
    if value in (None, UNKNOWN):
        return value
    is_too_long = isinstance(masked_value, str) and len(masked_value) > _MAX_VALUE_LENGTH
    return f"{masked_value[:_MAX_VALUE_LENGTH]}..." if is_too_long else masked_value


def _planned_outputs(plan_json: Mapping[str, Any]) -> Outputs:
    """Return the outputs after the apply. Null ones are left out, since Terraform does not store them."""
    unknown_names = {
        name
        for name, change in (plan_json.get("output_changes") or {}).items()
        if any(flag is True for _, flag in diff.iter_leaves([change.get("after_unknown")]))
    }
    planned = (plan_json.get("planned_values") or {}).get("outputs") or {}
    outputs = {name: output for name, output in planned.items() if output.get("value") is not None}
    return outputs | {name: {"sensitive": False} for name in unknown_names}


def _resource_address(resource: Mapping[str, Any]) -> str:
    address: str = resource["address"]
    return f"{address} ({resource['deposed']})" if "deposed" in resource else address


def _describe_resource(resource: Mapping[str, Any], actions: list[str], secrets: JobSecrets) -> Any:
    """Return a resource's entry in ``changes``, or None if the plan leaves it alone."""
    if "importing" in resource["change"]:
        return describe_change(None, "imported")
    if actions == ["update"]:
        return _diff_values(resource["change"], secrets) or describe_change("present", "updated")
    if actions:
        word = _ACTION_WORDS[actions[0]] if len(actions) == 1 else "replaced"
        return describe_change(None if word == "created" else "present", word)
    if resource.get("previous_address"):
        return describe_change(resource["previous_address"], "moved")
    return None


def parse_plan(plan_json: Mapping[str, Any], secrets: JobSecrets) -> Plan:
    """Return the plan, with secrets masked. One that is not fully understood is an error, never empty."""
    if not str(plan_json.get("format_version")).startswith("1.") or plan_json.get("errored"):
        raise EstateError("Terraform's JSON plan is in a form that cannot be read, so nothing was approved.")
    secrets = replace(secrets, redactor=secrets.redactor.with_secrets(*find_sensitive_texts(plan_json)))
    changes: dict[str, Any] = {}
    counts = ChangeCounts()
    digest_input = []
    for resource in plan_json.get("resource_changes") or ():
        change = resource["change"]
        address = _resource_address(resource)
        actions = [action for action in change["actions"] if action not in ("no-op", "read")]
        unknown_actions = set(actions) - {"update", *_ACTION_WORDS}
        if unknown_actions:
            raise EstateError(
                f"The plan would {unknown_actions.pop()} {address}, which no approval rule covers."
            )
        counts = ChangeCounts(
            add=counts.add + ("create" in actions),
            change=counts.change + ("update" in actions),
            destroy=counts.destroy + ("delete" in actions or "forget" in actions),
            imports=counts.imports + ("importing" in change),
        )
        description = _describe_resource(resource, actions, secrets)
        if description:
            changes[address] = description
        if address in changes:
            digest_input.append([address, change])
    for name, change in (plan_json.get("output_changes") or {}).items():
        is_null = (
            change.get("before") is None and change.get("after") is None and not change.get("after_unknown")
        )
        if change["actions"] != ["no-op"] and not is_null:
            differences = _diff_values(change, secrets, name.split("__", 1)[-1])
            is_scalar = set(differences) == {""}
            changes[f"output {name}"] = (
                differences[""] if is_scalar else differences or describe_change("present", "updated")
            )
            digest_input.append([name, change])
    return Plan(counts, changes, hashing.sha256_of_json(digest_input), outputs=_planned_outputs(plan_json))
