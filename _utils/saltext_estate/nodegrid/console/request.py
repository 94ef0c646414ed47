"""Checks the arguments of ``nodegrid.console`` before anything is sent."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import InputError
from saltext_estate.nodegrid.settings.text import syntax

from .config import ConsoleConfig, check_typeable
from .equipment.steps import Step

MOST_COMMANDS = 10_000


@dataclass(frozen=True)
class ConsoleRequest:
    """What to do on a console: either commands or steps."""

    commands: list[str]
    steps: list[Step]
    overrides: ConsoleConfig  # the keys of pillar that were given as arguments
    ignore_errors: bool = False
    retry_login: bool = False
    test: bool = False

    @classmethod
    def parse(
        cls,
        commands: Any = None,
        *,
        steps: Any = None,
        prompt: Any = None,
        timeout: Any = None,
        open_login: Any = None,
        ignore_errors: Any = False,
        retry_login: Any = False,
        test: Any = False,
    ) -> ConsoleRequest:
        """Return the request in the arguments of ``nodegrid.console``. Raises ``InputError``."""
        if (commands is None) == (steps is None):
            raise InputError(
                "Give either commands or steps. Several commands are one argument: '[one, two]'."
            )
        options = {"prompt": prompt, "timeout": timeout, "open_login": open_login}
        options = {name: value for name, value in options.items() if value is not None}
        diagnostics = Diagnostics()
        overrides = validation.load(ConsoleConfig, options, "", diagnostics, None, where=" ")
        if diagnostics.errors or overrides is None:
            raise InputError("\n".join(map(str.strip, diagnostics.errors)))
        flags = {"ignore_errors": ignore_errors, "retry_login": retry_login, "test": test}
        return cls(
            [] if commands is None else _parse_commands(commands),
            [] if steps is None else _parse_steps(steps),
            overrides,
            **{
                name: validation.parse_argument(name, validation.parse_flag, flag)
                for name, flag in flags.items()
            },
        )

    @property
    def typed_texts(self) -> list[str]:
        """All keys that the request would send, besides secrets."""
        return [*self.commands, *(step.send or step.keys for step in self.steps)]


def _parse_commands(value: Any) -> list[str]:
    """Return the commands in a list, or in text with one on each line."""
    if isinstance(value, list | tuple):
        lines = list(value)
    elif isinstance(value, dict):  # Salt reads an argument with both ": " and "#" as one
        lines = [value]
    else:
        text = validation.parse_argument("commands", syntax.parse_text_argument, value)
        # A stray blank line must not confirm a question. In a list, "" is a deliberate line end.
        lines = [line for line in syntax.split_lines(text) if line.strip()]
    if not 1 <= len(lines) <= MOST_COMMANDS:
        raise InputError(f"commands: need from 1 to {MOST_COMMANDS} commands.")
    return [
        validation.parse_argument(f"command {number}", _parse_command, line)
        for number, line in enumerate(lines, 1)
    ]


def _parse_command(value: Any) -> str:
    if isinstance(value, dict):
        raise ValueError("""YAML read this as a mapping, because of its colon. Quote it: '["a: b"]'.""")
    command = check_typeable(syntax.parse_text_argument(value).strip(" \t\r\n"))
    if len(command.encode()) > syntax.LONGEST_LINE:
        raise ValueError(f"longer than {syntax.LONGEST_LINE} bytes.")
    return command


def _parse_steps(value: Any) -> list[Step]:
    if not isinstance(value, list | tuple) or not 1 <= len(value) <= MOST_COMMANDS:
        raise InputError(f"steps: need a list of 1 to {MOST_COMMANDS} steps, such as [{{key: ctrl-b}}].")
    diagnostics = Diagnostics()
    steps: list[Step] = []
    for number, item in enumerate(value, 1):
        step = validation.load(Step, item, "", diagnostics, None, where=f"step {number}: ")
        if step and step.secret and not (steps and steps[-1].expect):
            diagnostics.error(f"step {number}", "a secret needs the step before it to expect its prompt.")
        steps += [step] if step else []
    diagnostics.raise_errors()
    return steps
