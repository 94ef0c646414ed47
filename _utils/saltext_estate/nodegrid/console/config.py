"""The model of pillar ``nodegrid:console``, and of the same key in a port."""

from __future__ import annotations

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationInfo

from saltext_estate.core.config.secrets import read_secret
from saltext_estate.core.config.validation import Model, Seconds, Secret, Text, parse_text, wrap_in_list


def check_typeable(text: str) -> str:
    """Return ``text`` if it is one line without control characters. The error does not show it."""
    if not text.isprintable():
        raise ValueError(
            "it holds a tab, a line break or another invisible character, which would act as a key press."
        )
    return text


def _check_not_empty(text: str) -> str:
    if not text:
        raise ValueError("the value is empty. Give it one, or remove the key.")
    return text


def _check_password(password: SecretStr) -> SecretStr:
    check_typeable(_check_not_empty(password.get_secret_value()))
    return password


def _read_username(value: object, info: ValidationInfo) -> str:
    return read_secret(parse_text(value), info.context)


def _check_pattern(pattern: str) -> str:
    try:
        matches_nothing = re.search(pattern, "")
    except re.error as error:
        raise ValueError(
            f"need a regular expression: {error}. Put \\ before a ( or [ that is text."
        ) from error
    if matches_nothing:
        raise ValueError("this regular expression matches empty text, and so anything.")
    return pattern


Line = Annotated[Text, AfterValidator(_check_not_empty), AfterValidator(check_typeable)]
Pattern = Annotated[Text, AfterValidator(_check_pattern)]
_Username = Annotated[Line, BeforeValidator(_read_username)]
_Password = Annotated[Secret, AfterValidator(_check_password)]
_Lines = Annotated[list[Line], Field(min_length=1), BeforeValidator(wrap_in_list)]


class ConsoleConfig(Model):
    """How `nodegrid.console` talks to the equipment on a port. Nothing here is stored on the Nodegrid."""

    username: _Username | None = None
    """The user name to give if the equipment asks for one. It may be an `sdb://` address."""
    password: _Password | None = None
    """The password to give if the equipment's login asks for one."""
    enable_password: _Password | None = None
    """The password to give if the command `enable` asks for one."""
    prompt: Pattern | None = None
    """A regular expression for the end of the equipment's prompts. By default, the usual shapes are known."""
    error_pattern: Pattern | None = None
    """A regular expression for a line of output that means failure. It replaces the built-in ones."""
    logout: _Lines = ["exit", "logout", "quit"]
    """The command that leaves a mode or logs out. Of several, the first that the equipment knows is used."""
    open_login: Literal["use", "log_out", "refuse"] = "use"
    """What to do if the equipment shows a command prompt without a login, as when someone left it open."""
    prompt_timeout: Seconds = 15
    """Seconds for the first prompt, and for the echo of a line."""
    timeout: Seconds = 60
    """Seconds for a login, a command or a step."""
    quiet_time: Annotated[Seconds, Field(le=5)] = 0.05
    """Seconds without output before a prompt counts. Raise it for equipment that pauses within a line."""
