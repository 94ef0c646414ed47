"""Parses the settings that an operator declares, and checks them as far as possible without the device."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, NamedTuple

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.diagnostics import Diagnostics

from .text import choices, fields, lists, masking, syntax
from .text.export import Page, unescape

if TYPE_CHECKING:
    from saltext_estate.nodegrid.firmware.config import Firmware
    from saltext_estate.nodegrid.ports.desired import DesiredPort

_ASSIGNMENT = r"""([^\s=]+)=("[^"]*"|'[^']*'|[^\s"']\S*|)(?:\s+|$)"""
_IMPORT_LINE = re.compile(r"(/\S+)\s+(.*)")
# One value with quotes inside its quotes, as an export may print it.
_ASSIGNMENT_WITH_INNER_QUOTES = re.compile(r'([^\s=]+)=("[^"]*(?:"[^"]*"[^"]*)+")')
_LOWEST_SERVICE_PORT = 20  # FTP. Ranges that start lower are not in use, and would take in 80 and 443.


class DeclaredValue(NamedTuple):
    """The value that is declared for one field. Its repr leaves the value out, since it may be a secret."""

    value: str | bool  # a boolean is spelt out once the device has shown that the field is a switch
    location: str  # the pillar key, argument or line, for messages
    is_secret: bool = False

    def __repr__(self) -> str:
        return f"DeclaredValue({self.location})"


class Removal(NamedTuple):
    """An item to delete or, with ``match``, a list whose items with those values are deleted."""

    path: str
    match: dict[str, DeclaredValue]
    location: str
    left_page: Page | None = None  # of an item that is deleted because it has left pillar: its fields

    def __repr__(self) -> str:
        return f"Removal({self.location})"


class MaskedItem(NamedTuple):
    """An import's line for an SNMP item whose name is masked. It can be compared, but not sent."""

    path: str
    values: dict[str, DeclaredValue]
    location: str


@dataclass
class DesiredSettings:
    """
    Everything that one run should make true on a device.

    A parsed path may name a port in several ways. ``ports.placement`` puts each under its physical port.
    """

    pages: dict[str, dict[str, DeclaredValue]] = field(default_factory=dict)  # path -> field -> value
    list_lengths: dict[str, int] = field(default_factory=dict)  # of the numbered lists declared as lists
    pruned_lists: set[str] = field(default_factory=set)  # numbered ones
    pruned_by_name: dict[str, str] = field(default_factory=dict)  # the path of a named list -> its location
    empty_lists: set[str] = field(default_factory=set)  # those that are declared as []
    removals: list[Removal] = field(default_factory=list)
    masked_items: list[MaskedItem] = field(default_factory=list)
    is_import: bool = False  # in an import, a line that cannot be applied is an error and not a warning
    has_device_order: bool = False  # whether each page's fields are in the order that a device exported them
    # By path, the fields in ``pages`` that have left pillar, and whose values are the earlier ones
    restored_fields: dict[str, set[str]] = field(default_factory=dict)
    page_locations: dict[str, str] = field(default_factory=dict)  # by path: the pillar key, argument or line
    firmware: Firmware | None = None  # pillar's, whose pages and fields the running one may lack
    # By physical port, until they are in ``pages``
    ports: dict[str, DesiredPort] = field(default_factory=dict)
    # True in a dry run of one state, which misses what earlier ones would add.
    may_follow_other_states: bool = False
    is_by_port: bool = False  # whether every path has a port's physical port, and not its name
    written_paths: dict[str, str] = field(default_factory=dict)  # by path: how it was written, if otherwise
    # By physical port: where a path relies on the port's present name, which must therefore stay
    relied_names: dict[str, str] = field(default_factory=dict)

    def is_fully_declared_rule(self, path: str) -> bool:
        """Return whether ``path`` is a rule whose undeclared fields must be reset to their defaults."""
        is_in_list = syntax.parent(path) in self.list_lengths
        return lists.is_rule(path) and is_in_list and path not in self.restored_fields

    @property
    def has_primary_connection(self) -> bool:
        """Return whether any network connection is declared as the primary one."""
        flags = [page.get(fields.PRIMARY) for page in self.pages.values()]
        return any(flag and flag.value == "yes" for flag in flags)

    @property
    def sections(self) -> list[str]:
        """Return the top-level sections that must be exported to compare these settings."""
        paths = [*self.pages, *self.list_lengths, *(removal.path for removal in self.removals)]
        paths += [*self.pruned_by_name, *(item.path for item in self.masked_items)]
        paths += [fields.AUTH_SERVERS] * (fields.GROUPS in self.pruned_by_name)  # it may name a default group
        paths += [fields.DEVICES] * bool(self.ports)
        paths += [fields.GROUPS for port in self.ports.values() if port.grants]
        return list(dict.fromkeys(map(syntax.section, paths)))

    @property
    def secrets(self) -> set[str]:
        """Return the secret values, which must be masked wherever the device repeats them."""
        pages = [*self.pages.values(), *(removal.match for removal in self.removals)]
        for port in self.ports.values():
            pages += [port.values, *(grant.values for grant in port.grants.values())]
        values = {str(declared.value) for page in pages for declared in page.values() if declared.is_secret}
        return values - {"yes", "no", secrets.MASK}


