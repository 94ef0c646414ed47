"""Compares what is declared with what the device holds. Pure: the dry run and the real run share it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from saltext_estate.core.config.diagnostics import Diagnostics, did_you_mean
from saltext_estate.core.redaction import MASK, mask_urls
from saltext_estate.nodegrid.backup.snapshot import is_masked
from saltext_estate.nodegrid.settings.text.export import Export, Page

from . import comparison
from .desired import DeclaredValue, DesiredSettings, MaskedItem, Removal
from .text import fields, masking, syntax

# Given a path, a field, the value wanted and the mask shown: is that what we last wrote there?
WasWritten = Callable[[str, str, str, str], bool]
Action = Literal["change", "create", "delete"]


@dataclass
class Edit:
    """What one page or item needs."""

    declared_path: str  # the path as declared
    path: str  # where that is on the device once earlier edits are done
    action: Action
    old: Page = field(repr=False)
    new: Page = field(default_factory=dict, repr=False)  # the fields that differ
    to_send: Page = field(default_factory=dict, repr=False)  # those and what must go along, in order
    dropped: list[str] = field(default_factory=list)  # a rule's fields that the change switches off
    affects_access: bool = False

    @property
    def identity(self) -> tuple[str, bool]:
        """The same in every plan for one declaration."""
        return self.declared_path, self.action == "delete"

    def is_same_change(self, other: Edit | None) -> bool:
        """Whether both take the same fields, or the same deleted item, from and to the same values."""
        return (
            other is not None
            and (self.action, self.new, self.dropped) == (other.action, other.new, other.dropped)
            and all(
                self.old.get(name) == other.old.get(name) for name in [*self.new, *self.dropped] or self.old
            )
        )

    @property
    def changes_address(self) -> bool:
        addressing = any(fields.matches(name, "ipv?_address ipv?_mode") for name in self.new)
        return addressing and syntax.parent(self.path) == fields.CONNECTIONS

    @property
    def has_unusual_value(self) -> bool:
        return any(map(syntax.is_unusual, self.new.values()))


@dataclass
class Plan:
    edits: list[Edit]
    findings: Diagnostics


def make_plan(
    desired: DesiredSettings, held: Export, user: str, written: WasWritten = lambda *_: True
) -> Plan:
    """By default, a secret that cannot be read is taken to be right."""
    return _Planner(desired, held, user, written).plan()


class _Planner:
    def __init__(self, desired: DesiredSettings, held: Export, user: str, written: WasWritten) -> None:
        self._desired, self._held, self._written = desired, held, written
        self._account = f"{fields.ACCOUNTS}/{user}"
        self._findings = Diagnostics()
        self._edits: list[Edit] = []

    def plan(self) -> Plan:
        positional: dict[str, list[str]] = {path: [] for path in self._desired.list_lengths}
        for path in self._desired.pages:
            if fields.first_position(syntax.parent(path)) is None:
                self._page(path, path if self._held.exists(path) else None)
            else:
                positional.setdefault(syntax.parent(path), []).append(path)
        for path, items in positional.items():
            self._positional(path, sorted(items, key=lambda item: int(syntax.leaf(item))))
        for removal in self._desired.removals:
            self._remove(removal)
        for item in self._desired.masked_items:
            self._check_masked_item(item)
        for edit in self._edits:
            edit.affects_access = self._bears_on_access(edit)
        return Plan(sorted(self._edits, key=self._turn), self._findings)

    def _page(self, name: str, source: str | None, target: str | None = None) -> None:
        """Plan the page declared as ``name``, which is now at ``source`` unless it is to be created."""
        declared = self._desired.pages[name]
        old = self._held.pages.get(source, {}) if source else {}
        wanted: Page = {}
        for key, value in declared.items():
            with self._findings.catch_at(value.location):
                wanted[key] = comparison.spell_value(key, value, self._held.sample_value(source or name, key))
                self._check_applicable(name, key, wanted[key], old, value.location)
        if self._desired.is_fully_declared_rule(name):
            wanted = self._defaults(name, old) | wanted
        new = {key: text for key, text in wanted.items() if self._differs(name, key, text, old, source)}
        # A field that is switched on again would get back the value that it had.
        new |= {
            key: ""
            for key, text in wanted.items()
            if not text
            and (source, key) in self._held.disabled_values
            and key in declared
            and fields.disabling_field(key, old)
            and not fields.disabling_field(key, old | new)
        }
        is_rule = fields.is_rule(name)
        for key in list(new):
            if reason := self._unavailable(source, key, new, old):
                text = new.pop(key)
                if key in declared and is_rule and text not in ("", fields.rule_default(key)):
                    self._findings.error(
                        declared[key].location,
                        f"{reason} switches this off, so the rule would match other traffic than declared.",
                    )
                elif key in declared and self._desired.is_import:
                    self._findings.error(
                        declared[key].location, f"{key} cannot be set, because {reason} switches it off."
                    )
                elif key in declared:
                    self._findings.warn(
                        declared[key].location, f"not applied, because {reason} switches it off."
                    )
        self._warn_of_unknown(source, {key: declared[key] for key in new if key in declared})
        self._warn_of_unsent(name, wanted, old, new)
        dropped = self._dropped(name, old, new) if is_rule else []
        if new or not source:
            send = self._to_send(name, source, wanted, new)
            action: Action = "change" if source else "create"
            self._edits.append(Edit(name, target or name, action, old, new, send, dropped))

    def _check_applicable(self, path: str, key: str, wanted: str, old: Page, where: str) -> None:
        """Refuse a value that cannot be sent, unless it stands for what the device has."""
        if key == fields.RULE_NUMBER and fields.is_rule(path) and wanted != syntax.leaf(path):
            raise ValueError(f"this rule is declared at position {syntax.leaf(path)}. Remove {key}.")
        if not is_masked(wanted):
            return
        current = old.get(key, "")
        if not current or (wanted != MASK and wanted != mask_urls(current)):
            raise ValueError(
                f"{key} is masked, and the device has no such value to keep. "
                "Give the real value, or an sdb:// address."
            )
        self._findings.warn(where, f"{key} is masked, so the device keeps its own value.")

    def _check_masked_item(self, item: MaskedItem) -> None:
        """Accept a line for a masked community only if the device has one that agrees with it."""
        pages = [page for path, page in self._held.pages.items() if masking.mask_path(path) == item.path]
        for key, value in item.values.items():
            if value.value != MASK:
                pages = [
                    page
                    for page in pages
                    if comparison.is_same_value(key, str(value.value), page.get(key, ""))
                ]
        if not pages:
            self._findings.error(
                item.location,
                "its SNMP community is masked, and the device has none with this source and value. "
                "Give the real community.",
            )
        elif "community" in item.values:
            self._findings.warn(item.location, "the SNMP community is masked, so the device keeps its own.")

    def _warn_of_unsent(self, path: str, wanted: Page, old: Page, new: Page) -> None:
        """Name an import's lines that are sent only along with another field, such as the time of day."""
        if not self._desired.is_import:
            return
        for key, text in wanted.items():
            other = fields.sent_along_with(path, key)
            if other and other not in new and text != old.get(key):
                where = self._desired.pages[path][key].location
                self._findings.warn(where, f"{key} is not applied: it is sent only when {other} changes.")

    def _defaults(self, rule: str, old: Page) -> Page:
        """Return the defaults of a rule's fields, so that it inherits nothing from the old rule."""
        new_rule = self._held.new_rule_values.get(rule, {})
        defaults = {}
        for key in old:
            default = fields.rule_default(key)
            if default is None and key in self._held.leftover_rule_fields.get(rule, ()):
                default = new_rule.get(key)
            if default is not None:
                defaults[key] = default
        return defaults

    def _dropped(self, rule: str, old: Page, new: Page) -> list[str]:
        """List the fields of a rule that are set now, and that ``new`` switches off."""
        missing = [
            key
            for key in self._held.leftover_rule_fields.get(rule, ())
            if key in old and key not in self._held.new_rule_values[rule]
        ]
        # Of the known fields, only the controllers can take another out of the form.
        switched = [key for key in new if key in fields.RULE_CONTROLLERS or fields.rule_default(key) is None]
        if missing and not switched:
            self._findings.error(
                rule,
                f"the rule has {', '.join(missing)}, for which the device shows no default. "
                "Declare it, or delete the rule and run this again.",
            )
        return [
            key
            for key, text in old.items()
            if key not in new
            and text != fields.rule_default(key)
            and (key in missing or fields.disabling_field(key, old | new) in new)
        ]

    def _differs(self, name: str, key: str, wanted: str, old: Page, source: str | None) -> bool:
        if is_masked(wanted) or fields.sent_along_with(name, key):
            return False
        held = old.get(key, "")
        if comparison.is_same_value(key, wanted, held):
            return False
        return not (
            source and comparison.is_unreadable(key, wanted, held) and self._written(name, key, wanted, held)
        )

    def _unavailable(self, source: str | None, key: str, new: Page, old: Page) -> str | None:
        """The device would refuse such a field. What it reports counts for more than what we know."""
        controller = fields.disabling_field(key, old | new)
        if controller and (controller in new or key not in old):
            return f"{controller}={(old | new)[controller]}"
        off = {other for other in new if (source, other) in self._held.disabled_values}
        return "another field" if key in off and len(off) == len(new) else None

    def _warn_of_unknown(self, source: str | None, declared: dict[str, DeclaredValue]) -> None:
        listed = self._held.field_names.get(source or "", ())
        for key, value in declared.items():
            if listed and key not in listed and (hint := did_you_mean(key, listed, cutoff=0.85)):
                self._findings.warn(value.location, f"the device does not list this field.{hint}")

    def _to_send(self, name: str, source: str | None, wanted: Page, new: Page) -> Page:
        send = new | {key: text for key, text in wanted.items() if fields.sent_along_with(name, key) in new}
        old, listed = self._held.pages.get(source or "", {}), self._held.field_names.get(source or "", [])
        if syntax.parent(name) == fields.ACCOUNTS and fields.is_hash(new.get("password", "")):
            send["hash_format_password"] = "yes"  # an export may say no beside the hash
        elif "password" in new and "hash_format_password" in listed:
            send.setdefault("hash_format_password", "no")  # or a stored yes would take ours for a hash
        if fields.is_rule(name):
            send = self._dormant(name, old, new) | send
        group = fields.same_line_patterns(name)
        if any(fields.matches(key, group) for key in new):
            page = old | send
            send |= {
                key: text
                for key, text in old.items()
                if key not in send and fields.matches(key, group) and self._stays_available(key, page)
            }
        if send.get("set_as_primary_connection") == "no" and (not source or self._primary_moves()):
            del send["set_as_primary_connection"]  # the device clears it when another connection takes over
        if not source:
            send = _key_of(name) | send
        ordered = sorted(send, key=listed.index if all(key in listed for key in send) else fields.send_order)
        # A rule's field is reset first, while the target or protocol that it belongs to still allows that.
        resettable = old.keys() - fields.RULE_CONTROLLERS if fields.is_rule(name) else ()
        ended = [key for key in ordered if key in resettable and send[key] == fields.rule_default(key)]
        return {key: send[key] for key in ended + ordered}

    def _dormant(self, rule: str, old: Page, new: Page) -> Page:
        """Blanks for the conditions that a rule kept while they were switched off, and would now get back."""
        new_rule = self._held.new_rule_values.get(rule, {})
        blanks = {}
        for key in self._held.field_names.get(rule, ()):
            stored = self._held.disabled_values.get((rule, key))
            blank = None
            if key in self._held.leftover_rule_fields.get(rule, ()):
                blank = new_rule.get(key)
            elif fields.disabling_field(key, old) and not fields.disabling_field(key, old | new):
                blank = fields.rule_default(key)
            if stored and blank is not None and blank != stored:
                blanks[key] = blank
        return blanks

    def _stays_available(self, key: str, page: Page) -> bool:
        if key.startswith("manage_devices_") and key != "manage_devices_permissions":
            return page.get("manage_devices_permissions") == "yes"
        return not fields.disabling_field(key, page)

    def _primary_moves(self) -> bool:
        flags = [page.get("set_as_primary_connection") for page in self._desired.pages.values()]
        return any(flag and flag.value == "yes" for flag in flags)

    def _positional(self, path: str, declared: list[str]) -> None:
        """Edit in place and append. The local auth method stays last, wherever that comes to be."""
        first = fields.first_position(path) or 0
        items = [item for item in self._held.item_paths(path) if syntax.leaf(item).isdecimal()]
        local = next((item for item in items if self._held.pages[item].get("method") == "local"), None)
        items = [item for item in items if item != local]
        end, ours, local_name = first + len(items), 0, None
        for name in declared:
            position, method = int(syntax.leaf(name)), self._desired.pages[name].get("method")
            if local and (method.value == "local" if method else position == end):
                local_name = name
                continue
            ours += 1
            if position == end and not local_name:
                end += 1
                self._page(name, None)
            elif name in items and not local_name:
                self._page(name, name)
            else:
                where = next(iter(self._desired.pages[name].values())).location
                gap = f"positions run from {first} with no gap, so the next is {end}."
                self._findings.error(where, "the local method must come last." if local_name else gap)
        if local_name:
            self._page(local_name, local, f"{path}/{end}")
        if path in self._desired.pruned_lists:
            self._delete(items[ours:])
        elif path in self._desired.list_lengths and items[ours:]:
            self._findings.warn(
                path, f"{len(items[ours:])} more on the device, kept unless you prune the list."
            )

    def _remove(self, removal: Removal) -> None:
        if not removal.match:
            if self._held.exists(removal.path):
                self._delete([removal.path])
            return
        page_name = fields.naming_field(removal.path)[1]
        doomed = []
        for item in self._held.item_paths(removal.path):
            page = self._held.pages.get(item) or self._held.pages.get(f"{item}/{page_name}", {})
            with self._findings.catch_at(removal.location):
                if all(
                    comparison.is_same_value(
                        key, comparison.spell_value(key, value, page.get(key, "")), page.get(key, "")
                    )
                    for key, value in removal.match.items()
                ):
                    doomed.append(item)
        if self._account in doomed:
            self._findings.error(removal.location, "this matches the account that the proxy logs in with.")
        self._delete(doomed)

    def _delete(self, paths: list[str]) -> None:
        planned = {edit.path for edit in self._edits if edit.action == "delete"} if paths else set()
        for path in paths:
            if path not in planned:
                self._edits.append(Edit(path, path, "delete", self._held.pages.get(path, {})))

    def _bears_on_access(self, edit: Edit) -> bool:
        section = syntax.section(edit.path)
        if section == fields.ACCOUNTS:
            return edit.path == self._account
        if section == fields.GROUPS:
            # Only a remote server knows the groups of an account that is not local.
            group = "/".join(edit.path.split("/")[:4])
            own = self._held.pages.get(self._account, {}).get("user_group")
            return self._held.exists(group) and (own is None or syntax.leaf(group) in own.split(","))
        return any(fields.affects_access(syntax.leaf(section), key) for key in edit.new or [""])

    def _turn(self, edit: Edit) -> tuple[int, int]:
        """Groups before their members, rules before a policy, and what may cut us off at the very end."""
        section, position = syntax.section(edit.path), syntax.leaf(edit.path)
        if edit.action == "delete":  # from the end, because a delete renumbers
            late = {fields.GROUPS: 5, fields.CONNECTIONS: 8}.get(section, 4)
            return late, -int(position) if position.isdecimal() else 1
        if section == fields.CONNECTIONS:
            return (0 if edit.action == "create" else 7), edit.changes_address
        if section == fields.SERVICES and edit.affects_access:
            return 6, 0
        if edit.path.endswith("/policy"):
            return (0 if "DROP" not in edit.new.values() else 3), 0
        return (1 if section == fields.GROUPS else 2), 0


def _key_of(path: str) -> Page:
    """An import creates an item only if its name is repeated as a field."""
    parts = path.split("/")
    for depth, page in ((-2, ""), (-3, parts[-1])):
        key, key_page = fields.naming_field("/".join(parts[: depth + 1]))
        if key and key_page == page:
            return {key: parts[depth + 1]}
    return {}
