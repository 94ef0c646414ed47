"""Recognises the prompts at which a Nodegrid waits for input."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

# "foreground" is no prompt: a command such as connect has the terminal.
PromptKind = Literal["cli", "shell", "continuation", "question", "pager", "viewer", "foreground"]

PAGER_PROMPT = "-- more --:"
VIEWER_PROMPT = "(h->Help, q->Quit)"

# A CLI prompt is a whole line, so a value that holds one is never taken for it.
CLI_PROMPT = re.compile(r"\[(\+?)[^\s@\[\]]+@[^\s\[\]]+ (\S.*)\]# ")
_SHELL_PROMPT_AFTER_USER = r"@[\w.-]+:[~/][^\n]{0,200}[$#] \Z"
_YES_NO_QUESTION = re.compile(r"\(yes, no\)  : ?\Z")


class Prompt(NamedTuple):
    """The prompt that the device showed last."""

    kind: PromptKind
    text: str  # the part of the last line that is not output
    path: str = ""  # as a CLI prompt shows it: /, the last part of the working directory, or {form}
    has_staged_changes: bool = False

    @property
    def in_shell(self) -> bool:
        """Return whether bash is reading the input, not the CLI."""
        return self.kind in ("shell", "continuation")

    @property
    def in_form(self) -> bool:
        """Return whether a form is open, such as that of ``add``."""
        return self.path.startswith("{")


def parse_prompt(line: str, expected: frozenset[PromptKind], user: str) -> Prompt | None:
    """
    Return the prompt that ``line`` shows, or None if the line is output.

    Besides the CLI's prompt and the pager, only the ``expected`` kinds count. Any other could be
    part of a value.
    """
    match = CLI_PROMPT.fullmatch(line)
    if match:
        return Prompt("cli", line, match[2], bool(match[1]))
    if line.strip() == PAGER_PROMPT:
        return Prompt("pager", line)
    if "question" in expected and _YES_NO_QUESTION.search(line):
        return Prompt("question", "")
    if "viewer" in expected and line.rstrip().endswith(VIEWER_PROMPT):
        return Prompt("viewer", "")
    if "continuation" in expected and line == "> ":
        return Prompt("continuation", line)
    if "shell" in expected and line.endswith(("$ ", "# ")):
        # Output without a last line end runs straight into bash's prompt, so try the likely names first.
        for user_pattern in (f"(root|{re.escape(user)})", r"[\w.-]{1,32}"):
            match = re.search(user_pattern + _SHELL_PROMPT_AFTER_USER, line)
            if match:
                return Prompt("shell", match[0])
    return None
