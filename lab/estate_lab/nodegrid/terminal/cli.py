"""The CLI of one login: its prompt, its current path, and its commands."""

from __future__ import annotations

import posixpath
from typing import Protocol

from estate_lab.nodegrid.settings.tree import Entry, RefusedError, split_path

from . import maintenance, render, shell, syntax
from .editor import DEVICES, Editor, Form
from .faults import CommandFaults
from .status import Handler, StatusTree
from .tty import CTRL_D, Tty

_EXPORT_OPTIONS = ("--plain-password", "--include-empty", "--not-enabled", "--no-default", "--with-options")
_TRANSACTION_COMMANDS = ("config_start", "config_confirm", "config_revert")


class Login(Protocol):
    """The SSH connection that a CLI runs in."""

    def drop(self) -> None:
        """Close the connection at once."""

    def set_idle(self, is_idle: bool) -> None:
        """Start or stop the timer that closes an idle session."""


class _ExitRequestedError(Exception):
    """The user has typed ``exit``."""


class Cli:
    """One CLI session. Each command is a method ``_do_<name>`` that returns its output."""

    def __init__(self, tty: Tty, login: Login, username: str) -> None:
        self._tty = tty
        self._device = tty.device
        self._login = login
        self._username = username
        self._quirks = self._device.quirks
        self._hostname_at_login = self._device.hostname
        self._status = StatusTree(tty, username)
        self._cwd = "/"
        self._editor = Editor(tty, login, username)
        self._faults = CommandFaults(tty, login.drop)

    async def run(self) -> None:
        """Read and run lines until the user exits."""
        while True:
            self._login.set_idle(True)
            line = await self._read_command()
            self._login.set_idle(False)
            try:
                await self._run_line("exit" if line == CTRL_D else line)
            except _ExitRequestedError:
                return

    async def _read_command(self) -> str:
        """Show the prompt and return the next line. Two tabs at its start list the commands instead."""
        prompt = self._tty.decorate_prompt(self._format_prompt())
        self._tty.write(prompt)
        while await self._tty.skip_key("\t"):
            if await self._tty.skip_key("\t") and self._device.access_quirks.has_tab_completion:
                self._tty.write(f"\n{'  '.join(sorted(self._list_commands()))}\n{prompt}")
        return await self._tty.read_line()

    def _list_commands(self) -> dict[str, Handler]:
        """Return the commands at the current path, without those that open a form or a transaction."""
        names = [name.removeprefix("_do_") for name in dir(self) if name.startswith("_do_")]
        commands = {name: getattr(self, f"_do_{name}") for name in names}
        if not self._device.access_quirks.has_help:
            del commands["help"]
        if self._cwd != DEVICES:
            del commands["rename"]
        return commands | self._status.list_commands(self._cwd)

    def _format_prompt(self) -> str:
        shown_path = posixpath.basename(self._cwd) or "/"
        has_changes = self._editor.has_staged_changes
        if self._editor.form:
            name = self._editor.form.name
            shown_path = f"{{{posixpath.basename(name) if '/' in name else self._quirks.message('form')}}}"
            has_changes = self._editor.form.has_changes and self._quirks.plus_in_forms
        hostname = self._device.hostname if self._quirks.new_hostname_at_once else self._hostname_at_login
        return f"[{'+' * has_changes}{self._username}@{hostname} {shown_path}]# "

    async def _run_line(self, line: str) -> None:
        for command in filter(None, map(str.strip, syntax.split_commands(line, self._quirks))):
            await self._faults.fire_before(command)
            self._device.commands.append(command)
            is_refused = False
            try:
                output = await self._run_command(*syntax.split_words(command, self._quirks))
            except RefusedError as refusal:
                output = render.format_refusal(self._quirks, refusal)
                is_refused = True
            self._faults.fire_after(command)
            await self._tty.write_paged(output if not output or output.endswith("\n") else f"{output}\n")
            if is_refused and self._quirks.error_stops_line:
                return

    async def _run_command(self, name: str, *args: str) -> str:
        if self._editor.form and name in maintenance.SUBMIT_COMMANDS.get(self._editor.form.name, ()):
            return await self._submit_maintenance(self._editor.form)
        if name in maintenance.FORMS and not self._editor.form:
            form_page = Entry(maintenance.FORMS[name])
            self._editor.form = Form(name, form_page, form_page)
            return ""
        if name in _TRANSACTION_COMMANDS and self._device.has_transactions:
            if name == "config_start":
                return self._device.transactions.start(self._login)
            return self._device.transactions.finish(self._login, name)
        handler = self._list_commands().get(name.lstrip("."))
        if handler is None or (self._editor.form and name not in ("set", "show", "commit", "cancel", "exit")):
            raise RefusedError(f"Invalid command: {name}")
        return await handler(list(args))

    # Navigation

    def _resolve_path(self, path: str = "") -> str:
        """Return the absolute form of a path that may be relative to the current one."""
        return "/" + "/".join(split_path(posixpath.normpath(posixpath.join(self._cwd, path))))

    def _child_names(self, path: str) -> list[str]:
        if path.startswith("/settings"):
            return list(self._editor.find(path).children)
        return self._status.child_names(path)

    async def _do_cd(self, args: list[str]) -> str:
        path = self._resolve_path(args[0] if args else "/")
        self._child_names(path)  # refuses a path that does not exist
        self._cwd = path
        return ""

    async def _do_ls(self, args: list[str]) -> str:
        return "".join(f"{name}/\n" for name in self._child_names(self._resolve_path(*args[:1])))

    async def _do_pwd(self, args: list[str]) -> str:
        return self._cwd

    async def _do_hostname(self, args: list[str]) -> str:
        return self._device.hostname

    # Reading

    async def _do_show(self, args: list[str]) -> str:
        if self._editor.form:
            return render.format_fields(self._device, self._editor.form.page)
        path = self._resolve_path(*args[:1])
        if not path.startswith("/settings"):
            text = self._status.show(path)
            return await self._do_ls([path]) if text is None else text
        entry = self._editor.find(path, "Invalid argument")
        if entry.node.item is None:
            return render.format_fields(self._device, entry, *args[1:2]) or await self._do_ls([path])
        header, rows = render.list_rows(self._device, entry)
        if not rows and not self._quirks.header_on_empty_table:
            return ""
        return render.format_table(header, rows, self._tty.columns)

    async def _do_export_settings(self, args: list[str]) -> str:
        options = [arg for arg in args if arg.startswith("--")]
        for option in set(options).difference(_EXPORT_OPTIONS):
            raise RefusedError(f"Invalid argument: {option}")
        path = self._resolve_path(*[arg for arg in args if arg not in options][:1])
        path = "/settings" if path == "/" else path
        return "".join(
            render.export_lines(self._device, path, self._editor.find(path, "Invalid argument"), options)
        )

    _do_show_settings = _do_export_settings

    async def _do_help(self, args: list[str]) -> str:
        return "".join(f"  {name}\n" for name in sorted(self._list_commands()))

    # Changing

    async def _do_set(self, args: list[str]) -> str:
        path = self._resolve_path(args.pop(0) if args and "=" not in args[0] else "")
        self._editor.set(path, syntax.parse_assignments(args))
        return ""

    async def _do_add(self, args: list[str]) -> str:
        self._editor.open_add_form(self._resolve_path(*args[:1]))
        return ""

    async def _do_rename(self, args: list[str]) -> str:
        self._editor.open_rename_form(args)
        return ""

    async def _do_delete(self, args: list[str]) -> str:
        if not args:
            raise RefusedError("Invalid argument: nothing to delete")
        path = self._resolve_path(*args[:-1])
        name = args[-1]
        names = list(reversed(self._editor.find(path).children)) if name == "-" else [name]
        if not self._quirks.delete_asks or await self._ask_confirmation():
            self._editor.delete(path, names)
        return ""

    async def _do_commit(self, args: list[str]) -> str:
        if self._editor.form and self._editor.form.name in maintenance.FORMS:
            raise RefusedError("Invalid command: commit")
        self._editor.commit()
        return ""

    async def _do_revert(self, args: list[str]) -> str:
        self._editor.revert()
        return ""

    async def _do_cancel(self, args: list[str]) -> str:
        if self._editor.form is None:
            raise RefusedError("Invalid command: cancel")
        self._editor.form = None
        return ""

    async def _do_import_settings(self, args: list[str]) -> str:
        return await self._editor.import_settings()

    # The login and the machine

    async def _ask_confirmation(self) -> bool:
        return await self._tty.ask(self._quirks.message("question")) == "yes"

    async def _submit_maintenance(self, form: Form) -> str:
        form.page.check_required()
        if form.name == "apply_settings" and not await self._ask_confirmation():
            return ""
        output = maintenance.ACTIONS[form.name](self._device, form.page.values)
        self._editor.form = None
        return await self._wait_for_reboot() if output else ""

    async def _wait_for_reboot(self) -> str:
        """Announce the reboot, and ignore input until it closes the connection."""
        self._tty.write(maintenance.REBOOT_NOTICE)
        while True:
            await self._tty.read_key()

    async def _do_reboot(self, args: list[str]) -> str:
        if args != ["--force"] and not await self._ask_confirmation():
            return ""
        self._device.reboot()
        return await self._wait_for_reboot()

    async def _do_sessionpageout(self, args: list[str]) -> str:
        if not self._quirks.paging_can_be_disabled:
            raise RefusedError("Invalid command: .sessionpageout")
        self._tty.paging = args != ["undefined=no"]
        return ""

    async def _do_shell(self, args: list[str]) -> str:
        if "shell_access=yes" not in self._device.rights(self._username):
            raise RefusedError("permission denied", "shell")
        bash = shell.Shell(
            self._tty, self._username, lambda username: Cli(self._tty, self._login, username).run()
        )
        self._tty.write(shell.WARNING)
        await (bash.execute(" ".join(args)) if args else bash.run())
        return ""

    async def _do_exit(self, args: list[str]) -> str:
        raise _ExitRequestedError
