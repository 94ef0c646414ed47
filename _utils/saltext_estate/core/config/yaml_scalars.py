"""
Parsed YAML values that remember their text and line, to show whether YAML altered them.

``runtime/salt_internals/yaml_loader.py`` creates them.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")

# The syntax that swallowed a typed value: a leading ! or &, a leading #, a lone | or >, or a comma in { }.
Accident = Literal["tag", "comment", "block", "comma"]


@dataclass(frozen=True)
class SourceFile:
    """A YAML file as it is stored (``source``) and as Jinja has rendered it (``rendered``)."""

    name: str
    source: str
    rendered: str

    @cached_property
    def source_lines(self) -> list[str]:
        """The lines of the stored file, split where YAML splits them."""
        return _LINE_BREAK.split(self.source.removeprefix("\ufeff"))

    @cached_property
    def rendered_lines(self) -> list[str]:
        """The lines that YAML parses, after Jinja."""
        return _LINE_BREAK.split(self.rendered.removeprefix("\ufeff"))

    def source_line(self, index: int, text: str) -> int | None:
        """Return the number of the source line that gave ``text`` on a rendered line, if it can be found."""
        line = self.rendered_lines[index]
        same_lines = [number for number, candidate in enumerate(self.source_lines, 1) if candidate == line]
        if same_lines:
            occurrence = self.rendered_lines[:index].count(line)
            return same_lines[occurrence % len(same_lines)]  # a loop repeats its lines
        key = line.strip(" -").partition(":")[0] + ":"
        value_pattern = re.compile(rf"(?<![\w.]){re.escape(text)}(?![\w.])")
        # Jinja changed the line. Take the best match: the value counts for more than the key.
        scores = [
            2 * bool(text and value_pattern.search(candidate)) + candidate.strip(" -").startswith(key)
            for candidate in self.source_lines
        ]
        return scores.index(max(scores)) + 1 if any(scores) else None


@dataclass(frozen=True, eq=False)
class Scalar:
    """A value with the text that it was read from. It compares and hashes as its value."""

    value: Any
    text: str
    file: SourceFile
    line_index: int  # among the rendered lines
    accident: Accident | None = None

    def __eq__(self, operand: object) -> bool:
        return bool(self.value == (operand.value if isinstance(operand, Scalar) else operand))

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
        """Whether its line is in the stored file unchanged, so that no template produced the text."""
        return self.file.rendered_lines[self.line_index] in self.file.source_lines

    @property
    def location(self) -> str:
        """The file and line of the value, for a message."""
        number = self.file.source_line(self.line_index, self.text)
        if number is None:
            return f"{self.file.name}, line {self.line_index + 1} as Jinja renders it"
        return f"{self.file.name}, line {number}"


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
