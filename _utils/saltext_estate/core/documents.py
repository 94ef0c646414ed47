"""Reads YAML that users bring, with errors that name the line and quote nothing."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import yaml

from .errors import InputError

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


def parse_all(text: str, name: str) -> list[Any]:
    """The documents that are not empty."""
    try:
        return [document for document in yaml.load_all(text, _Loader) if document is not None]
    except yaml.MarkedYAMLError as err:
        line = f", line {err.problem_mark.line + 1}" if err.problem_mark else ""
        # A password that starts with ! or * is quoted as a tag or an alias.
        problem = re.sub(r"\b(tag|handle|alias) ['\"].*", r"\1", err.problem or "")
        raise InputError(f"{name}{line}: this is not valid YAML: {problem}.") from None
    except (yaml.YAMLError, ValueError):
        raise InputError(f"{name}: this is not valid YAML.") from None


def parse(text: str, name: str) -> dict[str, Any]:
    """A file that holds one mapping, or nothing."""
    found = parse_all(text, name) or [{}]
    if len(found) > 1 or not isinstance(found[0], dict):
        raise InputError(f"{name}: need one mapping of keys to values.")
    return found[0]


def at(item: Any, *path: str) -> Any:
    """``None`` if any part of the path is missing, whatever the shape of the rest."""
    for key in path:
        item = item.get(key) if isinstance(item, Mapping) else None
    return item
