"""The settings that an operator declares, checked as far as is possible without the device."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.nodegrid.settings.text.export import unescape

from .text import fields, masking, syntax

_WORD = r"""([^\s=]+)=("[^"]*"|'[^']*'|[^\s"']\S*|)(?:\s+|$)"""
_IMPORT_LINE = re.compile(r"(/\S+)\s+(.*)")
_INNER_QUOTES = re.compile(r'([^\s=]+)=("[^"]*(?:"[^"]*"[^"]*)+")')  # one value, as an export may print it
_LOWEST_SERVICE_PORT = 20  # FTP. Ranges that start lower are not in use, and would take in 80 and 443.


class DeclaredValue(NamedTuple):
    """A boolean waits for the device to show that the field is a switch."""

    value: str | bool
    location: str
    is_secret: bool = False

    def __repr__(self) -> str:
        return f"Value({self.location})"


class Removal(NamedTuple):
    path: str  # an item or, with `match`, a list
    match: dict[str, DeclaredValue]
    location: str


class MaskedItem(NamedTuple):
    """An import's line for an SNMP item whose name is masked. It can be compared, but not sent."""

    path: str
    values: dict[str, DeclaredValue]
    location: str


@dataclass
class DesiredSettings:
    pages: dict[str, dict[str, DeclaredValue]] = field(default_factory=dict)
    list_lengths: dict[str, int] = field(default_factory=dict)  # positional lists -> their declared length
    pruned_lists: set[str] = field(default_factory=set)
    removals: list[Removal] = field(default_factory=list)
    masked_items: list[MaskedItem] = field(default_factory=list)
    is_import: bool = False  # each line is an order, so none may be passed over

    def is_fully_declared_rule(self, path: str) -> bool:
        """Whether ``path`` is a rule that keeps no field but those declared."""
        return fields.is_rule(path) and syntax.parent(path) in self.list_lengths

    @property
    def sections(self) -> list[str]:
        paths = [*self.pages, *self.list_lengths, *(removal.path for removal in self.removals)]
        paths += [item.path for item in self.masked_items]
        return list(dict.fromkeys(map(syntax.section, paths)))

    @property
    def secrets(self) -> set[str]:
        pages = [*self.pages.values(), *(removal.match for removal in self.removals)]
        values = {str(value.value) for page in pages for value in page.values() if value.is_secret}
        return values - {"yes", "no", secrets.MASK}


