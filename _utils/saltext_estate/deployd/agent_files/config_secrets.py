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
WHOLE_TEXT = "text that is not a YAML mapping"
# Jinja also fills in a line that is commented out. All comments go by this key.
_COMMENTS = "#"

_COMMENT = re.compile(r"(?<!\S)#[ \t]*(\S[^\r\n]*)")
_PLACEHOLDER = re.compile(r"estate-secret-[0-9a-f]{64}")
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("bool", "float", "int", "null")}


class _Scalar(NamedTuple):
    key: str  # a path of ``diff.leaves``
    start: int
    source: str  # as written, with any quotes


class Document:
    """The data in a file's text, and where each value is written."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._scalars: list[_Scalar] = []
        try:
            root = yaml.compose(text, yaml.SafeLoader)
            data = self._read(root, "") if root else {}
        except (yaml.YAMLError, RecursionError, ValueError, LookupError):
            data = None
        if not isinstance(data, dict):
            data = {WHOLE_TEXT: text}
            self._scalars = [_Scalar(WHOLE_TEXT, 0, text.rstrip())]
        self.data: dict[str, Any] = data
        self._scalars += self._comments()

    def _comments(self) -> list[_Scalar]:
        """Return the comments, which stand between the values."""
        comments = []
        position = 0
        spans = sorted((scalar.start, scalar.start + len(scalar.source)) for scalar in self._scalars)
        for start, end in [*spans, (len(self.text), len(self.text))]:
            for comment in _COMMENT.finditer(self.text, position, start):
                comments.append(_Scalar(_COMMENTS, comment.start(1), comment[1]))
            position = end
        return comments

    def _read(self, node: yaml.Node, key: str) -> Any:
        if isinstance(node, yaml.MappingNode):
            mapping = {}
            for name_node, value_node in node.value:
                name = self._source(name_node).strip("\"'")
                mapping[name] = self._read(value_node, f"{key}.{name}" if key else name)
            return mapping
        if isinstance(node, yaml.SequenceNode):
            return [self._read(item, f"{key}[{index}]") for index, item in enumerate(node.value)]
        self._scalars.append(_Scalar(key, node.start_mark.index, self._source(node)))
        if node.tag in _TYPED_TAGS:
            return yaml.constructor.SafeConstructor().construct_object(node)
        return node.value

    def _source(self, node: yaml.Node) -> str:
        return self.text[node.start_mark.index : node.end_mark.index].rstrip()

    def keys_holding(self, redactor: Redactor) -> set[str]:
        """Return the keys whose values contain a secret that ``redactor`` was given, as read or written."""
        values = [*diff.iter_leaves(self.data), *((scalar.key, scalar.source) for scalar in self._scalars)]
        return {key for key, value in values if redactor.contains_secret(value)}

    def secrets(self, secret_keys: Collection[str]) -> list[Any]:
        """Return the values under ``secret_keys`` or a secret name."""
        masked = dict(diff.iter_leaves(Redactor().mask_data(self.data)))
        return [
            value for key, value in diff.iter_leaves(self.data) if key in secret_keys or masked[key] == MASK
        ]

    def conceal(self, secret_keys: Collection[str], salt: str) -> str:
        """Return the text with a salted digest in place of each value that holds a secret."""
        masked = dict(diff.iter_leaves(Redactor(self.secrets(secret_keys)).mask_data(self.data)))
        keys = {key for key, value in diff.iter_leaves(self.data) if masked[key] != value} | {
            WHOLE_TEXT,
            *secret_keys,
        }
        sources = {scalar.start: scalar.source for scalar in self._scalars if scalar.key in keys}
        text = self.text
        for start, source in sorted(sources.items(), reverse=True):
            if source:
                text = text[:start] + _placeholder(source, salt) + text[start + len(source) :]
        return text

    def placeholders(self, salt: str) -> dict[str, str]:
        """Return each value as it is written, by the placeholder that would stand for it."""
        return {_placeholder(scalar.source, salt): scalar.source for scalar in self._scalars}


def _placeholder(source: str, salt: str) -> str:
    return f"estate-secret-{hashing.sha256_hex(salt + source)}"


def reveal(concealed: str, salt: str, texts: Iterable[str]) -> str | None:
    """Undo ``conceal`` with values from ``texts``, read only as needed. Return None if one is in none."""
    needed = set(_PLACEHOLDER.findall(concealed))
    if not needed:
        return concealed
    sources: dict[str, str] = {}
    for text in texts:
        sources |= Document(text).placeholders(salt)
        if needed <= sources.keys():
            break
    else:
        return None
    return _PLACEHOLDER.sub(lambda match: sources[match[0]], concealed)


def changes(old_text: str, new_text: str, secret_keys: Collection[str]) -> dict[str, Any]:
    """Return the old and new value of each key that differs, with secrets and placeholders masked."""
    old = Document(old_text)
    new = Document(new_text)
    redactor = Redactor([*old.secrets(secret_keys), *new.secrets(secret_keys)])
    differences = diff.compare(old.data, new.data)
    masked = redactor.mask_changes(differences, old.data, new.data)
    for key, sides in differences.items():
        if key == WHOLE_TEXT or key in secret_keys or _PLACEHOLDER.search(str(sides)):
            masked[key] = {side: None if value is None else MASK for side, value in sides.items()}
    return masked
