"""Says which texts give a secret away, and which of a step's outputs contain one."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from saltext_estate.core.plan import diff
from saltext_estate.core.redaction import Redactor, is_secret_name
from saltext_estate.infralib.executors.base import Outputs

from .templating import hcl

_SHORTEST_FIELD = 8
_GOOGLE_KEY_TYPES = (
    "service_account",
    "authorized_user",
    "external_account",
    "external_account_authorized_user",
    "impersonated_service_account",
)


def parts(secrets: Iterable[str]) -> set[str]:
    """Return each secret and, where it is JSON, its fields: as they are, and as HCL quotes them."""
    texts = {text for secret in secrets for text in _texts(secret)}
    return texts | {hcl.escaped(text) for text in texts}


def _texts(secret: str) -> list[str]:
    try:
        items = json.loads(f"[{secret}]")  # a tag gives a list without its brackets
    except (ValueError, RecursionError):
        items = []
    fields = {path: value for path, value in diff.iter_leaves(items) if isinstance(value, str)}
    named = [value for path, value in fields.items() if is_secret_name(path.rpartition(".")[2])]
    if fields.get("[0].type") in _GOOGLE_KEY_TYPES:  # its other fields only name the account
        return [*named, fields.get("[0].private_key_id", "")]
    long_fields = [value for value in fields.values() if len(value) >= _SHORTEST_FIELD]
    return [secret, secret.strip(), *named, *long_fields]


def marked(outputs: Outputs, secrets: Iterable[str], previous: Outputs) -> Outputs:
    """
    Return ``outputs``, with each that passes one of ``secrets`` through marked as sensitive.

    Terraform cannot know, as it is given a secret as plain text. A mark stays while the value does.
    """
    texts = parts(secrets)
    redactor = Redactor([*texts, *map(str.upper, texts), *map(str.lower, texts)])
    result = {}
    for name, output in outputs.items():
        value = output.get("value")
        before: dict[str, Any] = previous.get(name, {})
        was_secret = bool(before.get("sensitive")) and before.get("value") == value
        is_secret = was_secret or redactor.contains_secret([value, *_keys(value)])
        result[name] = {**output, "sensitive": True} if is_secret else output
    return result


def _keys(value: Any) -> list[str]:
    return [path for path, _ in diff.iter_leaves(value)]
