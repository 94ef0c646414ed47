"""Tells the fields that a release has renamed or moved from those that an upgrade has lost."""

from __future__ import annotations

import re

from saltext_estate.nodegrid.backup.snapshot import Pages
from saltext_estate.nodegrid.settings.text import fields
from saltext_estate.nodegrid.settings.text.export import Page

_FAILOVER_SWITCH = "enable_network_failover"
_FAILOVER_SECTION = "/settings/network_failover"
# What the new section must mention. The names of its fields are not documented.
_FAILOVER_ESSENTIALS = ("primary_connection", "secondary_connection", "trigger_ip_address")


def _share_most_words(first_name: str, second_name: str) -> bool:
    """Return whether most words of the shorter name are in the other one too."""
    first_words = set(re.split("[_-]", first_name))
    second_words = set(re.split("[_-]", second_name))
    return len(first_words & second_words) * 2 > min(len(first_words), len(second_words))


def find_renamed_fields(before: Pages, after: Pages) -> set[tuple[str, str]]:
    """Return the path and name of each field that is gone, and whose value a new one of a like name has."""
    renamed = set()
    for path, old_page in before.items():
        page = after.get(path, {})
        new_fields = {name: value for name, value in page.items() if name not in old_page}
        for name in [name for name, value in old_page.items() if value and name not in page]:
            for new_name, value in new_fields.items():
                if value == old_page[name] and _share_most_words(name, new_name):
                    del new_fields[new_name]
                    renamed.add((path, name))
                    break
    return renamed


def find_moved_failover_fields(before: Pages, after: Pages) -> set[tuple[str, str]]:
    """
    Return the path and name of each failover field that has moved to its own section, as it does in 6.0.10.

    A connection or a trigger address that was in use has moved only if that section mentions it.
    """
    old_page: Page = before.get(fields.NETWORK, {})
    page = after.get(fields.NETWORK)
    if page is None or _FAILOVER_SWITCH in page:
        return set()
    mentioned = {
        text
        for path, failover_page in after.items()
        if path.startswith(_FAILOVER_SECTION)
        for text in (*path.split("/"), *failover_page.values())
    }
    was_enabled = old_page.get(_FAILOVER_SWITCH) != "no"
    return {
        (fields.NETWORK, name)
        for name, value in old_page.items()
        if name not in page
        and fields.matches(name, fields.FAILOVER_FIELDS)
        and not (was_enabled and name in _FAILOVER_ESSENTIALS and value not in mentioned)
    }
