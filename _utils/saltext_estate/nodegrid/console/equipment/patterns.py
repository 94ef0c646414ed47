"""Recognises the prompts, pagers, questions and errors of common network equipment, without any I/O."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

# "idle" is equipment that says to press Return before it shows any prompt.
PromptKind = Literal["command", "username", "password", "question", "pager", "idle"]

_LONGEST_PROMPT = 200
_COMMAND_PROMPT = re.compile(r"(?:[\w\[<({/~*+-][!-~]{0,80}(?: [!-~]{1,60}){0,2} ?|=)?[#>$%] ?")
_NOT_A_PROMPT = re.compile(r"(##|>>|-->|(^| )[\d.]+ ?%) ?$")  # progress bars and arrows
_MODE_ENDINGS = ("#", ">", "$", "%", "]")
_HOSTNAME = re.compile(r"\W{0,2}([\w.@-]{1,16})")  # equipment may shorten a longer one in its modes
_PAGER = re.compile(
    r"<?-{2,} ?\(?more\b.{0,70}|more: <space>.*|press any key to continue.{0,30}|lines \d+-\d+\S*( \S+)?"
    r"|\(end\)",
    re.I,
)
_USERNAME = re.compile(r"(?!last )(\S+ ){0,2}(login|user ?name|user) ?:", re.I)
_LOGIN_PASSWORD = re.compile(r"(enter |login |user )?password ?:", re.I)
_PASSWORD = re.compile(r".*pass(word|phrase|code)\b[^:]{0,60}:", re.I)
_QUESTION = re.compile(r".*(\[confirm\]|\by(es)?\b ?[/,|] ?no?\b.{0,40}|\[[^\[\]]*\] ?[?:]|\?)", re.I)
_IDLE = re.compile(r".*press (the )?<?(return|enter)\b.*", re.I)
_LOG_MESSAGE = re.compile(r"(?![\w.()-]+[#>]).{0,60}%[A-Z][\w-]*-\d-\w+:.*|\[ *\d+\.\d+\] .*")
_CONFIG_MODE = re.compile(r"\((config|conf)[^()]*\) ?#$|^\[edit.*\]\n.*#$|^\[[\w~*./-]+\]$", re.M)
LOGIN_FAILURE = re.compile(r"incorrect|invalid|denied|fail|bad (password|secret)|sorry|try again", re.I)
ENABLE_COMMAND = re.compile(r"en(a|ab|abl|able)?( \d+)?")
# Ctrl-C could stop these halfway, or drop the equipment into its boot loader.
UNINTERRUPTIBLE_COMMAND = re.compile(
    r"(?!show|display).*\b(reload|reboot|restart|boot|install|upgrade|software|firmware|download-sw)\b"
)
_ERROR_LINE = re.compile(
    r"\s*(% ?(invalid|incomplete|ambiguous|unknown|unrecognized|error|bad |access denied|permission denied"
    r"|authorization failed|no password set|too many|wrong )|error:|syntax error|unknown (command|action)"
    r"|invalid (input|command|syntax)|command (fail|parse error|authorization failed))"
    r"|.*: (command )?not found$",
    re.I,
)
_ERROR_LINES = 3  # at each end of the output. Further in, such a line is part of a log or a configuration.


class Prompt(NamedTuple):
    """Where the equipment waits for input."""

    kind: PromptKind
    text: str  # without spaces around it
    is_config_mode: bool = False

    @property
    def is_login_password(self) -> bool:
        """Whether it asks for just a password, and not for a new one or for another host's."""
        return self.kind == "password" and bool(_LOGIN_PASSWORD.fullmatch(self.text))


def split_prompt(screen: str) -> tuple[str, str]:
    """Return what is before the line that may be a prompt, and that line. Log messages after it are cut."""
    lines = screen.split("\n")
    end = len(lines)
    while end > 1 and (not lines[end - 1].strip() or _LOG_MESSAGE.fullmatch(lines[end - 1])):
        end -= 1
    is_followed_by_log = any(map(str.strip, lines[end:]))
    if not is_followed_by_log and not _IDLE.fullmatch(lines[end - 1][:_LONGEST_PROMPT]):
        end = len(lines)
    return "\n".join(lines[: end - 1]), lines[end - 1].strip()


