"""The CLI of one login: its place in the tree, what it has staged, and its commands."""

from __future__ import annotations

import asyncio
import posixpath
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from estate_lab.nodegrid.settings import editing
from estate_lab.nodegrid.settings.tree import Entry, RefusedError, split_path

from . import maintenance, render, shell, syntax
from .tty import CTRL_D, HangupError, Tty

_EXPORT_OPTIONS = ("--plain-password", "--include-empty", "--not-enabled", "--no-default", "--with-options")
_TRANSACTION_COMMANDS = ("config_start", "config_confirm", "config_revert")


class Login(Protocol):
    def drop(self) -> None: ...

    def idle(self, waiting: bool) -> None: ...


@dataclass
class _Form:
    name: str  # a list's path, or a maintenance command
    item: Entry
    page: Entry
    touched: bool = False


class _Exit(Exception):
    pass


class Cli:
    def __init__(self, tty: Tty, login: Login, user: str) -> None:
        self._tty, self._device, self._login, self._user = tty, tty.device, login, user
        self._quirks = self._device.quirks
        self._first_hostname = self._device.hostname
        self._cwd = "/"
        self._form: _Form | None = None
        self._staged: Entry | None = None
        self._staged_on = 0  # the generation that the staged tree was copied from
        self._touched: set[str] = set()

    async def run(self) -> None:
        while True:
            self._login.idle(True)
            line = await self._tty.ask(self._tty.decorate(self._prompt()))
            self._login.idle(False)
            try:
                await self._line("exit" if line == CTRL_D else line)
            except _Exit:
                return

    def _prompt(self) -> str:
        place, staged = posixpath.basename(self._cwd) or "/", self._staged is not None
        if self._form:
            name = self._form.name
            place = f"{{{posixpath.basename(name) if '/' in name else self._quirks.message('form')}}}"
            staged = self._form.touched and self._quirks.plus_in_forms
        host = self._device.hostname if self._quirks.new_hostname_at_once else self._first_hostname
        return f"[{'+' * staged}{self._user}@{host} {place}]# "

    async def _line(self, line: str) -> None:
        for command in filter(None, map(str.strip, syntax.split_commands(line, self._quirks))):
            await self._inject_faults(command)
            self._device.commands.append(command)
            try:
                output, refused = await self._command(*syntax.split_words(command, self._quirks)), False
            except RefusedError as refusal:
                output, refused = self._error(refusal), True
            if self._fires("drop_after", command):
                self._login.drop()
                raise HangupError
            await self._tty.page(output if not output or output.endswith("\n") else f"{output}\n")
            if refused and self._quirks.error_stops_line:
                return

    def _fires(self, fault: str, command: str) -> bool:
        pattern = getattr(self._device.faults, fault)
        if not pattern or not re.search(pattern, command):
            return False
        if self._device.faults.skipped_matches:
            self._device.faults.skipped_matches -= 1
            return False
        setattr(self._device.faults, fault, "")
        return True

    async def _inject_faults(self, command: str) -> None:
        if self._fires("drop_before", command):
            self._login.drop()
            raise HangupError
        if self._fires("hang_on", command):
            while True:
                await self._tty.read_key()
        if self._fires("rival_before", command):
            for path, values in self._device.rival.items():
                self._device.settings[path] = values
            self._device.changed()

    def _error(self, refusal: RefusedError) -> str:
        if refusal.field == "license_key" and refusal.reason == "already exists":
            return self._quirks.message("licence_twice")
        if refusal.field:
            return self._quirks.message("bad_field", refusal.field, refusal.reason)
        return f"Error: {refusal.reason}"

    async def _command(self, name: str, *args: str) -> str:
        if self._form and name in maintenance.SUBMITS.get(self._form.name, ()):
            return await self._submit_maintenance(self._form)
        if name in maintenance.FORMS and not self._form:
            page = Entry(maintenance.FORMS[name])
            self._form = _Form(name, page, page)
            return ""
        if name in _TRANSACTION_COMMANDS and self._device.has_transactions:
            if name == "config_start":
                return self._device.transactions.start(self._login)
            return self._device.transactions.finish(self._login, name)
        handler: Callable[[list[str]], Awaitable[str]] | None = getattr(self, f"_do_{name.lstrip('.')}", None)
        if handler is None or (self._form and name not in ("set", "show", "commit", "cancel", "exit")):
            raise RefusedError(f"Invalid command: {name}")
        return await handler(list(args))

    # Places

    def _resolve(self, path: str = "") -> str:
        return "/" + "/".join(split_path(posixpath.normpath(posixpath.join(self._cwd, path))))

    def _entry(self, path: str, error: str = "Invalid path") -> Entry:
        parts = split_path(path)
        entry = (self._staged or self._device.tree).find(parts[1:]) if parts[:1] == ["settings"] else None
        if entry is None:
            raise RefusedError(f"{error}: {path}")
        return entry

    def _children(self, path: str) -> list[str]:
        if path.startswith("/settings"):
            return list(self._entry(path).children)
        known = ["/access", *render.status_pages(self._device, 80), "/settings"]
        below = [
            split_path(one)[len(split_path(path)) :]
            for one in known
            if split_path(one)[: len(split_path(path))] == split_path(path)
        ]
        if not below:
            raise RefusedError(f"Invalid path: {path}")
        return list(dict.fromkeys(rest[0] for rest in below if rest))

    async def _do_cd(self, args: list[str]) -> str:
        path = self._resolve(args[0] if args else "/")
        self._children(path)
        self._cwd = path
        return ""

    async def _do_ls(self, args: list[str]) -> str:
        return "".join(f"{name}/\n" for name in self._children(self._resolve(*args[:1])))

    async def _do_pwd(self, args: list[str]) -> str:
        return self._cwd

    async def _do_hostname(self, args: list[str]) -> str:
        return self._device.hostname

    # Reading

    async def _do_show(self, args: list[str]) -> str:
        if self._form:
            return render.format_fields(self._device, self._form.page)
        path = self._resolve(*args[:1])
        if not path.startswith("/settings"):
            pages = render.status_pages(self._device, self._tty.columns)
            return pages.get(path) or await self._do_ls([path])
        entry = self._entry(path, "Invalid argument")
        if entry.node.item is None:
            return render.format_fields(self._device, entry, *args[1:2]) or await self._do_ls([path])
        header, rows = render.list_rows(self._device, entry)
        return (
            render.format_table(header, rows, self._tty.columns)
            if rows or self._quirks.header_on_empty_table
            else ""
        )

    async def _do_export_settings(self, args: list[str]) -> str:
        options = [arg for arg in args if arg.startswith("--")]
        for option in set(options).difference(_EXPORT_OPTIONS):
            raise RefusedError(f"Invalid argument: {option}")
        path = self._resolve(*[arg for arg in args if arg not in options][:1])
        path = "/settings" if path == "/" else path
        return "".join(
            render.export_lines(self._device, path, self._entry(path, "Invalid argument"), options)
        )

    _do_show_settings = _do_export_settings

    async def _do_event_system_audit(self, args: list[str]) -> str:
        self._tty.write("\x1b[2J\x1b[HEvent ID 200: a user logged in\n(h->Help, q->Quit)")
        while await self._tty.read_key() != "q":
            continue
        return "\n"

    # Changing

    def _may_write(self) -> None:
        if self._user != "root" and "configure_system=yes" not in self._device.rights(self._user):
            raise RefusedError("permission denied", self._user)
        self._device.transactions.before_write(self._login)

    def _stage(self, change: Callable[[], object]) -> None:
        """Run ``change`` on the staged tree. A first change that fails leaves nothing staged."""
        first = self._staged is None
        if first:
            self._staged, self._staged_on = self._device.tree.copy(), self._device.generation
        try:
            change()
        except RefusedError:
            self._staged = None if first else self._staged
            raise

    async def _do_set(self, args: list[str]) -> str:
        path = self._resolve(args.pop(0) if args and "=" not in args[0] else "")
        pairs = syntax.parse_assignments(args)
        if self._form:
            editing.assign(self._device, self._form.page, pairs, new=True)
            self._form.touched = True
        else:
            self._stage(lambda: editing.assign(self._device, self._entry(path), pairs, new=False))
            self._touched.add(path)
        return ""

    async def _do_add(self, args: list[str]) -> str:
        path = self._resolve(*args[:1])
        item = self._entry(path).new_item()
        self._form = _Form(path, item, self._entry(path).key_page(item))
        return ""

    async def _do_delete(self, args: list[str]) -> str:
        if not args:
            raise RefusedError("Invalid argument: nothing to delete")
        path, name = self._resolve(*args[:-1]), args[-1]
        names = list(reversed(self._entry(path).children)) if name == "-" else [name]
        if not self._quirks.delete_asks or await self._confirmed():
            self._stage(lambda: [self._entry(path).delete(one) for one in names])  # type: ignore[func-returns-value]
        return ""

    async def _do_commit(self, args: list[str]) -> str:
        if self._form and self._form.name in maintenance.FORMS:
            raise RefusedError("Invalid command: commit")
        if self._form or self._staged:
            self._may_write()
        if self._staged and self._staged_on != self._device.generation:
            raise RefusedError("The system configuration has been changed. Please revert.")
        if form := self._form:
            item = form.item.copy()

            def add() -> None:
                holder = self._entry(form.name)
                editing.submit(self._entry("/settings"), holder.key_page(item))
                holder.add(item)

            self._stage(add)
        if staged := self._staged:
            for parts in (split_path(path)[1:] for path in self._touched):
                if (page := staged.find(parts)) and (old := self._device.tree.find(parts)):
                    editing.submit(staged, page, old.values.get("password", ""))
            self._form = None
            await self._do_revert([])
            self._device.replace(staged)
        return ""

    async def _do_revert(self, args: list[str]) -> str:
        self._staged = None
        self._touched.clear()
        return ""

    async def _do_cancel(self, args: list[str]) -> str:
        if self._form is None:
            raise RefusedError("Invalid command: cancel")
        self._form = None
        return ""

    async def _do_import_settings(self, args: list[str]) -> str:
        self._may_write()
        self._tty.write(self._quirks.message("import_notice"))
        paths: dict[str, editing.Pairs] = {}
        report = []
        while (line := await self._tty.read_line()) != CTRL_D:
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            self._device.imported.append(line)
            try:
                path, *rest = syntax.split_words(line, self._quirks)
                if not path.startswith("/settings/") or not rest:
                    raise RefusedError("not a setting")
                paths.setdefault(path, []).extend(syntax.parse_assignments(rest))
            except RefusedError:
                report.append(f"Error: Invalid line: {line}")
        await self._tty.flush()
        for path, pairs in paths.items():
            if pause := self._device.faults.import_seconds_per_line * len(pairs):
                await asyncio.sleep(pause / self._device.speed)
            try:
                editing.import_path(self._device, split_path(path)[1:], pairs)
            except RefusedError as refusal:
                report += [self._error(refusal)] * self._quirks.import_explains_failure
                report.append(self._quirks.message("import_failed", path))
            else:
                report.append(self._quirks.message("import_ok", path))
                self._device.changed()
        return "\n".join(["", *report, self._quirks.message("import_summary")])

    # The login and the machine

    async def _confirmed(self) -> bool:
        return await self._tty.ask(self._quirks.message("question")) == "yes"

    async def _submit_maintenance(self, form: _Form) -> str:
        form.page.check()
        if form.name == "apply_settings" and not await self._confirmed():
            return ""
        output = maintenance.ACTIONS[form.name](self._device, form.page.values)
        self._form = None
        return await self._until_down() if output else ""

    async def _until_down(self) -> str:
        self._tty.write(maintenance.GOING_DOWN)
        while True:
            await self._tty.read_key()

    async def _do_reboot(self, args: list[str]) -> str:
        if args != ["--force"] and not await self._confirmed():
            return ""
        self._device.reboot()
        return await self._until_down()

    async def _do_sessionpageout(self, args: list[str]) -> str:
        if not self._quirks.paging_can_be_disabled:
            raise RefusedError("Invalid command: .sessionpageout")
        self._tty.paging = args != ["undefined=no"]
        return ""

    async def _do_shell(self, args: list[str]) -> str:
        if "shell_access=yes" not in self._device.rights(self._user):
            raise RefusedError("permission denied", "shell")
        bash = shell.Shell(self._tty, self._user, lambda user: Cli(self._tty, self._login, user).run())
        self._tty.write(shell.WARNING)
        await (bash.execute(" ".join(args)) if args else bash.run())
        return ""

    async def _do_exit(self, args: list[str]) -> str:
        raise _Exit
