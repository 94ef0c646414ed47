"""
Compares the pack's part of a pillar with the text that was typed in its files.

A value that YAML has altered is an error that names the file and the line. Other keys are left alone.
"""

from __future__ import annotations

import difflib
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

from saltext_estate.core import redaction
from saltext_estate.core.config import validation, yaml_scalars
from saltext_estate.core.config.yaml_scalars import Scalar
from saltext_estate.core.runtime import pillar_loader
from saltext_estate.core.runtime.salt_internals.pillar_source import PillarSource
from saltext_estate.nodegrid import pillar as nodegrid_pillar

from . import field_types
from .field_types import REFUSED, FieldType

Path = tuple[Any, ...]

_ABSENT = object()
_ORDINARY_WORDS = ("deploy", "deploys", "deployed", "deployer", "state", "states")
_BYTE_ORDER_MARK = (
    "a byte order mark hides the #! from Salt, which then runs the file through Jinja. "
    "Save it as UTF-8 without that mark."
)
_ACCIDENTS = {
    "tag": "YAML reads a value that starts with ! or & as a tag or an anchor, so this is empty. Quote it.",
    "comment": "YAML reads a value that starts with # as a comment, so this one is empty. Quote it.",
    "block": "YAML reads | or > as the start of a block of text, and this block is empty. Quote the value.",
}
_COMMA = (
    "between { and }, a comma ends a value, and what follows this one has no value. Quote the whole value."
)


def check_for_salt(
    opts: Mapping[str, Any], grains: Mapping[str, Any], minion: str, pillar: dict[str, Any]
) -> dict[str, Any]:
    """Like ``check_and_correct``, while Salt compiles a pillar, of which ``pillar`` is what it has so far."""
    names = pillar_loader.external_pillar_names(opts)
    if opts.get("ext_pillar_first") or "git" in names[names.index(pillar_loader.SOURCE_CHECK) :]:
        errors = pillar_loader.render_pillar(opts, grains, minion).get(
            pillar_loader.SOURCE_ERRORS
        )  # files are still to come
        return {pillar_loader.SOURCE_ERRORS: errors} if errors else {}
    return check_and_correct(pillar, lambda: pillar_loader.read_pillar_source(opts, grains, minion))


def check_and_correct(pillar: dict[str, Any], read_source: Callable[[], PillarSource]) -> dict[str, Any]:
    """
    Return what to add to ``pillar``: its errors, if it has any.

    Corrects ``pillar`` in place where the text is certain: an unquoted ``true`` or ``1234`` becomes that
    text in a key that takes only text. Merging could not do that inside a list.
    """
    errors = mistyped_keys(pillar)
    if own_keys(pillar):
        comparison = _Comparison(pillar, read_source())
        _correct(pillar, comparison.corrections)
        errors |= comparison.errors
    return {pillar_loader.SOURCE_ERRORS: errors} if errors else {}


def own_keys(pillar: Mapping[str, Any]) -> list[str]:
    """Return the top-level keys that the pack reads. Salt's other proxy types use ``proxy`` too."""
    keys = [key for key in field_types.KEYS if key in pillar]
    return [key for key in keys if key != "proxy" or nodegrid_pillar.applies(pillar)]


def mistyped_keys(pillar: Mapping[str, Any]) -> dict[str, str]:
    """Return an error for each top-level key that resembles one of the pack's and holds its keys."""
    errors = {}
    for key, content in pillar.items():
        if key in field_types.KEYS or not isinstance(content, Mapping):
            continue
        name = str(key).lower().replace("-", "_")
        for intended in field_types.KEYS:
            is_misspelt = _is_typo(name, intended) and _holds_keys_of(content, intended)
            if is_misspelt or (intended not in pillar and _is_cut_short(name, content, intended)):
                errors[intended] = f"no system reads the top-level key {key}. Did you mean {intended}?"
    return errors