class SettingsParser:
    """
    Builds ``DesiredSettings``, and reports each mistake to ``diagnostics`` instead of raising.

    Every ``location`` names the pillar key, argument or line for those messages.
    """

    def __init__(
        self, diagnostics: Diagnostics, resolve: secrets.Resolver, *, from_arguments: bool = False
    ) -> None:
        """Set ``from_arguments`` for a function's values: unlike pillar, their typed text is unknown."""
        self.desired = DesiredSettings()
        self._from_arguments = from_arguments
        self._diagnostics = diagnostics
        self._resolve = resolve

    def add_settings(self, raw_path: object, content: Any, location: str) -> None:
        """Declare a page from a mapping of fields, or a list's items from a list of such mappings."""
        with self._diagnostics.catch_at(location):
            path = _parse_path(raw_path)
            if syntax.section(path) == "/settings/license":
                raise ValueError("licences are not settings. Use nodegrid:licenses or nodegrid.licensed.")
            if isinstance(content, list):
                self._add_list(path, content, location)
            else:
                self._add_page(path, self._parse_values(content, location), location)

    def _add_page(self, path: str, values: dict[str, DeclaredValue], location: str) -> None:
        if lists.first_position(syntax.parent(path)) is not None and not syntax.leaf(path).isdecimal():
            raise ValueError("the items of this list are named by their position, which is a number.")
        if syntax.section(path) == fields.DHCP:
            _check_dhcp_name(path, values)
        if path == fields.CLOCK:
            values = {name: _pad_clock_value(name, declared) for name, declared in values.items()}
        page = self.desired.pages.setdefault(path, {})
        self.desired.page_locations.setdefault(path, location)
        for name in page.keys() & values.keys():
            self._diagnostics.error(f"{location}:{name}", f"this is also declared at {page[name].location}.")
        page.update(values)

    def _add_list(self, path: str, items: list[Any], location: str) -> None:
        first_position = lists.first_position(path)
        if first_position is not None:
            self.desired.list_lengths[path] = len(items)
        if not items:
            self.desired.empty_lists.add(path)
        for index, item in enumerate(items):
            item_location = f"{location}:{index}"
            with self._diagnostics.catch_at(item_location):
                values = self._parse_values(item, item_location)
                if len(values) < len(item) and first_position is None:
                    continue  # its errors are reported, and one may concern its name
                _check_name_is_not_secret(path, item)
                name = _item_name(path, values) if first_position is None else first_position + index
                self._add_page(syntax.parse_settings_path(f"{path}/{name}"), values, item_location)

    def _parse_values(self, content: Any, location: str) -> dict[str, DeclaredValue]:
        """Return the valid fields of a mapping, and report the others."""
        if not isinstance(content, Mapping) or not content:
            raise ValueError("need a mapping of fields to values, or a list of such mappings.")
        values = {}
        for name, raw_value in content.items():
            if validation.may_be_secret_tail(content, name):
                self._diagnostics.error(location, validation.SPLIT_SECRET_MESSAGE)
                continue
            field_location = f"{location}:{name}"
            with self._diagnostics.catch_at(field_location):
                values[syntax.parse_field_name(name)] = self._parse_value(
                    str(name), raw_value, field_location
                )
        return values

    def _parse_value(self, name: str, raw_value: Any, location: str) -> DeclaredValue:
        if raw_value is None:
            advice = "Give it a value" if fields.is_secret(name) else 'Write "" to clear the field'
            raise ValueError(f"the key is empty. {advice}, or remove the key.")
        if isinstance(raw_value, Mapping):
            raise ValueError("got a mapping, need a value. Write the whole path as one key, with slashes.")
        if isinstance(raw_value, bool) and not fields.is_free_text(name):
            return DeclaredValue(fields.normalize_switch(name, raw_value), location)
        is_secret = secrets.is_sdb_address(raw_value) or fields.is_secret(name)
        if raw_value == "" and name in fields.OPTIONAL_SECRETS:
            return DeclaredValue("", location)
        if is_secret:
            text = self._parse_secret(raw_value)
        elif isinstance(raw_value, list) and name in fields.LIST_SEPARATORS:
            is_secret = any(map(secrets.is_sdb_address, raw_value))
            parts = [
                self._parse_secret(part) if secrets.is_sdb_address(part) else self._parse_text(name, part)
                for part in raw_value
            ]
            text = fields.LIST_SEPARATORS[name].join(parts)
        else:
            text = self._parse_text(name, raw_value)
        if name in fields.MULTI_LINE:
            text = text.replace("\r\n", "\n").rstrip("\n")
        syntax.format_assignment(name, text)  # raises if the value cannot be typed
        if secrets.is_sdb_address(text) or text == secrets.MASK:
            return DeclaredValue(text, location, is_secret)
        return DeclaredValue(fields.normalize_switch(name, text), location, is_secret)

    def _parse_secret(self, raw_value: Any) -> str:
        text = secrets.read_secret(raw_value, self._resolve)
        if not text.strip() and not self.desired.is_import:
            raise ValueError(
                "the secret is empty, which would wipe the device's. Give it a value, or remove the key. "
                'To clear it, run nodegrid.import_settings with the line PATH FIELD="".'
            )
        return text

    def _parse_text(self, name: str, raw_value: Any) -> str:
        if self._from_arguments and type(raw_value) is int:
            if fields.is_free_text(name) or name in fields.LIST_SEPARATORS:
                raise ValueError("got a number, need text. YAML reads 007 as 7, so quote it.")
            first_port, last_port = divmod(raw_value, 60)  # YAML reads 22:23 as a number in base 60
            if name in fields.PORT_RANGES and _LOWEST_SERVICE_PORT <= first_port < last_port:
                raise ValueError(
                    f"got the number {raw_value}, which is also how YAML reads {first_port}:{last_port}. "
                    "Quote it."
                )
        return validation.parse_text(raw_value)

    def add_absent(self, raw_path: object, match: Any, location: str) -> None:
        """Declare that an item must not exist or, with ``match``, no item of a list with those values."""
        with self._diagnostics.catch_at(location):
            path = _parse_path(raw_path)
            if match is not None:
                self.desired.removals.append(Removal(path, self._parse_values(match, location), location))
            elif lists.first_position(syntax.parent(path)) is not None:
                raise ValueError(
                    "a delete renumbers this list, so every run would remove another item. "
                    "Name the list, and the fields that the item must match."
                )
            elif path == syntax.section(path):
                raise ValueError("need an item of a list, such as /settings/local_accounts/bob.")
            else:
                self.desired.removals.append(Removal(path, {}, location))

    def add_prune(self, raw_path: object, location: str) -> None:
        """Declare that a list has no items beyond the declared ones, which must have been added."""
        with self._diagnostics.catch_at(location):
            path = _parse_path(raw_path)
            if path in self.desired.list_lengths:
                self.desired.pruned_lists.add(path)
            elif not lists.can_prune_by_name(path):
                raise ValueError(
                    "only a firewall chain or the auth servers, declared as a list, can be pruned, "
                    f"and {fields.ACCOUNTS}, {fields.GROUPS}, {lists.GRANTS} and {fields.SNMP}."
                )
            elif not self._declares_items_of(path):
                raise ValueError(
                    "no item of this list is declared, as if a pillar file were missing. "
                    "To delete them all, declare the list as []."
                )
            else:
                self.desired.pruned_by_name[path] = location

    def _declares_items_of(self, list_path: str) -> bool:
        paths = [*self.desired.pages, *(f"{path}/" for path in self.desired.empty_lists)]
        for port in self.desired.ports.values():
            paths += [f"{fields.GROUPS}/{group}/devices/{port.physical_port}" for group in port.grants]
        if list_path == fields.GROUPS:  # a sheet of ports may still grant, when the file of groups is missing
            paths = [path for path in paths if not fnmatchcase(path, f"{lists.GRANTS}/*")]
        return any(fnmatchcase(path, f"{list_path}/*") for path in paths)

    def add_import_text(self, text: str, source: str) -> None:
        """Declare lines in the format of ``export_settings``. Of two lines for one field, the later wins."""
        self.desired.is_import = True
        for number, line in enumerate(map(str.strip, syntax.split_lines(text)), 1):
            location = f"{source}, line {number}"
            if not line or line.startswith("#"):
                continue
            with self._diagnostics.catch_at(location):
                match = _IMPORT_LINE.fullmatch(line)
                assignments = _split_assignments(match[2]) if match else []
                if not match or not assignments:
                    raise ValueError(
                        'need /settings/PATH FIELD=VALUE, with "quotes" if the value has a space.'
                    )
                path = _parse_path(match[1])
                values = {}
                for name, value in assignments:
                    value = unescape(name, value[1:-1] if value[:1] in "\"'" else value)
                    values[syntax.parse_field_name(name)] = self._parse_value(name, value, location)
                if masking.mask_path(path) == path and secrets.MASK in path:
                    self.desired.masked_items.append(MaskedItem(path, values, location))
                    continue
                self._add_page(path, {}, location)
                self.desired.pages[path].update(values)
        for path in [path for path in self.desired.pages if lists.is_new_host(path)]:
            self._name_new_host(path)

    def _name_new_host(self, path: str) -> None:
        """Move an import's new DHCP host to the path of its name. An empty table's blank row is dropped."""
        values = self.desired.pages.pop(path)
        if any(declared.value for declared in values.values()):
            location = next(iter(values.values())).location
            with self._diagnostics.catch_at(location):
                table_path = syntax.parent(path)
                self._add_page(
                    _parse_path(f"{table_path}/{_item_name(table_path, values)}"), values, location
                )

    def finish(self) -> DesiredSettings:
        """Return the settings, after reporting the mistakes that need all of them to be seen."""
        for path, page in self.desired.pages.items():
            if not lists.is_grant(path) and not choices.is_access_page(path):
                continue
            check = choices.check_grant_right if lists.is_grant(path) else choices.check_line_setting
            for name, declared in page.items():
                if not declared.is_secret:
                    with self._diagnostics.catch_at(declared.location):
                        check(name, declared.value)
        check_not_also_deleted(self.desired, self._diagnostics)
        return self.desired


