"""One login's changes to the settings: what it has staged, the form that it has open, and its imports."""

from __future__ import annotations

import asyncio
import posixpath
from collections.abc import Callable
from dataclasses import dataclass

from estate_lab.nodegrid.settings import editing
from estate_lab.nodegrid.settings.importing import Import
from estate_lab.nodegrid.settings.schema import Field, page
from estate_lab.nodegrid.settings.tree import Entry, RefusedError, split_path

from . import render, syntax
from .tty import CTRL_D, Tty

DEVICES = "/settings/devices"

_RENAME_FORM = page(Field("new_name", pattern=r"[A-Za-z0-9][\w.:-]*", required=True))


@dataclass
class Form:
    """A form that ``add`` or a maintenance command has opened, and that waits to be submitted."""

    name: str  # a list's path, or a maintenance command
    item: Entry  # what a commit adds to the list
    page: Entry  # the page of the item that `set` changes
    has_changes: bool = False
    renamed_device: str = ""  # in the form of `rename`: the device's current name


class Editor:
    """The commands that change settings. Their paths are absolute. ``login`` may own a transaction."""

    def __init__(self, tty: Tty, login: object, username: str) -> None:
        self._tty = tty
        self._device = tty.device
        self._login = login
        self._username = username
        self.form: Form | None = None
        self._staged_tree: Entry | None = None  # a copy of the settings with the uncommitted changes
        self._staged_generation = 0  # the generation that the staged tree was copied from
        self._changed_paths: set[str] = set()

    @property
    def has_staged_changes(self) -> bool:
        """Whether there is something to commit, outside a form."""
        return self._staged_tree is not None

    def find(self, path: str, refusal_prefix: str = "Invalid path") -> Entry:
        """Return the entry at a path under ``/settings``, as this login's staged changes have it."""
        parts = split_path(path)
        tree = self._staged_tree or self._device.tree
        entry = tree.find(parts[1:]) if parts[:1] == ["settings"] else None
        if entry is None:
            raise RefusedError(f"{refusal_prefix}: {path}")
        return entry

    def _check_write_allowed(self) -> None:
        if self._username != "root" and "configure_system=yes" not in self._device.rights(self._username):
            raise RefusedError("permission denied", self._username)
        self._device.transactions.before_write(self._login)

    def _stage(self, change: Callable[[], object]) -> None:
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

    def set(self, path: str, assignments: editing.Assignments) -> None:
        """Stage values in the open form, or else at ``path``."""
        if self.form:
            editing.assign(self._device, self.form.page, assignments, is_new_item=True)
            self.form.has_changes = True
            return
        self._stage(lambda: editing.assign(self._device, self.find(path), assignments, is_new_item=False))
        if path != "/settings":
            self.find(posixpath.dirname(path)).follow_kind()
        self._changed_paths.add(path)

    def open_add_form(self, path: str) -> None:
        """Open the form for a new item of the list at ``path``."""
        item = self.find(path).new_item()
        self.form = Form(path, item, self.find(path).key_page(item))

    def open_rename_form(self, args: list[str]) -> None:
        """Open the form that renames a port, which is named as the quirk ``rename_takes`` says."""
        for name, device in self.find(DEVICES).children.items():
            port_name = device.children["access"].values["port_name"]
            accepted = {"port": [[port_name]], "name": [[name]], "either": [[port_name], [name]]}
            if port_name and args in accepted[self._device.quirks.rename_takes]:
                form_page = Entry(_RENAME_FORM)
                self.form = Form(DEVICES, form_page, form_page, renamed_device=name)
                return
        raise RefusedError(f"Invalid argument: {' '.join(args)}")

    def delete(self, path: str, names: list[str]) -> None:
        """Stage the deletion of items of the list at ``path``."""

        def delete_items() -> None:
            for name in names:
                self.find(path).delete(name)

        self._stage(delete_items)

    def commit(self) -> None:
        """Submit the open form, if there is one, and commit the staged changes."""
        if self.form or self._staged_tree:
            self._check_write_allowed()
        if self._staged_tree and self._staged_generation != self._device.generation:
            raise RefusedError("The system configuration has been changed. Please revert.")
        form = self.form
        if form:
            self._stage(lambda: self._submit_form(form))
        staged_tree = self._staged_tree
        if staged_tree:
            for parts in (split_path(path)[1:] for path in self._changed_paths):
                staged_page = staged_tree.find(parts)
                committed_page = self._device.tree.find(parts)
                if staged_page and committed_page:
                    editing.submit(staged_tree, staged_page, committed_page.values.get("password", ""))
            self.form = None
            self.revert()
            self._device.replace(staged_tree)

    def _submit_form(self, form: Form) -> None:
        tree = self.find("/settings")
        if form.renamed_device:
            form.page.check_required()
            quirks = self._device.quirks
            rollback_tree = None if quirks.revert_undoes_rename else self._device.transactions.rollback_tree
            for renamed_tree in filter(None, (tree, rollback_tree)):
                editing.rename_device(
                    renamed_tree,
                    form.renamed_device,
                    form.page.values["new_name"],
                    quirks.grants_after_rename,
                )
            return
        item = form.item.copy()
        list_entry = self.find(form.name)
        editing.submit(tree, list_entry.key_page(item))
        list_entry.add(item)

    def revert(self) -> None:
        """Drop the staged changes."""
        self._staged_tree = None
        self._changed_paths.clear()

    async def import_settings(self) -> str:
        """Read lines until Ctrl-D, apply them path by path without a commit, and return the report."""
        self._check_write_allowed()
        quirks = self._device.quirks
        self._tty.write(quirks.message("import_notice"))
        assignments_by_path, output_lines = await self._read_import()
        await self._tty.flush()
        run = Import(self._device)
        for path, assignments in assignments_by_path.items():
            pause_seconds = self._device.faults.import_seconds_per_line * len(assignments)
            if pause_seconds:
                await asyncio.sleep(pause_seconds / self._device.speed)
            try:
                run.apply_path(split_path(path)[1:], assignments)
            except RefusedError as refusal:
                output_lines += [render.format_refusal(quirks, refusal)] * quirks.import_explains_failure
                output_lines.append(quirks.message("import_failed", path))
            else:
                output_lines.append(quirks.message("import_ok", path))
                self._device.changed()
        return "\n".join(["", *output_lines, quirks.message("import_summary")])

    async def _read_import(self) -> tuple[dict[str, editing.Assignments], list[str]]:
        """Return the assignments by path, and an error for each line that is not a setting."""
        assignments_by_path: dict[str, editing.Assignments] = {}
        errors = []
        while (line := await self._tty.read_line()) != CTRL_D:
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            self._device.imported.append(line)
            try:
                path, *words = syntax.split_words(line, self._device.quirks)
                if not path.startswith("/settings/") or not words:
                    raise RefusedError("not a setting")
                assignments = syntax.parse_assignments(words)
            except RefusedError:
                errors.append(f"Error: Invalid line: {line}")
            else:
                if path != self._device.faults.import_skips:
                    assignments_by_path.setdefault(path, []).extend(assignments)
        return assignments_by_path, errors
