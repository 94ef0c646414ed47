"""A small stand-in for bash. It runs nothing on the real machine and sees only the device's files."""

from __future__ import annotations

import asyncio
import hashlib
import posixpath
import shlex
from collections.abc import Awaitable, Callable
from pathlib import Path

from .tty import CTRL_D, Tty

# The CLI prints this when a user enters the shell.
WARNING = (
    "\nWARNING: Shell commands can damage this system or lose its data.\n"
    "Nothing that is typed here is checked first.\n"
    "Take care.\n\n"
)


class _ProgramError(Exception):
    """A program prints this message and exits with status 1."""


class Shell:
    """One shell session. Each program is a method ``_do_<name>`` that returns its output."""

    def __init__(self, tty: Tty, username: str, start_cli: Callable[[str], Awaitable[None]]) -> None:
        self._tty = tty
        self._device = tty.device
        self._username = username
        self._start_cli = start_cli
        self._cwd = self._home = "/home/root" if username == "root" else "/home/admin"
        self._exit_status = 0

    async def run(self) -> None:
        """Read and execute lines until the user exits."""
        while True:
            shown_cwd = "~" if self._cwd == self._home else self._cwd
            prompt_sign = "#" if self._username == "root" else "$"
            line = await self._tty.ask(f"{self._username}@{self._device.hostname}:{shown_cwd}{prompt_sign} ")
            while line.count("'") % 2 and '"' not in line:
                line += "\n" + await self._tty.ask("> ")
            if line.strip() in ("exit", "logout", CTRL_D):
                return
            await self.execute(line)

    async def execute(self, line: str) -> None:
        """Execute one line, which may hold several commands separated by ``;``."""
        self._device.commands.append(line)
        lexer = shlex.shlex(line.replace("$?", str(self._exit_status)), posix=True, punctuation_chars=";")
        lexer.whitespace_split = True
        command: list[str] = []
        for word in [*lexer, ";"]:
            if word != ";":
                command.append(word)
            elif command:
                await self._run_command(*command)
                command = []

    async def _run_command(self, name: str, *args: str) -> None:
        """Run one program. Its options, the arguments that start with ``-``, are ignored."""
        self._exit_status = 0
        program = getattr(self, f"_do_{name}", None)
        try:
            if name == "cli":
                await self._start_cli(self._username)
            elif (name, *args) == ("sudo", "su", "-"):
                if "sudo_permission=yes" not in self._device.rights(self._username):
                    raise _ProgramError(f"{self._username} is not in the sudoers file.")
                await Shell(self._tty, "root", self._start_cli).run()
            elif name == "sleep":
                await self._tty.flush()
                await asyncio.sleep(float(args[0]) / self._device.speed)
            elif program:
                self._tty.write(program(*(arg for arg in args if not arg.startswith("-"))))
            else:
                self._tty.write(f"bash: {name}: command not found\n")
                self._exit_status = 127
        except (_ProgramError, OSError, TypeError) as error:
            self._tty.write(f"{name}: {getattr(error, 'strerror', error)}\n")
            self._exit_status = 1

    def _real_path(self, path: str) -> Path:
        return self._device.file(posixpath.join(self._cwd, path))

    def _do_echo(self, *words: str) -> str:
        return " ".join(words) + "\n"

    def _do_printf(self, text: str) -> str:
        return text.replace("\\n", "\n")

    def _do_true(self) -> str:
        return ""

    def _do_false(self) -> str:
        self._exit_status = 1
        return ""

    def _do_whoami(self) -> str:
        return f"{self._username}\n"

    def _do_hostname(self) -> str:
        return f"{self._device.hostname}\n"

    def _do_pwd(self) -> str:
        return f"{self._cwd}\n"

    def _do_cd(self, path: str = "") -> str:
        if not self._real_path(path).is_dir():
            raise _ProgramError(f"{path}: No such file or directory")
        self._cwd = posixpath.normpath(posixpath.join(self._cwd, path or self._home))
        return ""

    def _do_ls(self, path: str = "") -> str:
        if self._real_path(path).is_file():
            return f"{path}\n"
        return "".join(f"{child.name}\n" for child in sorted(self._real_path(path).iterdir()))

    def _do_cat(self, path: str) -> str:
        if path == "/proc/sys/kernel/random/boot_id":
            return f"{self._device.boot_id}\n"
        if path == "/software":
            return f"VERSION={self._device.version}\n"
        return self._real_path(path).read_text(errors="replace")

    def _do_sha256sum(self, path: str) -> str:
        file = self._real_path(path)
        faults = self._device.faults
        if faults.corrupts_upload and file.is_file():
            faults.corrupts_upload = False
            file.write_bytes(file.read_bytes()[:-1])
        return f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {path}\n"

    def _do_wc(self, path: str) -> str:
        return f"{self._real_path(path).stat().st_size} {path}\n"

    def _do_df(self, path: str) -> str:
        self._real_path(path).stat()
        free_blocks = self._device.available_bytes // 1024
        total_blocks = max(self._device.free_bytes, 28 * 10**9) // 1024
        used_blocks = total_blocks - free_blocks
        used_percent = 100 - 100 * free_blocks // total_blocks
        return (
            "Filesystem     1024-blocks     Used Available Capacity Mounted on\n"
            f"/dev/sda8      {total_blocks:11} {used_blocks:8} {free_blocks:9} {used_percent:7}% /var\n"
        )

    def _do_mv(self, source: str, target: str) -> str:
        self._real_path(source).replace(self._real_path(target))
        return ""

    def _do_rm(self, path: str) -> str:
        self._real_path(path).unlink(missing_ok=True)
        return ""
