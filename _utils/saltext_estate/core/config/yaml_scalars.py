"""Reads YAML as Salt does, but keeps the text and the line of each value that does not arrive as text."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

import salt.utils.yamlloader
import yaml

_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")

# How a value that is empty, or only a key, came about although something was typed.
Accident = Literal["tag", "comment", "block", "comma"]


@dataclass(frozen=True)
class SourceFile:
    """A YAML file as it is stored (``source``) and as Jinja has left it (``rendered``)."""

    name: str
    source: str
    rendered: str

    @cached_property
    def source_lines(self) -> list[str]:
        return _LINE_BREAK.split(self.source.removeprefix("\ufeff"))

    @cached_property
    def rendered_lines(self) -> list[str]:
        return _LINE_BREAK.split(self.rendered.removeprefix("\ufeff"))

    def source_line(self, index: int, text: str) -> int | None:
        """Return the number of the source line that gave ``text`` on a rendered line, if it can be found."""
        line = self.rendered_lines[index]
        same_lines = [number for number, other in enumerate(self.source_lines, 1) if other == line]
        if same_lines:
            occurrence = self.rendered_lines[:index].count(line)
            return same_lines[occurrence % len(same_lines)]  # a loop repeats its lines
        key = line.strip(" -").partition(":")[0] + ":"
        value = re.compile(rf"(?<![\w.]){re.escape(text)}(?![\w.])")
        scores = [
            2 * bool(text and value.search(other)) + other.strip(" -").startswith(key)
            for other in self.source_lines
        ]
        return scores.index(max(scores)) + 1 if any(scores) else None


@dataclass(frozen=True, eq=False)
class Scalar:
    """A value with the text that it was read from. As a key, it stands for its value."""

    value: Any
    text: str
    file: SourceFile
    line_index: int  # among the rendered lines
    accident: Accident | None = None

    def __eq__(self, other: object) -> bool:
        return bool(self.value == (other.value if isinstance(other, Scalar) else other))

    def __hash__(self) -> int:
        return hash(self.value)

    def __deepcopy__(self, memo: dict[int, Any]) -> Scalar:
        return self

    def __repr__(self) -> str:
        return f"<value at {self.location}>"  # it may be a secret

    @property
    def is_altered(self) -> bool:
        """Whether writing the value back would give other text than was typed."""
        if isinstance(self.value, bool):
            return self.text != str(self.value).lower()
        if isinstance(self.value, float):
            return self.text != format(Decimal(repr(self.value)), "f")
        if isinstance(self.value, int):
            return self.text != str(self.value)
        return self.accident is not None

    @property
    def is_literal(self) -> bool:
        """Whether its line stands in the source as it is, so that no template has made the text."""
        return self.file.rendered_lines[self.line_index] in self.file.source_lines

    @property
    def location(self) -> str:
        number = self.file.source_line(self.line_index, self.text)
        if number is None:
            return f"{self.file.name}, line {self.line_index + 1} as Jinja renders it"
        return f"{self.file.name}, line {number}"


class _Loader(salt.utils.yamlloader.SaltYamlSafeLoader):  # type: ignore[misc]
    def __init__(self, file: SourceFile) -> None:
        super().__init__(file.rendered, dictclass=OrderedDict)
        self._file = file
        self._scalars: dict[yaml.Node, Any] = {}

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if not isinstance(node, yaml.ScalarNode):
            return super().construct_object(node, deep)
        if node not in self._scalars:  # an alias comes back to it after Salt has stripped its zeros
            self._scalars[node] = self._construct_scalar(node)
        return self._scalars[node]

    def _construct_scalar(self, node: yaml.ScalarNode) -> Any:
        text = node.value
        value = super().construct_object(node)
        accident = None if text else self._accident(node)
        if accident or isinstance(value, int | float):
            return Scalar(value, text, self._file, node.start_mark.line, accident)
        return value

    def _accident(self, node: yaml.ScalarNode) -> Accident | None:
        """Say why an empty value is empty, unless it was meant to be."""
        if node.style:
            return "block" if node.style in "|>" else None
        line = "".join(self._file.rendered_lines[node.start_mark.line : node.start_mark.line + 1])
        before = line[: node.start_mark.column]
        rest = line[node.start_mark.column :]
        if rest.startswith(("!", "&")) and not rest.startswith("!!"):
            return "tag"
        if before.endswith(":") and re.match(r"\s+#[^\s#]", rest):
            return "comment"
        if rest.startswith((",", "}")) and not before.rstrip().endswith(":"):
            return "comma"
        return None


def load(file: SourceFile) -> Any:
    """Parse a file. Each number, boolean and accidentally empty value becomes a ``Scalar``."""
    loader = _Loader(file)
    try:
        return loader.get_single_data()
    finally:
        loader.dispose()


def values_only(data: Any) -> Any:
    """Return a copy of parsed data as Salt itself would have read it."""
    if isinstance(data, dict):
        return {values_only(key): values_only(item) for key, item in data.items()}
    if isinstance(data, list):
        return [values_only(item) for item in data]
    return data.value if isinstance(data, Scalar) else data


def iter_children(data: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the keys and values of a mapping, or the indexes and items of a list."""
    if isinstance(data, dict):
        yield from data.items()
    elif isinstance(data, list):
        yield from enumerate(data)
