"""Writes HCL values, and finds the places of blocks and attributes in HCL text."""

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
# At either end, a character could also start a template together with its neighbour.
_SPECIAL = re.compile(r'[\\"\x00-\x1f\x7f]|[$%](?=[$%]*(\{|\Z))')


class Code(str):
    """An expression, which is written as it is."""

    __slots__ = ()


def escaped(text: str) -> str:
    """For a place between quotes."""
    return _SPECIAL.sub(lambda found: _ESCAPES.get(found[0], f"\\u{ord(found[0]):04x}"), text)


def quoted(text: str) -> str:
    return f'"{escaped(text)}"'


def literal(value: Any) -> str:
    if isinstance(value, Code | Decimal):
        return str(value)
    if isinstance(value, str):
        return quoted(value)
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, dict):
        pairs = ", ".join(f"{literal(key)} = {literal(item)}" for key, item in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    if not isinstance(value, int | float | None) or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError(f"Terraform has no such {type(value).__name__}. Quote it.")
    return json.dumps(value)


class Attribute(NamedTuple):
    name: str
    start: int  # of its expression
    end: int


class Block(NamedTuple):
    type: str
    labels: tuple[str, ...]
    start: int
    end: int  # just after its closing brace
    attributes: tuple[Attribute, ...]
    blocks: tuple[Block, ...]

    def attribute(self, name: str) -> Attribute | None:
        return next((one for one in self.attributes if one.name == name), None)

    def find(self, *types: str) -> Iterator[Block]:
        """The blocks at the end of a path of types."""
        for one in self.blocks:
            if one.type == types[0]:
                yield from one.find(*types[1:]) if types[1:] else [one]


@lru_cache(maxsize=2048)
def parse(text: str) -> Block:
    """The whole file as a block. The ``ValueError`` for bad HCL gives the line and quotes nothing."""
    import hcl2  # slow to load, and many jobs need none

    try:
        tree = hcl2.parses_to_tree(text)
    except Exception as err:  # noqa: BLE001 - lark's, which share no base that hcl2 exports
        line = getattr(err, "line", -1)
        place = f"line {line}" if 0 < line <= text.count("\n") + 1 else "its end"
        raise ValueError(f"this is not valid HCL, at {place}.") from None
    return _block(text, tree)


def _children(node: Any, *kinds: str) -> list[Any]:
    return [child for child in node.children if getattr(child, "data", None) in kinds]


def _block(text: str, node: Any) -> Block:
    def source(one: Any) -> str:
        return text[one.meta.start_pos : one.meta.end_pos]

    words = [source(one).strip('"') for one in _children(node, "identifier", "string", "keyword")] or [""]
    (body,) = _children(node, "body")
    attributes = [
        Attribute(source(one.children[0]), one.children[-1].meta.start_pos, one.children[-1].meta.end_pos)
        for one in _children(body, "attribute")
    ]
    blocks = [_block(text, one) for one in _children(body, "block")]
    start, end = (node.meta.start_pos, node.meta.end_pos) if words[0] else (0, len(text))
    return Block(words[0], tuple(words[1:]), start, end, tuple(attributes), tuple(blocks))


def check_expression(text: str) -> None:
    whole = parse(f"value = {text}\n")
    if len(whole.attributes) != 1 or whole.blocks:
        raise ValueError("this is more than one HCL expression.")
