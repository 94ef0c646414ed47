"""Turns edits into what is typed, and types it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby

from saltext_estate.core.errors import InputError
from saltext_estate.nodegrid.settings.planner import Edit
from saltext_estate.nodegrid.settings.text import fields, masking, syntax
from saltext_estate.nodegrid.transport.session import Session, find_errors


@dataclass
class Step:
    """Work that no confirmation may interrupt: commands, then lines to import."""

    edits: list[Edit]
    commands: list[str] = field(repr=False)
    imports: list[str] = field(repr=False)

    @property
    def path_count(self) -> int:
        return len(self.edits)

    @property
    def line_count(self) -> int:
        return len(self.imports) + len(self.commands)


def build_steps(edits: list[Edit]) -> list[Step]:
    """Raises ``InputError`` for what cannot be typed safely, before any of it is."""
    steps = []
    for _, group in groupby(edits, key=_unit):
        unit = [_step(edit) for edit in group]
        if any(step.edits[0].action == "change" for step in unit):
            imports = [line for step in unit for line in step.imports]
            unit = [Step([step.edits[0] for step in unit], unit[0].commands, imports)]
        steps += unit
    return [step for step in steps if step.line_count]


def _unit(edit: Edit) -> str:
    """Shifting rules may block us until the last is in place, and half a move leads to no known address."""
    parent = syntax.parent(edit.path)
    if (
        edit.action == "change"
        and edit.affects_access
        and (edit.path == fields.SERVICES or parent == fields.CONNECTIONS)
    ):
        return "move"
    return parent if edit.action != "delete" and fields.first_position(parent) == 0 else edit.path


def _step(edit: Edit) -> Step:
    parent = syntax.parent(edit.path)
    commands, typed = [], {}
    try:
        if edit.action == "delete":
            commands = [f"delete {parent} {syntax.leaf(edit.path)}", "commit"]
        elif edit.action == "create" and parent == fields.AUTH_SERVERS:
            # An import at this position would address the local method. The form inserts before it.
            typed = {name: value for name, value in edit.to_send.items() if ";" not in value}
            form = [syntax.format_set_line({name: value}) for name, value in typed.items()]
            commands = [f"cd {parent}", "add", *form, "commit", "cd /"]
        elif edit.action == "change":
            typed = {
                name: value
                for name, value in edit.to_send.items()
                if fields.matches(name, fields.same_line_patterns(edit.path))
            }
            commands = [f"cd {edit.path}", syntax.format_set_line(typed), "commit", "cd /"] if typed else []
        rest = [
            syntax.format_assignment(name, value) for name, value in edit.to_send.items() if name not in typed
        ]
    except ValueError as err:
        raise InputError(f"{masking.mask_path(edit.declared_path)}: {err}") from None
    return Step([edit], commands, [f"{edit.path} {assignment}" for assignment in rest])


def send_steps(
    session: Session, steps: list[Step], timeout: Callable[[float], float] = lambda limit: limit
) -> None:
    """Neighbouring imports go as one. ``timeout`` may shorten each wait that is configured."""
    limits = session.config.timeouts
    pending: list[str] = []
    for step in steps:
        if step.commands and pending:
            _import(session, pending, timeout(limits.settings))
            pending = []
        for command in step.commands:
            session.run(command, timeout(limits.command))
            if session.prompt.kind == "question":
                session.run("yes", timeout(limits.command))
        pending += step.imports
    if pending:
        _import(session, pending, timeout(limits.settings))


def _import(session: Session, lines: list[str], timeout: float) -> None:
    report = session.import_lines(lines, timeout)
    results = [line.strip() for line in report.split("\n") if line.lstrip().startswith("Result:")]
    problems = find_errors("", report) + [line for line in results if line.split()[-1] != "succeeded"]
    if problems:
        more = [f"and {len(problems) - 10} more"] if len(problems) > 10 else []
        raise session.make_error("import_settings", problems[:10] + more)
