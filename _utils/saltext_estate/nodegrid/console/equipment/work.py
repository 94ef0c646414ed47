"""Does a request's commands or steps on an open console, and keeps what was sent and printed."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from saltext_estate.core.errors import EstateError
from saltext_estate.nodegrid.errors import ConsoleError

from . import patterns
from .dialogue import Dialogue, tidy
from .login import Login
from .steps import OutputWatcher, Step


class Work:
    """The commands or steps on one port. Its attributes stay valid when a method raises. None is masked."""

    def __init__(self, dialogue: Dialogue, login: Login, has_stored_credentials: bool) -> None:
        self._dialogue = dialogue
        self._login = login
        self._has_stored_credentials = has_stored_credentials
        self.results: list[dict[str, str]] = []
        self.sent: list[str] = []  # the commands or steps that have reached the equipment
        self.may_interrupt = True  # whether Ctrl-C is a safe way back to a prompt

    def run_commands(self, commands: list[str], ignore_errors: bool) -> None:
        """Log in if the equipment asks, and enter one command after another."""
        dialogue = self._dialogue
        self._login.log_in(self._has_stored_credentials)
        for number, command in enumerate(commands, 1):
            self._check_ready_for(command, number)
            dialogue.type_command(command)
            self.may_interrupt &= not patterns.UNINTERRUPTIBLE_COMMAND.match(command)
            self.sent.append(command)
            result = {"command": command, "output": ""}
            self.results.append(result)
            self._read_output(result, number)
            error_line = patterns.find_error(result["output"], dialogue.config.error_pattern)
            if error_line and not ignore_errors:
                raise ConsoleError(f"the equipment refused command {number}.")
            if error_line:
                result["error"] = error_line
        self._refuse_question(len(commands))

    def _read_output(self, result: dict[str, str], number: int) -> None:
        dialogue = self._dialogue
        is_enable = patterns.ENABLE_COMMAND.fullmatch(result["command"])
        try:
            reply = dialogue.read_reply(dialogue.config.timeout, ["password"] if is_enable else [])
            reply = self._login.answer_enable(reply) if is_enable else reply
        except EstateError:
            result["output"] = dialogue.take_unfinished_output()
            raise
        result["output"] = reply.output
        if reply.prompt is None:
            raise ConsoleError(
                f"no prompt {dialogue.config.timeout:g} s after command {number}, which may have run. "
                "Pass a longer timeout for a slow command, or a pattern as prompt for an unusual one."
            )
        self.may_interrupt |= reply.prompt.kind == "command"
        is_logout = result["command"] in dialogue.config.logout or not self.may_interrupt
        if reply.prompt.kind in ("username", "idle") and not is_logout:  # the command itself is asking
            self._login.may_be_nested = reply.prompt.kind == "username"
            dialogue.prompt = reply.prompt._replace(
                kind="password" if self._login.may_be_nested else "question"
            )
        if dialogue.prompt and dialogue.prompt.kind in ("question", "password"):
            result["output"] = tidy(f"{reply.output}\n{reply.prompt.text}")

    def _check_ready_for(self, command: str, number: int) -> None:
        """Raise unless the equipment is at a command prompt, or at a question that ``command`` answers."""
        kind = self._dialogue.prompt.kind if self._dialogue.prompt else None
        if kind == "command" or (kind == "question" and patterns.is_answer(command)):
            return
        self._refuse_question(number - 1)
        raise ConsoleError(f"command {number - 1} has logged out.")

    def _refuse_question(self, number: int) -> None:
        """Raise if command ``number`` has left the equipment asking for something."""
        kind = self._dialogue.prompt.kind if self._dialogue.prompt else None
        if kind == "question":
            raise ConsoleError(
                f"command {number} asks a question, which was cancelled. Answer it with a next command of "
                'y, yes, n, no or "", or use steps.'
            )
        if kind == "password":
            raise ConsoleError(f"command {number} asks for a login or a password, which only steps can give.")

    def run_steps(self, steps: list[Step], secrets: dict[str, str], cycle_outlet: Callable[[], None]) -> None:
        """Do each step, and press no key that the steps do not name. ``secrets`` is by ``Step.secret``."""
        attachment = self._dialogue.attachment
        self.may_interrupt = False
        attachment.wait_until_quiet()
        attachment.raise_if_refused()
        attachment.take()
        watcher = OutputWatcher(attachment)
        for number, step in enumerate(steps, 1):
            if step.is_action:
                self._add_output(watcher.take())  # from before the action, so it must not satisfy `expect`
            self.results.append({"command": str(step), "output": ""})
            try:
                self._act(step, secrets, cycle_outlet)
                if step.expect:
                    repeat = partial(attachment.press, step.keys) if step.repeat else None
                    seconds = step.timeout or self._dialogue.config.timeout
                    self._add_output(watcher.expect(step.expect, seconds, repeat))
            except EstateError as error:
                self._add_output(watcher.take())
                self._end_steps(steps[:number])
                raise type(error)(f"step {number}: {error}") from error
        attachment.wait_until_quiet(attachment.quiet + attachment.round_trip)
        self._add_output(watcher.take())
        self._end_steps(steps)

    def _add_output(self, output: str) -> None:
        if self.results:
            self.results[-1]["output"] += output

    def _act(self, step: Step, secrets: dict[str, str], cycle_outlet: Callable[[], None]) -> None:
        attachment = self._dialogue.attachment
        if step.login:
            self._login.log_in(self._has_stored_credentials)
            return
        if not step.is_action:
            return
        self._dialogue.prompt = None
        if step.send is not None:
            attachment.enter(step.send)
        elif step.secret:
            attachment.enter_secret(secrets[step.secret])
        elif step.keys:
            attachment.press(step.keys)
        self.sent.append(str(step.model_copy(update={"expect": None})))
        if step.outlet:
            cycle_outlet()

    def _end_steps(self, steps: list[Step]) -> None:
        """Let the clean-up start from the prompt at which the steps ended, if it is the login's own."""
        prompt = self._dialogue.matcher.find("".join(result["output"] for result in self.results[-3:]))
        if prompt and (
            prompt.kind in ("username", "idle") or self._dialogue.matcher.is_familiar(prompt.text)
        ):
            self._dialogue.prompt = prompt
        may_have_logged_in = self._has_stored_credentials or any(step.secret for step in steps)
        is_logged_out = self._dialogue.prompt and self._dialogue.prompt.kind != "command"
        if may_have_logged_in and not self._login.is_ours and not is_logged_out:
            self._dialogue.warnings.append("The equipment may be logged in: only a login step is logged out.")