def _is_typo(name: str, intended: str) -> bool:
    """A name such as ``rancher_ui`` or ``deploy`` is somebody's own."""
    if abs(len(name) - len(intended)) > 1 or name in _ORDINARY_WORDS:
        return False
    return difflib.SequenceMatcher(None, name, intended).ratio() >= 0.8


def _is_cut_short(name: str, content: Mapping[str, Any], intended: str) -> bool:
    """``proxmox`` could be anybody's, so it must hold several keys, and only those of ``proxmox_vm``."""
    if not intended.startswith(f"{name}_"):
        return False
    return len(content) > 3 and set(content) <= field_types.keys_of(intended)


def _holds_keys_of(content: Mapping[str, Any], intended: str) -> bool:
    if intended == "proxy":
        return content.get("proxytype") == "nodegrid"
    return 2 * len(field_types.keys_of(intended).intersection(content)) > len(content)


class _Comparison:
    """Walks the files' data and the pillar together. What another source has overridden is skipped."""

    def __init__(self, pillar: Mapping[str, Any], source: PillarSource) -> None:
        self._source = source
        self.errors: dict[str, str] = {}
        self.corrections: dict[Path, Any] = {}  # the text to put at a path, or _ABSENT to remove the key
        keys = own_keys(pillar)
        for key in keys:
            self._compare(source.traced.get(key), pillar[key], (key,), self._check_placeholders)
            self._compare(source.data.get(key), pillar[key], (key,), self._check_scalar)
        for name, file_keys in source.hidden_shebangs.items():
            for key in file_keys.intersection(keys):
                self.errors[key] = f"{name}, line 1: {_BYTE_ORDER_MARK}"

    def _compare(self, typed: Any, actual: Any, path: Path, check: Callable[[Any, Any, Path], None]) -> None:
        if isinstance(typed, dict) and isinstance(actual, dict):
            for typed_key, item in typed.items():
                key = typed_key.value if isinstance(typed_key, Scalar) else typed_key
                if isinstance(item, Scalar) and item.accident == "comma" and key in actual:
                    self._report(item, path, _COMMA)
                    self.corrections[(*path, key)] = _ABSENT  # it may be the end of a secret
                elif self._check_key(typed_key, path) and key in actual:
                    self._compare(item, actual[key], (*path, key), check)
        elif isinstance(typed, list) and isinstance(actual, list):
            start = _start_of(typed, actual)
            for index, item in enumerate(typed[: len(actual)], start):
                self._compare(item, actual[index], (*path, index), check)
        else:
            check(typed, actual, path)

    def _check_key(self, key: Any, path: Path) -> bool:
        """Report a key that YAML has altered, and return whether it is as typed."""
        scalars = self._source.placeholders.find_in_text(key) if isinstance(key, str) else [key]
        for scalar in scalars:
            if isinstance(scalar, Scalar) and (scalar.is_altered or isinstance(scalar.value, bool)):
                self._report(scalar, path, f"YAML reads the key {scalar.text} as {scalar.value}. Quote it.")
                return False
        return True

    def _check_placeholders(self, typed: Any, actual: Any, path: Path) -> None:
        """Check the values that a template has put here, by themselves or as a part of some text."""
        for scalar in self._source.placeholders.find_in_text(typed) if isinstance(typed, str) else ():
            field = field_types.at(path)
            if _is_same(scalar.value, actual):
                if not _is_used_as_typed(scalar, field, path):
                    self._report(scalar, path, _alteration(scalar, _may_show(scalar, field, path)))
            elif isinstance(actual, str) and str(scalar.value).lower() in actual.lower():
                self._report(scalar, path, _alteration(scalar, may_show=False))

    def _check_scalar(self, scalar: Any, actual: Any, path: Path) -> None:
        if not (isinstance(scalar, Scalar) and _is_same(scalar.value, actual)):
            return
        is_boolean = isinstance(actual, bool)
        if self._source.untraced and not is_boolean and not scalar.is_literal:
            # It is not known where those went, so one that is equal is taken for the origin.
            scalar = next((other for other in self._source.untraced if _is_same(other.value, actual)), scalar)
        field = field_types.at(path)
        if _is_used_as_typed(scalar, field, path):
            return
        if not scalar.is_altered and (is_boolean or scalar.is_literal):
            self.corrections[path] = scalar.text
        else:
            self._report(scalar, path, _alteration(scalar, _may_show(scalar, field, path)))

    def _report(self, scalar: Scalar, path: Path, problem: str) -> None:
        parts = list(map(str, path))
        if parts[0] == "nodegrid":
            parts = list(map(nodegrid_pillar.mask_settings_key, parts))
        self.errors.setdefault(":".join(parts), f"{scalar.location}: {problem}")


