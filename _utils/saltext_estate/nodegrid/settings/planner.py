"""
Compares the declared settings with a device's export, and plans the edits.

Nothing here talks to the device, so the dry run and the real run share it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from saltext_estate.core.config.diagnostics import Diagnostics, did_you_mean
from saltext_estate.core.redaction import MASK, mask_urls

from . import comparison
from .desired import DeclaredValue, DesiredSettings, MaskedItem, Removal
from .text import fields, masking, syntax
from .text.export import Export, Page

# Takes a path, a field, the desired value and the exported one. Returns whether that value was last written.
WasWritten = Callable[[str, str, str, str], bool]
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
    deleted_pages: dict[str, Page] = field(default_factory=dict, repr=False)  # the item's, and those below it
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
    def has_unusual_value(self) -> bool:
        """Return whether the device may misread a new value, which must be checked before confirming."""
        return any(map(syntax.is_unusual, self.new.values()))


@dataclass
class Plan:
    """The edits in the order to make them, and the errors and warnings that planning found."""

    edits: list[Edit]
    diagnostics: Diagnostics
    locations: Locations


def make_plan(
    desired: DesiredSettings, current: Export, user: str, was_written: WasWritten = lambda *_: True
) -> Plan:
    """
    Plan the edits that take ``current`` to ``desired``, for a proxy that logs in as ``user``.

    Without ``was_written``, a secret that cannot be read is taken to be right.
    """
    return _Planner(desired, current, user, was_written).plan()


class _Planner:
    """
    Builds one plan.

    In its methods, ``path`` is a page's path as declared. ``current_path`` is where that page is on the
    device now, or None if it must be created. ``old`` is the page there, ``desired`` has the values that
    it should have, and ``new`` has those of them that differ.
    """

    def __init__(self, desired: DesiredSettings, current: Export, user: str, was_written: WasWritten) -> None:
        self._desired = desired
        self._current = current
        self._was_written = was_written
        self._own_account = f"{fields.ACCOUNTS}/{user}"
        self._diagnostics = Diagnostics()
        self._edits: list[Edit] = []
        self._locations: Locations = {}

    def plan(self) -> Plan:
        numbered_lists: dict[str, list[str]] = {path: [] for path in self._desired.list_lengths}
        for path in self._desired.pages:
            if fields.first_position(syntax.parent(path)) is None:
                self._plan_page(path, path if self._current.exists(path) else None)
            else:
                numbered_lists.setdefault(syntax.parent(path), []).append(path)
        for list_path, items in numbered_lists.items():
            self._plan_numbered_list(list_path, sorted(items, key=lambda item: int(syntax.leaf(item))))
        for removal in self._desired.removals:
            self._plan_removal(removal)
        for item in self._desired.masked_items:
            self._check_masked_item(item)
        for edit in self._edits:
            edit.affects_access = self._affects_access(edit)
        return Plan(sorted(self._edits, key=_edit_order), self._diagnostics, self._locations)

    def _plan_page(self, path: str, current_path: str | None, final_path: str | None = None) -> None:
        """Plan the edit of one page. ``final_path`` is where it will be, if earlier edits move it."""
        self._locations[path] = current_path
        declared = self._desired.pages[path]
        old = self._current.pages.get(current_path, {}) if current_path else {}
        desired: Page = {}
        for name, declared_value in declared.items():
            with self._diagnostics.catch_at(declared_value.location):
                sample = self._current.sample_value(current_path or path, name)
                desired[name] = comparison.spell_value(name, declared_value, sample)
                self._check_applicable(path, name, desired[name], old, declared_value.location)
        if self._desired.is_fully_declared_rule(path):
            desired = self._rule_defaults(path, old) | desired
        new = {
            name: value
            for name, value in desired.items()
            if self._differs(path, name, value, old, current_path)
        }
        # A field that is enabled again would get back its earlier value, so an empty one must be sent too.
        new |= {
            name: ""
            for name, value in desired.items()
            if not value
            and (current_path, name) in self._current.disabled_values
            and name in declared
            and fields.disabling_field(name, old)
            and not fields.disabling_field(name, old | new)
        }
        restored = self._select_restored(path, current_path, old, new)
        self._remove_disabled_fields(path, current_path, old, new)
        self._warn_of_unknown_fields(current_path, {name: declared[name] for name in new if name in declared})
        self._warn_of_unsent_fields(path, desired, old, new)
        dropped = self._dropped_rule_fields(path, old, new) if fields.is_rule(path) else []
        if new or not current_path:
            to_send = self._fields_to_send(path, current_path, desired, new)
            # A restored field that is in use is sent first, and before any field that may disable it.
            to_send = {name: restored[name] for name in reversed(old) if name in restored} | to_send
            action: Action = "change" if current_path else "create"
            dropped = [name for name in dropped if name not in restored]
            edit = Edit(path, final_path or path, action, old, new, to_send, dropped, restored=restored)
            self._edits.append(edit)

    def _select_restored(self, path: str, current_path: str | None, old: Page, new: Page) -> Page:
        """Return the earlier values in ``new`` that can be sent, and take out any that end up disabled."""
        restored = {}
        may_enable_fields = any(map(fields.may_enable_others, new))
        for name in [name for name in new if name in self._desired.restored_fields.get(path, ())]:
            is_disabled = (current_path, name) in self._current.disabled_values
            stays_disabled = self._disabled_by(current_path, name, new, old) or (
                is_disabled and not may_enable_fields
            )
            if name in old or not stays_disabled:
                restored[name] = new[name]
            if stays_disabled:
                del new[name]
        return restored

    def _remove_disabled_fields(self, path: str, current_path: str | None, old: Page, new: Page) -> None:
        """Take out of ``new`` the fields that the device would refuse, and report the declared ones."""
        declared = self._desired.pages[path]
        for name in list(new):
            reason = self._disabled_by(current_path, name, new, old)
            if not reason:
                continue
            value = new.pop(name)
            if name not in declared:
                continue
            location = declared[name].location
            if fields.is_rule(path) and value not in ("", fields.rule_default(name)):
                self._diagnostics.error(
                    location,
                    f"{reason} switches this off, so the rule would match other traffic than declared.",
                )
            elif self._desired.is_import:
                self._diagnostics.error(location, f"{name} cannot be set, because {reason} switches it off.")
            else:
                self._diagnostics.warn(location, f"not applied, because {reason} switches it off.")

    def _check_applicable(self, path: str, name: str, value: str, old: Page, location: str) -> None:
        """Refuse a rule number or a masked value, unless it stands for what the device already has."""
        if name == fields.RULE_NUMBER and fields.is_rule(path) and value != syntax.leaf(path):
            raise ValueError(f"this rule is declared at position {syntax.leaf(path)}. Remove {name}.")
        if not masking.is_masked(value):
            return
        current_value = old.get(name, "")
        if not current_value or (value != MASK and value != mask_urls(current_value)):
            raise ValueError(
                f"{name} is masked, and the device has no such value to keep. "
                "Give the real value, or an sdb:// address."
            )
        self._diagnostics.warn(location, f"{name} is masked, so the device keeps its own value.")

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

    def _warn_of_unsent_fields(self, path: str, desired: Page, old: Page, new: Page) -> None:
        """Warn of an import's lines that are sent only along with another field, such as the time of day."""
        if not self._desired.is_import:
            return
        for name, value in desired.items():
            main_field = fields.sent_along_with(path, name)
            if main_field and main_field not in new and value != old.get(name):
                self._diagnostics.warn(
                    self._desired.pages[path][name].location,
                    f"{name} is not applied: it is sent only when {main_field} changes.",
                )

    def _rule_defaults(self, path: str, old: Page) -> Page:
        """Return the defaults of a rule's fields, so that it inherits nothing from the old rule."""
        new_rule = self._current.new_rule_values.get(path, {})
        defaults = {}
        for name in old:
            default = fields.rule_default(name)
            if default is None and name in self._current.leftover_rule_fields.get(path, ()):
                default = new_rule.get(name)
            if default is not None:
                defaults[name] = default
        return defaults

    def _dropped_rule_fields(self, path: str, old: Page, new: Page) -> list[str]:
        """Return the fields of a rule that are set now, and that ``new`` disables."""
        missing_in_new_rule = [
            name
            for name in self._current.leftover_rule_fields.get(path, ())
            if name in old and name not in self._current.new_rule_values[path]
        ]
        # Of the known fields, only the controllers can take another out of the form.
        may_disable_fields = any(
            name in fields.RULE_CONTROLLERS or fields.rule_default(name) is None for name in new
        )
        if missing_in_new_rule and not may_disable_fields:
            self._diagnostics.error(
                path,
                f"the rule has {', '.join(missing_in_new_rule)}, for which the device shows no default. "
                "Declare it, or delete the rule and run this again.",
            )
        return [
            name
            for name, value in old.items()
            if name not in new
            and value != fields.rule_default(name)
            and (name in missing_in_new_rule or fields.disabling_field(name, old | new) in new)
        ]

    def _differs(self, path: str, name: str, value: str, old: Page, current_path: str | None) -> bool:
        """Return whether the field must be written to give it ``value``."""
        if masking.is_masked(value) or fields.sent_along_with(path, name):
            return False
        current_value = old.get(name, "")
        if comparison.is_same_value(name, value, current_value):
            return False
        if current_path and comparison.is_unreadable(name, value, current_value):
            return not self._was_written(path, name, value, current_value)
        return True

    def _disabled_by(self, current_path: str | None, name: str, new: Page, old: Page) -> str | None:
        """
        Return the setting that disables the field, for a message, or None if the field can be set.

        The export outranks our own table: a field that it shows in use is not taken to be disabled.
        """
        controller = fields.disabling_field(name, old | new)
        if controller and (controller in new or name not in old):
            return f"{controller}={(old | new)[controller]}"
        # If any other field changes, it may be the one that enables this one.
        disabled = {new_name for new_name in new if (current_path, new_name) in self._current.disabled_values}
        return "another field" if name in disabled and len(disabled) == len(new) else None

    def _warn_of_unknown_fields(self, current_path: str | None, declared: dict[str, DeclaredValue]) -> None:
        """Warn of a field that the device does not list, if it looks like a typo for one that it does."""
        field_names = self._current.field_names.get(current_path or "", ())
        for name, declared_value in declared.items():
            if not field_names or name in field_names:
                continue
            hint = did_you_mean(name, field_names, cutoff=0.85)
            if hint:
                self._diagnostics.warn(declared_value.location, f"the device does not list this field.{hint}")

    def _fields_to_send(self, path: str, current_path: str | None, desired: Page, new: Page) -> Page:
        """Return ``new`` and the fields that the device needs along with it, in the order to send them."""
        to_send = new | {
            name: value for name, value in desired.items() if fields.sent_along_with(path, name) in new
        }
        old = self._current.pages.get(current_path or "", {})
        field_names = self._current.field_names.get(current_path or "", [])
        if syntax.parent(path) == fields.ACCOUNTS and fields.is_hash(new.get("password", "")):
            to_send["hash_format_password"] = "yes"  # an export may say no beside the hash
        elif "password" in new and "hash_format_password" in field_names:
            to_send.setdefault("hash_format_password", "no")  # or a stored yes would take ours for a hash
        if fields.is_rule(path):
            to_send = self._resets_for_reenabled_fields(path, old, new) | to_send
        same_line_patterns = fields.same_line_patterns(path)
        if any(fields.matches(name, same_line_patterns) for name in new):
            page = old | to_send
            to_send |= {
                name: value
                for name, value in old.items()
                if name not in to_send
                and fields.matches(name, same_line_patterns)
                and _is_enabled(name, page)
            }
        if to_send.get(fields.PRIMARY) == "no" and (not current_path or self._desired.has_primary_connection):
            # The device clears it when another connection takes over.
            del to_send[fields.PRIMARY]
        if not current_path:
            to_send = _naming_assignment(path) | to_send
        has_device_order = all(name in field_names for name in to_send)
        ordered = sorted(to_send, key=field_names.index if has_device_order else fields.send_order)
        # A rule's field is reset first, while the target or protocol that it belongs to still allows that.
        resettable = old.keys() - fields.RULE_CONTROLLERS if fields.is_rule(path) else ()
        resets = [
            name for name in ordered if name in resettable and to_send[name] == fields.rule_default(name)
        ]
        return {name: to_send[name] for name in resets + ordered}

    def _resets_for_reenabled_fields(self, path: str, old: Page, new: Page) -> Page:
        """Return defaults for the rule's fields that ``new`` enables, whose old values would come back."""
        new_rule = self._current.new_rule_values.get(path, {})
        resets = {}
        for name in self._current.field_names.get(path, ()):
            stored_value = self._current.disabled_values.get((path, name))
            default = None
            if name in self._current.leftover_rule_fields.get(path, ()):
                default = new_rule.get(name)
            elif fields.disabling_field(name, old) and not fields.disabling_field(name, old | new):
                default = fields.rule_default(name)
            if stored_value and default is not None and default != stored_value:
                resets[name] = default
        return resets

    def _plan_numbered_list(self, list_path: str, declared_paths: list[str]) -> None:
        """Edit existing items in place, and append new ones. The local authentication method stays last."""
        first_position = fields.first_position(list_path) or 0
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
            has_successor = fields.is_numbered(removal.path) and page != removal.left_page
            if self._current.exists(removal.path) and not has_successor:
                self._plan_deletes([removal.path], is_removal=True)
            return
        if not removal.match:
            if self._current.exists(removal.path):
                self._plan_deletes([removal.path])
            return
        sub_page = fields.naming_field(removal.path)[1]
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

    def _affects_access(self, edit: Edit) -> bool:
        """Return whether the edit could lock the proxy out."""
        section = syntax.section(edit.path)
        if section == fields.ACCOUNTS:
            return edit.path == self._own_account
        if section == fields.GROUPS:
            group_path = "/".join(edit.path.split("/")[:4])
            own_groups = self._current.pages.get(self._own_account, {}).get("user_group")
            # Only a remote server knows the groups of an account that is not local, so any group may be ours.
            may_be_member = own_groups is None or syntax.leaf(group_path) in own_groups.split(",")
            return self._current.exists(group_path) and may_be_member
        return any(fields.affects_access(syntax.leaf(section), name) for name in edit.new or [""])


