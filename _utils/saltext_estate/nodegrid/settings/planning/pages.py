"""Compares one declared page with the device's, and finds its edit."""

from __future__ import annotations

from collections.abc import Callable

from saltext_estate.core.config.diagnostics import Diagnostics, did_you_mean
from saltext_estate.core.redaction import MASK, mask_urls
from saltext_estate.nodegrid.settings import comparison
from saltext_estate.nodegrid.settings.desired import DesiredSettings
from saltext_estate.nodegrid.settings.text import dependencies, fields, lists, masking, syntax
from saltext_estate.nodegrid.settings.text.export import Export, Page

from . import assignments, rules
from .edits import Action, Edit

# Takes a path, a field, the desired value and the exported one. Returns whether that value was last written.
WasWritten = Callable[[str, str, str, str], bool]


class PagePlanner:
    """
    Plans the pages of one plan, and reports to its ``diagnostics``.

    In its methods, ``path`` is a page's path as declared. ``current_path`` is where that page is on the
    device now, or None if it must be created. ``old`` is the page there, ``desired`` has the values that
    it should have, and ``new`` has those of them that differ.
    """

    def __init__(
        self, desired: DesiredSettings, current: Export, was_written: WasWritten, diagnostics: Diagnostics
    ) -> None:
        self._desired = desired
        self._current = current
        self._was_written = was_written
        self._diagnostics = diagnostics

    def plan(self, path: str, current_path: str | None, final_path: str | None = None) -> Edit | None:
        """Return a page's edit, if it needs one. ``final_path`` is where it will be, if edits move it."""
        declared = {
            name: declared_value
            for name, declared_value in self._desired.pages[path].items()
            if not lists.is_name_only_in_path(path, name, declared_value.value)
        }
        old = self._current.pages.get(current_path, {}) if current_path else {}
        desired: Page = {}
        for name, declared_value in declared.items():
            with self._diagnostics.catch_at(declared_value.location):
                sample = self._current.sample_value(current_path or path, name)
                if isinstance(declared_value.value, bool) and not sample:
                    self._check_not_misspelt(current_path or path, name)
                desired[name] = comparison.spell_value(name, declared_value, sample)
                self._check_applicable(path, name, desired[name], old, declared_value.location)
        if self._desired.is_fully_declared_rule(path):
            desired = rules.default_values(self._current, path, old) | desired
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
            and dependencies.disabling_field(name, old)
            and not dependencies.disabling_field(name, old | new)
        }
        restored = self._select_restored(path, current_path, old, new)
        self._remove_disabled_fields(path, current_path, old, new)
        self._warn_of_unsent_fields(path, desired, old, new)
        dropped = []
        if lists.is_rule(path):
            dropped = rules.dropped_fields(self._current, path, old, new, self._diagnostics)
        if current_path and not new:
            return None
        to_send = assignments.fields_to_send(self._desired, self._current, path, current_path, desired, new)
        if not to_send and lists.is_grant(path):
            location = next(iter(self._desired.pages[path].values())).location
            self._diagnostics.error(location, "a new grant needs a right, such as session: read-write.")
        # A restored field that is in use is sent first, and before any field that may disable it.
        to_send = {name: restored[name] for name in reversed(old) if name in restored} | to_send
        action: Action = "change" if current_path else "create"
        dropped = [name for name in dropped if name not in restored]
        return Edit(path, final_path or path, action, old, new, to_send, dropped, restored=restored)

    def _check_not_misspelt(self, path: str, name: str) -> None:
        """Refuse a typo for a field here, since the error about its boolean value would mislead."""
        field_names = self._current.field_names.get(path, ())
        hint = did_you_mean(name, field_names, cutoff=0.85)
        if hint and name not in field_names:
            raise ValueError(f"the device has no such field here.{hint}")

    def _select_restored(self, path: str, current_path: str | None, old: Page, new: Page) -> Page:
        """Return the earlier values in ``new`` that can be sent, and take out any that end up disabled."""
        restored = {}
        may_enable_fields = any(map(dependencies.may_enable_others, new))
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
            if lists.is_rule(path) and value not in ("", fields.rule_default(name)):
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
        if name == fields.RULE_NUMBER and lists.is_rule(path) and value != syntax.leaf(path):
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
        controller = dependencies.disabling_field(name, old | new)
        if controller and (controller in new or name not in old):
            return f"{controller}={(old | new)[controller]}"
        # If any other field changes, it may be the one that enables this one.
        disabled = {new_name for new_name in new if (current_path, new_name) in self._current.disabled_values}
        return "another field" if name in disabled and len(disabled) == len(new) else None
