"""Finds out which commands the CLI has at a path, and runs those whose existence is not documented."""

from __future__ import annotations

import re

from saltext_estate.nodegrid.errors import MissingCommandError

from .session import Session, find_errors

_WORD = re.compile(r"(?<![\w/<-])[a-z][a-z0-9_]+(?![\w/>-])")
_EVERYWHERE = {"cd", "show"}  # output that lacks these is no list of commands


def list_commands(session: Session, path: str) -> set[str] | None:
    """
    Change to ``path`` and return the commands there, or None if this firmware does not list them.

    It presses Tab twice and runs ``help``, neither of which acts. The set may hold other words of the help.
    """
    session.run(f"cd {path}")
    outputs = [session.complete_empty_line(), session.send("help")]
    listings = [set(_WORD.findall(output)) for output in outputs]
    return {word for words in listings if words >= _EVERYWHERE for word in words} or None


def require_command(session: Session, path: str, name: str) -> bool:
    """
    Change to ``path``, and return whether the unit lists the command ``name`` there.

    Raises ``MissingCommandError`` if it lists only others. False means that it lists none at all.
    """
    commands = list_commands(session, path)
    if commands is not None and name not in commands:
        raise make_missing_command_error(session, path, name)
    return commands is not None


def make_missing_command_error(session: Session, path: str, name: str) -> MissingCommandError:
    """Return the error for a command that the unit does not have."""
    return MissingCommandError(
        f"{session.endpoint}: this firmware has no command {name} at {path}, or does not offer it to "
        f"{session.config.username}. Nothing was changed."
    )


def is_unknown_command(error_lines: list[str]) -> bool:
    """Return whether the CLI's error says that it has no such command."""
    return any("invalid command" in line.lower() for line in error_lines)


def run_confirmed(session: Session, path: str, command: str) -> str:
    """Run ``command`` at ``path``, answer yes if it asks, and return its output."""
    session.run(f"cd {path}")
    output = session.send(command)
    if session.prompt.kind == "question":
        output = session.send("yes")
    error_lines = find_errors(command, output)
    if is_unknown_command(error_lines):
        raise make_missing_command_error(session, path, command.split()[0])
    if error_lines:
        raise session.make_error(command, error_lines)
    return output
