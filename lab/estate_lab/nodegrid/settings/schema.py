"""The shape of ``/settings``: which pages and lists exist, their fields, and what unlocks each field."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

Values = dict[str, str]

IPV4 = r"((25[0-5]|2[0-4]\d|1?\d?\d)\.){3}(25[0-5]|2[0-4]\d|1?\d?\d)"
PORT = r"[1-9]\d{0,4}"


@dataclass(frozen=True)
class Field:
    name: str
    default: str = ""
    choices: tuple[str, ...] = ()
    pattern: str = ""
    secret: bool = False
    required: bool = False
    fixed: bool = False  # cannot be set once the item exists
    controller: str = ""  # the field exists only while this one holds one of `unlocked_by`
    unlocked_by: tuple[str, ...] = ()


@dataclass
class Node:
    """A page of fields, a folder of pages or, with ``item``, a list."""

    fields: dict[str, Field] = field(default_factory=dict)
    children: dict[str, Node] = field(default_factory=dict)
    item: Node | None = None
    key: Callable[[Values], str] | None = None  # the name that an item's values give it
    key_page: str = ""  # the page of an item that holds its key
    first: int | None = None  # a positional list counts from here
    columns: tuple[str, ...] = ()


def flag(name: str, default: str = "no") -> Field:
    return Field(name, default, ("yes", "no"))


def choice(name: str, options: str) -> Field:
    """The first option is the default."""
    return Field(name, options.split()[0], tuple(options.split()))


def text(names: str) -> list[Field]:
    return [Field(name) for name in names.split()]


def flags(names: str, default: str = "no") -> list[Field]:
    return [flag(name, default) for name in names.split()]


def secret(name: str) -> Field:
    return Field(name, secret=True)


def key(name: str) -> Field:
    return Field(name, required=True, fixed=True)


def _flatten(parts: tuple[Field | list[Field], ...]) -> list[Field]:
    return [one for part in parts for one in (part if isinstance(part, list) else [part])]


def when(condition: str, *parts: Field | list[Field]) -> list[Field]:
    """``condition`` is a field's name and the values that unlock ``parts``; ``yes`` if none are given."""
    controller, *values = condition.split()
    return [
        one if one.controller else replace(one, controller=controller, unlocked_by=tuple(values or ["yes"]))
        for one in _flatten(parts)
    ]


def page(*parts: Field | list[Field], **children: Node) -> Node:
    return Node({one.name: one for one in _flatten(parts)}, children)


def named_list(item: Node, by: str, *columns: str, key_page: str = "") -> Node:
    return Node(item=item, key=lambda values: values[by], key_page=key_page, columns=(by, *columns))
