"""Chooses the fields to send for one page, and the order in which the device accepts them."""

from __future__ import annotations

from saltext_estate.nodegrid.settings.desired import DesiredSettings
from saltext_estate.nodegrid.settings.text import dependencies, fields, lists, syntax
from saltext_estate.nodegrid.settings.text.export import Export, Page

from . import rules


def fields_to_send(
    settings: DesiredSettings, current: Export, path: str, current_path: str | None, desired: Page, new: Page
) -> Page:
    """Return ``new`` and the fields that the device needs along with it, in the order to send them."""
    to_send = new | {
        name: value for name, value in desired.items() if fields.sent_along_with(path, name) in new
    }
    old = current.pages.get(current_path or "", {})
    field_names = current.field_names.get(current_path or "", [])
    if syntax.parent(path) == fields.ACCOUNTS and fields.is_hash(new.get("password", "")):
        to_send["hash_format_password"] = "yes"  # an export may say no beside the hash
    elif "password" in new and "hash_format_password" in field_names:
        to_send.setdefault("hash_format_password", "no")  # or a stored yes would take ours for a hash
    if lists.is_rule(path):
        to_send = rules.resets_for_reenabled_fields(current, path, old, new) | to_send
    same_line_patterns = fields.same_line_patterns(path)
    if any(fields.matches(name, same_line_patterns) for name in new):
        page = old | to_send
        to_send |= {
            name: value
            for name, value in old.items()
            if name not in to_send
            and fields.matches(name, same_line_patterns)
            and not dependencies.disabling_field(name, page)
        }
    if to_send.get(fields.PRIMARY) == "no" and (not current_path or settings.has_primary_connection):
        # The device clears it when another connection takes over.
        del to_send[fields.PRIMARY]
    if not current_path:
        to_send = lists.naming_values(path) | to_send
    backup_order = list(desired) if settings.has_device_order else []
    ordered = _order_fields(current, path, to_send, [field_names, backup_order])
    # A rule's field is reset first, while the target or protocol that it belongs to still allows that.
    resettable = old.keys() - fields.RULE_CONTROLLERS if lists.is_rule(path) else ()
    resets = [name for name in ordered if name in resettable and to_send[name] == fields.rule_default(name)]
    return {name: to_send[name] for name in resets + ordered}


def _order_fields(current: Export, path: str, to_send: Page, device_orders: list[list[str]]) -> list[str]:
    """Return the fields in an order that a device has shown, for this page or a like one, or else a guess."""
    order = next((order for order in device_orders if to_send.keys() <= set(order)), None)
    if order is None:
        similar_path = current.find_similar_page(path, to_send)
        if not similar_path:
            naming_fields = [name for name in lists.naming_values(path) if name in to_send]
            return list(dict.fromkeys([*naming_fields, *dependencies.guess_order(to_send)]))
        order = current.field_names[similar_path]
    return dependencies.controllers_first(sorted(to_send, key=order.index))
