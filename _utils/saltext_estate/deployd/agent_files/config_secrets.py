"""Finds the secrets in the text of ``config.yaml``, to keep them out of diffs and stored copies."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import yaml

from saltext_estate.core import hashing
from saltext_estate.core.plan import diff
from saltext_estate.core.redaction import MASK, Redactor

# Nothing is known about text that is not a YAML mapping, so all of it counts as one secret under this key.
_UNPARSED_TEXT_KEY = "text that is not a YAML mapping"
# Jinja also fills in a line that is commented out, so a comment can hold a secret. All comments get this key.
_COMMENT_KEY = "#"

_COMMENT = re.compile(r"(?<!\S)#[ \t]*(\S[^\r\n]*)")
_PLACEHOLDER = re.compile(r"estate-secret-[0-9a-f]{64}")
_NON_STRING_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("bool", "float", "int", "null")}


class _Scalar(NamedTuple):
    """One value or comment, and where it is in the text."""

    key: str  # a path as ``diff.iter_leaves`` writes it
    start: int
    source: str  # as written, with any quotes


class ConfigDocument:
    """The data in the text of ``config.yaml``, and the position of each value in that text."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._scalars: list[_Scalar] = []
        try:
            root = yaml.compose(text, yaml.SafeLoader)
            data = self._read_node(root, "") if root else {}
        except (yaml.YAMLError, RecursionError, ValueError, LookupError):
            data = None
        if not isinstance(data, dict):
            data = {_UNPARSED_TEXT_KEY: text}
            self._scalars = [_Scalar(_UNPARSED_TEXT_KEY, 0, text.rstrip())]
        self.data: dict[str, Any] = data
        self._scalars += self._find_comments()

    def _find_comments(self) -> list[_Scalar]:
        """Return the comments, which are searched for only between the values."""
        comments = []
        position = 0
        spans = sorted((scalar.start, scalar.start + len(scalar.source)) for scalar in self._scalars)
        for start, end in [*spans, (len(self.text), len(self.text))]:
            for comment in _COMMENT.finditer(self.text, position, start):
                comments.append(_Scalar(_COMMENT_KEY, comment.start(1), comment[1]))
            position = end
        return comments

    def _read_node(self, node: yaml.Node, key: str) -> Any:
        """Return the data under a YAML node, and note the position of each scalar in it."""
        if isinstance(node, yaml.MappingNode):
            mapping = {}
            for name_node, value_node in node.value:
                name = self._source_text(name_node).strip("\"'")
                mapping[name] = self._read_node(value_node, f"{key}.{name}" if key else name)
            return mapping
        if isinstance(node, yaml.SequenceNode):
            return [self._read_node(item, f"{key}[{index}]") for index, item in enumerate(node.value)]
        self._scalars.append(_Scalar(key, node.start_mark.index, self._source_text(node)))
        if node.tag in _NON_STRING_TAGS:
            return yaml.constructor.SafeConstructor().construct_object(node)
        return node.value

    def _source_text(self, node: yaml.Node) -> str:
        return self.text[node.start_mark.index : node.end_mark.index].rstrip()

    def keys_with_secrets(self, redactor: Redactor) -> set[str]:
        """Return the keys whose values, as parsed or as written, contain a secret that ``redactor`` knows."""
        values = [*diff.iter_leaves(self.data), *((scalar.key, scalar.source) for scalar in self._scalars)]
        return {key for key, value in values if redactor.contains_secret(value)}

    def secret_values(self, secret_keys: Collection[str]) -> list[Any]:
        """Return the values under ``secret_keys``, and under keys that are named like a secret."""
        masked = dict(diff.iter_leaves(Redactor().mask_data(self.data)))
        return [
            value for key, value in diff.iter_leaves(self.data) if key in secret_keys or masked[key] == MASK
        ]

    def conceal(self, secret_keys: Collection[str], digest_salt: str) -> str:
        """Return the text with a placeholder, a salted digest, in place of each value that holds a secret."""
        masked = dict(diff.iter_leaves(Redactor(self.secret_values(secret_keys)).mask_data(self.data)))
        keys_to_conceal = {key for key, value in diff.iter_leaves(self.data) if masked[key] != value}
        keys_to_conceal |= {_UNPARSED_TEXT_KEY, *secret_keys}
        sources = {scalar.start: scalar.source for scalar in self._scalars if scalar.key in keys_to_conceal}
        text = self.text
        for start, source in sorted(sources.items(), reverse=True):
            if source:
                text = text[:start] + _make_placeholder(source, digest_salt) + text[start + len(source) :]
        return text

    def sources_by_placeholder(self, digest_salt: str) -> dict[str, str]:
        """Return each value as it is written, keyed by the placeholder that would replace it."""
        return {_make_placeholder(scalar.source, digest_salt): scalar.source for scalar in self._scalars}


def _make_placeholder(source: str, digest_salt: str) -> str:
    return f"estate-secret-{hashing.sha256_hex(digest_salt + source)}"


def reveal(concealed_text: str, digest_salt: str, candidate_texts: Iterable[str]) -> str | None:
    """
    Undo ``conceal`` with the values in ``candidate_texts``, or return None if a secret is in none of them.

    The candidates are read only until every secret has been found.
    """
    placeholders = set(_PLACEHOLDER.findall(concealed_text))
    if not placeholders:
        return concealed_text
    sources: dict[str, str] = {}
    for text in candidate_texts:
        sources |= ConfigDocument(text).sources_by_placeholder(digest_salt)
        if placeholders <= sources.keys():
            break
    else:
        return None
    return _PLACEHOLDER.sub(lambda match: sources[match[0]], concealed_text)


def masked_changes(old_text: str, new_text: str, secret_keys: Collection[str]) -> dict[str, Any]:
    """Return the old and new value of each key that differs, with secrets and placeholders masked."""
    old = ConfigDocument(old_text)
    new = ConfigDocument(new_text)
    redactor = Redactor([*old.secret_values(secret_keys), *new.secret_values(secret_keys)])
    changes = diff.compare(old.data, new.data)
    masked = redactor.mask_changes(changes, old.data, new.data)
    for key, change in changes.items():
        if key == _UNPARSED_TEXT_KEY or key in secret_keys or _PLACEHOLDER.search(str(change)):
            masked[key] = {side: None if value is None else MASK for side, value in change.items()}
    return masked
