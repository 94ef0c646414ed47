"""The edits that a plan is made of."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.nodegrid.settings.text import fields, lists, syntax
from saltext_estate.nodegrid.settings.text.export import Page

Action = Literal["change", "create", "delete"]
EditIdentity = tuple[str, bool]  # the declared path, and whether the edit is a delete
Locations = dict[str, str | None]  # declared path -> where that page is now, or None if it must be created


@dataclass
class Edit:
    """The change to one page or list item. Its repr leaves the values out, since they may be secrets."""

    declared_path: str
    path: str  # where that is on the device once earlier edits are done
    action: Action
    old: Page = field(repr=False)
    new: Page = field(default_factory=dict, repr=False)  # the fields that differ
    to_send: Page = field(default_factory=dict, repr=False)  # those and the ones that they need, in order
    dropped: list[str] = field(default_factory=list)  # a rule's fields that the change disables
    affects_access: bool = False
    device_path: str = field(default="", repr=False)  # as a command names ``path``, once ports are renamed
    deleted_pages: dict[str, Page] = field(default_factory=dict, repr=False)  # the item's, and those below it
    table_size: int = 0  # of an edit in a table: the rows that it has, which are sent again
    is_removal: bool = False  # a delete of an item that has left pillar
    # The earlier values of fields that have left pillar. One that the edit also disables is not in ``new``.
    restored: Page = field(default_factory=dict, repr=False)

    @property
    def identity(self) -> EditIdentity:
        """Return a key that finds this edit in any other plan for the same declaration."""
        return self.declared_path, self.action == "delete"

    @property
    def changes_address(self) -> bool:
        """Return whether the edit changes the IP address of a network connection, or how it gets one."""
        has_address_field = any(fields.matches(name, "ipv?_address ipv?_mode") for name in self.new)
        return has_address_field and syntax.parent(self.path) == fields.CONNECTIONS

    @property
    def is_rename(self) -> bool:
        """Return whether the edit gives a port another name."""
        return self.action == "change" and lists.is_port(self.path)

    @property
    def is_in_table(self) -> bool:
        """Return whether the edit is to a row of a list that is imported whole."""
        return lists.is_table(syntax.parent(self.path))

    @property
    def needs_early_check(self) -> bool:
        """Return whether to read back before confirming: text may be misread, or a table lose rows."""
        is_table_import = self.is_in_table and self.action != "delete"
        has_unusual_name = " " in self.device_path or lists.has_encoded_name(self.path)
        return is_table_import or has_unusual_name or any(map(syntax.is_unusual, self.new.values()))


@dataclass
class Plan:
    """The edits in the order to make them, and the errors and warnings that planning found."""

    edits: list[Edit]
    diagnostics: Diagnostics
    locations: Locations


def new_port_names(edits: Iterable[Edit]) -> dict[str, str]:
    """Return the new name of each port that ``edits`` rename."""
    return {syntax.leaf(edit.path): edit.new["name"] for edit in edits if edit.is_rename}
