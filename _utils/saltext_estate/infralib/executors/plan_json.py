"""Converts the JSON of ``terraform show`` into a plan with counts and masked changes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from saltext_estate.core import hashing
from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan import diff
from saltext_estate.core.plan.changes import KNOWN_AFTER_APPLY, Action, Diff, describe_change
from saltext_estate.core.redaction import MASK, is_secret_name
from saltext_estate.infralib import secret_values
from saltext_estate.infralib.backend.step_outputs import Outputs

from .base import ChangeCounts, JobSecrets, Plan, PlannedChange

_MAX_VALUE_LENGTH = 200
_MIN_SENSITIVE_LENGTH = 4
_ACTION_WORDS = {"create": "created", "delete": "destroyed", "forget": "forgotten"}
# Forgetting a resource changes only the state.
_ACTIONS = {
    "create": Action.CREATE,
    "update": Action.UPDATE,
    "delete": Action.DELETE,
    "forget": Action.UPDATE,
}


def _fill_unknown(value: Any, unknown_flags: Any) -> Any:
    """Put KNOWN_AFTER_APPLY wherever ``unknown_flags``, which has the shape of ``value``, is true."""
    if isinstance(unknown_flags, dict) and isinstance(value, dict):
        return {
            key: _fill_unknown(value.get(key), unknown_flags.get(key)) for key in {**value, **unknown_flags}
        }
    if isinstance(unknown_flags, list) and isinstance(value, list):
        return [
            _fill_unknown(item, unknown_flags[index] if index < len(unknown_flags) else None)
            for index, item in enumerate(value)
        ]
    return KNOWN_AFTER_APPLY if unknown_flags is True else value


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
        if sides["new"] == KNOWN_AFTER_APPLY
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
    if value in (None, KNOWN_AFTER_APPLY):
        return value
    is_too_long = isinstance(masked_value, str) and len(masked_value) > _MAX_VALUE_LENGTH
    return f"{masked_value[:_MAX_VALUE_LENGTH]}..." if is_too_long else masked_value


def _planned_outputs(plan_json: Mapping[str, Any]) -> Outputs:
    """Return the outputs after the apply. Null ones are left out, since Terraform does not store them."""
    unknown_names = {
        name
        for name, change in (plan_json.get("output_changes") or {}).items()
        if _has_unknown(change.get("after_unknown"))
    }
    planned = (plan_json.get("planned_values") or {}).get("outputs") or {}
    outputs = {name: output for name, output in planned.items() if output.get("value") is not None}
    return outputs | {name: {"sensitive": False} for name in unknown_names}


def _resource_address(resource: Mapping[str, Any]) -> str:
    address: str = resource["address"]
    return f"{address} ({resource['deposed']})" if "deposed" in resource else address


def _has_unknown(unknown_flags: Any) -> bool:
    return any(flag is True for _, flag in diff.iter_leaves([unknown_flags]))


def _desired_values(change: Mapping[str, Any], is_new: bool) -> dict[str, Any]:
    """
    Return the unmasked value of each top-level attribute that a change sets.

    One with an unknown part is unknown as a whole, since a set changes its order once that part is known.
    """
    before = change.get("before") or {}
    after = change.get("after") or {}
    unknown_names = [
        name for name, flags in (change.get("after_unknown") or {}).items() if _has_unknown(flags)
    ]
    values = {name: value for name, value in after.items() if is_new or before.get(name) != value}
    return values | dict.fromkeys(unknown_names, KNOWN_AFTER_APPLY)


def _describe_resource(
    resource: Mapping[str, Any], actions: list[str], secrets: JobSecrets
) -> PlannedChange | None:
    """Return a resource's change, or None if the plan leaves it alone."""
    change = resource["change"]
    importing = "importing" in change
    previous_address = resource.get("previous_address")
    if not (actions or importing or previous_address):
        return None
    action = Action.REPLACE if len(actions) > 1 else _ACTIONS[actions[0]] if actions else Action.UPDATE
    sets_values = "create" in actions or "update" in actions
    differences = _diff_values(change, secrets) if sets_values else {}
    summary: Diff | None
    if importing:
        summary = describe_change(None, "imported")
    elif actions == ["update"]:
        summary = None if differences else describe_change("present", "updated")
    elif actions:
        word = "replaced" if action is Action.REPLACE else _ACTION_WORDS[actions[0]]
        summary = describe_change(None if action is Action.CREATE else "present", word)
    else:
        summary = describe_change(previous_address, "moved")
    desired = _desired_values(change, is_new="create" in actions) if sets_values else {}
    state_edits = {
        "(import from)": change.get("importing"),
        "(move from)": previous_address,
        "(forget)": "forget" in actions,
    }
    before = change.get("before") or {}
    return PlannedChange(
        action,
        (_resource_address(resource),),
        {"": summary} if summary else differences,
        details={path: sides for path, sides in differences.items() if path and summary},
        desired=desired | {name: value for name, value in state_edits.items() if value},
        identity=before.get("id") or before,
        importing=importing,
        resource=resource["address"],  # a deposed object shares it, as the rest of a replacement
    )


def _describe_output(name: str, change: Mapping[str, Any], secrets: JobSecrets) -> PlannedChange:
    """Return an output's change. Removing one destroys nothing, and so is an update."""
    differences = _diff_values(change, secrets, name.split("__", 1)[-1])
    is_unknown = _has_unknown(change.get("after_unknown"))
    whole_value = differences.pop("", None)
    if not differences:
        differences = {"": whole_value or describe_change("present", "updated")}
    elif whole_value:  # a scalar has become a collection, or the reverse
        differences["(value)"] = whole_value
    return PlannedChange(
        Action.CREATE if change["actions"] == ["create"] else Action.UPDATE,
        (f"output {name}",),
        differences,
        desired={"value": KNOWN_AFTER_APPLY if is_unknown else change.get("after")},
    )


def parse_plan(plan_json: Mapping[str, Any], secrets: JobSecrets) -> Plan:
    """Return the plan, with secrets masked. One that is not fully understood is an error, never empty."""
    if not str(plan_json.get("format_version")).startswith("1.") or plan_json.get("errored"):
        raise EstateError("Terraform's JSON plan is in a form that cannot be read, so nothing was approved.")
    secrets = replace(secrets, redactor=secrets.redactor.with_secrets(*find_sensitive_texts(plan_json)))
    changes = []
    counts = ChangeCounts()
    digest_input = []
    for resource in plan_json.get("resource_changes") or ():
        change = resource["change"]
        address = _resource_address(resource)
        actions = [action for action in change["actions"] if action not in ("no-op", "read")]
        unknown_actions = set(actions) - set(_ACTIONS)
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
        planned = _describe_resource(resource, actions, secrets)
        if planned:
            changes.append(planned)
            digest_input.append([address, change])
    for name, change in (plan_json.get("output_changes") or {}).items():
        is_null = (
            change.get("before") is None and change.get("after") is None and not change.get("after_unknown")
        )
        if change["actions"] != ["no-op"] and not is_null:
            changes.append(_describe_output(name, change, secrets))
            digest_input.append([name, change])
    return Plan(counts, changes, hashing.sha256_of_json(digest_input), outputs=_planned_outputs(plan_json))
