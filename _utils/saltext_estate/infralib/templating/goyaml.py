"""Reads and writes YAML by the rules of the agent's Go library, which differ from Salt's and PyYAML's."""

from __future__ import annotations

import math
import re
from decimal import Decimal
from typing import Any

import yaml

from saltext_estate.core.config import safe_yaml
from saltext_estate.core.errors import InputError
from saltext_estate.core.plan import diff

_TAG_PREFIX = "tag:yaml.org,2002:"
# The unquoted scalars that Go reads as something other than a string.
_IMPLICIT_TYPES = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0b[01_]+|0o?[0-7_]*|0x[\da-fA-F_]+|[1-9][\d_]*)",
    "float": r"[-+]?(\.\d+|\d[\d_]*(\.[\d_]*)?)([eE][-+]?\d+)?",
    "merge": r"<<",
}
_SHORTEST_NUMBER = re.compile(r"0|-?[1-9]\d*|-?(0|[1-9]\d*)\.\d*[1-9]")
_COMMENT_AS_VALUE = re.compile(r"[ \t]+#[^\s#]")
_DEFAULT_TAGS_PATH = ["provider", "aws", "default_tags", "tags"]


class YamlInt(int):
    """An integer that remembers how and where it was written, for keys that take a string and for errors."""

    text: str
    location: str  # the file and line


class YamlFloat(float):
    """A float that remembers how and where it was written, so that ``1.10`` need not become ``1.1``."""

    text: str
    location: str  # the file and line


def as_written(value: Any) -> Any:
    """Return the text that a parsed number was written as. Any other value is returned unchanged."""
    return getattr(value, "text", value)


class _Loader(yaml.SafeLoader):
    """Reads scalars as Go does, and every key as a string."""

    yaml_implicit_resolvers: Any = {}  # noqa: RUF012

    def __init__(self, text: str, name: str) -> None:
        super().__init__(text)
        self._text = text
        self._file_name = name

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        self.flatten_mapping(node)
        return {key.value: self.construct_object(value, deep) for key, value in node.value}

    def construct_number(self, node: yaml.ScalarNode) -> YamlInt | YamlFloat:
        digits = node.value.replace("_", "")
        number: YamlInt | YamlFloat
        if node.tag.endswith("float"):
            number = YamlFloat(digits)
        else:
            number = YamlInt(digits, 8 if re.fullmatch(r"[-+]?0\d+", digits) else 0)
        number.text = node.value
        number.location = f"{self._file_name}, line {node.start_mark.line + 1}"
        return number


class _ConfigLoader(_Loader):
    """Reads the user's own files, and refuses a value that YAML would take for syntax and drop."""

    def __init__(self, text: str, name: str) -> None:
        super().__init__(text, name)
        self._key_path: list[Any] = []

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.ScalarEvent) and self._is_dropped(event):
            problem = "YAML drops a value that starts with !, & or #. Quote it"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]
        self._key_path.append(getattr(index, "value", None))
        node = super().compose_node(parent, index)
        self._key_path.pop()
        is_aws_tag = self._key_path[-4:] == _DEFAULT_TAGS_PATH and "inputs" not in self._key_path
        if is_aws_tag and node and node.tag == f"{_TAG_PREFIX}bool":
            return yaml.ScalarNode(f"{_TAG_PREFIX}str", node.value, node.start_mark, node.end_mark)
        return node

    def _is_dropped(self, event: Any) -> bool:
        if event.tag == "!":
            return True
        if event.value or event.style:
            return False
        return bool(event.anchor or _COMMENT_AS_VALUE.match(self._text, event.end_mark.index))


