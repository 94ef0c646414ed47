"""Reads YAML that users bring, with errors that name the line and quote nothing."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from saltext_estate.core.errors import InputError

MAX_DEPTH = 100
MAX_VALUES = 500_000

_ODD_SPACES = "\xa0\u2007\u202f\u200b\u3000\ufeff"
# Where it stands for indentation or a separator, YAML takes it for a part of the key or the value.
_MISPLACED = re.compile(f"(^|^-|:)[{_ODD_SPACES}]|[{_ODD_SPACES}]$")
_ODD = "there is a non-breaking or invisible space. Type a plain one, or quote the value"
_NOT_JSON = ("tag:yaml.org,2002:timestamp", "tag:yaml.org,2002:value")


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """As Go reads YAML: a date, ``=`` and ``12:30`` stay text, and so does every key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[str, Any]:
        self.flatten_mapping(node)
        if wrong := [key for key, _ in node.value if not isinstance(key, yaml.ScalarNode)]:
            raise yaml.MarkedYAMLError(problem="a key must be text", problem_mark=wrong[0].start_mark)
        return {key.value: self.construct_object(value, deep) for key, value in node.value}

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        read = self.construct_yaml_int if node.tag.endswith("int") else self.construct_yaml_float
        return node.value if ":" in node.value else read(node)


for _tag in _NOT_JSON:
    _Loader.add_constructor(_tag, _Loader.construct_scalar)
for _tag in ("int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_number)
for _tag in ("binary", "set"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_undefined)
_Loader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"0o[0-7]+$"), ["0"])


def _refusal(event: Any, name: str, problem: str) -> InputError:
    return InputError(f"{name}, line {event.start_mark.line + 1}: {problem}.")


def _events(text: str, name: str) -> Iterator[Any]:
    is_ascii = text.isascii()
    events: Iterator[Any] = yaml.parse(text, _Loader)
    for event in events:
        is_plain = not is_ascii and isinstance(event, yaml.ScalarEvent) and not event.style
        if is_plain and _MISPLACED.search(event.value):
            raise _refusal(event, name, _ODD)
        yield event


def check_limits(text: str, name: str, deepest: int = MAX_DEPTH) -> None:
    """
    Refuse YAML that is beyond the limits or would be misread, before anything is built from it.

    Deep nesting crashes the parser, and aliases can multiply. Raises ``yaml.YAMLError`` for bad syntax.
    """
    total = 0
    anchors: dict[str | None, tuple[int, int] | None] = {}  # values and levels, once it has ended
    opened: list[list[Any]] = []  # the anchor, the total before it, and the levels below it
    for event in _events(text, name):
        levels = 0
        if isinstance(event, yaml.ScalarEvent):
            total += (size := 1 + len(event.value) // 100)
            anchors[event.anchor] = size, 0
        elif isinstance(event, yaml.AliasEvent):
            if not (known := anchors.get(event.anchor, (1, 0))):
                raise _refusal(event, name, "an alias is inside its own anchor")
            total, levels = total + known[0], known[1]
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append([event.anchor, total, 0])
            total, anchors[event.anchor] = total + 1, None
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, below = opened.pop()
            anchors[anchor] = total - before, (levels := below + 1)
        if levels and opened:
            opened[-1][2] = max(opened[-1][2], levels)
        if len(opened) + levels > deepest:
            raise _refusal(event, name, f"it is nested more than {deepest} levels deep")
        if total > MAX_VALUES:
            problem = f"it holds, or its aliases expand to, more than {MAX_VALUES:,} keys and values"
            raise _refusal(event, name, problem)


def describe_invisible_problem(line: str) -> str:
    """What is wrong with a line of YAML that an editor does not show."""
    if re.match(r"[ -]*\t", line):
        return "it is indented with a tab. Use spaces"
    return _ODD if re.search(f"(^[ -]*|:)[{_ODD_SPACES}]", line) else ""


def describe_syntax_error(err: yaml.MarkedYAMLError, text: str) -> tuple[str, str]:
    """The line, to put after the file's name, and the problem."""
    # A password that starts with ! or * is quoted as a tag or an alias.
    problem = re.sub(r"\b(tag|handle|alias) ['\"].*", r"\1", err.problem or "")
    if "nesting depth" in problem:  # libyaml reads ahead, and can meet its own limit first
        problem = f"it is nested more than {MAX_DEPTH} levels deep"
    for mark in filter(None, (err.problem_mark, err.context_mark)):
        line = "".join(text.split("\n", mark.line + 1)[mark.line : mark.line + 1])
        if cause := describe_invisible_problem(line):
            return f", line {mark.line + 1}", cause
    return f", line {err.problem_mark.line + 1}" if err.problem_mark else "", problem


def parse_documents(text: str, name: str) -> list[Any]:
    """The documents that are not empty."""
    try:
        check_limits(text, name)
        return [document for document in yaml.load_all(text, _Loader) if document is not None]
    except yaml.MarkedYAMLError as err:
        line, problem = describe_syntax_error(err, text)
        raise InputError(f"{name}{line}: this is not valid YAML: {problem}.") from None
    except (yaml.YAMLError, ValueError, KeyError):
        raise InputError(f"{name}: this is not valid YAML.") from None


def parse_mapping(text: str, name: str) -> dict[str, Any]:
    """A file that holds one mapping, or nothing."""
    found = parse_documents(text, name) or [{}]
    if len(found) > 1 or not isinstance(found[0], dict):
        raise InputError(f"{name}: need one mapping of keys to values.")
    return found[0]


def get_nested(item: Any, *path: str) -> Any:
    """``None`` if any part of the path is missing, whatever the shape of the rest."""
    for key in path:
        item = item.get(key) if isinstance(item, Mapping) else None
    return item
