"""The settings that an operator declares, checked as far as is possible without the device."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..core import config, secrets
from ..core.findings import Findings
from . import fields, masking, syntax
from .export import unescape

_WORD = r"""([^\s=]+)=("[^"]*"|'[^']*'|[^\s"']\S*|)(?:\s+|$)"""
_IMPORT_LINE = re.compile(r"(/\S+)\s+(.*)")
_INNER_QUOTES = re.compile(r'([^\s=]+)=("[^"]*(?:"[^"]*"[^"]*)+")')  # one value, as an export may print it


class Value(NamedTuple):
    """A boolean or number waits for the device's own value to show what was meant by it."""

    given: str | bool | int
    where: str
    secret: bool = False

    def __repr__(self) -> str:
        return f"Value({self.where})"


class Removal(NamedTuple):
    path: str  # an item or, with `match`, a list
    match: dict[str, Value]
    where: str


@dataclass
class Desired:
    pages: dict[str, dict[str, Value]] = field(default_factory=dict)
    whole_lists: dict[str, int] = field(default_factory=dict)  # positional lists -> their declared length
    prune: set[str] = field(default_factory=set)
    removals: list[Removal] = field(default_factory=list)

    @property
    def sections(self) -> list[str]:
        paths = [*self.pages, *self.whole_lists, *(removal.path for removal in self.removals)]
        return list(dict.fromkeys(map(syntax.section, paths)))

    @property
    def secrets(self) -> set[str]:
        pages = [*self.pages.values(), *(removal.match for removal in self.removals)]
        return {str(value.given) for page in pages for value in page.values() if value.secret}


