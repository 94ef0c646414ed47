"""The types that describe the pages, lists and fields under ``/settings``, and short ways to write them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

Values = dict[str, str]  # the values of one page, by field name

IPV4 = r"((25[0-5]|2[0-4]\d|1?\d?\d)\.){3}(25[0-5]|2[0-4]\d|1?\d?\d)"
PORT = r"[1-9]\d{0,4}"


@dataclass(frozen=True)
class Field:
    """One setting of a page, and the values that it accepts."""

    name: str
    default: str = ""
    choices: tuple[str, ...] = ()
    pattern: str = ""
    secret: bool = False
    required: bool = False
    fixed: bool = False  # cannot be changed once the item exists
    controller: str = ""  # this field is active only while that field has one of the values in `unlocked_by`
    unlocked_by: tuple[str, ...] = ()


@dataclass(eq=False)
class Node:
    """The description of a page of fields, a folder of pages or, if it has ``item``, a list."""

    fields: dict[str, Field] = field(default_factory=dict)
    children: dict[str, Node] = field(default_factory=dict)
    item: Node | None = None
    key: Callable[[Values], str] | None = None  # returns an item's name. Without it, see `Entry.add`.
    key_page: str = ""  # the page of an item that has the values for `key`, if not the item itself
    first_position: int | None = None  # the number of the first item of a numbered list
    columns: tuple[str, ...] = ()  # what `show` prints of the list, starting with the item's name
    label: Callable[[int, Values], str] = field(default=lambda position, values: str(position))  # if numbered
    is_table: bool = False  # an import may replace all of this list's items
    blank_name: str = ""  # the name under which an empty table exports a row of empty fields
    built_in_targets: tuple[str, ...] = ()  # of a rule, whose target may also be a chain
    variants: dict[str, Node] = field(default_factory=dict, repr=False)  # this node for each kind of item
    variant_field: str = ""  # the field of this page that holds the kind, if it has one
    kind_source: tuple[str, str] | None = None  # of an item: the page and the field that hold its kind


def flag(name: str, default: str = "no") -> Field:
    """Return a field that is ``yes`` or ``no``."""
    return Field(name, default, ("yes", "no"))


def choice(name: str, options: str) -> Field:
    """Return a field that takes one of the space-separated options. The first is the default."""
    return Field(name, options.split()[0], tuple(options.split()))


def text(names: str) -> list[Field]:
    """Return a free-text field for each of the space-separated names."""
    return [Field(name) for name in names.split()]


def flags(names: str, default: str = "no") -> list[Field]:
    """Return a yes-or-no field for each of the space-separated names."""
    return [flag(name, default) for name in names.split()]


def secret(name: str) -> Field:
    """Return a field whose value the device masks."""
    return Field(name, secret=True)


def key(name: str) -> Field:
    """Return the field that names an item. It is required and cannot be changed."""
    return Field(name, required=True, fixed=True)


def _flatten(parts: tuple[Field | list[Field], ...]) -> list[Field]:
    return [member for part in parts for member in (part if isinstance(part, list) else [part])]


def when(condition: str, *parts: Field | list[Field]) -> list[Field]:
    """
    Return the fields, made active only under a condition. A field that already has one keeps it.

    ``condition`` is a field's name followed by the values that activate them, by default ``yes``.
    """
    controller, *values = condition.split()
    unlocked_by = tuple(values or ["yes"])
    return [
        member if member.controller else replace(member, controller=controller, unlocked_by=unlocked_by)
        for member in _flatten(parts)
    ]


def page(*parts: Field | list[Field], **children: Node) -> Node:
    """Return a page with these fields and sub-pages."""
    return Node({member.name: member for member in _flatten(parts)}, children)


def with_variants(variants: dict[str, Node], variant_field: str = "") -> Node:
    """Return the first of these nodes, which turns into another when its item becomes of another kind."""
    for node in variants.values():
        node.variants = variants
        node.variant_field = variant_field
    return next(iter(variants.values()))


def named_list(item: Node, key_field: str, *columns: str, key_page: str = "") -> Node:
    """Return a list whose items are named by the value of ``key_field``."""
    return Node(
        item=item, key=lambda values: values[key_field], key_page=key_page, columns=(key_field, *columns)
    )
