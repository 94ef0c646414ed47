"""
Folds what several scopes have in common into one block.

Each resource change is in exactly one block, so a block stands for its resources times its scopes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from saltext_estate.core.plan.changes import Action

from .values import SYMBOLS, Value, format_message, format_name, format_value

ResourceChange = Mapping[str, Any]  # an entry of a row's ``resource_changes``
_AttributesByScope = dict[str, Mapping[str, Mapping[str, Any]]]
_ItemT = TypeVar("_ItemT")

FEW_SCOPES = 8  # so many names fit on a line or two

# Values of a whole thing that say no more than its heading does.
_REPEATS_OF_ACTION: dict[Action, list[tuple[Any, Any]]] = {
    Action.CREATE: [(None, "created")],
    Action.REPLACE: [("present", "replaced")],
    Action.DELETE: [("present", "destroyed"), ("present", None)],
}
# Scopes that change different attributes of a resource get blocks of their own, up to this many.
_MAX_ATTRIBUTE_SETS = 3
_ACTION_ORDER = list(SYMBOLS)


class Variant(NamedTuple):
    """What happens to an attribute in some scopes of a block. ``is_rest`` if they are all that are left."""

    value: Value
    scopes: list[str]
    is_rest: bool = False

    @property
    def label(self) -> str:
        """The scopes' names or, if there are many, their number."""
        if len(self.scopes) <= FEW_SCOPES:
            return ", ".join(self.scopes)
        return f"{'the other' if self.is_rest else 'these'} {len(self.scopes)}"


class Attribute(NamedTuple):
    """One attribute of a resource. It has ``value`` if all scopes agree, and otherwise ``variants``."""

    name: str  # empty for the thing as a whole
    value: Value | None
    variants: Sequence[Variant] = ()


class Resource(NamedTuple):
    """One resource change, which each scope of its block has."""

    action: Action
    label: str  # the kind and the name
    importing: bool
    disruptive: bool
    left_pillar: bool
    needs_consent: bool
    attributes: list[Attribute]


class Block(NamedTuple):
    """The resource changes, or the messages, that some scopes or hosts of one system share."""

    system: str
    scopes: list[str]
    resources: Sequence[Resource] = ()
    messages: Sequence[str] = ()

    @property
    def only_updates(self) -> bool:
        """Whether it creates and destroys nothing."""
        return all(resource.action is Action.UPDATE for resource in self.resources)


class _ResourceKey(NamedTuple):
    """What changes must have in common to be folded."""

    system: str
    kind: str
    name: str | None  # None if it is named after its scope, as a VM is
    action: Action
    importing: bool
    disruptive: bool
    left_pillar: bool
    needs_consent: bool
    occurrence: int  # two rows, or two passes of an apply, can have the same address


def _fold_attribute(name: str, diffs: Mapping[str, Mapping[str, Any]], scope_count: int) -> Attribute:
    """Return an attribute, given its old and new value in each scope that changes it."""
    scopes_by_diff: dict[str, list[str]] = {}
    for scope, diff in diffs.items():
        scopes_by_diff.setdefault(repr((diff["old"], diff["new"])), []).append(scope)
    variants = [
        Variant(format_value(diffs[scopes[0]]["old"], diffs[scopes[0]]["new"]), scopes)
        for scopes in sorted(scopes_by_diff.values(), key=len)  # exceptions first
    ]
    if len(diffs) == scope_count:
        if len(variants) == 1:
            return Attribute(format_name(name), variants[0].value)
        variants[-1] = variants[-1]._replace(is_rest=True)
    return Attribute(format_name(name), None, variants)