class _Dumper(yaml.SafeDumper):
    """Quotes each string that either Go or PyYAML would read as another type."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_string(self, text: str) -> yaml.ScalarNode:
        style = "|" if "\n" in text else "'" if _reads_as_other_type(text) else None
        return self.represent_scalar(f"{_TAG_PREFIX}str", text, style)

    def represent_as_written(self, number: YamlInt | YamlFloat) -> yaml.ScalarNode:
        tag = self.resolve(yaml.ScalarNode, number.text, (True, False))  # type: ignore[no-untyped-call]
        return self.represent_scalar(tag, number.text)


for _kind, _pattern in _IMPLICIT_TYPES.items():
    _Loader.add_implicit_resolver(_TAG_PREFIX + _kind, re.compile(f"({_pattern})\\Z"), None)
for _kind in ("int", "float"):
    _Loader.add_constructor(_TAG_PREFIX + _kind, _Loader.construct_number)
for _kind in ("binary", "set", "timestamp", "omap", "pairs"):
    _Loader.add_constructor(_TAG_PREFIX + _kind, _Loader.construct_undefined)  # type: ignore[type-var]
_Dumper.add_representer(str, _Dumper.represent_string)
_Dumper.add_representer(YamlInt, _Dumper.represent_as_written)
_Dumper.add_representer(YamlFloat, _Dumper.represent_as_written)


def _reads_as_other_type(text: str) -> bool:
    """Return whether Go would read this as other than a string. In a number it ignores case and ``_``."""
    digits = text.replace("_", "").lower()
    is_number = any(re.fullmatch(_IMPLICIT_TYPES[kind], digits) for kind in ("int", "float"))
    return (
        is_number
        or text in "yYnN"
        or any(re.fullmatch(pattern, text) for pattern in _IMPLICIT_TYPES.values())
    )


def is_exact_number(text: str) -> bool:
    """Return whether ``text`` is a number that Terraform and Helm would write back as the same text."""
    if not _SHORTEST_NUMBER.fullmatch(text):
        return False
    return "." not in text or Decimal(repr(float(text))) == Decimal(text)


def needs_quotes(text: str) -> bool:
    """Return whether some YAML parser would alter ``text`` if it were written without quotes."""
    if text in ("", "true", "false") or is_exact_number(text):
        return False
    return not re.fullmatch(r"\w[\w./-]*", text) or dump(text).startswith(("'", '"'))


def _error_at(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _check_keys(node: yaml.Node) -> None:
    """Refuse a duplicate key, and a key that is a mapping, which is what an unquoted tag parses as."""
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _check_keys(item)
    elif isinstance(node, yaml.MappingNode):
        earlier_keys = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _error_at(key, 'a key must be text. If this is a tag, quote it: "{{ ... }}"')
            if key.value in earlier_keys:
                raise _error_at(key, f"the key {key.value} appears twice")
            earlier_keys.add(key.value)
            _check_keys(value)


def parse_all(text: str, name: str, loader_class: type[_Loader] = _Loader) -> list[Any]:
    """Return the non-empty documents of the file ``name``. Errors name the line, and quote no value."""
    documents = []
    try:
        safe_yaml.check_limits(text, name)
        loader = loader_class(text, name)
        while loader.check_node():
            node = loader.get_node()
            assert node is not None
            _check_keys(node)
            documents.append(loader.construct_document(node))
    except yaml.MarkedYAMLError as error:
        line, problem = safe_yaml.describe_syntax_error(error, text)
        # The parser's message quotes the line, which can hold a secret.
        raise InputError(f"{name}{line}: this YAML cannot be used: {problem}.") from None
    except (yaml.YAMLError, ValueError, KeyError):
        # These messages quote the value, which can be a secret.
        raise InputError(f"{name}: this is not valid YAML.") from None
    return [document for document in documents if document is not None]


def parse(text: str, name: str, loader_class: type[_Loader] = _Loader) -> dict[str, Any]:
    """Parse a file that holds one mapping. An empty file gives an empty mapping."""
    documents = parse_all(text, name, loader_class) or [{}]
    if len(documents) > 1 or not isinstance(documents[0], dict):
        raise InputError(f"{name}: need one mapping of keys to values.")
    return documents[0]


def parse_config(text: str, name: str) -> dict[str, Any]:
    """Parse a config or an inputs file strictly. Unlike a module's released files, the user can fix these."""
    return parse(text, name, _ConfigLoader)


def dump(data: Any, sort: bool = False) -> str:
    """Return YAML that Go and PyYAML both read back as ``data``. ``sort`` orders the keys."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=sort, allow_unicode=True, width=2**30)


def require_exact_numbers(inputs: dict[Any, Any]) -> dict[str, Any]:
    """Return ``to_plain_data(inputs)``. Raises ValueError for a number that a module would get altered."""
    errors = []
    for path, value in diff.iter_leaves(inputs):
        if isinstance(value, YamlInt | YamlFloat):
            location = f"{value.location}: "
            is_altered = not is_exact_number(value.text)
        else:  # from pillar, where 2.0 is still a float, but would reach a module as 2
            location = ""
            is_altered = isinstance(value, float) and math.isfinite(value) and value.is_integer()
        if is_altered:
            errors.append(
                f"{location}{path} would be read as a number, and lose digits or its notation. "
                "Quote it, or write the number in its shortest decimal form."
            )
    if errors:
        raise ValueError("\n".join(errors))
    return dict(to_plain_data(inputs))


def to_plain_data(value: Any) -> Any:
    """Return a copy of parsed data with built-in number types, and with a string for every key."""
    if isinstance(value, dict):
        return {str(key): to_plain_data(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_plain_data(item) for item in value]
    if isinstance(value, YamlInt):
        return int(value)
    return float(value) if isinstance(value, YamlFloat) else value
