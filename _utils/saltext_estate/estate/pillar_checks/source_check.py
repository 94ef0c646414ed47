"""
Compares the pack's part of a pillar with the text that was typed in its files.

A value that YAML has altered is an error that names the file and the line. Other keys are left alone.
"""

from __future__ import annotations

import difflib
import functools
import logging
import operator
from collections.abc import Callable, Mapping
from typing import Any

from saltext_estate.core import redaction
from saltext_estate.core.config import validation, yaml_scalars
from saltext_estate.core.config.yaml_scalars import Scalar
from saltext_estate.core.runtime import pillar_loader
from saltext_estate.core.runtime.salt_internals.pillar_source import PillarSource
from saltext_estate.nodegrid import pillar as nodegrid_pillar
from saltext_estate.nodegrid import provider as nodegrid_provider

from . import field_types
from .field_types import INVALID, FieldType

log = logging.getLogger(__name__)

PillarPath = tuple[Any, ...]

_ABSENT = object()  # as a correction, it removes the key
# These resemble deployd or estate, but are more likely the user's own keys than typos.
_ORDINARY_WORDS = ("deploy", "deploys", "deployed", "deployer", "state", "states")
_BYTE_ORDER_MARK_MESSAGE = (
    "a byte order mark hides the #! from Salt, which then runs the file through Jinja. "
    "Save it as UTF-8 without that mark."
)
_ACCIDENT_MESSAGES = {
    "tag": "YAML reads a value that starts with ! or & as a tag or an anchor, so this is empty. Quote it.",
    "comment": "YAML reads a value that starts with # as a comment, so this one is empty. Quote it.",
    "block": "YAML reads | or > as the start of a block of text, and this block is empty. Quote the value.",
}
_COMMA_MESSAGE = (
    "between { and }, a comma ends a value, and what follows this one has no value. Quote the whole value."
)


def check_as_ext_pillar(
    opts: Mapping[str, Any], grains: Mapping[str, Any], minion: str, pillar: dict[str, Any]
) -> dict[str, Any]:
    """Run ``check_and_correct`` while Salt compiles a pillar. ``pillar`` is what Salt has compiled so far."""
    ext_pillars = pillar_loader.external_pillar_names(opts)
    if opts.get("ext_pillar_first") or "git" in ext_pillars[ext_pillars.index(pillar_loader.SOURCE_CHECK) :]:
        log.debug("Rendering all pillar of %s to check it, since Salt has yet to read some files", minion)
        errors = pillar_loader.render_pillar(opts, grains, minion).get(pillar_loader.SOURCE_ERRORS)
        return {pillar_loader.SOURCE_ERRORS: errors} if errors else {}
    return check_and_correct(pillar, lambda: pillar_loader.read_pillar_source(opts, grains, minion))


def check_and_correct(pillar: dict[str, Any], read_source: Callable[[], PillarSource]) -> dict[str, Any]:
    """
    Return what to merge into ``pillar``: its errors, if it has any.

    Where the typed text is certain, ``pillar`` is corrected instead: in a key that takes only text, an
    unquoted ``true`` or ``1234`` becomes that text. This is done in place, since Salt's merge could not
    change an item of a list.
    """
    errors = _find_mistyped_keys(pillar)
    if _pack_keys(pillar):
        comparison = _Comparison(pillar, read_source())
        _apply_corrections(pillar, comparison.corrections)
        errors |= comparison.errors
        # Only counts are logged, since a path can hold a secret, such as an SNMP community.
        log.debug("Source check: %d corrections, %d errors", len(comparison.corrections), len(errors))
    return {pillar_loader.SOURCE_ERRORS: errors} if errors else {}


def _pack_keys(pillar: Mapping[str, Any]) -> list[str]:
    """Return the top-level keys that the pack reads. Salt's other proxy types use ``proxy`` too."""
    keys = [key for key in field_types.top_level_keys() if key in pillar]
    return [key for key in keys if key != "proxy" or nodegrid_provider.DEVICES.applies(pillar)]


def _find_mistyped_keys(pillar: Mapping[str, Any]) -> dict[str, str]:
    """Return an error for each top-level key that resembles one of the pack's and holds its keys."""
    errors = {}
    for key, content in pillar.items():
        if key in field_types.top_level_keys() or not isinstance(content, Mapping):
            continue
        name = str(key).lower().replace("-", "_")
        for intended in field_types.top_level_keys():
            is_misspelt = _is_typo(name, intended) and _holds_keys_of(content, intended)
            if is_misspelt or (intended not in pillar and _is_truncated_name(name, content, intended)):
                errors[intended] = f"no system reads the top-level key {key}. Did you mean {intended}?"
    return errors


