"""The firmware's rules for ``import_settings``, which changes the committed settings path by path."""

from __future__ import annotations

from .editing import Assignments, EditedDevice, assign, submit
from .tree import Entry, RefusedError


class Import:
    """One run of ``import_settings``."""

    def __init__(self, device: EditedDevice) -> None:
        self._device = device
        self._local_method_path: list[str] = []  # where it was when the import began
        self._emptied_tables: list[Entry] = []

    def apply_path(self, path_parts: list[str], assignments: Assignments) -> None:
        """Merge the lines of one path into the settings, creating its item if necessary."""
        if ("manage_devices_permissions", "yes") in assignments:
            raise RefusedError("must be set on one line with its permissions", "manage_devices_permissions")
        tree = self._device.tree
        parent = tree.find(path_parts[:-1])
        if parent and parent.node.is_table:
            self._apply_row(parent, path_parts, assignments)
            return
        # Find the deepest entry on the path that exists.
        entry = tree
        depth = 0
        while depth < len(path_parts) and path_parts[depth] in entry.children:
            entry = entry.children[path_parts[depth]]
            depth += 1
        if depth < len(path_parts):
            self._add_item(entry, path_parts[depth:], assignments)
            return
        self._change_page(entry, assignments)
        if parent:
            parent.follow_kind()

    def _apply_row(self, table: Entry, path_parts: list[str], assignments: Assignments) -> None:
        """Import one row. A remote server at the position of the local method is inserted before it."""
        row = table.children.get(path_parts[-1])
        if self._device.quirks.import_replaces_tables:
            if table not in self._emptied_tables:
                self._empty_table(table, path_parts[:-1])
            row = list(table.children.values())[-1] if path_parts == self._local_method_path else None
        if row and not (row.is_local_method and "method" in dict(assignments)):
            self._change_page(row, assignments)
            return
        row = table.new_item()
        assign(self._device, row, assignments, is_new_item=True)
        submit(self._device.tree, row)
        table.add(row)

    def _empty_table(self, table: Entry, path_parts: list[str]) -> None:
        self._emptied_tables.append(table)
        for name, row in reversed(list(table.children.items())):
            if row.is_local_method:
                self._local_method_path = [*path_parts, name]
            else:
                table.delete(name)

    def _change_page(self, page: Entry, assignments: Assignments) -> None:
        old_node = page.node
        old_values = dict(page.values)
        try:
            assign(self._device, page, assignments, is_new_item=False)
            submit(self._device.tree, page, old_values.get("password", ""))
        except RefusedError:
            page.restore(old_node, old_values)
            raise

    def _add_item(self, list_entry: Entry, path_parts: list[str], assignments: Assignments) -> None:
        """Add an item to a list. ``path_parts`` is the item's name, and then the page that is imported."""
        if list_entry.node.item is None:
            raise RefusedError("Invalid path")
        tree = self._device.tree
        item_name, *page_parts = path_parts
        groups = tree.children["authorization"].children.values()
        is_grant = any(list_entry is group.children["devices"] for group in groups)
        if is_grant and item_name not in (*tree.children["devices"].children, "OTHER_DEVICES"):
            raise RefusedError("no such device", item_name)
        key_field = list_entry.node.columns[0]
        item = list_entry.new_item()
        key_page = list_entry.key_page(item)
        page = item.find(page_parts)
        if page is not key_page and key_field in key_page.values:
            key_page.values[key_field] = item_name
        if page is None:
            raise RefusedError("Invalid path")
        assign(self._device, page, assignments, is_new_item=True)
        submit(tree, page)
        key_page.check_required()
        added_name = list_entry.add(item, item_name)
        if added_name != item_name:
            list_entry.delete(added_name)
            raise RefusedError("does not fit the path", key_field)
