"""The equipment on a serial port. Like real equipment, it keeps its state when a console session ends."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from .dialects import DIALECTS, Dialect

_CTRL_B = "\x02"
_CTRL_C = "\x03"
_CTRL_L = "\x0c"
_CTRL_U = "\x15"
_BACKSPACES = "\x08\x7f"
_PASSWORD_TRIES = 3  # where it asks for no user name
_PRESS_RETURN = "\nPress RETURN to get started.\n"

State = Literal[
    "booting", "boot loader", "idle", "username", "password", "user", "enable", "privileged", "config"
]
_COMMAND_STATES: tuple[State, ...] = ("user", "privileged", "config")


@dataclass
class Router:
    """A router with a small CLI. It echoes each character, and prints nothing until it gets one."""

    hostname: str = "router"
    baud_rate: str = "9600"
    username: str = ""  # with a user name or a password, it asks for a login
    password: str = ""
    enable_password: str = ""
    page_lines: int = 0  # the lines before its pager stops, or 0 for no pager
    dialect: Dialect = DIALECTS["lab"]
    outputs: dict[str, str] = field(default_factory=dict)  # further commands, and what they print
    questions: dict[str, str] = field(default_factory=dict)  # commands that ask first, and their question
    messages: dict[str, str] = field(default_factory=dict)  # by command: what is logged after the next prompt
    message_at_key: str = ""  # once: a log message interrupts the echo of this character
    loses_key: str = ""  # once: this character is lost on the line
    hangs_on: str = ""  # a command that prints nothing until Ctrl-C
    echoes_password: bool = False

    # What has happened to the router so far.
    commands: list[str] = field(default_factory=list)  # every line that was run, known or not
    confirmed: list[str] = field(default_factory=list)  # the commands whose question got a yes
    passwords: list[tuple[State, str]] = field(default_factory=list)  # each one entered, and where
    failed_logins: int = 0
    boots: int = 0

    def __post_init__(self) -> None:
        self.state: State = self._logged_out_state()
        self.typed = ""  # the line so far
        self.is_hanging = False
        self._typed_username = ""
        self._password_failures = 0
        self._asking_command = ""  # the command whose question waits for an answer
        self._unread_lines: list[str] = []  # while the pager waits
        self._last_key = ""

    @property
    def is_logged_in(self) -> bool:
        """Whether the next person on the console would get in without the login that it should ask for."""
        return bool(self.username or self.password) and self.state in (*_COMMAND_STATES, "enable")

    def _logged_out_state(self) -> State:
        is_password_only = self.password and not self.username
        return "idle" if self.dialect.waits_for_return or is_password_only else self._first_state()

    def _first_state(self) -> State:
        if self.username:
            return "username"
        return "password" if self.password else "user"

    def format_prompt(self) -> str:
        """Return the prompt of the current state."""
        if self._asking_command:
            return self.questions[self._asking_command]
        prompts = {
            **dict(zip(_COMMAND_STATES, self.dialect.prompts, strict=True)),
            "boot loader": "loader> ",
            "username": self.dialect.login_prompt,
            "password": "Password: ",
            "enable": "Password: ",
        }
        return prompts.get(self.state, "").format(hostname=self.hostname)

    def start_boot(self) -> str:
        """Lose all state, as after a power cut, and return the first boot messages."""
        self.__post_init__()
        self.state = "booting"
        self.boots += 1
        return "\nLab Bootstrap 1.0\nPress Ctrl-B to enter the boot loader\n"

    def finish_boot(self) -> str:
        """End the boot unless it was interrupted, and return the last boot messages."""
        if self.state != "booting":
            return ""
        self.state = self._logged_out_state()
        return _PRESS_RETURN

    def receive(self, text: str) -> str:
        """Handle typed characters, and return what the router prints."""
        output = []
        for key in text:
            if key == self.loses_key:
                self.loses_key = ""
            elif not (key == "\n" and self._last_key == "\r"):
                output.append(self._handle_key(key))
            self._last_key = key
        return "".join(output)

    def _handle_key(self, key: str) -> str:
        if self.state in ("booting", "idle"):
            return self._wake(key)
        if self._unread_lines:
            return self._continue_pager(key)
        if key == _CTRL_C:
            self.typed = ""
            self.is_hanging = False
            self._asking_command = ""
            self.state = "user" if self.state == "enable" else self.state
            return f"\n{self.format_prompt()}"
        if self.is_hanging:
            return ""
        if self._asking_command and self.format_prompt().endswith("[confirm]"):  # it reads a single key
            return f"{key if key.isprintable() else ''}\n{self._answer(key.strip())}{self.format_prompt()}"
        if key in "\r\n":
            return self._end_line()
        if key == _CTRL_L and self.dialect.redraws and self.state in _COMMAND_STATES:
            return f"\n{self.format_prompt()}{self.typed}"
        return self._edit_line(key)

    def _wake(self, key: str) -> str:
        if self.state == "booting" and key == _CTRL_B:
            self.state = "boot loader"
            return f"\n{self.format_prompt()}"
        if self.state == "idle" and key in "\r\n":
            self.state = self._first_state()
            banner = "" if self.state == "user" else "\nUser Access Verification\n\n"
            return f"\n{banner}{self.format_prompt()}"
        return ""

    def _end_line(self) -> str:
        line = self.typed
        self.typed = ""
        self._unread_lines = self._run_line(line).splitlines(keepends=True)
        output = self._print_lines(self.page_lines or len(self._unread_lines))
        return f"\n{output}{self.messages.get(line, '')}"

    def _edit_line(self, key: str) -> str:
        """Add a key to the line or erase from it, and return the echo."""
        is_echoed = self.echoes_password or self.state not in ("password", "enable")
        if key == _CTRL_U or key in _BACKSPACES:
            kept = "" if key == _CTRL_U else self.typed[:-1]
            echo = "\b \b" * (len(self.typed) - len(kept))
            self.typed = kept
            return echo if is_echoed else ""
        if not key.isprintable() and self.state not in ("username", "password", "enable"):
            return ""
        self.typed += key  # a login takes a control character as part of the answer
        echo = key if is_echoed and key.isprintable() else ""
        width = self.dialect.scrolls_at
        if echo and width and len(self.typed) % width == 0:
            echo += "\b" * width + "$" + self.typed[-10:].ljust(width - 1) + "\b" * (width - 11)
        if key == self.message_at_key:
            self.message_at_key = ""
            echo += "\n*Mar  1 00:04:10: %LINK-3-UPDOWN: Interface eth3, changed state to up\n"
        return echo

    def _continue_pager(self, key: str) -> str:
        """Show a page for the pager's key, a line for a line end, and no more for any other key."""
        line_count = {"\r": 1, "\n": 1, self.dialect.pager_key: self.page_lines}.get(key, 0)
        if not line_count:
            self._unread_lines = []
        return self.dialect.pager_erase + self._print_lines(line_count)

    def _print_lines(self, count: int) -> str:
        text = "".join(self._unread_lines[:count])
        del self._unread_lines[:count]
        if self.is_hanging:
            return text
        return text + (self.dialect.pager_prompt if self._unread_lines else self.format_prompt())

    def _run_line(self, line: str) -> str:
        if self.state in ("username", "password", "enable"):
            return self._answer_login(line)
        command = " ".join(line.split())
        if self._asking_command:
            return self._answer(command)
        if not command:
            return ""
        self.commands.append(command)
        if command in self.questions:
            self._asking_command = command
            return ""
        self.is_hanging = command == self.hangs_on
        if command in self.outputs or self.is_hanging:
            return self.outputs.get(command, "")
        if self.state == "boot loader":
            return self._run_in_boot_loader(command)
        return self._configure(command) if self.state == "config" else self._run_command(command)

    def _answer(self, answer: str) -> str:
        """Take the answer to a question. As on real equipment, an empty one is a yes."""
        command = self._asking_command
        self._asking_command = ""
        if answer not in ("", "y", "yes"):
            return ""
        self.confirmed.append(command)
        is_logout = command == self.dialect.logout_command
        return self._run_command(command) if is_logout else self.outputs.get(command, "")

    def _answer_login(self, line: str) -> str:
        if self.state == "username":
            self._typed_username = line
            self.state = "password" if line else "username"
            return ""
        self.passwords.append((self.state, line))
        if self.state == "enable":
            self.state = "privileged" if line == self.enable_password else "user"
            return "" if self.state == "privileged" else "% Access denied\n"
        if (self._typed_username, line) == (self.username, self.password):
            self.state = "user"
            return "Last login: Mon Mar  1 09:12:44 on ttyS0\n"
        self.failed_logins += 1
        if self.username:
            self.state = "username"
            return "Login incorrect\n\n"
        self._password_failures += 1
        if self._password_failures % _PASSWORD_TRIES:
            return ""
        self.state = "idle"
        return f"% Bad passwords\n{_PRESS_RETURN}"

    def _run_in_boot_loader(self, command: str) -> str:
        if command == "boot":
            self.state = "booting"
            return self.finish_boot()
        return (
            "bootdelay=2\nimage=lab-os-1.4.bin\n"
            if command == "printenv"
            else f"Unknown command '{command}'\n"
        )

    def _configure(self, command: str) -> str:
        if command in ("end", self.dialect.logout_command):
            self.state = "privileged"
        elif command.startswith("hostname "):
            self.hostname = command.split()[1]
        elif command in ("exit", "logout") or command.startswith("show "):
            return self.dialect.unknown_command
        return ""

    def _run_command(self, command: str) -> str:
        if command == self.dialect.logout_command:
            self.state = self._logged_out_state()
            notice = _PRESS_RETURN if self.state == "idle" else ""
            return f"\n{self.hostname} console is now available\n\n{notice}"
        if command == "enable":
            needs_password = self.enable_password and self.state == "user"
            self.state = "enable" if needs_password else "privileged"
            return ""
        if command == "disable":
            self.state = "user"
            return ""
        if command == "configure terminal" and self.state == "privileged":
            self.state = "config"
            return "Enter configuration commands, one a line.\n"
        if command == "show version":
            return f"Lab OS, version 1.4\n{self.hostname} uptime is 3 weeks, 2 days\n"
        if command == "show running-config":
            account = f"username {self.username} password {self.password}\n" if self.password else ""
            interfaces = "".join(f"interface eth{number}\n no shutdown\n!\n" for number in range(24))
            return f"hostname {self.hostname}\n{account}{interfaces}end\n"
        return self.dialect.unknown_command
