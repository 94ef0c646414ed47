"""Parses YAML files from users, within size limits and with errors that name the line but never quote it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from saltext_estate.core.errors import InputError

MAX_DEPTH = 100
MAX_VALUES = 500_000

_INVISIBLE_SPACES = "\xa0\u2007\u202f\u200b\u3000\ufeff"
# Where such a space stands for indentation or a separator, YAML takes it as part of the key or the value.
_MISPLACED_SPACE = re.compile(f"(^|^-|:)[{_INVISIBLE_SPACES}]|[{_INVISIBLE_SPACES}]$")
_INVISIBLE_SPACE_PROBLEM = "there is a non-breaking or invisible space. Type a plain one, or quote the value"
_TAGS_READ_AS_TEXT = ("tag:yaml.org,2002:timestamp", "tag:yaml.org,2002:value")


class _GoStyleLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Reads YAML as Go programs do: a date, ``=`` and ``12:30`` stay text, and so does every key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[str, Any]:
        self.flatten_mapping(node)
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(problem="a key must be text", problem_mark=key.start_mark)
        return {key.value: self.construct_object(value, deep) for key, value in node.value}

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        construct = self.construct_yaml_int if node.tag.endswith("int") else self.construct_yaml_float
        return node.value if ":" in node.value else construct(node)


for _tag in _TAGS_READ_AS_TEXT:
    _GoStyleLoader.add_constructor(_tag, _GoStyleLoader.construct_scalar)
for _tag in ("int", "float"):
    _GoStyleLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", _GoStyleLoader.construct_number)
for _tag in ("binary", "set"):
    _GoStyleLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", _GoStyleLoader.construct_undefined)
_GoStyleLoader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"0o[0-7]+$"), ["0"])


class _NodeSize(NamedTuple):
    """How much an alias to a node adds to a document."""

    value_count: int
    depth: int


@dataclass(slots=True)
class _OpenCollection:
    """A mapping or list whose end the parser has not reached."""

    anchor: str | None
    values_before: int
    depth_below: int = 0


def _error_at(event: Any, file_name: str, problem: str) -> InputError:
    return InputError(f"{file_name}, line {event.start_mark.line + 1}: {problem}.")


def _iter_events(text: str, file_name: str) -> Iterator[Any]:
    """Yield the parser's events, and refuse an unquoted scalar with a misplaced invisible space."""
    is_ascii = text.isascii()
    events: Iterator[Any] = yaml.parse(text, _GoStyleLoader)
    for event in events:
        needs_check = not is_ascii and isinstance(event, yaml.ScalarEvent) and not event.style
        if needs_check and _MISPLACED_SPACE.search(event.value):
            raise _error_at(event, file_name, _INVISIBLE_SPACE_PROBLEM)
        yield event


def check_limits(text: str, file_name: str, max_depth: int = MAX_DEPTH) -> None:
    """
    Refuse YAML that is beyond the limits or would be misread, before anything is built from it.

    Deep nesting crashes the parser, and aliases can multiply. Raises ``yaml.YAMLError`` for bad syntax.
    """
    value_count = 0
    anchor_sizes: dict[str | None, _NodeSize | None] = {}  # None while the anchored node is still open
    open_collections: list[_OpenCollection] = []
    for event in _iter_events(text, file_name):
        depth = 0  # of the node that this event completes
        if isinstance(event, yaml.ScalarEvent):
            weight = 1 + len(event.value) // 100
            value_count += weight
            anchor_sizes[event.anchor] = _NodeSize(weight, 0)
        elif isinstance(event, yaml.AliasEvent):
            size = anchor_sizes.get(event.anchor, _NodeSize(1, 0))
            if size is None:
                raise _error_at(event, file_name, "an alias is inside its own anchor")
            value_count += size.value_count
            depth = size.depth
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append(_OpenCollection(event.anchor, value_count))
            value_count += 1
            anchor_sizes[event.anchor] = None
        elif isinstance(event, yaml.CollectionEndEvent):
            collection = open_collections.pop()
            depth = collection.depth_below + 1
            anchor_sizes[collection.anchor] = _NodeSize(value_count - collection.values_before, depth)
        if depth and open_collections:
            parent = open_collections[-1]
            parent.depth_below = max(parent.depth_below, depth)
        if len(open_collections) + depth > max_depth:
            raise _error_at(event, file_name, f"it is nested more than {max_depth} levels deep")
        if value_count > MAX_VALUES:
            problem = f"it holds, or its aliases expand to, more than {MAX_VALUES:,} keys and values"
            raise _error_at(event, file_name, problem)


def describe_invisible_problem(line: str) -> str:
    """Return a message if a line of YAML has a tab or an odd space that an editor hides, or else nothing."""
    if re.match(r"[ -]*\t", line):
        return "it is indented with a tab. Use spaces"
    return _INVISIBLE_SPACE_PROBLEM if re.search(f"(^[ -]*|:)[{_INVISIBLE_SPACES}]", line) else ""


def describe_syntax_error(error: yaml.MarkedYAMLError, text: str) -> tuple[str, str]:
    """Return ``", line N"`` to put after the file's name, and the problem without any of the file's text."""
    # The parser quotes a password that starts with ! or * as a tag or an alias.
    problem = re.sub(r"\b(tag|handle|alias) ['\"].*", r"\1", error.problem or "")
    if "nesting depth" in problem:  # libyaml reads ahead, and can reach its own limit first
        problem = f"it is nested more than {MAX_DEPTH} levels deep"
    for mark in filter(None, (error.problem_mark, error.context_mark)):
        line = "".join(text.split("\n", mark.line + 1)[mark.line : mark.line + 1])
        invisible_problem = describe_invisible_problem(line)
        if invisible_problem:
            return f", line {mark.line + 1}", invisible_problem
    location = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
    return location, problem


def parse_documents(text: str, file_name: str) -> list[Any]:
    """Return the documents of a YAML file, leaving out the empty ones."""
    try:
        check_limits(text, file_name)
        return [document for document in yaml.load_all(text, _GoStyleLoader) if document is not None]
    except yaml.MarkedYAMLError as error:
        location, problem = describe_syntax_error(error, text)
        # The parser's error quotes the file, which may hold a secret.
        raise InputError(f"{file_name}{location}: this is not valid YAML: {problem}.") from None
    except (yaml.YAMLError, ValueError, KeyError):  # these quote a value
        raise InputError(f"{file_name}: this is not valid YAML.") from None


def parse_mapping(text: str, file_name: str) -> dict[str, Any]:
    """Return the single mapping that a YAML file holds. An empty file gives an empty mapping."""
    documents = parse_documents(text, file_name) or [{}]
    if len(documents) > 1 or not isinstance(documents[0], dict):
        raise InputError(f"{file_name}: need one mapping of keys to values.")
    return documents[0]


def get_nested(data: Any, *keys: str) -> Any:
    """Return ``data[key][key]...``, or None if a key is missing or a value on the way is not a mapping."""
    for key in keys:
        data = data.get(key) if isinstance(data, Mapping) else None
    return data
