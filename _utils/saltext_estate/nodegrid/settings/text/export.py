"""Parses the output of the CLI's ``export_settings``."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from saltext_estate.core.redaction import MASK

from . import lists, syntax
from .fields import DEVICES, MULTI_LINE, SNMP
from .port_table import NAME_FIELDS, PortTable

Page = dict[str, str]  # the fields at one path, and their values

_LINE = re.compile(r"(#?)(/settings/\S+) ([^\s=]+)=(.*)")
_LINE_WITH_SPACES = re.compile(r"(#?)(/settings/.+?) ([^\s=/]+)=(.*)")


def unescape(name: str, value: str) -> str:
    """Turn the escaped line breaks in a multi-line field's value into real ones."""
    return re.sub(r"\\r\\n|\\n|\\r", "\n", value) if name in MULTI_LINE else value


def _parse_lines(text: str) -> Iterator[tuple[bool, str, str, str]]:
    """Yield whether each setting's line starts with ``#``, and its path, field and value."""
    for line in text.split("\n"):
        match = _LINE.fullmatch(line) or _LINE_WITH_SPACES.fullmatch(line)
        if match:
            comment_mark, path, name, value = match.groups()
            if len(value) > 1 and value[0] == value[-1] == '"' and (" " in value or value == '""'):
                value = value[1:-1]
            yield bool(comment_mark), path, name, value


def _name_snmp_item(device_path: str, page: Page) -> str:
    """Return our path for an SNMP item. How a device spells a space or a slash in its name is not known."""
    name = f"{page.get('community', MASK)}_{page.get('source') or 'default'}"
    if MASK in name or name == lists.encode_snmp_name(name):
        name = device_path.removeprefix(f"{SNMP}/")
    return f"{SNMP}/{lists.encode_snmp_name(name)}"


class Export:
    """
    The settings that a device reported, by path. They may include secrets in clear.

    A DHCP host is kept under its host name alone, since its position changes when another is deleted.
    After ``by_port``, a port and its grants are kept under the physical port, which no rename changes.
    """

    def __init__(self, text: str = "") -> None:
        # Path -> the fields that are enabled and not empty.
        self.pages: dict[str, Page] = {}
        # Path -> every field's name, in the device's order.
        self.field_names: dict[str, list[str]] = {}
        # Path and field -> the value that a disabled field keeps.
        self.disabled_values: dict[tuple[str, str], str] = {}
        # Path of a rule -> its undeclared fields that may not be at their default.
        self.leftover_rule_fields: dict[str, list[str]] = {}
        # Path of such a rule -> what a new rule with the same declaration would hold.
        self.new_rule_values: dict[str, Page] = {}
        # Path -> the names directly below it, as an ordered set.
        self.children: dict[str, dict[str, None]] = {}
        # Path of a DHCP host or an SNMP item -> its path on the device, if that differs.
        self._device_paths: dict[str, str] = {}
        # False if firmware left the empty fields out, and with them any page that has no others.
        self.has_empty_fields = True
        self.ports = PortTable()
        self.add_text(text)

    def add_text(self, text: str) -> None:
        """Add the settings in an export's text. The line of a disabled field starts with ``#``."""
        lines = list(_parse_lines(text))
        snmp_pages: dict[str, Page] = {}
        for is_disabled, path, name, value in lines:
            if path.startswith(f"{SNMP}/"):
                snmp_pages.setdefault(path, {}).update({} if is_disabled else {name: value})
        snmp_paths = {path: _name_snmp_item(path, page) for path, page in snmp_pages.items()}
        self._device_paths |= {path: device_path for device_path, path in snmp_paths.items()}
        for is_disabled, device_path, name, value in lines:
            path = snmp_paths.get(device_path) or self.ports.to_port_path(device_path)
            if path.endswith("]"):
                if lists.is_new_host(path):
                    continue
                path = self._name_host(path)
            if path not in self.pages:
                self.pages[path] = {}
                self.field_names[path] = []
                self.add_path(path)
            self.field_names[path].append(name)
            if value and is_disabled:
                self.disabled_values[path, name] = value
            elif value:
                self.pages[path][name] = unescape(name, value)

    def by_port(self, ports: PortTable) -> Export:
        """
        Return these settings with each port under its physical port, as will be any text that is added.

        A port's name becomes the one field of the page at the port's own path, and is planned like any other.
        """
        export = Export()
        export.ports = ports
        export.has_empty_fields = self.has_empty_fields
        export._device_paths = self._device_paths
        for parent in self.children:
            for path in self.item_paths(parent):
                export.add_path(ports.to_port_path(path))
        for path, page in self.pages.items():
            export.set_page(ports.to_port_path(path), dict(page), self.field_names[path])
        for (path, name), value in self.disabled_values.items():
            export.disabled_values[ports.to_port_path(path), name] = value
        for port, name in ports.names.items():
            if export.exists(f"{DEVICES}/{port}"):
                export.set_page(f"{DEVICES}/{port}", {"name": name}, ["name"])
                for field_name in NAME_FIELDS:
                    export.pages.get(f"{DEVICES}/{port}/access", {}).pop(field_name, None)
        return export

    def set_page(self, path: str, page: Page, field_names: list[str]) -> None:
        """Add or replace the page at ``path``."""
        self.pages[path] = page
        self.field_names[path] = field_names
        self.add_path(path)

    def _name_host(self, device_path: str) -> str:
        """Return the path to keep a DHCP host under. A second host of the same name keeps its position."""
        path = lists.without_host_position(device_path)
        return path if self._device_paths.setdefault(path, device_path) == device_path else device_path

    def device_path(self, path: str, ports: PortTable | None = None) -> str:
        """Return the path by which a command names the page. ``ports`` has the names after any renames."""
        return self._device_paths.get(path) or (ports or self.ports).to_device_path(path)

    def stored_value(self, path: str, name: str) -> str:
        """Return a field's value, even if the field is disabled."""
        return self.pages.get(path, {}).get(name) or self.disabled_values.get((path, name), "")

    def sample_value(self, path: str, name: str) -> str:
        """Return a field's value or, if the page lacks the field, its value in another item of that kind."""
        if name in self.field_names.get(path, ()):
            return self.stored_value(path, name)
        sample_path = self.find_similar_page(path, [name])
        return self.stored_value(sample_path, name) if sample_path else ""

    def find_similar_page(self, path: str, names: Collection[str]) -> str | None:
        """Return the path of a page that has all these fields, at the same depth of the same section."""
        prefix = f"{syntax.section(path)}/"
        depth = path.count("/")
        for other_path, other_names in self.field_names.items():
            is_at_same_level = other_path.startswith(prefix) and other_path.count("/") == depth
            if is_at_same_level and all(name in other_names for name in names):
                return other_path
        return None

    def add_path(self, path: str) -> None:
        """Record that ``path`` and its parents exist."""
        while path and not self.exists(path):
            self.children.setdefault(syntax.parent(path), {})[syntax.leaf(path)] = None
            path = syntax.parent(path)

    def exists(self, path: str) -> bool:
        """Return whether the device has a page, list or item at ``path``."""
        return syntax.leaf(path) in self.children.get(syntax.parent(path), ())

    def item_paths(self, path: str) -> list[str]:
        """Return the paths of the items of the list at ``path``, in the device's order."""
        return [f"{path}/{name}" for name in self.children.get(path, ())]

    def subtree(self, path: str) -> dict[str, Page]:
        """Return the page at ``path`` and every page below it, by path."""
        pages = {path: self.pages[path]} if path in self.pages else {}
        for item_path in self.item_paths(path):
            pages |= self.subtree(item_path)
        return pages