def _is_typo(name: str, intended: str) -> bool:
    """Return whether ``name`` is a near miss of ``intended``. ``rancher_ui`` and ``deploy`` are not."""
    if abs(len(name) - len(intended)) > 1 or name in _ORDINARY_WORDS:
        return False
    return difflib.SequenceMatcher(None, name, intended).ratio() >= 0.8


def _is_truncated_name(name: str, content: Mapping[str, Any], intended: str) -> bool:
    """
    Return whether ``name`` is the first word of ``intended``, as ``proxmox`` is of ``proxmox_vm``.

    Such a key may well be the user's own, so it must hold several keys, and only those of ``intended``.
    """
    if not intended.startswith(f"{name}_"):
        return False
    return len(content) > 3 and set(content) <= field_types.allowed_keys(intended)


def _holds_keys_of(content: Mapping[str, Any], intended: str) -> bool:
    """Return whether most keys of ``content`` belong under the top-level key ``intended``."""
    if intended == "proxy":
        return content.get("proxytype") == "nodegrid"
    return 2 * len(field_types.allowed_keys(intended).intersection(content)) > len(content)


class _Comparison:
    """
    Walks the files' data and the rendered pillar together, and collects ``errors`` and ``corrections``.

    ``typed`` is always a part of the files' data, and ``actual`` the same part of the pillar. A value that
    another source has overridden is skipped.
    """

    def __init__(self, pillar: Mapping[str, Any], source: PillarSource) -> None:
        self._source = source
        self.errors: dict[str, str] = {}
        # The text to put at each path, or _ABSENT to remove the key.
        self.corrections: dict[PillarPath, Any] = {}
        keys = _pack_keys(pillar)
        for key in keys:
            self._compare(source.traced.get(key), pillar[key], (key,), self._check_placeholders)
            self._compare(source.data.get(key), pillar[key], (key,), self._check_scalar)
        for name, file_keys in source.hidden_shebangs.items():
            for key in file_keys.intersection(keys):
                self.errors[key] = f"{name}, line 1: {_BYTE_ORDER_MARK_MESSAGE}"

    def _compare(
        self, typed: Any, actual: Any, path: PillarPath, check: Callable[[Any, Any, PillarPath], None]
    ) -> None:
        """Descend through mappings and lists, and call ``check`` on each pair of other values."""
        if isinstance(typed, dict) and isinstance(actual, dict):
            for typed_key, item in typed.items():
                key = typed_key.value if isinstance(typed_key, Scalar) else typed_key
                if isinstance(item, Scalar) and item.accident == "comma" and key in actual:
                    self._report(item, path, _COMMA_MESSAGE)
                    self.corrections[(*path, key)] = _ABSENT  # it may be the end of a secret
                elif self._check_key(typed_key, path) and key in actual:
                    self._compare(item, actual[key], (*path, key), check)
        elif isinstance(typed, list) and isinstance(actual, list):
            start = _index_in_merged_list(typed, actual)
            for index, item in enumerate(typed[: len(actual)], start):
                self._compare(item, actual[index], (*path, index), check)
        else:
            check(typed, actual, path)

    def _check_key(self, key: Any, path: PillarPath) -> bool:
        """Report a key that YAML has altered, and return whether it is as typed."""
        scalars = self._source.placeholders.find_in_text(key) if isinstance(key, str) else [key]
        for scalar in scalars:
            if isinstance(scalar, Scalar) and (scalar.is_altered or isinstance(scalar.value, bool)):
                self._report(scalar, path, f"YAML reads the key {scalar.text} as {scalar.value}. Quote it.")
                return False
        return True

    def _check_placeholders(self, typed: Any, actual: Any, path: PillarPath) -> None:
        """Check the imported values that a template has put here, alone or inside some text."""
        if not isinstance(typed, str):
            return
        for scalar in self._source.placeholders.find_in_text(typed):
            field = field_types.type_at(path)
            if _is_same_value(scalar.value, actual):
                if not _is_used_as_typed(scalar, field, path):
                    self._report(scalar, path, _describe_alteration(scalar, _may_show(scalar, field, path)))
            elif isinstance(actual, str) and str(scalar.value).lower() in actual.lower():
                self._report(scalar, path, _describe_alteration(scalar, may_show=False))

    def _check_scalar(self, scalar: Any, actual: Any, path: PillarPath) -> None:
        """Check a value that was typed at this path, and correct or report it if YAML has altered it."""
        if not (isinstance(scalar, Scalar) and _is_same_value(scalar.value, actual)):
            return
        is_boolean = isinstance(actual, bool)
        if self._source.untraced and not is_boolean and not scalar.is_literal:
            # It is not known where the untraced imports went, so an equal one is assumed to be the origin.
            origins = (
                imported for imported in self._source.untraced if _is_same_value(imported.value, actual)
            )
            scalar = next(origins, scalar)
        field = field_types.type_at(path)
        if _is_used_as_typed(scalar, field, path):
            return
        if not scalar.is_altered and (is_boolean or scalar.is_literal):
            self.corrections[path] = scalar.text
        else:
            self._report(scalar, path, _describe_alteration(scalar, _may_show(scalar, field, path)))

    def _report(self, scalar: Scalar, path: PillarPath, problem: str) -> None:
        parts = list(map(str, path))
        if parts[0] == "nodegrid":
            parts = list(map(nodegrid_pillar.mask_settings_key, parts))
        self.errors.setdefault(":".join(parts), f"{scalar.location}: {problem}")


