"""The firmware's rules for changing a page of settings, whether by ``set`` and ``commit`` or by an import."""

from __future__ import annotations

import secrets
from typing import Protocol

import legacycrypt

from estate_lab.nodegrid.quirks import Faults, Quirks

from .tree import Entry, RefusedError

Assignments = list[tuple[str, str]]  # field names and values, in the order in which they were typed


class EditedDevice(Protocol):
    """The parts of a device that these rules depend on."""

    tree: Entry  # the committed settings
    quirks: Quirks
    faults: Faults


def hash_password(password: str) -> str:
    """Return a salted SHA-512 crypt hash, which is how the firmware stores an account's password."""
    return str(legacycrypt.crypt(password, f"$6${secrets.token_hex(8)}"))


def assign(device: EditedDevice, page: Entry, assignments: Assignments, *, is_new_item: bool) -> None:
    """Set fields in order, as one ``set`` line or one imported path does: either all of them or none."""
    draft = Entry(page.node)
    draft.values = dict(page.values)
    for name, value in assignments:
        if name not in device.faults.ignored_fields:
            draft.set(name, value, is_new_item=is_new_item)
    new_values = dict(assignments)
    for family in ("ipv4", "ipv6"):
        switch_field = f"{family}_remote_server"
        address_field = f"{family}_address"
        if new_values.get(switch_field) == "yes" and not new_values.get(address_field):
            raise RefusedError(f"must be set together with {switch_field}", address_field)
    if new_values.get("enable_docker") == "yes" and not device.tree.children["license"].children:
        raise RefusedError("No license available")
    page.values.update(draft.values)


def submit(tree: Entry, page: Entry, old_password: str = "") -> None:
    """Check a completed page, and apply its side effects to ``tree``."""
    page.check_required()
    values = page.values
    if values.get("manage_devices_permissions") == "yes":
        for permission in ("configure_system", "configure_user_accounts"):
            if values[permission] == "yes":
                raise RefusedError("excluded by manage_devices_permissions", permission)
    if "user_group" in values:
        _submit_account(tree, values, old_password)
    if values.get("set_as_primary_connection") == "yes":
        for connection in tree.children["network_connections"].children.values():
            if connection is not page:
                connection.values["set_as_primary_connection"] = "no"


def _submit_account(tree: Entry, values: dict[str, str], old_password: str) -> None:
    """Check that the account's groups exist, and hash its password if that is new and in plain text."""
    for group in values["user_group"].split(","):
        if group not in tree.children["authorization"].children:
            raise RefusedError(f"no group {group}", "user_group")
    if values["password"] != old_password and values["hash_format_password"] == "no":
        checks_complexity = tree.children["password_rules"].values["check_password_complexity"] == "yes"
        if checks_complexity and len(values["password"]) < 8:
            raise RefusedError("too short", "password")
        values["password"] = hash_password(values["password"])
    values["hash_format_password"] = "no"


def rename_device(tree: Entry, old_name: str, new_name: str) -> None:
    """Rename a managed device in ``tree``. Its place in the list and its groups' grants stay."""
    devices = tree.children["devices"]
    if new_name != old_name and new_name in devices.children:
        raise RefusedError("already exists", "new_name")
    devices.children[old_name].children["access"].values["name"] = new_name
    grant_lists = [group.children["devices"] for group in tree.children["authorization"].children.values()]
    for entry in (devices, *grant_lists):
        if old_name in entry.children and "name" in entry.children[old_name].values:
            entry.children[old_name].values["name"] = new_name
        entry.children = {
            new_name if name == old_name else name: item for name, item in entry.children.items()
        }


def import_path(device: EditedDevice, path_parts: list[str], assignments: Assignments) -> None:
    """Merge the imported lines of one path into the committed settings, creating its item if necessary."""
    tree = device.tree
    # Find the deepest entry on the path that exists.
    entry = tree
    depth = 0
    while depth < len(path_parts) and path_parts[depth] in entry.children:
        entry = entry.children[path_parts[depth]]
        depth += 1
    replaces_local_method = entry.values.get("method") == "local" and "method" in dict(assignments)
    if replaces_local_method and device.quirks.import_inserts_auth_server:
        entry = tree.children["authentication"].children["servers"]
        depth -= 1
    elif replaces_local_method:
        raise RefusedError("cannot be changed", "method")
    if depth < len(path_parts):
        _import_new_item(device, entry, path_parts[depth:], assignments)
        return
    old_values = dict(entry.values)
    try:
        assign(device, entry, assignments, is_new_item=False)
        submit(tree, entry, old_values.get("password", ""))
    except RefusedError:
        entry.values.update(old_values)
        raise


def _import_new_item(
    device: EditedDevice, list_entry: Entry, path_parts: list[str], assignments: Assignments
) -> None:
    """Add an item to a list. ``path_parts`` is the item's name, and then the page of it that is imported."""
    if list_entry.node.item is None:
        raise RefusedError("Invalid path")
    item_name, *page_parts = path_parts
    key_field = list_entry.node.columns[0]
    item = list_entry.new_item()
    page = item.find(page_parts)
    if page is None:
        raise RefusedError("Invalid path")
    key_page = list_entry.key_page(item)
    if page is not key_page and key_field in key_page.values:
        key_page.values[key_field] = item_name
    assign(device, page, assignments, is_new_item=True)
    submit(device.tree, page)
    key_page.check_required()
    added_name = list_entry.add(item)
    if added_name != item_name:
        list_entry.delete(added_name)
        raise RefusedError("does not fit the path", key_field)
