"""The text of ``export_settings``, parsed."""

from __future__ import annotations

import re

from . import syntax
from .fields import MULTI_LINE

Page = dict[str, str]

_LINE = re.compile(r"(#?)(/settings/\S+) ([^\s=]+)=(.*)")
_LINE_WITH_SPACES = re.compile(r"(#?)(/settings/[^=]+) ([^\s=/]+)=(.*)")


def unescape(name: str, value: str) -> str:
    return re.sub(r"\\r\\n|\\n|\\r", "\n", value) if name in MULTI_LINE else value


class Export:
    """Settings as a device reported them."""

    def __init__(self, text: str = "", *, allow_spaces: bool = False) -> None:
        """With ``spaces``, also the items that have one in their name, which no command can address."""
        self._spaces = allow_spaces
        self.pages: dict[str, Page] = {}  # only the fields that are in effect and hold something
        self.field_names: dict[str, list[str]] = {}  # every field, in the device's order
        self.disabled_values: dict[tuple[str, str], str] = {}  # path and field -> the value that it keeps
        self.leftover_rule_fields: dict[
            str, list[str]
        ] = {}  # rule -> undeclared fields that may not be at their default
        self.new_rule_values: dict[
            str, Page
        ] = {}  # such a rule -> what a new one would hold if declared alike
        self.children: dict[str, dict[str, None]] = {}
        self.add_text(text)

    def add_text(self, text: str) -> None:
        for line in text.split("\n"):
            if not (found := _LINE.fullmatch(line) or (self._spaces and _LINE_WITH_SPACES.fullmatch(line))):
                continue
            comment, path, name, value = found.groups()
            if len(value) > 1 and value[0] == value[-1] == '"' and (" " in value or value == '""'):
                value = value[1:-1]
            if path not in self.pages:
                self.pages[path], self.field_names[path] = {}, []
                self.add_path(path)
            self.field_names[path].append(name)
            if value and comment:
                self.disabled_values[path, name] = value
            elif value:
                self.pages[path][name] = unescape(name, value)

    def stored_value(self, path: str, name: str) -> str:
        """Return a field's value, even if it is switched off."""
        return self.pages.get(path, {}).get(name) or self.disabled_values.get((path, name), "")

    def sample_value(self, path: str, name: str) -> str:
        """Return a field's value or, if the page lacks the field, its value in another item of that kind."""
        if name in self.field_names.get(path, ()):
            return self.stored_value(path, name)
        for other, names in self.field_names.items():
            is_alike = syntax.section(other) == syntax.section(path) and other.count("/") == path.count("/")
            if is_alike and name in names:
                return self.stored_value(other, name)
        return ""

    def add_path(self, path: str) -> None:
        """Record that ``path`` exists."""
        while path and not self.exists(path):
            self.children.setdefault(syntax.parent(path), {})[syntax.leaf(path)] = None
            path = syntax.parent(path)

    def exists(self, path: str) -> bool:
        return syntax.leaf(path) in self.children.get(syntax.parent(path), ())

    def item_paths(self, path: str) -> list[str]:
        return [f"{path}/{name}" for name in self.children.get(path, ())]
