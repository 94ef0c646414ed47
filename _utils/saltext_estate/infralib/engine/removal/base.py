"""Defines and describes a removal, and finds the remaining steps that still refer to what it would remove."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from saltext_estate.core.plan.changes import Action, Change, describe_change
from saltext_estate.core.plan.recorder import Write
from saltext_estate.infralib import layout
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.backend.account_record import STEP
from saltext_estate.infralib.config import templates
from saltext_estate.infralib.templating import tags


class Removal(NamedTuple):
    """Changes to one step that are approved and made together."""

    changes: list[Change]
    write: Write = lambda: None
    obstacle: str = ""  # why they cannot be made, and what the operator can do about it

    @property
    def needs_approval(self) -> bool:
        """Whether it deletes something."""
        return any(change.is_destructive for change in self.changes)


def describe_deletion(
    account: Account, name: str, labels: Iterable[str] = (), identities: Iterable[object] = ()
) -> Change:
    """
    Return the deletion of a step or an object. ``labels`` name the resources that go with it.

    Its address and each identity have a fingerprint, so a plan covers fewer resources, and never others.
    """
    describe = partial(account.new_recorder(dry_run=True).describe, Action.DELETE, STEP, name)
    masked_labels = [account.redactor.mask_known_secrets(label) for label in labels]
    attributes = dict.fromkeys(masked_labels or [""], describe_change("present", "destroyed"))
    fingerprints = {
        f"{label} {index}": fingerprint
        for index, identity in enumerate([None, *identities])
        for label, fingerprint in describe({}, identity=identity).fingerprints.items()
    }
    return dataclasses.replace(describe(attributes, path=name.split("/", 1)), fingerprints=fingerprints)


def _iter_remaining_texts(account: Account) -> Iterator[templates.TemplateText]:
    definition = account.definition
    for step in definition.config.steps:
        yield from templates.build_template(definition.config, step, definition.files).iter_texts()


def describe_reference(
    account: Account, step_name: str, module_names: Collection[str], state_key: str | None = None
) -> str:
    """
    Return where the config still names one of these modules, or their Terraform state. Empty if nowhere.

    A tag that needs such a module is an error in the config. So this finds optional tags and parameters.
    """
    modules = [(step_name, name) for name in module_names]
    parameter_prefixes = tuple(
        layout.parameter_name(f"{account.prefix}-{step_name}-{name}", "") for name in module_names
    )

    def names_module(reference: tags.Reference) -> bool:
        if reference.kind == "output-custom":
            return reference.parts[0].startswith(parameter_prefixes)
        return reference.kind in ("output", "optout") and reference.parts[:2] in modules

    for where, _, text in _iter_remaining_texts(account):
        references = [reference for tag in tags.find_tags(text) for reference in tag.alternatives]
        if any(map(names_module, references)) or (state_key and state_key in text):
            return f"The config still refers to it, in {where}. Remove that first."
    return ""
