"""Makes sure that a firewall or NAT rule keeps nothing of the rule that had its position."""

from __future__ import annotations

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.nodegrid.settings.text import dependencies, fields
from saltext_estate.nodegrid.settings.text.export import Export, Page


def default_values(current: Export, path: str, old: Page) -> Page:
    """Return the defaults of a rule's fields, so that it inherits nothing from the old rule."""
    new_rule = current.new_rule_values.get(path, {})
    defaults = {}
    for name in old:
        default = fields.rule_default(name)
        if default is None and name in current.leftover_rule_fields.get(path, ()):
            default = new_rule.get(name)
        if default is not None:
            defaults[name] = default
    return defaults


def dropped_fields(current: Export, path: str, old: Page, new: Page, diagnostics: Diagnostics) -> list[str]:
    """Return the fields of a rule that are set now, and that ``new`` disables."""
    missing_in_new_rule = [
        name
        for name in current.leftover_rule_fields.get(path, ())
        if name in old and name not in current.new_rule_values[path]
    ]
    # Of the known fields, only the controllers can take another out of the form.
    may_disable_fields = any(
        name in fields.RULE_CONTROLLERS or fields.rule_default(name) is None for name in new
    )
    if missing_in_new_rule and not may_disable_fields:
        diagnostics.error(
            path,
            f"the rule has {', '.join(missing_in_new_rule)}, for which the device shows no default. "
            "Declare it, or delete the rule and run this again.",
        )
    return [
        name
        for name, value in old.items()
        if name not in new
        and value != fields.rule_default(name)
        and (name in missing_in_new_rule or dependencies.disabling_field(name, old | new) in new)
    ]


def resets_for_reenabled_fields(current: Export, path: str, old: Page, new: Page) -> Page:
    """Return defaults for the rule's fields that ``new`` enables, whose old values would come back."""
    new_rule = current.new_rule_values.get(path, {})
    resets = {}
    for name in current.field_names.get(path, ()):
        stored_value = current.disabled_values.get((path, name))
        default = None
        if name in current.leftover_rule_fields.get(path, ()):
            default = new_rule.get(name)
        elif dependencies.disabling_field(name, old) and not dependencies.disabling_field(name, old | new):
            default = fields.rule_default(name)
        if stored_value and default is not None and default != stored_value:
            resets[name] = default
    return resets