class SettingsParser:
    """Builds a ``Desired``. Each ``where`` names the pillar key, argument or line for messages."""

    def __init__(self, findings: Diagnostics, resolve: secrets.Resolver, *, arguments: bool = False) -> None:
        """``arguments`` are those of a function or state. Unlike pillar, nothing has checked their source."""
        self.desired = DesiredSettings()
        self._arguments = arguments
        self._findings, self._resolve = findings, resolve

    def add_settings(self, path: object, content: Any, where: str) -> None:
        with self._findings.catch_at(where):
            checked = syntax.parse_settings_path(path)
            if syntax.section(checked) == "/settings/license":
                raise ValueError("licences are not settings. Use nodegrid:licenses or nodegrid.licensed.")
            if isinstance(content, list):
                self._list(checked, content, where)
            else:
                self._page(checked, self._values(content, where), where)

    def _page(self, path: str, values: dict[str, DeclaredValue], where: str) -> None:
        if fields.first_position(syntax.parent(path)) is not None and not syntax.leaf(path).isdecimal():
            raise ValueError("the items of this list are named by their position, which is a number.")
        if path == fields.CLOCK:
            values = {name: _two_digits(name, value) for name, value in values.items()}
        page = self.desired.pages.setdefault(path, {})
        for name in page.keys() & values.keys():
            self._findings.error(f"{where}:{name}", f"this is also declared at {page[name].location}.")
        page.update(values)

    def _list(self, path: str, items: list[Any], where: str) -> None:
        first = fields.first_position(path)
        if first is not None:
            self.desired.list_lengths[path] = len(items)
        for index, item in enumerate(items):
            with self._findings.catch_at(f"{where}:{index}"):
                values = self._values(item, f"{where}:{index}")
                if len(values) < len(item) and first is None:
                    continue  # its errors are reported, and one may concern its name
                _check_name_is_public(path, item)
                name = _item_name(path, values) if first is None else first + index
                self._page(syntax.parse_settings_path(f"{path}/{name}"), values, f"{where}:{index}")

    def _values(self, content: Any, where: str) -> dict[str, DeclaredValue]:
        if not isinstance(content, Mapping) or not content:
            raise ValueError("need a mapping of fields to values, or a list of such mappings.")
        values = {}
        for name, given in content.items():
            if validation.may_be_secret_tail(content, name):
                self._findings.error(where, validation.SPLIT_SECRET_MESSAGE)
                continue
            with self._findings.catch_at(f"{where}:{name}"):
                values[syntax.parse_field_name(name)] = self._value(str(name), given, f"{where}:{name}")
        return values

    def _value(self, name: str, given: Any, where: str) -> DeclaredValue:
        if given is None:
            advice = "Give it a value" if fields.is_secret(name) else 'Write "" to clear the field'
            raise ValueError(f"the key is empty. {advice}, or remove the key.")
        if isinstance(given, Mapping):
            raise ValueError("got a mapping, need a value. Write the whole path as one key, with slashes.")
        if isinstance(given, bool) and not fields.is_free_text(name):
            return DeclaredValue(fields.normalize_switch(name, given), where)
        is_secret = secrets.is_sdb_address(given) or fields.is_secret(name)
        if is_secret:
            text = self._secret(given)
        elif isinstance(given, list) and name in fields.LIST_SEPARATORS:
            is_secret = any(map(secrets.is_sdb_address, given))
            parts = [
                self._secret(part) if secrets.is_sdb_address(part) else self._text(name, part)
                for part in given
            ]
            text = fields.LIST_SEPARATORS[name].join(parts)
        else:
            text = self._text(name, given)
        if name in fields.MULTI_LINE:
            text = text.replace("\r\n", "\n").rstrip("\n")
        syntax.format_assignment(name, text)
        if secrets.is_sdb_address(text) or text == secrets.MASK:
            return DeclaredValue(text, where, is_secret)
        return DeclaredValue(fields.normalize_switch(name, text), where, is_secret)

    def _secret(self, given: Any) -> str:
        text = secrets.read_secret(given, self._resolve)
        if not text.strip() and not self.desired.is_import:
            raise ValueError(
                "the secret is empty, which would wipe the device's. Give it a value, or remove the key. "
                'To clear it, run nodegrid.import_settings with the line PATH FIELD="".'
            )
        return text

    def _text(self, name: str, given: Any) -> str:
        if self._arguments and type(given) is int:
            if fields.is_free_text(name) or name in fields.LIST_SEPARATORS:
                raise ValueError("got a number, need text. YAML reads 007 as 7, so quote it.")
            first, last = divmod(given, 60)
            if name in fields.PORT_RANGES and _LOWEST_SERVICE_PORT <= first < last:
                raise ValueError(
                    f"got the number {given}, which is also how YAML reads {first}:{last}. Quote it."
                )
        return validation.parse_text(given)

    def add_absent(self, path: object, match: Any, where: str) -> None:
        with self._findings.catch_at(where):
            checked = syntax.parse_settings_path(path)
            if match is not None:
                self.desired.removals.append(Removal(checked, self._values(match, where), where))
            elif fields.first_position(syntax.parent(checked)) is not None:
                raise ValueError(
                    "a delete renumbers this list, so every run would remove another item. "
                    "Name the list, and the fields that the item must match."
                )
            elif checked == syntax.section(checked):
                raise ValueError("need an item of a list, such as /settings/local_accounts/bob.")
            else:
                self.desired.removals.append(Removal(checked, {}, where))

    def add_prune(self, path: object, where: str) -> None:
        with self._findings.catch_at(where):
            checked = syntax.parse_settings_path(path)
            if checked not in self.desired.list_lengths:
                raise ValueError(
                    "only a firewall chain or the auth servers, declared as a list, can be pruned."
                )
            self.desired.pruned_lists.add(checked)

    def add_import_text(self, text: str, source: str) -> None:
        """Read lines in the format of ``export_settings``. Of two for one field, the later wins."""
        self.desired.is_import = True
        for number, line in enumerate(map(str.strip, syntax.split_lines(text)), 1):
            where = f"{source}, line {number}"
            if not line or line.startswith("#"):
                continue
            with self._findings.catch_at(where):
                found = _IMPORT_LINE.fullmatch(line)
                if not found or not (assignments := _assignments(found[2])):
                    raise ValueError(
                        'need /settings/PATH FIELD=VALUE, with "quotes" if the value has a space.'
                    )
                path = syntax.parse_settings_path(found[1])
                values = {}
                for name, value in assignments:
                    value = unescape(name, value[1:-1] if value[:1] in "\"'" else value)
                    values[syntax.parse_field_name(name)] = self._value(name, value, where)
                if masking.mask_path(path) == path and secrets.MASK in path:
                    self.desired.masked_items.append(MaskedItem(path, values, where))
                    continue
                self._page(path, {}, where)
                self.desired.pages[path].update(values)

    def finish(self) -> DesiredSettings:
        """Refuse declarations that would undo each other on every run."""
        desired = self.desired
        for removal in desired.removals:
            declared = [path for path in desired.pages if f"{path}/".startswith(f"{removal.path}/")]
            positional = fields.first_position(removal.path) is not None
            if removal.match and not positional:
                wanted = {name: value.value for name, value in removal.match.items()}.items()
                declared = [
                    path
                    for path in declared
                    if wanted <= {n: v.value for n, v in desired.pages[path].items()}.items()
                ]
            if declared:
                advice = "Declare the whole list and prune it." if positional else "Keep one of the two."
                self._findings.error(
                    removal.location, f"{masking.mask_path(declared[0])} is also declared. {advice}"
                )
        return desired


