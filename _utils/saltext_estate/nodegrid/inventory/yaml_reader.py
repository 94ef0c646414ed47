"""Read a YAML inventory or groups file. Values stay as they were typed, and a repeated key is an error."""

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
_TAG_PREFIX = "tag:yaml.org,2002:"
_MAX_DEPTH = 30
_ALWAYS_TEXT_KEYS = ("id", "groups", "host", "username", "gateway")


class _LocatedMapping(dict[str, Any]):
    """A mapping that knows the line on which it starts, and the line of each key."""

    line: int
    key_lines: dict[str, int]


class _YamlParser:
    """Builds values from YAML's nodes, so that it can refuse whatever YAML would silently alter or drop."""

    def __init__(self, decoded: file_io.DecodedText, file_name: str) -> None:
        self._decoded = decoded
        self._file_name = file_name
        self._lines = re.split("[\n\x85\u2028\u2029]", decoded.text)  # these are YAML's line breaks

    def _error_at(self, node_or_event: Any, message: str) -> InputError:
        return InputError(f"{self._file_name}, line {node_or_event.start_mark.line + 1}: {message}")

    def parse(self) -> _LocatedMapping:
        """Return the file's top-level mapping, or raise InputError."""
        text = self._decoded.text
        try:
            safe_yaml.check_limits(text, self._file_name, _MAX_DEPTH)
            self._check_events(text)
            root = yaml.compose(text, _LOADER)
        except yaml.YAMLError:
            # YAML's own error quotes the file, which holds passwords. This call raises one that does not.
            safe_yaml.parse_mapping(text, self._file_name)
            raise InputError(f"{self._file_name}: need one YAML document, with no anchor twice.") from None
        if not isinstance(root, yaml.MappingNode):
            raise InputError(f"{self._file_name}: need a mapping with the keys devices, defaults or groups.")
        return self._build_mapping(root)

    def _check_events(self, text: str) -> None:
        """Refuse tags, which nodes no longer show, and too many devices, before the slow work of building."""
        depth = 0
        top_key = None
        remaining_nodes = 0
        for event in yaml.parse(text, _LOADER):
            if getattr(event, "tag", None) not in (None, f"{_TAG_PREFIX}str"):
                raise self._error_at(event, "YAML reads a value that starts with ! as a tag. Quote it.")
            if isinstance(event, yaml.ScalarEvent) and event.anchor and not (event.value or event.style):
                raise self._error_at(event, "YAML reads a value that starts with & as an anchor. Quote it.")
            if depth == 1 and isinstance(event, yaml.ScalarEvent):
                top_key = event.value
            elif depth == 1:
                # In a mapping each device is two nodes, its id and its value. In a list it is one.
                remaining_nodes = MAX_DEVICES * (2 if isinstance(event, yaml.MappingStartEvent) else 1)
            elif depth == 2 and top_key == "devices" and isinstance(event, yaml.NodeEvent):
                remaining_nodes -= 1
                if remaining_nodes < 0:
                    raise self._error_at(event, f"an inventory holds at most {MAX_DEVICES:,} devices.")
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)

    def _text_after(self, node: yaml.Node) -> str:
        """Return what follows the node on its last line."""
        return "".join(self._lines[node.end_mark.line : node.end_mark.line + 1])[node.end_mark.column :]

    def _build_value(self, node: yaml.Node, key: str) -> Any:
        """Build the value under ``key``."""
        if isinstance(node, yaml.MappingNode):
            return self._build_mapping(node)
        if isinstance(node, yaml.SequenceNode):
            return [self._build_value(item, key) for item in node.value]
        assert isinstance(node, yaml.ScalarNode)
        try:
            check_secret_encoding(key, node.value, self._decoded.is_unicode)
            return node.value if node.style else self._build_unquoted(node, key)
        except ValueError as error:
            raise self._error_at(node, str(error)) from error

    def _build_unquoted(self, node: yaml.ScalarNode, key: str) -> Any:
        """Return an unquoted value as text, unless it is null, ``true``, ``false`` or a plain integer."""
        yaml_type = node.tag.removeprefix(_TAG_PREFIX)
        text = node.value
        is_secret_key = is_secret(key)
        if (is_secret_key or not text) and re.match(r"\s*#[^\s]", self._text_after(node)):
            raise ValueError(
                "YAML reads # as the start of a comment. Quote the value, or put a space after #."
            )
        if yaml_type == "null":
            if key == "password" and not text:
                raise ValueError("the password is empty. Give it a value in quotes, or remove the key.")
            return None
        if key in _ALWAYS_TEXT_KEYS or (is_secret_key and yaml_type == "int") or key == "password":
            return text
        if yaml_type == "bool" and text.lower() in ("true", "false"):
            return text.lower() == "true"
        if yaml_type == "int" and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text):
            return int(text)
        return text

    def _build_mapping(self, node: yaml.MappingNode) -> _LocatedMapping:
        mapping = _LocatedMapping()
        mapping.line = node.start_mark.line + 1
        mapping.key_lines = {}
        merge_sources: list[Any] = []  # the values of <<
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise self._error_at(key_node, "a key must be text. Jinja is not rendered here.")
            # In {password: a,b} YAML takes the end of the password for a key, so no message may name it.
            if (
                node.flow_style
                and value_node.value == ""
                and not re.match(r"\s*:", self._text_after(key_node))
            ):
                raise self._error_at(key_node, "a key has no value. Quote a value that holds a comma.")
            key = key_node.value
            value = self._build_value(value_node, key)
            if key_node.tag == f"{_TAG_PREFIX}merge":
                merge_sources += value if isinstance(value, list) else [value]
            elif key in mapping:
                raise self._error_at(key_node, f"{key} is also at line {mapping.key_lines[key]}. Keep one.")
            else:
                mapping[key] = value
                mapping.key_lines[key] = key_node.start_mark.line + 1
        for merge_source in merge_sources:
            if not isinstance(merge_source, _LocatedMapping):
                raise self._error_at(node, "<< needs a mapping.")
            mapping.key_lines = merge_source.key_lines | mapping.key_lines
            mapping.update(merge_source | mapping)
        return mapping


