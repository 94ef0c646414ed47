"""
Formats a plan as a comment on a pull request.

All text from pillar and from hosts is inside code blocks, where GitHub and GitLab make no links, mentions or
references. None of it starts a line, which is where GitLab looks for quick actions.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.output import output_files
from saltext_estate.core.output.results import Report

from . import terminal
from .sections import Section, build_outline, format_headline
from .values import format_message

# GitHub takes 65,536 characters, and GitLab 1,000,000. The rest is room for a line that a job adds.
MAX_BYTES = 65_000

_MAX_LINE_LENGTH = 1000
_TITLE = "### Estate plan: "
_CUT_NOTICE = "**This is cut to fit a comment.** `estate.show` shows the whole of a saved plan."
# A diff is coloured by its first column.
_INDENTED_SIGN = re.compile(r"\A( +)([-+])(?= )")

FILE_KIND = output_files.FileKind(
    "Markdown that estate.plan wrote", lambda file: output_files.read_head(file).startswith(_TITLE.encode())
)


@dataclass
class _Part:
    """A code block, of which the first ``shown_count`` lines fit."""

    heading: str
    lines: list[str]
    language: str = "text"
    is_folded: bool = False
    is_essential: bool = True
    shown_count: int = 0

    def format(self, fence: str) -> str:
        """Return it as Markdown."""
        paragraphs = ["\n".join([fence + self.language, *self.lines[: self.shown_count], fence])]
        if self.shown_count < len(self.lines):
            paragraphs.append(f"Left out here: {format_count(len(self.lines) - self.shown_count, 'line')}.")
        if self.is_folded:
            paragraphs = [f"<details><summary>{self.heading}</summary>", *paragraphs, "</details>"]
        elif self.heading:
            paragraphs.insert(0, f"#### {self.heading}")
        return "\n\n".join(paragraphs)


def _build_part(section: Section) -> _Part:
    lines = terminal.format_plain_blocks(section)
    has_changes = bool(section.verb)
    return _Part(
        section.heading,
        [_INDENTED_SIGN.sub(r"\2\1", line) for line in lines] if has_changes else lines,
        "diff" if has_changes else "text",
        is_folded=section.tone != "danger",
        is_essential=section.name == "destructive",
    )


def _clip_long_lines(parts: Iterable[_Part]) -> bool:
    """Shorten each line that would crowd out many others, and return whether there was one."""
    has_clipped = False
    for part in parts:
        for position, line in enumerate(part.lines):
            if len(line) > _MAX_LINE_LENGTH:
                part.lines[position] = f"{line[:_MAX_LINE_LENGTH]} [cut]"
                has_clipped = True
    return has_clipped


def _share_out(parts: Iterable[_Part], free_bytes: int) -> None:
    """Show as many lines as fit: of the essential parts first, and then of the shortest."""
    for part in sorted(parts, key=lambda part: 0 if part.is_essential else sum(map(len, part.lines))):
        for line in part.lines:
            size = len(line.encode()) + 1
            if size > free_bytes:
                break
            free_bytes -= size
            part.shown_count += 1


def render(report: Report) -> str:
    """Return the comment for a plan's report, of at most ``MAX_BYTES``. Every section keeps its heading."""
    outline = build_outline(report.results)
    summary = _Part("", [f"  {line}" for line in format_message(report.summary).split("\n")])
    sections = sorted(outline.sections, key=lambda section: section.tone != "danger")
    parts = [summary, *map(_build_part, sections)]
    has_clipped = _clip_long_lines(parts)
    backticks = (run for part in parts for line in part.lines for run in re.findall("`+", line))
    fence = max(["``", *backticks], key=len) + "`"

    def format_comment(is_cut: bool) -> str:
        paragraphs = [
            _TITLE + format_headline(report.status, outline),
            outline.closing_count,
            _CUT_NOTICE if is_cut else "",
            *(part.format(fence) for part in parts),
        ]
        return "\n\n".join(filter(None, paragraphs)) + "\n"

    _share_out(parts, MAX_BYTES - len(format_comment(is_cut=True).encode()))
    return format_comment(has_clipped or any(part.shown_count < len(part.lines) for part in parts))
