"""A small stand-in for bash. It runs nothing on the real machine and sees only the device's files."""

from __future__ import annotations

import asyncio
import hashlib
import posixpath
import shlex
from collections.abc import Awaitable, Callable
from pathlib import Path

from .tty import CTRL_D, Tty

WARNING = (
    "\nWARNING: Shell commands can damage this system or lose its data.\n"
    "Nothing that is typed here is checked first.\n"
    "Take care.\n\n"
)


class _Failed(Exception):
    """A program prints this and exits 1."""


class Shell:
    def __init__(self, tty: Tty, user: str, start_cli: Callable[[str], Awaitable[None]]) -> None:
        self._tty, self._device, self._user, self._start_cli = tty, tty.device, user, start_cli
        self._cwd = self._home = "/home/root" if user == "root" else "/home/admin"
        self._status = 0

    async def run(self) -> None:
        while True:
            place = "~" if self._cwd == self._home else self._cwd
            sign = "#" if self._user == "root" else "$"
            line = await self._tty.ask(f"{self._user}@{self._device.hostname}:{place}{sign} ")
            while line.count("'") % 2 and '"' not in line:
                line += "\n" + await self._tty.ask("> ")
            if line.strip() in ("exit", "logout", CTRL_D):
                return
            await self.execute(line)

    async def execute(self, line: str) -> None:
        self._device.commands.append(line)
        lexer = shlex.shlex(line.replace("$?", str(self._status)), posix=True, punctuation_chars=";")
        lexer.whitespace_split = True
        command: list[str] = []
        for word in [*lexer, ";"]:
            if word != ";":
                command.append(word)
            elif command:
                await self._run(*command)
                command = []

    async def _run(self, name: str, *args: str) -> None:
        self._status = 0
        try:
            if name == "cli":
                await self._start_cli(self._user)
            elif (name, *args) == ("sudo", "su", "-"):
                if "sudo_permission=yes" not in self._device.rights(self._user):
                    raise _Failed(f"{self._user} is not in the sudoers file.")
                await Shell(self._tty, "root", self._start_cli).run()
            elif name == "sleep":
                await self._tty.flush()
                await asyncio.sleep(float(args[0]) / self._device.speed)
            elif program := getattr(self, f"_do_{name}", None):
                self._tty.write(program(*(arg for arg in args if not arg.startswith("-"))))
            else:
                self._tty.write(f"bash: {name}: command not found\n")
                self._status = 127
        except (_Failed, OSError, TypeError) as err:
            self._tty.write(f"{name}: {getattr(err, 'strerror', err)}\n")
            self._status = 1

    def _file(self, path: str) -> Path:
        return self._device.file(posixpath.join(self._cwd, path))

    def _do_echo(self, *words: str) -> str:
        return " ".join(words) + "\n"

    def _do_printf(self, text: str) -> str:
        return text.replace("\\n", "\n")

    def _do_true(self) -> str:
        return ""

    def _do_false(self) -> str:
        self._status = 1
        return ""

    def _do_whoami(self) -> str:
        return f"{self._user}\n"

    def _do_hostname(self) -> str:
        return f"{self._device.hostname}\n"

    def _do_pwd(self) -> str:
        return f"{self._cwd}\n"

    def _do_cd(self, path: str = "") -> str:
        if not self._file(path).is_dir():
            raise _Failed(f"{path}: No such file or directory")
        self._cwd = posixpath.normpath(posixpath.join(self._cwd, path or self._home))
        return ""

    def _do_ls(self, path: str = "") -> str:
        if self._file(path).is_file():
            return f"{path}\n"
        return "".join(f"{child.name}\n" for child in sorted(self._file(path).iterdir()))

    def _do_cat(self, path: str) -> str:
        if path == "/proc/sys/kernel/random/boot_id":
            return f"{self._device.boot_id}\n"
        if path == "/software":
            return f"VERSION={self._device.version}\n"
        return self._file(path).read_text(errors="replace")

    def _do_sha256sum(self, path: str) -> str:
        file, faults = self._file(path), self._device.faults
        if faults.corrupts_upload and file.is_file():
            faults.corrupts_upload = False
            file.write_bytes(file.read_bytes()[:-1])
        return f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {path}\n"

    def _do_wc(self, path: str) -> str:
        return f"{self._file(path).stat().st_size} {path}\n"

    def _do_df(self, path: str) -> str:
        self._file(path).stat()
        free, size = self._device.available_bytes // 1024, max(self._device.free_bytes, 28 * 10**9) // 1024
        return (
            "Filesystem     1024-blocks     Used Available Capacity Mounted on\n"
            f"/dev/sda8      {size:11} {size - free:8} {free:9} {100 - 100 * free // size:7}% /var\n"
        )

    def _do_mv(self, source: str, target: str) -> str:
        self._file(source).replace(self._file(target))
        return ""

    def _do_rm(self, path: str) -> str:
        self._file(path).unlink(missing_ok=True)
        return ""
