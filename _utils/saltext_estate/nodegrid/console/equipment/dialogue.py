"""Reads the equipment's prompts on an open console, and enters commands at them."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from saltext_estate.core.waiting import Deadline
from saltext_estate.nodegrid.console.config import ConsoleConfig
from saltext_estate.nodegrid.errors import ConsoleError
from saltext_estate.nodegrid.transport.prompts import PAGER_PROMPT

from . import patterns
from .attachment import ENTER, ERASE_LINE, INTERRUPT, REDRAW, Attachment
from .patterns import Prompt, PromptKind, PromptMatcher

LOGIN_PROMPTS: tuple[PromptKind, ...] = ("username", "password")

_PASSWORD_TRIES = 4  # more than any `enable` or `sudo` allows
_LINE_SETTINGS = "the port's baud_rate, parity and data_bits"


class Reply(NamedTuple):
    """What the equipment printed, up to a prompt or, without one, until the time was up."""

    output: str
    prompt: Prompt | None


def tidy(output: str) -> str:
    """Return ``output`` without spaces at the ends of lines, and without blank lines around it."""
    return "\n".join(line.rstrip() for line in output.split("\n")).strip("\n")


class Dialogue:
    """What is known about the equipment on a console. Its ``attachment`` may be replaced by a new one."""

    def __init__(self, attachment: Attachment, config: ConsoleConfig) -> None:
        self.attachment = attachment
        self.config = config
        self.matcher = PromptMatcher(config.prompt)
        self.prompt: Prompt | None = None  # where the equipment waits, with nothing typed; None if unknown
        self.warnings: list[str] = []
        self._pages: list[str] = []  # of the reply that is being read

    def take_unfinished_output(self) -> str:
        """Return what has arrived of a reply that an error has interrupted."""
        pages = [*self._pages, self.attachment.take()]
        self._pages = []
        return tidy("".join(pages))

    def _wait_for_prompt(
        self, deadline: Deadline, patience: float, expected: Collection[PromptKind], after_line_end: bool
    ) -> Prompt | None:
        """
        Return the prompt at which the output stops, or None if it stops elsewhere for ``patience`` seconds.

        A serial line delivers a character at a time, so any part of a line can look like a prompt. The less a
        prompt is expected, the longer the line must stay quiet after it.
        """
        attachment = self.attachment
        while True:
            screen = attachment.tail
            prompt = self.matcher.find(screen) if "\n" in screen or not after_line_end else None
            seconds = self._quiet_time_for(prompt, expected) if prompt else min(patience, deadline.remaining)
            if not attachment.receive(seconds):
                return prompt
            if not deadline.remaining:
                return None

    def _quiet_time_for(self, prompt: Prompt, expected: Collection[PromptKind]) -> float:
        known_prompts = self.matcher.known_prompts
        if prompt.kind == "pager" or prompt.kind in expected or prompt.text in known_prompts:
            return self.attachment.quiet
        if prompt.kind == "command" and (not known_prompts or self.matcher.is_familiar(prompt.text)):
            return 2 * self.attachment.quiet
        return self.attachment.silence

    def _accept(self, prompt: Prompt | None) -> str:
        """Record ``prompt`` as the current one, and return the output before it."""
        self.prompt = prompt
        output = self.attachment.take()
        if prompt is None:
            return output
        if prompt.kind == "command":
            self.matcher.known_prompts.add(prompt.text)
        return patterns.split_prompt(output)[0] + "\n" if "\n" in output else ""

    def read_reply(self, seconds: float, expected: Collection[PromptKind] = ()) -> Reply:
        """Read what follows a line end up to the next prompt, going through any pager."""
        attachment = self.attachment
        deadline = Deadline(seconds)
        self.prompt = None
        self._pages = []
        has_asked_again = False
        while True:
            prompt = self._wait_for_prompt(deadline, attachment.silence, expected, not self._pages)
            if prompt is None and deadline.remaining:
                if not has_asked_again and self.matcher.is_buried(attachment.tail):
                    has_asked_again = True
                    attachment.press(ENTER)
                continue
            # A pager that is not erased ends its line instead.
            follows_pager = self._pages and attachment.raw_output.startswith(("\r\n", "\n"))
            page = self._accept(prompt)
            is_first_page = prompt and not self._pages  # its first line is the end of the echo
            self._pages.append(page.partition("\n")[2] if follows_pager or is_first_page else page)
            if prompt is None or prompt.kind != "pager":
                break
            self.prompt = None
            attachment.press({PAGER_PROMPT: ENTER, "(END)": "q"}.get(prompt.text, " "))
        output = self.take_unfinished_output()
        earlier_output, last_line = patterns.split_prompt(output)
        # Equipment may show its prompt, log a message, and show the prompt again.
        lines = (earlier_output if last_line in self.matcher.known_prompts else output).split("\n")
        if has_asked_again:
            lines = [line for line in lines if line.strip() not in self.matcher.known_prompts]
        if prompt and prompt.is_config_mode and lines[-1].startswith("[edit"):
            del lines[-1]  # the first line of a two-line prompt
        return Reply(tidy("\n".join(lines)), prompt)

    def type_command(self, command: str) -> None:
        """Enter a command or, at a question, its answer. ``read_reply`` must follow."""
        is_single_key = self.prompt is not None and self.prompt.kind == "question" and len(command) == 1
        self.prompt = None
        if not is_single_key:
            self.attachment.enter(command)
            return
        # Some questions take the key without a line end, which would then answer the next question.
        self.attachment.press(command)
        self.attachment.wait_until_quiet(self.attachment.silence)
        if "\n" not in self.attachment.tail:
            self.attachment.press(ENTER)

    def run(self, command: str, seconds: float, expected: Collection[PromptKind] = ()) -> Reply:
        """Enter a command, and return its reply."""
        self.type_command(command)
        return self.read_reply(seconds, expected)

    def look(self, patience: float) -> Prompt | None:
        """Return the prompt that the equipment shows or is about to, without pressing a key."""
        prompt = self._wait_for_prompt(Deadline(self.config.prompt_timeout), patience, LOGIN_PROMPTS, False)
        self._accept(prompt)
        return prompt

    def wait_for_automatic_login(self) -> None:
        """Press no key while the unit may be answering the login with the port's stored credentials."""
        deadline = Deadline(self.config.prompt_timeout)
        while deadline.remaining:
            prompt = self._wait_for_prompt(deadline, 3 * self.attachment.silence, LOGIN_PROMPTS, False)
            if prompt is None or prompt.kind == "command":
                return
            if not self.attachment.receive(3 * self.attachment.silence):
                return

    def wake(self) -> Prompt:
        """
        Bring the equipment to a command prompt or to the start of its login, and return that prompt.

        The line may hold anything that someone left. So it is first erased and redrawn, since a line end
        would run a half-typed command or confirm a question, and Ctrl-C would stop a running upgrade.
        """
        attachment = self.attachment
        deadline = Deadline(self.config.prompt_timeout)
        attachment.press(ERASE_LINE + REDRAW + ERASE_LINE)
        patience = 3 * attachment.quiet + attachment.round_trip
        line_ends = 0
        password_prompts = 0
        last_output = ""
        while deadline.remaining:
            prompt = self._wait_for_prompt(deadline, patience, (*LOGIN_PROMPTS, "idle"), False)
            attachment.raise_if_refused()
            is_garbage = line_ends > 0 and patterns.is_garbage(attachment.raw_output)
            output = self._accept(prompt)
            last_output = output if line_ends and output.strip() else last_output
            if prompt and prompt.kind in ("command", "username"):
                return prompt
            if prompt is None and is_garbage:
                raise ConsoleError(f"the line answers with garbage. Check {_LINE_SETTINGS}.")
            if prompt and prompt.is_login_password:
                # It may be left from someone's `enable`. A login's own follows a banner, or persists.
                password_prompts += 1
                if (line_ends and patterns.has_banner(output)) or password_prompts > _PASSWORD_TRIES:
                    return prompt
            keys = self._choose_wake_keys(prompt)
            attachment.press(keys)
            line_ends += ENTER in keys
            patience = attachment.silence * min(line_ends or 1, 3)
        self.prompt = None
        raise ConsoleError(self._describe_missing_prompt(last_output))

    def _choose_wake_keys(self, prompt: Prompt | None) -> str:
        if prompt is None or prompt.kind == "idle" or prompt.is_login_password:
            return ERASE_LINE + ENTER
        if prompt.kind == "pager":
            return "q" + ERASE_LINE + (ENTER if prompt.text == PAGER_PROMPT else "")
        warning = f'The equipment was waiting at "{prompt.text}". That was cancelled with Ctrl-C.'
        if warning not in self.warnings:
            self.warnings.append(warning)
        return INTERRUPT

    def _describe_missing_prompt(self, output: str) -> str:
        seconds = self.config.prompt_timeout
        if not output.strip():
            return (
                f"the line is silent: nothing came back within {seconds:g} s. Check the equipment's power, "
                f"the cable, and {_LINE_SETTINGS}."
            )
        return (
            f"no prompt within {seconds:g} s. The equipment may be busy or booting. If its last line is a "
            f"prompt, pass a pattern for it as prompt. It printed:\n{tidy(output)}"
        )

    def return_to_prompt(self, may_interrupt: bool) -> Prompt:
        """Cancel whatever this job has left running or asking, and return the prompt."""
        if self.prompt and self.prompt.kind in ("command", "username", "idle"):
            return self.prompt
        if self.prompt is None and not may_interrupt:
            raise ConsoleError("it shows no known prompt, and was left alone in case it is restarting.")
        self.attachment.take()
        self.attachment.press(ERASE_LINE + INTERRUPT)
        prompt = self.look(self.attachment.silence)
        return prompt if prompt and prompt.kind in ("command", "username") else self.wake()
