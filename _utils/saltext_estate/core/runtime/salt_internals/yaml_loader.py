"""
Parses YAML exactly as Salt does, but keeps the text and line of each value that does not arrive as text.

Salt reads numbers and keys differently from PyYAML, so only its own loader gives the values that a minion
gets. This module subclasses that loader, ``SaltYamlSafeLoader``, and relies on its constructor and on its
changing a node's text in place when it strips leading zeros.
"""

from __future__ import annotations

import re
from collections import OrderedDict
from typing import Any

import salt.utils.yamlloader
import yaml

from saltext_estate.core.config.yaml_scalars import Accident, Scalar, SourceFile


def load(file: SourceFile) -> Any:
    """Parse a file. Each number, boolean and accidentally empty value becomes a ``Scalar``."""
    loader = _TextKeepingLoader(file)
    try:
        return loader.get_single_data()
    finally:
        loader.dispose()


class _TextKeepingLoader(salt.utils.yamlloader.SaltYamlSafeLoader):  # type: ignore[misc]
    def __init__(self, file: SourceFile) -> None:
        super().__init__(file.rendered, dictclass=OrderedDict)
        self._file = file
        self._scalars: dict[yaml.Node, Any] = {}

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if not isinstance(node, yaml.ScalarNode):
            return super().construct_object(node, deep)
        if node not in self._scalars:  # an alias visits the node again, after Salt has stripped its zeros
            self._scalars[node] = self._construct_scalar(node)
        return self._scalars[node]

    def _construct_scalar(self, node: yaml.ScalarNode) -> Any:
        text = node.value
        value = super().construct_object(node)
        accident = None if text else self._find_accident(node)
        if accident or isinstance(value, int | float):
            return Scalar(value, text, self._file, node.start_mark.line, accident)
        return value

    def _find_accident(self, node: yaml.ScalarNode) -> Accident | None:
        """Return the YAML syntax that made a value empty, or None if it was meant to be empty."""
        if node.style:
            return "block" if node.style in "|>" else None
        line = "".join(self._file.rendered_lines[node.start_mark.line : node.start_mark.line + 1])
        before = line[: node.start_mark.column]
        after = line[node.start_mark.column :]
        if after.startswith(("!", "&")) and not after.startswith("!!"):
            return "tag"
        if before.endswith(":") and re.match(r"\s+#[^\s#]", after):
            return "comment"
        if after.startswith((",", "}")) and not before.rstrip().endswith(":"):
            return "comma"
        return None