class PromptMatcher:
    """Finds the prompts of one piece of equipment, and learns its command prompts as they are confirmed."""

    def __init__(self, pattern: str | None) -> None:
        """``pattern`` replaces the usual shapes of a command prompt."""
        self._pattern = re.compile(pattern) if pattern else None
        self.known_prompts: set[str] = set()

    def find(self, screen: str) -> Prompt | None:
        """Return the prompt that ``screen`` ends in, if it looks like one."""
        output, line = split_prompt(screen)
        if not line or len(line) > _LONGEST_PROMPT:
            return None
        kind = self._classify(line)
        if kind is None:
            return None
        mode_lines = output.rpartition("\n")[2].strip() + "\n" + line
        mode = _CONFIG_MODE.search(mode_lines) if kind == "command" else None
        return Prompt(kind, line, bool(mode and mode.end() == len(mode_lines)))

    def _classify(self, line: str) -> PromptKind | None:
        if _PAGER.fullmatch(line):
            return "pager"
        if _USERNAME.fullmatch(line):
            return "username"
        if _PASSWORD.fullmatch(line):
            return "password"
        if self._is_command_prompt(line):
            return "command"
        if _QUESTION.fullmatch(line):
            return "question"
        return "idle" if _IDLE.fullmatch(line) else None

    def _is_command_prompt(self, line: str) -> bool:
        if self._pattern:
            # The pattern may or may not include the space that follows many prompts.
            matches = [*self._pattern.finditer(line), *self._pattern.finditer(f"{line} ")]
            return any(match.end() >= len(line) for match in matches)
        has_usual_shape = _COMMAND_PROMPT.fullmatch(line) and not _NOT_A_PROMPT.search(line)
        is_mode = self.is_familiar(line) and line.startswith("[") and line.endswith("]") and " " not in line
        return bool(has_usual_shape or is_mode)

    def is_familiar(self, line: str) -> bool:
        """Return whether a prompt is a known one or starts with the same host name, as in another mode."""
        hostnames = [match[1] for match in map(_HOSTNAME.match, self.known_prompts) if match]
        has_hostname = line.lstrip("[<(~*+").startswith(tuple(hostnames))
        return line in self.known_prompts or (has_hostname and line.endswith(_MODE_ENDINGS))

    def is_buried(self, screen: str) -> bool:
        """Return whether a command prompt is among the last lines, with a whole message after it."""
        *lines, last_line = screen.split("\n")[-6:]
        if last_line.strip():
            return False
        if self.known_prompts:
            return any(line.startswith(tuple(self.known_prompts)) for line in lines)
        return any(self._is_command_prompt(line.strip()) for line in lines if len(line) <= _LONGEST_PROMPT)


def has_banner(output: str) -> bool:
    """Return whether ``output`` has text that is neither a log message nor about a failed login."""
    lines = [line for line in output.split("\n") if line.strip() and not _LOG_MESSAGE.fullmatch(line)]
    return bool(lines) and not LOGIN_FAILURE.search(lines[-1])


def is_garbage(raw_output: str) -> bool:
    """Return whether ``raw_output`` looks as text does at the wrong baud rate."""
    noise = [char for char in raw_output if char == "\ufffd" or (char < " " and char not in "\r\n\t\b\a\x1b")]
    return len(noise) >= 3 and len(noise) * 4 >= len(raw_output)


def find_error(output: str, pattern: str | None = None) -> str | None:
    """Return the line in which the equipment refuses a command. ``pattern`` replaces the usual wordings."""
    lines = [line for line in output.split("\n") if line.strip()]
    if pattern:
        return next((line.strip() for line in lines if re.search(pattern, line)), None)
    outer_lines = lines[:_ERROR_LINES] + lines[-_ERROR_LINES:]
    return next((line.strip() for line in outer_lines if _ERROR_LINE.match(line)), None)


def is_answer(command: str) -> bool:
    """Return whether a line can only be meant as the answer to a question."""
    return command.strip().lower() in ("", "y", "n", "yes", "no")


def answer_logout_question(question: str) -> str | None:
    """Return the answer that logs out without saving anything, or None for any other question."""
    if re.search(r"\b(save|commit)\b", question, re.I):
        answer = "no"
    elif re.search(r"\b(exit|log ?(out|off)|quit|leave)\b", question, re.I):
        answer = "yes"
    else:
        return None
    return answer if "yes" in question.lower() else answer[0]
