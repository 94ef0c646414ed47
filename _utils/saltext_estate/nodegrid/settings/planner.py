"""
Compares the declared settings with a device's export, and plans the edits.

Nothing here talks to the device, so the dry run and the real run share it.
"""

from __future__ import annotations

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.redaction import MASK

from . import comparison
from .desired import DeclaredValue, DesiredSettings, MaskedItem, Removal
from .planning import access, order, pruning
from .planning.edits import Edit, Locations, Plan, new_port_names
from .planning.pages import PagePlanner, WasWritten
from .text import lists, masking, syntax
from .text.export import Export, Page
from .text.fields import ACCOUNTS, DEVICES
from .text.port_table import PortTable


def make_plan(
    desired: DesiredSettings, current: Export, user: str, was_written: WasWritten = lambda *_: True
) -> Plan:
    """
    Plan the edits that take ``current`` to ``desired``, for a proxy that logs in as ``user``.

    Without ``was_written``, a secret that cannot be read is taken to be right.
    """
    return _Planner(desired, current, user, was_written).plan()


class _Planner:
    """Builds one plan: it finds where each declared page is, and which items to delete."""

    def __init__(self, desired: DesiredSettings, current: Export, user: str, was_written: WasWritten) -> None:
        self._desired = desired
        self._current = current
        self._own_account = f"{ACCOUNTS}/{user}"
        self._diagnostics = Diagnostics()
        self._page_planner = PagePlanner(desired, current, was_written, self._diagnostics)
        self._edits: list[Edit] = []
        self._locations: Locations = {}

    def plan(self) -> Plan:
        numbered_lists: dict[str, list[str]] = {path: [] for path in self._desired.list_lengths}
        for path in self._desired.pages:
            if lists.first_position(syntax.parent(path)) is None:
                self._plan_page(path, path if self._current.exists(path) else None)
            else:
                numbered_lists.setdefault(syntax.parent(path), []).append(path)
        for list_path, items in numbered_lists.items():
            self._plan_numbered_list(list_path, sorted(items, key=lambda item: int(syntax.leaf(item))))
        for removal in self._desired.removals:
            self._plan_removal(removal)
        if self._desired.pruned_by_name:
            deleted = {edit.path for edit in self._edits if edit.action == "delete"}
            self._plan_deletes(
                pruning.find_undeclared_items(
                    self._desired, self._current, deleted, self._own_account, self._diagnostics
                )
            )
        for item in self._desired.masked_items:
            self._check_masked_item(item)
        new_names = new_port_names(self._edits)
        ports = self._current.ports.with_names(new_names)
        self._check_names_are_free(new_names, ports)
        for edit in self._edits:
            edit.device_path = self._current.device_path(edit.path, ports)
            edit.affects_access = access.affects_access(edit, self._current, self._own_account)
            if edit.is_in_table:
                edit.table_size = len(self._current.item_paths(syntax.parent(edit.path)))
        edits = sorted(self._edits, key=lambda edit: order.edit_order(edit, self._current))
        return Plan(edits, self._diagnostics, self._locations)

    def _plan_page(self, path: str, current_path: str | None, final_path: str | None = None) -> None:
        self._locations[path] = current_path
        edit = self._page_planner.plan(path, current_path, final_path)
        if edit:
            self._edits.append(edit)

    def _check_names_are_free(self, new_names: dict[str, str], ports: PortTable) -> None:
        """Report each new name that another device has in ``ports``, which are as the plan leaves them."""
        holders = [*ports.names.items(), *((name, name) for name in ports.other_devices)]
        for port, new_name in new_names.items():
            for holder, name in holders:
                if holder != port and name.lower() == new_name.lower():
                    location = self._desired.pages[f"{DEVICES}/{port}"]["name"].location
                    self._diagnostics.error(location, f"{holder} has this name. Give that one another.")

    def _check_masked_item(self, item: MaskedItem) -> None:
        """Accept a line for a masked community only if the device has one that agrees with it."""
        pages = [page for path, page in self._current.pages.items() if masking.mask_path(path) == item.path]
        for name, declared in item.values.items():
            if declared.value != MASK:
                value = str(declared.value)
                pages = [page for page in pages if comparison.is_same_value(name, value, page.get(name, ""))]
        if not pages:
            self._diagnostics.error(
                item.location,
                "its SNMP community is masked, and the device has none with this source and value. "
                "Give the real community.",
            )
        elif "community" in item.values:
            self._diagnostics.warn(
                item.location, "the SNMP community is masked, so the device keeps its own."
            )

    def _plan_numbered_list(self, list_path: str, declared_paths: list[str]) -> None:
        """Edit existing items in place, and append new ones. The local authentication method stays last."""
        first_position = lists.first_position(list_path) or 0
        items = [item for item in self._current.item_paths(list_path) if syntax.leaf(item).isdecimal()]
        local_method = next(
            (item for item in items if self._current.pages[item].get("method") == "local"), None
        )
        items = [item for item in items if item != local_method]
        next_position = first_position + len(items)
        declared_count = 0  # without the local method
        declared_local_method = None
        for path in declared_paths:
            position = int(syntax.leaf(path))
            method = self._desired.pages[path].get("method")
            if local_method and (method.value == "local" if method else position == next_position):
                declared_local_method = path
                continue
            declared_count += 1
            if position == next_position and not declared_local_method:
                next_position += 1
                self._plan_page(path, None)
            elif path in items and not declared_local_method:
                self._plan_page(path, path)
            else:
                location = next(iter(self._desired.pages[path].values())).location
                problem = f"positions run from {first_position} with no gap, so the next is {next_position}."
                if declared_local_method:
                    problem = "the local method must come last."
                self._diagnostics.error(location, problem)
        if declared_local_method:
            self._plan_page(declared_local_method, local_method, f"{list_path}/{next_position}")
        left_paths = {removal.path for removal in self._desired.removals if removal.left_page is not None}
        extra_items = [item for item in items[declared_count:] if item not in left_paths]
        if list_path in self._desired.pruned_lists:
            self._plan_deletes(extra_items)
        elif list_path in self._desired.list_lengths and extra_items:
            self._diagnostics.warn(
                list_path, f"{len(extra_items)} more on the device, kept unless you prune the list."
            )

    def _plan_removal(self, removal: Removal) -> None:
        if removal.left_page is not None:
            page = self._current.pages.get(removal.path, {})
            has_successor = lists.is_numbered(removal.path) and page != removal.left_page
            if self._current.exists(removal.path) and not has_successor:
                self._plan_deletes([removal.path], is_removal=True)
            return
        if not removal.match:
            if self._current.exists(removal.path):
                self._plan_deletes([removal.path])
            return
        sub_page = lists.naming_page(removal.path)
        matching_items = []
        for item in self._current.item_paths(removal.path):
            page = self._current.pages.get(item) or self._current.pages.get(f"{item}/{sub_page}", {})
            with self._diagnostics.catch_at(removal.location):
                if all(_has_value(page, name, declared) for name, declared in removal.match.items()):
                    matching_items.append(item)
        if self._own_account in matching_items:
            self._diagnostics.error(removal.location, "this matches the account that the proxy logs in with.")
        self._plan_deletes(matching_items)

    def _plan_deletes(self, paths: list[str], *, is_removal: bool = False) -> None:
        already_planned = {edit.path for edit in self._edits if edit.action == "delete"} if paths else set()
        for path in paths:
            if path not in already_planned:
                old = self._current.pages.get(path, {})
                pages = self._current.subtree(path)
                self._edits.append(
                    Edit(path, path, "delete", old, deleted_pages=pages, is_removal=is_removal)
                )


def _has_value(page: Page, name: str, declared: DeclaredValue) -> bool:
    current_value = page.get(name, "")
    return bool(
        comparison.is_same_value(name, comparison.spell_value(name, declared, current_value), current_value)
    )
