"""Formats a plan or an apply for the terminal, in the manner of OpenTofu's plan."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import salt.utils.color

from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.output.text_table import format_status_line
from saltext_estate.core.plan.changes import Action

from .folding import FEW_SCOPES, Attribute, Block, Resource
from .sections import Section, build_outline
from .values import SYMBOLS, Value

_WIDTH = 100  # characters, after which a list of names wraps
# The names are those of Salt's colour themes.
_COLOR_BY_TONE = {"danger": "LIGHT_RED", "warning": "LIGHT_YELLOW", "plain": "LIGHT_CYAN"}
_COLOR_BY_ACTION = {
    Action.CREATE: "GREEN",
    Action.UPDATE: "YELLOW",
    Action.REPLACE: "RED",
    Action.DELETE: "RED",
    Action.FORGET: "CYAN",
}


def _wrap_names(names: list[str], indent: int) -> list[str]:
    return textwrap.wrap(
        ", ".join(names),
        _WIDTH,
        initial_indent=" " * indent,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


class _Formatter:
    """Yields the lines of a section, in the colours that Salt's options ask for."""

    def __init__(self, opts: Mapping[str, Any]) -> None:
        self._colors = salt.utils.color.get_colors(opts.get("color"), opts.get("color_theme"))

    def _paint(self, color: str, text: str) -> str:
        return f"{self._colors[color]}{text}{self._colors['ENDC']}"

    def format_section(self, section: Section) -> Iterator[str]:
        """Yield the heading and the blocks, each followed by an empty line."""
        yield self._paint(_COLOR_BY_TONE[section.tone], section.heading)
        for block in section.blocks:
            yield from self._format_scopes(block, section.noun)
            for resource in block.resources:
                yield from self._format_resource(resource, section)
            for message in block.messages:
                first_line, *later_lines = message.split("\n")
                yield f"    {first_line}"
                yield from (f"      {line}".rstrip() for line in later_lines)
            yield ""

    def _format_scopes(self, block: Block, noun: str) -> Iterator[str]:
        if len(block.scopes) <= FEW_SCOPES:
            yield "  " + self._paint("CYAN", ": ".join(filter(None, (block.system, ", ".join(block.scopes)))))
        else:
            yield "  " + self._paint(
                "CYAN", f"{block.system}, each of {format_count(len(block.scopes), noun)}:"
            )
            yield from (self._paint("CYAN", line) for line in _wrap_names(block.scopes, 2))

    def _format_resource(self, resource: Resource, section: Section) -> Iterator[str]:
        """Of an update only the symbol has a colour, so that what is created or destroyed stands out."""
        symbol = f"{SYMBOLS[resource.action]:>5}"
        text = f"{resource.label} {section.describe(resource)}"
        color = _COLOR_BY_ACTION[resource.action]
        if resource.action is Action.UPDATE:
            line = f"{self._paint(color, symbol)} {text}"
        else:
            line = self._paint(f"LIGHT_{color}", f"{symbol} {text}")
        yield f"{line} {self._paint('LIGHT_YELLOW', '(disruptive)')}" if resource.disruptive else line
        for attribute in resource.attributes:
            yield from self._format_attribute(attribute)

    def _format_attribute(self, attribute: Attribute) -> Iterator[str]:
        if attribute.value:
            yield from self._format_value(8, attribute.name, " = ", attribute.value)
            return
        yield f"{'':10}{attribute.name or 'value'}, by scope:"
        for variant in attribute.variants:
            yield from self._format_value(12, variant.label, ": ", variant.value)
            if len(variant.scopes) > FEW_SCOPES and not variant.is_rest:
                yield from _wrap_names(variant.scopes, 16)

    def _format_value(self, indent: int, label: str, separator: str, value: Value) -> Iterator[str]:
        text = separator.join(filter(None, (label, value.text)))
        if text:
            yield f"{'':{indent}}{self._paint(_COLOR_BY_ACTION[value.action], SYMBOLS[value.action])} {text}"
        for line in value.lines:
            text = f"{'':{indent + 2}}{line.gutter} {line.text}".rstrip()
            yield self._paint(_COLOR_BY_ACTION[line.action], text) if line.action else text


def format_plain_blocks(section: Section) -> list[str]:
    """Return the lines below a section's heading, without colours. Each is indented or empty."""
    return list(_Formatter({}).format_section(section))[1:-1]


def render(report: Mapping[str, Any], opts: Mapping[str, Any]) -> str:
    """Return the text for a runner's return. Salt sets ``color`` in ``opts`` on a terminal, or if forced."""
    outline = build_outline(report["results"])
    formatter = _Formatter(opts)
    lines = [line for section in outline.sections for line in formatter.format_section(section)]
    if outline.closing_count:
        lines.append(outline.closing_count)
    return "\n".join([*lines, format_status_line(report)])
