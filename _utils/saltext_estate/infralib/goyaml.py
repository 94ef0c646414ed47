"""YAML as the agent's Go library reads it, which is not as Salt or PyYAML does."""

from __future__ import annotations

import re
from typing import Any

import yaml

from ..core import documents
from ..core.errors import InputError

_TAG = "tag:yaml.org,2002:"
_PLAIN = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0b[01_]+|0o?[0-7_]*|0x[\da-fA-F_]+|[1-9][\d_]*)",
    "float": r"[-+]?(\.\d+|\d[\d_]*(\.[\d_]*)?)([eE][-+]?\d+)?",
    "merge": r"<<",
}


class Whole(int):
    """With the ``text`` that was typed, for a key that wants text."""

    text: str


class Fraction(float):
    text: str


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: Any = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        self.flatten_mapping(node)
        return {key.value: self.construct_object(value, deep) for key, value in node.value}

    def construct_number(self, node: yaml.ScalarNode) -> Whole | Fraction:
        digits = node.value.replace("_", "")
        number: Whole | Fraction
        if node.tag.endswith("float"):
            number = Fraction(digits)
        else:
            number = Whole(digits, 8 if re.fullmatch(r"[-+]?0\d+", digits) else 0)
        number.text = node.value
        return number


class _Dumper(yaml.SafeDumper):
    """Quotes what either kind of reader would not take for text."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        looks_typed = text in "yYnN" or any(re.fullmatch(pattern, text) for pattern in _PLAIN.values())
        return self.represent_scalar(
            f"{_TAG}str", text, "|" if "\n" in text else "'" if looks_typed else None
        )

    def represent_typed(self, number: Whole | Fraction) -> yaml.ScalarNode:
        return self.represent_scalar(self.resolve(yaml.ScalarNode, number.text, (True, False)), number.text)  # type: ignore[no-untyped-call]


for _kind, _pattern in _PLAIN.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(f"({_pattern})\\Z"), None)
for _kind in ("int", "float"):
    _Loader.add_constructor(_TAG + _kind, _Loader.construct_number)
for _kind in ("binary", "set", "timestamp", "omap", "pairs"):
    _Loader.add_constructor(_TAG + _kind, _Loader.construct_undefined)  # type: ignore[type-var]
_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(Whole, _Dumper.represent_typed)
_Dumper.add_representer(Fraction, _Dumper.represent_typed)


def _fault(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _check_keys(node: yaml.Node) -> None:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _check_keys(item)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _fault(key, 'a key must be text. If this is a tag, quote it: "{{ ... }}"')
            if key.value in seen:
                raise _fault(key, f"the key {key.value} stands twice")
            seen.add(key.value)
            _check_keys(value)


def parse_all(text: str, name: str) -> list[Any]:
    """Errors name the line, and quote no value."""
    found = []
    try:
        documents.screen(text, name)
        loader = _Loader(text)
        while loader.check_node():
            node = loader.get_node()
            assert node is not None
            _check_keys(node)
            found.append(loader.construct_document(node))
    except yaml.MarkedYAMLError as err:
        line, problem = documents.explained(err, text)
        raise InputError(f"{name}{line}: this YAML cannot be used: {problem}.") from None
    except (yaml.YAMLError, ValueError, KeyError):
        raise InputError(f"{name}: this is not valid YAML.") from None
    return [document for document in found if document is not None]


def parse(text: str, name: str) -> dict[str, Any]:
    """A file that holds one mapping, or nothing."""
    found = parse_all(text, name) or [{}]
    if len(found) > 1 or not isinstance(found[0], dict):
        raise InputError(f"{name}: need one mapping of keys to values.")
    return found[0]


def dump(data: Any, sort: bool = False) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=sort, allow_unicode=True, width=2**30)


def plain(value: Any) -> Any:
    """With ordinary numbers, and with text for every key."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return int(value) if isinstance(value, Whole) else float(value) if isinstance(value, Fraction) else value
