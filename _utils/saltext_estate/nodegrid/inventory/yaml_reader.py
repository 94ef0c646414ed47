"""Reads a YAML inventory or groups file. Values stay as they were typed, and no key may come twice."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import yaml

from saltext_estate.core.config import safe_yaml, validation
from saltext_estate.core.config.diagnostics import Diagnostics, did_you_mean
from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io

from .config import MAX_DEVICES
from .model import (
    PILLAR_KEYS,
    SHORT_KEYS,
    Inventory,
    InventoryDevice,
    PillarFragment,
    check_key,
    check_secret_encoding,
    is_secret,
    merge_fragments,
    nest_value,
    split_names,
    stop_if_too_many_errors,
)

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_DEEPEST = 30
_TEXT_KEYS = ("id", "groups", "host", "username", "gateway")


class _Map(dict[str, Any]):
    """Knows its own line, and that of each key."""

    line: int
    lines: dict[str, int]


class _YamlParser:
    def __init__(self, decoded: file_io.DecodedText, name: str) -> None:
        self._decoded = decoded
        self._name = name
        self._lines = re.split("[\n\x85\u2028\u2029]", decoded.text)  # as YAML counts them

    def _refuse(self, at: Any, message: str) -> InputError:
        return InputError(f"{self._name}, line {at.start_mark.line + 1}: {message}")

    def parse(self) -> _Map:
        text = self._decoded.text
        try:
            safe_yaml.check_limits(text, self._name, _DEEPEST)
            self._check_events(text)
            root = yaml.compose(text, _LOADER)
        except yaml.YAMLError:
            safe_yaml.parse_mapping(text, self._name)  # words the error without quoting the file
            raise InputError(f"{self._name}: need one YAML document, with no anchor twice.") from None
        if not isinstance(root, yaml.MappingNode):
            raise InputError(f"{self._name}: need a mapping with the keys devices, defaults or groups.")
        return self._mapping(root)

    def _check_events(self, text: str) -> None:
        """Refuse tags, which nodes no longer show, and more devices than could be built in a moment."""
        depth, key, left = 0, None, 0
        for event in yaml.parse(text, _LOADER):
            if getattr(event, "tag", None) not in (None, f"{_TAG}str"):
                raise self._refuse(event, "YAML reads a value that starts with ! as a tag. Quote it.")
            if isinstance(event, yaml.ScalarEvent) and event.anchor and not (event.value or event.style):
                raise self._refuse(event, "YAML reads a value that starts with & as an anchor. Quote it.")
            if depth == 1 and isinstance(event, yaml.ScalarEvent):
                key = event.value
            elif depth == 1:
                left = MAX_DEVICES * (2 if isinstance(event, yaml.MappingStartEvent) else 1)
            elif depth == 2 and key == "devices" and isinstance(event, yaml.NodeEvent):
                left -= 1
                if left < 0:
                    raise self._refuse(event, f"an inventory holds at most {MAX_DEVICES:,} devices.")
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)

    def _rest_of_line(self, node: yaml.Node) -> str:
        return "".join(self._lines[node.end_mark.line : node.end_mark.line + 1])[node.end_mark.column :]

    def _build(self, node: yaml.Node, key: str) -> Any:
        """Build the value under ``key``."""
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node)
        if isinstance(node, yaml.SequenceNode):
            return [self._build(item, key) for item in node.value]
        assert isinstance(node, yaml.ScalarNode)
        try:
            check_secret_encoding(key, node.value, self._decoded.is_unicode)
            return node.value if node.style else self._unquoted(node, key)
        except ValueError as err:
            raise self._refuse(node, str(err)) from None

    def _unquoted(self, node: yaml.ScalarNode, key: str) -> Any:
        kind = node.tag.removeprefix(_TAG)
        text = node.value
        secret = is_secret(key)
        if (secret or not text) and re.match(r"\s*#[^\s]", self._rest_of_line(node)):
            raise ValueError(
                "YAML reads # as the start of a comment. Quote the value, or put a space after #."
            )
        if kind == "null":
            if key == "password" and not text:
                raise ValueError("the password is empty. Give it a value in quotes, or remove the key.")
            return None
        if key in _TEXT_KEYS or (secret and kind == "int") or key == "password":
            return text
        if kind == "bool" and text.lower() in ("true", "false"):
            return text.lower() == "true"
        if kind == "int" and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text):
            return int(text)
        return text

    def _mapping(self, node: yaml.MappingNode) -> _Map:
        found, inherited = _Map(), list[Any]()
        found.line, found.lines = node.start_mark.line + 1, {}
        for key, below in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._refuse(key, "a key must be text. Jinja is not rendered here.")
            # In {password: a,b} this key is the rest of a password, so no message may name it.
            if node.flow_style and below.value == "" and not re.match(r"\s*:", self._rest_of_line(key)):
                raise self._refuse(key, "a key has no value. Quote a value that holds a comma.")
            value = self._build(below, key.value)
            if key.tag == f"{_TAG}merge":
                inherited += value if isinstance(value, list) else [value]
            elif key.value in found:
                raise self._refuse(key, f"{key.value} is also at line {found.lines[key.value]}. Keep one.")
            else:
                found[key.value], found.lines[key.value] = value, key.start_mark.line + 1
        for other in inherited:
            if not isinstance(other, _Map):
                raise self._refuse(node, "<< needs a mapping.")
            found.lines = other.lines | found.lines
            found.update(other | found)
        return found


def _mapping(given: Any) -> Any:
    if given is not None and not isinstance(given, dict):
        raise ValueError("need a mapping of keys to values. Check the indentation.")
    return given or {}


def parse_fragment(given: Any) -> PillarFragment:
    """Pillar, in which the short names of the CSV columns may stand too. An empty key sets nothing."""
    long, short = {}, []
    for key, value in _mapping(given).items():
        if value is None and key == "password":
            raise ValueError("YAML reads this password as null. Quote it, or remove the key.")
        if value is None and (key in SHORT_KEYS or key in PILLAR_KEYS):
            continue
        if key in SHORT_KEYS:
            short.append(nest_value(SHORT_KEYS[key], value))
        elif isinstance(value, dict):
            check_key(key, value)
            long[key] = value
        elif key in PILLAR_KEYS:
            raise ValueError(f"{key}: need a mapping of keys to values. Check the indentation.")
        elif value is None:  # a password on a line of its own may end in a colon
            raise ValueError("a key has no value. Give it one, or remove it.")
        else:
            known = [*SHORT_KEYS, "groups", *(f"proxy:{name}" for name in PILLAR_KEYS["proxy"])]
            hint = "" if key in known else did_you_mean(key, known)
            raise ValueError(f"unknown key {key}.{hint or ' Other pillar keys need a mapping below them.'}")
    return merge_fragments([long, *short])


def _devices(given: Any, line: int) -> Iterator[tuple[int, Any, Any]]:
    """Line, id and content, from a mapping by id or from a list whose items have one."""
    if isinstance(given, list):
        for item in given:
            yield (item.line, item.pop("id", ""), item) if isinstance(item, _Map) else (line, "", item)
    else:
        yield from ((given.lines[name], name, item) for name, item in _mapping(given).items())


def read_yaml(
    decoded: file_io.DecodedText,
    name: str,
    inventory: Inventory,
    findings: Diagnostics,
    *,
    with_devices: bool,
) -> None:
    top = _YamlParser(decoded, name).parse()
    known = ["defaults", "groups", "devices"] if with_devices else ["defaults", "groups"]
    at = {key: f"{name}, line {line}" for key, line in top.lines.items()}
    for key in [key for key in top if key not in known]:
        hint = did_you_mean(key, known) or f" This file takes {', '.join(known)}."
        findings.error(at[key], f"unknown key {key}.{hint}")
    with findings.catch_at(at.get("defaults", name)):
        inventory.defaults = merge_fragments([inventory.defaults, parse_fragment(top.get("defaults"))])
    with findings.catch_at(at.get("groups", name)):
        for group, given in _mapping(top.get("groups")).items():
            with findings.catch_at(f"{name}, line {top['groups'].lines[group]}"):
                inventory.groups[group] = merge_fragments(
                    [inventory.groups.get(group, {}), parse_fragment(given)]
                )
    if with_devices and "devices" not in top:
        findings.error(name, "the key devices is missing.")
    findings.raise_errors()
    with findings.catch_at(at.get("devices", name)):
        for line, device, given in _devices(top.get("devices"), top.lines.get("devices", 1)):
            with findings.catch_at(where := f"{name}, line {line}"):
                groups = split_names(_mapping(given).pop("groups", None))
                inventory.add(
                    validation.parse_text(device), InventoryDevice(where, groups, parse_fragment(given))
                )
            stop_if_too_many_errors(findings)
