"""Formats a plan as one HTML page, which has no script and loads no other file."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime, timezone
from itertools import groupby

import jinja2

from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.output import output_files
from saltext_estate.core.output.results import Report

from .folding import FEW_SCOPES, Block
from .html_template import TEMPLATE
from .sections import Section, build_outline, count_actions, format_headline
from .values import SYMBOLS, format_message

# Once so many lines of a system's creations, updates or messages are shown, the others are collapsed.
_MAX_OPEN_LINES = 150

FILE_KIND = output_files.FileKind(
    "a page that estate.plan wrote", lambda file: b"\n<title>Estate plan: " in output_files.read_head(file)
)


def _split_blocks(section: Section) -> Iterator[tuple[list[Block], list[Block]]]:
    """Yield the open and the collapsed blocks of each system. Nothing destructive is collapsed."""
    for _, blocks in groupby(section.blocks, lambda block: (block.system, block.only_updates)):
        open_blocks = []
        collapsed_blocks = []
        line_count = 0
        for block in blocks:
            if line_count < _MAX_OPEN_LINES or section.name == "destructive":
                open_blocks.append(block)
            else:
                collapsed_blocks.append(block)
            line_count += 3 + len(block.messages)
            line_count += sum(1 + len(resource.attributes) for resource in block.resources)
        yield open_blocks, collapsed_blocks


def render(report: Report) -> str:
    """Return the page for a plan's report. All text from pillar and from hosts is escaped."""
    outline = build_outline(report.results)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string(TEMPLATE).render(
        status=report.status,
        headline=format_headline(report.status, outline),
        summary=format_message(report.summary),
        now=f"{datetime.now(timezone.utc):%Y-%m-%d %H:%M} UTC",
        outline=outline,
        symbols=SYMBOLS,
        few=FEW_SCOPES,
        split_blocks=_split_blocks,
        count_actions=count_actions,
        count_scopes=lambda blocks: len({scope for block in blocks for scope in block.scopes}),
        format_count=format_count,
    )
