"""
Records what pillar drives on a device: the items that the pack creates, and the values that it replaces.

There is an entry for each declared page, and for the item that the page belongs to. A rule or an
authentication server is recorded under its position.
"""

from __future__ import annotations

from collections.abc import Collection

from saltext_estate.core.plan.ownership import Key, Leftover, Origin
from saltext_estate.core.redaction import MASK, Redactor
from saltext_estate.nodegrid.addresses import LICENSE, SETTING
from saltext_estate.nodegrid.pillar import Declaration
from saltext_estate.nodegrid.settings.planning.edits import Edit, Locations, Plan
from saltext_estate.nodegrid.settings.text import fields, lists, masking, syntax
from saltext_estate.nodegrid.settings.text.export import Export, Page, unescape

from .record_file import DeviceRecord

LOCAL_METHOD = f"{fields.AUTH_SERVERS}/local"  # its name on record, since its position changes

# Together these say who may log in, and which groups are in use.
_LOGIN_SECTIONS = (fields.ACCOUNTS, fields.GROUPS, syntax.section(fields.AUTH_SERVERS))


def rule_content(page: Page) -> Page:
    """Return what identifies a rule or server wherever it is, even after firmware has added a field."""
    return {
        name: value
        for name, value in masking.mask_page(page).items()
        if name != fields.RULE_NUMBER and value != fields.rule_default(name)
    }