def check_not_also_deleted(desired: DesiredSettings, diagnostics: Diagnostics) -> None:
    """Report any item that is both declared and to be deleted."""
    for removal in desired.removals:
        conflicts = [path for path in desired.pages if f"{path}/".startswith(f"{removal.path}/")]
        is_numbered = lists.first_position(removal.path) is not None
        if removal.match and not is_numbered:
            match_pairs = _field_value_pairs(removal.match)
            conflicts = [path for path in conflicts if match_pairs <= _field_value_pairs(desired.pages[path])]
        if conflicts:
            advice = "Declare the whole list and prune it." if is_numbered else "Keep one of the two."
            diagnostics.error(
                removal.location, f"{masking.mask_path(conflicts[0])} is also declared. {advice}"
            )


def _parse_path(raw_path: object) -> str:
    return lists.without_host_position(syntax.parse_settings_path(raw_path))


def _check_dhcp_name(path: str, values: dict[str, DeclaredValue]) -> None:
    """Refuse a DHCP subnet, range or host whose fields would give it another name than its path has."""
    if lists.is_new_host(path) and values:
        raise ValueError(f"name the host, as in {syntax.parent(path)}/HOSTNAME.")
    for name, value in lists.naming_values(path).items():
        if name in values and values[name].value != value:
            raise ValueError(f"{name} must be {value}, as the path says. Correct it, or leave it out.")


