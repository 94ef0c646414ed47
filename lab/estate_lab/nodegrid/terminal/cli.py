"""The CLI of one login: its current path, its uncommitted changes, and its commands."""

from __future__ import annotations

import asyncio
import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from estate_lab.nodegrid.settings import editing
from estate_lab.nodegrid.settings.schema import Field, page
from estate_lab.nodegrid.settings.tree import Entry, RefusedError, split_path

from . import maintenance, render, shell, syntax
from .status import Handler, StatusTree
from .tty import CTRL_D, HangupError, Tty

_EXPORT_OPTIONS = ("--plain-password", "--include-empty", "--not-enabled", "--no-default", "--with-options")
_DEVICES = "/settings/devices"
_RENAME_FORM = page(Field("new_name", pattern=r"[A-Za-z0-9][\w.:-]*", required=True))
_TRANSACTION_COMMANDS = ("config_start", "config_confirm", "config_revert")


class Login(Protocol):
    """The SSH connection that a CLI runs in."""

    def drop(self) -> None:
        """Close the connection at once."""

    def set_idle(self, is_idle: bool) -> None:
        """Start or stop the timer that closes an idle session."""


@dataclass
class _Form:
    """A form that ``add`` or a maintenance command has opened, and that waits to be submitted."""

    name: str  # a list's path, or a maintenance command
    item: Entry  # what a commit adds to the list
    page: Entry  # the page of the item that `set` changes
    has_changes: bool = False
    renamed_device: str = ""  # in the form of `rename`: the device's current name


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
        self._form: _Form | None = None
        self._staged_tree: Entry | None = None  # a copy of the settings with the uncommitted changes
        self._staged_generation = 0  # the generation that the staged tree was copied from
        self._changed_paths: set[str] = set()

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
        if self._cwd != _DEVICES:
            del commands["rename"]
        return commands | self._status.list_commands(self._cwd)

    def _format_prompt(self) -> str:
        shown_path = posixpath.basename(self._cwd) or "/"
        has_changes = self._staged_tree is not None
        if self._form:
            name = self._form.name
            shown_path = f"{{{posixpath.basename(name) if '/' in name else self._quirks.message('form')}}}"
            has_changes = self._form.has_changes and self._quirks.plus_in_forms
        hostname = self._device.hostname if self._quirks.new_hostname_at_once else self._hostname_at_login
        return f"[{'+' * has_changes}{self._username}@{hostname} {shown_path}]# "

    async def _run_line(self, line: str) -> None:
        for command in filter(None, map(str.strip, syntax.split_commands(line, self._quirks))):
            await self._inject_faults(command)
            self._device.commands.append(command)
            is_refused = False
            try:
                output = await self._run_command(*syntax.split_words(command, self._quirks))
            except RefusedError as refusal:
                output = self._format_refusal(refusal)
                is_refused = True
            if self._fault_fires("drop_after", command):
                self._login.drop()
                raise HangupError
            await self._tty.write_paged(output if not output or output.endswith("\n") else f"{output}\n")
            if is_refused and self._quirks.error_stops_line:
                return

    def _fault_fires(self, fault: str, command: str) -> bool:
        """Return whether the pattern of the named fault fires on this command. It is then cleared."""
        pattern = getattr(self._device.faults, fault)
        if not pattern or not re.search(pattern, command):
            return False
        if self._device.faults.skipped_matches:
            self._device.faults.skipped_matches -= 1
            return False
        setattr(self._device.faults, fault, "")
        return True

    async def _inject_faults(self, command: str) -> None:
        """Apply the faults that fire before a command runs."""
        if self._fault_fires("drop_before", command):
            self._login.drop()
            raise HangupError
        if self._fault_fires("hang_on", command):
            while True:
                await self._tty.read_key()
        if self._fault_fires("rival_before", command):
            for path, values in self._device.rival.items():
                self._device.settings[path] = values
            self._device.changed()

    def _format_refusal(self, refusal: RefusedError) -> str:
        if refusal.field == "license_key" and refusal.reason == "already exists":
            return self._quirks.message("licence_twice")
        if refusal.field:
            return self._quirks.message("bad_field", refusal.field, refusal.reason)
        return f"Error: {refusal.reason}"

    async def _run_command(self, name: str, *args: str) -> str:
        if self._form and name in maintenance.SUBMIT_COMMANDS.get(self._form.name, ()):
            return await self._submit_maintenance(self._form)
        if name in maintenance.FORMS and not self._form:
            form_page = Entry(maintenance.FORMS[name])
            self._form = _Form(name, form_page, form_page)
            return ""
        if name in _TRANSACTION_COMMANDS and self._device.has_transactions:
            if name == "config_start":
                return self._device.transactions.start(self._login)
            return self._device.transactions.finish(self._login, name)
        handler = self._list_commands().get(name.lstrip("."))
        if handler is None or (self._form and name not in ("set", "show", "commit", "cancel", "exit")):
            raise RefusedError(f"Invalid command: {name}")
        return await handler(list(args))

    # Navigation

    def _resolve_path(self, path: str = "") -> str:
        """Return the absolute form of a path that may be relative to the current one."""
        return "/" + "/".join(split_path(posixpath.normpath(posixpath.join(self._cwd, path))))

    def _find_entry(self, path: str, refusal_prefix: str = "Invalid path") -> Entry:
        """Return the entry at a path under ``/settings``, as this login's staged changes have it."""
        parts = split_path(path)
        entry = (
            (self._staged_tree or self._device.tree).find(parts[1:]) if parts[:1] == ["settings"] else None
        )
        if entry is None:
            raise RefusedError(f"{refusal_prefix}: {path}")
        return entry

    def _child_names(self, path: str) -> list[str]:
        if path.startswith("/settings"):
            return list(self._find_entry(path).children)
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
        if self._form:
            return render.format_fields(self._device, self._form.page)
        path = self._resolve_path(*args[:1])
        if not path.startswith("/settings"):
            text = self._status.show(path)
            return await self._do_ls([path]) if text is None else text
        entry = self._find_entry(path, "Invalid argument")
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
            render.export_lines(self._device, path, self._find_entry(path, "Invalid argument"), options)
        )

    _do_show_settings = _do_export_settings

    async def _do_help(self, args: list[str]) -> str:
        return "".join(f"  {name}\n" for name in sorted(self._list_commands()))

    # Changing

    def _check_write_allowed(self) -> None:
        if self._username != "root" and "configure_system=yes" not in self._device.rights(self._username):
            raise RefusedError("permission denied", self._username)
        self._device.transactions.before_write(self._login)

    def _stage_change(self, change: Callable[[], object]) -> None:
        """Run ``change`` on the staged tree. A first change that fails leaves nothing staged."""
        is_first_change = self._staged_tree is None
        if is_first_change:
            self._staged_tree = self._device.tree.copy()
            self._staged_generation = self._device.generation
        try:
            change()
        except RefusedError:
            self._staged_tree = None if is_first_change else self._staged_tree
            raise

    async def _do_set(self, args: list[str]) -> str:
        path = self._resolve_path(args.pop(0) if args and "=" not in args[0] else "")
        assignments = syntax.parse_assignments(args)
        if self._form:
            editing.assign(self._device, self._form.page, assignments, is_new_item=True)
            self._form.has_changes = True
        else:
            self._stage_change(
                lambda: editing.assign(self._device, self._find_entry(path), assignments, is_new_item=False)
            )
            self._changed_paths.add(path)
        return ""

    async def _do_add(self, args: list[str]) -> str:
        path = self._resolve_path(*args[:1])
        item = self._find_entry(path).new_item()
        self._form = _Form(path, item, self._find_entry(path).key_page(item))
        return ""

    async def _do_rename(self, args: list[str]) -> str:
        """Open the form that renames a port, which is named by its physical name or by its current one."""
        for name, device in self._find_entry(_DEVICES).children.items():
            port_name = device.children["access"].values["port_name"]
            if port_name and args in ([port_name], [name]):
                form_page = Entry(_RENAME_FORM)
                self._form = _Form(_DEVICES, form_page, form_page, renamed_device=name)
                return ""
        raise RefusedError(f"Invalid argument: {' '.join(args)}")

    async def _do_delete(self, args: list[str]) -> str:
        if not args:
            raise RefusedError("Invalid argument: nothing to delete")
        path = self._resolve_path(*args[:-1])
        name = args[-1]
        names = list(reversed(self._find_entry(path).children)) if name == "-" else [name]

        def delete_items() -> None:
            for item_name in names:
                self._find_entry(path).delete(item_name)

        if not self._quirks.delete_asks or await self._ask_confirmation():
            self._stage_change(delete_items)
        return ""

    async def _do_commit(self, args: list[str]) -> str:
        """Submit the open form, if there is one, and commit the staged changes."""
        if self._form and self._form.name in maintenance.FORMS:
            raise RefusedError("Invalid command: commit")
        if self._form or self._staged_tree:
            self._check_write_allowed()
        if self._staged_tree and self._staged_generation != self._device.generation:
            raise RefusedError("The system configuration has been changed. Please revert.")
        form = self._form
        if form and form.renamed_device:
            form.page.check_required()
            new_name = form.page.values["new_name"]
            self._stage_change(
                lambda: editing.rename_device(self._find_entry("/settings"), form.renamed_device, new_name)
            )
        elif form:
            item = form.item.copy()

            def add_item() -> None:
                list_entry = self._find_entry(form.name)
                editing.submit(self._find_entry("/settings"), list_entry.key_page(item))
                list_entry.add(item)

            self._stage_change(add_item)
        staged_tree = self._staged_tree
        if staged_tree:
            for parts in (split_path(path)[1:] for path in self._changed_paths):
                staged_page = staged_tree.find(parts)
                committed_page = self._device.tree.find(parts)
                if staged_page and committed_page:
                    editing.submit(staged_tree, staged_page, committed_page.values.get("password", ""))
            self._form = None
            await self._do_revert([])
            self._device.replace(staged_tree)
        return ""

    async def _do_revert(self, args: list[str]) -> str:
        self._staged_tree = None
        self._changed_paths.clear()
        return ""

    async def _do_cancel(self, args: list[str]) -> str:
        if self._form is None:
            raise RefusedError("Invalid command: cancel")
        self._form = None
        return ""

    async def _do_import_settings(self, args: list[str]) -> str:
        """Read lines until Ctrl-D, and then apply them path by path, without a commit."""
        self._check_write_allowed()
        self._tty.write(self._quirks.message("import_notice"))
        assignments_by_path: dict[str, editing.Assignments] = {}
        output_lines = []
        while (line := await self._tty.read_line()) != CTRL_D:
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            self._device.imported.append(line)
            try:
                path, *words = syntax.split_words(line, self._quirks)
                if not path.startswith("/settings/") or not words:
                    raise RefusedError("not a setting")
                assignments_by_path.setdefault(path, []).extend(syntax.parse_assignments(words))
            except RefusedError:
                output_lines.append(f"Error: Invalid line: {line}")
        await self._tty.flush()
        for path, assignments in assignments_by_path.items():
            pause_seconds = self._device.faults.import_seconds_per_line * len(assignments)
            if pause_seconds:
                await asyncio.sleep(pause_seconds / self._device.speed)
            try:
                editing.import_path(self._device, split_path(path)[1:], assignments)
            except RefusedError as refusal:
                output_lines += [self._format_refusal(refusal)] * self._quirks.import_explains_failure
                output_lines.append(self._quirks.message("import_failed", path))
            else:
                output_lines.append(self._quirks.message("import_ok", path))
                self._device.changed()
        return "\n".join(["", *output_lines, self._quirks.message("import_summary")])

    # The login and the machine

    async def _ask_confirmation(self) -> bool:
        return await self._tty.ask(self._quirks.message("question")) == "yes"

    async def _submit_maintenance(self, form: _Form) -> str:
        form.page.check_required()
        if form.name == "apply_settings" and not await self._ask_confirmation():
            return ""
        output = maintenance.ACTIONS[form.name](self._device, form.page.values)
        self._form = None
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