class Tracker:
    """Compares one device's pillar with its record, and keeps the record up to date."""

    def __init__(self, record: DeviceRecord, declaration: Declaration) -> None:
        self.record = record
        self._licenses = declaration.licenses
        self.desired = declaration.desired  # to be replaced once its ports have been placed
        self._redactor = Redactor(self.desired.secrets)

    def find_leftovers(self, current: Export, locations: Locations) -> list[Leftover]:
        """Return what has left pillar. ``locations`` says where the declared pages are in ``current``."""
        declared: dict[Key, Collection[str]] = {}
        for path in [*self.desired.pages, *self.desired.list_lengths]:
            for item in lists.enclosing_items(syntax.parent(path) if lists.is_numbered(path) else path):
                declared[SETTING, self.record.name_of(item)] = ()
        if self.desired.has_primary_connection:  # it is why the earlier primary one no longer is
            for key, entry in self.record.entries.items():
                if _is_primary(entry.earlier) and (key in declared or entry.origin != "created"):
                    declared[key] = [fields.PRIMARY]
        for path, page in self.desired.pages.items():
            key = (SETTING, self._name_of(path, current, locations))
            declared[key] = [*declared.get(key, ()), *page]
            if key in self.record.entries and self.desired.is_fully_declared_rule(path):
                entry = self.record.entries[key]
                declared[key] = [*entry.earlier, *entry.secrets]
        declared |= {(LICENSE, self.record.name_of_license(key)): () for key in self._licenses}
        return self.record.leftovers(declared, [SETTING, LICENSE])

    def sections_to_read(self) -> list[str]:
        """Return the sections that the removals need, which are none unless something has left pillar."""
        leftovers = self.find_leftovers(Export(), {})
        sections = [
            syntax.section(leftover.name)
            for leftover in leftovers
            if leftover.kind == SETTING and leftover.name != LOCAL_METHOD
        ]
        if set(sections) & set(_LOGIN_SECTIONS):
            sections += _LOGIN_SECTIONS
        if (SETTING, LOCAL_METHOD) in self.record.entries:
            sections.append(syntax.section(LOCAL_METHOD))
        return sections

    def _name_of(self, path: str, current: Export, locations: Locations) -> str:
        is_local_method = current.pages.get(locations.get(path) or "", {}).get("method") == "local"
        return LOCAL_METHOD if is_local_method and lists.is_numbered(path) else self.record.name_of(path)

    def track_state(self, current: Export, plan: Plan, written: Collection[Edit]) -> None:
        """
        Record what is on the device of everything that pillar declares, and save that.

        ``written`` has the edits of this run that the device has confirmed.
        """
        if not self.record.is_saved:
            return
        self._confirm_creations(current, plan, written)
        new_by_path = {edit.declared_path: edit.new for edit in plan.edits if edit.action != "delete"}
        for path in self.desired.pages:
            location = plan.locations.get(path)
            if location:
                name = self._name_of(path, current, plan.locations)
                self._track_page(path, name, current.pages.get(location, {}), new_by_path.get(path, {}))
            else:
                for item in self._missing_items(path, current):
                    self.record.drop(SETTING, self.record.name_of(item))
        for license_key in self._licenses:
            self.record.track(LICENSE, self.record.name_of_license(license_key), "found")
        self.record.save()

    def _confirm_creations(self, current: Export, plan: Plan, written: Collection[Edit]) -> None:
        """
        Claim each item that the pack set out to create, if this run wrote it or it is exactly as declared.

        Any other is someone else's: the write may have been rolled back, or lost to another writer.
        """
        paths_by_name: dict[str, set[str]] = {}
        for path in self.desired.pages:
            for item in {*lists.enclosing_items(path), path}:
                paths_by_name.setdefault(self._name_of(item, current, plan.locations), set()).add(path)
        written_paths = {edit.declared_path for edit in written if edit.action == "create"}
        differing_paths = {edit.declared_path for edit in plan.edits if edit.action != "delete"}
        for name, paths in paths_by_name.items():
            entry = self.record.entries.get((SETTING, name))
            if not entry or not entry.details.get("is_unconfirmed"):
                continue
            if paths & written_paths or not paths & differing_paths:
                self.record.track(SETTING, name, "created", is_unconfirmed=False)
            else:
                self.record.drop(SETTING, name)

    def _track_page(self, path: str, name: str, page: Page, new: Page) -> None:
        """
        Record a page that exists. ``new`` has the fields that differ from pillar.

        A value that is already as declared is kept as a digest, since it would take a further export to learn
        whether the device treats it as a secret. A known secret gets none, as the key is in the same file.
        """
        origin: Origin = "fields"
        for item in lists.enclosing_items(path)[-1:]:
            if name == LOCAL_METHOD or lists.is_factory_item(item):
                continue
            if item == path:
                origin = "found"
            else:
                self.record.track(SETTING, self.record.name_of(item), "found")
        self.record.track(SETTING, name, origin)
        self._track_secret_fields(path, name)
        entry = self.record.entries[SETTING, name]
        settled_fields = {*entry.earlier, *entry.secrets, *entry.details["masked"]}
        digests = entry.details.get("unchanged", {})
        entry.details["unchanged"] = {
            field: digests.get(field) or self.record.digest([path, field, page.get(field, "")])
            for field in self._fields_of(path)
            if field not in settled_fields and (field in digests or field not in new)
        }
        if lists.is_numbered(path) and not (new and entry.details.get("content")):
            entry.details["content"] = self.record.digest(rule_content(page))

    def _fields_of(self, path: str) -> list[str]:
        """Return a page's declared fields, without the one that names it and those that keep no value."""
        return [
            field
            for field, declared in self.desired.pages[path].items()
            if not fields.sent_along_with(path, field)
            and field not in lists.naming_values(path)
            and (
                lists.is_port(path)
                or not (lists.is_naming_field(field) and declared.value in path.split("/"))
            )
        ]

    def _track_secret_fields(self, path: str, name: str) -> None:
        """Remember which fields have held a secret, since pillar will not say so once they have left it."""
        details = self.record.entries[SETTING, name].details
        secret_fields = [field for field, declared in self.desired.pages[path].items() if declared.is_secret]
        details["masked"] = sorted({*details.get("masked", ()), *secret_fields})

    def _missing_items(self, path: str, current: Export) -> list[str]:
        """Return the items that come into being when the page at ``path`` is created."""
        if lists.is_numbered(path):  # a new server takes the position of the local method
            return [path]
        items = [item for item in lists.enclosing_items(path) if not current.exists(item)]
        # It is in a list that is not known. Without its empty fields, an export could also lack a plain page.
        return items or ([path] if current.has_empty_fields else [])

    def track_edits(self, current: Export, masked_export: Export, plan: Plan) -> None:
        """Record what the plan will create and replace, and save that. Call it just before the write."""
        locations = plan.locations
        for edit in plan.edits:
            path = edit.declared_path
            if edit.action == "delete" or path not in self.desired.pages:
                continue
            new_items = self._missing_items(path, current) if edit.action == "create" else []
            for item in new_items:
                self.record.track(SETTING, self.record.name_of(item), "found", is_unconfirmed=True)
            name = self._name_of(path, current, locations)
            self.record.track(SETTING, name, "fields")
            self._track_secret_fields(path, name)
            if new_items:
                self.record.track(SETTING, name, "fields", secrets=self._fields_of(path))
            else:
                self._track_replaced_values(edit, name, locations.get(path) or path, current, masked_export)
            if _is_primary(edit.new) and not _is_primary(edit.restored):
                self._track_displaced_primary(current)
        self.record.save()

    def _track_replaced_values(
        self, edit: Edit, name: str, location: str, current: Export, masked_export: Export
    ) -> None:
        path = edit.declared_path
        entry = self.record.entries[SETTING, name]
        field_names = [field for field in self._fields_of(path) if field in edit.new]
        if self.desired.is_fully_declared_rule(path):
            field_names = [] if entry.origin == "created" else [*edit.to_send, *edit.dropped]
        for field in field_names:
            if field in (*entry.earlier, *entry.secrets):
                continue
            candidates = [unescape(field, current.stored_value(location, field))]
            first_digest = entry.details.get("unchanged", {}).get(field)
            if first_digest:  # what the field holds now may be drift
                candidates = [
                    value
                    for value in (*candidates, edit.new.get(field))
                    if value is not None and self.record.has_digest([path, field, value], first_digest)
                ]
            is_secret = (
                field in entry.details["masked"] or masked_export.stored_value(location, field) == MASK
            )
            if candidates and not is_secret and self._may_store(field, candidates[0]):
                self.record.track(SETTING, name, "fields", {field: candidates[0]})
            else:
                self.record.track(SETTING, name, "fields", secrets=[field])

    def _may_store(self, field: str, value: str) -> bool:
        """Return whether a value is no secret, and could be typed again."""
        try:
            syntax.format_assignment(syntax.parse_field_name(field), value)
        except ValueError:
            return False
        is_masked = masking.is_masked(value) or masking.mask_value(field, value) != value
        return not is_masked and not self._redactor.contains_secret(value)

    def _track_displaced_primary(self, current: Export) -> None:
        """Record which connection is the primary one. The device clears that when another takes over."""
        for path in current.item_paths(fields.CONNECTIONS):
            if _is_primary(current.pages.get(path, {})) and syntax.is_path_part(syntax.leaf(path)):
                self.record.track(SETTING, path, "fields", {fields.PRIMARY: "yes"})


def _is_primary(page: Page) -> bool:
    return page.get(fields.PRIMARY) == "yes"
