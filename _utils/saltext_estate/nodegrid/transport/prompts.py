"""What a Nodegrid shows when it waits for input."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

PromptKind = Literal["cli", "shell", "continuation", "question", "pager", "viewer"]

# A CLI prompt is a whole line, so a value that holds one is never taken for it.
CLI_PROMPT = re.compile(r"\[(\+?)[^\s@\[\]]+@[^\s\[\]]+ (\S.*)\]# ")
_SHELL_END = r"@[\w.-]+:[~/][^\n]{0,200}[$#] \Z"
_QUESTION = re.compile(r"\(yes, no\)  : ?\Z")


class Prompt(NamedTuple):
    kind: PromptKind
    text: str  # the part of the last line that is not output
    path: str = ""
    has_staged_changes: bool = False

    @property
    def in_shell(self) -> bool:
        return self.kind in ("shell", "continuation")

    @property
    def in_form(self) -> bool:
        return self.path.startswith("{")


def parse_prompt(line: str, expected: frozenset[PromptKind], user: str) -> Prompt | None:
    """Only the kinds that the command can lead to are looked for. The rest could be part of a value."""
    if found := CLI_PROMPT.fullmatch(line):
        return Prompt("cli", line, found[2], bool(found[1]))
    if line.strip() == "-- more --:":
        return Prompt("pager", line)
    if "question" in expected and _QUESTION.search(line):
        return Prompt("question", "")
    if "viewer" in expected and line.rstrip().endswith("(h->Help, q->Quit)"):
        return Prompt("viewer", "")
    if "continuation" in expected and line == "> ":
        return Prompt("continuation", line)
    if "shell" in expected and line.endswith(("$ ", "# ")):
        # Output without a last line end runs straight into bash's prompt, so try the likely names first.
        for name in (f"(root|{re.escape(user)})", r"[\w.-]{1,32}"):
            if found := re.search(name + _SHELL_END, line):
                return Prompt("shell", found[0])
    return None