def _fold_resource(key: _ResourceKey, attributes_by_scope: _AttributesByScope) -> Resource:
    diffs_by_name: dict[str, dict[str, Mapping[str, Any]]] = {}
    for scope, attributes in attributes_by_scope.items():
        for name, diff in attributes.items():
            if name or (diff["old"], diff["new"]) not in _REPEATS_OF_ACTION.get(key.action, ()):
                diffs_by_name.setdefault(name, {})[scope] = diff
    scope_count = len(attributes_by_scope)
    only_scope = next(iter(attributes_by_scope)) if scope_count == 1 else ""
    parts = (format_name(key.kind), only_scope if key.name is None else format_name(key.name))
    return Resource(
        key.action,
        " ".join(filter(None, parts)) or "the scope",
        key.importing,
        key.disruptive,
        key.left_pillar,
        key.needs_consent,
        [_fold_attribute(name, diffs, scope_count) for name, diffs in diffs_by_name.items()],
    )


def _split_by_attribute_names(attributes_by_scope: _AttributesByScope) -> list[_AttributesByScope]:
    parts: dict[frozenset[str], _AttributesByScope] = {}
    for scope, attributes in attributes_by_scope.items():
        parts.setdefault(frozenset(attributes), {})[scope] = attributes
    return list(parts.values()) if len(parts) <= _MAX_ATTRIBUTE_SETS else [attributes_by_scope]


def _group_by_scopes(
    items: Iterable[tuple[str, Iterable[str], _ItemT]],
) -> Iterator[tuple[str, list[str], list[_ItemT]]]:
    """Take a system, scopes and an item. Yield each system and scopes once, with all their items."""
    groups: dict[str, dict[frozenset[str], tuple[list[str], list[_ItemT]]]] = {}
    for system, scopes, item in items:
        names = list(scopes)
        groups.setdefault(system, {}).setdefault(frozenset(names), (names, []))[1].append(item)
    for system, groups_of_system in groups.items():
        for names, group_items in groups_of_system.values():
            yield format_name(system), names, group_items


def fold_changes(changes: Iterable[ResourceChange]) -> list[Block]:
    """Return the blocks by system. Within one, what is not a mere update comes first, and then the widest."""
    attributes_by_key: dict[_ResourceKey, _AttributesByScope] = {}
    occurrences: Counter[str] = Counter()
    for change in changes:
        system, scope, kind, name = change["address"].split(":", 3)
        occurrences[change["address"]] += 1
        key = _ResourceKey(
            system,
            kind,
            None if kind and name == scope else name,
            Action(change["action"]),
            bool(change.get("importing")),
            bool(change.get("disruptive")),
            bool(change.get("left_pillar")),
            bool(change.get("needs_consent")),
            occurrences[change["address"]],
        )
        attributes = change["attributes"]
        if name in attributes and "" not in attributes:  # its heading has that name already
            attributes = {"" if label == name else label: diff for label, diff in attributes.items()}
        attributes_by_key.setdefault(key, {})[format_name(scope)] = attributes
    resources = (
        (key.system, part, _fold_resource(key, part))
        for key, attributes_by_scope in attributes_by_key.items()
        for part in _split_by_attribute_names(attributes_by_scope)
    )
    blocks = [
        Block(system, scopes, sorted(group, key=lambda resource: _ACTION_ORDER.index(resource.action)))
        for system, scopes, group in _group_by_scopes(resources)
    ]
    systems = list(dict.fromkeys(block.system for block in blocks))
    return sorted(
        blocks, key=lambda block: (systems.index(block.system), block.only_updates, -len(block.scopes))
    )


def fold_messages(messages: Iterable[tuple[str, str, str]]) -> list[Block]:
    """Return the blocks for messages, each given as a system, a scope or host, and a text."""
    scopes_by_message: dict[tuple[str, str], dict[str, None]] = {}
    for system, scope, text in messages:
        scopes_by_message.setdefault((system, text), {})[format_name(scope)] = None
    texts = ((system, scopes, format_message(text)) for (system, text), scopes in scopes_by_message.items())
    return [
        Block(system, scopes, messages=list(filter(None, group)))
        for system, scopes, group in _group_by_scopes(texts)
    ]
