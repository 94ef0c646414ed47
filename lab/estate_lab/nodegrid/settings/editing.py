"""The firmware's rules for submitting a page, whether by ``commit`` or by an import."""

from __future__ import annotations

import secrets
from typing import TYPE_CHECKING

import legacycrypt

from .tree import Entry, RefusedError

if TYPE_CHECKING:
    from estate_lab.nodegrid.device import Device

Pairs = list[tuple[str, str]]


def hash_password(password: str) -> str:
    return str(legacycrypt.crypt(password, f"$6${secrets.token_hex(8)}"))


def assign(device: Device, page: Entry, pairs: Pairs, *, new: bool) -> None:
    """Set fields in order, as one ``set`` line or one imported path does: all of them or none."""
    draft = page.copy() if not page.children else _without_children(page)
    for name, value in pairs:
        if name not in device.faults.ignored_fields:
            draft.set(name, value, new=new)
    given = dict(pairs)
    for family in ("ipv4", "ipv6"):
        switch, address = f"{family}_remote_server", f"{family}_address"
        if given.get(switch) == "yes" and not given.get(address):
            raise RefusedError(f"must be set together with {switch}", address)
    if given.get("enable_docker") == "yes" and not device.items("/settings/license"):
        raise RefusedError("No license available")
    page.values.update(draft.values)


def _without_children(page: Entry) -> Entry:
    draft = Entry(page.node)
    draft.values = dict(page.values)
    return draft


def submit(tree: Entry, page: Entry, old_password: str = "") -> None:
    """Check a filled-in page and carry out its side effects."""
    page.check()
    values = page.values
    if values.get("manage_devices_permissions") == "yes":
        for right in ("configure_system", "configure_user_accounts"):
            if values[right] == "yes":
                raise RefusedError("excluded by manage_devices_permissions", right)
    if "user_group" in values:
        _submit_account(tree, values, old_password)
    if values.get("set_as_primary_connection") == "yes":
        for other in tree.children["network_connections"].children.values():
            if other is not page:
                other.values["set_as_primary_connection"] = "no"


def _submit_account(tree: Entry, values: dict[str, str], old_password: str) -> None:
    for group in values["user_group"].split(","):
        if group not in tree.children["authorization"].children:
            raise RefusedError(f"no group {group}", "user_group")
    if values["password"] != old_password and values["hash_format_password"] == "no":
        strict = tree.children["password_rules"].values["check_password_complexity"] == "yes"
        if strict and len(values["password"]) < 8:
            raise RefusedError("too short", "password")
        values["password"] = hash_password(values["password"])
    values["hash_format_password"] = "no"


def import_path(device: Device, parts: list[str], pairs: Pairs) -> None:
    """Merge the lines of one path into the running settings, creating an item that is missing."""
    tree = device.tree
    holder, depth = tree, 0
    while depth < len(parts) and parts[depth] in holder.children:
        holder, depth = holder.children[parts[depth]], depth + 1
    displaces_local = holder.values.get("method") == "local" and "method" in dict(pairs)
    if displaces_local and device.quirks.import_inserts_auth_server:
        holder, depth = tree.children["authentication"].children["servers"], depth - 1
    elif displaces_local:
        raise RefusedError("cannot be changed", "method")
    if depth < len(parts):
        _import_item(device, holder, parts[depth:], pairs)
        return
    before = dict(holder.values)
    try:
        assign(device, holder, pairs, new=False)
        submit(tree, holder, before.get("password", ""))
    except RefusedError:
        holder.values.update(before)
        raise


def _import_item(device: Device, holder: Entry, rest: list[str], pairs: Pairs) -> None:
    if holder.node.item is None:
        raise RefusedError("Invalid path")
    item = holder.new_item()
    page = item.find(rest[1:])
    if page is None:
        raise RefusedError("Invalid path")
    keyed = holder.key_page(item)
    if page is not keyed and holder.node.columns[0] in keyed.values:
        keyed.values[holder.node.columns[0]] = rest[0]
    assign(device, page, pairs, new=True)
    submit(device.tree, page)
    keyed.check()
    name = holder.add(item)
    if name != rest[0]:
        holder.delete(name)
        raise RefusedError("does not fit the path", holder.node.columns[0])