def _require_mapping(value: Any) -> Any:
    """Return the value, or an empty mapping for None. Raise ValueError for anything but a mapping."""
    if value is not None and not isinstance(value, dict):
        raise ValueError("need a mapping of keys to values. Check the indentation.")
    return value or {}


def parse_fragment(entry: Any) -> PillarFragment:
    """
    Return the pillar that a device, a group or the defaults declare. Raise ValueError for a wrong key.

    The short names of the CSV columns, such as ``host``, may be used too. An empty key sets nothing.
    """
    full_key_fragment = {}
    short_key_fragments = []
    for key, value in _require_mapping(entry).items():
        if value is None and key == "password":
            raise ValueError("YAML reads this password as null. Quote it, or remove the key.")
        if value is None and (key in SHORT_KEYS or key in PILLAR_KEYS):
            continue
        if key in SHORT_KEYS:
            short_key_fragments.append(nest_value(SHORT_KEYS[key], value))
        elif isinstance(value, dict):
            check_key(key, value)
            full_key_fragment[key] = value
        elif key in PILLAR_KEYS:
            raise ValueError(f"{key}: need a mapping of keys to values. Check the indentation.")
        elif value is None:  # not named, since it may be a password on its own line that ends in a colon
            raise ValueError("a key has no value. Give it one, or remove it.")
        else:
            valid_keys = [*SHORT_KEYS, "groups", *(f"proxy:{name}" for name in PILLAR_KEYS["proxy"])]
            hint = "" if key in valid_keys else did_you_mean(key, valid_keys)
            raise ValueError(f"unknown key {key}.{hint or ' Other pillar keys need a mapping below them.'}")
    return merge_fragments([full_key_fragment, *short_key_fragments])


def _iter_devices(devices: Any, fallback_line: int) -> Iterator[tuple[int, Any, Any]]:
    """Yield each device's line, id and entry, from a mapping by id or a list whose items have an ``id``."""
    if isinstance(devices, list):
        for entry in devices:
            if isinstance(entry, _LocatedMapping):
                yield entry.line, entry.pop("id", ""), entry
            else:
                yield fallback_line, "", entry
    else:
        for device_id, entry in _require_mapping(devices).items():
            yield devices.key_lines[device_id], device_id, entry


def read_yaml(
    decoded: file_io.DecodedText,
    file_name: str,
    inventory: Inventory,
    diagnostics: Diagnostics,
    *,
    with_devices: bool,
) -> None:
    """Add a file's defaults, groups and devices to ``inventory``. A groups file must not have devices."""
    document = _YamlParser(decoded, file_name).parse()
    valid_keys = ["defaults", "groups", "devices"] if with_devices else ["defaults", "groups"]
    locations = {key: f"{file_name}, line {line}" for key, line in document.key_lines.items()}
    for key in document:
        if key not in valid_keys:
            hint = did_you_mean(key, valid_keys) or f" This file takes {', '.join(valid_keys)}."
            diagnostics.error(locations[key], f"unknown key {key}.{hint}")
    with diagnostics.catch_at(locations.get("defaults", file_name)):
        inventory.defaults = merge_fragments([inventory.defaults, parse_fragment(document.get("defaults"))])
    with diagnostics.catch_at(locations.get("groups", file_name)):
        for group, entry in _require_mapping(document.get("groups")).items():
            with diagnostics.catch_at(f"{file_name}, line {document['groups'].key_lines[group]}"):
                inventory.groups[group] = merge_fragments(
                    [inventory.groups.get(group, {}), parse_fragment(entry)]
                )
    if with_devices and "devices" not in document:
        diagnostics.error(file_name, "the key devices is missing.")
    diagnostics.raise_errors()
    with diagnostics.catch_at(locations.get("devices", file_name)):
        for line, device_id, entry in _iter_devices(
            document.get("devices"), document.key_lines.get("devices", 1)
        ):
            location = f"{file_name}, line {line}"
            with diagnostics.catch_at(location):
                groups = split_names(_require_mapping(entry).pop("groups", None))
                inventory.add(
                    validation.parse_text(device_id), InventoryDevice(location, groups, parse_fragment(entry))
                )
            stop_if_too_many_errors(diagnostics)
