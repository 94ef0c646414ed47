"""
Compares the pack's part of a pillar with the text that was typed in its files.

A value that YAML has altered is an error that names the file and the line. Other keys are left alone.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Mapping
from typing import Any

from ..core import pillars, redaction, yaml_scalars
from ..core.pillar_source import Source
from ..core.yaml_scalars import Scalar
from ..nodegrid import pillar as nodegrid_pillar
from . import field_types
from .field_types import REFUSED, FieldType

Path = tuple[Any, ...]

_ABSENT = object()
_ACCIDENTS = {
    "tag": "YAML reads a value that starts with ! or & as a tag or an anchor, so this is empty. Quote it.",
    "comment": "YAML reads a value that starts with # as a comment, so this one is empty. Quote it.",
    "block": "YAML reads | or > as the start of a block of text, and this block is empty. Quote the value.",
}
_COMMA = (
    "between { and }, a comma ends a value, and what follows this one has no value. Quote the whole value."
)


def annotate_for_salt(
    opts: Mapping[str, Any], grains: Mapping[str, Any], minion: str, pillar: dict[str, Any]
) -> dict[str, Any]:
    """Like ``annotate``, while Salt compiles a pillar, of which ``pillar`` is what it has so far."""
    names = pillars.external_names(opts)
    if opts.get("ext_pillar_first") or "git" in names[names.index(pillars.SOURCE_CHECK) :]:
        errors = pillars.render(opts, grains, minion).get(pillars.SOURCE_ERRORS)  # files are still to come
        return {pillars.SOURCE_ERRORS: errors} if errors else {}
    return annotate(pillar, lambda: pillars.read_source_of(opts, grains, minion))


def annotate(pillar: dict[str, Any], read_source: Callable[[], Source]) -> dict[str, Any]:
    """Return what to add to ``pillar``: its errors, if it has any."""
    errors = mistyped_keys(pillar)
    if own_keys(pillar):
        errors |= _check(pillar, read_source())
    return {pillars.SOURCE_ERRORS: errors} if errors else {}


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
        for intended in difflib.get_close_matches(name, field_types.KEYS, n=1, cutoff=0.75):
            if _is_typo(name, intended) and _holds_keys_of(content, intended):
                errors[intended] = f"no system reads the top-level key {key}. Did you mean {intended}?"
    return errors


def _is_typo(name: str, intended: str) -> bool:
    """A name such as ``rancher_ui`` is somebody's own."""
    return abs(len(name) - len(intended)) <= 1


def _holds_keys_of(content: Mapping[str, Any], intended: str) -> bool:
    if intended == "proxy":
        return content.get("proxytype") == "nodegrid"
    known = field_types.keys_of(intended).intersection(content)
    if intended == "deployd":  # anybody's deploy: may have a version, a user or a config
        return bool(known & {"env_id", "rollout"})
    return 2 * len(known) > len(content)


def _check(pillar: dict[str, Any], source: Source) -> dict[str, str]:
    """
    Return the errors by pillar path.

    Also mends ``pillar`` where the text is certain: an unquoted ``true`` or ``1234`` becomes that text
    in a key that takes only text.
    """
    comparison = _Comparison(source)
    keys = own_keys(pillar)
    for key in keys:
        comparison.compare(source.data.get(key), pillar[key], (key,))
    for name, file_keys in source.hidden_shebangs.items():
        for key in set(keys).intersection(file_keys):
            comparison.errors[key] = (
                f"{name}, line 1: a byte order mark hides the #! from Salt, which then runs the file "
                "through Jinja. Save it as UTF-8 without that mark."
            )
    return comparison.errors


class _Comparison:
    """Walks the files' data and the pillar together. What another source has overridden is skipped."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.errors: dict[str, str] = {}

    def compare(self, typed: Any, actual: Any, path: Path) -> None:
        if isinstance(typed, list) and not (isinstance(actual, list) and len(actual) >= len(typed)):
            return
        if isinstance(typed, dict) and not isinstance(actual, dict):
            return
        for typed_key, item in yaml_scalars.children(typed):
            key = self._key(typed_key, actual, path) if isinstance(typed, dict) else typed_key
            if key is _ABSENT:
                continue
            if isinstance(item, dict | list):
                self.compare(item, actual[key], (*path, key))
            elif isinstance(item, Scalar):
                self._check_value(item, actual, key, path)
            elif isinstance(item, str):
                self._check_imports(item, actual, key, path)

    def _key(self, key: Any, actual: dict[Any, Any], path: Path) -> Any:
        """Return the key as pillar has it, and report it if YAML has altered it."""
        scalars = self._source.imported_in(key) if isinstance(key, str) else [key]
        for scalar in scalars:
            if isinstance(scalar, Scalar) and (scalar.is_altered or isinstance(scalar.value, bool)):
                self._report(scalar, path, f"YAML reads the key {scalar.text} as {scalar.value}. Quote it.")
                return _ABSENT
        key = key.value if isinstance(key, Scalar) else key
        return key if key in actual else _ABSENT

    def _check_imports(self, text: str, actual: Any, key: Any, path: Path) -> None:
        """A template has put imported values here, by themselves or as a part of some text."""
        for scalar in self._source.imported_in(text):
            if _is_same(scalar.value, actual[key]):
                self._check_value(scalar, actual, key, path)
            elif isinstance(actual[key], str) and str(scalar.value).lower() in actual[key].lower():
                self._report(scalar, (*path, key), _alteration(scalar, may_show=False))

    def _check_value(self, scalar: Scalar, actual: Any, key: Any, parent: Path) -> None:
        if not _is_same(scalar.value, actual[key]):
            return
        if scalar.accident == "comma":
            del actual[key]  # it may be the end of a secret, which an error about an unknown key would show
            self._report(scalar, parent, _COMMA)
            return
        path = (*parent, key)
        field = field_types.at(path)
        if _is_used_as_typed(scalar, field):
            return
        if scalar.is_altered or not scalar.is_literal:
            self._report(scalar, path, _alteration(scalar, _may_show(scalar, field, path)))
        else:
            actual[key] = scalar.text

    def _report(self, scalar: Scalar, path: Path, problem: str) -> None:
        parts = list(map(str, path))
        if parts[0] == "nodegrid":
            parts = list(map(nodegrid_pillar.shown_path, parts))
        self.errors.setdefault(":".join(parts), f"{scalar.place}: {problem}")


def _is_same(typed: Any, actual: Any) -> bool:
    return type(typed) is type(actual) and bool(typed == actual)


def _is_used_as_typed(scalar: Scalar, field: FieldType | None) -> bool:
    """Also true of a value that is wrong however it is written, since its model will say so."""
    if scalar.accident == "tag":
        return False
    if scalar.accident:  # a comment after an empty key, or an empty block, is usual but for a secret
        return not (field and field.is_secret)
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
    """Digits under a name that the pack does not know could be a PIN."""
    if field is None or field.is_secret or any(redaction.is_secret_name(str(part)) for part in path[1:]):
        return False
    return not (field.is_free_form and re.fullmatch(r"\d+", scalar.text))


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