class Reader:
    """Builds a ``Desired``. Each ``where`` names the pillar key, argument or line for messages."""

    def __init__(self, findings: Findings, resolve: secrets.Resolver) -> None:
        self.desired = Desired()
        self._findings, self._resolve = findings, resolve

    def settings(self, path: object, content: Any, where: str) -> None:
        with self._findings.at(where):
            checked = syntax.settings_path(path)
            if syntax.section(checked) == "/settings/license":
                raise ValueError("licences are not settings. Use nodegrid:licenses or nodegrid.licensed.")
            if isinstance(content, list):
                self._list(checked, content, where)
            else:
                self._page(checked, self._values(content, where), where)

    def _page(self, path: str, values: dict[str, Value], where: str) -> None:
        if fields.first_position(syntax.parent(path)) is not None and not syntax.leaf(path).isdecimal():
            raise ValueError("the items of this list are named by their position, which is a number.")
        page = self.desired.pages.setdefault(path, {})
        for name in page.keys() & values.keys():
            self._findings.error(f"{where}:{name}", f"this is also declared at {page[name].where}.")
        page.update(values)

    def _list(self, path: str, items: list[Any], where: str) -> None:
        first = fields.first_position(path)
        if first is not None:
            self.desired.whole_lists[path] = len(items)
        for index, item in enumerate(items):
            with self._findings.at(f"{where}:{index}"):
                values = self._values(item, f"{where}:{index}")
                name = _item_name(path, values) if first is None else first + index
                self._page(syntax.settings_path(f"{path}/{name}"), values, f"{where}:{index}")

    def _values(self, content: Any, where: str) -> dict[str, Value]:
        if not isinstance(content, Mapping) or not content:
            raise ValueError("need a mapping of fields to values, or a list of such mappings.")
        values = {}
        for name, given in content.items():
            with self._findings.at(f"{where}:{name}"):
                values[syntax.field(name)] = self._value(str(name), given, f"{where}:{name}")
        return values

    def _value(self, name: str, given: Any, where: str) -> Value:
        if given is None:
            raise ValueError('the key is empty. Write "" to clear the field, or remove the key.')
        if isinstance(given, Mapping):
            raise ValueError("got a mapping, need a value. Write the whole path as one key, with slashes.")
        secret = secrets.is_reference(given) or fields.is_secret(name)
        if isinstance(given, bool) and not fields.is_text(name):
            return Value(given, where)
        if secret:
            if type(given) is int:
                self._findings.warn(where, secrets.DIGITS_WARNING)
            given = secrets.read(given, self._resolve)
        elif isinstance(given, list) and name in fields.LIST_SEPARATORS:
            given = fields.LIST_SEPARATORS[name].join(map(config.text, given))
        elif type(given) is int and fields.is_text(name):
            self._findings.warn(
                where, f"read as {given}. YAML changes numbers such as 007 and 12:30, so quote it."
            )
        value = given if type(given) is int else config.text(given)
        if isinstance(value, str):
            value = value.replace("\r\n", "\n").rstrip("\n") if name in fields.MULTI_LINE else value
            syntax.assignment(name, value)
        return Value(value, where, secret and value not in ("yes", "no"))

    def absent(self, path: object, match: Any, where: str) -> None:
        with self._findings.at(where):
            checked = syntax.settings_path(path)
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

    def prune(self, path: object, where: str) -> None:
        with self._findings.at(where):
            checked = syntax.settings_path(path)
            if checked not in self.desired.whole_lists:
                raise ValueError(
                    "only a firewall chain or the auth servers, declared as a list, can be pruned."
                )
            self.desired.prune.add(checked)

    def import_text(self, text: str, source: str) -> None:
        """Read lines in the format of ``export_settings``. Of two for one field, the later wins."""
        for number, line in enumerate(map(str.strip, syntax.lines(text)), 1):
            where = f"{source}, line {number}"
            if not line or line.startswith("#"):
                continue
            with self._findings.at(where):
                found = _IMPORT_LINE.fullmatch(line)
                if not found or not (assignments := _assignments(found[2])):
                    raise ValueError(
                        'need /settings/PATH FIELD=VALUE, with "quotes" if the value has a space.'
                    )
                path = syntax.settings_path(found[1])
                if masking.path(path) == path and secrets.MASK in path:
                    self._findings.warn(where, "skipped, because its SNMP community is masked.")
                    continue
                self._page(path, {}, where)
                for name, value in assignments:
                    value = unescape(name, value[1:-1] if value[:1] in "\"'" else value)
                    self.desired.pages[path][syntax.field(name)] = self._value(name, value, where)

    def finish(self) -> Desired:
        """Refuse declarations that would undo each other on every run."""
        desired = self.desired
        for removal in desired.removals:
            declared = [path for path in desired.pages if f"{path}/".startswith(f"{removal.path}/")]
            positional = fields.first_position(removal.path) is not None
            if removal.match and not positional:
                wanted = {name: value.given for name, value in removal.match.items()}.items()
                declared = [
                    path
                    for path in declared
                    if wanted <= {n: v.given for n, v in desired.pages[path].items()}.items()
                ]
            if declared:
                advice = "Declare the whole list and prune it." if positional else "Keep one of the two."
                self._findings.error(removal.where, f"{masking.path(declared[0])} is also declared. {advice}")
        return desired


def _assignments(text: str) -> list[tuple[str, str]]:
    if re.fullmatch(f"(?:{_WORD})+", text):
        return re.findall(_WORD, text)
    found = _INNER_QUOTES.fullmatch(text)
    return [(found[1], found[2])] if found and '="' not in found[2] else []


def _item_name(path: str, values: dict[str, Value]) -> str:
    given = {name: str(value.given) for name, value in values.items()}
    if path == fields.SNMP and "community" in given:
        if secrets.is_reference(given["community"]):
            given["community"] = re.sub(r"\W", "_", given["community"])  # checked without its store
        name = f"{given['community']}_{given.get('source') or 'default'}"
        if not syntax.is_part(name):
            raise ValueError(
                "community and source name the item, and no path is known for a name with a space, "
                "a quote or / ; \\ # $ `. Add this item with nodegrid.cli."
            )
        return name
    key, page = ("username", "") if path == fields.SNMP else fields.key(path)
    if not key:
        raise ValueError("the field that names this list's items is not known. Give each item its own path.")
    if key not in given or "/" in given[key]:
        raise ValueError(f"need the field {key}, which names the item, with no slash in it.")
    return f"{given[key]}/{page}"
