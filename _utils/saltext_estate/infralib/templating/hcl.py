"""Formats values as HCL, and finds the positions of blocks and attributes in HCL text."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

IDENTIFIER = re.compile(r"[A-Za-z_][\w-]*")

_ESCAPES = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"}
# A $ or % at the end is escaped too, since a { that is appended later would make it start a template.
_NEEDS_ESCAPE = re.compile(r'[\\"\x00-\x1f\x7f]|[$%](?=[$%]*(\{|\Z))')


class Code(str):
    """An HCL expression. Unlike other strings, it is written without quotes or escapes."""

    __slots__ = ()


def escape(text: str) -> str:
    """Escape ``text`` for use between the quotes of an HCL string."""
    return _NEEDS_ESCAPE.sub(lambda match: _ESCAPES.get(match[0], f"\\u{ord(match[0]):04x}"), text)


def quote(text: str) -> str:
    """Return ``text`` as an HCL string."""
    return f'"{escape(text)}"'


def format_value(value: Any) -> str:
    """Return a scalar, list or mapping as HCL. Raises ValueError for a type that Terraform lacks."""
    if isinstance(value, Code | Decimal):
        return str(value)
    if isinstance(value, str):
        return quote(value)
    if isinstance(value, list):
        return f"[{', '.join(map(format_value, value))}]"
    if isinstance(value, dict):
        pairs = ", ".join(f"{format_value(key)} = {format_value(item)}" for key, item in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    if not isinstance(value, int | float | None) or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError(f"Terraform has no such {type(value).__name__}. Quote it.")
    return json.dumps(value)


class Attribute(NamedTuple):
    """An attribute's name, and the offsets of its expression in the parsed text."""

    name: str
    start: int
    end: int


class Block(NamedTuple):
    """A block, with its offsets in the parsed text."""

    type: str
    labels: tuple[str, ...]
    start: int
    end: int  # just after its closing brace
    attributes: tuple[Attribute, ...]
    blocks: tuple[Block, ...]

    def get_attribute(self, name: str) -> Attribute | None:
        """Return the attribute of that name, or None."""
        return next((attribute for attribute in self.attributes if attribute.name == name), None)

    def find_blocks(self, *types: str) -> Iterator[Block]:
        """Yield the nested blocks at a path of block types, such as ``terraform``, ``required_providers``."""
        for block in self.blocks:
            if block.type == types[0]:
                yield from block.find_blocks(*types[1:]) if types[1:] else [block]


@lru_cache(maxsize=2048)
def parse(text: str) -> Block:
    """Parse a file into one root block. Invalid HCL raises a ValueError that names only the line."""
    import hcl2  # slow to load, and many jobs do not need it

    try:
        tree = hcl2.parses_to_tree(text)
    except Exception as error:  # noqa: BLE001 - lark's errors share no base class that hcl2 exports
        line = getattr(error, "line", -1)
        location = f"line {line}" if 0 < line <= text.count("\n") + 1 else "its end"
        # The parser's message quotes the text, which can hold a secret.
        raise ValueError(f"this is not valid HCL, at {location}.") from None
    return _build_block(text, tree)


def _children(node: Any, *kinds: str) -> list[Any]:
    return [child for child in node.children if getattr(child, "data", None) in kinds]


def _build_block(text: str, node: Any) -> Block:
    def source_of(child: Any) -> str:
        return text[child.meta.start_pos : child.meta.end_pos]

    header = [source_of(word).strip('"') for word in _children(node, "identifier", "string", "keyword")]
    block_type, *labels = header or [""]
    (body,) = _children(node, "body")
    attributes = []
    for child in _children(body, "attribute"):
        expression = child.children[-1].meta
        attributes.append(Attribute(source_of(child.children[0]), expression.start_pos, expression.end_pos))
    blocks = [_build_block(text, child) for child in _children(body, "block")]
    start = node.meta.start_pos if block_type else 0
    end = node.meta.end_pos if block_type else len(text)
    return Block(block_type, tuple(labels), start, end, tuple(attributes), tuple(blocks))


def check_expression(text: str) -> None:
    """Raise ValueError unless ``text`` is exactly one HCL expression."""
    root = parse(f"value = {text}\n")
    if len(root.attributes) != 1 or root.blocks:
        raise ValueError("this is more than one HCL expression.")