def _index_in_merged_list(typed: list[Any], actual: list[Any]) -> int:
    """Return the index of the files' items in a list that ``pillar_merge_lists`` may have extended."""
    added_count = len(actual) - len(typed)
    items = yaml_scalars.values_only(typed) if added_count > 0 else []
    return next((start for start in range(added_count + 1) if actual[start : start + len(items)] == items), 0)


def _apply_corrections(pillar: dict[str, Any], corrections: Mapping[PillarPath, Any]) -> None:
    for key in {path[0] for path in corrections}:
        # Copy it first, since other keys may share its parts through a YAML anchor.
        pillar[key] = validation.to_plain_data(pillar[key])
    for path, text in corrections.items():
        parent = functools.reduce(operator.getitem, path[:-1], pillar)
        if text is _ABSENT:
            del parent[path[-1]]
        else:
            parent[path[-1]] = text


def _is_same_value(typed: Any, actual: Any) -> bool:
    return type(typed) is type(actual) and bool(typed == actual)


def _is_used_as_typed(scalar: Scalar, field: FieldType | None, path: PillarPath) -> bool:
    """
    Return whether the model will use the value as it was typed.

    This is also true of a value that is wrong with or without quotes, since the model will report that.
    """
    if scalar.accident == "tag":
        return False
    if scalar.accident:  # a comment after an empty key, or an empty block, is normal except for a secret
        return not _is_secret(field, path)
    is_boolean = isinstance(scalar.value, bool)
    if field is None:
        return is_boolean or not scalar.is_altered
    if field.is_free_form:
        return scalar.text.lower() in ("true", "false") if is_boolean else not scalar.is_altered
    parsed = field.parse(scalar.value)
    if parsed is INVALID:
        return field.parse(scalar.text) is INVALID and not _is_base_60(scalar)
    if is_boolean:
        return parsed not in ("true", "false") or not scalar.is_altered
    return not scalar.is_altered or (isinstance(parsed, int | float) and not _is_base_60(scalar))


def _is_base_60(scalar: Scalar) -> bool:
    """Return whether the number was typed like ``22:23``, which YAML reads in base 60."""
    return ":" in scalar.text


def _may_show(scalar: Scalar, field: FieldType | None, path: PillarPath) -> bool:
    """Return whether an error may quote the value. Digits under an unknown name could be a secret."""
    if field is None or _is_secret(field, path):
        return False
    return not field.is_free_form or (type(scalar.value) is not int and path[-1] != "value")


def _is_secret(field: FieldType | None, path: PillarPath) -> bool:
    names = [part for part in path if isinstance(part, str)]
    return bool(field and field.is_secret) or redaction.is_secret_name(names[-1])


def _describe_alteration(scalar: Scalar, may_show: bool) -> str:
    """Return a message that says what YAML does to the value, and what to type instead."""
    if scalar.accident:
        return _ACCIDENT_MESSAGES[scalar.accident]
    is_boolean = isinstance(scalar.value, bool)
    if not may_show:
        kind = "a boolean" if is_boolean else "a number"
        return f"YAML reads this value as {kind}, which loses how it was typed. Put it in quotes."
    value = str(scalar.value).lower()
    advice = f'Quote it: "{scalar.text}"'
    if not _is_base_60(scalar) and scalar.is_altered:
        advice += f", or write {value} if that is meant"
    return f"YAML reads {scalar.text} as the {'boolean' if is_boolean else 'number'} {value}. {advice}."
