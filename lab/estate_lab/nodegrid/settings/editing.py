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
    page.restore(draft.node, draft.values)


def submit(tree: Entry, page: Entry, old_password: str = "") -> None:
    """Check a completed page, and apply its side effects to ``tree``."""
    page.check_required()
    values = page.values
    if values.get("manage_devices_permissions") == "yes":
        for permission in ("configure_system", "configure_user_accounts"):
            if values[permission] == "yes":
                raise RefusedError("excluded by manage_devices_permissions", permission)
    if page.node.built_in_targets:
        _check_target(tree, page)
    if "user_group" in values:
        _submit_account(tree, values, old_password)
    if values.get("set_as_primary_connection") == "yes":
        for connection in tree.children["network_connections"].children.values():
            if connection is not page:
                connection.values["set_as_primary_connection"] = "no"


def _check_target(tree: Entry, rule: Entry) -> None:
    """Refuse a rule whose target is neither built in nor a chain of its section."""
    targets = list(rule.node.built_in_targets)
    for section in tree.children.values():
        chains = section.children.get("chains")
        if chains and chains.node.item and chains.node.item.item is rule.node:
            targets += [name for name in chains.children if name not in section.children["policy"].values]
    if rule.values["target"] not in targets:
        raise RefusedError(f"invalid value {rule.values['target']}", "target")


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


def rename_device(tree: Entry, old_name: str, new_name: str, grants: str = "follow") -> None:
    """Rename a managed device in ``tree``, in its place. ``grants`` is as ``Quirks.grants_after_rename``."""
    devices = tree.children["devices"]
    if new_name != old_name and new_name in devices.children:
        raise RefusedError("already exists", "new_name")
    devices.children[old_name].children["access"].values["name"] = new_name
    _rename_child(devices, old_name, new_name)
    for group in tree.children["authorization"].children.values():
        if grants == "follow":
            _rename_child(group.children["devices"], old_name, new_name)
        elif grants == "vanish":
            group.children["devices"].children.pop(old_name, None)


def _rename_child(entry: Entry, old_name: str, new_name: str) -> None:
    entry.children = {new_name if name == old_name else name: item for name, item in entry.children.items()}