def _two_digits(name: str, value: DeclaredValue) -> DeclaredValue:
    """Spell a part of the date or time as the clock takes it."""
    if name in ("month", "day", "hour", "minute", "second") and str(value.value).isdecimal():
        return value._replace(value=str(value.value).zfill(2))
    return value


def _check_name_is_public(path: str, item: Mapping[str, Any]) -> None:
    """Refuse an ``sdb://`` value that would become part of a path. Only a community is masked there."""
    for name in ("source", "username") if path == fields.SNMP else fields.naming_field(path)[:1]:
        if secrets.is_sdb_address(item.get(name)):
            raise ValueError(f"{name} names the item and shows in its path, so it cannot come from sdb://.")


def _assignments(text: str) -> list[tuple[str, str]]:
    if re.fullmatch(f"(?:{_WORD})+", text):
        return re.findall(_WORD, text)
    found = _INNER_QUOTES.fullmatch(text)
    return [(found[1], found[2])] if found and '="' not in found[2] else []


def _item_name(path: str, values: dict[str, DeclaredValue]) -> str:
    given = {name: str(value.value) for name, value in values.items()}
    if path == fields.SNMP and "community" in given:
        if secrets.is_sdb_address(given["community"]):
            given["community"] = re.sub(r"\W", "_", given["community"])  # checked without its store
        name = f"{given['community']}_{given.get('source') or 'default'}"
        if not syntax.is_path_part(name):
            raise ValueError(
                "community and source name the item, and no path is known for a name with a space, "
                "a quote or / ; \\ # $ `. Add this item with nodegrid.cli."
            )
        return name
    key, page = ("username", "") if path == fields.SNMP else fields.naming_field(path)
    if not key:
        raise ValueError("the field that names this list's items is not known. Give each item its own path.")
    if key not in given or "/" in given[key]:
        raise ValueError(f"need the field {key}, which names the item, with no slash in it.")
    return f"{given[key]}/{page}"
