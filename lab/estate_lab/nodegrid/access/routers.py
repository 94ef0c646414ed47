"""The equipment on a serial port. Like real equipment, it keeps its state when a console session ends."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

_PAGER_PROMPT = " --More-- "
_CTRL_C = "\x03"
_CTRL_U = "\x15"
_BACKSPACES = "\x08\x7f"

State = Literal["booting", "boot loader", "username", "password", "user", "enable", "privileged", "config"]


@dataclass
class Router:
    """A router with a small CLI. It echoes each character, and prints nothing until it gets one."""

    hostname: str = "router"
    baud_rate: str = "9600"
    username: str = ""  # with a user name or a password, it asks for a login
    password: str = ""
    enable_password: str = ""
    page_lines: int = 0  # the lines before its pager stops, or 0 for no pager
    prompt_format: str = "{hostname}{mode}"  # can be made to look like a Nodegrid's
    outputs: dict[str, str] = field(default_factory=dict)  # further commands, and what they print
    hangs_on: str = ""  # a command that prints nothing until Ctrl-C

    # What has happened to the router so far.
    commands: list[str] = field(default_factory=list)  # every line that was run, known or not
    failed_logins: int = 0
    boots: int = 0

    def __post_init__(self) -> None:
        self.state: State = self._logged_out_state()
        self.typed = ""  # the line so far
        self._typed_username = ""
        self._unread_lines: list[str] = []  # while the pager waits
        self._is_hanging = False
        self._last_key = ""

    @property
    def is_logged_in(self) -> bool:
        """Whether the next person on the console would get in without the login that it should ask for."""
        return bool(self.username or self.password) and self.state not in ("booting", "username", "password")

    def _logged_out_state(self) -> State:
        if self.username:
            return "username"
        return "password" if self.password else "user"

    def format_prompt(self) -> str:
        """Return the prompt of the current state."""
        modes = {"user": ">", "privileged": "#", "config": "(config)#"}
        if self.state in modes:
            return self.prompt_format.format(hostname=self.hostname, mode=modes[self.state])
        return {"booting": "", "boot loader": "loader> ", "username": "Username: "}.get(
            self.state, "Password: "
        )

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
        return "\nPress RETURN to get started.\n"

    def receive(self, text: str) -> str:
        """Handle typed characters, and return what the router prints."""
        output = []
        for key in text:
            if not (key == "\n" and self._last_key == "\r"):
                output.append(self._handle_key(key))
            self._last_key = key
        return "".join(output)

    def _handle_key(self, key: str) -> str:
        if self.state == "booting":
            self.state = "boot loader" if key == "\x02" else self.state
            return self.format_prompt()
        if self._unread_lines:
            return self._continue_pager(key)
        if key == _CTRL_C:
            self.typed = ""
            self._is_hanging = False
            return f"\n{self.format_prompt()}"
        if self._is_hanging:
            return ""
        if key in "\r\n":
            line = self.typed
            self.typed = ""
            self._unread_lines = self._run_line(line).splitlines(keepends=True)
            return "\n" + self._print_lines(self.page_lines or len(self._unread_lines))
        return self._edit_line(key)

    def _edit_line(self, key: str) -> str:
        """Add a key to the line or erase from it, and return the echo."""
        is_echoed = self.state not in ("password", "enable")
        if key == _CTRL_U or key in _BACKSPACES:
            kept = "" if key == _CTRL_U else self.typed[:-1]
            echo = "\b \b" * (len(self.typed) - len(kept))
            self.typed = kept
        else:
            echo = key if key.isprintable() else ""
            self.typed += echo
        return echo if is_echoed else ""

    def _continue_pager(self, key: str) -> str:
        """Show a page for a space, a line for a line end, and no more for any other key."""
        line_count = {" ": self.page_lines, "\r": 1, "\n": 1}.get(key, 0)
        if not line_count:
            self._unread_lines = []
        erase = "\b" * len(_PAGER_PROMPT)
        return erase + " " * len(_PAGER_PROMPT) + erase + self._print_lines(line_count)

    def _print_lines(self, count: int) -> str:
        text = "".join(self._unread_lines[:count])
        del self._unread_lines[:count]
        if self._is_hanging:
            return text
        return text + (_PAGER_PROMPT if self._unread_lines else self.format_prompt())

    def _run_line(self, line: str) -> str:
        if self.state in ("username", "password", "enable"):
            return self._answer_login(line)
        command = " ".join(line.split())
        if not command:
            return ""
        self.commands.append(command)
        if command == self.hangs_on:
            self._is_hanging = True
            return ""
        if command in self.outputs:
            return self.outputs[command]
        if self.state == "boot loader":
            return self._run_in_boot_loader(command)
        return self._configure(command) if self.state == "config" else self._run_command(command)

    def _answer_login(self, line: str) -> str:
        if self.state == "username":
            self._typed_username = line
            self.state = "password" if line else "username"
            return ""
        if self.state == "enable":
            self.state = "privileged" if line == self.enable_password else "user"
            return "" if self.state == "privileged" else "% Access denied\n"
        if (self._typed_username, line) == (self.username, self.password):
            self.state = "user"
            return ""
        self.failed_logins += 1
        self.state = self._logged_out_state()
        return "Login incorrect\n\n"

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
        if command in ("end", "exit"):
            self.state = "privileged"
        elif command.startswith("hostname "):
            self.hostname = command.split()[1]
        return ""

    def _run_command(self, command: str) -> str:
        if command in ("exit", "logout"):
            self.state = self._logged_out_state()
            return f"\n{self.hostname} console is now available\n\n"
        if command == "enable":
            needs_password = self.enable_password and self.state == "user"
            self.state = "enable" if needs_password else "privileged"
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
        return "% Invalid input detected\n"
