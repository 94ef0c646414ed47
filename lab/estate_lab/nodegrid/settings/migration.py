"""Carry a unit's settings over to the tree of another release, as an upgrade does."""

from __future__ import annotations

from . import failover
from .catalog.firmware import LOCKOUT_SWITCH, RENAMED_LOCKOUT_SWITCH
from .schema import Node
from .tree import Entry

_OTHER_NAMES = {LOCKOUT_SWITCH: RENAMED_LOCKOUT_SWITCH, RENAMED_LOCKOUT_SWITCH: LOCKOUT_SWITCH}


def migrate(old_tree: Entry, description: Node) -> Entry:
    """Return a tree of this description with the old settings. What has no place in it is dropped."""
    tree = Entry(description)
    for name, old_section in old_tree.children.items():
        section = tree.children.get(name)
        if section and section.node is old_section.node:
            tree.children[name] = old_section
        elif section:
            for old_name, value in old_section.values.items():
                new_name = _OTHER_NAMES.get(old_name, old_name)
                if new_name in section.values:
                    section.values[new_name] = value
    if "network_failover" in tree.children and "network_failover" not in old_tree.children:
        for values in failover.list_connections(old_tree):
            tree.force(f"network_failover/connections/{values['connection']}", values)
    return tree
