"""A device's stored settings, as a tree of entries that checks each change against the schema."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .schema import Node, Values


class RefusedError(Exception):
    """The device refuses a command. ``field`` is set if one field is the cause."""

    def __init__(self, reason: str, field: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.field = field


def split_path(path: str) -> list[str]:
    """Return the non-empty parts of a path."""
    return [part for part in path.split("/") if part]


class Entry:
    """One page, folder, list or item in the tree. ``node`` describes it, and ``values`` has its fields."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.values: Values = {name: field.default for name, field in node.fields.items()}
        self.children = {name: Entry(child) for name, child in node.children.items()}

    def copy(self) -> Entry:
        """Return a deep copy that shares only the schema."""
        duplicate = Entry.__new__(Entry)
        duplicate.node = self.node
        duplicate.values = dict(self.values)
        duplicate.children = {name: child.copy() for name, child in self.children.items()}
        return duplicate

    def find(self, parts: list[str]) -> Entry | None:
        """Return the entry at this relative path, or None."""
        entry: Entry | None = self
        for part in parts:
            entry = entry.children.get(part) if entry else None
        return entry

    def walk(self, path: str) -> Iterator[tuple[str, Entry]]:
        """Yield this entry, whose path is ``path``, and every entry below it, each with its path."""
        yield path, self
        for name, child in self.children.items():
            yield from child.walk(f"{path}/{name}")

    @property
    def is_local_method(self) -> bool:
        """Whether this is the local one among the authentication servers."""
        return self.values.get("method") == "local"

    def restore(self, node: Node, values: Values) -> None:
        """Take on this description and these values. The mapping stays the same one, since tests hold it."""
        self.node = node
        self.values.clear()
        self.values.update(values)

    def _switch_variant(self, kind: str) -> None:
        """Get the fields of another kind of item. Those that both kinds have keep their values."""
        node = self.node.variants.get(kind, self.node)
        if node is not self.node:
            values = {name: self.values.get(name, field.default) for name, field in node.fields.items()}
            self.restore(node, values)

    def follow_kind(self) -> None:
        """Give the pages of this item the fields of its kind, such as a device's type."""
        if self.node.kind_source:
            page_name, field_name = self.node.kind_source
            for child in self.children.values():
                child._switch_variant(self.children[page_name].values[field_name])

    def active(self, name: str) -> bool:
        """Return whether a field is in effect, given the values of the fields that it depends on."""
        field = self.node.fields[name]
        if not field.controller:
            return True
        return self.active(field.controller) and self.values[field.controller] in field.unlocked_by

    def set(self, name: str, value: str, *, is_new_item: bool) -> None:
        """Set one field, or raise RefusedError."""
        field = self.node.fields.get(name)
        if field is None:
            raise RefusedError("no such field", name)
        if not self.active(name):
            raise RefusedError("not available with the other settings", name)
        if field.fixed and not is_new_item and value != self.values[name]:
            raise RefusedError("cannot be changed", name)
        if field.choices and value not in field.choices:
            raise RefusedError(f"invalid value {value}", name)
        if value and field.pattern and not re.fullmatch(field.pattern, value):
            raise RefusedError(f"invalid value {value}", name)
        self.values[name] = value
        if name == self.node.variant_field:
            self._switch_variant(value)

    def check_required(self) -> None:
        """Raise RefusedError if a required field is active and empty."""
        for name, field in self.node.fields.items():
            if field.required and self.active(name) and not self.values[name]:
                raise RefusedError("is required", name)

    def key_page(self, item: Entry) -> Entry:
        """Return the page that holds the name of an item of this list."""
        return item.children[self.node.key_page] if self.node.key_page else item

    def new_item(self) -> Entry:
        """Return an item with default values for this list, without adding it."""
        if self.node.item is None:
            raise RefusedError("Invalid command: add")
        return Entry(self.node.item)

    def add(self, item: Entry, name_in_path: str = "") -> str:
        """Add an item to this list and return its name: from its position, its fields, or else the path."""
        item.follow_kind()
        if self.node.first_position is not None:
            return self._insert(item)
        name = self.node.key(self.key_page(item).values) if self.node.key else name_in_path
        if not name:
            raise RefusedError("is required", self.node.columns[0])
        if name in self.children:
            raise RefusedError("already exists", self.node.columns[0])
        self.children[name] = item
        return name

    def _insert(self, item: Entry) -> str:
        """Add an item to this numbered list. The local authentication method stays last."""
        items = list(self.children.values())
        if item.is_local_method:
            raise RefusedError("only one local method is allowed", "method")
        if "hostname" in item.values and item.values["hostname"] in [row.values["hostname"] for row in items]:
            raise RefusedError("already exists", "hostname")
        ends_with_local_method = bool(items) and items[-1].is_local_method
        position = item.values.get("rule_number", "")
        items.insert(int(position) if position.isdecimal() else len(items) - ends_with_local_method, item)
        self._renumber(items)
        return list(self.children)[items.index(item)]

    def delete(self, name: str) -> None:
        """Delete an item of this list. The local authentication method and the account admin are refused."""
        if self.node.item is None or name not in self.children:
            raise RefusedError(f"Invalid argument: {name}")
        values = self.children[name].values
        is_admin = values.get("username") == "admin" and "user_group" in values
        if is_admin or self.children[name].is_local_method:
            raise RefusedError("cannot be deleted", name)
        del self.children[name]
        if self.node.first_position is not None:
            self._renumber(list(self.children.values()))

    def _renumber(self, items: list[Entry]) -> None:
        numbered_items = enumerate(items, self.node.first_position or 0)
        self.children = {self.node.label(position, item.values): item for position, item in numbered_items}
        for position, item in self.children.items():
            if "rule_number" in item.values:
                item.values["rule_number"] = position

    def force(self, path: str, values: Values) -> None:
        """Store values without checks, creating the items on the path. For factory settings and tests."""
        entry = parent = self
        for part in split_path(path):
            if part not in entry.children:
                item = entry.new_item()
                entry.children[part] = item
                if entry.node.columns[0] in entry.key_page(item).values:
                    entry.key_page(item).values[entry.node.columns[0]] = part
                if "rule_number" in item.values:
                    item.values["rule_number"] = part
            parent = entry
            entry = entry.children[part]
        entry._switch_variant(values.get(entry.node.variant_field, ""))
        entry.values.update(values)
        parent.follow_kind()