def _edit_order(edit: Edit) -> tuple[int, int]:
    """
    Return a sort key: groups before their members, rules before a policy, and what may cut us off last.

    What has left pillar goes first where it can, since a renamed item may need its port or address.
    """
    section = syntax.section(edit.path)
    is_numbered = fields.is_numbered(edit.path)
    may_be_referred_to = syntax.parent(edit.path) == fields.GROUPS or fields.first_position(edit.path) == 0
    if edit.is_removal and not is_numbered and not may_be_referred_to:
        return -1, -edit.path.count("/")
    if edit.action == "delete":
        phase = {fields.GROUPS: 5, fields.CONNECTIONS: 8}.get(section, 4)
        position = syntax.leaf(edit.path)
        return phase, -int(position) if position.isdecimal() else 1  # last first, because a delete renumbers
    if section == fields.CONNECTIONS:
        return (0 if edit.action == "create" else 7), edit.changes_address
    if section == fields.SERVICES and edit.affects_access:
        return 6, 0
    if edit.path.endswith("/policy"):
        return (0 if "DROP" not in edit.new.values() else 3), 0
    return (1 if section == fields.GROUPS else 2), -1 if edit.restored and not is_numbered else 0


def _has_value(page: Page, name: str, declared: DeclaredValue) -> bool:
    current_value = page.get(name, "")
    return bool(
        comparison.is_same_value(name, comparison.spell_value(name, declared, current_value), current_value)
    )


def _is_enabled(name: str, page: Page) -> bool:
    if name.startswith("manage_devices_") and name != "manage_devices_permissions":
        return page.get("manage_devices_permissions") == "yes"
    return not fields.disabling_field(name, page)


def _naming_assignment(path: str) -> Page:
    """Return the item's name as a field and value. An import creates an item only if it is given that."""
    parts = path.split("/")
    for list_depth, sub_page in ((-2, ""), (-3, parts[-1])):
        naming_field, naming_page = fields.naming_field("/".join(parts[: list_depth + 1]))
        if naming_field and naming_page == sub_page:
            return {naming_field: parts[list_depth + 1]}
    return {}
