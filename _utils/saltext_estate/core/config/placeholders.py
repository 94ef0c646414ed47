"""
Finds out where a value from ``import_yaml`` ends up in pillar.

A template is given a unique word in place of each value that YAML has altered. Wherever that word appears in
the rendered pillar, the altered value would have.
"""

from __future__ import annotations

import operator
import re
from typing import Any

from .yaml_scalars import Scalar

_PLACEHOLDER_WORD = re.compile(r"estate_imported_(\d+)_", re.IGNORECASE)
_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "le", "gt", "ge")


class Placeholder(str):
    """Prints as a unique word. In conditions and arithmetic it acts as the value that it stands for."""

    value: Any

    def __bool__(self) -> bool:
        return bool(self.value)

    def __eq__(self, operand: object) -> bool:
        return bool(self.value == _value_of(operand))

    def __ne__(self, operand: object) -> bool:
        return not self == operand

    def __hash__(self) -> int:
        return hash(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.value, digits)


def _value_of(operand: Any) -> Any:
    return operand.value if isinstance(operand, Placeholder) else operand


def _apply_operator(name: str, first: Any, second: Any) -> Any:
    if type(first) is str or type(second) is str:  # as when a filter sorts keys
        return getattr(operator, name)(str(first), str(second))
    return getattr(operator, name)(_value_of(first), _value_of(second))


for _name in _OPERATORS:
    setattr(
        Placeholder, f"__{_name}__", lambda self, operand, name=_name: _apply_operator(name, self, operand)
    )
    setattr(
        Placeholder, f"__r{_name}__", lambda self, operand, name=_name: _apply_operator(name, operand, self)
    )


class Placeholders:
    """Creates placeholders, and remembers the value that each one stands for."""

    def __init__(self) -> None:
        self.scalars: list[Scalar] = []

    def insert(self, data: Any) -> Any:
        """Return a copy of parsed data with a placeholder for each value that YAML has altered."""
        if isinstance(data, dict):
            return {self.insert(key): self.insert(item) for key, item in data.items()}
        if isinstance(data, list):
            return [self.insert(item) for item in data]
        if not isinstance(data, Scalar):
            return data
        if not data.is_altered or data.text.lower() in ("true", "false"):
            return data.value
        placeholder = Placeholder(f"estate_imported_{len(self.scalars)}_")
        placeholder.value = data.value
        self.scalars.append(data)
        return placeholder

    def remove(self, data: Any) -> Any:
        """Return a copy of ``data`` with the real value in place of each placeholder."""
        if isinstance(data, Placeholder):
            return data.value
        if type(data) is str:
            return _PLACEHOLDER_WORD.sub(lambda word: str(self.scalars[int(word[1])].value), data)
        if isinstance(data, dict):
            return {self.remove(key): self.remove(item) for key, item in data.items()}
        if type(data) in (list, tuple):
            return type(data)(map(self.remove, data))
        return data

    def find_in_text(self, text: str) -> list[Scalar]:
        """Return the values whose placeholders are in ``text``."""
        indexes = map(int, _PLACEHOLDER_WORD.findall(text))
        return [self.scalars[index] for index in indexes if index < len(self.scalars)]
