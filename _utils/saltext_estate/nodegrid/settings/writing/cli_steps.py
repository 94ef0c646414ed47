"""Turns edits into CLI commands and import lines, and sends them."""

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
    """Edits that must be in the same transaction, as commands to run and then lines to import."""

    edits: list[Edit]
    commands: list[str] = field(repr=False)
    import_lines: list[str] = field(repr=False)

    @property
    def path_count(self) -> int:
        """Return how many pages or items the step changes."""
        return len(self.edits)

    @property
    def line_count(self) -> int:
        """Return how many lines the step sends."""
        return len(self.import_lines) + len(self.commands)


def build_steps(edits: list[Edit]) -> list[Step]:
    """Return the steps for ``edits``. Raises ``InputError`` if any value cannot be typed safely."""
    steps = []
    for _, grouped_edits in groupby(edits, key=_group_key):
        group = [_build_step(edit) for edit in grouped_edits]
        if any(step.edits[0].action == "change" for step in group):
            import_lines = [line for step in group for line in step.import_lines]
            group = [Step([step.edits[0] for step in group], group[0].commands, import_lines)]
        steps += group
    return [step for step in steps if step.line_count]


def _group_key(edit: Edit) -> str:
    """
    Return a key that is equal for edits which are only safe together.

    The rules of a chain may block us until the last is in place. A new address without its new port, or the
    reverse, leaves the device where pillar does not look for it.
    """
    parent = syntax.parent(edit.path)
    may_move_device = edit.path == fields.SERVICES or parent == fields.CONNECTIONS
    if edit.action == "change" and edit.affects_access and may_move_device:
        return "move"
    return parent if edit.action != "delete" and fields.is_rule(edit.path) else edit.path


def _build_step(edit: Edit) -> Step:
    parent = syntax.parent(edit.path)
    commands = []
    set_values = {}  # the fields that go into set commands; the others are imported
    try:
        if edit.action == "delete":
            commands = [f"delete {parent} {syntax.leaf(edit.path)}", "commit"]
        elif edit.action == "create" and parent == fields.AUTH_SERVERS:
            # An import at this position would address the local method. The form inserts before it.
            set_values = {name: value for name, value in edit.to_send.items() if ";" not in value}
            set_lines = [syntax.format_set_line({name: value}) for name, value in set_values.items()]
            commands = [f"cd {parent}", "add", *set_lines, "commit", "cd /"]
        elif edit.action == "change":
            patterns = fields.same_line_patterns(edit.path)
            set_values = {
                name: value for name, value in edit.to_send.items() if fields.matches(name, patterns)
            }
            if set_values:
                commands = [f"cd {edit.path}", syntax.format_set_line(set_values), "commit", "cd /"]
        assignments = [
            syntax.format_assignment(name, value)
            for name, value in edit.to_send.items()
            if name not in set_values
        ]
    except ValueError as error:
        raise InputError(f"{masking.mask_path(edit.declared_path)}: {error}") from error
    return Step([edit], commands, [f"{edit.path} {assignment}" for assignment in assignments])


def send_steps(
    session: Session, steps: list[Step], limit_timeout: Callable[[float], float] = lambda timeout: timeout
) -> None:
    """Send the steps, with neighbouring imports as one. ``limit_timeout`` may shorten each timeout."""
    timeouts = session.config.timeouts
    pending_lines: list[str] = []
    for step in steps:
        if step.commands and pending_lines:
            _import(session, pending_lines, limit_timeout(timeouts.settings))
            pending_lines = []
        for command in step.commands:
            session.run(command, limit_timeout(timeouts.command))
            if session.prompt.kind == "question":
                session.run("yes", limit_timeout(timeouts.command))
        pending_lines += step.import_lines
    if pending_lines:
        _import(session, pending_lines, limit_timeout(timeouts.settings))


def _import(session: Session, lines: list[str], timeout: float) -> None:
    """Import ``lines``, and raise ``DeviceError`` if the device's report has any failure."""
    report = session.import_lines(lines, timeout)
    results = [line.strip() for line in report.split("\n") if line.lstrip().startswith("Result:")]
    problems = find_errors("", report) + [line for line in results if line.split()[-1] != "succeeded"]
    if problems:
        omitted = [f"and {len(problems) - 10} more"] if len(problems) > 10 else []
        raise session.make_error("import_settings", problems[:10] + omitted)
