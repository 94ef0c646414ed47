"""Send-and-expect steps, for a boot loader or anything else that is not a command at a prompt."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import AfterValidator, model_validator

from saltext_estate.core.config.validation import Model, Seconds, Text
from saltext_estate.core.waiting import Deadline
from saltext_estate.nodegrid.console.config import Line, Pattern, check_typeable
from saltext_estate.nodegrid.errors import ConsoleError

from .attachment import Attachment

_NAMED_KEYS = {
    "enter": "\r",
    "space": " ",
    "tab": "\t",
    "esc": "\x1b",
    "backspace": "\b",
    "delete": "\x7f",
    "up": "\x1b[A",
    "down": "\x1b[B",
    "right": "\x1b[C",
    "left": "\x1b[D",
}
_ACTIONS = ("send", "type", "key", "secret", "login", "outlet")
_REPEAT_SECONDS = 0.2


def parse_key(name: str) -> str:
    """Return what a terminal sends for a key such as ``ctrl-b`` or ``enter``."""
    control = re.fullmatch(r"ctrl-([@-_a-z])", name.lower())
    if control:
        return chr(ord(control[1].upper()) & 0x1F)
    if name.lower() not in _NAMED_KEYS:
        raise ValueError(f"need a key such as ctrl-b, or one of {', '.join(_NAMED_KEYS)}.")
    return _NAMED_KEYS[name.lower()]


def _check_key(name: str) -> str:
    parse_key(name)
    return name


class Step(Model):
    """One thing to do, something to wait for, or the one and then the other."""

    send: Annotated[Text, AfterValidator(check_typeable)] | None = None  # a line, with its line end
    type: Line | None = None  # text without a line end
    key: Annotated[Text, AfterValidator(_check_key)] | None = None
    secret: Line | None = None  # the sdb:// address or pillar key of a line that is not echoed
    login: Literal[True] | None = None
    outlet: Literal["cycle"] | None = None
    expect: Pattern | None = None
    repeat: bool = False  # send `key` or `type` again until `expect` is seen
    timeout: Seconds | None = None

    @model_validator(mode="after")
    def _check_combination(self) -> Step:
        actions = [name for name in _ACTIONS if getattr(self, name) is not None]
        if len(actions) > 1 or not (actions or self.expect):
            raise ValueError(
                f"a step needs one of {', '.join(_ACTIONS)}, or expect, or one of those and expect."
            )
        if self.repeat and not (self.keys and self.expect):
            raise ValueError("repeat needs key or type, and expect.")
        if self.login and self.expect:
            raise ValueError("login waits for the prompt by itself. Remove expect.")
        return self

    @property
    def keys(self) -> str:
        """What ``key`` or ``type`` sends, or "" for any other step."""
        return parse_key(self.key) if self.key else self.type or ""

    @property
    def is_action(self) -> bool:
        """Whether the step does more than wait."""
        return any(getattr(self, name) is not None for name in _ACTIONS)

    def __str__(self) -> str:
        parts = [(name, getattr(self, name)) for name in (*_ACTIONS, "expect")]
        return ", ".join(
            name if value is True else f"{name}: {value}" for name, value in parts if value is not None
        )


class OutputWatcher:
    """Waits for text on a console. What follows a match is kept for the next step."""

    def __init__(self, attachment: Attachment) -> None:
        self._attachment = attachment
        self._unread = ""

    def take(self) -> str:
        """Return all output that no step has had yet."""
        output = self._unread + self._attachment.take()
        self._unread = ""
        return output

    def expect(self, pattern: str, seconds: float, repeat: Callable[[], None] | None = None) -> str:
        """Return the output up to the end of a match, calling ``repeat`` at intervals until there is one."""
        regex = re.compile(pattern, re.M)
        deadline = Deadline(seconds)
        next_repeat = Deadline(_REPEAT_SECONDS)
        while not regex.search(self._unread + self._attachment.tail):
            if not deadline.remaining:
                raise ConsoleError(f"what it expects did not come within {seconds:g} s.")
            if repeat and not next_repeat.remaining:
                repeat()
                next_repeat = Deadline(_REPEAT_SECONDS)
            self._attachment.receive(min(deadline.remaining, next_repeat.remaining if repeat else seconds))
        output = self.take()
        match = regex.search(output)
        end = match.end() if match else len(output)
        self._unread = output[end:]
        return output[:end]
