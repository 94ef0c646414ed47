"""Logs in to the equipment on a console and out again, and remembers open and refused logins."""

from __future__ import annotations

from typing import Literal

from pydantic import SecretStr

from saltext_estate.core.config.secrets import is_sdb_address
from saltext_estate.nodegrid.console.config import check_typeable
from saltext_estate.nodegrid.console.known_secrets import KnownSecrets
from saltext_estate.nodegrid.console.pillar_keys import DEFAULTS_KEY, format_port_key
from saltext_estate.nodegrid.console.ports import Port
from saltext_estate.nodegrid.errors import ConsoleError
from saltext_estate.nodegrid.memory import DeviceMemory

from . import patterns
from .attachment import ENTER
from .dialogue import LOGIN_PROMPTS, Dialogue, Reply
from .patterns import Prompt

PasswordKey = Literal["password", "enable_password"]

# Keys of the device's memory file.
_OPEN_LOGINS = "console_logins"  # port -> True, from before a password is typed until the logout is confirmed
_REJECTIONS = "console_rejected"  # "PORT KEY" -> digest of the credentials that the equipment refused

_MOST_LOGOUT_COMMANDS = 12  # for nested modes, unknown commands and questions together


class LoginMemory:
    """What earlier jobs on this host have done on one port."""

    def __init__(self, memory: DeviceMemory, port: Port) -> None:
        self._memory = memory
        self._port = port.physical_port or port.name

    def _set(self, section: str, key: str, value: object) -> None:
        entries = {**self._memory.get(section), key: value}
        self._memory.put(section, {name: entry for name, entry in entries.items() if entry})

    @property
    def is_logged_in(self) -> bool:
        """Whether a job may have left the equipment logged in."""
        return self._port in self._memory.get(_OPEN_LOGINS)

    def set_logged_in(self, is_logged_in: bool) -> None:
        """Record a login that is about to be made, or a confirmed logout."""
        self._set(_OPEN_LOGINS, self._port, is_logged_in)

    def was_rejected(self, key: PasswordKey, credentials: list[str]) -> bool:
        """Return whether the equipment has refused these credentials."""
        digest = self._memory.get(_REJECTIONS).get(f"{self._port} {key}")
        return digest is not None and digest == self._memory.digest(credentials)

    def set_rejected(self, key: PasswordKey, credentials: list[str] | None) -> None:
        """Record that the equipment has refused these credentials or, with None, forget that it has."""
        self._set(_REJECTIONS, f"{self._port} {key}", credentials and self._memory.digest(credentials))


