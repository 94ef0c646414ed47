"""Works out which strings would reveal a secret, and which of a step's outputs contain one."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from saltext_estate.core.config import safe_yaml
from saltext_estate.core.errors import InputError
from saltext_estate.core.plan import diff
from saltext_estate.core.redaction import MASK, Redactor, is_secret_name
from saltext_estate.infralib.backend.step_outputs import Outputs
from saltext_estate.infralib.config.templates import StepTemplate
from saltext_estate.infralib.templating import hcl

_MIN_SECRET_FIELD_LENGTH = 8
_PRIVATE_KEY = re.compile(r"PRIVATE KEY-----([^-]+)-----END")
_NOT_LITERAL = re.compile(r"\{\{|\A(module|var|local|data)\.|\A(true|false|null|[{\[])\Z")
_GOOGLE_KEY_TYPES = (
    "service_account",
    "authorized_user",
    "external_account",
    "external_account_authorized_user",
    "impersonated_service_account",
)


def expand_secrets(secrets: Iterable[str]) -> set[str]:
    """Return the strings to mask: each secret and, if it is JSON, its fields, both plain and HCL-escaped."""
    texts = {text for secret in secrets for text in _split_secret(secret)}
    return texts | {hcl.escape(text) for text in texts}


def _split_secret(secret: str) -> list[str]:
    try:
        items = json.loads(f"[{secret}]")  # a tag gives a list without its brackets
    except (ValueError, RecursionError):
        items = []
    fields = {path: value for path, value in diff.iter_leaves(items) if isinstance(value, str)}
    fields_with_secret_names = [
        value for path, value in fields.items() if is_secret_name(path.rpartition(".")[2])
    ]
    if fields.get("[0].type") in _GOOGLE_KEY_TYPES:  # its other fields only name the account
        return [*fields_with_secret_names, fields.get("[0].private_key_id", "")]
    long_fields = [value for value in fields.values() if len(value) >= _MIN_SECRET_FIELD_LENGTH]
    return [secret, secret.strip(), *fields_with_secret_names, *long_fields]


def _find_named_secrets(data: Any) -> Iterator[str]:
    """Yield each value, or part of one, that is a secret by the name under which it stands."""
    masked_leaves = diff.iter_leaves(Redactor().mask_data(data))
    for (_, leaf), (_, masked) in zip(diff.iter_leaves(data), masked_leaves, strict=True):
        if masked != leaf:
            pattern = "(.*?)".join(map(re.escape, masked.split(MASK)))
            match = re.fullmatch(pattern, str(leaf), re.DOTALL)
            yield from (text.strip(",").strip("\"'") for text in (match.groups() if match else [str(leaf)]))


def _find_secrets_in_file(path: str, text: str) -> Iterator[str]:
    yield from _PRIVATE_KEY.findall(text)
    yield from _find_named_secrets([text])
    if path.endswith((".yaml", ".yml", ".json")):
        with suppress(InputError):  # such a file has still been searched as text
            for document in safe_yaml.parse_documents(text, path):
                is_secret = isinstance(document, dict) and document.get("kind") == "Secret"
                content = [document.get("data"), document.get("stringData")] if is_secret else None
                yield from _find_named_secrets([document, {"secret": content}])


def find_literal_secrets(template: StepTemplate, files: Mapping[str, bytes]) -> list[str]:
    """Return the secrets that are written out in a step's inputs, or in its included ``files``."""
    candidates = list(_find_named_secrets([*template.inputs.values(), template.provider.inputs]))
    for path in template.includes.keys() & files:
        candidates += _find_secrets_in_file(path, files[path].decode(errors="replace"))
    return [text for text in candidates if not _NOT_LITERAL.search(text)]


def mark_sensitive_outputs(outputs: Outputs, secrets: Iterable[str], previous_outputs: Outputs) -> Outputs:
    """
    Return ``outputs``, with each one that contains one of ``secrets`` marked as sensitive.

    Terraform cannot do this, since it gets secrets as plain text. An unchanged output keeps its earlier mark.
    """
    texts = expand_secrets(secrets)
    redactor = Redactor([*texts, *map(str.upper, texts), *map(str.lower, texts)])
    marked_outputs = {}
    for name, output in outputs.items():
        value = output.get("value")
        previous: dict[str, Any] = previous_outputs.get(name, {})
        was_secret = bool(previous.get("sensitive")) and previous.get("value") == value
        key_paths = [path for path, _ in diff.iter_leaves(value)]  # a map's keys can hold a secret too
        is_secret = was_secret or redactor.contains_secret([value, *key_paths])
        marked_outputs[name] = {**output, "sensitive": True} if is_secret else output
    return marked_outputs