def _field_value_pairs(page: dict[str, DeclaredValue]) -> set[tuple[str, str | bool]]:
    return {(name, declared.value) for name, declared in page.items()}


def _pad_clock_value(name: str, declared: DeclaredValue) -> DeclaredValue:
    """Give a part of the date or time the two digits that the device requires."""
    if name in ("month", "day", "hour", "minute", "second") and str(declared.value).isdecimal():
        return declared._replace(value=str(declared.value).zfill(2))
    return declared


def _check_name_is_not_secret(path: str, item: Mapping[str, Any]) -> None:
    """Refuse an ``sdb://`` value that would become part of a path. Only a community is masked there."""
    for name in ("source", "username") if path == fields.SNMP else lists.naming_fields(path, item):
        if secrets.is_sdb_address(item.get(name)):
            raise ValueError(f"{name} names the item and shows in its path, so it cannot come from sdb://.")


def _split_assignments(text: str) -> list[tuple[str, str]]:
    """Return each field and its still quoted value, or nothing if ``text`` is not a list of assignments."""
    if re.fullmatch(f"(?:{_ASSIGNMENT})+", text):
        return re.findall(_ASSIGNMENT, text)
    match = _ASSIGNMENT_WITH_INNER_QUOTES.fullmatch(text)
    return [(match[1], match[2])] if match and '="' not in match[2] else []


def _item_name(path: str, values: dict[str, DeclaredValue]) -> str:
    """Return the path, relative to the list at ``path``, that the device gives an item with ``values``."""
    texts = {name: str(declared.value) for name, declared in values.items()}
    if path == fields.SNMP and "community" in texts:
        if secrets.is_sdb_address(texts["community"]):  # pillar is being checked without resolving it
            texts["community"] = re.sub(r"\W", "_", texts["community"])
        name = f"{texts['community']}_{texts.get('source') or 'default'}"
        if "/" in texts["community"] or " " in texts.get("source", "") or not syntax.can_be_typed(name):
            raise ValueError(
                "community and source name the item, so they cannot hold a quote or ; \\ # $ `. Only the "
                "source may have a slash, and only the community a space. Add this item with nodegrid.cli."
            )
        return name
    names = ("username",) if path == fields.SNMP else lists.naming_fields(path, texts)
    if not names:
        raise ValueError("the field that names this list's items is not known. Give each item its own path.")
    for name in names:
        if name not in texts or "/" in texts[name]:
            raise ValueError(f"need the field {name}, which names the item, with no slash in it.")
    return f"{'|'.join(texts[name] for name in names)}/{lists.naming_page(path)}"