class Login:
    """One job's login to the equipment on a port, from the first prompt until it is left as it should be."""

    def __init__(self, dialogue: Dialogue, port: Port, memory: LoginMemory, secrets: KnownSecrets) -> None:
        self._dialogue = dialogue
        self._config = dialogue.config
        self._memory = memory
        self._secrets = secrets
        self._pillar_keys = DEFAULTS_KEY + (
            f" or {format_port_key(port.physical_port)}" if port.physical_port else ""
        )
        self.is_ours = False  # whether the equipment may be logged in because of this job
        self.first_prompt: Prompt | None = None  # the command prompt at which the work began
        self.may_be_nested = False  # whether a command has led to a login prompt, perhaps another host's
        self._has_seen_login = False
        self._has_enabled = False

    # Logging in

    def log_in(self, has_stored_credentials: bool) -> None:
        """Bring the equipment to a command prompt. The unit itself may use a port's stored credentials."""
        dialogue = self._dialogue
        if has_stored_credentials:
            dialogue.wait_for_automatic_login()
        prompt = dialogue.wake()
        if prompt.kind == "command":
            prompt = self._handle_open_login(prompt, has_stored_credentials)
        if prompt.kind != "command":
            self._memory.set_logged_in(False)
            prompt = self._answer_login(prompt)
        self.first_prompt = prompt

    def _handle_open_login(self, prompt: Prompt, has_stored_credentials: bool) -> Prompt:
        """Decide about a command prompt that came without a login, and return the prompt to go on from."""
        dialogue = self._dialogue
        was_left_by_job = self._memory.is_logged_in
        is_automatic = has_stored_credentials and not prompt.is_config_mode
        if was_left_by_job or (self._config.open_login == "log_out" and not is_automatic):
            self._send_logout_commands()
            self._memory.set_logged_in(False)
            prompt = dialogue.wake()
            if was_left_by_job:
                outcome = (
                    "A logout had no effect." if prompt.kind == "command" else "It was logged out first."
                )
                dialogue.warnings.append(f"An earlier job had left the equipment logged in. {outcome}")
            return prompt
        if prompt.is_config_mode or (self._config.open_login == "refuse" and not has_stored_credentials):
            state = (
                "in configuration mode" if prompt.is_config_mode else "at a command prompt without a login"
            )
            raise ConsoleError(
                f"the equipment is {state}, perhaps with someone's unfinished work. No command was sent. "
                "To end that first, pass open_login=log_out."
            )
        self.is_ours = has_stored_credentials
        if self._config.password and not self.is_ours:
            dialogue.warnings.append(
                "The equipment asked for no login. If someone left theirs open, it was used and stays open."
            )
        return prompt

    def _read_credential(self, key: str) -> str:
        """Return ``username`` or a password from pillar, or "" if it has none."""
        value = getattr(self._config, key) or ""
        is_secret = isinstance(value, SecretStr)
        text = value.get_secret_value() if isinstance(value, SecretStr) else value
        try:
            text = check_typeable(self._secrets.read(text) if is_secret or is_sdb_address(text) else text)
        except ValueError as error:
            raise ConsoleError(f"{key} in pillar {self._pillar_keys}: {error}") from error
        self._dialogue.attachment.unit_keys.check([text], f"the {key}")
        return text

    def _make_missing_error(self, key: str) -> ConsoleError:
        return ConsoleError(
            f"the equipment asks for a login or a password. Set {key} in pillar {self._pillar_keys}."
        )

    def _make_rejection_error(self, key: PasswordKey, when: str = "") -> ConsoleError:
        return ConsoleError(
            f"the equipment refused the {key} in pillar {self._pillar_keys}{when}. To avoid locking the "
            "account, it is not tried again until it changes or you pass retry_login=True."
        )

    def _answer_login(self, prompt: Prompt) -> Prompt:
        dialogue = self._dialogue
        credentials = [self._read_credential("username"), self._read_credential("password")]
        username, password = credentials
        if self._memory.was_rejected("password", credentials):
            raise self._make_rejection_error("password", " in an earlier job")
        if prompt.kind == "username" and not username:
            raise self._make_missing_error("username")
        self.is_ours = True
        self._has_seen_login = True
        self._memory.set_logged_in(True)
        reply = Reply("", prompt)
        if prompt.kind == "username":
            reply = dialogue.run(username, self._config.timeout, LOGIN_PROMPTS)
        if reply.prompt and reply.prompt.is_login_password:
            if not password:
                raise self._make_missing_error("password")
            reply = self._enter_password(password)
        if reply.prompt and reply.prompt.kind == "idle" and not patterns.LOGIN_FAILURE.search(reply.output):
            dialogue.attachment.press(ENTER)
            reply = dialogue.read_reply(self._config.timeout)
        return self._check_logged_in(reply, credentials)

    def _enter_password(self, password: str) -> Reply:
        self._dialogue.prompt = None
        self._dialogue.attachment.enter_secret(password)
        return self._dialogue.read_reply(self._config.timeout)

    def _check_logged_in(self, reply: Reply, credentials: list[str]) -> Prompt:
        prompt = reply.prompt
        if prompt and prompt.kind == "command":
            return prompt
        is_asked_again = prompt and (prompt.kind in ("username", "idle") or prompt.is_login_password)
        if is_asked_again or (prompt is None and patterns.LOGIN_FAILURE.search(reply.output[-200:])):
            self._memory.set_rejected("password", credentials)
            self.set_logged_out()
            raise self._make_rejection_error("password")
        raise ConsoleError(
            "the login did not lead to a command prompt. If the last line is one, pass a pattern for it as "
            f"prompt. The equipment printed:\n{reply.output}\n{prompt.text if prompt else ''}".rstrip()
        )

    def answer_enable(self, reply: Reply) -> Reply:
        """Give ``enable`` its password if its ``reply`` asks for one, and return the final reply."""
        self._has_enabled = True
        if not (reply.prompt and reply.prompt.is_login_password):
            return reply
        password = self._read_credential("enable_password")
        if not password:
            raise self._make_missing_error("enable_password")
        if self._memory.was_rejected("enable_password", [password]):
            raise self._make_rejection_error("enable_password", " in an earlier job")
        reply = self._enter_password(password)
        is_asked_again = reply.prompt and reply.prompt.kind == "password"
        if is_asked_again or patterns.LOGIN_FAILURE.search(reply.output) or patterns.find_error(reply.output):
            self._memory.set_rejected("enable_password", [password])
            raise self._make_rejection_error("enable_password")
        return reply

    # Logging out

    @property
    def needs_clean_up(self) -> bool:
        """Whether ``clean_up`` has anything to do."""
        if self.is_ours or self.first_prompt is None:
            return self.is_ours
        prompt = self._dialogue.prompt
        return prompt is None or prompt.kind != "command" or prompt.is_config_mode or self._has_enabled

    def clean_up(self, may_interrupt: bool) -> None:
        """Log out of this job's login. Without one, leave the modes that it entered. Raises if that fails."""
        dialogue = self._dialogue
        if not self.needs_clean_up:
            return
        prompt = dialogue.return_to_prompt(may_interrupt)
        if self.may_be_nested and prompt.kind != "command":
            raise ConsoleError("it shows a login prompt, which may be that of another host.")
        if self.is_ours:
            self._send_logout_commands()
            self.set_logged_out()
            return
        if prompt.is_config_mode:
            self._send_logout_commands(only_config_mode=True)
        was_unprivileged = self.first_prompt and self.first_prompt.text.endswith(">")
        if self._has_enabled and was_unprivileged and dialogue.prompt and dialogue.prompt.text.endswith("#"):
            reply = dialogue.run("disable", self._config.prompt_timeout)
            if reply.prompt is None or reply.prompt.text.endswith("#"):
                raise ConsoleError("it is still in privileged mode after disable.")
        self._has_enabled = False

    def set_logged_out(self) -> None:
        """Record that the equipment has no login open, as after a logout or a power cycle."""
        self.is_ours = False
        self.first_prompt = None
        self._memory.set_logged_in(False)

    def _send_logout_commands(self, only_config_mode: bool = False) -> None:
        """Leave one mode after another, until the equipment shows its login or says to press Return."""
        dialogue = self._dialogue
        commands = list(self._config.logout)
        prompt = dialogue.prompt
        for _ in range(_MOST_LOGOUT_COMMANDS):
            prompt = prompt or dialogue.wake()
            if prompt.kind in ("username", "password", "idle"):
                return
            if only_config_mode and prompt.kind == "command" and not prompt.is_config_mode:
                return
            line = patterns.answer_logout_question(prompt.text) if prompt.kind == "question" else commands[0]
            if line is None:
                dialogue.return_to_prompt(may_interrupt=True)
                raise ConsoleError(f"the logout asks a question that was not answered:\n{prompt.text}")
            reply = dialogue.run(line, self._config.prompt_timeout, (*LOGIN_PROMPTS, "idle"))
            if reply.prompt == prompt and not prompt.is_config_mode:
                if not self._has_seen_login and not patterns.find_error(reply.output):
                    return  # equipment without a login starts again at its prompt
                commands.append(commands.pop(0))
            elif patterns.find_error(reply.output):
                commands.append(commands.pop(0))
            prompt = reply.prompt
        raise ConsoleError(
            f"it still shows a prompt after {', '.join(self._config.logout)}. Set logout in pillar."
        )
