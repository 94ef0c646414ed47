"""YAML as the agent's Go library reads it, which is not as Salt or PyYAML does."""

from __future__ import annotations

import math
import re
from decimal import Decimal
from typing import Any

import yaml

from saltext_estate.core.config import safe_yaml
from saltext_estate.core.errors import InputError
from saltext_estate.core.plan import diff

_TAG = "tag:yaml.org,2002:"
_PLAIN = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0b[01_]+|0o?[0-7_]*|0x[\da-fA-F_]+|[1-9][\d_]*)",
    "float": r"[-+]?(\.\d+|\d[\d_]*(\.[\d_]*)?)([eE][-+]?\d+)?",
    "merge": r"<<",
}
_SHORTEST_NUMBER = re.compile(r"0|-?[1-9]\d*|-?(0|[1-9]\d*)\.\d*[1-9]")
_COMMENT_AS_VALUE = re.compile(r"[ \t]+#[^\s#]")
_DEFAULT_TAGS = ["provider", "aws", "default_tags", "tags"]


class Whole(int):
    """With the ``text`` that was typed, for a key that wants text, and its ``place``: file and line."""

    text: str
    place: str


class Fraction(float):
    text: str
    place: str


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: Any = {}  # noqa: RUF012

    def __init__(self, text: str, name: str) -> None:
        super().__init__(text)
        self._text = text
        self._file = name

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
        number.place = f"{self._file}, line {node.start_mark.line + 1}"
        return number


class _ConfigLoader(_Loader):
    """For the user's own files: refuses a value that YAML would take for syntax and drop."""

    def __init__(self, text: str, name: str) -> None:
        super().__init__(text, name)
        self._keys: list[Any] = []

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.ScalarEvent) and self._is_dropped(event):
            problem = "YAML drops a value that starts with !, & or #. Quote it"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]
        self._keys.append(getattr(index, "value", None))
        node = super().compose_node(parent, index)
        self._keys.pop()
        is_cloud_tag = self._keys[-4:] == _DEFAULT_TAGS and "inputs" not in self._keys
        if is_cloud_tag and node and node.tag == f"{_TAG}bool":
            return yaml.ScalarNode(f"{_TAG}str", node.value, node.start_mark, node.end_mark)
        return node

    def _is_dropped(self, event: Any) -> bool:
        if event.tag == "!":
            return True
        if event.value or event.style:
            return False
        return bool(event.anchor or _COMMENT_AS_VALUE.match(self._text, event.end_mark.index))


class _Dumper(yaml.SafeDumper):
    """Quotes what either kind of reader would not take for text."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar(
            f"{_TAG}str", text, "|" if "\n" in text else "'" if _looks_typed(text) else None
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


def _looks_typed(text: str) -> bool:
    """Return whether Go would read this as other than text. In a number it ignores case and underscores."""
    digits = text.replace("_", "").lower()
    is_number = any(re.fullmatch(_PLAIN[kind], digits) for kind in ("int", "float"))
    return is_number or text in "yYnN" or any(re.fullmatch(pattern, text) for pattern in _PLAIN.values())


def is_exact_number(text: str) -> bool:
    """Return whether ``text`` is a number that Terraform and Helm would write back as the same text."""
    if not _SHORTEST_NUMBER.fullmatch(text):
        return False
    return "." not in text or Decimal(repr(float(text))) == Decimal(text)


def needs_quotes(text: str) -> bool:
    """Return whether some reader of YAML would alter ``text`` if it stood without quotes."""
    if text in ("", "true", "false") or is_exact_number(text):
        return False
    return not re.fullmatch(r"\w[\w./-]*", text) or dump(text).startswith(("'", '"'))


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


def parse_all(text: str, name: str, loader_class: type[_Loader] = _Loader) -> list[Any]:
    """Errors name the line, and quote no value."""
    found = []
    try:
        safe_yaml.check_limits(text, name)
        loader = loader_class(text, name)
        while loader.check_node():
            node = loader.get_node()
            assert node is not None
            _check_keys(node)
            found.append(loader.construct_document(node))
    except yaml.MarkedYAMLError as err:
        line, problem = safe_yaml.describe_syntax_error(err, text)
        raise InputError(f"{name}{line}: this YAML cannot be used: {problem}.") from None
    except (yaml.YAMLError, ValueError, KeyError):
        raise InputError(f"{name}: this is not valid YAML.") from None
    return [document for document in found if document is not None]


def parse(text: str, name: str, loader_class: type[_Loader] = _Loader) -> dict[str, Any]:
    """A file that holds one mapping, or nothing."""
    parsed = parse_all(text, name, loader_class) or [{}]
    if len(parsed) > 1 or not isinstance(parsed[0], dict):
        raise InputError(f"{name}: need one mapping of keys to values.")
    return parsed[0]


def parse_config(text: str, name: str) -> dict[str, Any]:
    """Parse a config or an inputs file. Unlike a module's released files, the user can correct these."""
    return parse(text, name, _ConfigLoader)


def dump(data: Any, sort: bool = False) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=sort, allow_unicode=True, width=2**30)


def exact(inputs: dict[Any, Any]) -> dict[str, Any]:
    """Return ``plain(inputs)``. Raises ``ValueError`` for a number that would not arrive as typed."""
    errors = []
    for path, value in diff.iter_leaves(inputs):
        if isinstance(value, Whole | Fraction):
            place = f"{value.place}: "
            is_altered = not is_exact_number(value.text)
        else:  # from pillar, where 2.0 is still itself, but will reach a module as 2
            place = ""
            is_altered = isinstance(value, float) and math.isfinite(value) and value.is_integer()
        if is_altered:
            errors.append(
                f"{place}{path} would be read as a number, and lose digits or its notation. "
                "Quote it, or write the number in its shortest decimal form."
            )
    if errors:
        raise ValueError("\n".join(errors))
    return dict(plain(inputs))


def plain(value: Any) -> Any:
    """With ordinary numbers, and with text for every key."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return int(value) if isinstance(value, Whole) else float(value) if isinstance(value, Fraction) else value