def _start_of(typed: list[Any], actual: list[Any]) -> int:
    """Find the files' items in a list to which ``pillar_merge_lists`` has added those of other sources."""
    extra = len(actual) - len(typed)
    items = yaml_scalars.values_only(typed) if extra > 0 else []
    return next((start for start in range(extra + 1) if actual[start : start + len(items)] == items), 0)


def _correct(pillar: dict[str, Any], corrections: Mapping[Path, Any]) -> None:
    for key in {path[0] for path in corrections}:
        pillar[key] = validation.to_plain_data(
            pillar[key]
        )  # through an anchor, other keys may share its parts
    for path, text in corrections.items():
        parent = functools.reduce(operator.getitem, path[:-1], pillar)
        if text is _ABSENT:
            del parent[path[-1]]
        else:
            parent[path[-1]] = text


def _is_same(typed: Any, actual: Any) -> bool:
    return type(typed) is type(actual) and bool(typed == actual)


def _is_used_as_typed(scalar: Scalar, field: FieldType | None, path: Path) -> bool:
    """Also true of a value that is wrong however it is written, since its model will say so."""
    if scalar.accident == "tag":
        return False
    if scalar.accident:  # a comment after an empty key, or an empty block, is usual but for a secret
        return not _is_secret(field, path)
    is_boolean = isinstance(scalar.value, bool)
    if field is None:
        return is_boolean or not scalar.is_altered
    if field.is_free_form:
        return scalar.text.lower() in ("true", "false") if is_boolean else not scalar.is_altered
    used = field.read(scalar.value)
    if used is REFUSED:
        return field.read(scalar.text) is REFUSED and not _is_base_60(scalar)
    if is_boolean:
        return used not in ("true", "false") or not scalar.is_altered
    return not scalar.is_altered or (isinstance(used, int | float) and not _is_base_60(scalar))


def _is_base_60(scalar: Scalar) -> bool:
    return ":" in scalar.text


def _may_show(scalar: Scalar, field: FieldType | None, path: Path) -> bool:
    """Digits under a name that the pack does not know could be a secret."""
    if field is None or _is_secret(field, path):
        return False
    return not field.is_free_form or (type(scalar.value) is not int and path[-1] != "value")


def _is_secret(field: FieldType | None, path: Path) -> bool:
    names = [part for part in path if isinstance(part, str)]
    return bool(field and field.is_secret) or redaction.is_secret_name(names[-1])


def _alteration(scalar: Scalar, may_show: bool) -> str:
    """Say what YAML does to the value, and what to type."""
    if scalar.accident:
        return _ACCIDENTS[scalar.accident]
    is_boolean = isinstance(scalar.value, bool)
    if not may_show:
        kind = "a boolean" if is_boolean else "a number"
        return f"YAML reads this value as {kind}, which loses how it was typed. Put it in quotes."
    value = str(scalar.value).lower()
    advice = f'Quote it: "{scalar.text}"'
    if not _is_base_60(scalar) and scalar.is_altered:
        advice += f", or write {value} if that is meant"
    return f"YAML reads {scalar.text} as the {'boolean' if is_boolean else 'number'} {value}. {advice}."
