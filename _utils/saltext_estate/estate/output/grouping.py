"""Sorts a plan or an apply into the lines that the terminal and the HTML page show. Pure."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from saltext_estate.estate import rows
from saltext_estate.estate.config import DEFAULT_ORDER

# What a reader must not miss comes first.
KINDS = ("destroy", "approve", "failed", "waiting", "change", "note")


class Line(NamedTuple):
    what: str
    values: tuple[str | None, str | None] | None = None  # old and new, of a change


class Group(NamedTuple):
    kind: str
    system: str
    hosts: list[str]  # each of them has all the lines
    lines: tuple[Line, ...]


def _text(value: Any) -> str | None:
    if value is None or (isinstance(value, str) and value.strip() == value != ""):
        return value
    return json.dumps(value, default=str, ensure_ascii=False)


def _lines(row: rows.Row) -> Iterator[tuple[str, Line]]:
    for what, one in row.changes.items():
        kind = "destroy" if what in row.destructive else "change"
        yield kind, Line(what, (_text(one["old"]), _text(one["new"])))
    for name, reason in row.approvals.items():
        yield "approve", Line(f"{name}: {reason}")
    for line in row.comment.splitlines():
        yield "failed" if row.status == "failed" else "waiting", Line(line)
    for note in dict.fromkeys(row.notes):
        yield "note", Line(note)


def groups(results: Mapping[str, Mapping[str, Any]]) -> list[Group]:
    """A line that several hosts of a system share stands once, with all of them."""
    hosts: dict[tuple[str, str, Line], list[str]] = {}
    causes: set[Line] = set()  # these stand before the advice that follows them, however many share that
    for row in rows.rows_from_results(results):
        causes.update(map(Line, row.comment.splitlines()[:1]))
        for kind, line in _lines(row):
            hosts.setdefault((kind, row.system, line), []).append(row.host)
    shared: dict[tuple[str, str, tuple[str, ...]], list[Line]] = {}
    for (kind, system, line), own in hosts.items():
        shared.setdefault((kind, system, tuple(own)), []).append(line)
    found = [Group(kind, system, list(own), tuple(lines)) for (kind, system, own), lines in shared.items()]
    systems = {system: place for place, system in enumerate(DEFAULT_ORDER)}

    def order(one: Group) -> tuple[int, ...]:
        return KINDS.index(one.kind), systems.get(one.system, -1), one.lines[0] not in causes, -len(one.hosts)

    return sorted(found, key=order)
