"""Finds the declared fields that a page lacks, and the values that are not among a field's choices."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from saltext_estate.nodegrid.errors import DeviceError
from saltext_estate.nodegrid.settings.desired import DeclaredValue, DesiredSettings
from saltext_estate.nodegrid.settings.planning.edits import Edit
from saltext_estate.nodegrid.settings.text import choices, dependencies, fields, lists, syntax
from saltext_estate.nodegrid.settings.text.export import Export, Page
from saltext_estate.nodegrid.transport import queries
from saltext_estate.nodegrid.transport.session import Session

_NEAR_MISS = 0.85  # how like a known field an unknown one must be to count as a typo for it

Kind = tuple[str, tuple[str, ...]]  # a path without its items' names, and the values that decide its fields


class ValueChecker:
    """
    Compares what edits would send with a sample page: their own, or that of another item of the same kind.

    Each method yields a location, a message, and whether the device is certain to refuse the value.
    """

    def __init__(self, session: Session, desired: DesiredSettings, current: Export) -> None:
        self._session = session
        self._desired = desired
        self._current = current
        self._choices_by_kind: dict[Kind, dict[str, Sequence[str]]] = {}

    def check(self, edits: Iterable[Edit]) -> Iterator[tuple[str, str, bool]]:
        """Check each declared field that ``edits`` would change."""
        for edit in edits:
            if edit.action == "delete" or edit.is_rename:
                continue
            kind = self._kind_of(edit.path, edit.declared_path)
            is_own_sample = edit.action == "change" and kind == self._kind_of(edit.path)
            sample_path = edit.path if is_own_sample else self._samples.get(kind)
            for name, declared in self._desired.pages[edit.declared_path].items():
                if name not in edit.new:
                    continue
                if not sample_path or name not in self._current.field_names.get(sample_path, ()):
                    yield from self._check_unlisted_field(edit, name, declared, sample_path)
                elif self._may_have_choices(name, edit.new[name], declared):
                    listed = self._read_choices(kind, sample_path).get(name)
                    if listed and not choices.is_among(edit.new[name], listed):
                        advice = choices.describe(edit.new[name], listed)
                        yield declared.location, f"the device does not offer this value. {advice}", True

    def _kind_of(self, path: str, declared_path: str = "") -> Kind:
        """Return the kind of a page as it is or, with ``declared_path``, as it will be."""
        page: Page = {}
        items = lists.enclosing_items(path)
        naming_page = lists.naming_page(syntax.parent(items[0])) if items else ""
        if naming_page:  # a managed device's type decides the fields of its other pages too
            naming_path = f"{items[0]}/{naming_page}"
            page = self._page_after(naming_path, naming_path if declared_path else "")
        page |= self._page_after(path, declared_path)
        return lists.without_item_names(path), tuple(page.get(name, "") for name in fields.KIND_FIELDS)

    def _page_after(self, path: str, declared_path: str) -> Page:
        declared = self._desired.pages.get(declared_path, {})
        return self._current.pages.get(path, {}) | {name: str(declared[name].value) for name in declared}

    @cached_property
    def _samples(self) -> dict[Kind, str]:
        """The path of one existing page of each kind."""
        return {self._kind_of(path): path for path in self._current.pages}

    def _check_unlisted_field(
        self, edit: Edit, name: str, declared: DeclaredValue, sample_path: str | None
    ) -> Iterator[tuple[str, str, bool]]:
        """Report a field that the sample lacks. Where that proves nothing, report only a likely typo."""
        if name in lists.naming_values(edit.path):
            return
        shape = lists.without_item_names(edit.path)
        like_paths = [path for (other_shape, _), path in self._samples.items() if other_shape == shape]
        sample_paths = [sample_path] if sample_path else like_paths
        known_names = [field for path in sample_paths for field in self._current.field_names.get(path, ())]
        # An export may leave out a secret, a field that keeps no value, and one that is disabled.
        may_be_left_out = (
            fields.is_secret(name)
            or fields.sent_along_with(edit.path, name)
            or dependencies.disabling_field(name, self._current.pages.get(sample_path or "", {}))
        )
        if sample_path and known_names and self._current.has_empty_fields and not may_be_left_out:
            yield (
                declared.location,
                f"the device has no such field here.{choices.suggest(name, known_names)}",
                True,
            )
        elif name not in known_names and choices.suggest(name, known_names, _NEAR_MISS):
            hint = choices.suggest(name, known_names)
            yield declared.location, f"the device does not list this field.{hint}", False

    def _may_have_choices(self, name: str, value: str, declared: DeclaredValue) -> bool:
        """Return False for free text, and for the name of an item that this run may add to the choices."""
        if declared.is_secret or not value or fields.is_switch(name) or fields.is_free_text(name):
            return False
        return self._declared_names.isdisjoint([value, *value.replace(",", " ").split()])

    @cached_property
    def _declared_names(self) -> set[str]:
        items = [item for path in self._desired.pages for item in lists.enclosing_items(path)]
        names = {syntax.leaf(item) for item in items if not lists.is_numbered(item)}
        return names | {str(page["name"].value) for page in self._desired.pages.values() if "name" in page}

    def _read_choices(self, kind: Kind, sample_path: str) -> dict[str, Sequence[str]]:
        """Ask the device for the choices on a page, once for each kind. Firmware may list none."""
        if kind not in self._choices_by_kind:
            device_path = self._current.device_path(sample_path)
            try:
                arguments = f"{syntax.format_path(device_path)} --with-options --not-enabled"
                text = queries.read_export_text(self._session, arguments)
            except (DeviceError, ValueError):
                text = ""
            self._choices_by_kind[kind] = choices.parse_listed(text, device_path)
        return self._choices_by_kind[kind]
